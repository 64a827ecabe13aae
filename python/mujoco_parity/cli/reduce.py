"""Shrinks a model around one finding, and writes a script and a bug report."""

from absl import flags

from mujoco_parity import errors
from mujoco_parity.cli import common

USAGE = (
  'MODEL --out=FILE.xml [flags]    (MJCF, URDF, .mjb, a task or an incident)'
)

_INTERRUPTED = 130


def define(values: flags.FlagValues) -> None:
  """Defines the flags."""
  text = 'The reduced model. FILE.py and FILE.md are written beside it.'
  flags.DEFINE_string('out', None, text, flag_values=values)
  text = (
    'Which finding of check to keep: its place from 1, or its stage, field or '
    'element. Default: the first.'
  )
  flags.DEFINE_string('finding', None, text, flag_values=values)
  text = 'Replace every name, and keep the path of the model out of all files.'
  flags.DEFINE_bool('anonymize', False, text, flag_values=values)
  text = 'Seconds after which to settle for the smallest model so far.'
  flags.DEFINE_float('budget', 480, text, flag_values=values)
  common.define_request(values)
  common.define_outputs(values)


def run(values: flags.FlagValues, arguments: list[str]) -> int:
  """Runs the command; returns the exit code."""
  model = common.one_model(arguments)
  if not values.out:
    raise errors.InputError('give --out=FILE.xml for the reduced model')
  from mujoco_parity.commands import api
  from mujoco_parity.commands.reduce import outputs

  asked = common.run_of(values, [model])
  written = outputs.Outputs(values.out, tuple(common.report_paths(values)))
  report, interrupted = api.reduced(
    asked, written, values.finding, values.anonymize, values.budget
  )
  code = common.publish(values, report)
  return _INTERRUPTED if interrupted else code
