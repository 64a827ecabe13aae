"""Finds what differs between training and your own model, script or log."""

from typing import Any

from absl import flags

from mujoco_parity import errors
from mujoco_parity.cli import common

USAGE = (
  'TRAINED DEPLOYED [flags] [-- ARGUMENTS OF THE SCRIPT]    (TRAINED is a task '
  'or a model; DEPLOYED is a model, a task, a script.py, or a log in .npz or '
  '.csv)'
)

_TEXT, _NUMBER = flags.DEFINE_string, flags.DEFINE_integer

# fmt: off
_FLAGS: dict[str, tuple[Any, Any, str]] = {
  'policy': (_TEXT, None,
             'A checkpoint. For a model, it finds the differences that cost '
             'the policy its return; for a script or a log, whether that runs '
             'this network.'),
  'model': (_TEXT, None,
            "For a log: the model that its program ran. Default: the task's."),
  'episodes': (_NUMBER, None, 'For a model and a policy. Default: 16.'),
  'steps': (_NUMBER, None, 'Of each of those episodes. Default: 200.'),
  'mend': (flags.DEFINE_bool, True,
           'Run a script again with its findings mended.'),
  'time_limit': (flags.DEFINE_float, 60,
                 'Seconds after which a script that makes no progress hangs, '
                 'and after which a search ends with what it has.'),
  'seed': (_NUMBER, 0, 'Of the episodes, and of how a script is probed.'),
  'device': (_TEXT, None, "Where the task's own code runs: cpu or cuda:N."),
}
# fmt: on


def define(values: flags.FlagValues) -> None:
  """Defines the command's flags."""
  for name, (define_flag, default, text) in _FLAGS.items():
    define_flag(name, default, text, flag_values=values)
  common.define_outputs(values)


def run(values: flags.FlagValues, arguments: list[str]) -> int:
  """Runs the command, and returns the exit code."""
  if len(arguments) < 2:
    raise errors.InputError(
      'give what was trained and what is deployed, such as: '
      'diff playground:Go1JoystickFlatTerrain play.py'
    )
  from mujoco_parity.commands.diff import run as diff

  trained, deployed, *rest = arguments
  options = {name: getattr(values, name) for name in _FLAGS}
  inputs = diff.Inputs(trained, deployed, arguments=rest, **options)
  inputs.run().require_safe(common.report_paths(values))
  return common.publish(values, diff.compare(inputs))
