"""Which parts of a model the judged states exercised, and which they missed."""

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import elements
from mujoco_parity.core.ledger import Exercised
from mujoco_parity.core.record import Record

_ROW = mujoco.mjtConstraint
_DISABLE = mujoco.mjtDisableBit
LIMITS = _JOINT_LIMIT, _TENDON_LIMIT = (
  int(_ROW.mjCNSTR_LIMIT_JOINT),
  int(_ROW.mjCNSTR_LIMIT_TENDON),
)
_PAIR = batch.CONTACT_ROWS[0]


def _active(
  mjm: mujoco.MjModel, contacts: np.ndarray, rows: np.ndarray | None
) -> tuple[np.ndarray, ...]:
  """Returns the state and the row code of each contact and active limit."""
  touching = contacts[:, :, batch.DIST] < contacts[:, :, batch.MARGIN]
  state, slot = np.nonzero(touching)
  pairs = elements.pair_code(mjm, contacts[state, slot, :2])
  codes = elements.row_code(np.full(len(pairs), _PAIR), pairs)
  if rows is None:
    return state, codes
  kind, ids, _ = batch.split_keys(np.nan_to_num(rows[:, :, 0]))
  limit = np.isin(kind, LIMITS)
  return (
    np.concatenate([state, np.nonzero(limit)[0]]),
    np.concatenate([codes, elements.row_code(kind[limit], ids[limit])]),
  )


def active_by_state(
  mjm: mujoco.MjModel, contacts: np.ndarray, rows: np.ndarray
) -> list[set[int]]:
  state, codes = _active(mjm, contacts, rows)
  order = np.argsort(state, kind='stable')
  ends = np.searchsorted(state[order], np.arange(1, len(contacts)))
  return [set(each.tolist()) for each in np.split(codes[order], ends)]


def limits(active: set[int]) -> set[int]:
  return {code for code in active if code >> 48 in LIMITS}


def exercised(mjm: mujoco.MjModel, reference: Record) -> Exercised:
  assert reference.contacts is not None
  force = reference.arrays.get('actuator_force', np.zeros((1, 0)))
  return Exercised(
    dofs=np.flatnonzero(reference.states['qvel'].any(axis=0)),
    actuators=np.flatnonzero(np.nan_to_num(force).any(axis=0)),
    rows=np.unique(_active(mjm, reference.contacts, reference.rows)[1]),
  )


def missed(
  mjm: mujoco.MjModel, found: Exercised
) -> dict[str, tuple[int, np.ndarray, str]]:
  """Returns, by heading, the total, the missed elements and their kind."""

  def rows(kind: int, ids: np.ndarray, flag: int) -> np.ndarray:
    off = mjm.opt.disableflags & (flag | int(_DISABLE.mjDSBL_CONSTRAINT))
    if off:
      ids = ids[:0]
    return elements.row_code(np.full(len(ids), kind), ids)

  limit, contact = int(_DISABLE.mjDSBL_LIMIT), int(_DISABLE.mjDSBL_CONTACT)
  limits = np.concatenate([
    rows(_JOINT_LIMIT, np.flatnonzero(mjm.jnt_limited), limit),
    rows(_TENDON_LIMIT, np.flatnonzero(mjm.tendon_limited), limit),
  ])  # fmt: skip
  actuators = np.arange(elements.count(mjm, 'actuator', 0))
  possible = {
    'joints': (np.arange(mjm.njnt), mjm.dof_jntid[found.dofs], 'joint'),
    'limits': (limits, found.rows, 'row'),
    'actuators': (actuators, found.actuators, 'actuator'),
    'geom pairs': (
      rows(_PAIR, _possible_pairs(mjm), contact),
      found.rows,
      'row',
    ),
  }
  return {
    heading: (len(every), np.setdiff1d(every, done), kind)
    for heading, (every, done, kind) in possible.items()
  }


def _possible_pairs(mjm: mujoco.MjModel) -> np.ndarray:
  """Returns the code of each geom pair that MuJoCo's filters let through."""
  geoms = np.flatnonzero(mjm.geom_contype | mjm.geom_conaffinity)
  one, two = geoms[np.array(np.triu_indices(len(geoms), 1))]
  kind, affinity = mjm.geom_contype, mjm.geom_conaffinity
  can = (kind[one] & affinity[two] | kind[two] & affinity[one]) != 0

  bodies = mjm.geom_bodyid[[one, two]]
  welds = mjm.body_weldid[bodies]
  can &= welds[0] != welds[1]
  if not mjm.opt.disableflags & _DISABLE.mjDSBL_FILTERPARENT:
    parents = mjm.body_weldid[mjm.body_parentid[welds]]
    can &= ~((parents == welds[::-1]).any(axis=0) & welds.all(axis=0))
  signature = (bodies.min(axis=0) << 16) + bodies.max(axis=0)
  can &= ~np.isin(signature, mjm.exclude_signature)

  listed = np.column_stack([mjm.pair_geom1, mjm.pair_geom2])
  pairs = np.concatenate([np.column_stack([one, two])[can], listed])
  return np.unique(elements.pair_code(mjm, pairs))
