"""What CPU MuJoCo derives from a model, for worlds that have changed it."""

from collections.abc import Iterable, Mapping
import copy
import dataclasses

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import worlds as worlds_lib
from mujoco_parity.core.states import States
from mujoco_parity.core.worlds import Edit
from mujoco_parity.core.worlds import Worlds

BOUNDS = ('geom_rbound', 'geom_aabb')
# Backends keep these for each world, and leave it to the user to update them.
KEPT = (
  'body_subtreemass',
  'body_invweight0',
  'dof_invweight0',
  'tendon_invweight0',
  'tendon_length0',
  'actuator_acc0',
  *BOUNDS,
)
_FRAMES = ('body_ipos', 'body_iquat')
_SHAPES = ('pos', 'quat', 'size', 'dataid', 'rbound', 'margin', 'gap')
_GEOM = mujoco.mjtGeom
# for each primitive, the matrix that turns its size into the half sizes of its
# bounding box
_HALF_SIZES = {
  int(_GEOM.mjGEOM_SPHERE): [[1, 0, 0], [1, 0, 0], [1, 0, 0]],
  int(_GEOM.mjGEOM_CAPSULE): [[1, 0, 0], [1, 0, 0], [1, 1, 0]],
  int(_GEOM.mjGEOM_CYLINDER): [[1, 0, 0], [1, 0, 0], [0, 1, 0]],
  int(_GEOM.mjGEOM_ELLIPSOID): [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
  int(_GEOM.mjGEOM_BOX): [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
}
_BOUNDLESS = 1e6  # metres
# The relative error past which a constant is stale; a backend's own float32
# update is more exact.
_STALE = 1e-3


def completed(mjm: mujoco.MjModel, worlds: Worlds) -> Worlds:
  """Returns the worlds, with the derived fields that CPU MuJoCo needs.

  The compiler leaves shortcuts in a model that assume the compiled values, and
  that no float32 backend has. For edited worlds they are switched off or
  recomputed.

  Args:
    mjm: the model that the worlds have edited.
    worlds: their edits.

  Raises:
    InconclusiveError: if MuJoCo cannot hold some world's model.
  """
  if not worlds.edits:
    return worlds
  derived = _shortcuts(mjm, worlds) | _absent_meshes(mjm, worlds.edits)
  worlds = dataclasses.replace(worlds, derived=derived)
  if mjm.dof_simplenum.any():
    # MuJoCo takes the inertia of a simple body from the model
    rows = np.arange(max(len(edit.values) for edit in worlds.edits.values()))
    each = dataclasses.replace(worlds, number=rows, version=rows)
    inertia = recomputed(mjm, each, ['dof_M0'])['dof_M0']
    derived['dof_M0'] = Edit.between(mjm.dof_M0, inertia)
  return worlds


def _edited(mjm: mujoco.MjModel, worlds: Worlds, *names: str) -> np.ndarray:
  """Returns the elements in which any of some fields is edited."""
  found = [
    worlds.edits[name].columns // getattr(mjm, name)[0].size
    for name in names
    if name in worlds.edits
  ]
  return np.unique(np.concatenate([np.zeros(0, int), *found]))


def _shortcuts(mjm: mujoco.MjModel, worlds: Worlds) -> dict[str, Edit]:
  bodies = _edited(mjm, worlds, *_FRAMES)
  geoms = _edited(mjm, worlds, *(f'geom_{name}' for name in _SHAPES))
  sites = _edited(mjm, worlds, 'site_pos', 'site_quat')
  # a body's bounding volumes are in its inertial frame
  bounded = np.union1d(bodies, mjm.geom_bodyid[geoms])
  geoms, sites = (
    np.union1d(own, np.flatnonzero(np.isin(owners, bodies)))
    for own, owners in ((geoms, mjm.geom_bodyid), (sites, mjm.site_bodyid))
  )
  reach = sum(
    max(worlds.edits[name].values.max(), 0)
    for name in worlds.edits.keys() & {'geom_margin', 'geom_gap'}
  )
  # Such a body goes without its tree of boxes, and MuJoCo tries all its geoms.
  # To edit the boxes would copy bvh_aabb, which holds those of every mesh too.
  entries = {
    'body_sameframe': (bodies, 0),
    'geom_sameframe': (geoms, 0),
    'site_sameframe': (sites, 0),
    'body_bvhadr': (bounded, -1),
    'body_bvhnum': (bounded, 0),
    'body_margin': (bounded, mjm.body_margin[bounded] + reach),
  }
  if 'body_gravcomp' in worlds.edits and hasattr(mjm, 'flg_gravcomp'):
    entries['flg_gravcomp'] = np.zeros(1, int), 1
  return {
    name: Edit(columns, np.full((1, len(columns)), values))
    for name, (columns, values) in entries.items()
    if len(columns)
  }


def _absent_meshes(
  mjm: mujoco.MjModel, edits: Mapping[str, Edit]
) -> dict[str, Edit]:
  """Turns off the geoms whose mesh id is -1, which MuJoCo cannot read.

  A world uses that id to leave a mesh out.
  """
  if 'geom_dataid' not in edits:
    return {}
  geoms, ids = edits['geom_dataid']
  return {
    'geom_dataid': Edit(geoms, np.where(ids < 0, mjm.geom_dataid[geoms], ids)),
    'geom_contype': Edit(geoms, mjm.geom_contype[geoms] * (ids >= 0)),
    'geom_conaffinity': Edit(geoms, mjm.geom_conaffinity[geoms] * (ids >= 0)),
  }


def recomputed(
  mjm: mujoco.MjModel, worlds: Worlds, names: Iterable[str]
) -> dict[str, np.ndarray]:
  """Returns fields after mj_setConst, flattened, with a row for each state."""
  scratch = copy.copy(mjm)
  mjd = mujoco.MjData(scratch)
  found: dict[str, list[np.ndarray]] = {name: [] for name in names}
  for row, number in enumerate(worlds.number):
    worlds.apply(scratch, row)
    try:
      mujoco.mj_setConst(scratch, mjd)
    except mujoco.FatalError as error:
      raise errors.InconclusiveError(
        f'CPU MuJoCo cannot hold the model of world {number % worlds.size}: '
        + errors.one_line(error)
      ) from error
    for name, rows in found.items():
      rows.append(worlds_lib.field(scratch, name).copy())
  return {name: np.array(rows) for name, rows in found.items()}


def _bounds(mjm: mujoco.MjModel, worlds: Worlds) -> dict[str, Edit]:
  """Returns the bounds of resized geoms, which an older mj_setConst skips."""
  geoms = _edited(mjm, worlds, 'geom_size')
  geoms = geoms[np.isin(mjm.geom_type[geoms], list(_HALF_SIZES))]
  if not len(geoms):
    return {}
  columns, values = worlds.edits['geom_size']
  sizes = np.tile(mjm.geom_size[geoms], (len(values), 1, 1))
  own = np.isin(columns // 3, geoms)
  at = np.searchsorted(geoms, columns[own] // 3)
  sizes[:, at, columns[own] % 3] = values[:, own]
  kinds = mjm.geom_type[geoms]
  halves = np.einsum('gij,wgj->wgi', [_HALF_SIZES[k] for k in kinds], sizes)
  radii = np.select(
    [kinds == int(_GEOM.mjGEOM_BOX), kinds == int(_GEOM.mjGEOM_CYLINDER)],
    [np.linalg.norm(halves, axis=2), np.linalg.norm(halves[..., 1:], axis=2)],
    halves.max(axis=2),
  )
  entries = (6 * geoms[:, None] + np.arange(3, 6)).ravel()
  return {
    'geom_rbound': Edit(geoms, radii),
    'geom_aabb': Edit(entries, halves.reshape(len(values), -1)),
  }


def with_bounds(mjm: mujoco.MjModel, worlds: Worlds) -> Worlds:
  """Returns the worlds with bounds for MuJoCo that follow the geoms' sizes."""
  return dataclasses.replace(
    worlds, derived={**worlds.derived, **_bounds(mjm, worlds)}
  )


def updated(
  mjm: mujoco.MjModel, states: States, names: Iterable[str] = KEPT
) -> tuple[States, list[str]]:
  """Returns the states with stale constants updated, and the updated names.

  An entry is stale if the randomization should have changed it, and it does not
  have the new value. An entry that the randomization does not affect is never
  stale, even if a backend computes it differently from MuJoCo.

  Args:
    mjm: the model.
    states: the states, with their worlds.
    names: the constants to look at.
  """
  if not ((worlds := states.worlds) and worlds.edits):
    return states, []
  names = [n for n in names if not (n in BOUNDS and n in worlds.derived)]
  stale, bounds = {}, _bounds(mjm, worlds)
  for name, fresh in recomputed(mjm, worlds, names).items():
    if name in bounds:
      fresh[:, bounds[name].columns] = bounds[name].of(worlds.version)
    size = np.abs(fresh)
    largest = size[size < _BOUNDLESS].max(initial=0)  # a plane's is endless
    allowed = _STALE * np.maximum(size, _STALE * largest)
    kept = states.parameter(mjm, name)
    kept = kept.reshape(len(kept), -1)
    moved = (np.abs(worlds_lib.field(mjm, name) - fresh) > allowed).any(axis=0)
    if (moved & (np.abs(kept - fresh) > allowed)).any():
      stale[name] = Edit(np.arange(len(moved)), np.where(moved, fresh, kept))
  edits, derived = (
    {name: Edit(e.columns, e.of(worlds.version)) for name, e in each.items()}
    for each in (worlds.edits, worlds.derived)
  )
  rows = np.arange(len(states))
  worlds = Worlds(worlds.size, worlds.number, rows, edits | stale, derived)
  return States(states.parts, worlds), list(stale)


def with_subtree_masses(mjm: mujoco.MjModel, worlds: Worlds) -> Worlds:
  """Returns the worlds with their masses summed up for MuJoCo."""
  if 'body_mass' not in worlds.edits:
    return worlds
  columns, values = worlds.edits['body_mass']
  masses = np.tile(mjm.body_mass, (len(values), 1))
  masses[:, columns] = values
  for body in range(mjm.nbody - 1, 0, -1):
    masses[:, mjm.body_parentid[body]] += masses[:, body]
  summed = {'body_subtreemass': Edit(np.arange(mjm.nbody), masses)}
  return dataclasses.replace(worlds, derived={**worlds.derived, **summed})
