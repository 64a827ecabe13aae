"""Poses from the model's numbers, and all else by differentiating them.

No recursion of MuJoCo's is repeated here but that of the poses. A velocity is
the finite difference of a pose, M is the kinetic energy of those velocities,
and the bias force is the rate of change of momentum.
"""

from collections.abc import Mapping
import functools
from typing import NamedTuple

import mujoco
import numpy as np

from mujoco_parity.core import layouts

FREE, BALL, SLIDE, HINGE = (
  int(getattr(mujoco.mjtJoint, f'mjJNT_{name}'))
  for name in ('FREE', 'BALL', 'SLIDE', 'HINGE')
)
# In metres or radians, the steps of a first and a second difference. They leave
# errors of about 1e-10 and 1e-7.
_STEP, _CURVE_STEP = 1e-5, 3e-4
_IDENTITY = np.array([1.0, 0, 0, 0])


def unit(vectors: np.ndarray) -> np.ndarray:
  size = np.linalg.norm(vectors, axis=-1, keepdims=True)
  return vectors / np.where(size > 0, size, 1)


def matrix(quats: np.ndarray) -> np.ndarray:
  flat = layouts.matrices(quats.reshape(1, -1))
  return flat.reshape(*quats.shape[:-1], 3, 3)


def inverse(quats: np.ndarray) -> np.ndarray:
  return quats * (1, -1, -1, -1)


def turned(mats: np.ndarray, vectors: np.ndarray) -> np.ndarray:
  return np.einsum('...ij,...j->...i', mats, vectors)


def quaternion(turns: np.ndarray) -> np.ndarray:
  """Converts rotation vectors to quaternions."""
  half = np.linalg.norm(turns, axis=-1, keepdims=True) / 2
  return np.concatenate([np.cos(half), np.sin(half) * unit(turns)], axis=-1)


def rotation_vector(quats: np.ndarray) -> np.ndarray:
  """Undoes `quaternion`; the turn is at most half a circle."""
  quats = np.where(quats[..., :1] < 0, -quats, quats)
  sine = np.linalg.norm(quats[..., 1:], axis=-1, keepdims=True)
  return 2 * np.arctan2(sine, quats[..., :1]) * unit(quats[..., 1:])


def advanced(
  mjm: mujoco.MjModel, qpos: np.ndarray, moves: np.ndarray
) -> np.ndarray:
  """Returns qpos after each row of `moves`, which are along the dofs."""
  result = np.tile(qpos, (len(moves), 1))
  for kind, at, dof in zip(
    mjm.jnt_type, mjm.jnt_qposadr, mjm.jnt_dofadr, strict=True
  ):
    plain = {FREE: 3, BALL: 0}.get(kind, 1)
    result[:, at : at + plain] += moves[:, dof : dof + plain]
    if kind in (FREE, BALL):
      turn = quaternion(moves[:, dof + plain : dof + plain + 3])
      quat = slice(at + plain, at + plain + 4)
      result[:, quat] = layouts.product(unit(qpos[quat]), turn)
  return result


class Frames(NamedTuple):
  """Frames in several configurations: (configurations, frames, 3 or 4)."""

  pos: np.ndarray
  quat: np.ndarray

  @property
  def mat(self) -> np.ndarray:
    return matrix(self.quat)

  def take(self, frames: np.ndarray | int) -> 'Frames':
    return Frames(self.pos[:, frames], self.quat[:, frames])

  def carrying(self, pos: np.ndarray, quat: np.ndarray = _IDENTITY) -> 'Frames':
    """Returns the frames that are fixed in these at a position and a turn."""
    moved = self.pos + turned(self.mat, pos)
    return Frames(moved, layouts.product(self.quat, quat))


class Poses:
  """The model in several configurations, the first axis of every array.

  Attributes:
    bodies: the bodies' frames.
    anchors: the joints' anchors.
    axes: the joints' axes.
  """

  def __init__(
    self,
    mjm: mujoco.MjModel,
    state: Mapping[str, np.ndarray],
    moves: np.ndarray,
  ) -> None:
    """Takes, in `moves`, how far each configuration is from the state's."""
    self._mjm, count = mjm, len(moves)
    self.qpos = advanced(mjm, state['qpos'], moves)
    self.anchors, self.axes = np.zeros((2, count, mjm.njnt, 3))
    self.bodies = Frames(
      np.zeros((count, mjm.nbody, 3)), np.tile(_IDENTITY, (count, mjm.nbody, 1))
    )
    for body in range(1, mjm.nbody):
      pos, quat = mjm.body_pos[body], mjm.body_quat[body]
      if (mocap := mjm.body_mocapid[body]) >= 0:
        pos = state['mocap_pos'].reshape(-1, 3)[mocap]
        quat = unit(state['mocap_quat'].reshape(-1, 4)[mocap])
      frame = self.bodies.take(mjm.body_parentid[body]).carrying(pos, quat)
      for joint in mjm.body_jntadr[body] + np.arange(mjm.body_jntnum[body]):
        frame = self._through(joint, frame)
      self.bodies.pos[:, body] = frame.pos
      self.bodies.quat[:, body] = unit(frame.quat)

  def _through(self, joint: int, frame: Frames) -> Frames:
    """Returns a frame after a joint has moved it."""
    mjm = self._mjm
    kind, at = mjm.jnt_type[joint], mjm.jnt_qposadr[joint]
    own = self.qpos[:, at:]
    if kind == FREE:
      self.anchors[:, joint] = own[:, :3]
      self.axes[:, joint] = mjm.jnt_axis[joint]
      return Frames(own[:, :3], own[:, 3:7])
    mat, travel = frame.mat, own[:, :1] - mjm.qpos0[at]
    anchor = self.anchors[:, joint] = frame.pos + mat @ mjm.jnt_pos[joint]
    axis = self.axes[:, joint] = mat @ mjm.jnt_axis[joint]
    if kind == SLIDE:
      return Frames(frame.pos + travel * axis, frame.quat)
    turn = own[:, :4]
    if kind == HINGE:
      turn = quaternion(travel * mjm.jnt_axis[joint])
    turned_there = Frames(anchor, layouts.product(frame.quat, turn))
    return turned_there.carrying(-mjm.jnt_pos[joint])

  def of(self, prefix: str) -> Frames:
    """Returns the frames of every `geom`, `site` or `cam`."""
    body, pos, quat = (
      getattr(self._mjm, f'{prefix}_{name}')
      for name in ('bodyid', 'pos', 'quat')
    )
    return self.bodies.take(body).carrying(pos, quat)

  @functools.cached_property
  def inertial(self) -> Frames:
    return self.bodies.carrying(self._mjm.body_ipos, self._mjm.body_iquat)


def _axial(rates: np.ndarray, mats: np.ndarray) -> np.ndarray:
  """Returns the angular rates of rotations, from those of their entries."""
  return np.cross(mats, rates, axis=-2).sum(axis=-1) / 2


class Motion(Poses):
  """A state, and the configurations around it that give derivatives.

  The methods take any function of the poses, as an array over those
  configurations. The state's own value is the first.
  """

  def __init__(
    self, mjm: mujoco.MjModel, state: Mapping[str, np.ndarray]
  ) -> None:
    self._state, self._qvel = state, state['qvel']
    self._time = _CURVE_STEP / (np.abs(self._qvel).max() or 1)
    along, across = self._time * self._qvel, _STEP * np.eye(mjm.nv)
    moves = np.vstack([0 * along, along, -along, across, -across])
    super().__init__(mjm, state, moves)

  def slopes(self, values: np.ndarray) -> np.ndarray:
    """Returns the derivative along each dof, on the first axis."""
    ahead, behind = np.split(values[3:], 2)
    return (ahead - behind) / (2 * _STEP)

  def rate(self, values: np.ndarray) -> np.ndarray:
    return np.tensordot(self._qvel, self.slopes(values), 1)

  def curve(self, values: np.ndarray) -> np.ndarray:
    """Returns the second derivative in time, while qvel stays as it is."""
    return (values[1] - 2 * values[0] + values[2]) / self._time**2

  def turn_slopes(self, mats: np.ndarray) -> np.ndarray:
    return _axial(self.slopes(mats), mats[0])

  def turn_rate(self, mats: np.ndarray) -> np.ndarray:
    return _axial(self.rate(mats), mats[0])

  def turn_curve(self, mats: np.ndarray) -> np.ndarray:
    return _axial(self.curve(mats), mats[0])

  @functools.cached_property
  def inertias(self) -> np.ndarray:
    """Each body's inertia about its center of mass, in the world's axes."""
    mats = matrix(self.inertial.quat[0])
    return np.einsum('bik,bk,bjk->bij', mats, self._mjm.body_inertia, mats)

  @functools.cached_property
  def jacobians(self) -> np.ndarray:
    """(dofs, bodies, 6): the velocity of each center of mass, then the spin."""
    frames = self.inertial
    return np.dstack([self.slopes(frames.pos), self.turn_slopes(frames.mat)])

  def on_dofs(self, wrenches: np.ndarray) -> np.ndarray:
    """Returns the joint forces of a force and a torque on each body."""
    return np.einsum('dbi,...bi->...d', self.jacobians, wrenches)

  def momenta(self, velocities: np.ndarray) -> np.ndarray:
    """Returns the bodies' momenta, for velocities laid out as `jacobians`."""
    linear = self._mjm.body_mass[:, None] * velocities[..., :3]
    angular = turned(self.inertias, velocities[..., 3:])
    return np.concatenate([linear, angular], axis=-1)

  @functools.cached_property
  def velocities(self) -> np.ndarray:
    return np.tensordot(self._qvel, self.jacobians, 1)

  def accelerations(
    self, qacc: np.ndarray, qvel: np.ndarray | None = None
  ) -> np.ndarray:
    """Returns the rates of `velocities`; `qvel` may have several rows."""
    qvel = self._qvel if qvel is None else qvel
    time = _CURVE_STEP / (np.abs(qvel).max() or 1)
    moves = time * np.atleast_2d(qvel)
    frames = Poses(self._mjm, self._state, np.vstack([moves, -moves])).inertial
    pos, mat = self.inertial.pos[0], matrix(self.inertial.quat[0])
    linear = np.add(*np.split(frames.pos, 2)) - 2 * pos
    angular = _axial(np.add(*np.split(frames.mat, 2)) - 2 * mat, mat)
    curves = np.dstack([linear, angular]).reshape(*qvel.shape[:-1], -1, 6)
    return curves / time**2 + np.tensordot(qacc, self.jacobians, 1)

  def momentum_rates(
    self, qacc: np.ndarray, qvel: np.ndarray | None = None
  ) -> np.ndarray:
    """Returns the force and the torque that each body needs for a qacc."""
    qvel = self._qvel if qvel is None else qvel
    rates = self.momenta(self.accelerations(qacc, qvel))
    spin = np.tensordot(qvel, self.jacobians[..., 3:], 1)
    rates[..., 3:] += np.cross(spin, turned(self.inertias, spin))
    return rates

  @functools.cached_property
  def subtrees(self) -> np.ndarray:
    """(bodies, bodies): whether the second is the first or hangs from it."""
    below = np.eye(self._mjm.nbody, dtype=bool)
    for body in range(self._mjm.nbody - 1, 0, -1):
      below[self._mjm.body_parentid[body]] |= below[body]
    return below

  @functools.cached_property
  def centers(self) -> np.ndarray:
    """Each subtree's center of mass, in every configuration."""
    masses = self.subtrees * self._mjm.body_mass
    totals = masses.sum(axis=1, keepdims=True)
    shares = np.where(
      totals > 0, masses / np.fmax(totals, 1e-300), np.eye(len(masses))
    )
    return shares @ self.inertial.pos
