"""Turns MJX's Data into a record."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
from mujoco import mjx
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import layouts
from mujoco_parity.core import pairs
from mujoco_parity.core.record import Record
from mujoco_parity.core.states import States
from mujoco_parity.engines import console
from mujoco_parity.engines.mjx import private

_ROW = mujoco.mjtConstraint
_EQ = mujoco.mjtEq
_ROW_FIELDS = ('pos', 'margin', 'frictionloss', 'D', 'aref', 'force')


def get(d: mjx.Data, name: str) -> Any:
  return getattr(d if private.path(d, name) == name else private.inner(d), name)


def present(d: mjx.Data, names: Iterable[str]) -> list[str]:
  """Returns the names of the fields that Data has, and that are not empty."""
  return [name for name in names if private.path(d, name) and get(d, name).size]


def has_constraints(d: mjx.Data) -> bool:
  """Whether Data keeps its contacts and rows under the names that we know."""
  names = ('contact', *(f'efc_{n}' for n in ('J', 'type', *_ROW_FIELDS)))
  if lacking := [name for name in names if not private.path(d, name)]:
    console.remark(
      f'this release of MJX has no {lacking[0]} that we can read, so its '
      'contacts and constraint rows are not compared'
    )
  return not lacking


class Forward(NamedTuple):
  """A forward pass as MJX holds it, with unused contact and row slots too."""

  arrays: dict[str, Any]
  contacts: dict[str, Any]
  rows: dict[str, Any]
  used: Any  # which rows have a Jacobian


def collect(d: mjx.Data, qvel: jax.Array, names: Iterable[str]) -> Forward:
  """Returns one world's forward pass. Runs under jit."""
  arrays = {name: get(d, name).ravel() for name in names}
  if not has_constraints(d):
    return Forward(arrays, {}, {}, None)
  jacobian = get(d, 'efc_J')
  return Forward(
    arrays,
    {n: jnp.asarray(getattr(get(d, 'contact'), n)) for n in batch.CONTACT},
    {
      **{name: get(d, f'efc_{name}') for name in _ROW_FIELDS},
      # not matrix products, which a GPU may round to TF32
      'vel': (jacobian * qvel).sum(axis=1),
      'J': (jacobian * batch.probe(len(qvel))).sum(axis=1),
    },
    (jacobian != 0).any(axis=1),
  )


def record(
  mjm: mujoco.MjModel, d: mjx.Data, forward: Forward, states: States
) -> Record:
  """Converts what `collect` gave for many worlds; `d` has the static parts."""
  count = len(states)
  result = dict(forward.arrays)
  if 'M' in result and get(d, 'M').ndim == 2:
    row, column = layouts.mass_entries(mjm)
    result['M'] = result['M'][:, row * mjm.nv + column]

  if not has_constraints(d):
    return Record(states, result)
  contacts, touching, place_of_slot = contact_table(
    mjm, forward.contacts, states
  )
  kind = np.asarray(get(d, 'efc_type'), int)
  ids = np.tile(_row_ids(mjm, d), (count, 1))
  active = forward.used.copy()
  of_contact = np.isin(kind, batch.CONTACT_ROWS)
  for rows, source in (
    (of_contact, touching),
    (kind == int(_ROW.mjCNSTR_EQUALITY), states.parts.get('eq_active')),
  ):
    if rows.any() and source is not None:
      active[:, rows] = source[:, ids[0, rows]]
  ids[:, of_contact] = place_of_slot[:, ids[0, of_contact]]
  world, row = np.nonzero(active)
  keys = batch.row_keys(kind[row], ids[world, row])
  columns = {name: values[world, row] for name, values in forward.rows.items()}
  return Record(
    states, result, contacts, batch.row_table(count, world, keys, columns)
  )


def contact_table(
  mjm: mujoco.MjModel, contact: Mapping[str, np.ndarray], states: States
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
  """Returns the table of contacts, which slots touch, and each slot's row."""
  count = len(states)
  # every slot is always there; a NaN counts as touching, so that it is seen
  touching = ~(contact['dist'] >= contact['includemargin'])
  reach = pairs.reach(
    mjm,
    states,
    np.arange(count).repeat(touching.shape[1]),
    contact['geom'].reshape(-1, 2),
    contact['includemargin'].ravel(),
  )
  world, slot = np.nonzero(~(contact['dist'] >= reach.reshape(touching.shape)))
  columns = {name: values[world, slot] for name, values in contact.items()}
  contacts, places = batch.contact_table(count, world, columns)
  place_of_slot = np.zeros(touching.shape, int)
  place_of_slot[world, slot] = places
  return contacts, touching, place_of_slot


def _row_ids(mjm: mujoco.MjModel, d: mjx.Data) -> np.ndarray:
  """Returns each row's efc_id, worked out from the order of MJX's rows."""
  kind = np.asarray(get(d, 'efc_type'), int)
  ball = mjm.jnt_type == int(mujoco.mjtJoint.mjJNT_BALL)
  limited = mjm.jnt_limited.astype(bool)
  sizes = (_EQ.mjEQ_CONNECT, 3), (_EQ.mjEQ_WELD, 6), (_EQ.mjEQ_JOINT, 1)
  order = {
    _ROW.mjCNSTR_EQUALITY: [
      np.repeat(np.flatnonzero(mjm.eq_type == int(eq)), rows)
      for eq, rows in (*sizes, (_EQ.mjEQ_TENDON, 1))
    ],
    _ROW.mjCNSTR_FRICTION_DOF: [np.flatnonzero(mjm.dof_frictionloss > 0)],
    _ROW.mjCNSTR_FRICTION_TENDON: [np.flatnonzero(mjm.tendon_frictionloss > 0)],
    _ROW.mjCNSTR_LIMIT_JOINT: [
      np.flatnonzero(limited & ball),
      np.flatnonzero(limited & ~ball),
    ],
    _ROW.mjCNSTR_LIMIT_TENDON: [np.flatnonzero(mjm.tendon_limited)],
  }
  ids = np.zeros(len(kind), int)
  for row_type, parts in order.items():
    if (rows := kind == int(row_type)).any():
      ids[rows] = np.concatenate(parts)
  rows = np.flatnonzero(np.isin(kind, batch.CONTACT_ROWS))
  ids[rows] = np.searchsorted(get(d, 'contact').efc_address, rows, 'right') - 1
  return ids
