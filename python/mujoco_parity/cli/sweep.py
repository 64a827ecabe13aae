"""Times a model under several settings, and measures the error of each."""

import math

from absl import flags

from mujoco_parity import errors
from mujoco_parity.cli import common
from mujoco_parity.cli import timed

USAGE = 'MODEL --vary=NAME=VALUE,VALUE... [flags]'

_UNUSED = ('levels', 'backend_model')


def define(values: flags.FlagValues) -> None:
  """Defines the command's flags."""
  text = (
    'NAME=VALUE,VALUE... with the names of --override; the value "default" '
    'leaves the option alone. Repeat it for every combination.'
  )
  flags.DEFINE_multi_string('vary', [], text, flag_values=values)
  text = 'Simulated seconds over which the errors are measured.'
  flags.DEFINE_float('duration', 1.0, text, flag_values=values)
  text = 'The numbers of worlds to time: 1,64,1024 on a GPU, else 1,8.'
  flags.DEFINE_list('worlds', None, text, flag_values=values)
  text = (
    'The metres that a body of a faithful row may end from the fine run: 0.01, '
    "or a hundredth of the model's extent if that is less."
  )
  flags.DEFINE_float('max_error', None, text, flag_values=values)
  text = 'How many states the parity column judges; by default, as for check.'
  timed.define(values, _UNUSED, text)


def _worlds(words: list[str] | None) -> list[int] | None:
  if words is None:
    return None
  if not words or not all(
    word.isdecimal() and 1 <= int(word) <= timed.MOST_WORLDS for word in words
  ):
    raise errors.InputError(
      f'--worlds takes numbers from 1 to {timed.MOST_WORLDS}, such as 1,64'
    )
  return [int(word) for word in words]


def run(values: flags.FlagValues, arguments: list[str]) -> int:
  """Runs the command, and returns the exit code."""
  model, worlds = common.one_model(arguments), _worlds(values.worlds)
  if not 0 < values.duration < math.inf:
    raise errors.InputError(f'duration must be positive, not {values.duration}')
  if (most := values.max_error) is not None and not 0 < most < math.inf:
    raise errors.InputError(f'max_error must be positive, not {most}')
  from mujoco_parity.commands.check import checking
  from mujoco_parity.commands.sweep import result
  from mujoco_parity.commands.sweep import run as sweep

  asked = common.run_of(values, [model])
  job = checking.Job(model, asked.request)
  backends = timed.backends(values)
  found = sweep.sweep(
    job, backends, values.vary, values.duration, worlds, values.rounds, most
  )
  report = asked.report(found.published(), lambda: result.describe(found))
  return common.publish(values, report)
