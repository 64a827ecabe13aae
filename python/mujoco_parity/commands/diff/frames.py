"""Lays one model's bodies over their partners, and carries states between them.

Two models of one robot need not put a body's frame in the same place. So each
body gets the rigid motion that brings most of its partner's parts onto its own.
If that is not its parent's motion, the body really is mounted differently.
"""

from collections.abc import Iterator, Mapping
import dataclasses
from typing import Self

import mujoco
import numpy as np

from mujoco_parity.commands.diff import geometry
from mujoco_parity.commands.diff import matching
from mujoco_parity.core import states as states_lib

# the turns that leave the axes of an inertia, or of a box, where they are
_FLIPS = [
  np.diag([*signs, 1.0])
  for signs in ((1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1))
]
_MOST_CANDIDATES = 6  # geoms or sites of one body that propose a motion


class Overlay:
  """Two matched models, laid over each other body by body.

  Attributes:
    match: the partners.
    near: the distance within which two points are the same.
    motions: for each body of TRAINED, the motion that takes the world of
      DEPLOYED to that of TRAINED, as far as this body goes.
  """

  def __init__(self, match: matching.Matching) -> None:
    self.match = match
    ours = match.trained
    reach = np.abs(ours.mjd.xipos).max() + ours.mjm.stat.meansize
    self.near = geometry.DIGITS * float(reach)
    self.motions = [np.eye(4)]
    for body in range(1, ours.mjm.nbody):
      self.motions.append(self._motion(body))

  def is_near(self, a: np.ndarray, b: np.ndarray) -> bool:
    return a.shape == b.shape and bool(np.abs(a - b).max() <= self.near)

  def same_frame(self, a: np.ndarray, b: np.ndarray) -> bool:
    return same_axes(a[:3, :3], b[:3, :3]) and self.is_near(a[:3, 3], b[:3, 3])

  def floats(self, body: int) -> bool:
    """Whether a body is free, so that its place in the file is only a start."""
    mjm = self.match.trained.mjm
    return bool(mjm.body_jntnum[body]) and matching.is_free(
      mjm, mjm.body_jntadr[body]
    )

  def joint_errors(self, joint: int, motion: np.ndarray) -> list[str]:
    """Returns which of jnt_axis and jnt_pos differ from the partner's."""
    ours, theirs = self.match.sides
    partner = self.match.pairs['joint'][joint]
    kind = int(ours.mjm.jnt_type[joint])
    if kind != theirs.mjm.jnt_type[partner] or matching.is_free(
      ours.mjm, joint
    ):
      return []
    axis = ours.mjd.xaxis[joint]
    other = motion[:3, :3] @ theirs.mjd.xaxis[partner]
    gap = geometry.moved(motion, theirs.mjd.xanchor[partner])
    gap -= ours.mjd.xanchor[joint]
    found = []
    if matching.is_scalar(ours.mjm, joint) and not same_axes(axis, other):
      found.append('jnt_axis')
    if kind == mujoco.mjtJoint.mjJNT_SLIDE:
      return found
    # any point of a hinge's line is its anchor, and two lines may cross
    lines = [axis, other] if kind == mujoco.mjtJoint.mjJNT_HINGE else [0 * axis]
    if not any(self.is_near(gap, (gap @ each) * each) for each in lines):
      found.append('jnt_pos')
    return found

  def inertial_errors(
    self, ours: list[int], theirs: list[int], motion: np.ndarray
  ) -> list[str]:
    """Returns which of the mass, its centre and the inertia differ."""
    mass, centre, inertia = self.match.trained.inertial(ours)
    other, middle, spread = self.match.deployed.inertial(theirs)
    found = [] if geometry.same(mass, other) else ['body_mass']
    if mass and other:
      if not self.is_near(centre, geometry.moved(motion, middle)):
        found.append('body_ipos')
      turned = motion[:3, :3] @ spread @ motion[:3, :3].T
      # MuJoCo finds the axes of an inertia by an iteration that stops early
      limit = 4 * geometry.DIGITS * np.abs(inertia).max() + 1e-12
      if np.abs(turned - inertia).max() > limit:
        found.append('body_inertia')
    return found

  def same_surface(self, geom: int, motion: np.ndarray) -> bool:
    ours, theirs = self.match.sides
    partner = self.match.pairs['geom'][geom]
    return self.is_near(
      ours.surface(geom, np.eye(4)), theirs.surface(partner, motion)
    )

  def _members(self, body: int) -> list[list[int]]:
    """Returns a body and its partner, each with those that have none in it."""
    pairs = self.match.pairs['body']
    found = []
    for side, first, paired in zip(
      self.match.sides,
      (body, pairs[body]),
      (set(pairs), set(pairs.values())),
      strict=True,
    ):
      members = [first]
      for each in np.flatnonzero(side.links == side.links[first]).tolist():
        if each not in paired and side.mjm.body_parentid[each] in members:
          members.append(each)
      found.append(members)
    return found

  def _motion(self, body: int) -> np.ndarray:
    ours, theirs = self.match.sides
    mjm, pairs = ours.mjm, self.match.pairs
    inherited = self.motions[mjm.body_parentid[body]]
    if body not in pairs['body']:
      return inherited
    members, partners = self._members(body)
    owned = {
      kind: [i for i in pairs[kind] if owners[i] in members]
      for kind, owners in (('geom', mjm.geom_bodyid), ('site', mjm.site_bodyid))
    }
    joints = [
      joint
      for joint in pairs['joint']
      if mjm.jnt_bodyid[joint] == body
      or mjm.body_parentid[mjm.jnt_bodyid[joint]] in members
    ]
    own_frame = ours.frame('body', body) @ np.linalg.inv(
      theirs.frame('body', pairs['body'][body])
    )

    def errors(motion: np.ndarray) -> int:
      sites = [
        self.same_frame(
          ours.frame('site', site),
          motion @ theirs.frame('site', pairs['site'][site]),
        )
        for site in owned['site']
      ]
      return (
        len(self.inertial_errors(members, partners, motion))
        + sum(len(self.joint_errors(joint, motion)) for joint in joints)
        + sum(not self.same_surface(geom, motion) for geom in owned['geom'])
        + sites.count(False)
      )

    def proposals() -> Iterator[np.ndarray]:
      yield own_frame
      landmarks = [('inertial', body, pairs['body'][body])] + [
        (kind, index, pairs[kind][index])
        for kind in owned
        for index in owned[kind][:_MOST_CANDIDATES]
      ]
      for kind, index, partner in landmarks:
        here, there = ours.frame(kind, index), theirs.frame(kind, partner)
        shift = here[:3, 3] - geometry.moved(inherited, there[:3, 3])
        yield geometry.pose(np.eye(3), shift) @ inherited
        yield from (here @ flip @ np.linalg.inv(there) for flip in _FLIPS)
      points = [
        (theirs.frame(kind, partner)[:3, 3], ours.frame(kind, index)[:3, 3])
        for kind, index, partner in landmarks
      ] + [
        (theirs.mjd.xanchor[pairs['joint'][joint]], ours.mjd.xanchor[joint])
        for joint in joints
        if not matching.is_free(mjm, joint)
      ]
      yield geometry.fitted(*map(np.array, zip(*points, strict=True)))

    # The fewest differences win, and a mounting that has moved is one of them.
    best, least = inherited, float(errors(inherited))
    price = 0.0 if self.floats(body) else 1.0
    for motion in proposals() if least else ():
      if least < price:
        break
      if not self.same_frame(motion, inherited):
        # a tie goes to the frame that both files give
        cost = errors(motion) + price - (0.5 if motion is own_frame else 0)
        if cost < least:
          best, least = motion, cost
    return best

  def carrier(self) -> 'Carrier':
    """Returns what takes states of DEPLOYED to TRAINED."""
    ours, theirs = self.match.sides
    pairs, joints = self.match.pairs, []
    for joint, partner in pairs['joint'].items():
      if ours.mjm.jnt_type[joint] == theirs.mjm.jnt_type[partner]:
        body = ours.mjm.jnt_bodyid[joint]
        other = theirs.frame('body', theirs.mjm.jnt_bodyid[partner])
        offset = np.linalg.inv(self.motions[body] @ other)
        joints.append((partner, joint, offset @ ours.frame('body', body)))
    columns = {}
    for part, kind in _COPIED.items():
      columns[part] = [
        each
        for index, partner in pairs[kind].items()
        for each in zip(
          _columns(theirs.mjm, part, partner),
          _columns(ours.mjm, part, index),
          strict=False,
        )
      ]
    return Carrier(theirs.mjm, ours.mjm, joints, columns)


def same_axes(a: np.ndarray, b: np.ndarray) -> bool:
  return bool(np.abs(a - b).max() <= 2 * geometry.DIGITS)


# the parts of a state that go over as they are, and whose they are
_COPIED = {
  'ctrl': 'actuator',
  'act': 'actuator',
  'mocap_pos': 'body',
  'mocap_quat': 'body',
  'xfrc_applied': 'body',
  'eq_active': 'equality',
}
_VELOCITIES = ('qvel', 'qacc_warmstart', 'qfrc_applied')


def controls(mjm: mujoco.MjModel, actuator: int) -> range:
  """Returns an actuator's entries of ctrl; newer MuJoCo allows several."""
  if not hasattr(mjm, 'actuator_ctrladr'):
    return range(actuator, actuator + 1)
  start = int(mjm.actuator_ctrladr[actuator])
  return range(start, start + mjm.actuator_ctrlnum[actuator])


def _columns(mjm: mujoco.MjModel, part: str, index: int) -> range:
  if part == 'ctrl':
    return controls(mjm, index)
  if part == 'act':
    start = mjm.actuator_actadr[index]
    return range(start, start + mjm.actuator_actnum[index])
  if part.startswith('mocap') and (index := mjm.body_mocapid[index]) < 0:
    return range(0)
  width = {'mocap_pos': 3, 'mocap_quat': 4, 'xfrc_applied': 6}.get(part, 1)
  return range(width * index, width * (index + 1))


@dataclasses.dataclass(frozen=True, eq=False)
class Carrier:
  """Takes states of one model to another.

  Attributes:
    source: the model that they come from.
    target: the one that they go to.
    joints: a joint of each, and the target's body's frame in the source's.
    columns: by part of the state, an entry of each.
  """

  source: mujoco.MjModel
  target: mujoco.MjModel
  joints: list[tuple[int, int, np.ndarray]]
  columns: Mapping[str, list[tuple[int, int]]]

  def reversed(self) -> Self:
    return type(self)(
      self.target,
      self.source,
      [(b, a, np.linalg.inv(offset)) for a, b, offset in self.joints],
      {k: [(b, a) for a, b in pairs] for k, pairs in self.columns.items()},
    )

  def __call__(
    self, parts: Mapping[str, np.ndarray], base: Mapping[str, np.ndarray]
  ) -> dict[str, np.ndarray]:
    """Returns the target's parts, for those of the source that are given.

    Args:
      parts: with a row a state. Velocities need qpos.
      base: the target's values where it has no partner; one row, or as many.
    """
    found = {
      name: np.zeros((len(rows), 1)) + base[name]
      for name, rows in parts.items()
      if name in base and name in ('time', 'qpos', *_VELOCITIES, *self.columns)
    }
    if 'time' in found:
      found['time'][:] = parts['time']
    for name, pairs in self.columns.items():
      if pairs and name in found:
        old, new = np.transpose(pairs)
        found[name][:, new] = parts[name][:, old]
    for old, new, offset in self.joints if 'qpos' in found else ():
      self._carry_joint(old, new, offset, parts, found)
    return found

  def _carry_joint(
    self,
    old: int,
    new: int,
    offset: np.ndarray,
    parts: Mapping[str, np.ndarray],
    found: dict[str, np.ndarray],
  ) -> None:
    source, target = self.source, self.target
    qpos = parts['qpos'][:, source.jnt_qposadr[old] :]
    out = found['qpos'][:, target.jnt_qposadr[new] :]
    rates = [
      (
        parts[name][:, source.jnt_dofadr[old] :],
        found[name][:, target.jnt_dofadr[new] :],
      )
      for name in _VELOCITIES
      if name in found
    ]
    if matching.is_scalar(source, old):
      for given, wanted in ((qpos, out), *rates):
        wanted[:, 0] = given[:, 0]
      return
    turn, arm = geometry.quaternion(offset), offset[:3, 3]
    if not matching.is_free(source, old):
      turned = geometry.product(qpos[:, :4], turn)
      out[:, :4] = geometry.product(geometry.conjugate(turn), turned)
      for given, wanted in rates:
        wanted[:, :3] = given[:, :3] @ offset[:3, :3]
      return
    quat = qpos[:, 3:7]
    out[:, :3] = qpos[:, :3] + geometry.rotated(quat, arm)
    out[:, 3:7] = geometry.product(quat, turn)
    for given, wanted in rates:
      swept = geometry.rotated(quat, np.cross(given[:, 3:6], arm))
      wanted[:, :3] = given[:, :3] + swept
      wanted[:, 3:6] = given[:, 3:6] @ offset[:3, :3]


def resting(mjm: mujoco.MjModel) -> dict[str, np.ndarray]:
  """Returns a model's first keyframe, or its default state, as one row."""
  mjd = mujoco.MjData(mjm)
  if mjm.nkey:
    mujoco.mj_resetDataKeyframe(mjm, mjd, 0)
  return {name: row[None] for name, row in states_lib.read(mjd).items()}
