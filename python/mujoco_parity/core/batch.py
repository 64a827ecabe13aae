"""The layout of an engine's arrays and tables.

A batch maps a field's name to an array with one row for each state. Fields have
the names and layouts of mjData, flattened, except that `ten_J` and
`actuator_moment` are dense. Contacts and constraint rows are tables of shape
(states, most rows in any state, columns), padded with NaN. cc/constraints.cc
and cc/judge/tables.h have the same columns.
"""

from collections.abc import Mapping, Sequence

import mujoco
import numpy as np

Batch = dict[str, np.ndarray]

CONTACT = {
  'geom': slice(0, 2),
  'dim': slice(2, 3),
  'dist': slice(3, 4),
  'includemargin': slice(4, 5),
  'pos': slice(5, 8),
  'frame': slice(8, 17),
  'friction': slice(17, 22),
  'solref': slice(22, 24),
  'solimp': slice(24, 29),
  'solreffriction': slice(29, 31),
}
DIM, DIST, MARGIN = 2, 3, 4
SURFACE_COLUMNS = 4  # adhesion and surfacevel, which no record holds
ROW = ('key', 'pos', 'margin', 'frictionloss', 'D', 'vel', 'aref', 'force')
JACOBIAN = len(ROW)  # a further column: the row of efc_J times probe(nv)
TABLES = {'contact': 31, 'efc': len(ROW), 'efc_KBIP': 4}

CONTACT_ROWS = (
  int(mujoco.mjtConstraint.mjCNSTR_CONTACT_FRICTIONLESS),
  int(mujoco.mjtConstraint.mjCNSTR_CONTACT_PYRAMIDAL),
  int(mujoco.mjtConstraint.mjCNSTR_CONTACT_ELLIPTIC),
)
STEPPED = ('time', 'qpos', 'qvel', 'act', 'history', 'plastic')


def take(batch: Mapping[str, np.ndarray], rows: slice | np.ndarray) -> Batch:
  return {name: values[rows] for name, values in batch.items()}


def join(batches: Sequence[Batch]) -> Batch:
  return {name: stack([each[name] for each in batches]) for name in batches[0]}


def stack(parts: Sequence[np.ndarray]) -> np.ndarray:
  """Concatenates arrays, or tables after padding them to one length."""
  if parts[0].ndim == 3:
    parts = [pad(part, max(p.shape[1] for p in parts)) for part in parts]
  return np.concatenate(parts)


def probe(nv: int) -> np.ndarray:
  """Returns the vector by which each row of efc_J is multiplied to compare it.

  Whole Jacobians would take more memory than all other outputs together. No
  entry of the probe is small and no two are alike, so any wrong entry of a row
  changes the product.
  """
  dofs = np.arange(nv)
  golden = dofs * (np.sqrt(5) - 1) / 2 % 1
  return np.float32((-1) ** dofs * (1 + golden) / 2).astype(float)


def colliders(
  mjm: mujoco.MjModel, geom: np.ndarray, flex: np.ndarray
) -> np.ndarray:
  """Returns contacts' `geom` column, in which flexes come after the geoms."""
  return np.where(geom < 0, mjm.ngeom + flex, geom)


def as_table(values: np.ndarray, columns: int) -> np.ndarray:
  """Returns a table, given each state's rows end to end."""
  return values.reshape(len(values), values.shape[1] // columns, columns)


def pad(table: np.ndarray, rows: int) -> np.ndarray:
  extra = ((0, 0), (0, rows - table.shape[1]), (0, 0))
  return np.pad(table, extra, constant_values=np.nan)


def counts(table: np.ndarray) -> np.ndarray:
  """Returns the number of rows that each state has in a table."""
  return np.count_nonzero(~np.isnan(table[:, :, 0]), axis=1)


def places(groups: np.ndarray) -> np.ndarray:
  """Returns each value's position within its run of equal values, from 0."""
  index = np.arange(len(groups))
  first = np.ones(len(groups), bool)
  first[1:] = groups[1:] != groups[:-1]
  return index - np.maximum.accumulate(index * first)


def row_keys(kind: np.ndarray, ids: np.ndarray) -> np.ndarray:
  """Returns the key of each constraint's first row; the next rows count up.

  The id of a contact's rows is the contact's row in its state's table.
  """
  return (kind.astype(np.int64) << 44) + (ids.astype(np.int64) << 20)


def split_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
  """Returns each row's constraint type, id and index in its constraint."""
  keys = keys.astype(np.int64)
  return keys >> 44, keys >> 20 & 0xFFFFFF, keys & 0xFFFFF


def contact_table(
  states: int, state: np.ndarray, columns: Mapping[str, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
  """Returns a flat list of contacts as a table, and each contact's row."""
  order = np.argsort(state, kind='stable')
  row = np.empty_like(order)
  row[order] = places(state[order])
  flat = np.empty((len(state), TABLES['contact']), columns['dist'].dtype)
  for name, part in CONTACT.items():
    flat[:, part] = columns[name].reshape(len(state), part.stop - part.start)
  return _table(states, state, row, flat), row


def row_table(
  states: int,
  state: np.ndarray,
  keys: np.ndarray,
  columns: Mapping[str, np.ndarray],
) -> np.ndarray:
  """Returns a flat list of constraint rows as a table, sorted by key.

  `columns` has the names of ROW, and `J` for the column at JACOBIAN.
  """
  order = np.lexsort((keys, state))
  state, keys = state[order], keys[order]
  is_first = (places(state) == 0) | (places(keys) == 0)
  keys = keys + places(np.cumsum(is_first))
  names = (*ROW[1:], 'J')
  flat = np.column_stack([keys] + [columns[name][order] for name in names])
  return _table(states, state, places(state), flat.astype(float, copy=False))


def _table(
  states: int, state: np.ndarray, row: np.ndarray, flat: np.ndarray
) -> np.ndarray:
  shape = (states, row.max(initial=-1) + 1, flat.shape[1])
  table = np.full(shape, np.nan, flat.dtype)
  table[state, row] = flat
  return table


def expand(starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, ...]:
  """Returns each index in the given ranges, after the number of its range."""
  owner = np.repeat(np.arange(len(starts)), lengths)
  return owner, starts[owner] + places(owner)


def sort_rows(table: np.ndarray) -> np.ndarray:
  order = np.argsort(table[:, :, 0], axis=1)
  return np.take_along_axis(table, order[:, :, None], axis=1)
