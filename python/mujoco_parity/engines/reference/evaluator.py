"""A CPU MuJoCo that runs short programs: the installed one, or our builds."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
import contextlib
import functools
import importlib
import math
from types import ModuleType
from typing import Any, NamedTuple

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

# An Op that waits for its input: a write has a name in place of the values.
Step = tuple[int, str, Any]


class Program(NamedTuple):
  """A program that the compiled judge can run, one state at a time."""

  runner: Any  # see cc/runner.h
  place: int  # among the runner's programs
  writes: list[str]  # the names of its inputs
  reads: list[str]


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

  def size(self, name: str) -> int | None:
    """Returns how many numbers a field has; 0 for a table."""
    if name not in self._sizes:
      with self._evaluator() as evaluator:
        self._sizes[name] = evaluator.size(_bare(name))
    return self._sizes[name]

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
    program, setup = self._usable(program), self._usable(setup)
    changes = worlds.for_mujoco() if worlds and states else ()
    with self._evaluator() as evaluator:
      if setup:
        evaluator.run(setup, 1, 1, [])
      bare = [(kind, _bare(name), array) for kind, name, array in program]
      edits = self._edits(evaluator, changes)
      arrays, errors = evaluator.run(bare, states, threads, edits)

    names = [name for kind, name, _ in program if kind == GET]
    result = dict(zip(names, arrays, strict=True))
    for name, columns in batch.TABLES.items():
      if name in result:
        result[name] = batch.as_table(result[name], columns)
    result['failed'] = np.zeros(states, bool)
    result['failed'][list(errors)] = True
    return result

  @contextlib.contextmanager
  def bound(
    self,
    programs: Mapping[str, Sequence[Step]],
    widths: Mapping[str, int],
    threads: int,
    changes: Iterable[tuple[str, np.ndarray, np.ndarray]],
  ) -> Iterator[dict[str, Program]]:
    """Yields some programs, ready to run. Each thread has one mjData for all.

    Args:
      programs: by name, what to do in a state.
      widths: how many numbers each of their inputs has.
      threads: how many may run them at once.
      changes: parameters that replace the model's, as Worlds.for_mujoco has
        them.
    """
    usable = [
      [op for op in steps if self._fits(op[0], op[1], widths.get(op[2]))]
      for steps in programs.values()
    ]
    bare = [[(kind, _bare(name)) for kind, name, _ in each] for each in usable]
    with self._evaluator() as evaluator:
      runner = evaluator.bind(bare, threads, self._edits(evaluator, changes))
      yield {
        key: Program(
          runner,
          place,
          [source for kind, _, source in steps if kind == SET],
          [name for kind, name, _ in steps if kind == GET],
        )
        for place, (key, steps) in enumerate(zip(programs, usable, strict=True))
      }

  @contextlib.contextmanager
  def _evaluator(self) -> Iterator[Any]:
    """Yields an evaluator that no other caller has. An error discards it."""
    try:
      evaluator = self._idle.pop()
    except IndexError:
      evaluator = self._new()
    yield evaluator
    self._idle.append(evaluator)

  def _edits(
    self, evaluator: Any, changes: Iterable[tuple[str, np.ndarray, np.ndarray]]
  ) -> list[python_evaluator.Edit]:
    # A build of another version skips an edited field whose layout differs
    # there. It then disagrees with the reference, and is not used.
    return [
      (name, columns.tolist(), values)
      for name, columns, values in changes
      if evaluator.parameter_size(name)
      == worlds_lib.field(self._mjm, name).size
    ]

  def _usable(self, program: Sequence[Op]) -> list[Op]:
    return [
      (kind, name, values)
      for kind, name, values in program
      if self._fits(
        kind, name, None if values is None else math.prod(values.shape[1:])
      )
    ]

  def _fits(self, kind: int, name: str, width: int | None) -> bool:
    """Whether this engine can do an operation with `width` values a state."""
    if kind == CALL or _bare(name).startswith(('contact', 'efc')):
      return True
    size = self.size(name)
    return bool(size) and width in (None, size)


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
