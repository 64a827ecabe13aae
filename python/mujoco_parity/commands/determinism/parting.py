"""Finds the first output in which evaluations of one state differ."""

from collections.abc import Callable

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import elements
from mujoco_parity.core import fields
from mujoco_parity.core import layouts
from mujoco_parity.core import results
from mujoco_parity.core.record import Record
from mujoco_parity.core.states import States

# a race may not go the same way twice, so the state is tried many times
_ATTEMPTS = 4
_WORLDS = 8

_COLUMNS = {'contact.normal': slice(8, 11)} | {
  f'contact.{name}': columns for name, columns in batch.CONTACT.items()
}


def unequal(one: np.ndarray, other: np.ndarray) -> np.ndarray:
  """Returns where the bits differ. Any two NaNs count as equal."""
  same = (one == other) & (np.signbit(one) == np.signbit(other))
  return ~(same | np.isnan(one) & np.isnan(other))


def locate(
  mjm: mujoco.MjModel,
  evaluate: Callable[[States, bool], Record],
  state: States,
  step: int,
) -> tuple[results.Finding | None, bool]:
  """Returns the first difference, and whether the contacts' order varies."""
  outputs = Record.join(
    [evaluate(state.repeat(_WORLDS), True) for _ in range(_ATTEMPTS)]
  )
  reordered, arrays = _sort_contacts(outputs), dict(outputs.arrays)
  for name in ('geom', 'site'):  # an engine may keep these as quaternions
    if (quats := arrays.get(f'{name}_xquat')) is not None:
      arrays.setdefault(f'{name}_xmat', layouts.matrices(quats))
  for field in fields.FIELDS:
    if field.kind in ('pair', 'row'):
      found = _in_table(mjm, field, outputs, step)
    else:
      found = in_array(mjm, field, field.read(arrays), step)
    if found:
      return found, reordered
  return None, reordered


def _sort_contacts(outputs: Record) -> bool:
  """Puts contacts and their rows in one order; returns whether it varied."""
  if (table := outputs.contacts) is None:
    return False
  keys = np.concatenate([table[..., :2], table[..., batch.CONTACT['pos']]], 2)
  order = np.lexsort(np.moveaxis(keys, 2, 0)[::-1], axis=1)
  table[:] = np.take_along_axis(table, order[..., None], axis=1)
  if (rows := outputs.rows) is not None:
    kind, ids, _ = batch.split_keys(np.nan_to_num(rows[..., 0]))
    run, row = np.nonzero(np.isin(kind, batch.CONTACT_ROWS))
    moved = np.argsort(order, axis=1)[run, ids[run, row]] - ids[run, row]
    rows[run, row, 0] += batch.row_keys(np.zeros_like(moved), moved)
    rows[:] = batch.sort_rows(rows)
  return bool((order != order[0]).any())


def in_array(
  mjm: mujoco.MjModel, field: fields.Field, runs: np.ndarray | None, step: int
) -> results.Finding | None:
  """Returns the largest difference of a field from its first row, if any."""
  if runs is None or not (differs := unequal(runs, runs[:1])).any():
    return None
  run, at = _largest(runs, differs)
  width = runs.shape[1] // elements.count(mjm, field.kind, runs.shape[1])
  index, column = divmod(at, width)
  component = elements.component(mjm, field.name, field.kind, index, column)
  return _finding(
    mjm, field, index, component, step, runs[0, at], runs[run, at]
  )


def _in_table(
  mjm: mujoco.MjModel, field: fields.Field, outputs: Record, step: int
) -> results.Finding | None:
  table = outputs.contacts if field.kind == 'pair' else outputs.rows
  if table is None:
    return None
  codes = _codes(mjm, field.kind, outputs)
  if field.name.endswith('.count'):
    for code in np.unique(codes[:, (codes != codes[0]).any(axis=0)])[::-1]:
      counts = (codes == code).sum(axis=1)
      if code >= 0 and np.ptp(counts):
        other = counts[(counts != counts[0]).argmax()]
        return _finding(mjm, field, int(code), None, step, counts[0], other)
    return None

  if field.kind == 'pair':
    values = table[..., _COLUMNS[field.name]]
  else:
    column = (*batch.ROW, 'J').index(field.name.removeprefix('efc_'))
    values = table[..., column : column + 1]  # empty, if it gave no efc_J
  runs = values.reshape(len(values), -1)
  if not (differs := unequal(runs, runs[:1])).any():
    return None
  run, at = _largest(runs, differs)
  code = int(codes[0, at // values.shape[2]])
  return _finding(mjm, field, code, None, step, runs[0, at], runs[run, at])


def _codes(mjm: mujoco.MjModel, kind: str, outputs: Record) -> np.ndarray:
  """Returns the element of each contact or row, and -1 for padding."""
  assert outputs.contacts is not None
  geoms = outputs.contacts[..., :2]
  pairs = elements.pair_code(mjm, np.nan_to_num(geoms))
  if kind == 'pair':
    return np.where(np.isnan(geoms[..., 0]), -1, pairs)
  assert outputs.rows is not None
  keys = outputs.rows[..., 0]
  types, ids, _ = batch.split_keys(np.nan_to_num(keys))
  run, row = np.nonzero(np.isin(types, batch.CONTACT_ROWS))
  ids[run, row] = pairs[run, ids[run, row]]
  return np.where(np.isnan(keys), -1, elements.row_code(types, ids))


def _largest(runs: np.ndarray, differs: np.ndarray) -> tuple[int, int]:
  with np.errstate(invalid='ignore'):
    size = np.nan_to_num(np.abs(runs - runs[0]), nan=np.inf)
  return divmod(int(np.where(differs, size, -1).argmax()), runs.shape[1])


def _finding(
  mjm: mujoco.MjModel,
  field: fields.Field,
  index: int,
  component: str | None,
  step: int,
  one: float,
  other: float,
) -> results.Finding:
  locus = elements.describe(mjm, field.kind, index)
  return results.Finding(
    level=3,
    stage=field.stage,
    field=field.name,
    element=locus.text,
    component=component,
    state=step,
    failing_states=1,
    reference=float(one),
    value=float(other),
    error=np.inf,  # the tolerance is zero
    where=results.Where(locus),
  )
