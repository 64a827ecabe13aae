"""Poses and shapes, in terms that do not depend on a choice of frames."""

import functools

import mujoco
import numpy as np

_GEOM = mujoco.mjtGeom
_MESHES = int(_GEOM.mjGEOM_MESH), int(_GEOM.mjGEOM_SDF)
_MOST_VISUAL_VERTICES = 200
_CONJUGATE = np.array([1, -1, -1, -1])
# A model that was saved as text has six digits, and their errors add up along
# a chain of bodies. Two values within this share of their size are the same.
DIGITS = 3e-5


def unit(vectors: np.ndarray) -> np.ndarray:
  norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
  return vectors / np.maximum(norms, 1e-300)


_DIRECTIONS = unit(np.random.default_rng(0).standard_normal((256, 3)))


def pose(matrix: np.ndarray, position: np.ndarray) -> np.ndarray:
  """Returns a frame as a 4 by 4 matrix."""
  found = np.eye(4)
  found[:3, :3], found[:3, 3] = np.reshape(matrix, (3, 3)), position
  return found


def moved(frame: np.ndarray, point: np.ndarray) -> np.ndarray:
  return frame[:3, :3] @ point + frame[:3, 3]


def quaternion(matrix: np.ndarray) -> np.ndarray:
  found = np.zeros(4)
  mujoco.mju_mat2Quat(found, np.ascontiguousarray(matrix[:3, :3]).ravel())
  return found


def conjugate(quat: np.ndarray) -> np.ndarray:
  return quat * _CONJUGATE


def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
  """Multiplies quaternions, which are along the last axis."""
  (s, u), (t, v) = (a[..., :1], a[..., 1:]), (b[..., :1], b[..., 1:])
  scalar = s * t - (u * v).sum(-1, keepdims=True)
  return np.concatenate([scalar, s * v + t * u + np.cross(u, v)], -1)


def rotated(quat: np.ndarray, vector: np.ndarray) -> np.ndarray:
  twice = 2 * np.cross(quat[..., 1:], vector)
  return vector + quat[..., :1] * twice + np.cross(quat[..., 1:], twice)


def matrices(quats: np.ndarray) -> np.ndarray:
  """Returns a rotation matrix for each row."""
  return rotated(unit(quats)[:, None], np.eye(3)).swapaxes(1, 2)


def angle(frame: np.ndarray) -> float:
  """Returns how far a frame is turned, in radians."""
  quat = quaternion(frame)
  return float(2 * np.arctan2(np.linalg.norm(quat[1:]), abs(quat[0])))


def fitted(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
  """Returns the rigid motion that takes some points nearest to others."""
  source, target = sources.mean(0), targets.mean(0)
  u, _, vt = np.linalg.svd((targets - target).T @ (sources - source))
  matrix = u @ np.diag([1, 1, np.linalg.det(u @ vt)]) @ vt
  return pose(matrix, target - matrix @ source)


class Posed:
  """A model in one configuration, with all of its parts in the world's frame.

  Attributes:
    mjm: the model.
    mjd: has its kinematics.
    links: for each body, the first of those that move rigidly with it.
  """

  def __init__(self, mjm: mujoco.MjModel, qpos: np.ndarray) -> None:
    self.mjm, self.mjd = mjm, mujoco.MjData(mjm)
    self.mjd.qpos[:] = qpos
    mujoco.mj_kinematics(mjm, self.mjd)
    mujoco.mj_comPos(mjm, self.mjd)
    self.links = np.arange(mjm.nbody)
    for body in range(1, mjm.nbody):
      if not mjm.body_jntnum[body]:
        self.links[body] = self.links[mjm.body_parentid[body]]
    self._hull = functools.cache(self._hull_of)

  def frame(self, kind: str, index: int) -> np.ndarray:
    """Returns the pose of a body, an inertial frame, a geom or a site."""
    prefix = {'body': 'x', 'inertial': 'xi'}.get(kind, f'{kind}_x')
    matrices, positions = (
      getattr(self.mjd, prefix + part) for part in ('mat', 'pos')
    )
    return pose(matrices[index], positions[index])

  def inertial(self, bodies: list[int]) -> tuple[float, np.ndarray, np.ndarray]:
    """Returns the mass of some bodies, its centre, and the inertia about it."""
    masses, centres = self.mjm.body_mass[bodies], self.mjd.xipos[bodies]
    mass = float(masses.sum())
    centre = masses @ centres / mass if mass else np.zeros(3)
    inertia = np.zeros((3, 3))
    for body, each, arm in zip(bodies, masses, centres - centre, strict=True):
      axes = self.mjd.ximat[body].reshape(3, 3)
      inertia += axes * self.mjm.body_inertia[body] @ axes.T
      inertia += each * (arm @ arm * np.eye(3) - np.outer(arm, arm))
    return mass, centre, inertia

  def _hull_of(self, mesh: int) -> np.ndarray:
    mjm = self.mjm
    start = mjm.mesh_vertadr[mesh]
    vertices = mjm.mesh_vert[start : start + mjm.mesh_vertnum[mesh]]
    if (graph := mjm.mesh_graphadr[mesh]) >= 0:
      count = mjm.mesh_graph[graph]
      vertices = vertices[mjm.mesh_graph[graph + 2 + count :][:count]]
    else:  # nothing collides with it, so a sample tells it from others
      vertices = vertices[:: 1 + len(vertices) // _MOST_VISUAL_VERTICES]
    return vertices.astype(float)

  def size(self, geom: int) -> np.ndarray:
    """Returns the numbers that give a geom's size, whichever way it lies."""
    mjm, kind = self.mjm, int(self.mjm.geom_type[geom])
    size = mjm.geom_size[geom]
    if kind == _GEOM.mjGEOM_PLANE:
      return np.zeros(0)  # it collides without end
    if kind == _GEOM.mjGEOM_HFIELD:
      field = mjm.hfield(mjm.geom_dataid[geom])
      return np.concatenate([field.size, field.data.ravel()])
    if kind == _GEOM.mjGEOM_SPHERE:
      return size[:1]
    if kind in (int(_GEOM.mjGEOM_CAPSULE), int(_GEOM.mjGEOM_CYLINDER)):
      return size[:2]
    if kind in _MESHES:
      # the axes of a mesh are those of its inertia, which symmetry leaves open
      radii = np.linalg.norm(self._hull(int(mjm.geom_dataid[geom])), axis=1)
      return np.array([radii.max()])
    return np.sort(size)

  def surface(self, geom: int, motion: np.ndarray) -> np.ndarray:
    """Returns lengths that fix where a geom is, after a rigid motion.

    For a convex shape they are how far it reaches in many directions, and so
    they are the same however its own frame was chosen.
    """
    frame = motion @ self.frame('geom', geom)
    axes, centre = frame[:3, :3], frame[:3, 3]
    kind, size = int(self.mjm.geom_type[geom]), self.mjm.geom_size[geom]
    local = _DIRECTIONS @ axes
    if kind == _GEOM.mjGEOM_PLANE:
      return np.append(axes[:, 2], axes[:, 2] @ centre)
    if kind == _GEOM.mjGEOM_HFIELD:
      return np.append(frame, self.size(geom))
    if kind in _MESHES:
      reach = (local @ self._hull(int(self.mjm.geom_dataid[geom])).T).max(1)
    elif kind == _GEOM.mjGEOM_BOX:
      reach = np.abs(local) @ size
    elif kind == _GEOM.mjGEOM_ELLIPSOID:
      reach = np.linalg.norm(local * size, axis=1)
    elif kind == _GEOM.mjGEOM_CYLINDER:
      reach = size[0] * np.hypot(*local.T[:2]) + size[1] * np.abs(local[:, 2])
    elif kind == _GEOM.mjGEOM_CAPSULE:
      reach = size[0] + size[1] * np.abs(local[:, 2])
    else:
      reach = size[0]
    return _DIRECTIONS @ centre + reach


def same(a: object, b: object, floor: float = 1e-12) -> bool:
  """Whether two values agree in the digits that a model file keeps."""
  first, second = np.asarray(a, float), np.asarray(b, float)
  return first.shape == second.shape and bool(
    (first == second).all() or np.allclose(first, second, DIGITS, floor, True)
  )
