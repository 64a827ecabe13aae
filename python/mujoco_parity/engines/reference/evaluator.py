"""A CPU MuJoCo that runs short programs: the installed one, or our builds."""

from collections.abc import Callable, Mapping, Sequence
import functools
import importlib
from types import ModuleType
from typing import Any

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import worlds as worlds_lib
from mujoco_parity.engines import installs
from mujoco_parity.engines.reference import building
from mujoco_parity.engines.reference import python_evaluator
from mujoco_parity.engines.reference.python_evaluator import CALL
from mujoco_parity.engines.reference.python_evaluator import GET
from mujoco_parity.engines.reference.python_evaluator import Op
from mujoco_parity.engines.reference.python_evaluator import ROUND
from mujoco_parity.engines.reference.python_evaluator import SET


def calls(*names: str) -> list[Op]:
  """Calls mj_<name> for each name."""
  return [(CALL, name, None) for name in names]


def gets(*names: str) -> list[Op]:
  """Reads fields. `prefix.field` reads `field` and returns it by that name."""
  return [(GET, name, None) for name in names]


def sets(arrays: Mapping[str, np.ndarray]) -> list[Op]:
  """Writes fields, except where a value is not finite."""
  return [(SET, name, values) for name, values in arrays.items()]


def rounds(*names: str) -> list[Op]:
  return [(ROUND, name, None) for name in names]


@functools.cache
def extension(build: str) -> ModuleType | None:
  """Returns a C++ build such as `f32`, if it is here and loads."""
  try:
    return importlib.import_module(f'mujoco_parity._native.{build}._core')
  except ImportError:
    return None


class Engine:
  """One model on one CPU MuJoCo. Threads may share it.

  Reads and writes of fields that the engine lacks, or that are empty, are
  skipped, so one program serves every version and model.
  """

  def __init__(
    self, mjm: mujoco.MjModel, new_evaluator: Callable[[], Any]
  ) -> None:
    self._mjm = mjm
    self._new = new_evaluator
    self._idle = [new_evaluator()]
    self._sizes: dict[str, int | None] = {}

  def with_own_data(self) -> 'Engine':
    """Returns the same MuJoCo and model, with an mjData that is not shared."""
    other = Engine(self._mjm, self._new)
    other._sizes = self._sizes
    return other

  def has(self, name: str) -> bool:
    """Whether a program can read a field, which is then not empty."""
    return name in self.run(gets(name), 0)

  def run(
    self,
    program: Sequence[Op],
    states: int,
    setup: Sequence[Op] = (),
    threads: int = 1,
    worlds: worlds_lib.Worlds | None = None,
  ) -> batch.Batch:
    """Runs `setup` once and `program` for each state, on one mjData.

    Args:
      program: what to do for each state.
      states: how many there are.
      setup: a program for one state, whose reads are dropped.
      threads: more than one only if the program writes the whole state.
      worlds: the states' worlds, whose parameters replace the model's.

    Returns:
      What the program read, and `failed`: whether MuJoCo raised an error.
    """
    try:
      evaluator = self._idle.pop()
    except IndexError:
      evaluator = self._new()
    if setup:
      evaluator.run(self._usable(evaluator, setup), 1, 1, [])
    program = self._usable(evaluator, program)
    bare = [(kind, _bare(name), array) for kind, name, array in program]
    # A build of another version skips an edited field whose layout differs
    # there. It then disagrees with the reference, and is not used.
    edits = [
      (name, columns.tolist(), values)
      for name, columns, values in (worlds.for_mujoco() if worlds else ())
      if evaluator.parameter_size(name)
      == worlds_lib.field(self._mjm, name).size
    ]
    arrays, errors = evaluator.run(bare, states, threads, edits)
    self._idle.append(evaluator)

    names = [name for kind, name, _ in program if kind == GET]
    result = dict(zip(names, arrays, strict=True))
    for name, columns in batch.TABLES.items():
      if name in result:
        rows = result[name].shape[1] // columns
        result[name] = result[name].reshape(states, rows, columns)
    result['failed'] = np.zeros(states, bool)
    result['failed'][list(errors)] = True
    return result

  def _usable(self, evaluator: Any, program: Sequence[Op]) -> list[Op]:
    usable = []
    for op in program:
      kind, name, values = op
      if kind != CALL and name not in self._sizes:
        self._sizes[name] = evaluator.size(_bare(name))
      size = self._sizes.get(name)
      fits = size and (values is None or values.size == size * len(values))
      if fits or kind == CALL or _bare(name).startswith(('contact', 'efc')):
        usable.append(op)
    return usable


@functools.cache
def _bare(name: str) -> str:
  return name.rpartition('.')[2]


@functools.cache
def _compiled_here() -> ModuleType | str:
  try:
    return building.extension()
  except building.BuildError as error:
    return str(error)


def host_or_why_not() -> ModuleType | str:
  """Returns the C++ build over the installed MuJoCo, or why there is none."""
  for core in filter(None, map(extension, ('host', 'host_mjlab'))):
    if core.header_version == mujoco.mj_version():
      return core
  return _compiled_here()


def host() -> ModuleType | None:
  core = host_or_why_not()
  return None if isinstance(core, str) else core


def installed(mjm: mujoco.MjModel) -> Engine:
  """Returns the installed MuJoCo. The model must not change afterwards."""
  installs.require_float64()
  if (core := host()) is None:
    return Engine(mjm, lambda: python_evaluator.Evaluator(mjm))
  return Engine(mjm, lambda: core.Evaluator(core.Model.borrow(mjm._address)))
