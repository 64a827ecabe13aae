"""Times `check` beside MuJoCo's parity recipe and the bare engine calls."""

import os
import sys

from absl import app
from absl import flags

from benchmarks import measurements
from mujoco_parity.cli import common
from mujoco_parity.report import terminal

_STATES = flags.DEFINE_integer(
  'states', 4096, 'States of the humanoid; others get fewer.'
)
_ROUNDS = flags.DEFINE_integer(
  'rounds', 3, 'Timed rounds; the median is shown.'
)
_RECIPE = flags.DEFINE_integer(
  'recipe_states', 512, 'Most states for the recipe.'
)
_DEVICE = flags.DEFINE_string('device', None, 'cpu or cuda:N.')
_SCALING = flags.DEFINE_bool(
  'scaling', False, 'Vary the states and the bodies instead.'
)


def _speed(stack: str) -> list[list[str]]:
  rows = [
    [
      'model',
      'states',
      'first run',
      'ours',
      'floor',
      'ours/floor',
      'recipe',
      'recipe/ours',
    ]
  ]
  for name, path, share in (*measurements.robots(), ('stack', stack, 16)):
    states = max(_STATES.value // share, 1)
    cost = measurements.ours(path, states, _DEVICE.value, _ROUNDS.value)
    recipe = measurements.recipe(
      path, min(states, _RECIPE.value // share), _DEVICE.value
    )
    each = [
      f'{1e3 * seconds / states:.3f} ms' for seconds in (cost.total, cost.floor)
    ]
    rows.append(
      [
        name,
        str(states),
        f'{cost.first:.1f} s',
        *each,
        f'{cost.total / cost.floor:.2f}',
        f'{1e3 * recipe:.1f} ms',
        f'{recipe * states / cost.total:.0f}',
      ]
    )
  return rows


def _scaling() -> list[list[str]]:
  rows = [['model', 'states', 'ours', 'floor', 'peak memory over the imports']]
  for name, path, states in measurements.scaling_cases():
    cost = measurements.ours(
      path, states, _DEVICE.value, 1 if states > 50_000 else _ROUNDS.value
    )
    seconds = (f'{cost.total:.2f} s', f'{cost.floor:.2f} s')
    rows.append([name, str(states), *seconds, f'{cost.memory / 2**20:.0f} MiB'])
  return rows


def _main(arguments: list[str]) -> None:
  default = os.path.join('examples', 'models', 'stack.xml')
  stack = os.path.abspath(arguments[1] if len(arguments) > 1 else default)
  common.show_progress()
  print(measurements.machine(_DEVICE.value), file=sys.stdout, flush=True)
  print(
    '\n'.join(terminal.table(_scaling() if _SCALING.value else _speed(stack)))
  )


if __name__ == '__main__':
  app.run(_main)
