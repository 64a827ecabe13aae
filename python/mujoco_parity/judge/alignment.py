"""Undoes differences that come only from how the engines get their inputs.

Rounding a state to float32 moves it off thresholds that it sat on exactly, and
a variant may store its mass matrix, or its defaults, differently.
"""

import copy
import re

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import compiled
from mujoco_parity.core import parameters
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.record import Record
from mujoco_parity.core.states import States
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.judge.tolerance.allowances import EPSILON

_THRESHOLDS = ('jnt_range', 'jnt_margin', 'tendon_range', 'tendon_margin')

# In timesteps: a time further from the grid is never put back on it.
_NEAR = 0.01
_MASS_LAYOUT = re.compile(r'M_|map|body_simple|dof_simplenum')


def reference_model(
  mjm: mujoco.MjModel, variant: mujoco.MjModel
) -> mujoco.MjModel:
  """Returns the model on which to judge rounded states."""
  result = _in_layout_of(variant, mjm) if variant.nC > mjm.nC else None
  result = copy.copy(mjm) if result is None else result
  # a joint that is exactly at its limit must still be there after rounding
  for name in _THRESHOLDS:
    parameters.put(result, name, np.float32(parameters.get(mjm, name)))
  # and a tree that starts asleep wakes unless its pose is exactly qpos0
  if pipeline.sleeps(mjm):
    result.qpos0 = np.float32(mjm.qpos0)
  return result


def _in_layout_of(
  variant: mujoco.MjModel, mjm: mujoco.MjModel
) -> mujoco.MjModel | None:
  """Returns `mjm` with room for the entries of M that only the variant has."""
  if (variant.M_rownnz < mjm.M_rownnz).any():
    return None
  result = copy.copy(variant)
  for name, value in parameters.of(mjm).items():
    if not _MASS_LAYOUT.match(name):
      if np.shape(value) != np.shape(parameters.get(result, name)):
        return None
      parameters.put(result, name, value)
  return result


class VariantDefaults:
  """Parts of the state that a model sets: equalities on or off, mocap poses."""

  def __init__(self, mjm: mujoco.MjModel, variant: mujoco.MjModel) -> None:
    names = ('eq_active', 'mocap_pos', 'mocap_quat')
    ours, theirs = (
      states_lib.initial(each).only(names) if variant is not mjm else {}
      for each in (mjm, variant)
    )
    self._changed = {
      name: (ours[name], theirs[name])
      for name in ours
      if not np.array_equal(ours[name], theirs[name])
    }

  def __call__(self, states: States) -> States:
    """Puts the variant's default wherever a state has the reference's."""
    if not self._changed:
      return states
    return states.replace({n: self.part(n, states[n]) for n in self._changed})

  def part(self, name: str, values: np.ndarray) -> np.ndarray:
    if name not in self._changed:
      return values
    ours, theirs = self._changed[name]
    return np.where(values == ours, theirs, values)


def exact_state(mjm: mujoco.MjModel, states: States) -> batch.Batch:
  """Returns the states in float64, with a history's times back on the grid.

  A delay of a whole number of timesteps looks up a sample by its exact time.
  With rounded times it would find the neighbouring sample.
  """
  state = {name: part.astype(float) for name, part in states.parts.items()}
  if 'history' not in state:
    return state
  # a buffer holds a sensor's last tick, a cursor, the times, then the values
  is_time = np.zeros(state['history'].shape[1], bool)
  for kind in ('actuator', 'sensor'):
    samples = getattr(mjm, f'{kind}_history')[:, 0]
    starts = getattr(mjm, f'{kind}_historyadr')
    for start, count in zip(
      starts[samples > 0], samples[samples > 0], strict=True
    ):
      is_time[start] = kind == 'sensor'
      is_time[start + 2 : start + 2 + count] = True
  timestep = np.array(mjm.opt.timestep)
  if states.worlds and 'opt.timestep' in states.worlds.edits:
    timestep = states.worlds.filled('opt.timestep', timestep)
  for name, columns in (('time', True), ('history', is_time)):
    steps = state[name] / timestep
    # each of n additions rounds a sum of up to n timesteps
    rounding = np.minimum(EPSILON * (np.abs(steps) + 1) ** 2, _NEAR)
    near = columns & (np.abs(steps - steps.round()) < rounding)
    state[name] = np.where(near, steps.round() * timestep, state[name])
  # a sensor ticks on the grid of its own interval, which need not be the
  # timestep's
  for sensor in np.flatnonzero(mjm.sensor_interval[:, 0] > 0):
    period, phase = mjm.sensor_interval[sensor]
    tick = state['history'][:, mjm.sensor_historyadr[sensor]]
    given = states['history'][:, mjm.sensor_historyadr[sensor]]
    exact = phase + np.round((given - phase) / period) * period
    np.copyto(
      tick, exact, where=np.abs(given - exact) < _NEAR * mjm.opt.timestep
    )
  # a tick that is due exactly now must count as due, despite rounding
  state['time'] += 1e-9 * mjm.opt.timestep
  return state


def complete(mjm: mujoco.MjModel, record: Record) -> Record:
  """Returns the record in float64, with the derived arrays that it lacks.

  These are the residuals, and each rotation as a quaternion and as a matrix.
  """
  arrays = {name: part.astype(float) for name, part in record.arrays.items()}
  added = compiled.rules.complete(
    compiled.model(mjm), compiled.edits(record.states), arrays
  )
  arrays |= {name: values for name, values in added.items() if values.size}
  contacts = None if record.contacts is None else record.contacts.astype(float)
  return with_known_rows(record.replace(arrays=arrays, contacts=contacts))


def with_known_rows(record: Record) -> Record:
  """Drops the rows of a record without contacts, whose table they refer to."""
  return record.replace(rows=None) if record.contacts is None else record
