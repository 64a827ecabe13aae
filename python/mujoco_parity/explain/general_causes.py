"""Known causes that are neither in a collider nor in the solver."""

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core.change import Change
from mujoco_parity.core.results import Cause
from mujoco_parity.core.results import Finding
from mujoco_parity.core.states import States
from mujoco_parity.engines import watching
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.explain import features
from mujoco_parity.explain import settings
from mujoco_parity.explain.experiments import Experiments
from mujoco_parity.judge.tolerance.allowances import EPSILON

_TF32_ROUNDINGS = 2.0**13  # TF32 rounds this many times as coarsely as float32
# of RK4: when each further pass is made, and the weight of each pass
_RK4_TIMES, _RK4_WEIGHTS = (0.5, 0.5, 1.0), np.array([1, 2, 2, 1]) / 6
_MOST_UNEXPLAINED = 0.05  # of the difference in a step of RK4
_BLOW_UP_STEPS = 100  # within which MuJoCo must give up on a state


def scatter(trial: Experiments) -> Cause | None:
  """Explains a finding that does not repeat; it is called for no other."""
  if not trial.on_gpu:
    return None
  remedy = 'Run `mujoco-parity determinism` to see how far two runs part.'
  if 'deterministic' in trial.comparison.backend.EXTRA:
    remedy += f' Setting opt.deterministic makes {trial.traits.title} repeat.'
  return Cause(
    'scatter',
    'The difference did not show when the same states were run again. A GPU '
    'adds numbers up in another order in each run.',
    remedy,
  )


def blow_up(trial: Experiments) -> Cause | None:
  def is_lost_on_mujoco(states: States) -> np.ndarray:
    lost = np.abs(states['qvel']).max(axis=1, initial=0) > watching.MAX_SPEED
    for index in np.flatnonzero(lost):
      plan = states.take(np.full(_BLOW_UP_STEPS, index))
      _, trouble = pipeline.rollout(trial.comparison.reference, plan)
      lost[index] = trouble.unstable.any()
    return lost

  if not trial.confirms(is_lost_on_mujoco):
    return None
  return Cause(
    'blow_up',
    'The simulation has blown up in these states: a speed is over '
    f'{watching.MAX_SPEED:g}, and MuJoCo alone gives up on them within '
    f'{_BLOW_UP_STEPS} steps. Neither engine means anything by such numbers.',
    'Mend the blow-up first; a gain may be too stiff for the timestep. '
    'mujoco_parity.Guard saves the steps that lead to it, and `check` then '
    'says where it began.',
  )


def tf32(trial: Experiments) -> Cause | None:
  change = settings.full_precision(type(trial.comparison.backend))
  if not (change and trial.on_gpu and trial.finding.error <= _TF32_ROUNDINGS):
    return None
  if not trial.confirms(under=change):
    return None
  return Cause(
    'tf32',
    f"On a GPU, {trial.traits.title}'s matrix products are in TF32 by default, "
    'with 10 bits of mantissa. The difference is no larger than that rounding, '
    'and the engines agree with the products in full float32.',
    f'To run in full float32, {trial.traits.full_precision_remedy}.',
    change.overrides,
  )


def other_worlds(trial: Experiments) -> Cause | None:
  if trial.setup.batch is not None:
    return None
  if not trial.confirms(under=Change(alone=True)):
    return None
  return Cause(
    'other_worlds',
    f'In {trial.traits.title}, one world changes another. The engines agree '
    'when each state runs without the other worlds of its batch.',
    f'Report it to the developers of {trial.traits.title}.',
  )


def _advanced(
  mjm: mujoco.MjModel, start: States, rates: batch.Batch, time: float
) -> States:
  """Returns states moved for a time at some rates of qpos, qvel and act."""
  qpos = start['qpos'].astype(float)
  for row, qvel in zip(qpos, rates['qpos'].astype(float), strict=True):
    mujoco.mj_integratePos(mjm, row, qvel, time)
  moved = {n: start[n] + time * rates[n] for n in rates.keys() - {'qpos'}}
  return start.replace({**moved, 'qpos': qpos, 'time': start['time'] + time})


def _rk4(trial: Experiments, start: States) -> tuple[list[States], States]:
  """Returns RK4's inner states and its end, from the backend's own passes."""
  mjm, visited, rates = trial.mjm, [start], []
  for share in (*_RK4_TIMES, None):
    arrays = trial.comparison.evaluate(visited[-1], step=False).arrays
    rate = {'qpos': visited[-1]['qvel'], 'qvel': arrays['qacc']}
    if mjm.na and 'act_dot' in arrays:
      rate['act'] = arrays['act_dot']
    rates.append(rate)
    if share:
      visited.append(_advanced(mjm, start, rate, share * mjm.opt.timestep))
  mean = {
    name: np.tensordot(_RK4_WEIGHTS, [each[name] for each in rates], 1)
    for name in rates[0]
  }
  return visited[1:], _advanced(mjm, start, mean, mjm.opt.timestep)


def inner_forward_pass(trial: Experiments) -> Cause | None:
  comparison, part = trial.comparison, trial.finding.field.removeprefix('step.')
  is_rk4 = trial.mjm.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4
  if not (is_rk4 and part in ('qpos', 'qvel', 'act')):
    return None
  if 'qacc' not in trial.record(trial.states).arrays:  # a trace may lack it
    return None
  inner_findings: list[Finding] = []

  def follows_from_its_passes(states: States) -> np.ndarray:
    inner, expected = _rk4(trial, states)
    if not all(each.finite().all() for each in inner):
      return np.zeros(len(states), bool)
    found = comparison.findings(comparison.run(States.join(inner), step=False))
    inner_findings[:] = found
    differs = np.zeros(len(states), bool)
    for each in found:
      differs[each.where.failing % len(states)] = True
    given = trial.record(states, step=True)
    theirs = given.arrays[trial.finding.field]
    ours = trial.staged(given).record.arrays[trial.finding.field]
    room = _MOST_UNEXPLAINED * np.abs(theirs - ours).max(axis=1)
    room += 8 * EPSILON * np.abs(theirs).max(axis=1)
    return differs & (np.abs(theirs - expected[part]).max(axis=1) <= room)

  if not trial.confirms(follows_from_its_passes):
    return None
  first = inner_findings[0]
  return Cause(
    'inner_forward_pass',
    'RK4 makes three further forward passes within a step, and '
    f'{first.field} of {first.element} differs in one of them. The step is '
    f"just what RK4 makes of {trial.traits.title}'s own passes.",
    f'Look at the {first.stage} stage, because the integrator itself is right.',
  )


def ignored_feature(trial: Experiments) -> Cause | None:
  title = trial.traits.title
  # a variant that lacks a feature is not ignoring it
  for each in features.ignorable(trial.setup.variant, trial.finding.stage):
    own = each.within(trial.mjm)
    if own and trial.confirms(under=own.removal(only='reference')):
      return Cause(
        'ignored_feature',
        f'The model has {each.name}, which {title} accepts and then ignores. '
        f'Its results are those of MuJoCo without {each.name}.',
        f'Do without {each.name}, or use another backend.',
      )
  return None


def rounding_or_algorithm(trial: Experiments) -> Cause | None:
  title, in_float64 = (
    trial.traits.title,
    Change(backend=trial.traits.in_float64),
  )
  if not in_float64:
    return None
  if trial.confirms(under=in_float64):
    return Cause(
      'rounding',
      f'The difference is rounding in float32. When {title} runs the same code '
      'in float64, the engines agree.',
      f'Where this matters, {trial.traits.float64_remedy}. Otherwise accept '
      'the difference.',
    )
  # with a variant, the difference may just be the variant's
  if trial.setup.variant is not trial.mjm or trial.vanishes(in_float64) is None:
    return None
  return Cause(
    'algorithm',
    f'The difference stays when {title} runs in float64, so it is not '
    f'rounding. {title} computes something else here.',
    f'Accept the difference, or report it to the developers of {title}.',
  )
