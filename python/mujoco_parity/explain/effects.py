"""What a finding's states do to the next velocities and to the sensors."""

from collections.abc import Iterator
import dataclasses

import mujoco
import numpy as np

from mujoco_parity.core import elements
from mujoco_parity.core import fields
from mujoco_parity.core import results
from mujoco_parity.core import threads
from mujoco_parity.core.states import States
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.levels import comparison as comparison_lib

_MOST_AT_ONCE = 4096
# a sensor is listed if it is off by more than this, around its largest number
_OFF = fields.Fixed(1e-3, 1e-2)
# The next velocities are not computed from these, or need not be. Their effect
# on those would call a wrong reading or a wrong position harmless.
_ONLY_READ = (
  'site_',
  'cam_',
  'act_dot',
  *(name for name in pipeline.NEXT if name != 'step.qvel'),
)


class Effects:
  """Compares whole steps of both engines, once in each state."""

  def __init__(self, comparison: comparison_lib.Comparison) -> None:
    self._comparison = comparison
    # by states and row: the effect, and the two engines' sensor readings
    self._known: dict[tuple[States, int], tuple[float, np.ndarray]] = {}

  def add(self, finding: results.Finding) -> results.Finding:
    """Returns the finding with its effects, if one step can show them."""
    judged, failing = finding.where.judged, finding.where.failing
    assert judged is not None
    if finding.stage == 'rollout':  # which no single step on fresh data shows
      return finding
    rows = failing.tolist()
    new = [row for row in rows if (judged, row) not in self._known]
    for part in threads.slices(len(new), _MOST_AT_ONCE):
      measured = self._measure(judged.take(new[part]))
      keys = ((judged, row) for row in new[part])
      self._known.update(zip(keys, measured, strict=False))
    if (judged, rows[0]) not in self._known:
      return finding
    effects, readings = zip(
      *(self._known[judged, r] for r in rows), strict=True
    )
    acts = finding.stage != 'sensors'
    acts &= not finding.field.startswith(_ONLY_READ)
    return dataclasses.replace(
      finding,
      effect=effects[0],
      largest_effect=float(np.max(effects)) if acts else None,
      sensors=_sensors(self._comparison.mjm, np.array(readings)),
    )

  def by_state(self, finding: results.Finding) -> np.ndarray:
    """Returns the effect in each failing state, or 0 if it has no largest."""
    judged, failing = finding.where.judged, finding.where.failing
    assert judged is not None
    if self.add(finding).largest_effect is None:
      return np.zeros(len(failing))
    return np.array([self._known[judged, row][0] for row in failing.tolist()])

  def _measure(self, states: States) -> Iterator[tuple[float, np.ndarray]]:
    """Yields nothing for a backend that takes no step."""
    comparison = self._comparison
    theirs = comparison.evaluate(states, step=True).arrays
    if 'step.qvel' not in theirs:
      return
    ours = pipeline.whole(comparison.reference, comparison.mjm, states, True)
    effects = np.abs(theirs['step.qvel'] - ours.arrays['step.qvel']).max(axis=1)
    readings = np.zeros((len(states), 2, 0))
    if 'sensordata' in theirs.keys() & ours.arrays.keys():
      readings = np.stack([ours.arrays['sensordata'], theirs['sensordata']], 1)
    yield from zip(effects.tolist(), readings, strict=True)


def _sensors(
  mjm: mujoco.MjModel, readings: np.ndarray
) -> dict[str, results.Reading]:
  """Returns each sensor's worst reading that is off, the worst sensor first."""
  found = []
  for start, size in zip(mjm.sensor_adr, mjm.sensor_dim, strict=True):
    ours, theirs = readings[:, :, start : start + size].swapaxes(0, 1)
    if not ours.size:
      continue
    gap = np.nan_to_num(np.abs(theirs - ours), nan=np.inf, posinf=np.inf)
    gap *= gap > _OFF.around(np.abs(ours).max(axis=1, keepdims=True))
    at = np.unravel_index(gap.argmax(), gap.shape)
    if gap[at] > 0:
      name = elements.describe(mjm, 'reading', int(start)).text
      reading = results.Reading(float(ours[at]), float(theirs[at]))
      share = gap[at] / np.nanmax(np.abs([ours, theirs]))
      found.append((-share, name.removeprefix('sensor '), reading))
  return {name: each for _, name, each in sorted(found, key=lambda f: f[:2])}
