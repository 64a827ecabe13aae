"""Runs your policy on a backend and on MuJoCo, and compares the results."""

from typing import Any

from absl import flags

from mujoco_parity import errors
from mujoco_parity.cli import common
from mujoco_parity.engines import table

USAGE = (
  'TASK --policy=CHECKPOINT [flags]    (playground:NAME, mjlab:NAME or '
  'FILE.py:NAME; or a MODEL, with --policy and --metrics as FILE.py:NAME)'
)

_UNUSED = (
  'backend',
  'levels',
  'steps',
  'ctrl',
  'tolerance',
  'accept',
  'max_effect',
)
_TEXT, _NUMBER = flags.DEFINE_string, flags.DEFINE_integer

# fmt: off
_FLAGS: dict[str, tuple[Any, Any, str]] = {
  'policy': (_TEXT, None,
             'An ONNX, TorchScript or rsl_rl file, a folder of Brax, or '
             'FILE.py:NAME of a function or a class.'),
  'backend': (flags.DEFINE_list, [],
              f'One or more of {", ".join(table.ROWS)}. Default: the one that '
              f'the task trains on, or {table.DEFAULT} for a model.'),
  'episodes': (_NUMBER, None,
               'The most to run on each engine. Default: for a task 1024 on a '
               'GPU and 32 on a CPU; for a model 256.'),
  'steps': (_NUMBER, None,
            "How often the policy acts in an episode. Default: the task's own, "
            'up to 1000 on a GPU and 250 on a CPU; for a model 200.'),
  'margin': (flags.DEFINE_multi_string, [],
             'The gap that does not matter: 0.1 or 5% for all metrics, or '
             'NAME=0.1 for one. Repeatable. Without it, any gap that is shown '
             'to be more than rounding differs.'),
  'confidence': (flags.DEFINE_float, 0.95,
                 'With which all intervals hold together.'),
  'explain': (flags.DEFINE_bool, True,
              'Look for the stage, the cause and a remedy of a gap.'),
  'time_limit': (flags.DEFINE_float, None,
                 'Seconds after which that search ends. Default: for a task '
                 'without --episodes and --steps, 240 on a CPU and 600 on a '
                 'GPU.'),
  'metrics': (_TEXT, None,
              'For a model: FILE.py:NAME of a dict of functions, each of which '
              'takes worlds and returns a number a world.'),
  'terminate': (_TEXT, None,
                'For a model: FILE.py:NAME of a function that says which '
                "worlds' episodes end."),
  'decimation': (_NUMBER, None,
                 'For a model: steps of physics for each step of the policy. '
                 'Default: 1.'),
  'summed': (flags.DEFINE_list, [],
             'For a model: the metrics to sum over an episode, and not to '
             'average.'),
  'noise': (flags.DEFINE_float, None,
            'For a model: added to the hinges and velocities of each start. '
            'Default: 0.05, and none for the first use of each of --states.'),
}
# fmt: on


def define(values: flags.FlagValues) -> None:
  """Defines the command's flags."""
  for name, (define_flag, default, text) in _FLAGS.items():
    define_flag(name, default, text, flag_values=values)
  common.define_request(values, _UNUSED)
  common.define_outputs(values)


def run(values: flags.FlagValues, arguments: list[str]) -> int:
  """Runs the command, and returns the exit code."""
  source = common.one_model(arguments)
  if not values.policy:
    raise errors.InputError('give --policy=CHECKPOINT or --policy=FILE.py:NAME')
  from mujoco_parity.commands.policy import options as options_lib
  from mujoco_parity.commands.policy import run as policy

  margins = (each.rpartition('=') for each in values.margin)
  options = options_lib.Options(
    values.episodes,
    values.steps,
    values.decimation,
    values.noise,
    values.confidence,
    options_lib.margins(
      {name or options_lib.EVERY_METRIC: size for name, _, size in margins}
    ),
    values.summed,
    values.explain,
    values.time_limit,
  )
  inputs = policy.Inputs(
    source,
    values.policy,
    values.metrics,
    values.terminate,
    values.backend or None,
    common.run_of(values, [source]).request,
    options,
  )
  inputs.run().require_safe([values.json, values.junit, values.html])
  return common.publish(values, policy.compare(inputs))
