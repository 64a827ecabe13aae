"""Says whether a backend repeats bit for bit, and what it costs to make it."""

from absl import flags

from mujoco_parity.cli import common
from mujoco_parity.cli import timed

USAGE = 'MODEL [flags]'

_UNUSED = (
  'levels',
  'backend_model',
  'tolerance',
  'shadow',
  'accept',
  'max_effect',
)


def define(values: flags.FlagValues) -> None:
  """Defines the command's flags."""
  timed.define(values, _UNUSED, 'How many steps to take: 500, or all given.')
  flags.DEFINE_integer(
    'worlds',
    4,
    'Identical worlds in each of the two runs.',
    lower_bound=1,
    upper_bound=timed.MOST_WORLDS,
    flag_values=values,
  )


def run(values: flags.FlagValues, arguments: list[str]) -> int:
  """Runs the command, and returns the exit code."""
  model = common.one_model(arguments)
  from mujoco_parity.commands.check import checking
  from mujoco_parity.commands.determinism import result
  from mujoco_parity.commands.determinism import run as determinism

  asked = common.run_of(values, [model])
  job = checking.Job(model, asked.request)
  found = [
    determinism.check(job, name, values.worlds, values.rounds)
    for name in timed.backends(values)
  ]
  published = [each.published() for each in found]
  report = asked.report(published, lambda: result.describe(found))
  return common.publish(values, report)
