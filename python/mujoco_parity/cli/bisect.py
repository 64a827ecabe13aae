"""Names the releases of a backend in which findings came and went."""

import dataclasses
import pathlib
import tempfile

from absl import flags

from mujoco_parity import errors
from mujoco_parity.cli import common
from mujoco_parity.engines import table

USAGE = 'MODEL|TASK --versions=OLD,NEW [--policy=CHECKPOINT] [flags]'

_ONLY_FOR_FINDINGS = (
  'levels keyframe states ctrl backend_model tolerance shadow accept '
  'max_effect also'
).split()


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
  text = (
    "For a task: date where this policy's results move, in episodes of --steps "
    'actions, and not the findings.'
  )
  flags.DEFINE_string('policy', None, text, flag_values=values)
  text = 'Of that policy, in each release. Default: 32.'
  flags.DEFINE_integer('episodes', None, text, flag_values=values)
  common.define_outputs(values)


def run(values: flags.FlagValues, arguments: list[str]) -> int:
  """Runs the command; returns the exit code."""
  model = common.one_model(arguments)
  if len(values.backend) != 1:
    raise errors.InputError(f'give one backend, not {len(values.backend)}')
  if values.policy is not None:
    return _of_policy(values, model)
  if values.episodes is not None:
    raise errors.InputError('--episodes needs --policy')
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


def _of_policy(values: flags.FlagValues, source: str) -> int:
  from mujoco_parity.commands.bisect import policies
  from mujoco_parity.commands.bisect import releases
  from mujoco_parity.tasks import loading

  if not loading.is_task(source):
    raise errors.InputError(
      '--policy needs a task: playground:NAME, mjlab:NAME or FILE.py:NAME'
    )
  for name in _ONLY_FOR_FINDINGS:
    if values[name].present:
      raise errors.InputError(f'--{name} has no meaning with --policy')
  releases.ends(values.versions)  # before the task takes its time to build
  read = [values.policy, *loading.files_of(values.policy)]
  asked = common.run_of(values, [source], others=read)
  task = loading.load(
    source, values.backend[0] if asked.chose_backends else None, values.device
  )
  backend = (
    task.backend_for(values.backend[0])
    if asked.chose_backends
    else task.backend
  )
  with tempfile.TemporaryDirectory(prefix='mujoco-parity-') as folder:
    found = policies.bisect(
      task, values.policy, backend, asked.request, values.versions,
      values.every, values.episodes, pathlib.Path(folder),
    )  # fmt: skip
  asked = dataclasses.replace(asked, can_draft=False)
  report = asked.report([found.published()], lambda: policies.describe(found))
  return common.publish(values, report)
