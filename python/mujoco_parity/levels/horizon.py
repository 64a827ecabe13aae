"""Level 3: open-loop rollouts, and whether a divergence is chaos or a fault.

Two things must hold. Each step of the backend's rollout is the step that its
own state leads to. And if the rollout parts from MuJoCo's, so does a shadow.
"""

import dataclasses

import numpy as np

from mujoco_parity import progress
from mujoco_parity.core import fields
from mujoco_parity.core import results
from mujoco_parity.core.ledger import Account
from mujoco_parity.core.ledger import Ledger
from mujoco_parity.core.ledger import Status
from mujoco_parity.core.record import Trajectory
from mujoco_parity.core.states import States
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.judge import blame
from mujoco_parity.judge import drift
from mujoco_parity.judge.tolerance import rollouts
from mujoco_parity.levels import comparison as comparison_lib
from mujoco_parity.levels import stepwise

# fields that no later state is computed from, beside the stage of the sensors
_ONLY_READ = ('cam_xpos', 'cam_xmat', 'rollout.time', 'rollout.sensordata')


@dataclasses.dataclass(frozen=True)
class Outcome:
  """What became of a rollout.

  Attributes:
    rollout: its figures; the outcome is `fault` only by its own findings.
    tracks: the states of the reference, the backend and the shadow.
    ledger: of the fields `rollout.*`, with a state for each step.
    passed_down: the ledger of levels 1 and 2 in some of the backend's states.
    steps: the step of each of those.
    stale: the ledger of MuJoCo's own rollout against its fresh steps.
    overflow: bits of Overflow.
    stable: whether the reference got to the end.
  """

  rollout: results.Rollout
  tracks: dict[str, States]
  ledger: Ledger
  passed_down: Ledger | None
  steps: np.ndarray
  stale: Ledger
  overflow: int
  stable: bool


def run(
  comparison: comparison_lib.Comparison,
  plan: States,
  explained: bool,
  theirs: Trajectory | None = None,
) -> Outcome | None:
  """Rolls out the reference, the shadow and the backend from plan's first row.

  Args:
    comparison: the backend and its judge.
    plan: a row for each step.
    explained: whether levels 1 and 2 have a finding that moves the state.
    theirs: the backend's rollout, if it has been made already.

  Returns:
    None if the reference cannot take even one step.
  """
  mjm = comparison.mjm
  reference, trouble = pipeline.rollout(
    comparison.reference, plan, pipeline.observed(mjm)
  )
  if not (count := trouble.first()):
    return None
  stable = count == len(plan)
  plan, reference = plan.take(slice(count)), reference.first(count)
  kind, shadow = rollouts.shadow(mjm, comparison.shadows, plan, reference)
  with progress.task(
    f'rolling out {count} steps on {comparison.setup.backend}'
  ):
    theirs = comparison.rollout(plan) if theirs is None else theirs.first(count)
  runs = {'reference': reference, 'backend': theirs, 'shadow': shadow}
  # what a backend does not report of its state is taken to be MuJoCo's
  tracks = {k: run.visited(reference.visited(plan)) for k, run in runs.items()}

  open_loop = drift.Drift(reference, theirs, shadow)
  steps = stepwise.Steps(comparison, tracks['backend'], theirs)
  passed_down, passed = steps.pass_down(open_loop.suspect_step)
  ledger = _ledger(comparison, tracks['backend'], steps.accounts())
  closer = [each for each in (passed_down, ledger) if each is not None]
  explained = explained or any(map(moves_the_state, closer))
  other_model = passed_down is not None and passed_down.facts.other_model.any()
  if not (explained or other_model):
    if not open_loop.is_explained():
      _resume(comparison, open_loop, tracks['backend'], reference)
    for other in rollouts.further(mjm, plan, reference, open_loop.jump()):
      if open_loop.is_explained():
        break
      open_loop.add(other)
    doubt = max(each.doubts().max() for each in closer)
    accounts = _with_drift(ledger, open_loop, doubt)
    ledger = _ledger(comparison, tracks['backend'], accounts)

  outcome = 'agrees' if open_loop.horizon(theirs) == count else 'chaos'
  if outcome == 'chaos' and (explained or other_model):
    outcome = 'fault' if explained else 'another model'
  rollout = results.Rollout(
    outcome=outcome,
    threshold=drift.THRESHOLD,
    reference_horizon=count,
    backend_horizon=open_loop.horizon(theirs),
    shadow_horizon=open_loop.horizon(shadow),
    shadow=kind,
    backend_distance=float(open_loop.distance(theirs)[-1]),
    shadow_distance=float(open_loop.distance(shadow)[-1]),
    suspect_step=open_loop.suspect_step,
  )
  return Outcome(
    rollout,
    tracks,
    ledger,
    passed_down,
    passed,
    _stale(comparison, plan, reference),
    int(np.bitwise_or.reduce(theirs.overflow)),
    stable,
  )


def _resume(
  comparison: comparison_lib.Comparison,
  open_loop: drift.Drift,
  visited: States,
  reference: Trajectory,
) -> None:
  """Counts MuJoCo as a shadow if it parts too, from the backend's own state.

  That state is the one before the backend leaves most abruptly. If it has not
  outrun the shadow by then, it is as good a rounding as any, and it may lie
  across a threshold that no shadow happened to cross.

  Args:
    comparison: the backend and its judge.
    open_loop: which gets the shadow.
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


def moves_the_state(ledger: Ledger) -> bool:
  """Whether a difference stands, accepted or not, that a rollout would feel."""
  return any(
    np.isin(account.excess['status'], (Status.FAILED, Status.ACCEPTED)).any()
    for name, account in ledger.accounts.items()
    if fields.BY_NAME[name].stage != 'sensors' and name not in _ONLY_READ
  )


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
  """Adds the open loop's accounts; a step in doubt may be why it drifts."""
  accounts = dict(steps.accounts)
  for name, each in open_loop.accounts().items():
    each.excess['doubt'][each.excess['error'] < np.inf] = doubt
    accounts[name] = accounts.get(name, each).updated(each)
  return accounts


def _stale(
  comparison: comparison_lib.Comparison, plan: States, reference: Trajectory
) -> Ledger:
  """Holds MuJoCo's own rollout to the fresh steps that backends are held to."""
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
