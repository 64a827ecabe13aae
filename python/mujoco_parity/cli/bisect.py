"""Names the releases of a backend in which findings came and went."""

import dataclasses

from absl import flags

from mujoco_parity import errors
from mujoco_parity.cli import common
from mujoco_parity.engines import table

USAGE = 'MODEL --versions=OLD,NEW [flags]'


def define(values: flags.FlagValues) -> None:
  """Defines the flags."""
  text = "The first and the last release of the backend's package."
  flags.DEFINE_list('versions', [], text, flag_values=values)
  text = (
    'Run every release between them, and not only those that date a change.'
  )
  flags.DEFINE_bool('every', False, text, flag_values=values)
  text = 'One backend that is released with MuJoCo. It need not be installed.'
  flags.DEFINE_list('backend', table.DEFAULT, text, flag_values=values)
  common.define_request(values, without=['backend'])
  text = 'Further stages, as for check.'
  flags.DEFINE_list('also', [], text, flag_values=values)
  common.define_outputs(values)


def run(values: flags.FlagValues, arguments: list[str]) -> int:
  """Runs the command; returns the exit code."""
  model = common.one_model(arguments)
  if len(values.backend) != 1:
    raise errors.InputError(f'give one backend, not {len(values.backend)}')
  from mujoco_parity.commands.bisect import frozen
  from mujoco_parity.commands.bisect import result
  from mujoco_parity.commands.bisect import run as bisect

  asked = common.run_of(values, [model])
  request = dataclasses.replace(asked.request, replay=False)
  with frozen.as_files(model, values.backend[0], request) as given:
    found = bisect.bisect(*given, values.versions, values.every)
  found = frozen.named(found, model)
  report = asked.report([found.published()], lambda: result.describe(found))
  return common.publish(values, report)
