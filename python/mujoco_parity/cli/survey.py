"""Checks every stock task of Playground and mjlab, and makes one table."""

import dataclasses
import pathlib

from absl import flags

from mujoco_parity import errors
from mujoco_parity.cli import common

USAGE = '--out=FOLDER [TASK...] [flags]'

# those of check's flags that make sense for many tasks
_SHARED = 'levels steps seed device override tolerance shadow'.split()
_OF_ONE_MODEL = (
  'backend keyframe states ctrl backend_model nconmax njmax accept max_effect'
).split()


def define(values: flags.FlagValues) -> None:
  text = 'The folder that gets a report of each task. The table has all in it.'
  flags.DEFINE_string('out', None, text, flag_values=values)
  text = 'How many tasks run at once. Each needs the memory of its training.'
  flags.DEFINE_integer('workers', 1, text, flag_values=values)
  text = 'Seconds for each task, after which it is reported as far as it got.'
  flags.DEFINE_float('time_limit', 900, text, flag_values=values)
  text = 'Skip the tasks that the folder has a finished report of.'
  flags.DEFINE_bool('resume', False, text, flag_values=values)
  text = 'One backend. Default: the one that each task trains on.'
  flags.DEFINE_list('backend', [], text, flag_values=values)
  common.define_request(values, without=_OF_ONE_MODEL)
  common.define_outputs(values)


def run(values: flags.FlagValues, arguments: list[str]) -> int:
  if not values.out:
    raise errors.InputError('give --out=FOLDER for the reports')
  from mujoco_parity.commands.check import isolation
  from mujoco_parity.commands.survey import result
  from mujoco_parity.commands.survey import run as survey_lib
  from mujoco_parity.io import models

  if len(values.backend) > 1:
    raise errors.InputError('a survey takes one backend')
  given = [values[name] for name in ('backend', *_SHARED)]
  options = survey_lib.Options(
    values.backend[0] if values.backend else None,
    ' '.join(each.serialize() for each in given if each.present).replace(
      '\n', ' '
    ),
    values.workers,
    values.time_limit,
    values.resume,
  )
  sources = [str(each) for each in models.expand(arguments)]
  asked = common.run_of(values, sources)
  request = dataclasses.replace(asked.request, replay=False)
  entries = survey_lib.survey(
    sources, pathlib.Path(values.out), request, options
  )
  report = asked.report(
    [each.published() for each in entries], lambda: result.describe(entries)
  )
  code = common.publish(values, report)
  has_bug = any(each.failure == isolation.Failure.OUR_BUG for each in entries)
  return common.OUR_BUG if has_bug else code
