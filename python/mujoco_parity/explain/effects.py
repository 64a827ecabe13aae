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
from mujoco_parity.engines import cpu
from mujoco_parity.engines import interface
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.judge.tolerance.allowances import EPSILON
from mujoco_parity.levels import comparison as comparison_lib

_MOST_AT_ONCE = 4096
# a sensor is listed if it is off by more than this tolerance, taken at its
# largest number
_OFF = fields.Fixed(1e-3, 1e-2)
_LASTING = 0.05  # seconds for which a difference is left to add up
_LEAST_STEPS, _MOST_STEPS = 8, 500
_WORLDS = 16  # always as many, since an engine may compile for each batch size
# A gap is a repeated push if it is this many times what the first step's
# difference alone leads to.
_REPEATED = 4


class Effects:
  """Compares whole steps of both engines, once in each state."""

  def __init__(self, comparison: comparison_lib.Comparison) -> None:
    self._comparison = comparison
    # by states and row: the effect, the two engines' sensor readings, and the
    # dof of the effect
    self._known: dict[tuple[States, int], tuple[float, np.ndarray, int]] = {}

  def __call__(self, judged: States, rows: np.ndarray) -> np.ndarray | None:
    """Returns the effect in some states, or None if the backend has no step."""
    listed = rows.tolist()
    new = [r for r in dict.fromkeys(listed) if (judged, r) not in self._known]
    for part in threads.slices(len(new), _MOST_AT_ONCE):
      measured = self._measure(judged.take(new[part]))
      keys = ((judged, row) for row in new[part])
      self._known.update(zip(keys, measured, strict=False))
    if (judged, listed[0]) not in self._known:
      return None
    return np.array([self._known[judged, row][0] for row in listed])

  def add(self, finding: results.Finding) -> results.Finding:
    """Returns the finding with its effects, if one step can show them."""
    judged, failing = finding.where.judged, finding.where.failing
    assert judged is not None
    # no single step on fresh data shows a finding of the rollout
    if finding.stage == 'rollout' or (effects := self(judged, failing)) is None:
      return finding
    readings = [self._known[judged, row][1] for row in failing.tolist()]
    moves = fields.BY_NAME[finding.field].moves_qvel
    dof = self._known[judged, int(failing[effects.argmax()])][2]
    return dataclasses.replace(
      finding.at(effects=effects),
      effect=float(effects[0]),
      largest_effect=float(effects.max()) if moves else None,
      effect_unit=elements.speed_unit(self._comparison.mjm, dof),
      sensors=_sensors(self._comparison.mjm, np.array(readings)),
    )

  def by_state(self, finding: results.Finding) -> np.ndarray:
    """Returns the effect in each failing state, or 0 if it moves no qvel."""
    judged, failing = finding.where.judged, finding.where.failing
    assert judged is not None
    moves = fields.BY_NAME[finding.field].moves_qvel
    effects = self(judged, failing) if moves else None
    return np.zeros(len(failing)) if effects is None else effects

  def adds_up(self, finding: results.Finding, most: float) -> bool:
    """Whether a difference pushes the same way step after step.

    One step's effect shrinks with the timestep, so it says nothing about such a
    difference. A formula that differs does so in every step in which it acts,
    so it always counts. Where a search or a solve differs, both engines run on
    from the finding's states for a fixed time. Their gap is compared with that
    of a MuJoCo that is given only the first step's difference.

    Args:
      finding: a finding that moves qvel.
      most: the gap in qvel that is harmless, if it has stopped growing.
    """
    comparison, samples = self._comparison, finding.where.samples
    assert samples is not None
    timestep = comparison.mjm.opt.timestep
    if not fields.BY_NAME[finding.field].is_searched:
      return True
    # if the record lacks forces or contacts, a differing formula may be the
    # real cause
    record = comparison.evaluate(samples, step=False)
    if record.contacts is None or 'qfrc_smooth' not in record.arrays:
      return True
    if not comparison.backend.LIVE:
      # a recording cannot run on, so assume the worst: the same push for a
      # whole second
      return bool(self.by_state(finding).max() / timestep >= most)

    steps = int(np.clip(_LASTING / timestep, _LEAST_STEPS, _MOST_STEPS))
    starts = samples.take(np.arange(_WORLDS) % len(samples))
    theirs = comparison.rollouts(interface.Plan(starts, steps)).after
    pushed_once = starts.replace(
      {name: each[0] for name, each in theirs.items()}
    )
    ours = self._on_mujoco(starts, steps)
    once = np.concatenate(
      [theirs['qvel'][:1], self._on_mujoco(pushed_once, steps - 1)]
    )

    gap = theirs['qvel'] - ours
    largest = np.abs(gap).max(axis=(0, 2))
    rounding = steps * EPSILON * np.abs(ours).max(axis=(0, 2), initial=1)
    alone = np.maximum(np.abs(once - ours).max(axis=(0, 2)), rounding)
    middle, end = gap[steps // 2 - 1], gap[-1]
    growing = np.abs(end - 2 * middle).max(1) <= np.abs(end).max(1) / 2
    # a NaN is never harmless
    harmless = (largest < _REPEATED * alone) | ((largest < most) & ~growing)
    return bool(harmless[: len(samples)].mean() <= 0.5)

  def _on_mujoco(self, starts: States, steps: int) -> np.ndarray:
    engine = cpu.Engine(self._comparison.mjm, starts)
    return engine.follow(interface.Plan(starts, steps)).after['qvel']

  def _measure(self, states: States) -> Iterator[tuple[float, np.ndarray, int]]:
    """Yields each state's effect, readings and dof, if there is a step."""
    comparison = self._comparison
    theirs = comparison.evaluate(states, step=True).arrays
    if 'step.qvel' not in theirs:
      return
    ours = pipeline.whole(comparison.reference, comparison.mjm, states, True)
    gaps = np.abs(theirs['step.qvel'] - ours.arrays['step.qvel'])
    readings = np.zeros((len(states), 2, 0))
    if 'sensordata' in theirs.keys() & ours.arrays.keys():
      readings = np.stack([ours.arrays['sensordata'], theirs['sensordata']], 1)
    effects, dofs = gaps.max(axis=1).tolist(), gaps.argmax(axis=1).tolist()
    yield from zip(effects, readings, dofs, strict=True)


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
