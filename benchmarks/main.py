"""Times `check` beside MuJoCo's parity recipe and the bare engine calls."""

from collections.abc import Iterable, Iterator, Sequence
import os

from absl import app
from absl import flags

from benchmarks import cold
from benchmarks import measurements
from benchmarks import scaling
from mujoco_parity import errors
from mujoco_parity.cli import common

_MODELS = flags.DEFINE_list(
  'models', 'humanoid,hand,stack', 'Those names, or paths of models.'
)
_STATES = flags.DEFINE_integer(
  'states', 4096, 'States of a model; the stack gets fewer.'
)
_ROUNDS = flags.DEFINE_integer(
  'rounds', 3, 'Timed rounds; the median is shown.'
)
_RECIPE = flags.DEFINE_integer(
  'recipe_states', 512, 'Most states for the recipe.'
)
_DEVICE = flags.DEFINE_string('device', None, 'cpu or cuda:N.')
_WARM = flags.DEFINE_bool('warm', True, 'Time a state, with kernels cached.')
_COLD = flags.DEFINE_bool('cold', True, 'Time a first verdict.')
_SCALING = flags.DEFINE_bool(
  'scaling', False, 'Vary the states, bodies, worlds and terrain instead.'
)

_STACK_SHARE = 16  # its states cost about so many times a robot's
_NARROWEST = 13  # column


def _models(stack: str) -> dict[str, str]:
  """Returns the path of each chosen model, by its name."""
  known = {
    'humanoid': measurements.humanoid,
    'hand': measurements.hand,
    'stack': lambda: stack,
  }
  folder, chosen = os.environ.get('BUILD_WORKING_DIRECTORY', ''), {}
  for name in _MODELS.value:
    path = known[name]() if name in known else os.path.join(folder, name)
    if not os.path.isfile(path):
      raise app.UsageError(str(errors.unknown('model', name, known)))
    chosen[name] = path
  return chosen


def _warm(models: dict[str, str]) -> Iterator[Sequence[str]]:
  yield 'model states ours floor ours/floor recipe recipe/ours'.split()
  for name, path in models.items():
    share = _STACK_SHARE if name == 'stack' else 1
    states = max(_STATES.value // share, 1)
    cost = measurements.ours(path, states, _DEVICE.value, _ROUNDS.value)
    recipe = measurements.recipe(
      path, min(states, max(_RECIPE.value // share, 1)), _DEVICE.value
    )
    yield (
      name,
      str(states),
      *(f'{1e3 * each / states:.3f} ms' for each in (cost.total, cost.floor)),
      f'{cost.total / cost.floor:.2f}',
      f'{1e3 * recipe:.1f} ms',
      f'{recipe * states / cost.total:.0f}',
    )


def _cold(models: dict[str, str]) -> Iterator[Sequence[str]]:
  titles = {
    'cold': 'cold',
    'slowest kernel': 'slowest_kernel',
    'plain step': 'plain_step',
    'after it': 'after_step',
    'warm': 'warm',
  }
  yield 'model', 'verdict', *titles
  for name, path in models.items():
    waits = cold.measure(path, _DEVICE.value)
    seconds = (f'{getattr(waits, each):.1f} s' for each in titles.values())
    yield name, waits.verdict, *seconds


def _scaling() -> Iterator[Sequence[str]]:
  yield 'what grows', 'count', 'ours', 'peak memory so far, over the imports'
  for name, count, case in scaling.cases():
    seconds = case(_DEVICE.value, _ROUNDS.value)
    memory = measurements.memory() / 2**20
    yield name, str(count), f'{seconds:.2f} s', f'{memory:.0f} MiB'


def _print(table: Iterable[Sequence[str]]) -> None:
  """Prints each row when it is done, in columns as wide as the first row's."""
  widths: list[int] = []
  print()
  for row in table:
    widths = widths or [max(len(title), _NARROWEST) for title in row]
    print('  '.join(map(str.ljust, row, widths)).rstrip(), flush=True)


def _main(arguments: list[str]) -> None:
  default = os.path.join('examples', 'models', 'stack.xml')
  stack = os.path.abspath(arguments[1] if len(arguments) > 1 else default)
  common.show_progress()
  print(measurements.machine(_DEVICE.value), flush=True)
  if _SCALING.value:
    _print(_scaling())
    return
  models = _models(stack)
  for wanted, table in ((_WARM, _warm), (_COLD, _cold)):
    if wanted.value:
      _print(table(models))


if __name__ == '__main__':
  app.run(_main)
