"""Reruns a finding's states with one thing changed."""

from collections.abc import Callable, Mapping
import dataclasses

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.compare import comparison as comparison_lib
from mujoco_parity.compare import results
from mujoco_parity.compare import tally
from mujoco_parity.engines import pipeline
from mujoco_parity.inputs import overrides

Edit = Callable[[mujoco.MjModel], object]

# fields that one fault of a collider moves among
_GEOMETRY = ('count', 'dist', 'normal', 'pos', 'frame')


class Lab:
  """Experiments on one finding."""

  def __init__(
    self, comparison: comparison_lib.Comparison, finding: results.Finding
  ) -> None:
    assert finding._samples is not None
    self.comparison = comparison
    self.setup = comparison.setup
    self.mjm = comparison.setup.mjm
    self.finding = finding
    self.states = finding._samples
    # the control: without it, luck on a GPU would confirm any cause
    self.judged_last = False  # whether the last experiment could judge at all
    self.repeats = self._failing(comparison.run(self.states, self._step))

  @property
  def _step(self) -> bool:
    return self.finding.stage == 'integrator'

  @property
  def on_gpu(self) -> bool:
    return self.comparison.backend.device != 'cpu'

  def _same(self, other: results.Finding) -> bool:
    ours = self.finding
    if ours.stage != 'collision':
      return other.stage == ours.stage
    kinds = [
      f.field.removeprefix('contact.') in _GEOMETRY for f in (ours, other)
    ]
    alike = all(kinds) or other.field == ours.field
    return other.stage == ours.stage and alike and other._group == ours._group

  def _failing(self, judged: tally.Tally) -> np.ndarray:
    """Returns the states that show the finding, or that were not judged."""
    unknown = np.full(len(self.states), np.nan)
    failing = np.isnan(judged.errors.get(self.finding.stage, unknown))
    for other in filter(self._same, judged.findings()):
      failing[other._failing] = True
    return failing

  def vanishes(
    self,
    *both: str,
    edit: Edit | None = None,
    reference: Edit | None = None,
    backend: str | None = None,
    extra: Mapping[str, str] | None = None,
  ) -> bool:
    """Whether the finding goes away, in its worst state and nearly all others.

    Args:
      *both: overrides for both sides.
      edit: a change to both models.
      reference: a change to the reference's model alone.
      backend: another backend to use.
      extra: options of the backend alone.
    """
    setup = self.setup
    mjm, variant = (
      overrides.apply(m, both) for m in (setup.mjm, setup.variant)
    )
    for change, model in ((edit, mjm), (edit, variant), (reference, mjm)):
      if change:
        change(model)
    options = dataclasses.replace(
      setup.options, extra={**setup.options.extra, **(extra or {})}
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
        self.states, self._step
      )
    except errors.InconclusiveError:
      return False
    self.judged_last = True
    left = self._failing(judged)[self.repeats]
    # what a hundredfold drop leaves is at the edge of the noise
    after = judged.errors.get(self.finding.stage, np.full(1, np.nan))
    dropped = after.max() * 100 <= self.finding.error < np.inf
    return bool(not left[0] and (left.mean() <= 0.1 or dropped))


def effect(
  comparison: comparison_lib.Comparison, finding: results.Finding
) -> float | None:
  """Returns how far apart the next velocities are, in the finding's state."""
  assert finding._samples is not None
  state = finding._samples.take(slice(1))
  theirs = comparison.evaluate(state, step=True).get('step.qvel')
  if theirs is None:
    return None
  ours = pipeline.whole(comparison.judge.reference, state, step=True)
  return float(np.abs(theirs - ours['step.qvel']).max())
