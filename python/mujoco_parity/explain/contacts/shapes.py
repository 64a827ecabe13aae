"""The geometry of one geom in one pose, in float64."""

from collections.abc import Iterator
import dataclasses
import itertools
from typing import Self

import mujoco
import numpy as np

PLANE, HFIELD, SPHERE, CAPSULE, ELLIPSOID, CYLINDER, BOX, MESH = (
  int(getattr(mujoco.mjtGeom, f'mjGEOM_{name}'))
  for name in 'PLANE HFIELD SPHERE CAPSULE ELLIPSOID CYLINDER BOX MESH'.split()
)
CORNERS = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))
_FAR = 1e3  # beyond any distance that matters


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

  def own_vertices(self) -> np.ndarray:
    """Returns the vertices of a box or a mesh, in its own frame."""
    if self.type == BOX:
      return CORNERS * self.size
    mesh = self.mjm.geom_dataid[self.geom]
    start, count = self.mjm.mesh_vertadr[mesh], self.mjm.mesh_vertnum[mesh]
    return self.mjm.mesh_vert[start : start + count].astype(float)

  def vertices(self) -> np.ndarray:
    return self.pos + self.own_vertices() @ self.mat.T

  def seen_from(self, other: 'Shape') -> Self:
    """Returns this shape in the frame of another."""
    pos = (self.pos - other.pos) @ other.mat
    return dataclasses.replace(self, pos=pos, mat=other.mat.T @ self.mat)

  def reach(self, direction: np.ndarray) -> float:
    """Returns how far the shape extends along a unit direction."""
    own, size = direction @ self.mat, self.size
    if self.is_round:
      return (self.ends @ direction).max() + size[0]
    if self.type == ELLIPSOID:
      beyond = np.linalg.norm(own * size)
    elif self.type == CYLINDER:
      beyond = size[0] * np.hypot(*own[:2]) + size[1] * abs(own[2])
    else:
      beyond = (self.own_vertices() @ own).max()
    return self.pos @ direction + beyond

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
    corners = self.own_vertices()[self.mjm.mesh_polyvert[first]]
    return float(((own - corners) * normals).sum(axis=1).max(initial=-np.inf))

  def add_to(self, spec: mujoco.MjSpec, origin: np.ndarray) -> None:
    """Adds the shape to a spec whose origin is at the world point `origin`."""
    if self.type == MESH:
      add_mesh(spec, self.vertices() - origin)
      return
    quat = np.zeros(4)
    mujoco.mju_mat2Quat(quat, self.mat.ravel())
    pos = self.pos - origin
    spec.worldbody.add_geom(type=self.type, size=self.size, pos=pos, quat=quat)


def add_mesh(spec: mujoco.MjSpec, vertices: np.ndarray) -> None:
  name = str(len(spec.meshes))
  spec.add_mesh(name=name, uservert=vertices.ravel())
  spec.worldbody.add_geom(type=MESH, meshname=name)


def distances(spec: mujoco.MjSpec) -> Iterator[tuple[float, np.ndarray]]:
  """Yields each geom's signed distance to the last, and the nearest points."""
  spec.option.ccd_tolerance, spec.option.ccd_iterations = 1e-9, 200
  mjm = spec.compile()
  mjd = mujoco.MjData(mjm)
  mujoco.mj_kinematics(mjm, mjd)
  for geom in range(last := mjm.ngeom - 1):
    ends = np.zeros(6)
    dist = mujoco.mj_geomDistance(mjm, mjd, geom, last, _FAR, ends)
    yield dist, ends.reshape(2, 3)


def distance(first: Shape, second: Shape) -> float:
  """Returns the exact distance of two convex geoms; under 0 if they overlap."""
  spec = mujoco.MjSpec()
  for each in (first, second):
    each.add_to(spec, origin=second.pos)
  return next(distances(spec))[0]


def nearest_on(
  ends: np.ndarray, point: np.ndarray, guard: float = 0.0
) -> np.ndarray:
  """Returns a segment's nearest point; `guard` adds to its squared length."""
  along = ends[1] - ends[0]
  share = (point - ends[0]) @ along / (along @ along + guard or 1)
  return ends[0] + np.clip(share, 0, 1) * along


def unit(vector: np.ndarray) -> np.ndarray:
  return vector / (np.linalg.norm(vector) or 1)
