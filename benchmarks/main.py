"""Times `check` beside MuJoCo's parity recipe and the bare engine calls."""

from collections.abc import Callable, Iterable, Iterator, Sequence
import dataclasses
import os
import tempfile
from unittest import mock

from absl import app
from absl import flags

from benchmarks import measurements
from benchmarks import processes
from benchmarks import quadruped
from benchmarks import scaling
from benchmarks import waits
from mujoco_parity import errors
from mujoco_parity.cli import common
from mujoco_parity.core import threads

_Table = Iterator[Sequence[str]]

_ROWS = flags.DEFINE_list(
  'rows',
  'check,state',
  'Of check, state, threads, scaling, mjlab, playground and mjx.',
)
_MODELS = flags.DEFINE_list(
  'models',
  'humanoid',
  'For check, state and threads: humanoid, hand, stack, or paths of models.',
)
_TASKS = flags.DEFINE_list(
  'tasks', [], 'For mjlab and playground, in place of the usual ones.'
)
_QUADRUPED = flags.DEFINE_string(
  'mjx_model', None, "For mjx: a model's path, in place of our quadruped."
)
_GROWS = flags.DEFINE_list(
  'grows', list(scaling.NAMES), 'For scaling: what to take ten times of.'
)
_CACHE = flags.DEFINE_enum(
  'cache',
  'warm',
  waits.CACHES,
  'What a check finds compiled: all, what a plain step needs, or nothing. '
  'The row mjx always has nothing.',
)
_PYTHON = flags.DEFINE_string(
  'python', None, 'The interpreter that has mjlab or Playground, if not this.'
)
_STATES = flags.DEFINE_integer(
  'states', 4096, 'For state and threads; the stack gets fewer.'
)
_ROUNDS = flags.DEFINE_integer(
  'rounds', 3, 'Of state, threads and scaling; the median is shown.'
)
_RECIPE = flags.DEFINE_bool('recipe', True, 'Run the recipe too.')
_DEVICE = flags.DEFINE_string('device', None, 'cpu or cuda:N.')
_PHASES = flags.DEFINE_bool('phases', False, 'Log where a process spends time.')

_MJLAB = ('Mjlab-Velocity-Flat-Unitree-G1', 'Mjlab-Velocity-Rough-Unitree-G1')
_PLAYGROUND = (
  'Go1JoystickFlatTerrain',
  'G1JoystickFlatTerrain',
  'LeapCubeReorient',
  'PandaPickCube',
)
_STACK = os.path.abspath(os.path.join('examples', 'models', 'stack.xml'))
_STACK_SHARE = 16  # its states cost about so many times a robot's
_NARROWEST, _FIRST = 12, 34  # columns


def _path(name: str) -> str:
  known = {
    'humanoid': measurements.humanoid,
    'hand': measurements.hand,
    'stack': lambda: _STACK,
  }
  folder = os.environ.get('BUILD_WORKING_DIRECTORY', '')
  path = known[name]() if name in known else os.path.join(folder, name)
  if not os.path.isfile(path):
    raise app.UsageError(str(errors.unknown('model', name, known)))
  return path


def _bench(python: str | None = None) -> waits.Bench:
  given = [f'--device={_DEVICE.value}'] if _DEVICE.value else []
  runner = processes.Runner(python, given + ['--phases'] * _PHASES.value)
  return waits.Bench(runner, _CACHE.value, _RECIPE.value)


def _check() -> _Table:
  yield waits.COLUMNS
  for name in _MODELS.value:
    yield _bench().command(name, _path(name))


def _mjlab() -> _Table:
  yield waits.COLUMNS
  for name in _TASKS.value or _MJLAB:
    yield _bench(_PYTHON.value).live(name, f'mjlab:{name}')


def _playground() -> _Table:
  yield waits.COLUMNS
  for name in _TASKS.value or _PLAYGROUND:
    yield _bench(_PYTHON.value).command(name, f'playground:{name}')


def _mjx() -> _Table:
  yield waits.COLUMNS
  with tempfile.NamedTemporaryFile('w', suffix='.xml') as file:
    print(quadruped.mjcf(), file=file, flush=True)
    given = _QUADRUPED.value
    path = _path(given) if given else file.name
    name = f'{given or "quadruped"} on mjx'
    yield _bench().first_verdict(name, path, '--backend=mjx')


def _cost(name: str, count: int) -> measurements.Cost:
  """Returns the cost of one state of a model, on some threads."""
  states = max(_STATES.value // (_STACK_SHARE if name == 'stack' else 1), 1)
  with mock.patch.dict(os.environ, MUJOCO_PARITY_THREADS=str(count)):
    cost = measurements.ours(_path(name), states, _DEVICE.value, _ROUNDS.value)
  return measurements.Cost(*(t / states for t in dataclasses.astuple(cost)))


def _ms(seconds: float) -> str:
  return f'{1e3 * seconds:.3f} ms'


def _state() -> _Table:
  yield 'a state of', 'ours', 'floor', 'ours/floor', 'recipe', 'recipe/ours'
  for name in _MODELS.value:
    cost = _cost(name, threads.count())
    recipe = _bench().recipe_a_state(_path(name))
    yield (
      name,
      _ms(cost.total),
      _ms(cost.floor),
      f'{cost.total / cost.floor:.2f}',
      *((_ms(recipe), f'{recipe / cost.total:.0f}') if recipe else ()),
    )


def _threads() -> _Table:
  count = threads.count()
  yield (
    'judging a state of',
    'on 1 thread',
    "MuJoCo's part",
    'our own part',
    'own/MuJoCo',
    f'on {count} threads',
    'gain',
  )
  for name in _MODELS.value:
    one, many = _cost(name, 1), _cost(name, count)
    own = one.judging - one.mujoco
    yield (
      name,
      *map(_ms, (one.judging, one.mujoco, own)),
      f'{own / one.mujoco:.2f}',
      _ms(many.judging),
      f'{one.judging / many.judging:.1f}',
    )


def _scaling() -> _Table:
  yield 'what grows', 'from', 'to', 'seconds', 'then', 'ratio', 'peak grows by'
  for name in _GROWS.value:
    if name not in scaling.NAMES:
      raise app.UsageError(str(errors.unknown('thing', name, scaling.NAMES)))
    few, many = scaling.measure(name, _DEVICE.value, _ROUNDS.value)
    yield (
      name,
      *(f'{each.count:,}' for each in (few, many)),
      *(f'{each.seconds:.2f}' for each in (few, many)),
      f'{many.seconds / few.seconds:.1f}',
      f'{(many.memory - few.memory) / 2**20:.0f} MiB',
    )


_TABLES: dict[str, Callable[[], _Table]] = {
  table.__name__.lstrip('_'): table
  for table in (_check, _state, _threads, _scaling, _mjlab, _playground, _mjx)
}


def _print(table: Iterable[Sequence[str]]) -> None:
  """Prints each row when it is done, in columns as wide as the first row's."""
  widths: list[int] = []
  print()
  for row in table:
    widths = widths or [_FIRST, *(max(len(t), _NARROWEST) for t in row[1:])]
    print('  '.join(map(str.ljust, row, widths)).rstrip(), flush=True)


def _main(arguments: list[str]) -> None:
  if arguments[1:]:
    raise app.UsageError(f'only flags are taken, not {arguments[1]}')
  for name in set(_ROWS.value) - _TABLES.keys():
    raise app.UsageError(str(errors.unknown('row', name, _TABLES)))
  common.show_progress()
  print(measurements.machine(_DEVICE.value), flush=True)
  try:
    for name in _ROWS.value:
      _print(_TABLES[name]())
  except processes.FailedError as error:
    raise SystemExit(str(error)) from error


if __name__ == '__main__':
  app.run(_main)
