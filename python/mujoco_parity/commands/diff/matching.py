"""Finds each element's partner in another model: by name, or by structure."""

import collections
from collections.abc import Callable, Iterable, Sequence
import itertools
import re
from typing import Any

import mujoco
import numpy as np

from mujoco_parity.commands.diff import geometry
from mujoco_parity.commands.diff.geometry import Posed
from mujoco_parity.core import names

Pairs = dict[int, int]  # from an element of TRAINED to one of DEPLOYED

_OBJ, _TRN, _WRAP = mujoco.mjtObj, mujoco.mjtTrn, mujoco.mjtWrap
_KIND_OF = {int(obj): kind for kind, (obj, _) in names.KINDS.items()}
_KIND_OF[int(_OBJ.mjOBJ_XBODY)] = 'body'
_DRIVEN = {
  int(_TRN.mjTRN_JOINT): 'joint',
  int(_TRN.mjTRN_JOINTINPARENT): 'joint',
  int(_TRN.mjTRN_TENDON): 'tendon',
  int(_TRN.mjTRN_BODY): 'body',
}
_WRAPPED = {int(_WRAP.mjWRAP_JOINT): 'joint', int(_WRAP.mjWRAP_SITE): 'site'}
_COUNTS = {'joint': 'njnt', 'equality': 'neq', 'camera': 'ncam'}
_SPELLINGS: tuple[Callable[[str], str], ...] = (
  lambda name: name,
  lambda name: name.rpartition('/')[2],
  lambda name: re.sub(
    r'[\W_]|(joint|link)$', '', name.rpartition('/')[2].lower()
  ),
)
_MOST_COMPARISONS = 50_000  # of unnamed elements of one link, one by one


def count(mjm: mujoco.MjModel, kind: str) -> int:
  if kind == 'actuator':
    return len(mjm.actuator_trntype)
  return getattr(mjm, _COUNTS.get(kind, f'n{kind}'))


def given_name(mjm: mujoco.MjModel, kind: str, index: int) -> str:
  return mujoco.mj_id2name(mjm, names.KINDS[kind][0], index) or ''


def targets(
  mjm: mujoco.MjModel, kind: str, index: int
) -> list[tuple[str, int]]:
  """Returns what an actuator, a sensor, a tendon or an equality acts on."""
  if kind == 'actuator':
    driven = _DRIVEN.get(int(mjm.actuator_trntype[index]), 'site')
    found = [(driven, each) for each in mjm.actuator_trnid[index]]
  elif kind == 'sensor':
    found = [
      (_KIND_OF.get(int(types[index]), ''), ids[index])
      for types, ids in (
        (mjm.sensor_objtype, mjm.sensor_objid),
        (mjm.sensor_reftype, mjm.sensor_refid),
      )
    ]
  elif kind == 'tendon':
    path = range(mjm.tendon_adr[index], mjm.nwrap)[: mjm.tendon_num[index]]
    found = [
      (_WRAPPED.get(int(mjm.wrap_type[each]), 'geom'), mjm.wrap_objid[each])
      for each in path
    ]
  else:
    joined = {
      int(mujoco.mjtEq.mjEQ_JOINT): 'joint',
      int(mujoco.mjtEq.mjEQ_TENDON): 'tendon',
    }.get(int(mjm.eq_type[index]), _KIND_OF.get(mjm.eq_objtype[index], 'flex'))
    found = [(joined, ids[index]) for ids in (mjm.eq_obj1id, mjm.eq_obj2id)]
  return [(each, int(number)) for each, number in found if each and number >= 0]


def previous_joint(mjm: mujoco.MjModel, joint: int) -> int:
  """Returns the joint before this one on the way from the world, or -1."""
  dof = mjm.dof_parentid[mjm.jnt_dofadr[joint]]
  return int(mjm.dof_jntid[dof]) if dof >= 0 else -1


def _unlike(first: Sequence[Any], second: Sequence[Any]) -> float:
  """Counts the traits that differ, each by between a half and one."""
  total = 0.0
  for a, b in zip(first, second, strict=True):
    if np.shape(a) != np.shape(b):
      total += 1
    elif (gap := float(np.linalg.norm(np.subtract(a, b, dtype=float)))) > 1e-4:
      total += 0.5 + 0.5 * gap / (1 + gap)
  return total


class Matching:
  """The partners of the elements of two models.

  Attributes:
    trained: the first model, in its default configuration.
    deployed: the second, with each joint at its partner's value.
    pairs: by kind of element, the partner of each that has one.
  """

  def __init__(self, trained: mujoco.MjModel, deployed: mujoco.MjModel) -> None:
    self.trained = Posed(trained, trained.qpos0)
    self.deployed = Posed(deployed, deployed.qpos0)
    self.pairs = {kind: self._by_name(kind) for kind in names.KINDS}
    self.pairs['body'][0] = 0
    self._pair_joints()
    qpos = deployed.qpos0.copy()
    for ours, theirs in self.pairs['joint'].items():
      if is_scalar(trained, ours) and is_scalar(deployed, theirs):
        address = trained.jnt_qposadr[ours]
        qpos[deployed.jnt_qposadr[theirs]] = trained.qpos0[address]
    self.deployed = Posed(deployed, qpos)
    self._pair_bodies()
    for kind in ('geom', 'site', 'camera'):
      self._pair_within_links(kind)
    for kind in ('tendon', 'actuator', 'equality', 'sensor', 'flex'):
      self._pair_by_targets(kind)

  @property
  def sides(self) -> tuple[Posed, Posed]:
    return self.trained, self.deployed

  def alone(self, kind: str) -> tuple[list[int], list[int]]:
    """Returns the elements of each model that have no partner."""
    pairs = self.pairs[kind]
    ours, theirs = (range(count(side.mjm, kind)) for side in self.sides)
    return sorted({*ours} - {*pairs}), sorted({*theirs} - {*pairs.values()})

  def link_of(self, body: int) -> int | None:
    """Returns the link of DEPLOYED that stands for the link of a body."""
    partner = self.pairs['body'].get(int(self.trained.links[body]))
    return None if partner is None else int(self.deployed.links[partner])

  def acts_alike(self, kind: str, ours: int, theirs: int) -> bool:
    """Whether two elements act on elements that are partners."""
    wanted = [
      (each, self.pairs[each].get(index))
      for each, index in targets(self.trained.mjm, kind, ours)
    ]
    found = targets(self.deployed.mjm, kind, theirs)
    if kind == 'tendon' and all(each == 'joint' for each, _ in found):
      return set(wanted) == set(found)
    return wanted == found

  def _by_name(self, kind: str) -> Pairs:
    left = [
      {
        index: name
        for index in range(count(side.mjm, kind))
        if (name := given_name(side.mjm, kind, index))
      }
      for side in self.sides
    ]
    pairs: Pairs = {}

    def take(candidates: list[tuple[int, int]]) -> None:
      ours, theirs = (
        collections.Counter(each[side] for each in candidates)
        for side in (0, 1)
      )
      for a, b in candidates:
        if ours[a] == theirs[b] == 1:
          pairs[a] = b
          del left[0][a], left[1][b]

    for spelled in _SPELLINGS:
      known = collections.defaultdict(list)
      for index, name in left[1].items():
        known[spelled(name)].append(index)
      take(
        [(a, b) for a, name in left[0].items() for b in known[spelled(name)]]
      )
    # a prefix such as robot_, which counts only if most names have it
    for longer, shorter in ((0, 1), (1, 0)):
      known_names = {name: index for index, name in left[shorter].items()}
      by_prefix = collections.defaultdict(list)
      for index, name in left[longer].items():
        for cut in re.finditer(r'[\W_]', name):
          if (other := known_names.get(name[cut.end() :])) is not None:
            pair = (other, index) if longer else (index, other)
            by_prefix[name[: cut.end()]].append(pair)
      best = max(by_prefix.values(), key=len, default=[])
      if 2 * len(best) > len(pairs) + min(map(len, left)):
        take(best)
    return pairs

  def _take_nearest(
    self, kind: str, costs: Iterable[tuple[float, int, int]]
  ) -> None:
    pairs = self.pairs[kind]
    taken = set(pairs.values())
    for _, ours, theirs in sorted(costs):
      if ours not in pairs and theirs not in taken:
        pairs[ours] = theirs
        taken.add(theirs)

  def _pair_joints(self) -> None:
    """Pairs the joints that follow partners, from the world outwards."""
    joints, bodies = self.pairs['joint'], self.pairs['body']
    first, second = self.trained.mjm, self.deployed.mjm
    traits = [
      [_joint_traits(side, joint) for joint in range(side.mjm.njnt)]
      for side in self.sides
    ]

    def follows(ours: int, theirs: int) -> bool:
      before = previous_joint(first, ours)
      wanted = joints.get(before) if before >= 0 else -1
      return wanted == previous_joint(second, theirs)

    def cost(ours: int, theirs: int) -> float:
      named = bodies.get(first.jnt_bodyid[ours]) == second.jnt_bodyid[theirs]
      return _unlike(traits[0][ours], traits[1][theirs]) - 100 * named

    # where a joint is missing, those beyond it follow no partner
    def is_like(ours: int, theirs: int) -> bool:
      return cost(ours, theirs) < 1

    while True:
      known = len(joints)
      candidates = list(itertools.product(*self.alone('joint')))
      for allowed in (follows, is_like):
        if len(joints) == known:
          self._take_nearest(
            'joint', [(cost(*p), *p) for p in candidates if allowed(*p)]
          )
      if len(joints) == known:
        return

  def _pair_bodies(self) -> None:
    """Pairs moving bodies by their joints, and the others within their link."""
    first, second = self.trained.mjm, self.deployed.mjm
    named, bodies = self.pairs['body'], {0: 0}
    for ours, theirs in sorted(self.pairs['joint'].items()):
      bodies[int(first.jnt_bodyid[ours])] = int(second.jnt_bodyid[theirs])
    self.pairs['body'] = bodies
    for ours, theirs in named.items():
      is_free = ours not in bodies and theirs not in bodies.values()
      # a body may have lost its joint, or gained one
      if is_free:
        bodies[ours] = theirs
    self._pair_within_links('body')

  def _pair_within_links(self, kind: str) -> None:
    """Pairs elements of one link that have the same shape or the same place."""
    groups: list[dict[int | None, list[int]]] = []
    for side, alone in zip(self.sides, self.alone(kind), strict=True):
      owners = names.bodies(side.mjm, kind)
      assert owners is not None
      groups.append(collections.defaultdict(list))
      for index in alone:
        body = int(owners[index])
        is_ours = side is self.trained
        link = self.link_of(body) if is_ours else int(side.links[body])
        groups[-1][link].append(index)
    for link, ours in groups[0].items():
      theirs = groups[1].get(link, [])
      first = {i: _traits(self.trained, kind, i) for i in ours}
      second = {i: _traits(self.deployed, kind, i) for i in theirs}
      candidates: Iterable[tuple[int, int]] = itertools.product(ours, theirs)
      if len(ours) * len(theirs) > _MOST_COMPARISONS:  # the boxes of a terrain
        places = np.array([second[i][1] for i in theirs])
        candidates = [
          (i, theirs[np.abs(places - first[i][1]).sum(1).argmin()])
          for i in ours
        ]
      self._take_nearest(
        kind,
        [
          (_unlike(first[a], second[b]), a, b)
          for a, b in candidates
          if _unlike(first[a][:2], second[b][:2]) < 1
        ],
      )

  def _pair_by_targets(self, kind: str) -> None:
    def traits(side: Posed, index: int) -> list[Any]:
      fields = {
        'tendon': ('tendon_stiffness', 'tendon_range'),
        'actuator': ('actuator_gainprm', 'actuator_biasprm'),
        'equality': ('eq_type', 'eq_solref'),
        'sensor': ('sensor_type', 'sensor_intprm'),
        'flex': ('flex_dim', 'flex_vertnum'),
      }[kind]
      return [getattr(side.mjm, name)[index] for name in fields]

    costs = []
    for ours, theirs in itertools.product(*self.alone(kind)):
      first, second = traits(self.trained, ours), traits(self.deployed, theirs)
      if kind in ('sensor', 'equality') and first[0] != second[0]:
        continue
      if kind == 'flex' or self.acts_alike(kind, ours, theirs):
        costs.append((_unlike(first, second), ours, theirs))
    self._take_nearest(kind, costs)


def is_scalar(mjm: mujoco.MjModel, joint: int) -> bool:
  """Whether a joint is a hinge or a slide."""
  return int(mjm.jnt_type[joint]) >= int(mujoco.mjtJoint.mjJNT_SLIDE)


def is_free(mjm: mujoco.MjModel, joint: int) -> bool:
  return int(mjm.jnt_type[joint]) == int(mujoco.mjtJoint.mjJNT_FREE)


def _joint_traits(side: Posed, joint: int) -> list[Any]:
  mjm, mjd = side.mjm, side.mjd
  body, dof = mjm.jnt_bodyid[joint], mjm.jnt_dofadr[joint]
  centre = mjd.subtree_com[body]
  root = body
  while side.links[mjm.body_parentid[root]]:
    root = mjm.body_parentid[root]
  return [
    mjm.jnt_type[joint],
    mjd.xaxis[joint] if is_scalar(mjm, joint) else 0,
    centre,
    centre - mjd.subtree_com[root],
    0 if is_free(mjm, joint) else mjd.xanchor[joint],
    mjm.body_subtreemass[body],
    mjm.jnt_range[joint],
    [mjm.dof_damping[dof], mjm.dof_armature[dof], mjm.jnt_stiffness[joint]],
  ]


def _traits(side: Posed, kind: str, index: int) -> list[Any]:
  """Returns an element's shape, its place in its link, and what else tells."""
  mjm, mjd = side.mjm, side.mjd
  owners = names.bodies(mjm, kind)
  assert owners is not None
  link, origin = side.links[owners[index]], np.zeros(3)
  if link:
    joint = mjm.body_jntadr[link]
    origin = mjd.xanchor[joint]
    if is_free(mjm, joint):  # its anchor is wherever the model puts its frame
      origin = side.inertial(np.flatnonzero(side.links == link).tolist())[1]
  if kind == 'body':
    place = mjd.xipos[index] - origin
    return [mjm.body_mass[index], place, np.sort(mjm.body_inertia[index])]
  if kind == 'camera':
    return [0, mjm.cam_pos0[index]]
  frame = side.frame(kind, index)
  if kind == 'site':
    return [mjm.site_size[index], frame[:3, 3] - origin, frame[:3, :3]]
  collides = bool(mjm.geom_contype[index] or mjm.geom_conaffinity[index])
  return [
    np.append(side.size(index), mjm.geom_type[index]),
    frame[:3, 3] - origin,
    collides,
    collides,  # a visual copy of a geom is further from it than a changed one
    side.surface(index, geometry.pose(np.eye(3), -frame[:3, 3]))[:8],
    mjm.geom_friction[index],
  ]
