"""Records a native float32 trajectory, or verifies it bit for bit."""

from absl import flags

from mujoco_parity import errors
from mujoco_parity.cli import common
from mujoco_parity.cli import streams

USAGE = 'MODEL --file=FILE.npz [--update] [flags]'

_UNUSED = (
  'backend levels device states backend_model nconmax njmax tolerance '
  'shadow accept max_effect'
)


def define(values: flags.FlagValues) -> None:
  flags.DEFINE_string('file', None, 'The baseline.', flag_values=values)
  flags.DEFINE_bool('update', False, 'Write it anew.', flag_values=values)
  common.define_request(values, without=_UNUSED.split())


def run(values: flags.FlagValues, arguments: list[str]) -> int:
  model = common.one_model(arguments)
  if values.file is None:
    raise errors.InputError('give --file')
  from mujoco_parity.commands import trials
  from mujoco_parity.commands.baseline import result
  from mujoco_parity.commands.baseline import run as baseline
  from mujoco_parity.commands.check import checking
  from mujoco_parity.io import models
  from mujoco_parity.report import terminal
  from mujoco_parity.tasks import choosing

  outputs = ['file'] if values.update else []
  job = checking.Job(model, common.run_of(values, [model], *outputs).request)
  if values.update:
    steps = job.request.steps or choosing.DEFAULT_STATES
    with models.quiet():
      plan = trials.trajectory(job, steps)
    baseline.record(values.file, job.mjm, plan)
    streams.say(errors.printable(f'wrote {values.file}: {len(plan)} steps'))
    return 0
  found = baseline.verify(values.file, job.mjm)
  streams.say(terminal.render(result.describe(values.file, found)))
  return common.EXIT_CODES[found.verdict]
