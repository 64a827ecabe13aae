"""Compares each step of a backend's rollout with that step on fresh data."""

from collections.abc import Callable, Iterator, Sequence
import dataclasses
import functools
import itertools

import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import states as states_lib
from mujoco_parity.core import threads
from mujoco_parity.core.ledger import Account
from mujoco_parity.core.ledger import Ledger
from mujoco_parity.core.record import Record
from mujoco_parity.core.record import Trajectory
from mujoco_parity.core.states import States
from mujoco_parity.engines import backend
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.judge import bias
from mujoco_parity.judge import sleep as sleep_lib
from mujoco_parity.judge import steps as steps_lib
from mujoco_parity.judge import unmatched
from mujoco_parity.levels import comparison as comparison_lib

_SPACED = 85  # evenly spaced states of a rollout that go to levels 1 and 2
_CHUNK = 1024  # steps that are compared at once


def _mujoco_step(
  comparison: comparison_lib.Comparison,
) -> Callable[[States], Record]:
  return functools.partial(
    pipeline.whole, comparison.reference, comparison.mjm, step=True
  )


def _tolerance(comparison: comparison_lib.Comparison) -> steps_lib.Tolerance:
  if comparison.setup.measured:
    return steps_lib.Tolerance.ONE_STEP
  return steps_lib.Tolerance.TABLE


def _has_rows(record: Record) -> np.ndarray:
  assert record.rows is not None
  return batch.counts(record.rows) > 0


def against_mujoco(
  comparison: comparison_lib.Comparison,
  states: States,
  after: batch.Batch,
  others: Sequence[batch.Batch] = (),
  widened: bool = False,
) -> tuple[dict[str, Account], np.ndarray]:
  """Compares steps with MuJoCo's on fresh data.

  It returns the accounts, and a mask of the steps that have constraints.
  """
  step, parts, constrained = _mujoco_step(comparison), [], []
  for rows in threads.slices(len(states), _CHUNK):
    fresh = step(states.take(rows))
    constrained.append(_has_rows(fresh))
    compared = steps_lib.compare(
      comparison.mjm,
      batch.take(after, rows),
      fresh,
      constrained[-1],
      step if widened else None,
      [batch.take(each, rows) for each in others],
      _tolerance(comparison),
    )
    accounts = steps_lib.accounts(compared)
    parts.append(Ledger.bare(comparison.mjm, fresh.states, accounts))
  return dict(Ledger.join(parts, states).accounts), np.concatenate(constrained)


class Steps:
  """The steps of the backend's rollout, each from the state that it reached.

  A step that differs from MuJoCo's is suspect. Levels 1 and 2 then judge its
  state, and the step is compared with the backend's own step on fresh data. If
  the backend cannot be run in that state, the comparison with MuJoCo decides.
  """

  def __init__(
    self,
    comparison: comparison_lib.Comparison,
    visited: States,
    theirs: Trajectory,
  ) -> None:
    self._comparison, self._visited, self._theirs = comparison, visited, theirs
    # an overflow or a NaN is reported; what follows says nothing of the physics
    self._sound = (np.cumsum(theirs.overflow) == 0) & visited.finite()
    self._sound = np.logical_and.accumulate(self._sound)
    self._sleep = self._lead_mujoco()
    self._others = self._while_asleep()
    self._constrained = np.zeros(len(visited), bool)
    self._accounts = self._against_mujoco(np.flatnonzero(self._sound), False)
    errors = [each.error for each in self._accounts.values()]
    error = np.fmax.reduce([np.zeros(len(visited)), *errors])
    self._suspects = np.flatnonzero(error > 1)

  def _lead_mujoco(self) -> sleep_lib.Sleep:
    mjm, visited, led = self._comparison.mjm, self._visited, None
    if pipeline.sleeps(mjm):
      led, _ = pipeline.rollout(
        self._comparison.reference,
        visited,
        pipeline.observed(mjm),
        visited.parts,
      )
    return sleep_lib.Sleep(mjm, visited, self._theirs, led)

  def _while_asleep(self) -> list[batch.Batch]:
    """Returns the outcomes that only a step with a sleeping tree can have."""
    mjm, others = self._comparison.mjm, self._sleep.outcomes()
    falls = np.flatnonzero(self._sleep.falls.any(axis=1) & self._sound)
    if len(falls) and mjm.nsensordata:
      # MuJoCo stops such a tree, and then reads the sensors again
      stilled = self._sleep.stilled().take(falls)
      again = pipeline.whole(self._comparison.reference, mjm, stilled, False)
      readings = np.full((len(self._visited), mjm.nsensordata), np.nan)
      readings[falls] = again.arrays['sensordata']
      others.append({'sensordata': readings})
    return others

  def _against_mujoco(
    self, steps: np.ndarray, widened: bool
  ) -> dict[str, Account]:
    if not len(steps):
      return {}
    accounts, self._constrained[steps] = against_mujoco(
      self._comparison,
      self._visited.take(steps),
      batch.take(self._theirs.after, steps),
      [batch.take(each, steps) for each in self._others],
      widened,
    )
    return self._spread(accounts, steps)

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

  def pass_down(self, parted: int | None) -> tuple[Ledger | None, np.ndarray]:
    """Judges the suspect steps' states at levels 1 and 2, and a few others.

    Args:
      parted: the step at which the rollout left MuJoCo's or outran its shadow,
        if it did. Every state up to that one is judged.

    Returns:
      The ledger, if any state was judged, and the step of each of its states.
    """
    steps = self._suspects
    if parted is not None:
      steps = np.union1d(steps, np.arange(parted + 1))
    if not len(steps):
      return None, steps
    steps = np.union1d(steps, states_lib.spaced(len(self._sound), _SPACED))
    steps = steps[self._sound[steps]]
    steps = steps[self._comparison.backend.can_run(self._visited.take(steps))]
    if not len(steps):
      return None, steps
    return self._comparison.run(self._visited.take(steps), True), steps

  def accounts(self) -> dict[str, Account]:
    """Returns each field's account, after a closer look at the suspects."""
    suspects = self._suspects
    runs = self._comparison.backend.can_run(self._visited.take(suspects))
    closer = [self._against_mujoco(suspects[~runs], True)]
    for rows in threads.slices(int(runs.sum()), _CHUNK):
      closer.append(self._against_backend(suspects[runs][rows]))
    accounts = dict(self._accounts)
    for name, each in itertools.chain(*(part.items() for part in closer)):
      accounts[name] = accounts[name].updated(each)
    if self._comparison.setup.measured:
      for name, each in self._biased(accounts):
        accounts[name] = accounts[name].updated(each)
    whole = self._sleep.accounts() | unmatched.of_rollout(self._theirs)
    return accounts | {k: v.without(~self._sound) for k, v in whole.items()}

  def _biased(
    self, accounts: dict[str, Account]
  ) -> Iterator[tuple[str, Account]]:
    """Yields the accounts of steps that pass one by one, but not together."""
    passed = self._sound.copy()
    for each in accounts.values():
      passed &= ~(each.error > 1)
    steps = np.flatnonzero(passed)
    for rows in threads.slices(len(steps), _CHUNK):
      yield from self._bias(steps[rows]).items()

  def _bias(self, steps: np.ndarray) -> dict[str, Account]:
    """Narrows the steps down to those with a bias, by ever costlier tests."""
    engine, mujoco = self._comparison.backend, _mujoco_step(self._comparison)

    def biased(
      step: steps_lib.Step, unseen: np.ndarray, widened: bool = False
    ) -> dict[str, Account] | None:
      fresh = step(self._visited.take(steps))
      if fresh is None or not _has_step(fresh):
        return None
      compared = steps_lib.compare(
        self._comparison.mjm,
        batch.take(self._theirs.after, steps),
        fresh,
        unseen[steps],
        step if widened else None,
        [batch.take(each, steps) for each in self._others],
        steps_lib.Tolerance.ROUNDING,
      )
      with np.errstate(all='ignore'):
        found = bias.accounts(compared, steps)
      return self._spread(_in_mujocos_model(found, fresh), steps)

    # From the same warm start, the backend's solver stops at the same place
    # again.
    never = np.zeros(len(self._visited), bool)
    repeats = engine.LIVE and 'qacc_warmstart' in self._theirs.after
    unseen = never if repeats else self._constrained
    found = biased(mujoco, unseen) or {}
    for widened in (False, True):
      if not found:
        break
      errors = np.array([each.error for each in found.values()])
      steps = np.flatnonzero((errors > 1).any(axis=0))
      own = biased(self._fresh, unseen, widened)
      found = (
        own
        if own is not None
        else biased(mujoco, self._constrained, widened) or {}
      )
    return found

  def _against_backend(self, steps: np.ndarray) -> dict[str, Account]:
    fresh = self._comparison.evaluate(self._visited.take(steps), step=True)
    if not _has_step(fresh):
      return self._against_mujoco(steps, True)
    compared = steps_lib.compare(
      self._comparison.mjm,
      batch.take(self._theirs.after, steps),
      fresh,
      self._constrained[steps],
      self._fresh,
      [batch.take(each, steps) for each in self._others],
      _tolerance(self._comparison),
    )
    accounts = _in_mujocos_model(steps_lib.accounts(compared), fresh)
    # A NaN that fresh data gives too is a finding of the stage that makes it.
    repeated = np.any(~np.isfinite(fresh.arrays['step.qvel']), axis=1)
    for name, each in accounts.items():
      excess = each.excess[~repeated[each.excess['state']]]
      accounts[name] = dataclasses.replace(each, excess=excess)
    lacks = self._accounts.keys() - accounts.keys()
    rest = self._against_mujoco(steps, True) if lacks else {}
    return rest | self._spread(accounts, steps)


def _has_step(record: Record) -> bool:
  return record.arrays.keys() >= {'step.qvel', 'step.qpos'}


def _in_mujocos_model(
  accounts: dict[str, Account], fresh: Record
) -> dict[str, Account]:
  """Drops the finite excesses of steps that differ from MuJoCo's by design.

  Such an engine may carry more between steps than MuJoCo's state holds.
  """
  if fresh.other_model is None:
    return accounts
  kept = {}
  for name, each in accounts.items():
    other = fresh.other_model[each.excess['state']]
    excess = each.excess[~(other & (each.excess['error'] < np.inf))]
    kept[name] = dataclasses.replace(each, excess=excess)
  return kept
