"""Which parts of a model the judged states exercised, and which they missed."""

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import compiled
from mujoco_parity.core import elements
from mujoco_parity.core.ledger import Exercised

_ROW = mujoco.mjtConstraint
_DISABLE = mujoco.mjtDisableBit
LIMITS = _JOINT_LIMIT, _TENDON_LIMIT = (
  int(_ROW.mjCNSTR_LIMIT_JOINT),
  int(_ROW.mjCNSTR_LIMIT_TENDON),
)
_PAIR = batch.CONTACT_ROWS[0]


def active_by_state(
  mjm: mujoco.MjModel, contacts: np.ndarray, rows: np.ndarray
) -> list[set[int]]:
  """Returns the row code of each contact and active limit, in each state."""
  codes = compiled.rules.active(
    compiled.model(mjm), {'contact': contacts, 'efc': rows}, rows.shape[2]
  )
  listed = np.nan_to_num(codes, nan=-1).astype(np.int64).tolist()
  return [set(each) - {-1} for each in listed]


def limits(active: set[int]) -> set[int]:
  return {code for code in active if code >> 48 in LIMITS}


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
