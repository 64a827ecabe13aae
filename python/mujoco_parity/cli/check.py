"""Compares backends with CPU MuJoCo, and names the stage, element and cause."""

from absl import flags

from mujoco_parity import errors
from mujoco_parity.cli import common
from mujoco_parity.cli import streams

USAGE = (
  'MODEL... [flags]    (MJCF, URDF, .mjb or their folder; a task; an incident)'
)


def define(values: flags.FlagValues) -> None:
  common.define_request(values)
  common.define_outputs(values)
  text = (
    'Further stages, of reset, set_const, batch, inverse, ray, jacobian and '
    'gradient; or all. With laws, both engines are held to laws and symmetries.'
  )
  flags.DEFINE_list('also', [], text, flag_values=values)
  text = "Write the backend's outputs to an .npz, for --backend=trace:FILE."
  flags.DEFINE_string('save_trace', None, text, flag_values=values)
  text = 'Write a first file for --accept, with every finding, for review.'
  flags.DEFINE_string('write_accept', None, text, flag_values=values)


def run(values: flags.FlagValues, arguments: list[str]) -> int:
  if not arguments:
    raise errors.InputError('give at least one model')
  from mujoco_parity.commands.check import checking
  from mujoco_parity.commands.check import isolation
  from mujoco_parity.commands.guard import corners
  from mujoco_parity.commands.guard import run as incident_lib
  from mujoco_parity.core import results
  from mujoco_parity.io import incidents
  from mujoco_parity.io import models
  from mujoco_parity.report import checks

  given = [
    each for name in arguments for each in incidents.in_folder(name) or [name]
  ]
  asked = common.run_of(values, models.expand(given)).loaded()
  if asked.has_incidents:
    return common.publish(values, incident_lib.check(asked))
  sources, backends, request = asked.sources, asked.backends, asked.request
  if values.save_trace and len(sources) * len(backends) > 1:
    raise errors.InputError('--save_trace takes one model and one backend')
  # the text may begin with the worst of several verdicts, or follow a report
  reports = common.report_paths(values)
  leads = len(backends) == 1 and not any(map(streams.is_output, reports))
  said = ''

  def announce(result: results.Result) -> None:
    nonlocal said
    if leads:
      said = streams.say_early(checks.headline(result))
    else:
      checking.log_verdict(result)

  if len(sources) == 1:
    job = checking.Job(sources[0], request, announce=announce)
    checked = [isolation.Checked(job.check(name)) for name in backends]
    unwritten = job.unwritten
  else:
    checked, unwritten = isolation.check_each(sources, backends, request), []

  found = [each.result for each in checked]
  report = asked.report(corners.add(found, sources[0], request))
  code = common.publish(values, report, unwritten, said)
  failures = {each.failure for each in checked}
  if isolation.Failure.OUR_BUG in failures:
    return common.OUR_BUG
  return common.BAD_INPUT if isolation.Failure.BAD_INPUT in failures else code
