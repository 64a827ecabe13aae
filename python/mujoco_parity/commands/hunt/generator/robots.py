"""Real robots, as skeletons to which the generator adds its features."""

from collections.abc import Sequence
import itertools
import pathlib

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.commands.hunt.generator import scene as scene_lib
from mujoco_parity.commands.hunt.generator.scene import child
from mujoco_parity.commands.hunt.generator.scene import Node
from mujoco_parity.commands.reduce import assets
from mujoco_parity.commands.reduce import flatten
from mujoco_parity.commands.reduce import keyframe
from mujoco_parity.commands.reduce import tree
from mujoco_parity.commands.reduce import values
from mujoco_parity.core import states as states_lib
from mujoco_parity.io import models
from mujoco_parity.tasks import loading

_LINKS = 4  # as many as the generated arm has
_FIRST_NUMBER = 1001  # of added elements, which keeps their names apart


def snapshot(source: str, device: str | None) -> str:
  """Returns a model or a task as one MJCF, with its first pose as a keyframe.

  Meshes that are only drawn are left out, and the others become their hulls.

  Args:
    source: a model's file, or a task.
    device: where to build a task.

  Raises:
    InputError: if it does not load, or has no joints.
  """
  is_task = loading.is_task(source)
  given = loading.load(source, None, device) if is_task else source
  mjm = models.load(given)
  if not mjm.nv:
    raise errors.InputError(f'the robot {source} has no joints')
  root = flatten.flatten(given, mjm).root
  keyframe.attach(root, mjm, states_lib.initial(mjm, 0 if mjm.nkey else None))
  keyframe.drop_extras(root)
  named = set().union(*(tree.needs(n) for n in root.iter() if n.tag != 'body'))
  meshes = (g for g in tree.of_kind(root, 'geom') if g.get('type') == 'mesh')
  tree.remove(root, {*tree.ids(g for g in meshes if not _collides(g))} - named)
  for mesh in tree.of_kind(root, 'mesh'):
    if '_hull' in mesh.attrib:
      assets.to_hull(root, mesh.attrib['_id'])
  values.tidy(root)
  return keyframe.render(root)


def _collides(geom: Node) -> bool:
  return (geom.get('contype'), geom.get('conaffinity')) != ('0', '0')


class Scene(scene_lib.Scene):
  """A robot, some of whose bodies take the roles of the generated skeleton's.

  No joint is added, so the backend runs the kernels of the robot's own size.
  """

  def __init__(self, rng: np.random.Generator, path: str) -> None:
    self.rng = rng
    self.root = tree.parse(pathlib.Path(path).read_text('utf-8'))
    self._numbers = itertools.count(_FIRST_NUMBER)
    key = _part(self.root, 'keyframe')
    self.root.remove(key)
    self.home = {n: tree.numbers(key[0], n) for n in ('qpos', 'ctrl')}
    self.option = _part(self.root, 'option')
    self.flag = _part(self.option, 'flag')
    self.sections = {tag: _part(self.root, tag) for tag in scene_lib.SECTIONS}
    self.world = self.sections['worldbody']
    for joint in self.world.iter('joint'):
      joint.attrib.setdefault('type', 'hinge')
    self.ground = self._ground()
    self._add_anchors()
    self._cast([b for b in self.world.iter('body') if b.findall('joint')])
    self.targets = []
    if self.joints('hinge', 'slide'):
      self.fixed_tendon()
    self.spatial_tendon(self.sites(self.mocap, self.links[-1]))

  def _ground(self) -> Node:
    """Returns the robot's own plane, or else a new one just below it."""
    planes = (g for g in self.world.iter('geom') if g.get('type') == 'plane')
    if (own := next(planes, None)) is not None:
      return own
    mjm = mujoco.MjModel.from_xml_string(self.text())
    mjd = mujoco.MjData(mjm)
    if self.home['qpos'].size:
      mjd.qpos = self.home['qpos']
    mujoco.mj_kinematics(mjm, mjd)
    lowest = (mjd.geom_xpos[:, 2] - mjm.geom_rbound).min(initial=0)
    return self.add(
      self.world, 'geom', type='plane', size=[3, 3, 0.1], pos=[0, 0, lowest]
    )

  def _cast(self, bodies: Sequence[Node]) -> None:
    """Gives each role to a body, at random."""

    def some(items: Sequence[Node], count: int) -> list[Node]:
      # a small robot's bodies take several roles
      mixed = itertools.cycle(self.several(items, count))
      return list(itertools.islice(mixed, count))

    solid = [b for b in bodies if any(map(_collides, b.findall('geom')))]
    self.links = some(bodies, _LINKS)
    self.floating, self.loose = some(solid or bodies, 2)
    for body in self.moving():
      self.site(body)
    colliding = [g for b in bodies for g in b.findall('geom') if _collides(g)]
    self.colliders = self.several(colliding, len(colliding))

  def moving(self) -> list[Node]:
    return list(dict.fromkeys([*self.links, self.floating, self.loose]))


def _part(parent: Node, tag: str) -> Node:
  found = parent.find(tag)
  return child(parent, tag) if found is None else found
