"""The geometry of one geom in one pose, in float64."""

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
    half = self.axis * self.size[1] * (self.type == CAPSULE)
    return np.array([self.pos - half, self.pos + half])

  def own_vertices(self) -> np.ndarray:
    """Returns those of a box or a mesh, in its own frame."""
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
    """Returns the largest product of its points with a unit direction."""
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


def nearest_on(
  ends: np.ndarray, point: np.ndarray, guard: float = 0.0
) -> np.ndarray:
  """Returns a segment's nearest point; `guard` adds to its squared length."""
  along = ends[1] - ends[0]
  share = (point - ends[0]) @ along / (along @ along + guard or 1)
  return ends[0] + np.clip(share, 0, 1) * along


def unit(vector: np.ndarray) -> np.ndarray:
  return vector / (np.linalg.norm(vector) or 1)
