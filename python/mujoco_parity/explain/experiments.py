"""Runs a finding's states again with one change, and tests predictions there.

That a finding goes away under a change shows only what it needs: a fault in the
code that the change switches off goes away too. So a cause also predicts the
backend's numbers, and is confirmed only where that prediction holds.
"""

from collections.abc import Callable
import math
from typing import Any, Self, TypeAlias

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import elements
from mujoco_parity.core import fields
from mujoco_parity.core import results
from mujoco_parity.core.change import Change
from mujoco_parity.core.ledger import Ledger
from mujoco_parity.core.ledger import Status
from mujoco_parity.core.record import Record
from mujoco_parity.core.states import States
from mujoco_parity.engines.reference import staged
from mujoco_parity.judge import alignment
from mujoco_parity.judge.tolerance import tail
from mujoco_parity.levels import comparison as comparison_lib
from mujoco_parity.levels import neighbours

# says for each state whether something holds in it
Test: TypeAlias = Callable[[States], np.ndarray]

_MULTICCD = int(mujoco.mjtDisableBit.mjDSBL_MULTICCD)
_MARGINAL_STATES = 32
_MOST_LEFT = 0.1  # the share of states in which a confirmed test may fail
# The p-value below which luck did not remove a marginal finding.
_UNLIKELY = 0.01


class Experiments:
  """The experiments on one finding.

  Attributes:
    states: some failing states, the worst first. If the finding is small enough
      to be rounding, their near neighbours follow them.
    repeats: a mask of the states that show the finding again with nothing
      changed. Without this control, luck on a GPU would confirm any cause.
    marginal: whether a confirmation must also be shown not to be luck.
    confirmed: the test that was last confirmed, to be run on further states.
  """

  def __init__(
    self, comparison: comparison_lib.Comparison, finding: results.Finding
  ) -> None:
    assert finding.where.samples is not None
    self.comparison = comparison
    self.setup = comparison.setup
    self.mjm = comparison.setup.mjm
    self.traits = comparison.backend.TRAITS
    self.finding = finding
    self.marginal = (
      finding.error <= tail.MOST_ERROR
      and fields.BY_NAME[finding.field].table != fields.EXACT
      and comparison.backend.LIVE
    )
    self.states = finding.where.samples
    if self.marginal:
      copies = math.ceil(_MARGINAL_STATES / len(self.states)) - 1
      self.states = States.join(
        [self.states, neighbours.of(self.states, copies)]
      )
    self.confirmed: Test | None = None
    self._latest: dict[Change, comparison_lib.Comparison] = {}
    self._controls: dict[Change, comparison_lib.Comparison] = {}
    self._outcomes: dict[Change, tuple[np.ndarray, bool]] = {}
    self._shown: dict[Change, np.ndarray] = {}
    # every cause begins with these, so they are run once
    self._records: dict[bool, Record] = {}
    self._ledger = comparison.run(self.states, self._step)
    self.repeats = self._shows(self._ledger)

  @classmethod
  def on_few_worlds(
    cls, comparison: comparison_lib.Comparison, finding: results.Finding
  ) -> Self:
    """Returns experiments in a small batch, unless the finding needs it all."""
    if (narrow := comparison.narrowed()) is not comparison:
      trial = cls(narrow, finding)
      if trial.repeats[0]:
        return trial
    return cls(comparison, finding)

  def close(self) -> None:
    """Frees the backends that were made; `confirmed` holds a cycle to them."""
    self.confirmed = None
    self._latest, self._controls = {}, {}

  @property
  def _step(self) -> bool:
    return self.finding.stage == 'integrator'

  @property
  def on_gpu(self) -> bool:
    return self.comparison.backend.device != 'cpu'

  def under(self, change: Change) -> comparison_lib.Comparison:
    """Returns the changed comparison. Only the latest is kept in memory."""
    if change not in self._latest:
      self._latest.clear()  # before the next is made
      self._latest[change] = self.comparison.under(change)
    return self._latest[change]

  def vanishes(self, change: Change) -> bool | None:
    """Whether the finding goes away; None if the experiment cannot be made."""
    try:
      return self._is_enough(*self._outcome(change))
    except errors.InconclusiveError:
      return None

  def is_absent(self, change: Change, states: States) -> np.ndarray:
    """Returns where the finding does not show under a change; no control."""
    return ~self._shows(self.under(change).run(states, self._step))

  def curing(self, change: Change) -> tuple[str, ...]:
    """Returns a change's overrides if the finding goes away under them."""
    return change.overrides if self.vanishes(change) else ()

  def confirms(self, *predictions: Test, under: Change | None = None) -> bool:
    """Whether a cause holds in the worst state and in nearly all the others.

    Args:
      *predictions: what its mechanism says of the backend's numbers.
      under: a change that takes the mechanism away, and with it the finding.
    """
    holds = np.ones(len(self.states), bool)
    try:
      for prediction in predictions:
        holds &= _quietly(prediction, self.states) | ~self.repeats
        if not self._is_most(holds):
          return False
      gone, is_tiny = self._outcome(under) if under else (holds, False)
    except errors.InconclusiveError:
      return False
    if not self._is_enough(holds & gone, is_tiny):
      return False

    def test(states: States) -> np.ndarray:
      found = [_quietly(each, states) for each in predictions]
      if under:
        try:
          found.append(self._gone(under, states)[0])
        except errors.InconclusiveError:
          return np.zeros(len(states), bool)
      return np.logical_and.reduce(found)

    self.confirmed = test
    return True

  def excess(self, states: States) -> list[np.ndarray | None]:
    """Returns the elements in which each state fails as the finding does.

    It is None for a state that could not be judged.
    """
    ledger = self._ledger
    if states is not self.states:
      ledger = self.comparison.run(states, self._step)
    account, excess = (
      ledger.accounts[self.finding.field],
      self._own_excess(ledger),
    )
    return [
      None
      if status == Status.NOT_COMPARED
      else excess['element'][excess['state'] == state]
      for state, status in enumerate(account.status())
    ]

  def record(self, states: States, step: bool = False) -> Record:
    """Returns the backend's results, with all that can be derived from them."""
    record: Record | None
    if states is not self.states:
      record = self.comparison.evaluate(states, step)
    elif (record := self._records.get(step)) is None:
      record = self._records[step] = self.comparison.evaluate(states, step)
    return alignment.complete(self.comparison.mjm, record)

  def staged(self, given: Record, **options: Any) -> staged.Staged:
    return from_inputs(self.comparison, given, **options)

  def _own_excess(self, ledger: Ledger) -> np.ndarray:
    """Returns what is out of tolerance in the finding's field and variety."""
    name = self.finding.field
    kind, excess = fields.BY_NAME[name].kind, ledger.accounts[name].excess
    varieties = elements.variety(ledger.mjm, kind, excess['element'])
    return excess[varieties == self.finding.where.variety]

  def _shows(self, ledger: Ledger) -> np.ndarray:
    """Returns the states that show the finding, or that could not be judged."""
    status = ledger.status(self.finding.stage)
    failing = np.isin(status, (Status.NOT_COMPARED, Status.FOLLOWS))
    if self.finding.stage != 'collision':
      failing |= status == Status.UNDECIDED
    if self.finding.field in ledger.accounts:
      own = self._own_excess(ledger)
      failing[own['state'][own['status'] == Status.FOLLOWS]] = True
    for other in self.comparison.findings(ledger):
      if other.signature.family == self.finding.signature.family:
        failing[other.where.failing] = True
    return failing

  def _is_most(self, holds: np.ndarray) -> bool:
    left = ~holds[self.repeats]
    return bool(len(left) and not left[0] and left.mean() <= _MOST_LEFT)

  def _is_enough(self, holds: np.ndarray, is_tiny: bool) -> bool:
    in_the_worst = holds[self.repeats][:1].any()
    if not (self._is_most(holds) or (is_tiny and in_the_worst)):
      return False
    return not self.marginal or _chance(self.repeats, ~holds) <= _UNLIKELY

  def _outcome(self, change: Change) -> tuple[np.ndarray, bool]:
    if change not in self._outcomes:
      self._outcomes[change] = self._gone(change, self.states)
    return self._outcomes[change]

  def _gone(self, change: Change, states: States) -> tuple[np.ndarray, bool]:
    """Returns where a change removes the finding, and whether little is left.

    Args:
      change: the experiment.
      states: the states to run it in.

    Raises:
      InconclusiveError: if it cannot run, or if its control shows no finding.
    """
    if self._rebuilds_collider(change):
      change += Change(device='cpu')
    shown = self._control_shows(change, states)
    if not shown.any():
      raise errors.InconclusiveError('the control does not show the finding')
    ledger = self.under(change).run(states, self._step)
    gone = ~self._shows(ledger)
    if change.device:
      # a state that fails only on the GPU counts as cured if all the others are
      return np.where(shown, gone, gone[shown].all()), False
    if states is self.states:
      shown = shown | ~self.repeats
    # after a hundredfold drop, what is left is at the edge of the noise
    left = ledger.error(self.finding.stage).max()
    return gone & shown, bool(100 * left <= self.finding.error < np.inf)

  def _control_shows(self, change: Change, states: States) -> np.ndarray:
    """Returns where the finding shows in the experiment without its change.

    An experiment loads the backend again. If that loses something from the
    user's own model object, the finding may go away whatever the change is.

    Args:
      change: the experiment.
      states: the states to run it in.
    """
    is_own = self.setup.options.simulation is not None
    if not (change.device or (is_own and self.comparison.reloads(change))):
      return np.ones(len(states), bool)
    backend = self.setup.backend if change.backend else None
    control = Change(backend=backend, device=change.device)
    if states is self.states and control in self._shown:
      return self._shown[control]
    if control not in self._controls:
      self._controls[control] = self.comparison.under(control)
    shown = self._shows(self._controls[control].run(states, self._step))
    if states is self.states:
      self._shown[control] = shown = shown & self.repeats
    return shown

  def _rebuilds_collider(self, change: Change) -> bool:
    """Whether a GPU would take minutes to compile another convex collider."""
    if not (self.on_gpu and self.traits.convex_search):
      return False
    if not change.changes_model('backend'):
      return False
    before, after = (
      (each.opt.ccd_iterations, each.opt.disableflags & _MULTICCD)
      for each in (
        self.setup.variant,
        change.model(self.setup.variant, 'backend'),
      )
    )
    return before != after and 'cpu' in self.comparison.backend.devices()


def from_inputs(
  comparison: comparison_lib.Comparison, given: Record, **options: Any
) -> staged.Staged:
  """Returns MuJoCo's results for each stage, given the backend's record."""
  mjm, engine = comparison.mjm, comparison.reference
  step = 'step.qvel' in given.arrays
  depth = staged.deepest(engine, mjm, given.states, step)
  state = alignment.exact_state(mjm, given.states)
  return staged.run(engine, mjm, depth, state, given, step, **options)


def _quietly(prediction: Test, states: States) -> np.ndarray:
  with np.errstate(all='ignore'):
    return np.asarray(prediction(states), bool)


def _chance(before: np.ndarray, after: np.ndarray) -> float:
  """Returns the chance of so few failures by luck, by Fisher's exact test."""
  count, left = len(before), int(after.sum())
  failing = int(before.sum()) + left
  ways = sum(
    math.comb(count, each) * math.comb(count, failing - each)
    for each in range(left + 1)
  )
  return ways / math.comb(2 * count, failing)
