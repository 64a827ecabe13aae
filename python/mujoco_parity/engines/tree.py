"""The compiled model as other engines want it: a tree of one-joint links."""

import dataclasses

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import batch
from mujoco_parity.core import layouts

WORLD = -1


def pose(position: np.ndarray, quat: np.ndarray | None = None) -> np.ndarray:
  """Returns a 4 x 4 transform."""
  matrix = np.eye(4)
  matrix[:3, 3] = position
  if quat is not None:
    matrix[:3, :3] = layouts.matrices(quat[None]).reshape(3, 3)
  return matrix


@dataclasses.dataclass(frozen=True)
class Link:
  """A frame at a joint's anchor, with its body's axes."""

  parent: int
  placement: np.ndarray  # in the parent's frame, with the joint at qpos0
  joint: int | None  # None if it is fixed to its parent
  body: int | None  # None between two joints of one body


class Tree:
  """Links in the order of MuJoCo's joints, so that coordinates line up.

  Attributes:
    links: parents first.
    carrier: each body's link, or WORLD.
    offset: each body's pose in that link's frame.
  """

  def __init__(self, mjm: mujoco.MjModel) -> None:
    self.links: list[Link] = []
    self.carrier = np.full(mjm.nbody, WORLD)
    self.offset = np.tile(np.eye(4), (mjm.nbody, 1, 1))
    for body in range(1, mjm.nbody):
      parent = mjm.body_parentid[body]
      link = int(self.carrier[parent])
      at = self.offset[parent] @ pose(mjm.body_pos[body], mjm.body_quat[body])
      joints = np.flatnonzero(mjm.jnt_bodyid == body).tolist()
      for joint in joints:
        anchor = mjm.jnt_pos[joint]
        if mjm.jnt_type[joint] == mujoco.mjtJoint.mjJNT_FREE:
          at, anchor = np.eye(4), np.zeros(3)
        owner = body if joint == joints[-1] else None
        self.links.append(Link(link, at @ pose(anchor), joint, owner))
        link, at = len(self.links) - 1, pose(-anchor)
      if link != WORLD and not joints:
        self.links.append(Link(link, at, None, body))
        link, at = len(self.links) - 1, np.eye(4)
      self.carrier[body], self.offset[body] = link, at
    self._mjm = mjm

  def inertia(self, body: int) -> tuple[float, np.ndarray, np.ndarray]:
    """Returns a body's mass, its center and its inertia, in the link frame."""
    mjm = self._mjm
    frame = self.offset[body] @ pose(mjm.body_ipos[body], mjm.body_iquat[body])
    turn = frame[:3, :3]
    inertia = turn @ np.diag(mjm.body_inertia[body]) @ turn.T
    return float(mjm.body_mass[body]), frame[:3, 3], (inertia + inertia.T) / 2

  def poses(self, links: np.ndarray, still: batch.Batch) -> batch.Batch:
    """Returns xpos and xquat.

    Args:
      links: (states, links, 4, 4) poses in the world.
      still: MuJoCo's xpos and xquat, for bodies that no joint moves.
    """
    count, moves = len(links), (self.carrier != WORLD)[:, None]
    bodies = links[:, self.carrier] @ self.offset
    found = {
      'xpos': bodies[..., :3, 3],
      'xquat': layouts.quaternions(bodies[..., :3, :3].reshape(count, -1)),
    }
    shape = (count, len(moves), -1)
    return {
      name: np.where(
        moves, values.reshape(shape), still[name].reshape(shape)
      ).reshape(count, -1)
      for name, values in found.items()
    }


def refuse(engine: str, mjm: mujoco.MjModel, more: dict[str, object]) -> None:
  """Raises InconclusiveError for what a tree, or one engine, cannot hold."""
  roots = mjm.body_rootid[mjm.jnt_bodyid]
  features = {
    'flexes': mjm.nflex,
    'joints on a mocap body': mjm.body_mocapid[roots] >= 0,
    'tendon armature': mjm.tendon_armature,
    'actuator armature': getattr(mjm, 'actuator_armature', 0),
    **more,
  }
  if found := [k for k, v in features.items() if np.any(np.asarray(v))]:
    raise errors.InconclusiveError(
      f'the {engine} backend cannot be given {", ".join(found)}'
    )


def gravity(mjm: mujoco.MjModel) -> np.ndarray:
  """Returns the gravity, or zero if it is disabled."""
  return mjm.opt.gravity * enabled(mjm, 'GRAVITY')


def enabled(mjm: mujoco.MjModel, *flags: str) -> bool:
  """Whether none of these mjDSBL flags is set."""
  bits = (int(getattr(mujoco.mjtDisableBit, f'mjDSBL_{f}')) for f in flags)
  return not mjm.opt.disableflags & sum(bits)


def starts(mjm: mujoco.MjModel, kind: str) -> tuple[np.ndarray, np.ndarray]:
  """Returns where the joints of a mjJNT kind start in qpos and in qvel."""
  chosen = mjm.jnt_type == int(getattr(mujoco.mjtJoint, f'mjJNT_{kind}'))
  return mjm.jnt_qposadr[chosen], mjm.jnt_dofadr[chosen]


class Coordinates:
  """qpos as other engines hold it: zero at qpos0, and unit xyzw quaternions."""

  def __init__(self, mjm: mujoco.MjModel) -> None:
    first = np.concatenate([starts(mjm, 'FREE')[0] + 3, starts(mjm, 'BALL')[0]])
    self._quats = first[:, None] + np.arange(4)
    scalar = np.concatenate([starts(mjm, 'HINGE')[0], starts(mjm, 'SLIDE')[0]])
    self.zero = np.zeros(mjm.nq)
    self.zero[scalar] = mjm.qpos0[scalar]

  def theirs(self, qpos: np.ndarray) -> np.ndarray:
    q = qpos - self.zero
    quats = np.roll(q[:, self._quats], -1, axis=2)
    q[:, self._quats] = quats / np.linalg.norm(quats, axis=2, keepdims=True)
    return q

  def ours(self, q: np.ndarray) -> np.ndarray:
    qpos = q + self.zero
    qpos[:, self._quats] = np.roll(qpos[:, self._quats], 1, axis=2)
    return qpos
