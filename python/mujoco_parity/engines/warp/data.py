"""Moves states into MJWarp's Data, and records out of it."""

from collections.abc import Iterable, Mapping
import math
import types
from typing import Any, TypeAlias

import mujoco
import numpy as np
import warp as wp

from mujoco_parity.core import batch
from mujoco_parity.core import fields
from mujoco_parity.core import layouts
from mujoco_parity.core.record import Record
from mujoco_parity.core.states import States
from mujoco_parity.engines.warp import private

# MJWarp's, or a view of MJX's; MJWarp itself need not be installed
Data: TypeAlias = Any

# a plain step reads these before it writes them, so a NaN would change its path
CARRIED_OVER = ('cvel', 'cdof_dot', 'cacc', 'cfrc_int', 'cfrc_ext')

_CONSTRAINT = 1  # of ContactType; other slots serve distance sensors only
_QUATERNIONS = {'geom_xmat': 'geom_xquat', 'site_xmat': 'site_xquat'}


def host(array: wp.array) -> np.ndarray:
  """Returns a copy with one flat row a world."""
  values = array.numpy()
  values = values.reshape(len(values), -1)
  return values.copy() if array.device.is_cpu else values


class _Rows:
  """Some worlds of an array, which are picked on the device if it is Warp's."""

  device = types.SimpleNamespace(is_cpu=False)  # `numpy` makes a copy

  def __init__(self, array: Any, rows: np.ndarray) -> None:
    self._array, self._rows, self.size = array, rows, array.size
    self.shape = len(rows), *array.shape[1:]

  def __getitem__(self, index: Any) -> '_Rows':
    return _Rows(self._array[index], self._rows)

  def numpy(self) -> np.ndarray:
    array = self._array
    if not (isinstance(array, wp.array) and array.size and len(self._rows)):
      return array.numpy()[self._rows]
    rows = wp.array(self._rows, dtype=int, device=array.device)
    return wp.indexedarray(array, [rows]).numpy()


class _Worlds:
  """Stands for a Data that has only some of its worlds."""

  def __init__(self, d: Data, rows: np.ndarray) -> None:
    self._d, self.rows, self.nworld = d, rows, len(rows)

  def __getattr__(self, name: str) -> Any:
    value = getattr(self._d, name)
    if name in ('efc', 'island_groups'):
      return _Worlds(value, self.rows)
    by_world = hasattr(value, 'numpy') and name != 'nacon'
    return _Rows(value, self.rows) if by_world else value

  def places(self, worlds: np.ndarray) -> np.ndarray:
    """Returns where some worlds of the whole Data are here, or -1."""
    places = np.full(self._d.nworld, -1)
    places[self.rows] = np.arange(self.nworld)
    return places[worlds]


def of_worlds(d: Data, rows: np.ndarray | None) -> Data:
  """Returns a view from which only some distinct worlds are read, or all."""
  return d if rows is None else _Worlds(d, rows)


def arrays(
  d: Data, names: Iterable[str], rows: np.ndarray | None = None
) -> batch.Batch:
  """Returns copies of some arrays, for some worlds or for all."""
  return {name: host(getattr(of_worlds(d, rows), name)) for name in names}


def fill(array: wp.array, columns: np.ndarray, value: float) -> None:
  """Writes a number to a mask of columns in every world, on the device."""
  if columns.all():
    array.fill_(value)
    return
  shape = len(array), len(columns)
  flat = wp.array(ptr=array.ptr, dtype=float, shape=shape, device=array.device)
  edges = np.flatnonzero(np.diff(columns, prepend=False, append=False))
  for start, stop in edges.reshape(-1, 2).tolist():
    flat[:, start:stop].fill_(value)


def field(mjm: mujoco.MjModel, d: Data, name: str) -> np.ndarray | None:
  """Returns an array of mjData in our layout, if Data has it."""
  if name == 'contact':
    return _contacts(mjm, d)[0]
  if name == 'ncon':
    return batch.counts(_contacts(mjm, d)[0])[:, None]
  if name in _QUATERNIONS and not hasattr(d, name):
    if (quaternions := field(mjm, d, _QUATERNIONS[name])) is None:
      return None
    return layouts.matrices(quaternions).reshape(d.nworld, -1)
  array: Any = getattr(d, name, None)
  if not (hasattr(array, 'numpy') and array.size):
    return None
  return _in_our_layout(mjm, d, name, host(array))


def _in_our_layout(
  mjm: mujoco.MjModel, d: Data, name: str, values: np.ndarray
) -> np.ndarray:
  """Converts an array to our layout, if Data lays it out differently."""
  side = math.isqrt(values.shape[1])
  if name == 'M' and side >= mjm.nv and side**2 == values.shape[1]:
    # the MJWarp within MJX 3.10.0 keeps a small M dense and padded
    row, column = layouts.mass_entries(mjm)
    return values[:, row * side + column]
  if name == 'ten_J':
    pattern = mjm.ten_J_rownnz, mjm.ten_J_rowadr, mjm.ten_J_colind
  elif name == 'actuator_moment':
    pattern = (
      host(d.moment_rownnz),
      host(d.moment_rowadr),
      host(d.moment_colind),
    )
  else:
    return values
  return layouts.dense(values, *pattern, mjm.nv)


def assign(array: wp.array, values: np.ndarray) -> None:
  shape = array.shape + private.entry_shape(array)
  dtype = bool if array.dtype is wp.bool else np.float32
  array.assign(np.ascontiguousarray(values, dtype).reshape(shape))


def put(d: Data, parts: Mapping[str, np.ndarray]) -> None:
  for name, values in parts.items():
    if hasattr(d, name):
      assign(getattr(d, name), values)


def outputs(mjm: mujoco.MjModel, options: Any, d: Data) -> list[str]:
  """Returns the arrays of Data that a forward pass fills, and we compare."""
  names = fields.forward_arrays(mjm)
  if not getattr(options, 'run_qacc_smooth', True):
    del names['qacc_smooth']
  kept = [n if hasattr(d, n) else _QUATERNIONS.get(n) for n in names]
  return [n for n in kept if n and hasattr(d, n) and getattr(d, n).size]


def static_columns(mjm: mujoco.MjModel, name: str, width: int) -> np.ndarray:
  """Returns the columns of an output that make_data fills, once, by design."""
  owners = {'geom_': mjm.geom_bodyid, 'site_': mjm.site_bodyid}.get(name[:5])
  if name in ('xpos', 'xquat', 'xipos'):
    return np.repeat(np.arange(mjm.nbody) == 0, width // mjm.nbody)
  if owners is None:
    return np.zeros(width, bool)
  fixed = (mjm.body_weldid == 0) & (mjm.body_mocapid[mjm.body_rootid] < 0)
  return np.repeat(fixed[owners], width // len(owners))


def copy_static(
  mjm: mujoco.MjModel, source: Data, worlds: np.ndarray, d: Data
) -> None:
  """Copies the poses of static geoms and sites from the user's Data."""
  for name in (*_QUATERNIONS, *_QUATERNIONS.values(), 'geom_xpos', 'site_xpos'):
    if (array := getattr(d, name, None)) is not None and array.size:
      rows = wp.array(worlds, dtype=int, device=array.device)
      wp.copy(array, wp.indexedarray(getattr(source, name), [rows]))


def record(
  mjm: mujoco.MjModel, d: Data, states: States, dense: batch.Batch
) -> Record:
  """Returns the record of a forward pass, given the arrays of `outputs`."""
  result = {k: _in_our_layout(mjm, d, k, values) for k, values in dense.items()}
  return Record(
    states, result, *_constraints(mjm, d), host(d.solver_niter)[:, 0]
  )


def last_record(
  mjm: mujoco.MjModel, d: Data, states: States, names: Iterable[str]
) -> Record:
  """Returns the record of the last forward pass, with the named `outputs`."""
  return record(mjm, d, states, arrays(d, names))


def contact_worlds(d: Data) -> np.ndarray:
  return _head(d.contact.worldid, min(int(d.nacon.numpy()[0]), d.naconmax))


def _head(array: wp.array, count: int) -> np.ndarray:
  # Warp cannot slice to nothing
  return (array[: max(count, 1)] if array.size else array).numpy()[:count]


def _contacts(mjm: mujoco.MjModel, d: Data) -> tuple[np.ndarray, np.ndarray]:
  """Returns the table of contacts, and each slot's row in it."""
  worlds = contact_worlds(d)
  count = len(worlds)
  is_read = _head(d.contact.type, count) & _CONSTRAINT != 0
  if isinstance(d, _Worlds):
    worlds = d.places(worlds)
    is_read &= worlds >= 0
  slots = np.flatnonzero(is_read)
  columns = {
    n: _head(getattr(d.contact, n), count)[slots] for n in batch.CONTACT
  }
  if mjm.nflex:
    flexes = _head(d.contact.flex, count)[slots]
    columns['geom'] = batch.colliders(mjm, columns['geom'], flexes)
  contacts, places = batch.contact_table(d.nworld, worlds[slots], columns)
  place_of_slot = np.zeros(count + 1, int)
  place_of_slot[slots] = places
  return contacts, place_of_slot


def _constraints(mjm: mujoco.MjModel, d: Data) -> tuple[np.ndarray, np.ndarray]:
  """Returns the tables of contacts and of rows."""
  contacts, place_of_slot = _contacts(mjm, d)
  count = len(place_of_slot) - 1
  nefc = np.minimum(d.nefc.numpy(), d.njmax)
  world, row = batch.expand(np.zeros_like(nefc), nefc)
  rows = {
    name: getattr(d.efc, name).numpy()[world, row]
    for name in ('type', 'id', *batch.ROW[1:])
  }
  rows['J'] = _jacobian_product(mjm, d, world, row)
  of_contact = np.isin(rows['type'], batch.CONTACT_ROWS)
  ids = np.where(
    of_contact, place_of_slot[rows['id'].clip(0, count)], rows['id']
  )
  keys = batch.row_keys(rows['type'].clip(0, 15), ids.clip(0))
  return contacts, batch.row_table(d.nworld, world, keys, rows)


def _jacobian_product(
  mjm: mujoco.MjModel, d: Data, world: np.ndarray, row: np.ndarray
) -> np.ndarray:
  """Returns some rows of efc_J, each times the probe."""
  probe = batch.probe(mjm.nv)
  if not len(row):
    return np.zeros(0)
  if not d.efc.J_rownnz.size:
    used = d.efc.J[:, : int(row.max()) + 1].numpy()
    # not a matrix product: BLAS's threads would spin on the cores we need
    return np.einsum('rd,d->r', used[world, row, : mjm.nv], probe)

  starts, sizes = (
    a.numpy()[world, row] for a in (d.efc.J_rowadr, d.efc.J_rownnz)
  )
  owner, at = batch.expand(starts, sizes)
  at = at.clip(0, d.efc.J.shape[2] - 1)  # after an overflow
  has_blocks = getattr(d, 'island_order', False)
  # most of the room for entries is unused, and need not leave the device
  used = slice(None if has_blocks else int(at.max(initial=0)) + 1)
  values, columns = (
    each[:, :, used].numpy()[:, 0] for each in (d.efc.J, d.efc.J_colind)
  )
  columns = columns[world[owner], at].clip(0, mjm.nv - 1)
  terms = values[world[owner], at] * probe[columns]
  products = np.zeros((d.nworld, d.njmax))
  products[world, row] = np.bincount(owner, terms, len(row))
  if has_blocks:
    _add_island_blocks(d, values, probe, products)
  return products[world, row]


def _add_island_blocks(
  d: Data, values: np.ndarray, probe: np.ndarray, products: np.ndarray
) -> None:
  """Fills in the products for small groups of islands.

  Such a group keeps its rows as a dense block over its own dofs.
  """
  groups = d.island_groups
  blocks, first_dofs = groups.group_dense.numpy(), groups.group_idofadr.numpy()
  exists = np.arange(blocks.shape[1]) < groups.ngroup.numpy()[:, None]
  dofs = d.map_idof2dof.numpy()
  for world, group in np.argwhere(exists & (blocks[..., 0] > 0)):
    width, start, height, first_row = blocks[world, group]
    padded = -(-width // 4) * 4
    block = values[world, start : start + height * padded].reshape(-1, padded)
    own = probe[dofs[world, first_dofs[world, group] :][:width]]
    products[world, first_row : first_row + height] = block[:, :width] @ own
