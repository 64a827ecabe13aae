"""Reruns a finding's states with one thing changed."""

from collections.abc import Callable, Mapping
import dataclasses

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import results
from mujoco_parity.core.ledger import Ledger
from mujoco_parity.core.ledger import Status
from mujoco_parity.core.states import States
from mujoco_parity.inputs import overrides
from mujoco_parity.levels import comparison as comparison_lib
from mujoco_parity.reference import pipeline

Edit = Callable[[mujoco.MjModel], object]


class Experiments:
  """Reruns of one finding's states.

  Attributes:
    repeats: the states that show it again with nothing changed. Without this
      control, luck on a GPU would confirm any cause.
    judged_last: whether the last experiment could judge at all.
  """

  def __init__(
    self, comparison: comparison_lib.Comparison, finding: results.Finding
  ) -> None:
    assert finding._samples is not None
    self.comparison = comparison
    self.setup = comparison.setup
    self.mjm = comparison.setup.mjm
    self.traits = comparison.backend.TRAITS
    self.finding = finding
    self.states = finding._samples
    self.judged_last = False
    self.repeats = self._failing(comparison.run(self.states, self._step))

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
      if other._signature.is_related(self.finding._signature):
        failing[other._failing] = True
    return failing

  def vanishes(
    self,
    *both: str,
    edit: Edit | None = None,
    reference: Edit | None = None,
    backend: str | None = None,
    extra: Mapping[str, str] | None = None,
    states: States | None = None,
  ) -> bool:
    """Whether the finding goes away, in its worst state and nearly all others.

    Args:
      *both: overrides for both sides.
      edit: a change to both models.
      reference: a change to the reference's model alone.
      backend: another backend to use.
      extra: options of the backend alone.
      states: the same states, in worlds with other parameters.
    """
    setup = self.setup
    mjm, variant = (
      overrides.apply(m, both) for m in (setup.mjm, setup.variant)
    )
    for change, model in ((edit, mjm), (edit, variant), (reference, mjm)):
      if change:
        change(model)
    options = dataclasses.replace(
      setup.options,
      extra={**setup.options.extra, **(extra or {})},
      simulation=None if backend else setup.options.simulation,
    )
    changed = dataclasses.replace(
      setup,
      mjm=mjm,
      variant=variant,
      backend=backend or setup.backend,
      options=options,
    )
    self.judged_last = False
    same_backend = not (both or edit or backend or extra)
    if not (same_backend or self.comparison.backend.LIVE):
      return False
    try:
      engine = self.comparison.backend if same_backend else None
      judged = comparison_lib.Comparison(changed, engine).run(
        states or self.states, self._step
      )
    except errors.InconclusiveError:
      return False
    self.judged_last = True
    left = self._failing(judged)[self.repeats]
    # what a hundredfold drop leaves is at the edge of the noise
    after = judged.error(self.finding.stage)
    dropped = after.max() * 100 <= self.finding.error < np.inf
    return bool(not left[0] and (left.mean() <= 0.1 or dropped))


def effect(
  comparison: comparison_lib.Comparison, finding: results.Finding
) -> float | None:
  """Returns how far apart the next velocities are, in the finding's state."""
  assert finding._samples is not None
  state = finding._samples.take(slice(1))
  if finding.stage == 'rollout':  # which no single step on fresh data shows
    return None
  theirs = comparison.evaluate(state, step=True).arrays.get('step.qvel')
  if theirs is None:
    return None
  ours = pipeline.whole(comparison.reference, comparison.mjm, state, step=True)
  return float(np.abs(theirs - ours.arrays['step.qvel']).max())
