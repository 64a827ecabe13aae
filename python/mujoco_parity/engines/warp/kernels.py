"""Compiles the kernels of a call in parallel.

Warp compiles a module when it first launches a kernel of it, so a step compiles
its modules one after another, on one core. Here, the first launch of a new
module sets off a rehearsal: the same call on spare data, in which nothing is
launched and every branch is taken. That lists the modules, and threads compile
them. Some choices of kernel depend on the size of another, which is known only
once that is compiled, so a module that was missed sets off another rehearsal.
"""

from collections.abc import Callable, Iterator
import concurrent.futures
import contextlib
import threading
from typing import Any, NamedTuple

import warp as wp

from mujoco_parity import progress
from mujoco_parity.core import threads
from mujoco_parity.engines.warp import private

# These need no module, so a rehearsal would run them, on data that no kernel
# has written.
_BUILT_IN = ('array_scan', 'radix_sort_pairs', 'segmented_sort_pairs')
_BLOCK_SIZE = 256  # a guess at the best, for a kernel that is not compiled


class _Build(NamedTuple):
  """One unit of compilation in Warp."""

  module: wp.Module
  device: str
  block_dim: int

  @classmethod
  def of(
    cls, module: wp.Module, device: Any, block_dim: int | None
  ) -> '_Build':
    block_dim = block_dim or module.options['block_dim']
    return cls(module, wp.get_device(device).alias, block_dim)

  def load(self) -> None:
    try:
      self.module.load(self.device, self.block_dim)
    except Exception:
      # Ignore the error. If the real call needs this module, it raises it
      # again.
      self.module.mark_modified()


_tried: set[_Build] = set()


@contextlib.contextmanager
def replaced(owner: Any, name: str, new: Callable[..., Any]) -> Iterator[None]:
  """Replaces a function for this thread only; other threads may be training."""
  old, thread = getattr(owner, name), threading.get_ident()

  def either(*args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True  # see backend.refusing
    return (new if threading.get_ident() == thread else old)(*args, **kwargs)

  setattr(owner, name, either)
  try:
    yield
  finally:
    setattr(owner, name, old)


def _both_branches(
  condition: wp.array,
  on_true: Callable[..., Any] | None = None,
  on_false: Callable[..., Any] | None = None,
  stream: Any = None,
  **kwargs: Any,
) -> None:
  for branch in filter(None, (on_true, on_false)):
    branch(**kwargs)


def _one_round(
  condition: wp.array,
  while_body: Callable[..., Any],
  stream: Any = None,
  **kwargs: Any,
) -> None:
  while_body(**kwargs)


def needed_by(rehearsal: Callable[[], object]) -> list[_Build]:
  """Returns the builds that a call asks for, in order, and launches none."""
  builds, load, best = [], wp.Module.load, wp.get_suggested_block_size

  def note(
    module: wp.Module, device: Any, block_dim: int | None = None
  ) -> None:
    # Warp skips the launch if no executable is returned
    builds.append(_Build.of(module, device, block_dim))

  def suggest(kernel: wp.Kernel, device: Any = None) -> tuple[int, int]:
    device = wp.get_device(device)
    if not device.is_cuda or _Build.of(kernel.module, device, None) in _tried:
      with replaced(wp.Module, 'load', load):
        return best(kernel, device)
    note(kernel.module, device)
    return _BLOCK_SIZE, device.sm_count

  replacements: list[tuple[Any, str, Callable[..., Any]]] = [
    (wp.Module, 'load', note),
    (wp, 'get_suggested_block_size', suggest),
    (wp, 'capture_if', _both_branches),
    (wp, 'capture_while', _one_round),
    *((wp.utils, name, lambda *_, **__: None) for name in _BUILT_IN),
  ]
  with contextlib.ExitStack() as stack:
    for replacement in replacements:
      stack.enter_context(replaced(*replacement))
    # if the call has an error, the real call raises it
    with contextlib.suppress(Exception):
      rehearsal()
  return builds


def _load_all(builds: list[_Build], title: str) -> None:
  pool = concurrent.futures.ThreadPoolExecutor(threads.count())
  with progress.task(f'compiling {title}', len(builds), 'kernels') as task:
    try:
      futures = [pool.submit(build.load) for build in builds]
      for _ in concurrent.futures.as_completed(futures):
        task.done += 1
    finally:
      pool.shutdown(wait=False, cancel_futures=True)


@contextlib.contextmanager
def side_by_side(rehearsal: Callable[[], object], title: str) -> Iterator[None]:
  """Compiles all of a call's modules as soon as the block needs a new one.

  Args:
    rehearsal: makes the block's call on data that is then thrown away.
    title: what the progress bar calls the engine.

  Yields:
    Nothing.
  """
  load = wp.Module.load

  def watch(
    module: wp.Module, device: Any, block_dim: int | None = None
  ) -> Any:
    __tracebackhide__ = True
    build = _Build.of(module, device, block_dim)
    if build not in _tried:
      needed = dict.fromkeys([build, *needed_by(rehearsal)])
      new = [each for each in needed if each not in _tried]
      _tried.update(new)
      _load_all(new, title)
    return load(module, device, block_dim)

  with contextlib.ExitStack() as stack:
    if private.can_compile_side_by_side():
      stack.enter_context(replaced(wp.Module, 'load', watch))
    yield
