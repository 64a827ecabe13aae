"""Sensors, of every type that needs no plugin or callback."""

from collections.abc import Callable
import functools
from typing import Any

from mujoco_parity.commands.hunt.generator import mechanics
from mujoco_parity.commands.hunt.generator.scene import Edit
from mujoco_parity.commands.hunt.generator.scene import Group
from mujoco_parity.commands.hunt.generator.scene import Node
from mujoco_parity.commands.hunt.generator.scene import put
from mujoco_parity.commands.hunt.generator.scene import Scene
from mujoco_parity.commands.hunt.generator.scene import setting

_Attributes = dict[str, Any]

_EACH = 2  # sensors of a type, on different objects
_VOLUMES = 'sphere', 'capsule', 'ellipsoid', 'cylinder', 'box'
_CONTACT_DATA = 'found force torque dist pos normal tangent'.split()
# a cutoff means nothing to a direction or a rotation
_UNCUT = 'ballquat framequat framexaxis frameyaxis framezaxis normal'.split()
_OWN_CUTOFF = 'distance', 'fromto', 'contact'


def _site(scene: Scene) -> _Attributes:
  return {'site': scene.sites(scene.pick(scene.moving()))[0]}


def _volume(scene: Scene, body: Node, size: float) -> str:
  sizes = scene.uniform(size, 1.5 * size, 3)
  return scene.site(body, type=scene.pick(_VOLUMES), size=sizes).attrib['name']


def _zone(scene: Scene) -> _Attributes:
  body = scene.pick([scene.floating, scene.loose])
  return {'site': _volume(scene, body, 0.07)}


def _camera(scene: Scene, body: Node) -> str:
  mode = scene.pick(['fixed', 'track', 'trackcom', 'targetbody'])
  camera = scene.add(body, 'camera', pos=scene.vector(0.1), quat=scene.quat())
  put(camera, mode=mode, resolution=[3, 2], fovy=scene.uniform(30, 90))
  if mode == 'targetbody':
    put(camera, target=scene.mocap.get('name'))
  return camera.attrib['name']


def _object(prefix: str, scene: Scene) -> _Attributes:
  kind = scene.pick(['body', 'xbody', 'geom', 'site', 'camera'])
  body = scene.pick(scene.moving())
  if kind == 'camera':
    name = _camera(scene, body)
  else:
    name = scene.name([body] if kind.endswith('body') else body.findall(kind))
  return {f'{prefix}type': kind, f'{prefix}name': name}


def _frame(scene: Scene) -> _Attributes:
  return _object('obj', scene)


def _relative_frame(scene: Scene) -> _Attributes:
  relative = scene.rng.random() < 0.6
  return _frame(scene) | (_object('ref', scene) if relative else {})


def _joint(*kinds: str) -> Callable[[Scene], _Attributes]:
  return lambda scene: {'joint': scene.name(scene.joints(*kinds))}


def _one_of(section: str) -> Callable[[Scene], _Attributes]:
  return lambda scene: {section: scene.name(scene.all(section))}


def _limited_joint(scene: Scene) -> _Attributes:
  joint = scene.pick(scene.joints('hinge', 'slide', 'ball'))
  if 'range' not in joint.attrib:
    mechanics.limit_joint(scene, joint)
  return {'joint': joint.get('name')}


def _limited_tendon(scene: Scene) -> _Attributes:
  tendon = scene.pick(scene.all('tendon'))
  if 'range' not in tendon.attrib:
    mechanics.limit_tendon(scene, tendon)
  return {'tendon': tendon.get('name')}


def _projection(scene: Scene) -> _Attributes:
  """Looks down from above, since a projection is singular beside a camera."""
  camera = scene.add(scene.world, 'camera', pos=[0, 0, 2] + scene.vector(0.3))
  put(camera, euler=scene.vector(0.2), resolution=[64, 48])
  if scene.rng.random() < 0.5:
    put(camera, sensorsize=[0.04, 0.03], focal=scene.uniform(0.02, 0.05, 2))
  return _site(scene) | {'camera': camera.get('name')}


def _inside(scene: Scene) -> _Attributes:
  return _frame(scene) | {'site': _volume(scene, scene.floating, 0.2)}


def _enclosed(scene: Scene) -> _Attributes:
  geom = {'objtype': 'geom', 'objname': scene.name(scene.colliders)}
  site = _volume(scene, scene.floating, 0.2)
  return geom | {'site': site, 'enclosed': 'true'}


def _two_geoms(scene: Scene) -> _Attributes:
  """Picks a type of pair that collides anyway, and so needs no new kernel."""
  first = scene.name([scene.ground, *scene.colliders[:2]])
  second = scene.colliders[2].get('name')
  names = scene.several([first, second], 2)
  return {'geom1': names[0], 'geom2': names[1], 'cutoff': scene.pick([0.1, 1])}


def _contact(reduce: str, scene: Scene) -> _Attributes:
  bodies = scene.several([scene.floating, scene.loose], 2)
  first, second = (body.get('name') for body in bodies)
  matches: list[_Attributes] = [
    {},
    {'geom1': scene.name(scene.colliders)},
    {'geom1': scene.ground.get('name'), 'geom2': scene.name(scene.colliders)},
    {'body2': first},
    {'subtree1': first, 'body2': second},
    _zone(scene),
  ]
  match = scene.pick(matches)
  data = sorted(scene.most(_CONTACT_DATA), key=_CONTACT_DATA.index)
  count = 1 if reduce == 'netforce' else scene.pick([1, 3])
  return match | {'data': ' '.join(data), 'reduce': reduce, 'num': count}


def _taxels(scene: Scene) -> _Attributes:
  points = [0.07 * scene.direction() for _ in range(12)]
  mesh = scene.add('asset', 'mesh', vertex=points)
  return {'mesh': mesh.get('name'), 'geom': scene.name(scene.colliders)}


def _paint(scene: Scene) -> None:
  """Gives geoms colours and materials; a ray passes through invisible ones."""
  for geom in scene.most(list(scene.world.iter('geom'))):
    own, material = ([1, 1, 1, scene.pick([0, 1, 1])] for _ in range(2))
    put(geom, rgba=own)
    if scene.rng.random() < 0.5:
      asset = scene.add('asset', 'material', rgba=material)
      put(geom, material=asset.get('name'))


def _sensor(tag: str, attributes: Callable[[Scene], _Attributes]) -> Edit:
  def edit(scene: Scene) -> None:
    for _ in range(_EACH):
      scene.add('sensor', tag, **attributes(scene))
    if tag == 'rangefinder' and scene.rng.random() < 0.7:
      _paint(scene)

  return edit


def _those(*but: str, **values: Any) -> Edit:
  return setting(
    lambda scene: [n for n in scene.all('sensor') if n.tag not in but], **values
  )


# fmt: off
_TYPES: dict[str, Callable[[Scene], _Attributes]] = {
  'accelerometer velocimeter gyro force torque magnetometer rangefinder': _site,
  'touch': _zone,
  'camprojection': _projection,
  'jointpos jointvel jointactuatorfrc': _joint('hinge', 'slide'),
  'ballquat ballangvel': _joint('ball'),
  'tendonpos tendonvel tendonactuatorfrc': _one_of('tendon'),
  'actuatorpos actuatorvel actuatorfrc': _one_of('actuator'),
  'jointlimitpos jointlimitvel jointlimitfrc': _limited_joint,
  'tendonlimitpos tendonlimitvel tendonlimitfrc': _limited_tendon,
  'framepos framequat framexaxis frameyaxis framezaxis framelinvel '
  'frameangvel': _relative_frame,
  'framelinacc frameangacc': _frame,
  'subtreecom subtreelinvel subtreeangmom':
    lambda scene: {'body': scene.name(scene.moving())},
  'insidesite': _inside,
  'distance normal fromto': _two_geoms,
  'tactile': _taxels,
  'e_potential e_kinetic clock': lambda _: {},
}

GROUPS = (
  Group('sensor', {
    **{tag: _sensor(tag, attributes)
       for tags, attributes in _TYPES.items() for tag in tags.split()},
    **{f'contact {name}': _sensor('contact', functools.partial(_contact, name))
       for name in ('mindist', 'maxforce', 'netforce')},
    'enclosed': _sensor('insidesite', _enclosed),
    'camera rangefinder': _sensor('rangefinder', lambda scene: {
      'camera': _camera(scene, scene.pick(scene.links))}),
  }, count=7),
  Group('sensors with', {
    'cutoff': _those(*_UNCUT, *_OWN_CUTOFF, cutoff=(0.05, 1)),
    **{f'{name} delay': _those(delay=(0.003, 0.012), nsample=8, interp=name)
       for name in ('zoh', 'linear', 'cubic')},
    'interval': _those(interval=([0.005, 0], [0.015, 0]), nsample=3),
  }, chance=0.4),
)
# fmt: on
