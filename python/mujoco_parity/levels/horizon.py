"""Level 3: open-loop rollouts, and whether a divergence is chaos or a fault.

Two things must hold. Each step of the backend's rollout is the step that its
own state leads to. And if the rollout parts from MuJoCo's, so does a shadow.
"""

import dataclasses
import itertools

import numpy as np

from mujoco_parity import progress
from mujoco_parity.backends import backend
from mujoco_parity.core import batch
from mujoco_parity.core import fields
from mujoco_parity.core import results
from mujoco_parity.core import states as states_lib
from mujoco_parity.core import threads
from mujoco_parity.core.ledger import Account
from mujoco_parity.core.ledger import Ledger
from mujoco_parity.core.ledger import Status
from mujoco_parity.core.record import Record
from mujoco_parity.core.record import Trajectory
from mujoco_parity.core.states import States
from mujoco_parity.judge import blame
from mujoco_parity.judge import drift
from mujoco_parity.judge import steps as steps_lib
from mujoco_parity.levels import comparison as comparison_lib
from mujoco_parity.reference import pipeline
from mujoco_parity.tolerance import rollouts

_PASSED_DOWN = 256  # states of the rollout, to levels 1 and 2
_CHUNK = 1024  # steps that are held to MuJoCo's at once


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
  comparison: comparison_lib.Comparison, plan: States, explained: bool
) -> Outcome | None:
  """Rolls out the reference, the shadow and the backend from plan's first row.

  Args:
    comparison: the backend and its judge.
    plan: a row for each step.
    explained: whether levels 1 and 2 have a finding that moves the state.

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
    theirs = comparison.rollout(plan)
  runs = {'reference': reference, 'backend': theirs, 'shadow': shadow}
  # what a backend does not report of its state is taken to be MuJoCo's
  tracks = {k: run.visited(reference.visited(plan)) for k, run in runs.items()}

  open_loop = drift.Drift(reference, theirs, shadow)
  closer = _Steps(comparison, tracks['backend'], theirs)
  closer.pass_down(open_loop.suspect_step)
  accounts = closer.accounts()
  explained = explained or closer.explains()
  if not (explained or closer.other_model):
    for other in rollouts.further(mjm, plan, reference):
      if open_loop.is_explained():
        break
      open_loop.add(other)
    # where a step is off, that is why the rollouts part
    failing = any(len(each.excess) for each in accounts.values())
    accounts |= open_loop.accounts(with_distance=not failing)
  ledger = _ledger(comparison, tracks['backend'], accounts)

  outcome = 'agrees' if open_loop.horizon(theirs) == count else 'chaos'
  if outcome == 'chaos' and (explained or closer.other_model):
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
    closer.passed_down,
    closer.steps,
    _stale(comparison, plan, reference),
    int(np.bitwise_or.reduce(theirs.overflow)),
    stable,
  )


def moves_the_state(ledger: Ledger) -> bool:
  """Whether a difference stands, accepted or not, that a rollout would feel."""
  return any(
    np.isin(account.excess['status'], (Status.FAILED, Status.ACCEPTED)).any()
    for name, account in ledger.accounts.items()
    if fields.BY_NAME[name].stage != 'sensors'
  )


def _ledger(
  comparison: comparison_lib.Comparison,
  visited: States,
  accounts: dict[str, Account],
) -> Ledger:
  ledger = Ledger.bare(comparison.mjm, visited, accounts)
  return blame.settle(ledger, comparison.setup.accepted)


def _awake(trajectory: Trajectory) -> np.ndarray:
  """Returns the steps that fresh data can repeat: no tree sleeps in them."""
  if 'tree_asleep' not in trajectory.after:
    return np.ones(len(trajectory), bool)
  asleep = np.any(trajectory['tree_asleep'] >= 0, axis=1)
  return ~(asleep | np.append(False, asleep[:-1]))


def _against_mujoco(
  comparison: comparison_lib.Comparison,
  states: States,
  after: batch.Batch,
  widened: bool,
) -> tuple[dict[str, Account], np.ndarray]:
  """Holds steps to MuJoCo's on fresh data; also says which have constraints."""

  def step(some: States) -> Record:
    return pipeline.whole(comparison.reference, comparison.mjm, some, True)

  parts, constrained = [], []
  for rows in threads.slices(len(states), _CHUNK):
    fresh = step(states.take(rows))
    assert fresh.rows is not None
    constrained.append(batch.counts(fresh.rows) > 0)
    accounts = steps_lib.compare(
      comparison.mjm,
      batch.take(after, rows),
      fresh,
      constrained[-1],
      step if widened else None,
    )
    parts.append(Ledger.bare(comparison.mjm, fresh.states, accounts))
  return dict(Ledger.join(parts).accounts), np.concatenate(constrained)


def _stale(
  comparison: comparison_lib.Comparison, plan: States, reference: Trajectory
) -> Ledger:
  """Holds MuJoCo's own rollout to the fresh steps that backends are held to."""
  before = {
    name: np.concatenate([plan[name][:1], values[:-1]])
    for name, values in reference.after.items()
    if name in plan.parts
  }
  exact = States({**plan.parts, **before})  # in float64
  accounts, _ = _against_mujoco(comparison, exact, reference.after, False)
  asleep = ~_awake(reference)
  kept = {name: each.without(asleep) for name, each in accounts.items()}
  return _ledger(comparison, reference.visited(plan), kept)


class _Steps:
  """The steps of the backend's rollout, each from the state that it reached.

  A step that is not MuJoCo's is suspect. Levels 1 and 2 then judge its state,
  and the step itself is held to the backend's own on fresh data. If the backend
  cannot be run there, the suspicion stands.
  """

  def __init__(
    self,
    comparison: comparison_lib.Comparison,
    visited: States,
    theirs: Trajectory,
  ) -> None:
    self._comparison, self._visited, self._theirs = comparison, visited, theirs
    self.passed_down: Ledger | None = None
    self.steps = np.zeros(0, int)
    self.other_model = False
    # what follows an overflow or a NaN says nothing about the physics
    self._sound = (np.cumsum(theirs.overflow) == 0) & visited.finite()
    self._sound = np.logical_and.accumulate(self._sound)
    self._judged = np.flatnonzero(self._sound & _awake(theirs))
    self._accounts, self._constrained = self._against_mujoco(
      self._judged, False
    )
    errors = [each.error for each in self._accounts.values()]
    error = np.fmax.reduce([np.zeros(len(visited)), *errors])
    # the worst first
    self._suspects = np.argsort(-error, kind='stable')[: (error > 1).sum()]

  def _against_mujoco(
    self, steps: np.ndarray, widened: bool
  ) -> tuple[dict[str, Account], np.ndarray]:
    constrained = np.zeros(len(self._visited), bool)
    if not len(steps):
      return {}, constrained
    after = batch.take(self._theirs.after, steps)
    accounts, constrained[steps] = _against_mujoco(
      self._comparison, self._visited.take(steps), after, widened
    )
    return self._spread(accounts, steps), constrained

  def _spread(
    self, accounts: dict[str, Account], steps: np.ndarray
  ) -> dict[str, Account]:
    count = len(self._visited)
    return {name: each.placed(steps, count) for name, each in accounts.items()}

  def _fresh(self, states: States) -> Record | None:
    try:
      return self._comparison.evaluate(states, step=True)
    except backend.NotRecordedError:
      return None

  def pass_down(self, parted: int | None) -> None:
    """Judges the worst suspects, and the steps up to the one that parted."""
    if parted is None and not len(self._suspects):
      return
    third = _PASSED_DOWN // 3
    chosen = [
      self._suspects[:third],
      states_lib.spaced(len(self._sound), third),
    ]
    if parted is not None:
      chosen.append(np.arange(max(parted + 1 - third, 0), parted + 1))
    steps = np.unique(np.concatenate(chosen))
    steps = steps[self._sound[steps]]
    steps = steps[self._comparison.backend.can_run(self._visited.take(steps))]
    if len(steps):
      self.steps = steps
      self.passed_down = self._comparison.run(self._visited.take(steps), True)
      self.other_model = bool(self.passed_down.facts.other_model.any())

  def explains(self) -> bool:
    return self.passed_down is not None and moves_the_state(self.passed_down)

  def accounts(self) -> dict[str, Account]:
    """Returns the account of each field, with every suspect looked into."""
    suspects = np.sort(self._suspects)
    runs = self._comparison.backend.can_run(self._visited.take(suspects))
    closer = [self._against_mujoco(suspects[~runs], True)[0]]
    for rows in threads.slices(int(runs.sum()), _CHUNK):
      closer.append(self._against_backend(suspects[runs][rows]))
    accounts = dict(self._accounts)
    for name, each in itertools.chain(*(part.items() for part in closer)):
      accounts[name] = accounts[name].updated(each)
    return accounts

  def _against_backend(self, steps: np.ndarray) -> dict[str, Account]:
    fresh = self._comparison.evaluate(self._visited.take(steps), step=True)
    if not fresh.arrays.keys() >= {'step.qvel', 'step.qpos'}:
      return self._against_mujoco(steps, True)[0]
    accounts = steps_lib.compare(
      self._comparison.mjm,
      batch.take(self._theirs.after, steps),
      fresh,
      self._constrained[steps],
      self._fresh,
    )
    for name, each in accounts.items():
      # such an engine may keep more from step to step than MuJoCo's state
      if fresh.other_model is not None:
        finite = each.excess['error'] < np.inf
        kept = each.excess[~(fresh.other_model[each.excess['state']] & finite)]
        accounts[name] = dataclasses.replace(each, excess=kept)
    return self._spread(accounts, steps)
