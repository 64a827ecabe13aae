"""Measures how much each difference between two models matters."""

import collections
from collections.abc import Mapping, Sequence
import copy

import mujoco
import numpy as np

from mujoco_parity.commands.diff import differences
from mujoco_parity.commands.diff import frames
from mujoco_parity.commands.diff import physics
from mujoco_parity.commands.diff.differences import Difference
from mujoco_parity.commands.diff.recording import Parts
from mujoco_parity.core import parameters
from mujoco_parity.io import models as models_lib

SECONDS = 0.02  # of motion, about one action
# A difference is harmless below this effect: a hundredth of the noise that
# locomotion tasks usually add to the velocities that a policy reads.
HARMLESS = 0.01

_STATES, _RUNS, _RUN_SECONDS = 12, 3, 0.4
_MOST_STEPS = 40  # of one measurement
_MOST_ALONE = (
  16  # differences; of more, those of one field are measured together
)
_PARTS = ('qpos', 'qvel', 'act', 'ctrl', 'mocap_pos', 'mocap_quat')

Ranges = Mapping[str, tuple[np.ndarray, np.ndarray]]


def covering(found: Difference, ranges: Ranges) -> str | None:
  """Returns the range of training that holds a deployed value, if one does."""
  said = None
  for field, value in ((found.field, found.deployed), *found.also):
    if field not in ranges or value is None:
      return None
    low, high = (np.asarray(each) for each in ranges[field])
    if not field.startswith('opt.'):
      low, high = low[list(found.rows)], high[list(found.rows)]
    if low.size != np.size(value):
      return None
    low, high, value = low.ravel(), high.ravel(), np.ravel(value)
    # the extremes of a sample fall a little short of a range's ends
    margin = 0.02 * (high - low) + 1e-5 * np.abs(high)
    if not ((low - margin <= value) & (value <= high + margin)).all():
      return None
    varies = high > low
    ends = (differences.numbers(each[varies], 3) for each in (low, high))
    said = said or ' to '.join(ends)
  return said


def sampled(mjm: mujoco.MjModel, seed: int) -> Parts:
  """Returns states of a model that is shaken about its first keyframe."""
  rng, mjd, rest = (
    np.random.default_rng(seed),
    mujoco.MjData(mjm),
    frames.resting(mjm),
  )
  spans = np.full(mjm.nu, 0.2)
  for actuator in range(len(mjm.actuator_trntype)):
    limits = physics.effective(mjm, 'actuator_ctrlrange', actuator)[0]
    if np.isfinite(limits).all():
      spans[frames.controls(mjm, actuator)] = 0.1 * np.ptp(limits)
  steps = min(round(_RUN_SECONDS * _RUNS / _STATES / mjm.opt.timestep), 200)
  rows = []
  with models_lib.quiet():
    for number in range(_STATES):
      if number % (_STATES // _RUNS) == 0:
        _set(mjm, mjd, rest, 0)
        mjd.qvel += rng.normal(0, 0.3, mjm.nv)
      mjd.ctrl = rest.get('ctrl', [0])[0] + spans * rng.normal(size=mjm.nu)
      mujoco.mj_step(mjm, mjd, max(steps, 1))
      mjd.ctrl = rest.get('ctrl', [0])[0] + spans * rng.normal(size=mjm.nu)
      rows.append({name: getattr(mjd, name).flatten() for name in _PARTS})
  return {name: np.array([row[name] for row in rows]) for name in _PARTS}


def _set(
  mjm: mujoco.MjModel, mjd: mujoco.MjData, states: Parts, row: int
) -> None:
  mujoco.mj_resetData(mjm, mjd)
  for name in states.keys() & set(_PARTS):
    getattr(mjd, name).flat = states[name][row]


class _Bench:
  """Runs one model from some states, with edits that it then takes back."""

  def __init__(
    self, mjm: mujoco.MjModel, states: Parts, seconds: float
  ) -> None:
    self._mjm, self._states, self._seconds = copy.copy(mjm), states, seconds
    self._mjd = mujoco.MjData(mjm)
    # meshes and textures are large, and no edit touches them
    self._before = {
      name: np.copy(value)
      for name, value in parameters.of(mjm).items()
      if not name.startswith(('mesh_', 'tex_', 'bvh_', 'hfield_', 'oct_'))
      and np.asarray(value).flags.writeable
    }
    self._usual: np.ndarray | None = None

  def _velocities(self) -> np.ndarray:
    mjm, mjd, found = self._mjm, self._mjd, []
    steps = int(
      np.clip(round(self._seconds / mjm.opt.timestep), 1, 4 * _MOST_STEPS)
    )
    for row in range(len(self._states['qpos'])):
      _set(mjm, mjd, self._states, row)
      mujoco.mj_step(mjm, mjd, steps)
      found.append(mjd.qvel.copy())
    return np.array(found)

  def effect(self, edits: Sequence[differences.Edit]) -> float:
    if self._usual is None:
      self._usual = self._velocities()
    differences.apply(self._mjm, edits)
    gaps = np.abs(self._velocities() - self._usual).max(axis=1, initial=0)
    for name, value in self._before.items():
      parameters.put(self._mjm, name, value)
    return float(np.sqrt(np.mean(gaps**2)))


def measured(
  models: physics.Comparison, found: Sequence[Difference], states: Parts
) -> dict[Difference, float | None]:
  """Returns by how much each difference moves the velocities in `SECONDS`.

  That is the largest change in any entry of qvel when the difference alone is
  taken away, as a root mean square over the states. It is None for a difference
  that no edit takes away, that changes only what is measured, or that never
  came into play.

  Args:
    models: the two.
    found: some of their differences.
    states: of TRAINED.
  """
  groups = collections.defaultdict(list)
  for each in found:
    if (each.mends or each.removal) and not each.is_read:
      is_alone = len(found) <= _MOST_ALONE
      groups[each if is_alone else (each.field, each.relation)].append(each)
  effects: dict[Difference, float | None] = dict.fromkeys(found)
  if not groups:
    return effects
  timesteps = models.trained.opt.timestep, models.deployed.opt.timestep
  seconds = min(SECONDS, _MOST_STEPS * max(timesteps))
  theirs = models.carrier.reversed()(states, frames.resting(models.deployed))
  with models_lib.quiet():
    trained = _Bench(models.trained, states, seconds)
    deployed = _Bench(models.deployed, theirs, seconds)
    for group in groups.values():
      if mends := differences.mends_of(group):
        effect = deployed.effect(mends)
      else:
        effect = trained.effect(
          [edit for each in group for edit in each.removal]
        )
      # a limit that no state reaches is not thereby harmless
      if effect or group[0].field.startswith(('opt.', 'flag.')):
        effects |= dict.fromkeys(group, effect)
  return effects
