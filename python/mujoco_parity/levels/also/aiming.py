"""Aims rays at a model's geoms, from outside and from inside."""

from collections.abc import Sequence

import mujoco
import numpy as np

from mujoco_parity.engines import calls

_RAYS = 64  # for each filter in each state
_INSIDE = 0.125  # the share of rays that start inside their target's box


def size(mjm: mujoco.MjModel, geom: int) -> float:
  """Returns a geom's bounding radius; for a plane, the model's extent."""
  return mjm.geom_rbound[geom] or mjm.stat.extent


def casts(
  mjm: mujoco.MjModel, datas: Sequence[mujoco.MjData], rng: np.random.Generator
) -> list[calls.Rays]:
  """Returns a set of rays with no filter, and one for each kind of filter."""
  groups = mjm.geom_group.clip(0, mujoco.mjNGROUP - 1)
  hidden = np.bincount(groups).argmax()
  filters = (
    calls.Filter(),
    calls.Filter(tuple(int(g != hidden) for g in range(mujoco.mjNGROUP))),
    calls.Filter(flg_static=False),
    calls.Filter(bodyexclude=int(np.bincount(mjm.geom_bodyid).argmax())),
  )
  found = []
  for only in filters:
    targets = _targets(mjm, len(datas) * _RAYS, rng).reshape(-1, _RAYS)
    rays = [
      [_aimed(mjm, mjd, geom, rng) for geom in geoms]
      for mjd, geoms in zip(datas, targets, strict=True)
    ]
    pnt, vec = np.moveaxis(np.array(rays, np.float32), 2, 0)
    found.append(calls.Rays(pnt.copy(), vec.copy(), only))
  return found


def _targets(
  mjm: mujoco.MjModel, count: int, rng: np.random.Generator
) -> np.ndarray:
  """Returns each ray's target geom.

  Half of the rays are spread evenly over the geoms, and half evenly over the
  types of geom, so that a rare type is hit too.
  """
  in_turn = np.resize(rng.permutation(mjm.ngeom), count // 2)
  weights = 1 / np.bincount(mjm.geom_type)[mjm.geom_type]
  by_type = rng.choice(mjm.ngeom, count - count // 2, p=weights / weights.sum())
  return rng.permutation(np.concatenate([in_turn, by_type]))


def _aimed(
  mjm: mujoco.MjModel, mjd: mujoco.MjData, geom: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
  """Returns a ray through the geom's bounding box. Its length is not 1."""
  radius = size(mjm, geom)
  center, half = mjm.geom_aabb[geom].reshape(2, 3)
  if not mjm.geom_rbound[geom]:  # some rays should miss a finite plane
    edges = mjm.geom_size[geom, :2]
    center, half = (
      np.zeros(3),
      np.append(np.where(edges, 1.2 * edges, radius), 0),
    )
  local = center + half * rng.uniform(-1, 1, 3)
  target = mjd.geom_xpos[geom] + mjd.geom_xmat[geom].reshape(3, 3) @ local
  way = rng.normal(size=3)
  way /= np.linalg.norm(way)
  inside = half.all() and rng.random() < _INSIDE
  back = 0 if inside else radius * rng.uniform(1, 4)
  return target - back * way, way * rng.uniform(0.5, 2)
