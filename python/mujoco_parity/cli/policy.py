"""Runs your policy on MuJoCo and a backend, and compares what it achieves."""

from typing import Any

from absl import flags

from mujoco_parity import errors
from mujoco_parity.cli import common

USAGE = 'MODEL --policy=FILE.py:NAME --metrics=FILE.py:NAME [flags]'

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
             'FILE.py:NAME of a function, or a class, that takes worlds and '
             'returns the controls, a row a world.'),
  'metrics': (_TEXT, None,
              'FILE.py:NAME of a dict of functions, each of which takes worlds '
              'and returns a number a world.'),
  'terminate': (_TEXT, None,
                "FILE.py:NAME of a function that says which worlds' episodes "
                'end.'),
  'episodes': (_NUMBER, 256, 'How many to run on each engine.'),
  'steps': (_NUMBER, 200, 'How often the policy acts in an episode.'),
  'decimation': (_NUMBER, 1, 'Steps of physics for each step of the policy.'),
  'summed': (flags.DEFINE_list, [],
             'The metrics to sum over an episode, and not to average.'),
  'margin': (flags.DEFINE_multi_string, [],
             'The difference that does not matter: 0.1 or 5% for all metrics, '
             'or NAME=0.1 for one. Repeatable. Default: 1% of the mean or a '
             'tenth of the standard deviation, whichever is more; 0.05 for a '
             'rate.'),
  'confidence': (flags.DEFINE_float, 0.95,
                 'With which all intervals hold together.'),
  'noise': (flags.DEFINE_float, None,
            'Added to the hinges and velocities of each start. Default: 0.05, '
            'and none for the first use of a state of --states.'),
}
# fmt: on


def define(values: flags.FlagValues) -> None:
  """Defines the command's flags."""
  for name, (define_flag, default, text) in _FLAGS.items():
    define_flag(name, default, text, flag_values=values)
  common.define_backend(values, 'several of them')
  common.define_request(values, _UNUSED)
  common.define_outputs(values)


def run(values: flags.FlagValues, arguments: list[str]) -> int:
  """Runs the command, and returns the exit code."""
  model = common.one_model(arguments)
  for name in ('policy', 'metrics'):
    if not getattr(values, name):
      raise errors.InputError(f'give --{name}=FILE.py:NAME')
  from mujoco_parity import files
  from mujoco_parity.commands.check import api
  from mujoco_parity.commands.policy import functions
  from mujoco_parity.commands.policy import junit
  from mujoco_parity.commands.policy import options as options_lib
  from mujoco_parity.commands.policy import page
  from mujoco_parity.commands.policy import run as policy
  from mujoco_parity.commands.policy import text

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
  )
  given = functions.Given(values.policy, values.metrics, values.terminate)
  request = common.request(values, [model])
  outputs = (values.json, values.junit, values.html)
  files.require_safe([path for path in outputs if path], given.paths())
  backends = api.backend_names(values.backend)
  found = policy.compare(model, request, given, options, backends)
  return common.finish(
    values,
    [each.published() for each in found],
    text.render(found),
    {'junit': lambda: junit.render(found)},
    page=lambda: page.build(found),
  )
