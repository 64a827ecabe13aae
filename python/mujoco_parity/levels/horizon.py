"""Level 3: open-loop rollouts, and whether a divergence is chaos or a fault.

Two things must hold in each world. Each step of the backend's rollout is the
step that its own state leads to. And if the rollout parts from MuJoCo's, so
does a shadow.
"""

from collections.abc import Callable
import dataclasses

import numpy as np

from mujoco_parity import progress
from mujoco_parity.core import batch
from mujoco_parity.core import fields
from mujoco_parity.core import results
from mujoco_parity.core import states as states_lib
from mujoco_parity.core import threads
from mujoco_parity.core.ledger import Account
from mujoco_parity.core.ledger import Ledger
from mujoco_parity.core.ledger import Status
from mujoco_parity.core.record import Trajectory
from mujoco_parity.core.states import States
from mujoco_parity.engines import cpu
from mujoco_parity.engines import interface
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.judge import blame
from mujoco_parity.judge import drift
from mujoco_parity.judge.tolerance import allowances
from mujoco_parity.judge.tolerance import rollouts
from mujoco_parity.levels import comparison as comparison_lib
from mujoco_parity.levels import stepwise

_MEASURED = 64  # worlds whose horizons are measured
_JUDGED = 4  # of those, the ones that are judged step by step
# besides the sensors' stage, the fields that no later state is computed from
_ONLY_READ = ('cam_xpos', 'cam_xmat', 'rollout.time', 'rollout.sensordata')

# Takes a ledger of levels 1 and 2, and marks what the user accepts as accepted.
Accept = Callable[[Ledger], Ledger]


@dataclasses.dataclass(frozen=True)
class Outcome:
  """What became of the rollout of one world, or of the worst of many.

  Attributes:
    rollout: its figures.
    tracks: the states of the reference, the backend and the shadow.
    ledger: the ledger of the fields `rollout.*`, with a state for each step.
    passed_down: the ledger of levels 1 and 2 in some of the backend's states.
    steps: the step at which each state of `passed_down` was visited.
    stale: the ledger of MuJoCo's own rollout against its steps on fresh data.
    stable: whether the reference got to the end.
    overflow: the bits of Overflow of every world.
  """

  rollout: results.Rollout
  tracks: dict[str, States]
  ledger: Ledger
  passed_down: Ledger | None
  steps: np.ndarray
  stale: Ledger
  stable: bool
  overflow: int = 0


@dataclasses.dataclass(frozen=True)
class _World:
  """One world's rollouts, up to the step at which MuJoCo gives up."""

  plan: States
  reference: Trajectory
  theirs: Trajectory
  shadow: Trajectory
  shadow_kind: str

  def drift(self) -> drift.Drift:
    return drift.Drift(self.reference, self.theirs, self.shadow)


def run(
  comparison: comparison_lib.Comparison,
  plan: interface.Plan,
  earlier: Ledger,
  accept: Accept,
) -> Outcome | None:
  """Rolls a plan's worlds out, and returns the outcome of the worst.

  Args:
    comparison: the backend and its judge.
    plan: one trajectory, or a batch of worlds with their controls held
      constant.
    earlier: the settled ledger of levels 1 and 2.
    accept: settles the ledgers of states that the rollouts visit.

  Returns:
    None if the reference cannot take even one step.
  """
  if len(plan.starts) > _MEASURED and not comparison.fills_batches:
    plan = dataclasses.replace(plan, starts=plan.starts.spaced(_MEASURED))
  name = comparison.setup.backend
  with progress.task(f'rolling out {plan.steps} steps on {name}'):
    theirs = comparison.rollouts(plan)
  lost = ~np.isfinite(theirs.after['qpos'][-1]).all(axis=1)
  chosen = np.union1d(
    states_lib.spaced(len(plan.starts), _MEASURED),
    np.flatnonzero(lost)[:_JUDGED],
  )
  with progress.task(f'rolling out {plan.steps} steps on MuJoCo'):
    beside = threads.run(
      lambda w: _beside(comparison, plan.world(w), theirs.world(w)), chosen
    )
  if not (worlds := list(filter(None, beside))):
    return None
  judged = sorted(worlds, key=_outrunning, reverse=True)[:_JUDGED]
  worst = max(
    (
      _judge(comparison, world, plan.steps, earlier, accept) for world in judged
    ),
    key=_gravity,
  )
  spread = None
  if plan.starts.worlds:
    spread = _spread(worlds, judged, theirs.overflow)
  return dataclasses.replace(
    worst,
    rollout=dataclasses.replace(worst.rollout, spread=spread),
    overflow=int(np.bitwise_or.reduce(theirs.overflow, axis=None)),
  )


def _beside(
  comparison: comparison_lib.Comparison, plan: States, theirs: Trajectory
) -> _World | None:
  """Rolls one world out on the reference and on a shadow."""
  mjm = comparison.mjm
  reference, trouble = pipeline.rollout(
    comparison.reference, plan, pipeline.observed(mjm)
  )
  if not (count := trouble.first()):
    return None
  plan, reference = plan.take(slice(count)), reference.first(count)
  kind, shadow = rollouts.shadow(mjm, comparison.shadows, plan, reference)
  return _World(plan, reference, theirs.first(count), shadow, kind)


def _outrunning(world: _World) -> float:
  """Returns the largest ratio of the backend's drift to the shadow's."""
  both = world.drift()
  band = np.maximum.accumulate(both.distance(world.shadow)) + allowances.EPSILON
  with np.errstate(invalid='ignore'):
    ratio = np.nan_to_num(both.distance(world.theirs) / band, nan=np.inf)
  return float(ratio[np.cumsum(world.theirs.overflow) == 0].max(initial=0))


def _gravity(outcome: Outcome) -> tuple[bool, bool, int]:
  """Ranks outcomes: a failure is worst, then a rollout that was cut short."""
  ledgers = filter(None, (outcome.ledger, outcome.passed_down, outcome.stale))
  status = max(
    (
      account.excess['status'].max(initial=Status.PASSED)
      for ledger in ledgers
      for account in ledger.accounts.values()
    ),
  )
  return status == Status.FAILED, not outcome.stable, status


def _spread(
  worlds: list[_World], judged: list[_World], overflow: np.ndarray
) -> results.Spread:
  def quantiles(horizons: list[int]) -> tuple[int, ...]:
    found = np.quantile(horizons, (0, 0.1, 0.5, 0.9, 1), method='nearest')
    return tuple(found.astype(int).tolist())

  full = np.flatnonzero(overflow.any(axis=1))
  return results.Spread(
    len(worlds),
    quantiles([each.drift().horizon(each.theirs) for each in worlds]),
    quantiles([each.drift().horizon(each.shadow) for each in worlds]),
    tuple(int(w.plan.worlds.number[0]) for w in judged if w.plan.worlds),
    overflow_step=int(full[0]) if len(full) else None,
  )


def _judge(
  comparison: comparison_lib.Comparison,
  world: _World,
  planned: int,
  earlier: Ledger,
  accept: Accept,
) -> Outcome:
  plan, reference, theirs = world.plan, world.reference, world.theirs
  runs = {'reference': reference, 'backend': theirs, 'shadow': world.shadow}
  # MuJoCo's rollout supplies the parts of the state that a backend does not
  # report
  tracks = {k: run.visited(reference.visited(plan)) for k, run in runs.items()}
  visited, open_loop = tracks['backend'], world.drift()
  parts = open_loop.horizon(theirs) < len(plan)

  steps = stepwise.Steps(comparison, visited, theirs)
  passed_down, passed = steps.pass_down(
    open_loop.horizon(theirs) if parts else open_loop.suspect_step
  )
  passed_down = accept(passed_down) if passed_down else None
  ledger = _ledger(comparison, visited, steps.accounts())
  closer = [each for each in (passed_down, ledger) if each is not None]

  outcome = 'chaos'
  if any(_moving(each, Status.FAILED).any() for each in (earlier, *closer)):
    outcome = 'fault'
  elif passed_down is not None and passed_down.facts.other_model.any():
    outcome = 'another model'
  else:
    # a trace may lack a step, so assume that such a step has the accepted
    # differences
    accepted = np.arange(len(plan)) <= open_loop.horizon(theirs)
    accepted &= _moving(earlier, Status.ACCEPTED).any()
    if passed_down is not None:
      accepted[passed] = _moving(passed_down, Status.ACCEPTED)
    accepted |= _moving(ledger, Status.ACCEPTED)
    if accepted.any() and not open_loop.is_explained():
      open_loop.add(_with_differences(comparison, world, visited, accepted))
      outcome = 'accepted' if open_loop.is_explained() else outcome
    _look_for_chaos(comparison, world, visited, open_loop)
    doubt = max(each.doubts().max() for each in closer)
    ledger = _ledger(comparison, visited, _with_drift(ledger, open_loop, doubt))

  rollout = results.Rollout(
    outcome=outcome if parts else 'agrees',
    threshold=drift.THRESHOLD,
    reference_horizon=len(plan),
    backend_horizon=open_loop.horizon(theirs),
    shadow_horizon=open_loop.horizon(world.shadow),
    shadow=world.shadow_kind,
    backend_distance=float(open_loop.distance(theirs)[-1]),
    shadow_distance=float(open_loop.distance(world.shadow)[-1]),
    suspect_step=open_loop.suspect_step,
  )
  stale = _stale(comparison, plan, reference)
  stable = len(plan) == planned
  return Outcome(rollout, tracks, ledger, passed_down, passed, stale, stable)


def _with_differences(
  comparison: comparison_lib.Comparison,
  world: _World,
  visited: States,
  accepted: np.ndarray,
) -> Trajectory:
  """Returns a shadow that is given the backend's error in each accepted step.

  An accepted difference thus excuses the drift that it causes, and no other.

  Args:
    comparison: the backend and its judge.
    world: the rollouts.
    visited: the backend's states.
    accepted: the steps in which an accepted difference moves the state.
  """
  mjm, plan = comparison.mjm, world.plan
  ours = pipeline.whole(comparison.reference, mjm, visited, True).arrays
  errors = {
    name: np.nan_to_num(
      world.theirs[name] - ours[f'step.{name}'], posinf=0, neginf=0
    )
    for name in world.theirs.after.keys() & {'qpos', 'qvel', 'act'}
  }
  engine, after = cpu.Engine(mjm, plan.take([0])), []
  for step in range(len(plan)):
    engine.write(plan.take([step]).only(states_lib.DRIVING))
    engine.step()
    if accepted[step]:
      now = engine.read(*errors)
      engine.write({name: now[name] + errors[name][step] for name in now})
    after.append(engine.read(*pipeline.observed(mjm)))
  return Trajectory(batch.join(after), np.zeros(len(plan), int))


def _look_for_chaos(
  comparison: comparison_lib.Comparison,
  world: _World,
  visited: States,
  open_loop: drift.Drift,
) -> None:
  """Adds shadows until one explains the drift, or there are no more."""
  if open_loop.is_explained():
    return
  _resume(comparison, open_loop, visited, world.reference)
  for other in rollouts.further(
    comparison.mjm, world.plan, world.reference, open_loop.jump()
  ):
    if open_loop.is_explained():
      return
    open_loop.add(other)


def _resume(
  comparison: comparison_lib.Comparison,
  open_loop: drift.Drift,
  visited: States,
  reference: Trajectory,
) -> None:
  """Adds MuJoCo, resumed from the backend's state, as a shadow if it parts too.

  It resumes just before the step in which the backend's error grows fastest. If
  the backend has not outrun the shadow by then, its state is as valid a
  rounding as any. That state may lie across a threshold that no shadow happened
  to cross.

  Args:
    comparison: the backend and its judge.
    open_loop: the Drift to add the shadow to.
    visited: the backend's states.
    reference: MuJoCo's own rollout.
  """
  mjm, jump, outran = comparison.mjm, open_loop.jump(), open_loop.suspect_step
  # a state does not say which trees sleep
  if pipeline.sleeps(mjm) or (outran is not None and outran < jump):
    return
  rest, trouble = pipeline.rollout(
    comparison.reference,
    visited.take(slice(jump, None)),
    pipeline.observed(mjm),
  )
  run = reference.first(jump).then(rest)
  if not trouble.any().any() and open_loop.horizon(run) < len(run):
    open_loop.add(run)


def _moving(ledger: Ledger, status: Status) -> np.ndarray:
  """Returns the states where a difference of this status affects the motion."""
  found = np.zeros(len(ledger.states), bool)
  for name, account in ledger.accounts.items():
    if fields.BY_NAME[name].stage != 'sensors' and name not in _ONLY_READ:
      found[account.excess['state'][account.excess['status'] == status]] = True
  return found


def _ledger(
  comparison: comparison_lib.Comparison,
  visited: States,
  accounts: dict[str, Account],
) -> Ledger:
  ledger = Ledger.bare(comparison.mjm, visited, accounts)
  return blame.settle(ledger, comparison.setup.accepted)


def _with_drift(
  steps: Ledger, open_loop: drift.Drift, doubt: int
) -> dict[str, Account]:
  """Adds the drift's accounts to the steps'. A step's doubt covers both."""
  accounts = dict(steps.accounts)
  for name, each in open_loop.accounts().items():
    each.excess['doubt'][each.excess['error'] < np.inf] = doubt
    accounts[name] = accounts.get(name, each).updated(each)
  return accounts


def _stale(
  comparison: comparison_lib.Comparison, plan: States, reference: Trajectory
) -> Ledger:
  """Compares MuJoCo's own rollout with MuJoCo's steps on fresh data."""
  before = {
    name: np.concatenate([plan[name][:1], values[:-1]])
    for name, values in reference.after.items()
    if name in plan.parts
  }
  exact = States({**plan.parts, **before}, plan.worlds)  # in float64
  accounts, _ = stepwise.against_mujoco(comparison, exact, reference.after)
  # fresh data cannot repeat a step in which a tree sleeps
  flags = reference.after.get('tree_asleep', np.empty((len(plan), 0)))
  asleep = np.any(flags >= 0, axis=1)
  asleep |= np.append(False, asleep[:-1])
  kept = {name: each.without(asleep) for name, each in accounts.items()}
  return _ledger(comparison, reference.visited(plan), kept)
