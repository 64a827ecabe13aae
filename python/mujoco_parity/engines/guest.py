"""Changes to the whole process, which last only while we are using an engine.

We may be called from a training process, which must find its settings as it
left them.
"""

from collections.abc import Callable, Iterator
import contextlib
import functools
import os
import threading
from typing import Any, TypeVar

_Value = TypeVar('_Value')
_Context = Callable[[], contextlib.AbstractContextManager[_Value]]


def shared(context: _Context[_Value]) -> _Context[_Value]:
  """Lets overlapping uses share one context, which the last to leave ends.

  Otherwise two threads that leave in the order in which they came would
  restore each other's change, and not the original setting.

  Args:
    context: changes a global setting, and restores it.
  """
  lock, stack = threading.RLock(), contextlib.ExitStack()
  users: list[_Value] = []

  @contextlib.contextmanager
  @functools.wraps(context)
  def use() -> Iterator[_Value]:
    with lock:
      users.append(
        value := users[0] if users else stack.enter_context(context())
      )
    try:
      yield value
    finally:
      with lock:
        users.pop()
        if not users:
          stack.close()

  return use


@contextlib.contextmanager
def attribute(owner: Any, name: str, value: Any) -> Iterator[None]:
  """Sets an attribute for the length of a `with` block."""
  before = getattr(owner, name)
  setattr(owner, name, value)
  try:
    yield
  finally:
    setattr(owner, name, before)


@contextlib.contextmanager
def default_variable(name: str, value: str) -> Iterator[None]:
  """Sets an environment variable in a block, unless the user has set it."""
  if name in os.environ:
    yield
    return
  os.environ[name] = value
  try:
    yield
  finally:
    os.environ.pop(name, None)
