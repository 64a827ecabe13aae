"""How exactly a float32 collider can place a contact."""

import mujoco
import numpy as np

from mujoco_parity.engines import batch
from mujoco_parity.noise import table

_GEOM = mujoco.mjtGeom
_PLANE, _SPHERE, _CAPSULE = (
  int(kind)
  for kind in (_GEOM.mjGEOM_PLANE, _GEOM.mjGEOM_SPHERE, _GEOM.mjGEOM_CAPSULE)
)
_BOX, _CYLINDER = int(_GEOM.mjGEOM_BOX), int(_GEOM.mjGEOM_CYLINDER)


def iterative(
  mjm: mujoco.MjModel, geom1: np.ndarray, geom2: np.ndarray
) -> np.ndarray:
  """Returns which pairs go to a collider that stops at ccd_tolerance."""
  low, high = np.sort([mjm.geom_type[geom1], mjm.geom_type[geom2]], axis=0)
  closed = (low == _PLANE) | (
    np.isin(low, (_SPHERE, _CAPSULE)) & np.isin(high, (_SPHERE, _CAPSULE, _BOX))
  )
  return ~(closed | ((low == _SPHERE) & (high == _CYLINDER)))


def floors(
  mjm: mujoco.MjModel,
  reference: batch.Batch,
  state: np.ndarray,
  pair: np.ndarray,
  dist: np.ndarray,
) -> dict[str, np.ndarray]:
  """Returns the least tolerances of some pairs, each in one state."""
  if not len(pair):
    return dict.fromkeys(('dist', 'pos', 'normal', 'frame'), np.zeros(0))
  geoms = np.array(np.divmod(pair, mjm.ngeom))
  centers = reference['geom_xpos'].reshape(-1, mjm.ngeom, 3)[state, geoms]
  radius = mjm.geom_rbound[geoms]
  reach = np.nan_to_num(np.abs(centers).max(axis=2) + radius).max(axis=0)
  searched = iterative(mjm, *geoms)
  depth = 8 * table.EPSILON * reach + 4 * mjm.opt.ccd_tolerance * searched

  # a search that is off by `depth` on a surface of this curvature is off by
  # sqrt(2 * depth / size) in direction
  size = np.where(radius > 0, radius, np.inf).min(axis=0)
  normal = np.where(searched, np.sqrt(2 * depth / size), 4 * depth / size)

  # the nearest points of two capsules slide as their axes become parallel
  axes = reference['geom_xmat'].reshape(-1, mjm.ngeom, 9)[state, geoms][
    ..., 2::3
  ]
  sine = np.linalg.norm(np.cross(*axes), axis=1).clip(1e-9)
  slide = np.fmin(depth / sine**2, radius.max(axis=0))
  slide *= (mjm.geom_type[geoms] == _CAPSULE).all(axis=0)
  normal += slide * sine / size
  return {
    # in float32, the search stalls at a small share of a deep overlap
    'dist': depth + 1e-3 * searched * np.fmax(-dist, 0),
    'pos': 2 * depth + size * normal + slide,
    'normal': normal,
    'frame': 4 * normal,
  }
