"""Edits of the kinematic tree that leave what remains where it was."""

from collections.abc import Collection
from typing import NamedTuple

import mujoco
import numpy as np

from mujoco_parity.commands.reduce import keyframe
from mujoco_parity.commands.reduce import tree
from mujoco_parity.commands.reduce.tree import Node
from mujoco_parity.core import states as states_lib

_ZERO, _UPRIGHT = np.zeros(3), np.array([1.0, 0, 0, 0])


class _Pose(NamedTuple):
  """A rigid transform."""

  pos: np.ndarray = _ZERO
  quat: np.ndarray = _UPRIGHT

  @classmethod
  def of(cls, node: Node) -> '_Pose':
    pos = tree.numbers(node, 'pos', '0 0 0')
    return cls(pos, _unit(tree.numbers(node, 'quat', '1 0 0 0')))

  def put(self, node: Node) -> None:
    node.attrib |= {'pos': tree.text(self.pos), 'quat': tree.text(self.quat)}

  def matrix(self) -> np.ndarray:
    result = np.empty(9)
    mujoco.mju_quat2Mat(result, self.quat)
    return result.reshape(3, 3)

  def __matmul__(self, other: '_Pose') -> '_Pose':
    quat = np.empty(4)
    mujoco.mju_mulQuat(quat, self.quat, other.quat)
    return _Pose(self.pos + self.matrix() @ other.pos, quat)

  def inverse(self) -> '_Pose':
    return _Pose(-self.matrix().T @ self.pos, self.quat * [1, -1, -1, -1])


def _unit(vector: np.ndarray) -> np.ndarray:
  return vector / (np.linalg.norm(vector) or 1)


def _displacement(joint: Node) -> _Pose:
  """Returns how a hinge, slide or ball joint moves its body in the state."""
  qpos, axis = (
    tree.numbers(joint, '_qpos'),
    tree.numbers(joint, 'axis', '0 0 1'),
  )
  quat = _unit(qpos)
  if joint.get('type') != 'ball':
    amount = qpos[0] - tree.numbers(joint, 'ref', '0')[0]
    if joint.get('type') == 'slide':
      return _Pose(amount * _unit(axis))
    quat = np.array([np.cos(amount / 2), *np.sin(amount / 2) * _unit(axis)])
  anchor = tree.numbers(joint, 'pos', '0 0 0')
  return _Pose(anchor, quat) @ _Pose(-anchor)


def freeze(root: Node, joints: Collection[str]) -> None:
  """Removes joints, and fixes their bodies at the pose of the state."""
  for body in tree.of_kind(root, 'body'):
    earlier: list[Node] = []
    for joint in body.findall('joint'):
      if joint.get('_id') not in joints:
        earlier.append(joint)
      elif joint.get('type') == 'free':
        qpos = tree.numbers(joint, '_qpos')
        _Pose(qpos[:3], _unit(qpos[3:])).put(body)
      else:
        moved = _displacement(joint)
        (_Pose.of(body) @ moved).put(body)
        # the joints before it now act in the moved frame
        back = moved.inverse()
        for other in earlier:
          axis = back.matrix() @ tree.numbers(other, 'axis', '0 0 1')
          other.set('pos', tree.text((back @ _Pose.of(other)).pos))
          other.set('axis', tree.text(axis))
  tree.remove(root, joints)


def dissolve(root: Node, bodies: Collection[str]) -> None:
  """Merges bodies that have no joints into their parents."""
  for body in tree.of_kind(root, 'body'):
    if body.get('_id') not in bodies or body.find('joint') is not None:
      continue
    parent, pose = tree.parents(root)[body], _Pose.of(body)
    if '_mocap_pos' in body.attrib:
      quat = _unit(tree.numbers(body, '_mocap_quat'))
      pose = _Pose(tree.numbers(body, '_mocap_pos'), quat)
    moved = [child for child in body if child.tag != 'plugin']
    for child in moved:
      (pose @ _Pose.of(child)).put(child)
    if (inertial := body.find('inertial')) is not None:
      moved.remove(inertial)
      if (whole := parent.find('inertial')) is not None:
        _add_inertia(whole, inertial)
    at = list(parent).index(body)
    parent[at : at + 1] = moved
  tree.remove(root, ())


def _add_inertia(whole: Node, part: Node) -> None:
  masses = np.array([tree.numbers(n, 'mass')[0] for n in (whole, part)])
  if not masses[1]:
    return
  poses = [_Pose.of(whole), _Pose.of(part)]
  center = masses @ [pose.pos for pose in poses] / masses.sum()
  tensor = np.zeros((3, 3))
  for node, mass, pose in zip((whole, part), masses, poses, strict=True):
    arm, axes = pose.pos - center, pose.matrix()
    tensor += axes * tree.numbers(node, 'diaginertia') @ axes.T
    tensor += mass * (arm @ arm * np.eye(3) - np.outer(arm, arm))
  moments, axes = np.linalg.eigh(tensor)
  quat = np.empty(4)
  mujoco.mju_mat2Quat(quat, (axes * np.linalg.det(axes)).flatten())
  _Pose(center, quat).put(whole)
  whole.set('mass', tree.text(masses.sum()))
  whole.set('diaginertia', tree.text(moments.clip(0)))


def reroot(root: Node, bodies: Collection[str], free: bool) -> None:
  """Reattaches bodies to the world, at their poses in the state.

  Args:
    root: the model.
    bodies: the bodies to move, each with its subtree.
    free: whether each moving body trades its joints for a free joint at its
      present velocity. Otherwise it keeps them, as if its parent stood still.
  """
  mjm = mujoco.MjModel.from_xml_string(keyframe.render(root))
  mjd = states_lib.initial(mjm, 0).to_data(mjm)
  for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_comVel):
    stage(mjm, mjd)
  (world,) = root.findall('worldbody')
  order = tree.of_kind(root, 'body')
  lost = []
  for i, body in enumerate(order, 1):
    if body.get('_id') not in bodies:
      continue
    if parent := mjm.body_parentid[i]:
      (_Pose(mjd.xpos[parent], mjd.xquat[parent]) @ _Pose.of(body)).put(body)
      order[parent - 1].remove(body)
      world.append(body)
    joints = body.findall('joint')
    has_one = bool(joints) and joints[0].get('type') == 'free'
    if free and mjm.body_treeid[i] >= 0 and not has_one:
      lost += tree.ids(joints)
      _Pose(mjd.xpos[i], mjd.xquat[i]).put(body)
      body.insert(1, _free_joint(mjm, mjd, i))
  # keep the elements' order, which decides the order of a pair's geoms
  rank = {body: i for i, body in enumerate(order)}
  world[:] = sorted(world, key=lambda node: rank.get(node, -1))
  tree.remove(root, lost)


def _free_joint(mjm: mujoco.MjModel, mjd: mujoco.MjData, body: int) -> Node:
  twist = np.empty(6)
  mujoco.mj_objectVelocity(mjm, mjd, mujoco.mjtObj.mjOBJ_XBODY, body, twist, 0)
  spin = mjd.xmat[body].reshape(3, 3).T @ twist[:3]
  name = f'{mjm.body(body).name}_free'
  joint = Node('joint', name=name, type='free')
  joint.attrib |= {
    '_id': tree.key('joint', name),
    '_kind': 'joint',
    '_qpos': tree.text(np.r_[mjd.xpos[body], mjd.xquat[body]].astype('f')),
    '_qvel': tree.text(np.r_[twist[3:], spin].astype('f')),
    '_qacc_warmstart': '0 0 0 0 0 0',
    '_qfrc_applied': '0 0 0 0 0 0',
  }
  return joint


def contacts(mjm: mujoco.MjModel) -> np.ndarray:
  """Returns the two geoms of each contact in a rendered model's state."""
  mjd = states_lib.initial(mjm, 0).to_data(mjm)
  mujoco.mj_fwdPosition(mjm, mjd)
  return mjd.contact.geom.copy()
