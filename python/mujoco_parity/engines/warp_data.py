"""Moves states into MJWarp's Data, and batches out of it."""

from collections.abc import Mapping

import mujoco
import mujoco_warp as mjw
import numpy as np
import warp as wp

from mujoco_parity.engines import batch
from mujoco_parity.engines import layouts
from mujoco_parity.engines import pipeline

_CONSTRAINT = 1  # of ContactType; other slots serve distance sensors only
_QUATERNIONS = {'geom_xmat': 'geom_xquat', 'site_xmat': 'site_xquat'}


def host(array: wp.array) -> np.ndarray:
  """Returns a copy with one flat row a world."""
  values = array.numpy()
  values = values.reshape(len(values), -1)
  return values.copy() if array.device.is_cpu else values


def assign(array: wp.array, values: np.ndarray) -> None:
  shape = array.shape + getattr(array.dtype, '_shape_', ())
  dtype = bool if array.dtype is wp.bool else np.float32
  array.assign(values.astype(dtype, copy=False).reshape(shape))


def put(d: mjw.Data, parts: Mapping[str, np.ndarray]) -> None:
  for name, values in parts.items():
    if hasattr(d, name):
      assign(getattr(d, name), values)


def outputs(d: mjw.Data) -> list[str]:
  """Returns the arrays of Data that hold the dense fields of a batch."""
  names = [n if hasattr(d, n) else _QUATERNIONS.get(n) for n in pipeline.FIELDS]
  return [n for n in names if n and hasattr(d, n) and getattr(d, n).size]


def static_columns(mjm: mujoco.MjModel, name: str, width: int) -> np.ndarray:
  """Returns the columns of an output that make_data fills, once, by design."""
  owners = {'geom_': mjm.geom_bodyid, 'site_': mjm.site_bodyid}.get(name[:5])
  if name in ('xpos', 'xquat', 'xipos'):
    return np.repeat(np.arange(mjm.nbody) == 0, width // mjm.nbody)
  if owners is None:
    return np.zeros(width, bool)
  fixed = (mjm.body_weldid == 0) & (mjm.body_mocapid[mjm.body_rootid] < 0)
  return np.repeat(fixed[owners], width // len(owners))


def forward_batch(
  mjm: mujoco.MjModel, d: mjw.Data, dense: batch.Batch
) -> batch.Batch:
  """Completes the arrays of `outputs` to a batch."""
  result = {**dense, 'solver_niter': host(d.solver_niter), **_constraints(d)}
  if 'ten_J' in result:
    pattern = mjm.ten_J_rownnz, mjm.ten_J_rowadr, mjm.ten_J_colind
    result['ten_J'] = layouts.dense(result['ten_J'], *pattern, mjm.nv)
  if 'actuator_moment' in result:
    pattern = (
      host(d.moment_rownnz),
      host(d.moment_rowadr),
      host(d.moment_colind),
    )
    result['actuator_moment'] = layouts.dense(
      result['actuator_moment'], *pattern, mjm.nv
    )
  return result


def contact_worlds(d: mjw.Data) -> np.ndarray:
  return _head(d.contact.worldid, min(int(d.nacon.numpy()[0]), d.naconmax))


def _head(array: wp.array, count: int) -> np.ndarray:
  # Warp cannot slice to nothing
  return array[: max(count, 1)].numpy()[:count]


def _constraints(d: mjw.Data) -> batch.Batch:
  worlds = contact_worlds(d)
  count = len(worlds)
  slots = np.flatnonzero(_head(d.contact.type, count) & _CONSTRAINT)
  columns = {
    n: _head(getattr(d.contact, n), count)[slots] for n in batch.CONTACT
  }
  contacts, places = batch.contact_table(d.nworld, worlds[slots], columns)
  place_of_slot = np.zeros(count + 1, int)
  place_of_slot[slots] = places

  nefc = np.minimum(d.nefc.numpy(), d.njmax)
  world, row = batch.expand(np.zeros_like(nefc), nefc)
  rows = {
    name: getattr(d.efc, name).numpy()[world, row]
    for name in ('type', 'id', *batch.ROW[1:])
  }
  of_contact = np.isin(rows['type'], batch.CONTACT_ROWS)
  ids = np.where(
    of_contact, place_of_slot[rows['id'].clip(0, count)], rows['id']
  )
  keys = batch.row_keys(rows['type'].clip(0, 15), ids.clip(0))
  return {
    'contact': contacts,
    'efc': batch.row_table(d.nworld, world, keys, rows),
  }
