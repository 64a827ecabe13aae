"""Reruns a finding's states with one thing changed."""

from collections.abc import Callable, Mapping
import dataclasses
import math

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import fields
from mujoco_parity.core import results
from mujoco_parity.core.change import Change
from mujoco_parity.core.ledger import Ledger
from mujoco_parity.core.ledger import Status
from mujoco_parity.core.states import States
from mujoco_parity.io import overrides
from mujoco_parity.judge.tolerance import tail
from mujoco_parity.levels import comparison as comparison_lib
from mujoco_parity.levels import neighbours

Edit = Callable[[mujoco.MjModel], object]
# says for each of some states whether a cause accounts for the finding there
Test = Callable[[States], np.ndarray]

_MULTICCD = int(mujoco.mjtDisableBit.mjDSBL_MULTICCD)
_MARGINAL_STATES = 32
_UNLIKELY = 0.01  # that luck alone removes a marginal finding


class Experiments:
  """Reruns of one finding's states.

  Attributes:
    states: some failing states, the worst first. Those of a finding that is
      within the reach of rounding are followed by their near neighbours.
    repeats: the states that show it again with nothing changed. Without this
      control, luck on a GPU would confirm any cause.
    judged_last: whether the last experiment could judge at all.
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
      copies = -(-_MARGINAL_STATES // len(self.states)) - 1
      self.states = States.join(
        [self.states, neighbours.of(self.states, copies)]
      )
    self.judged_last = False
    self.confirmed: Test | None = None
    self.repeats = self._failing(comparison.run(self.states, self._step))

  def close(self) -> None:
    """Frees the models that the last test holds; it refers back to us."""
    self.confirmed = None

  @property
  def _step(self) -> bool:
    return self.finding.stage == 'integrator'

  @property
  def on_gpu(self) -> bool:
    return self.comparison.backend.device != 'cpu'

  def _failing(self, ledger: Ledger) -> np.ndarray:
    """Returns the states that show the finding, or that could not be judged."""
    status = ledger.status(self.finding.stage)
    failing = np.isin(status, (Status.NOT_COMPARED, Status.FOLLOWS))
    if self.finding.stage != 'collision':
      failing |= status == Status.UNDECIDED
    for other in self.comparison.findings(ledger):
      if other.signature.family == self.finding.signature.family:
        failing[other.where.failing] = True
    return failing

  def confirms(self, test: Test) -> bool:
    """Whether a test holds in the worst state and nearly all the others."""
    return self._settles(test, test(self.states))

  def _settles(self, test: Test, gone: np.ndarray, tiny: bool = False) -> bool:
    left = ~gone[self.repeats]
    if not len(left) or left[0] or not (left.mean() <= 0.1 or tiny):
      return False
    if self.marginal and _chance(self.repeats, ~gone) > _UNLIKELY:
      return False
    self.confirmed = test
    return True

  def vanishes(
    self,
    *changes: str,
    edit: Edit | None = None,
    reference: Edit | None = None,
    backend: str | None = None,
    extra: Mapping[str, str] | None = None,
    states: Callable[[States], States] | None = None,
    alone: bool = False,
  ) -> bool:
    """Whether the finding goes away, in its worst state and nearly all others.

    Args:
      *changes: as --override takes them.
      edit: a change to both models.
      reference: a change to the reference's model alone.
      backend: another backend to use.
      extra: options of the backend alone.
      states: a change to the states, or to their worlds.
      alone: whether each state runs in a batch of its own.
    """
    setup = self.setup
    both = [each for each in changes if not each.startswith('backend.')]
    own = (each.removeprefix('backend.') for each in {*changes} - {*both})
    extra = {**dict(map(overrides.split, own)), **(extra or {})}
    mjm, variant = (
      overrides.apply(m, both) for m in (setup.mjm, setup.variant)
    )
    for change, model in ((edit, mjm), (edit, variant), (reference, mjm)):
      if change:
        change(model)
    options = dataclasses.replace(
      setup.options,
      extra={**setup.options.extra, **extra},
      simulation=None if backend else setup.options.simulation,
    )
    changed = dataclasses.replace(
      setup,
      mjm=mjm,
      variant=variant,
      backend=backend or setup.backend,
      options=options,
      change=Change(alone=alone),
    )
    self.judged_last = False
    same_backend = not (both or edit or backend or extra)
    if (alone or not same_backend) and not self.comparison.backend.LIVE:
      return False
    engine = self.comparison.backend if same_backend else None

    def judge(some: States) -> Ledger:
      return rerun.run(states(some) if states else some, self._step)

    def test(some: States) -> np.ndarray:
      return ~self._failing(judge(some))

    try:
      rerun = comparison_lib.Comparison(changed, engine)
      if self._rebuilds_collider(variant) and 'cpu' in rerun.backend.devices():
        return self._settles(test, self._gone_on_cpu(changed, states))
      judged = judge(self.states)
    except errors.InconclusiveError:
      return False
    self.judged_last = True
    # what a hundredfold drop leaves is at the edge of the noise
    after = judged.error(self.finding.stage)
    tiny = after.max() * 100 <= self.finding.error < np.inf
    return self._settles(test, ~self._failing(judged), tiny)

  def _rebuilds_collider(self, changed: mujoco.MjModel) -> bool:
    """Whether a model needs another convex collider: minutes, for a GPU."""
    before, after = (
      (m.opt.ccd_iterations, m.opt.disableflags & _MULTICCD)
      for m in (self.setup.variant, changed)
    )
    return self.on_gpu and self.traits.convex_search and before != after

  def _gone_on_cpu(
    self,
    changed: comparison_lib.Setup,
    states: Callable[[States], States] | None,
  ) -> np.ndarray:
    """Makes an experiment on the CPU, where that source compiles in seconds."""

    def failing(setup: comparison_lib.Setup, some: States) -> np.ndarray:
      options = dataclasses.replace(
        setup.options, device='cpu', simulation=None
      )
      on_cpu = dataclasses.replace(setup, options=options)
      ledger = comparison_lib.Comparison(on_cpu).run(some, self._step)
      return self._failing(ledger)

    shown = failing(self.setup, self.states) & self.repeats
    if not shown.any():
      return shown
    gone = ~failing(changed, states(self.states) if states else self.states)
    # a state that fails on the GPU alone goes the way of all the others
    return np.where(shown, gone, gone[shown].all())


def _chance(before: np.ndarray, after: np.ndarray) -> float:
  """Returns the chance of so few failures by luck: Fisher's exact test."""
  count, left = len(before), int(after.sum())
  failing = int(before.sum()) + left
  ways = sum(
    math.comb(count, each) * math.comb(count, failing - each)
    for each in range(left + 1)
  )
  return ways / math.comb(2 * count, failing)
