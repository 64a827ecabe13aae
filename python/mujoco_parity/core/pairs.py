"""What a contact takes from its geoms that the contact table does not hold."""

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import elements
from mujoco_parity.core.record import Record
from mujoco_parity.core.states import States

_ADHESION_ACTUATOR = int(mujoco.mjtTrn.mjTRN_BODY)
_CONTACT_SENSOR = int(mujoco.mjtSensor.mjSENS_CONTACT)


def _has(mjm: mujoco.MjModel, feature: str) -> bool:
  return bool(getattr(mjm, f'flg_{feature}', False))


def has_surfaces(mjm: mujoco.MjModel) -> bool:
  """Whether any geom or pair has adhesion or a surface velocity."""
  return _has(mjm, 'adhesion') or _has(mjm, 'surfacevel')


def _picked(
  values: np.ndarray, state: np.ndarray, at: np.ndarray
) -> np.ndarray:
  """Indexes a field that has a row for each state, or one row for all."""
  return values[state % len(values), at]


def _or_explicit(
  mjm: mujoco.MjModel,
  states: States,
  state: np.ndarray,
  geoms: np.ndarray,
  name: str,
  mixed: np.ndarray,
) -> np.ndarray:
  """Replaces the value mixed from two geoms by their <pair>'s, if any."""
  if not mjm.npair:
    return mixed
  listed = elements.pair_code(mjm, np.c_[mjm.pair_geom1, mjm.pair_geom2])
  codes, order = elements.pair_code(mjm, geoms.T), np.argsort(listed)
  pair = order[np.searchsorted(listed[order], codes) % mjm.npair]
  explicit = _picked(states.parameter(mjm, f'pair_{name}'), state, pair)
  return np.where(listed[pair] == codes, explicit, mixed)


def reach(
  mjm: mujoco.MjModel,
  states: States,
  state: np.ndarray,
  geoms: np.ndarray,
  margin: np.ndarray,
) -> np.ndarray:
  """Returns the distance below which each contact has any effect.

  A contact in the gap beyond its margin has no constraint. But adhesion pulls
  on it, and a contact sensor reads it.

  Args:
    mjm: the model.
    states: the states that the contacts are from.
    state: the index in `states` of each contact's state.
    geoms: each contact's two colliders, (contacts, 2).
    margin: each contact's `includemargin`.
  """
  if not (
    _has(mjm, 'adhesion')
    or _ADHESION_ACTUATOR in mjm.actuator_trntype
    or _CONTACT_SENSOR in mjm.sensor_type
  ):
    return margin
  geoms = geoms.T.astype(int).clip(0, elements.colliders(mjm) - 1)
  gaps = states.parameter(mjm, 'geom_gap')
  gaps = np.hstack([gaps, np.tile(mjm.flex_gap, (len(gaps), 1))])
  summed = _picked(gaps, state, geoms).sum(axis=0)
  return margin + _or_explicit(mjm, states, state, geoms, 'gap', summed)


def with_surfaces(mjm: mujoco.MjModel, record: Record) -> np.ndarray:
  """Returns the contact table with further columns: adhesion and surfacevel."""
  assert record.contacts is not None
  geoms = record.contacts[:, :, :2]
  state, slot = np.nonzero(((geoms >= 0) & (geoms < mjm.ngeom)).all(axis=2))
  rows = record.contacts[state, slot]
  more = np.zeros((*geoms.shape[:2], batch.SURFACE_COLUMNS))
  if _has(mjm, 'adhesion'):
    more[state, slot, 0] = _adhesion(mjm, record.states, state, rows)
  if _has(mjm, 'surfacevel'):
    more[state, slot, 1:] = _surface_velocity(mjm, record, state, rows)
  return np.concatenate([record.contacts, more], axis=2)


def _adhesion(
  mjm: mujoco.MjModel, states: States, state: np.ndarray, rows: np.ndarray
) -> np.ndarray:
  """Returns the higher-priority geom's adhesion, or the sum if they tie."""
  geoms = rows[:, :2].T.astype(int)
  priority = mjm.geom_priority[geoms]
  each = _picked(states.parameter(mjm, 'geom_adhesion'), state, geoms)
  summed = (each * (priority >= priority[::-1])).sum(axis=0)
  return _or_explicit(mjm, states, state, geoms, 'adhesion', summed)


def _surface_velocity(
  mjm: mujoco.MjModel, record: Record, state: np.ndarray, rows: np.ndarray
) -> np.ndarray:
  """Returns the second surface's velocity relative to the first.

  The columns are the slip along the two tangents, and the spin.
  """
  geoms = rows[:, :2].T.astype(int)
  center, turn = (
    record.arrays[name].reshape(len(record), mjm.ngeom, 3, -1)[state, geoms]
    for name in ('geom_xpos', 'geom_xmat')
  )
  local = _picked(record.states.parameter(mjm, 'geom_surfacevel'), state, geoms)
  linear, angular = (
    np.einsum('gcij,gcj->gci', turn, part) for part in np.split(local, 2, 2)
  )
  linear += np.cross(angular, rows[:, batch.CONTACT['pos']] - center[..., 0])
  frame = rows[:, batch.CONTACT['frame']].reshape(-1, 3, 3)
  slip, spin = (
    np.einsum('cij,cj->ci', frame, part[1] - part[0])
    for part in (linear, angular)
  )
  return np.c_[slip[:, 1:], spin[:, 0]]
