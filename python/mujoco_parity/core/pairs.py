"""What a contact takes from its geoms that the contact table does not hold."""

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import compiled
from mujoco_parity.core.record import Record
from mujoco_parity.core.states import States


def _has(mjm: mujoco.MjModel, feature: str) -> bool:
  return bool(getattr(mjm, f'flg_{feature}', False))


def has_surfaces(mjm: mujoco.MjModel) -> bool:
  """Whether any geom or pair has adhesion or a surface velocity."""
  return _has(mjm, 'adhesion') or _has(mjm, 'surfacevel')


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
  starts = np.zeros((len(margin), batch.MARGIN + 1))
  starts[:, :2], starts[:, batch.MARGIN] = geoms, margin
  state = np.broadcast_to(state, len(margin))
  return compiled.rules.reach(
    compiled.model(mjm), compiled.edits(states), state, starts
  )


def with_surfaces(mjm: mujoco.MjModel, record: Record) -> np.ndarray:
  """Returns the contact table with further columns: adhesion and surfacevel."""
  assert record.contacts is not None
  poses = record.arrays.keys() & {'geom_xpos', 'geom_xmat'}
  table = compiled.rules.with_surfaces(
    compiled.model(mjm),
    compiled.edits(record.states),
    {'contact': record.contacts} | {n: record.arrays[n] for n in poses},
  )
  return batch.as_table(table, batch.TABLES['contact'] + batch.SURFACE_COLUMNS)
