"""`reduce` of an incident's file.

Where only the backend blows up, its last step is a finding like any other.
Where MuJoCo does too, the engines agree, and the search keeps the blow-up.
"""

from collections.abc import Sequence
import dataclasses
import math
import time

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity import progress
from mujoco_parity.commands import runs
from mujoco_parity.commands.guard import diagnosis
from mujoco_parity.commands.guard import replay as replay_lib
from mujoco_parity.commands.guard import result as result_lib
from mujoco_parity.commands.guard import run as run_lib
from mujoco_parity.commands.reduce import keyframe
from mujoco_parity.commands.reduce import passes
from mujoco_parity.commands.reduce import problem as problem_lib
from mujoco_parity.commands.reduce import result as reduce_result
from mujoco_parity.commands.reduce import run as reduce_lib
from mujoco_parity.commands.reduce import script
from mujoco_parity.commands.reduce import search as search_lib
from mujoco_parity.commands.reduce import tree
from mujoco_parity.commands.reduce.outputs import Outputs
from mujoco_parity.core import elements
from mujoco_parity.core import results
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.change import Change
from mujoco_parity.core.states import States
from mujoco_parity.engines import watching
from mujoco_parity.report import checks
from mujoco_parity.report import document
from mujoco_parity.report import envelope

_SLACK = 2  # times the incident's steps, in which a smaller model must blow up
_SCRIPT = '''"""Steps {name} on MuJoCo until it blows up. {mark}"""

import pathlib
import sys

import mujoco
import numpy as np


def main():
  path = pathlib.Path(__file__).with_name({name!r})
  model = mujoco.MjModel.from_xml_path(str(path))
  data = mujoco.MjData(model)
  mujoco.mj_resetDataKeyframe(model, data, model.key({key!r}).id)
  for numeric in map(model.numeric, range(model.nnumeric)):
    if numeric.name.startswith({prefix!r}):  # what a keyframe cannot hold
      getattr(data, numeric.name.removeprefix({prefix!r})).flat = numeric.data
  for step in range({steps}):
    mujoco.mj_step(model, data)
    speed = np.abs(data.qvel).max()
    if data.warning.number.any() or not speed < {speed!r}:
      print(f'It blows up in step {{step}}.')
      return 1
  print('It holds for {steps} steps.')
  return 0


if __name__ == '__main__':
  sys.exit(main())
'''


def reduce(
  run: runs.Run,
  outputs: Outputs,
  finding: str | None,
  anonymize: bool,
  budget: float,
) -> tuple[envelope.Report, bool]:
  """Returns the report of `reduce`, and whether the search was interrupted."""
  if not budget > 0:
    raise errors.InputError(f'budget must be more than 0, not {budget}')
  deadline = time.monotonic() + budget
  ((path, incident, names),) = run_lib.loaded(run)
  if len(names) != 1:
    raise errors.InputError(f'give one backend, not {len(names)}')
  outputs.require_safe([incident.mjm], [path])
  run = dataclasses.replace(run, can_draft=False)
  with run_lib.replaying(incident, names[0], run.request) as replay:
    found = diagnosis.run(path, replay, run.request.device, cure=False)
    if found.origin in (result_lib.FLOAT32, result_lib.ENGINE):
      return _as_finding(run, found, outputs, finding, anonymize, budget)
    is_finite = not (replay.bits[:1] & watching.BLOWN).any()
    is_finite &= incident.kind in ('nan', 'runaway')
    if found.origin and is_finite and replay.run('reference').blows_up:
      return _as_blow_up(run, found, outputs, anonymize, deadline)
  found.notes.append(
    'nothing was reduced, since no step of the model is at fault'
  )
  return run.report([found.published()], found.describe), False


def _world(replay: replay_lib.Replay) -> mujoco.MjModel:
  mjm, rows = replay.prepared(Change())
  return replay.on_mujoco(mjm, rows.take([0])).model(mjm)


def _published(
  reduction: reduce_result.Reduction, found: result_lib.Diagnosis
) -> results.Result:
  result = reduction.published()
  return dataclasses.replace(
    result, extra={**result.extra, **found.published().extra}
  )


def _as_finding(
  run: runs.Run,
  found: result_lib.Diagnosis,
  outputs: Outputs,
  finding: str | None,
  anonymize: bool,
  budget: float,
) -> tuple[envelope.Report, bool]:
  replay = found.replay
  last = replay.run('backend').states.take([-2])
  own = {**replay.incident.options, **replay.given.options}
  request = dataclasses.replace(
    run.request,
    states=dict(last.parts),
    levels=(1, 2),
    override=[f'backend.{name}={text}' for name, text in own.items()],
  )
  reduction = reduce_lib.reduce(
    _world(replay), replay.name, request, outputs, finding, anonymize, budget
  )
  report = run.report(
    [_published(reduction, found)], lambda: reduce_result.describe(reduction)
  )
  return report, reduction.interrupted


def _blow_up(
  mjm: mujoco.MjModel, start: States, steps: int, max_speed: float
) -> results.Finding | None:
  """Returns a model's blow-up under held controls, as a finding at a dof."""
  if not mjm.nv:
    return None
  rule, mjd = watching.Rule.of(mjm, max_speed), start.to_data(mjm)
  for step in range(steps):
    before = mjd.qvel.copy()
    mujoco.mj_step(mjm, mjd)
    gave_up = mjd.warning.number.any()  # and has reset the data
    if gave_up or rule.bits(states_lib.read(mjd)) & watching.BLOWN:
      dof = np.abs((before if gave_up else mjd.qvel) / rule.limits).argmax()
      locus = elements.describe(mjm, 'dof', int(dof))
      where = results.Where(locus, 0, start, np.zeros(1, int))
      figures = step, 1, math.nan, math.nan, math.inf
      return results.Finding(
        3, 'rollout', 'qvel', locus.text, None, *figures, where=where
      )
  return None


def _as_blow_up(
  run: runs.Run,
  found: result_lib.Diagnosis,
  outputs: Outputs,
  anonymize: bool,
  deadline: float,
) -> tuple[envelope.Report, bool]:
  replay, speed = found.replay, found.replay.incident.max_speed
  mjm, states = _world(replay), replay.run('reference').states
  steps = _SLACK * (len(states) + replay_lib.SOON)
  starts = (States(states.take([row]).parts) for row in range(len(states) - 1))
  first = next(
    filter(None, (_blow_up(mjm, s, steps, speed) for s in starts)), None
  )

  def judge(compiled: Sequence[mujoco.MjModel]) -> results.Result:
    start = states_lib.initial(compiled[0], keyframe.NAME)
    try:
      kept = _blow_up(compiled[0], start, steps, speed)
    except mujoco.FatalError:
      kept = None
    shown = (kept,) if kept else ()
    return results.Result('', '', results.DIFFERS, findings=shown)

  search, interrupted, began = None, False, time.monotonic()
  if first:
    problem = problem_lib.Problem([(mjm, mjm)], first, anonymize)
    target, wanted = problem.target()
    search = search_lib.Search(target, judge, deadline, lambda *_: None)
    stopped = reduce_result.Stopped.FINISHED
    try:
      with progress.task('reducing'):
        if passes.start(search, problem.starts(), wanted):
          passes.shrink(search, wanted)
    except search_lib.OutOfTimeError:
      stopped = reduce_result.Stopped.BUDGET
    except KeyboardInterrupt:
      stopped, interrupted = reduce_result.Stopped.INTERRUPTED, True
  if not (search and search.best):
    found.notes.append(
      'nothing was reduced: as MJCF and under held controls, it holds'
    )
    return run.report([found.published()], found.describe), interrupted

  case, name = search.case, outputs.path('.xml').name
  program = _SCRIPT.format(
    name=name,
    mark=script.MARK,
    key=keyframe.NAME,
    prefix=states_lib.EXTRA_PREFIX,
    steps=steps,
    speed=speed,
  )
  summary = (
    f'From its keyframe, MuJoCo {mujoco.__version__} blows up in step '
    f'{case.finding.state} of this model, at {case.finding.element}.'
  )
  texts = {
    '.xml': case.texts[0],
    '.py': program,
    '.md': f'{summary}\n\n```xml\n{case.texts[0]}\n```\n\n{script.MARK}.\n',
  }
  for suffix, text in texts.items():
    files.write_text(outputs.path(suffix), text)
  figures = reduce_result.Figures(
    stopped=stopped,
    seconds=round(time.monotonic() - began, 1),
    trials=search.trials,
    before=problem.sizes,
    after=tree.sizes(case.root),
    files=[str(outputs.path(suffix)) for suffix in texts],
    command=f'python {outputs.path(".py").name}',
    beyond_keyframe=list(states_lib.extras(case.mjm)),
    script_exit=None,
    world=replay.incident.world,
  )
  result = found.published()
  reduced = _published(reduce_result.Reduction(result, figures), found)
  sizes = [
    (kind, str(count), str(figures.after.get(kind, 0)))
    for kind, count in figures.before.items()
    if count
  ]
  blocks: list[document.Block] = [
    summary,
    document.Table(('', 'before', 'after'), sizes),
    document.Items('These were written:', figures.files),
  ]
  described = dataclasses.replace(
    found.describe(), subject=checks.subject(result), blocks=blocks
  )
  return run.report([reduced], lambda: described), interrupted
