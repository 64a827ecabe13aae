"""Sees which of MJWarp's kernels run, and which of them wrote a number."""

from collections.abc import Callable, Iterator
import contextlib
import inspect
import pathlib
import re
import types
from typing import Any

import mujoco
import mujoco_warp as mjw
import numpy as np
import warp as wp

from mujoco_parity.core import fields
from mujoco_parity.core import results
from mujoco_parity.core.states import States
from mujoco_parity.engines import backend
from mujoco_parity.engines import probes
from mujoco_parity.engines.warp import kernels
from mujoco_parity.engines.warp import runtime

_PACKAGE = pathlib.Path(mjw.__file__).parent
_KERNEL = re.compile(r'^ *@(?:wp\.kernel|nested_kernel)\b', re.MULTILINE)
_LAUNCHES = (wp, 'launch'), (wp, 'launch_tiled')
_COPIES = (wp, 'copy'), (wp.array, 'zero_'), (wp.array, 'fill_')
# the fields that Data keeps under another name
_ARRAYS = {
  'contact.count': 'nacon',
  'contact.normal': 'contact.frame',
  'efc.count': 'nefc',
}


def _file(path: str | pathlib.Path) -> str | None:
  """Returns a path from the package down, if it is MJWarp's."""
  if not (path := pathlib.Path(path)).is_relative_to(_PACKAGE):
    return None
  return path.relative_to(_PACKAGE.parent).as_posix()


def _function(code: types.CodeType, line: int) -> str | None:
  # a specialized kernel is known by the function that makes it
  name = code.co_qualname.partition('.<locals>')[0]
  return (file := _file(code.co_filename)) and f'{file}:{line} {name}'


def _launched(kernel: wp.Kernel, dim: Any, *_: Any, **__: Any) -> str | None:
  """Returns the function of a launch, unless the launch has no threads."""
  code = kernel.func.__code__
  return _function(code, code.co_firstlineno) if np.prod(dim) else None


def _caller() -> str | None:
  """Returns the innermost function of MJWarp that is running."""
  frame = inspect.currentframe()
  while frame and not _file(frame.f_code.co_filename):
    frame = frame.f_back
  return _function(frame.f_code, frame.f_lineno) if frame else None


@contextlib.contextmanager
def _after_each(
  calls: tuple[tuple[Any, str], ...], then: Callable[..., None]
) -> Iterator[None]:
  """Gives `then` the arguments of each such call, once that has returned."""

  def followed(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
      __tracebackhide__ = True  # see backend.refusing
      value = function(*args, **kwargs)
      then(*args, **kwargs)
      return value

    return call

  with contextlib.ExitStack() as stack:
    for owner, name in calls:
      new = followed(getattr(owner, name))
      stack.enter_context(kernels.replaced(owner, name, new))
    yield


def _array(d: mjw.Data, field: fields.Field) -> wp.array | None:
  """Returns the array of Data that holds a field."""
  name = _ARRAYS.get(field.name, field.array).removeprefix('step.')
  owner, leaf = d, name.partition('.')[0]
  if name.startswith(('contact.', 'efc_')):
    group, leaf = re.split('[._]', name, maxsplit=1)
    owner = getattr(d, group)
  return getattr(owner, leaf, getattr(owner, leaf.replace('mat', 'quat'), None))


class _Writes:
  """The functions that changed one array, each with the entries it changed."""

  def __init__(self, array: wp.array) -> None:
    self._array, self._reading = array, False
    self._values = self._read()
    self._changes: list[tuple[str | None, np.ndarray]] = []
    self._last_given: str | None = None

  def _read(self) -> np.ndarray:
    self._reading = True  # on a GPU, reading is itself a copy
    values = self._array.numpy().astype(float).ravel()
    self._reading = False
    return values

  def _note(self, function: str | None) -> None:
    before, self._values = self._values, self._read()
    same = np.isclose(before, self._values, 0, 0, equal_nan=True)
    if not same.all():
      self._changes.append((function, ~same))

  def launched(self, *args: Any, **kwargs: Any) -> None:
    if function := _launched(*args, **kwargs):
      self._note(function)
      if any(each is self._array for each in kwargs.get('outputs', ())):
        self._last_given = function

  def copied(self, *_: Any, **__: Any) -> None:
    if not self._reading:
      self._note(_caller())

  def last(self, value: float) -> str | None:
    """Returns who last changed the entries with a value, or else any entry.

    If nothing changed the array, as when a contact is missed, it is the last
    kernel that had the array as an output.

    Args:
      value: the number that differs.
    """
    holds = np.isclose(self._values, value, 1e-6, 0, equal_nan=True)
    for function, changed in reversed(self._changes):
      if (changed & holds).any() or not holds.any():
        return function
    return self._last_given


class Probe(probes.Probe):
  def kernels_in_source(self) -> dict[str, int]:
    paths = (p for p in _PACKAGE.rglob('*.py') if not p.stem.endswith('_test'))
    counts = {
      str(_file(path)): len(_KERNEL.findall(path.read_text(errors='replace')))
      for path in sorted(paths)
    }
    return {file: count for file, count in counts.items() if count}

  @contextlib.contextmanager
  def watching(self) -> Iterator[set[probes.Kernel]]:
    launched: set[wp.Kernel] = set()
    seen: set[probes.Kernel] = set()

    def note(kernel: wp.Kernel, *args: Any, **kwargs: Any) -> None:
      if kernel not in launched and (at := _launched(kernel, *args, **kwargs)):
        launched.add(kernel)
        # the name of a specialized kernel's module ends in a hash of its code
        seen.add(probes.Kernel(at, kernel.module.name.rpartition('_')[2]))

    with _after_each(_LAUNCHES, note):
      yield seen

  def preview(
    self, mjm: mujoco.MjModel, device: str | None
  ) -> set[probes.Kernel]:
    found = runtime.find_device(device)
    with (
      runtime.running(found),
      wp.ScopedDevice(found),
      backend.refusing('MJWarp', 'mujoco_warp'),
    ):
      m, d = mjw.put_model(mjm), mjw.make_data(mjm)
      with self.watching() as seen:
        kernels.needed_by(lambda: mjw.step(m, d))
    return seen

  def last_writer(
    self, engine: backend.Backend, state: States, finding: results.Finding
  ) -> str | None:
    field, writer = fields.BY_NAME[finding.field], None
    call = 'step' if field.level > 1 else 'forward'
    plain = getattr(mjw, call)

    def traced(m: mjw.Model, d: mjw.Data) -> None:
      nonlocal writer
      if (array := _array(d, field)) is None:
        return
      writes = _Writes(array)
      with (
        _after_each(_LAUNCHES, writes.launched),
        _after_each(_COPIES, writes.copied),
      ):
        plain(m, d)
      writer = writes.last(finding.value)

    engine.evaluate(state, field.level > 1)  # which compiles what it needs
    with kernels.replaced(mjw, call, traced):
      engine.evaluate(state, field.level > 1)
    return writer
