"""Features of joints, contacts, tendons, equalities and the medium."""

import functools
from typing import Any

import mujoco
import numpy as np

from mujoco_parity.commands.hunt.generator.scene import child
from mujoco_parity.commands.hunt.generator.scene import DIRECT_SOLREF
from mujoco_parity.commands.hunt.generator.scene import Edit
from mujoco_parity.commands.hunt.generator.scene import Group
from mujoco_parity.commands.hunt.generator.scene import Node
from mujoco_parity.commands.hunt.generator.scene import put
from mujoco_parity.commands.hunt.generator.scene import Scene
from mujoco_parity.commands.hunt.generator.scene import setting
from mujoco_parity.commands.hunt.generator.scene import SOLIMP
from mujoco_parity.commands.hunt.generator.scene import SOLREF
from mujoco_parity.commands.hunt.generator.shapes import flag
from mujoco_parity.commands.hunt.generator.shapes import option

_FRICTION = [0.3, 0.002, 0.001], [1.2, 0.02, 0.01]
_PAIR_FRICTION = [0.3, 0.3, 0.002, 0.001, 0.001], [1.2, 1.2, 0.02, 0.01, 0.01]
_DISABLED = (
  'constraint equality frictionloss limit contact spring damper gravity '
  'clampctrl warmstart filterparent actuation refsafe sensor midphase '
  'eulerdamp autoreset'
).split()
_ENABLED = 'energy fwdinv invdiscrete diagexact primalnoslip'.split()


def _joints(*kinds: str, **values: Any) -> Edit:
  return setting(lambda scene: scene.joints(*kinds), **values)


def _colliders(**values: Any) -> Edit:
  return setting(lambda scene: [scene.ground, *scene.colliders], **values)


def _tendons(**values: Any) -> Edit:
  return setting(lambda scene: scene.all('tendon'), **values)


def _equalities(**values: Any) -> Edit:
  def nodes(scene: Scene) -> list[Node]:
    if not scene.all('equality'):
      _of_bodies(scene.pick(['connect', 'weld']), scene)
    return scene.all('equality')

  return setting(nodes, **values)


def _unwrapped(scene: Scene) -> list[Node]:
  return [each for each in scene.all('tendon') if each.find('geom') is None]


def _both(*edits: Edit) -> Edit:
  return lambda scene: [edit(scene) for edit in edits]


def limit_joint(scene: Scene, joint: Node) -> None:
  reach = scene.uniform(0.2, 0.6, 2) * [-1, 1]
  scale = {'ball': [0, 1], 'slide': 0.1}.get(joint.attrib['type'], 1)
  put(joint, range=reach * scale + 0)


def limit_tendon(scene: Scene, tendon: Node) -> None:
  length = scene.at_rest().tendon(tendon.attrib['name']).length
  put(tendon, range=length + scene.uniform(0.01, 0.04, 2) * [-1, 1])


def _joint_limits(scene: Scene, **values: Any) -> None:
  joints = scene.most(scene.joints('hinge', 'slide', 'ball'))
  for joint in joints:
    limit_joint(scene, joint)
  setting(lambda _: joints, **values)(scene)


def _tendon_limits(scene: Scene, **values: Any) -> None:
  tendons = scene.several(scene.all('tendon'), 2)
  for tendon in tendons:
    limit_tendon(scene, tendon)
  setting(lambda _: tendons, **values)(scene)


def _pair(scene: Scene, **values: Any) -> None:
  first, _, second = scene.colliders[:3]
  # a second pair of the same geoms would only repeat their contacts
  pairs = scene.sections['contact'].findall('pair') or [
    child(
      scene.sections['contact'],
      'pair',
      geom1=geom.get('name'),
      geom2=other.get('name'),
      condim=scene.pick([3, 4, 6]),
      friction=scene.uniform(*_PAIR_FRICTION),
    )
    for geom, other in ((first, scene.ground), (second, first))
  ]
  setting(lambda _: pairs, **values)(scene)


def _any_solref(scene: Scene) -> np.ndarray:
  return scene.uniform(*scene.pick([SOLREF, DIRECT_SOLREF]))


def _exclude(scene: Scene) -> None:
  names = {
    'body1': scene.loose.get('name'),
    'body2': scene.floating.get('name'),
  }
  child(scene.sections['contact'], 'exclude', **names)


def _tilt(scene: Scene) -> None:
  put(scene.ground, euler=scene.vector(0.15))


def _level(scene: Scene) -> None:
  """Stacks the free bodies squarely, so that they meet face to face."""
  for body in (scene.floating, scene.loose):
    put(body, quat=[1, 0, 0, scene.pick([0, scene.uniform(-1, 1)])])


def _wrapping(kind: str, side: str, scene: Scene, **capstan: Any) -> None:
  """Adds a tendon from the world to the arm, around a geom between them."""
  end = scene.pick(scene.links)
  (site,) = scene.sites(end)
  center = scene.at_rest().site(site).xpos + [0, 0.02, 0.3]
  holder = scene.add(scene.world, 'body', pos=center)
  geom = scene.add(holder, 'geom', type=kind, contype=0, conaffinity=0)
  put(geom, size=[scene.uniform(0.04, 0.08), 0.2], zaxis=[1, 0.1, 0.2])
  start = scene.site(holder, pos=[0, 0, 0.3] + scene.vector(0.03))
  tendon = scene.spatial_tendon([start.attrib['name']], kind)
  wrap = child(tendon, 'geom', geom=geom.get('name'), **capstan)
  if side:
    place = [0, 0.15 if side == 'outside' else 0.01, 0]
    put(wrap, sidesite=scene.site(holder, pos=place).get('name'))
  child(tendon, 'site', site=site)
  put(tendon, stiffness=scene.uniform(5, 30))


def _spool(scene: Scene) -> None:
  """Winds a tendon from the loose body around a drum on a hinge of the arm."""
  body = scene.pick([b for b in scene.links if _is_on_one_hinge(b)])
  hinge, radius = body.findall('joint')[0], scene.uniform(0.02, 0.04)
  axis, center = (
    np.fromstring(hinge.attrib[n], sep=' ') for n in ('axis', 'pos')
  )
  drum = scene.add(body, 'geom', type='cylinder', contype=0, conaffinity=0)
  put(drum, size=[radius, 0.03], pos=center, zaxis=axis)
  across = np.cross(axis, scene.direction())
  anchor = scene.site(
    body, pos=center + radius * across / np.linalg.norm(across)
  )
  tendon = scene.spatial_tendon([anchor.attrib['name']], 'spool')
  child(tendon, 'geom', geom=drum.get('name'), turns=scene.pick([-2, 1, 2]))
  child(tendon, 'site', site=scene.sites(scene.loose)[0])
  put(tendon, stiffness=scene.uniform(5, 30))


def _is_on_one_hinge(body: Node) -> bool:
  return [each.get('type') for each in body.findall('joint')] == ['hinge']


def _pulley(scene: Scene) -> None:
  ends = scene.sites(scene.world, scene.links[1], scene.mocap, scene.links[-1])
  tendon = scene.spatial_tendon(ends[:2], 'pulley')
  child(tendon, 'pulley', divisor=scene.pick([2, 3]))
  for site in ends[2:]:
    child(tendon, 'site', site=site)


def _between_trees(scene: Scene) -> None:
  bodies = scene.pick(scene.links), scene.floating, scene.loose
  scene.spatial_tendon(scene.sites(*bodies))


def _cable(scene: Scene) -> None:
  """Adds a spring that only pulls, and that begins a little stretched."""
  tendon = scene.spatial_tendon(scene.sites(*_ends(scene)), 'cable')
  (length,) = scene.at_rest().tendon(tendon.attrib['name']).length
  put(tendon, springlength=[0, length * scene.uniform(0.8, 1)])
  put(tendon, stiffness=scene.uniform(20, 60), damping=scene.uniform(0.3, 3))


def _capstan(scene: Scene) -> None:
  _wrapping('cylinder', 'outside', scene, capstan=0.3)
  put(scene.all('tendon')[-1], tensionref=scene.pick(['mean', 'first', 'last']))


def _ends(scene: Scene) -> tuple[Node, Node]:
  """Returns two bodies that are not of one tree."""
  first = scene.pick([scene.links[-1], scene.loose])
  return first, scene.pick([scene.floating, scene.mocap, scene.world])


def _of_bodies(tag: str, scene: Scene) -> None:
  first, second = _ends(scene)
  node = scene.add('equality', tag, body1=first.get('name'))
  put(node, body2=second.get('name', 'world'), anchor=scene.vector(0.05))
  if tag == 'weld':
    put(node, torquescale=scene.uniform(0.1, 1.5))


def _of_sites(tag: str, scene: Scene) -> None:
  """Joins a site to a new one in the same place, on another body."""
  first, second = _ends(scene)
  (name,) = scene.sites(first)
  mjd = scene.at_rest()
  site, body = mjd.site(name), mjd.body(second.get('name', 'world'))
  back, quat = body.xmat.reshape(3, 3).T, np.zeros(4)
  mujoco.mju_mat2Quat(quat, (back @ site.xmat.reshape(3, 3)).ravel())
  other = scene.site(second, pos=back @ (site.xpos - body.xpos), quat=quat)
  scene.add('equality', tag, site1=name, site2=other.get('name'))


def _coupling(tag: str, count: int, scene: Scene) -> None:
  nodes = scene.joints('hinge') if tag == 'joint' else scene.all('tendon')
  chosen = enumerate(scene.several(nodes, count), 1)
  names = {f'{tag}{place}': node.get('name') for place, node in chosen}
  polycoef = scene.uniform(-1, 1, 5) * [0.01, 1, 0.3, 0.1, 0.1]
  scene.add('equality', tag, 'coupling', polycoef=polycoef, **names)


def _ellipsoids(scene: Scene) -> None:
  geoms = [geom for body in scene.moving() for geom in body.findall('geom')]
  coefficients = [0.3, 0.1, 1, 0.5, 0.5], [0.7, 0.4, 2, 1.5, 1.5]
  setting(lambda _: geoms, fluidshape='ellipsoid', fluidcoef=coefficients)(
    scene
  )


_with = functools.partial
_DENSITY, _VISCOSITY = option(density=(5, 100)), option(viscosity=(0.01, 0.3))
_GRAVCOMP = setting(Scene.moving, gravcomp=(0.2, 1.1))
_SCALAR = 'hinge', 'slide'

# fmt: off
GROUPS = (
  Group('joint', {
    'damping': _joints(damping=(0.02, 0.3)),
    'polynomial damping': _joints(damping=([0.02, 0, 0], [0.2, 0.01, 0.001])),
    'stiffness': _joints('hinge', 'ball', 'free', stiffness=(0.5, 4)),
    'polynomial stiffness': _joints('hinge', 'ball', 'free',
                                    stiffness=([0.5, 0, 0], [3, 0.3, 0.3])),
    'springref': _joints('hinge', stiffness=(0.5, 4), springref=(-0.5, 0.5)),
    'springyield': _joints('hinge', stiffness=(2, 4), springyield=(0.1, 0.5)),
    'ref': _joints(*_SCALAR, ref=(-0.02, 0.02)),
    'armature': _joints(armature=(0.002, 0.05)),
    'frictionloss': _joints(frictionloss=(0.02, 0.3)),
    'soft frictionloss': _joints(frictionloss=(0.02, 0.3),
                                 solreffriction=SOLREF, solimpfriction=SOLIMP),
    'limit': _joint_limits,
    'limit with margin': _with(_joint_limits, margin=(0.005, 0.05)),
    'soft limit': _with(_joint_limits, solreflimit=SOLREF, solimplimit=SOLIMP),
    'direct limit': _with(_joint_limits, solreflimit=DIRECT_SOLREF),
    'actuatorfrcrange': _joints(*_SCALAR,
                                actuatorfrcrange=([-0.2, 0.02], [-0.02, 0.2])),
    'gravcomp': _GRAVCOMP,
    'actuatorgravcomp': _both(_GRAVCOMP, _joints(actuatorgravcomp='true')),
  }, count=3),
  Group('contact', {
    **{f'condim {n}': _colliders(condim=n, friction=_FRICTION)
       for n in (1, 4, 6)},
    'friction': _colliders(friction=_FRICTION),
    'margin': _colliders(margin=(0.002, 0.01)),
    'gap': _colliders(margin=(0.004, 0.01), gap=(0.001, 0.004)),
    'priority': _colliders(priority=lambda scene: scene.pick([1, 2]),
                           friction=_FRICTION, solref=SOLREF),
    'solmix': _colliders(solmix=(0.1, 3), solref=SOLREF, solimp=SOLIMP),
    **{f'fricmix {rule}': _both(option(fricmix=rule),
                                _colliders(friction=_FRICTION))
       for rule in ('geometric', 'min')},
    'solmix series': _both(option(solmix='series'),
                           _colliders(solref=_any_solref)),
    'direct solref': _colliders(solref=DIRECT_SOLREF),
    'stiff solref': _colliders(solref=([0.003, 1], [0.007, 1])),
    'impratio': option(impratio=(2, 10)),
    'adhesion': _colliders(adhesion=(0.5, 5)),
    'surfacevel': _colliders(surfacevel=(-0.3, 0.3, 6)),
    'pair': _with(_pair, solref=SOLREF, solimp=SOLIMP),
    'pair with margin': _with(_pair, margin=(0.004, 0.01), gap=(0, 0.004)),
    'solreffriction': _with(_pair, solreffriction=SOLREF),
    'exclude': _exclude,
    'slope': _tilt,
    'level stack': _level,
  }, count=2),
  Group('tendon', {
    'fixed': Scene.fixed_tendon,
    'between trees': _between_trees,
    'pulley': _pulley,
    'spool': _spool,
    **{f'{kind} {side}'.strip(): _with(_wrapping, kind, side)
       for kind in ('sphere', 'cylinder')
       for side in ('', 'outside', 'inside')},
    'capstan': _capstan,
    'cable': _cable,
  }, chance=0.7),
  Group('tendons with', {
    'stiffness': _tendons(stiffness=(5, 60)),
    'polynomial stiffness': _tendons(stiffness=([5, 0, 0], [40, 20, 100])),
    'dead band': _tendons(stiffness=(5, 30),
                          springlength=([0, 0.1], [0.08, 0.4])),
    'springyield': _tendons(stiffness=(20, 60), springyield=(0.1, 1)),
    'damping': _tendons(damping=(0.3, 3)),
    'polynomial damping': _tendons(damping=([0.3, 0, 0], [2, 0.5, 0.2])),
    'armature': setting(_unwrapped, armature=(0.05, 0.5)),
    'frictionloss': _tendons(frictionloss=(0.2, 2)),
    'limit': _tendon_limits,
    'soft limit': _with(_tendon_limits, margin=(0.001, 0.008),
                        solreflimit=SOLREF, solimplimit=SOLIMP),
    'actuatorfrcrange': _tendons(actuatorfrcrange=([-1, 0.1], [-0.1, 1])),
  }, chance=0.8, count=2),
  Group('equality', {
    **{tag: _with(_of_bodies, tag) for tag in ('connect', 'weld')},
    **{f'{tag} of sites': _with(_of_sites, tag) for tag in ('connect', 'weld')},
    **{name: _with(_coupling, tag, count) for tag in ('joint', 'tendon')
       for count, name in ((1, f'one {tag}'), (2, f'two {tag}s'))},
  }, chance=0.6),
  Group('equalities with', {
    'solref': _equalities(solref=SOLREF, solimp=SOLIMP),
    'direct solref': _equalities(solref=DIRECT_SOLREF),
    'active=false': _equalities(active='false'),
  }, chance=0.4),
  Group('medium', {
    'density': _DENSITY,
    'viscosity': _VISCOSITY,
    'wind': _both(_DENSITY, _VISCOSITY, option(wind=(-2, 2, 3))),
    'ellipsoids': _both(_DENSITY, _VISCOSITY, _ellipsoids),
    'ellipsoids in wind': _both(_DENSITY, option(wind=(-2, 2, 3)), _ellipsoids),
    'slanted gravity': option(gravity=([-2, -2, -12], [2, 2, -4])),
  }, chance=0.45),
  Group('flag', {
    **{f'no {name}': flag(**{name: 'disable'}) for name in _DISABLED},
    **{name: flag(**{name: 'enable'}) for name in _ENABLED},
    'override': _both(flag(override='enable'), option(
      o_margin=(0, 0.005), o_solref=SOLREF, o_solimp=SOLIMP,
      o_friction=_PAIR_FRICTION)),
  }, chance=0.6),
)
# fmt: on
