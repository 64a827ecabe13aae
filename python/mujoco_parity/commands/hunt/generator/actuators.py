"""Actuators: each type that a model has drives each of its transmissions."""

import functools
from typing import Any

from mujoco_parity.commands.hunt.generator.scene import Edit
from mujoco_parity.commands.hunt.generator.scene import Group
from mujoco_parity.commands.hunt.generator.scene import Node
from mujoco_parity.commands.hunt.generator.scene import put
from mujoco_parity.commands.hunt.generator.scene import Scene
from mujoco_parity.commands.hunt.generator.scene import setting

_UNIT = [-1, 1]
_STATEFUL = ('integrator', 'filter', 'filterexact')


def _gear(scene: Scene, count: int) -> Any:
  return scene.direction(count) * scene.uniform(0.3, 0.9)


def _joint(attribute: str, kind: str, scene: Scene) -> None:
  gear = _gear(scene, {'ball': 3, 'free': 6}.get(kind, 1))
  scene.targets.append(
    {attribute: scene.name(scene.joints(kind)), 'gear': gear}
  )


def _tendon(scene: Scene) -> None:
  # a tendon that a feature has added comes last
  name = scene.pick(scene.all('tendon')[-2:]).get('name')
  scene.targets.append({'tendon': name, 'gear': 4 * _gear(scene, 1)})


def _site(relative: bool, scene: Scene) -> None:
  site, other = scene.sites(*scene.several(scene.moving(), 2))
  target = {'site': site, 'gear': _gear(scene, 6)}
  scene.targets.append(target | ({'refsite': other} if relative else {}))


def _slider_crank(scene: Scene) -> None:
  crank, slider = scene.sites(*scene.several(scene.links, 2))
  length = scene.uniform(0.7, 0.9)  # longer than the arm, so never singular
  scene.targets.append(
    {'cranksite': crank, 'slidersite': slider, 'cranklength': length}
  )


def _type(tag: str, stem: str = '', /, **values: Any) -> Edit:
  def edit(scene: Scene) -> None:
    hinge = {'joint': scene.name(scene.joints('hinge'))}
    # a muscle cannot act on a site
    targets = [t for t in scene.targets if tag != 'muscle' or 'site' not in t]
    for target in targets or [hinge]:
      _add(scene, tag, stem, target, values)

  return edit


def _add(
  scene: Scene,
  tag: str,
  stem: str,
  target: dict[str, Any],
  values: dict[str, Any],
) -> None:
  node = scene.add('actuator', tag, stem, **target)
  setting(lambda _: [node], **values)(scene)


def _adhesion(scene: Scene) -> None:
  target = {'body': scene.name([scene.floating, scene.loose])}
  _add(scene, 'adhesion', '', target, {'gain': (2, 10), 'ctrlrange': [0, 1]})


def _orientation(scene: Scene) -> None:
  site, other = scene.sites(*scene.several(scene.moving(), 2))
  ball = {'joint': scene.name(scene.joints('ball'))}
  target = scene.pick([ball, {'site': site, 'refsite': other}])
  _add(scene, 'orientation', '', target, {'kp': (0.5, 2), 'kv': (0.02, 0.1)})


def _general(dyntype: str, **values: Any) -> Edit:
  usual = {'dynprm': (0.02, 0.2), 'gainprm': (0.2, 0.6), 'ctrlrange': _UNIT}
  return _type('general', dyntype, dyntype=dyntype, **usual | values)


def _motor(**values: Any) -> Edit:
  usual = {'motorconst': (0.1, 0.3), 'resistance': (0.5, 2)}
  return _type('dcmotor', **usual | values)


def _those(*tags: str, **values: Any) -> Edit:
  """Returns an edit of the actuators with these tags; by default of any."""

  def nodes(scene: Scene) -> list[Node]:
    return [n for n in scene.all('actuator') if not tags or n.tag in tags]

  return setting(nodes, **values)


def _of_joints_and_tendons(**values: Any) -> Edit:
  def nodes(scene: Scene) -> list[Node]:
    found = scene.all('actuator')
    found = [n for n in found if n.tag != 'orientation']
    return [n for n in found if {'joint', 'tendon'} & n.attrib.keys()]

  return setting(nodes, **values)


def _stateful(**values: Any) -> Edit:
  def edit(scene: Scene) -> None:
    dyntype = scene.pick(_STATEFUL)
    _general(dyntype, **values)(scene)

  return edit


def _disabled_group(scene: Scene) -> None:
  _those(group=lambda scene: scene.pick([1, 2]))(scene)
  put(scene.option, actuatorgroupdisable=2)


_with = functools.partial
_SERVO = {'kp': (0.5, 3), 'kv': (0.02, 0.2)}
_AFFINE = {
  'gaintype': 'affine',
  'gainprm': ([0.2, -0.1, -0.03], [0.6, 0.1, 0.03]),
  'biastype': 'affine',
  'biasprm': ([-0.1, -2, -0.2], [0.1, -0.2, -0.04]),
}
# with these ranges, a small motion takes a muscle through each piece of its
# active and passive curves
_MUSCLE = {
  'force': (0.3, 1),
  'lengthrange': [-0.3, 0.3],
  'range': ([0.4, 1.1], [1, 1.9]),
  'vmax': (1, 10),
  'ctrlrange': [0, 1],
}
# kp, ki, kd, and the limits of the slew, the integral and the voltage
_CONTROLLER = [0.5, 0.2, 0.02, 0.3, 0.05, 1], [3, 2, 0.2, 2, 0.5, 10]

# fmt: off
GROUPS = (
  Group('transmission', {
    **{kind: _with(_joint, 'joint', kind)
       for kind in ('hinge', 'slide', 'ball', 'free')},
    **{f'{kind} in parent': _with(_joint, 'jointinparent', kind)
       for kind in ('ball', 'free')},
    'tendon': _tendon,
    'site': _with(_site, False),
    'refsite': _with(_site, True),
    'slider-crank': _slider_crank,
  }, count=2),
  Group('actuator', {
    'motor': _type('motor', ctrlrange=[-0.4, 0.5]),
    'position': _type('position', ctrlrange=_UNIT, **_SERVO),
    'filtered position': _type('position', timeconst=(0.02, 0.1), **_SERVO),
    'velocity': _type('velocity', kv=(0.05, 0.3), ctrlrange=[-3, 3]),
    'intvelocity': _type('intvelocity', actrange=[-0.1, 0.1], **_SERVO),
    'damper': _type('damper', kv=(0.05, 0.3), ctrlrange=[0, 1]),
    'cylinder': _type('cylinder', timeconst=(0.02, 0.2), area=(0.2, 0.6),
                      bias=([-0.1, -1, -0.1], [0.1, 0, 0]), ctrlrange=_UNIT),
    'muscle': _type('muscle', **_MUSCLE),
    'smooth muscle': _type('muscle', tausmooth=(0.1, 0.5), **_MUSCLE),
    'adhesion': _adhesion,
    'affine': _type('general', 'affine', ctrlrange=_UNIT, **_AFFINE),
    **{name: _general(name) for name in _STATEFUL},
    'actearly': _stateful(actearly='true', **_AFFINE),
    'actrange': _stateful(actrange=[-0.05, 0.08], actearly='true'),
    'dcmotor': _motor(),
    'dcmotor with inductance': _motor(inductance=([0.01, 0], [0.05, 0])),
    'dcmotor with saturation': _motor(saturation=([0.02, 0, 0], [0.1, 0, 0])),
    'dcmotor with cogging': _motor(cogging=([0.01, 2, 0], [0.05, 8, 1])),
    'dcmotor with heat': _motor(thermal=[2, 0.5, 0, 0.004, 20, 25]),
    'dcmotor with lugre': _motor(lugre=[5, 0.05, 0.05, 0.08, 0.1]),
    'dcmotor with a controller': _motor(input='pos vel ff',
                                        controller=_CONTROLLER),
    'pid': _type('pid', ki=(0.2, 2), imax=(0.05, 0.5), **_SERVO),
    'pid with slew': _type('pid', slewmax=(0.3, 2), **_SERVO),
    'pid with feedforward': _type('pid', input='pos vel ff',
                                  ffrange=[-0.2, 0.3], **_SERVO),
    'orientation': _orientation,
  }, count=2),
  Group('actuators with', {
    'forcerange': _those('motor', 'position', 'velocity', 'intvelocity',
                         'general', 'cylinder', 'muscle', 'damper', 'pid',
                         forcerange=([-0.3, 0.05], [-0.05, 0.3])),
    'armature': _of_joints_and_tendons(armature=(0.005, 0.05)),
    'damping': _of_joints_and_tendons(damping=([0.02, 0, 0], [0.2, 0.01, 0])),
    **{f'{name} delay': _those(delay=(0.003, 0.012), nsample=8, interp=name)
       for name in ('zoh', 'linear', 'cubic')},
    'a disabled group': _disabled_group,
  }, chance=0.6),
)
# fmt: on
