"""Spreads work that releases the GIL over the cores."""

from collections.abc import Callable, Iterable
import concurrent.futures
import os
import threading
from typing import TypeVar

_FEWEST_STATES = 16  # the fewest states that are worth a thread
_own = threading.local()  # `share`: the cores of a thread that `run` started

_In = TypeVar('_In')
_Out = TypeVar('_Out')


def count() -> int:
  """Returns $MUJOCO_PARITY_THREADS, or else the cores this process may use."""
  given = os.environ.get('MUJOCO_PARITY_THREADS', '')
  if given.isdecimal() and int(given):
    return int(given)
  if hasattr(os, 'sched_getaffinity'):
    return len(os.sched_getaffinity(0))
  return os.cpu_count() or 1


def each(states: int, fewest: int = _FEWEST_STATES) -> int:
  """Returns how many threads an engine may start, with `fewest` states each."""
  return max(min(getattr(_own, 'share', None) or count(), states // fewest), 1)


def run(
  function: Callable[[_In], _Out],
  items: Iterable[_In],
  most: int | None = None,
  abandoned: threading.Event | None = None,
) -> list[_Out]:
  """Returns the results in order. An interrupt drops what has not begun.

  Args:
    function: is called with each item.
    items: the work.
    most: how many calls may run at once; by default, one a core.
    abandoned: is set once no result is wanted any more, as after an error or
      Ctrl-C, so that a long call can end early.
  """
  listed = list(items)
  workers = max(min(most or count(), len(listed)), 1)
  share = max(count() // workers, 1)
  pool = concurrent.futures.ThreadPoolExecutor(
    workers, initializer=setattr, initargs=(_own, 'share', share)
  )
  try:
    return list(pool.map(function, listed))
  finally:
    if abandoned:
      abandoned.set()
    pool.shutdown(cancel_futures=True)


def slices(total: int, size: int) -> list[slice]:
  return [slice(i, min(i + size, total)) for i in range(0, total, size)]
