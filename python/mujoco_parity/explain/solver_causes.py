"""Known causes of a difference in the constraints and their solution."""

import dataclasses
import functools
from typing import NamedTuple

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import elements
from mujoco_parity.core import layouts
from mujoco_parity.core import parameters
from mujoco_parity.core.change import Change
from mujoco_parity.core.results import Cause
from mujoco_parity.core.states import States
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.explain import settings
from mujoco_parity.explain.experiments import Experiments
from mujoco_parity.explain.experiments import Test
from mujoco_parity.judge.tolerance import solver
from mujoco_parity.judge.tolerance.allowances import EPSILON

_SMALL_FRICTION, _USUAL_FRICTION = 0.05, 0.5
# The mean inertia is inflated if it is this many times a typical dof's.
_INFLATED = 1e3
# A move below this share of a difference does not account for it.
_LITTLE = 0.01
# The cost that a solver may have left, in multiples of its tolerance. It stops
# when one iteration gains less than the tolerance, and a slow solve would have
# gone on for hundreds more.
_MOST_LEFT = 1e3
_ACCEPT = 'or accept that two unconverged solves differ.'


def _apart(one: np.ndarray, other: np.ndarray) -> np.ndarray:
  return np.abs(one - other).max(axis=1)


def _own_qacc(trial: Experiments, change: Change, states: States) -> np.ndarray:
  """Returns MuJoCo's qacc under a change."""
  mjm = change.model(trial.comparison.mjm)
  whole = pipeline.whole(evaluator.installed(mjm), mjm, states, False)
  return whole.arrays['qacc']


def _warm_starts(mjm: mujoco.MjModel) -> bool:
  return not mjm.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_WARMSTART


class _Costs(NamedTuple):
  """The float64 cost of the backend's own problem, at three points."""

  start: np.ndarray
  end: np.ndarray
  mujoco: np.ndarray


def _costs(trial: Experiments, states: States) -> _Costs | None:
  """Returns the costs, or None if the solver has no cost that we can read."""
  given, opt = trial.record(states), trial.mjm.opt
  is_dual = opt.noslip_iterations or opt.solver == mujoco.mjtSolver.mjSOL_PGS
  ours = trial.staged(given)
  if is_dual or ours.own is None or ours.given is None:
    return None

  def at(qacc: np.ndarray) -> np.ndarray:
    moved = given.replace(arrays={**given.arrays, 'qacc': qacc})
    gradient = trial.staged(moved).given
    assert gradient is not None
    return gradient.cost

  start = at(ours.record.arrays['qacc_smooth'])
  if _warm_starts(trial.setup.variant):
    warm = at(states['qacc_warmstart'])
    start = warm if trial.traits.always_warm_starts else np.fmin(start, warm)
  return _Costs(start, ours.given.cost, ours.own.cost)


def _trace(trial: Experiments) -> float:
  """Returns the inertia by which a solver scales its tolerance."""
  return trial.mjm.stat.meaninertia * trial.mjm.nv


def _descends(trial: Experiments, states: States) -> np.ndarray:
  """Where the backend's answer costs no more than the point it started from.

  Every iteration lowers the cost, so a solve that is cut short does that too.
  """
  if (costs := _costs(trial, states)) is None:
    return np.ones(len(states), bool)
  gain = np.abs(costs.start - costs.mujoco)
  rounding = 256 * EPSILON * np.abs(costs.start)
  rounding += solver.FLOAT32_TOLERANCE * np.median(trial.mjm.dof_M0)
  return costs.end <= costs.start + _LITTLE * gain + rounding


def _moves_by_iterating(
  trial: Experiments, change: Change, states: States
) -> np.ndarray:
  """Where the backend takes more iterations under a change, or stays put."""
  before = trial.comparison.evaluate(states, step=False)
  after = trial.under(change).evaluate(states, step=False)
  if before.iterations is None or after.iterations is None:
    return np.ones(len(states), bool)
  qacc = before.arrays['qacc']
  gap = _apart(qacc, _own_qacc(trial, Change(), states))
  rounding = 64 * EPSILON * np.abs(qacc).max(axis=1)
  stays = _apart(qacc, after.arrays['qacc']) <= _LITTLE * gap + rounding
  return (after.iterations > before.iterations) | stays


def _integrates_its_solve(trial: Experiments, states: States) -> np.ndarray:
  """Where the backend's step is that of its own qacc, or of its own forces."""
  mjm, given = trial.comparison.mjm, trial.record(states, step=True)
  arrays = given.arrays
  if not solver.has_balance(arrays):
    return np.ones(len(states), bool)
  forces = arrays['qfrc_smooth'] + arrays['qfrc_constraint']
  qacc = layouts.mass_solve(mjm, arrays['M'], forces)
  holds = np.zeros(len(states), bool)
  for balanced in (
    {'qfrc_constraint': solver.balancing_force(mjm, arrays)},
    {'qacc': qacc},
  ):
    ours = trial.staged(given.replace(arrays=arrays | balanced))
    if ours.given is None:  # MuJoCo could not be given the backend's solve
      return np.ones(len(states), bool)
    expected = ours.record.arrays['step.qvel']
    room = solver.unseen_in_step(mjm, arrays['qacc'], ours.constrained)
    room += 64 * EPSILON * np.abs(expected).max(axis=1, keepdims=True)
    holds |= (np.abs(arrays['step.qvel'] - expected) <= room).all(axis=1)
  return holds


def _stops_early(trial: Experiments, change: Change, *more: Test) -> bool:
  """Whether the solve was cut short, and agrees if a change lets it finish."""
  predictions: list[Test] = [functools.partial(_descends, trial), *more]
  is_step = trial.finding.stage == 'integrator'
  if is_step and pipeline.step_keeps_forward(trial.mjm):
    predictions.insert(0, functools.partial(_integrates_its_solve, trial))
  return trial.confirms(*predictions, under=change)


def nan_warm_start(trial: Experiments) -> Cause | None:
  def has_nan(states: States) -> np.ndarray:
    return ~np.isfinite(states['qacc_warmstart']).all(axis=1)

  zeroed = Change.of_states(
    'the warm start set to zero', States.without_bad_warm_starts
  )
  if not trial.confirms(has_nan, under=zeroed):
    return None
  return Cause(
    'nan_warm_start',
    'The state is finite except for qacc_warmstart, which still holds a NaN '
    f'from an earlier blow-up. {trial.traits.title} starts its solver from it, '
    'so the NaN returns. With the warm start set to zero, the engines agree. '
    'MuJoCo recovers because it resets all of its data after a bad qacc.',
    'Reset a world with reset_data, or set its qacc_warmstart to zero when you '
    'write its qpos and qvel.',
  )


def warm_start(trial: Experiments) -> Cause | None:
  if not (_warm_starts(trial.mjm) and trial.traits.always_warm_starts):
    return None
  limit, title = trial.mjm.opt.iterations, trial.traits.title
  # only a solver that is cut short can care where it started
  measures = trial.finding.measures
  counts = (
    measures.get(f'{s}_iterations', 0) for s in ('backend', 'reference')
  )
  if max(counts) < limit:
    return None

  def from_the_same_start(states: States) -> States:
    start = _own_qacc(trial, Change.of('opt.iterations=0'), states)
    return states.replace({'qacc_warmstart': start})

  same = Change.of_states("MuJoCo's starting point", from_the_same_start)
  if not _stops_early(trial, same):
    return None
  higher = settings.higher_limits(trial.mjm)
  return Cause(
    'warm_start',
    f'The solver stops at its limit of iterations={limit} before it converges, '
    f'so its answer depends on where it starts. {title} always starts from '
    'qacc_warmstart, and MuJoCo starts from qacc_smooth when that costs less. '
    'Given the same starting point, the engines agree.',
    'Raise opt.iterations and opt.ls_iterations until the solver converges. '
    'Disabling the warm start would only make two unconverged answers equal.',
    trial.curing(higher),
  )


def iteration_limit(trial: Experiments) -> Cause | None:
  mjm, opt = trial.mjm, trial.mjm.opt
  iterations = settings.more_iterations(mjm)
  searches, both = settings.longer_line_search(mjm), settings.higher_limits(mjm)
  if not _stops_early(trial, both):
    return None
  name, change = 'iteration_limit', both
  limit = f'iterations={opt.iterations} and ls_iterations={opt.ls_iterations}'
  if trial.vanishes(searches):
    name, change = 'line_search_limit', searches
    limit = f'ls_iterations={opt.ls_iterations}'
    is_confirmed = _stops_early(trial, change)
  elif trial.vanishes(iterations):
    change, limit = iterations, f'iterations={opt.iterations}'
    goes_on = functools.partial(_moves_by_iterating, trial, change)
    is_confirmed = _stops_early(trial, change, goes_on)
  else:
    is_confirmed = True
  if not is_confirmed:
    return None
  return Cause(
    name,
    f'The solver stops at {limit} before it converges, and the two engines '
    f'stop at different points. With {change}, they agree.',
    f'Set {change}, {_ACCEPT}',
    change.overrides,
  )


def _loose_tolerance(trial: Experiments) -> Cause | None:
  change = settings.usual_tolerance(trial.mjm)
  if not (change and _stops_early(trial, change)):
    return None
  return Cause(
    'unbalanced_step',
    f'The solver stops at tolerance={trial.mjm.opt.tolerance:g} before it '
    f'converges. With {change}, the engines agree.',
    f'Set {change}, {_ACCEPT}',
    change.overrides,
  )


def unbalanced_step(trial: Experiments) -> Cause | None:
  if not trial.finding.measures.get('reference_imbalance'):
    return None
  if not (stop := iteration_limit(trial) or _loose_tolerance(trial)):
    return None
  return dataclasses.replace(
    stop,
    id='unbalanced_step',
    evidence='The solver stops before it converges, so its forces and its qacc '
    'do not balance. One engine then integrates the forces, and the other '
    'integrates qacc. With '
    f'{Change.of(*stop.overrides)}, the engines agree.',
  )


def noslip_limit(trial: Experiments) -> Cause | None:
  if not (limit := trial.mjm.opt.noslip_iterations):
    return None
  change = Change.of(
    f'opt.noslip_iterations={50 * limit}', 'opt.noslip_tolerance=0'
  )

  def is_unconverged_in_mujoco_too(states: States) -> np.ndarray:
    ours, converged = (_own_qacc(trial, c, states) for c in (Change(), change))
    gap = _apart(trial.record(states).arrays['qacc'], ours)
    return _apart(ours, converged) >= _LITTLE * gap

  if not _stops_early(trial, change, is_unconverged_in_mujoco_too):
    return None
  return Cause(
    'noslip_limit',
    f'The noslip solver stops at noslip_iterations={limit} before it '
    'converges, at a point that depends on the order of the constraints. With '
    f'{change}, the engines agree.',
    f'Set {change}, {_ACCEPT}',
    change.overrides,
  )


def mean_inertia(trial: Experiments) -> Cause | None:
  mjm = trial.states.model(trial.mjm)
  inertias = np.maximum(mjm.dof_M0, mjm.dof_armature)
  mean, usual = inertias.mean(), np.sort(inertias)[(mjm.nv - 1) // 2]
  if mean < _INFLATED * usual:
    return None
  tolerance = float(f'{mjm.opt.tolerance * usual / mean:.0e}')
  change = Change.of(f'opt.tolerance={tolerance!r}')
  change += settings.kept_tolerance(type(trial.comparison.backend), tolerance)
  if not _stops_early(trial, change):
    return None
  heaviest = elements.describe(mjm, 'dof', int(inertias.argmax())).text
  return Cause(
    'mean_inertia',
    'The solver stops too early, because its tolerance is scaled by the mean '
    f'inertia (stat.meaninertia). The inertia of {heaviest} is '
    f'{inertias.max():.3g}, which makes that mean {mean / usual:.2g} times the '
    'inertia of a typical dof. With the tolerance that much smaller, the '
    'engines agree.',
    f'Give {heaviest} a realistic armature and mass; to lock a joint, remove '
    f'it or add an equality. Otherwise set {change}.',
    change.overrides,
  )


def tolerance_clamp(trial: Experiments) -> Cause | None:
  tolerance, traits = trial.setup.variant.opt.tolerance, trial.traits
  change = settings.kept_tolerance(type(trial.comparison.backend), tolerance)
  if not change or change.options.keys() & trial.setup.options.extra.keys():
    return None

  def stopped_at_tolerance(states: States) -> np.ndarray:
    goes_on = _moves_by_iterating(trial, change, states)
    if (costs := _costs(trial, states)) is None:
      return goes_on
    # the line search has a tolerance too, and it shows in no count
    most = _MOST_LEFT * traits.least_tolerance * _trace(trial)
    return goes_on | (costs.end - costs.mujoco <= most)

  if not _stops_early(trial, change, stopped_at_tolerance):
    return None
  return Cause(
    'tolerance_clamp',
    f'{traits.title} raises opt.tolerance from {tolerance:g} to '
    f'{traits.least_tolerance:g} in put_model, so its solver stops earlier '
    f"than MuJoCo's. When it keeps {tolerance:g}, the engines agree.",
    f'After put_model, call m.opt.tolerance.fill_({tolerance:g}).',
    change.overrides,
  )


def _least_friction(trial: Experiments, states: States) -> np.ndarray:
  """Returns the least sliding friction among each state's contacts."""
  found = pipeline.constraints(trial.comparison.reference, states, 'contact')
  contacts = found['contact']
  friction = contacts[..., batch.CONTACT['friction'].start]
  has_friction = contacts[..., batch.DIM] > 1
  return friction.min(axis=1, where=has_friction, initial=np.inf)


def _raise_friction(mjm: mujoco.MjModel) -> None:
  for friction in (mjm.geom_friction[:, :1], mjm.pair_friction[:, :2]):
    friction[friction < _SMALL_FRICTION] = _USUAL_FRICTION


def small_friction(trial: Experiments) -> Cause | None:
  def is_slippery(states: States) -> np.ndarray:
    return _least_friction(trial, states) < _SMALL_FRICTION

  # the pyramid stays, so that a fault in its code stays too
  rougher = Change.editing(
    'more friction', _raise_friction, fields=('geom_friction', 'pair_friction')
  )
  pyramidal = trial.mjm.opt.cone == mujoco.mjtCone.mjCONE_PYRAMIDAL
  if not (pyramidal and trial.confirms(is_slippery, under=rougher)):
    return None
  return Cause(
    'small_friction',
    f'A contact has a friction of {_least_friction(trial, trial.states)[0]:g}. '
    'The edges of its friction pyramid are then so close together and so stiff '
    'that float32 cannot solve for them. With more friction, the engines '
    'agree.',
    'Use cone="elliptic", or condim="1" for a contact without friction.',
    trial.curing(Change.of('opt.cone=elliptic')),
  )


def _solimps(mjm: mujoco.MjModel) -> list[np.ndarray]:
  found = parameters.of(mjm).items()
  return [each for name, each in found if 'solimp' in name and each.ndim == 2]


def _level(solimp: np.ndarray) -> None:
  solimp[..., 0] = np.minimum(solimp[..., 0], solimp[..., 1])


def falling_impedance(trial: Experiments) -> Cause | None:
  if not any((each[:, 0] > each[:, 1]).any() for each in _solimps(trial.mjm)):
    return None
  level = Change.editing(
    'no impedance that falls with depth',
    lambda mjm: list(map(_level, _solimps(mjm))),
    only='reference',
  )

  def is_constant(states: States) -> np.ndarray:
    """Where the rows are MuJoCo's with the impedance held at solimp[1]."""
    record = trial.comparison.evaluate(states, step=False)
    if record.contacts is not None:  # MuJoCo makes its rows from these
      record = record.replace(contacts=record.contacts.copy())
      assert record.contacts is not None
      _level(record.contacts[..., batch.CONTACT['solimp']])
    ledger = trial.under(level).judge(states, step=False)(record)
    return ledger.accounts[trial.finding.field].error <= 1

  if not trial.confirms(is_constant):
    return None
  return Cause(
    'falling_impedance',
    "A solimp's first number is above its second. MuJoCo then lets the "
    f'impedance fall with depth, and {trial.traits.title} holds it at the '
    'second number.',
    'Give solimp a first number that is at most its second.',
  )
