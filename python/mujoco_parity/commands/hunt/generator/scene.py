"""The MJCF of a generated model, and the skeleton that every one starts from.

A backend compiles kernels for each shape of model, so the skeleton always has
the same three trees, of 6, 7 and 6 dofs: an arm, a floating body with a flap,
and a loose body that falls on it. Their layout and numbers are random.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
import dataclasses
import itertools
from typing import Any, TypeAlias, TypeVar
from xml.etree import ElementTree

import mujoco
import numpy as np

Node: TypeAlias = ElementTree.Element
Edit: TypeAlias = Callable[['Scene'], object]
_Item = TypeVar('_Item')

DOFS = 19
# Bits of contype. They are set so that a model has at most three types of geom
# pair, whatever its two geom types are.
GROUND, FIRST = 1, 2

SECTIONS = 'asset worldbody contact tendon equality actuator sensor'.split()
_LARGE_SHARE = 0.7


@dataclasses.dataclass(frozen=True)
class Group:
  """Features of one kind.

  Attributes:
    name: what their names start with.
    edits: the edit that puts each feature into a scene, by the rest of the
      feature's name.
    chance: the probability that a model has any of them.
    count: how many of them it then has.
    costly: whether they need other kernels, so that a family of models shares
      them.
  """

  name: str
  edits: Mapping[str, Edit]
  chance: float = 1.0
  count: int = 1
  costly: bool = False


def _text(value: Any) -> str:
  if isinstance(value, str):
    return value
  return ' '.join(f'{number:.5g}' for number in np.ravel(value))


def put(node: Node, **attributes: Any) -> None:
  node.attrib.update({name: _text(v) for name, v in attributes.items()})


def child(parent: Node, tag: str, /, **attributes: Any) -> Node:
  node = ElementTree.SubElement(parent, tag)
  put(node, **attributes)
  return node


class Scene:
  """A model that is being written.

  Attributes:
    rng: the source of its random numbers; each feature is given its own.
    links: the bodies of the arm.
    floating: a free body with a child.
    loose: a free body that takes its inertia from its geom.
    colliders: the geoms that collide, but for the ground.
    targets: the attributes of each transmission that actuators are to use.
    home: the leading numbers of the first qpos and ctrl, if not the defaults.
  """

  def __init__(self, rng: np.random.Generator) -> None:
    self.rng = rng
    self.root = Node('mujoco')
    self._numbers = itertools.count(1)
    self.home: dict[str, np.ndarray] = {}
    child(self.root, 'compiler', angle='radian')
    self.option = child(self.root, 'option', timestep=self.pick([0.002, 0.004]))
    self.flag = child(self.option, 'flag')
    self.sections = {tag: child(self.root, tag) for tag in SECTIONS}
    self.world = self.sections['worldbody']
    self.ground = self.add(
      self.world, 'geom', type='plane', size=[3, 3, 0.1], conaffinity=0
    )
    self._add_anchors()
    self.links = self._arm()
    self.floating = self.body(self.world, ['free'], [0, 0, 0.12])
    self.body(self.floating, ['hinge'], self.direction() * 0.1)
    place = [0, 0, 0.33] + self.vector(0.02)
    self.loose = self.add(self.world, 'body', pos=place, quat=self.quat())
    self.joint(self.loose, 'free')
    self.site(self.loose)
    self.colliders = [
      self.collider(self.floating, contype=FIRST, conaffinity=GROUND),
      self.collider(self.links[-1], contype=FIRST, conaffinity=GROUND),
      self.collider(self.loose, contype=0, conaffinity=GROUND | FIRST),
    ]
    self.shape(self.colliders[-1], 'capsule')
    self.fixed_tendon()
    self.spatial_tendon(self.sites(self.links[0], self.links[-1]))
    self.targets: list[dict[str, Any]] = []
    hinge = self.pick(self.joints('hinge')).attrib['name']
    self.add('actuator', 'motor', joint=hinge, gear=0.2, ctrlrange=[-1, 1])

  def _add_anchors(self) -> None:
    """Adds a site on the world, and one on a mocap body."""
    self.site(self.world, pos=[0, 0, 0.7] + self.vector(0.1))
    self.mocap = self.add(
      self.world, 'body', mocap='true', pos=[0.3, 0, 0.6], quat=self.quat()
    )
    self.site(self.mocap)

  def _arm(self) -> list[Node]:
    joints = self.pick([
      [['hinge'], ['slide'], ['ball'], ['hinge']],
      [['hinge'], ['slide', 'hinge'], [], ['ball']],
      [['slide', 'ball'], ['hinge'], [], ['hinge']],
    ])  # fmt: skip
    # the first link must move, or the arm would be several trees
    order = sorted(self.rng.permutation(4), key=lambda i: not joints[i])
    order[1:] = self.rng.permutation(order[1:])
    links: list[Node] = []
    for index in order:
      if links:
        parent = links[-1] if self.rng.random() < 0.8 else self.pick(links)
        place = self.direction() * self.uniform(0.08, 0.13)
      else:
        parent, place = self.world, np.array([0.28, 0, 0.3])
      links.append(self.body(parent, joints[index], place))
    return links

  def uniform(self, low: Any, high: Any, size: int | None = None) -> Any:
    return self.rng.uniform(low, high, size)

  def vector(self, reach: float) -> np.ndarray:
    return self.uniform(-reach, reach, 3)

  def direction(self, size: int = 3) -> np.ndarray:
    vector = self.rng.normal(size=size)
    return vector / np.linalg.norm(vector)

  def quat(self) -> np.ndarray:
    return self.direction(4)

  def pick(self, items: Sequence[_Item]) -> _Item:
    if not len(items):
      raise ValueError('the model has no element to give it to')
    return items[int(self.rng.integers(len(items)))]

  def several(self, items: Sequence[_Item], count: int) -> list[_Item]:
    return [items[i] for i in self.rng.permutation(len(items))[:count]]

  def most(self, items: Sequence[_Item]) -> list[_Item]:
    """Returns at least one of the items, if there are any, and usually more."""
    count = self.rng.binomial(len(items), _LARGE_SHARE)
    return self.several(items, max(count, 1))

  def add(
    self, parent: Node | str, tag: str, stem: str = '', /, **attributes: Any
  ) -> Node:
    """Adds an element whose name is its stem, or else its tag, and a number."""
    above = self.sections[parent] if isinstance(parent, str) else parent
    name = f'{stem or tag}_{next(self._numbers)}'
    return child(above, tag, name=name, **attributes)

  def body(self, parent: Node, joints: Iterable[str], pos: Any) -> Node:
    """Adds a link whose inertia is large enough for any actuator or spring."""
    body = self.add(parent, 'body', pos=pos, quat=self.quat())
    child(
      body,
      'inertial',
      pos=self.vector(0.03),
      quat=self.quat(),
      mass=self.uniform(0.5, 1.5),
      diaginertia=self.uniform(0.005, 0.009, 3),
    )
    for kind in joints:
      self.joint(body, kind)
    self.site(body)
    geom = self.add(body, 'geom', contype=0, conaffinity=0, quat=self.quat())
    kinds = 'sphere', 'capsule', 'ellipsoid', 'cylinder', 'box'
    self.shape(geom, self.pick(kinds), scale=0.5)
    return body

  def joint(self, body: Node, kind: str) -> None:
    joint = self.add(body, 'joint', type=kind)
    if kind != 'free':
      put(joint, pos=self.vector(0.03), axis=self.direction())
    if kind == 'slide':  # or it would fall for ever
      put(joint, stiffness=self.uniform(200, 400))

  def site(self, body: Node, **attributes: Any) -> Node:
    usual = {'pos': self.vector(0.05), 'quat': self.quat()}
    return self.add(body, 'site', **usual | attributes)

  def collider(self, body: Node, **attributes: Any) -> Node:
    geom = self.add(body, 'geom', mass=self.uniform(1.5, 3), **attributes)
    self.shape(geom, 'sphere')
    return geom

  def shape(self, geom: Node, kind: str, scale: float = 1.0) -> None:
    """Gives a geom a type, and a size that fits in a ball of 11 cm."""
    size = scale * self.uniform(0.045, 0.063, 3)
    put(geom, type=kind)
    if kind in ('mesh', 'sdf'):
      points = [1.5 * size * self.direction() for _ in range(8)]
      points += [*np.diag(size), *-np.diag(size)]
      mesh = self.add('asset', 'mesh', vertex=points)
      put(geom, mesh=mesh.attrib['name'])
      geom.attrib.pop('size', None)
    else:
      size[0] *= 1.4 if kind in ('sphere', 'ellipsoid') else 0.8
      count = {'sphere': 1, 'capsule': 2, 'cylinder': 2}.get(kind, 3)
      put(geom, size=size[:count])

  def fixed_tendon(self) -> Node:
    tendon = self.add('tendon', 'fixed')
    for joint in self.several(self.joints('hinge', 'slide')[:4], 2):
      coef = self.uniform(0.05, 0.15) * self.pick([-1, 1])
      child(tendon, 'joint', joint=joint.attrib['name'], coef=coef)
    return tendon

  def spatial_tendon(self, sites: Iterable[str], stem: str = '') -> Node:
    tendon = self.add('tendon', 'spatial', stem)
    for site in sites:
      child(tendon, 'site', site=site)
    return tendon

  def sites(self, *bodies: Node) -> list[str]:
    """Returns the name of the first site of each body."""
    return [body.findall('site')[0].attrib['name'] for body in bodies]

  def joints(self, *kinds: str) -> list[Node]:
    joints = self.world.iter('joint')
    return [each for each in joints if not kinds or each.get('type') in kinds]

  def moving(self) -> list[Node]:
    """Returns the bodies of the skeleton that move."""
    return [*self.links, *self.floating.iter('body'), self.loose]

  def all(self, section: str) -> list[Node]:
    return list(self.sections[section])

  def name(self, nodes: Iterable[Node]) -> str:
    """Returns the name of one of the nodes, at random."""
    return self.pick(list(nodes)).attrib['name']

  def at_rest(self) -> mujoco.MjData:
    """Returns the poses and lengths of the model so far, at qpos0."""
    mjm = mujoco.MjModel.from_xml_string(self.text())
    mjd = mujoco.MjData(mjm)
    mujoco.mj_kinematics(mjm, mjd)
    mujoco.mj_comPos(mjm, mjd)
    mujoco.mj_tendon(mjm, mjd)
    return mjd

  def text(self) -> str:
    root = Node('mujoco')
    root.extend(each for each in self.root if len(each) or each.attrib)
    ElementTree.indent(root)
    return ElementTree.tostring(root, 'unicode') + '\n'


def setting(nodes: Callable[[Scene], Sequence[Node]], **values: Any) -> Edit:
  """Returns an edit that sets attributes in most of the given elements.

  Args:
    nodes: lists the elements.
    **values: for each attribute, a tuple of the bounds of a random number or
      vector, a function of the scene, or else the value itself.
  """

  def drawn(scene: Scene, value: Any) -> Any:
    if isinstance(value, tuple):
      return scene.uniform(*value)
    return value(scene) if callable(value) else value

  def edit(scene: Scene) -> None:
    if not (found := nodes(scene)):
      raise ValueError('the model has no element to give it to')
    for node in scene.most(found):
      put(node, **{name: drawn(scene, v) for name, v in values.items()})

  return edit


# bounds for `setting`, of a constraint that is stable at either time step
SOLREF = [0.01, 0.6], [0.04, 1.4]
DIRECT_SOLREF = [-4000, -150], [-1000, -50]
SOLIMP = [0.6, 0.9, 0.001, 0.2, 1], [0.9, 0.98, 0.02, 0.8, 4]
