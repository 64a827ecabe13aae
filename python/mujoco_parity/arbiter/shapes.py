"""The geometry of one geom in one pose, in float64."""

import dataclasses
import functools
import itertools
from typing import Self

import mujoco
import numpy as np

from mujoco_parity.arbiter import separation
from mujoco_parity.arbiter.inputs import UnknownError

PLANE, HFIELD, SPHERE, CAPSULE, ELLIPSOID, CYLINDER, BOX, MESH = (
  int(getattr(mujoco.mjtGeom, f'mjGEOM_{name}'))
  for name in 'PLANE HFIELD SPHERE CAPSULE ELLIPSOID CYLINDER BOX MESH'.split()
)
CORNERS = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))
CONVEX = range(SPHERE, MESH + 1)


@dataclasses.dataclass(frozen=True, eq=False)
class Shape:
  """A geom of the reference's model, where the backend has put it."""

  mjm: mujoco.MjModel
  geom: int
  pos: np.ndarray
  mat: np.ndarray

  @property
  def type(self) -> int:
    return int(self.mjm.geom_type[self.geom])

  @property
  def name(self) -> str:
    """Its type, in words."""
    own = mujoco.mjtGeom(self.type).name.partition('_')[2].lower()
    return 'height field' if self.type == HFIELD else own

  @property
  def size(self) -> np.ndarray:
    return self.mjm.geom_size[self.geom]

  @property
  def axis(self) -> np.ndarray:
    """A plane's normal, or the direction of a capsule."""
    return self.mat[:, 2]

  @property
  def is_round(self) -> bool:
    return self.type in (SPHERE, CAPSULE)

  @property
  def ends(self) -> np.ndarray:
    """The two ends of a capsule's axis; both are the center of a sphere."""
    half = self.axis * (self.size[1] if self.type == CAPSULE else 0)
    return np.array([self.pos - half, self.pos + half])

  @functools.cached_property
  def own_vertices(self) -> np.ndarray:
    """The vertices of a box or a mesh, in its own frame."""
    if self.type == BOX:
      return CORNERS * self.size
    mesh = self.mjm.geom_dataid[self.geom]
    start, count = self.mjm.mesh_vertadr[mesh], self.mjm.mesh_vertnum[mesh]
    return self.mjm.mesh_vert[start : start + count].astype(float)

  def vertices(self) -> np.ndarray:
    return self.pos + self.own_vertices @ self.mat.T

  def seen_from(self, other: 'Shape') -> Self:
    """Returns this shape in the frame of another."""
    pos = (self.pos - other.pos) @ other.mat
    return dataclasses.replace(self, pos=pos, mat=other.mat.T @ self.mat)

  @property
  def skin(self) -> float:
    """The radius around its core, which is a point or a segment if round."""
    return float(self.size[0]) if self.is_round else 0.0

  def support(self, direction: np.ndarray) -> np.ndarray:
    """Returns the point of the core that is farthest along a direction."""
    own, size = direction @ self.mat, self.size
    if self.is_round:
      return self.ends[int(own[2] > 0)]
    if self.type == ELLIPSOID:
      point = size * unit(own * size)
    elif self.type == CYLINDER:
      point = np.append(size[0] * unit(own[:2]), np.copysign(size[1], own[2]))
    else:
      point = self.own_vertices[(self.own_vertices @ own).argmax()]
    return self.pos + self.mat @ point

  def reach(self, direction: np.ndarray) -> float:
    """Returns how far the shape extends along a unit direction."""
    return float(self.support(direction) @ direction) + self.skin

  def bounds(self) -> np.ndarray:
    """Returns the lowest and the highest corner of the box around it."""
    return np.array(
      [
        [sign * self.reach(sign * axis) for axis in np.eye(3)]
        for sign in (-1, 1)
      ]
    )

  @property
  def radius(self) -> float:
    """The radius of its bounding sphere."""
    return float(self.mjm.geom_rbound[self.geom])

  def outside(self, point: np.ndarray) -> float:
    """Returns the signed distance of a point near the surface; < 0 inside."""
    own, size = (point - self.pos) @ self.mat, self.size
    if self.is_round:
      axis = nearest_on(self.ends, point)
      return float(np.linalg.norm(point - axis) - size[0])
    if self.type == PLANE:
      return float(own[2])
    if self.type == BOX:
      return float((np.abs(own) - size).max())
    if self.type == CYLINDER:
      return float(max(np.hypot(*own[:2]) - size[0], abs(own[2]) - size[1]))
    if self.type == ELLIPSOID:
      scale = np.linalg.norm(own / size)
      return float(scale * (scale - 1) / np.linalg.norm(own / size**2))
    mesh = self.mjm.geom_dataid[self.geom]
    start, count = self.mjm.mesh_polyadr[mesh], self.mjm.mesh_polynum[mesh]
    normals = self.mjm.mesh_polynormal[start : start + count]
    first = self.mjm.mesh_polyvertadr[start : start + count]
    corners = self.own_vertices[self.mjm.mesh_polyvert[first]]
    return float(((own - corners) * normals).sum(axis=1).max(initial=-np.inf))


def between(first: Shape, second: Shape) -> separation.Separation:
  """Returns the signed distance of two geoms that are convex.

  One may be a plane, which then counts as the first.
  """
  if second.type == PLANE and first.type != PLANE:
    first, second = second, first
  if not (first.type in (PLANE, *CONVEX) and second.type in CONVEX):
    raise UnknownError('the distance of these types of geom')
  if first.type != PLANE:
    return separation.between(first, second)
  lowest = second.support(-first.axis)
  height = (lowest - first.pos) @ first.axis
  under = lowest - height * first.axis
  return separation.Separation(height - second.skin, first.axis, under)


def nearest_on(
  ends: np.ndarray, point: np.ndarray, guard: float = 0.0
) -> np.ndarray:
  """Returns a segment's nearest point; `guard` adds to its squared length."""
  along = ends[1] - ends[0]
  share = (point - ends[0]) @ along / (along @ along + guard or 1)
  return ends[0] + np.clip(share, 0, 1) * along


def unit(vector: np.ndarray) -> np.ndarray:
  return vector / (np.linalg.norm(vector) or 1)
