"""Features that call for other kernels: sizes, geom types, flexes, options."""

import functools
import itertools
from typing import Any

from mujoco_parity.commands.hunt.generator import scene as scene_lib
from mujoco_parity.commands.hunt.generator.scene import child
from mujoco_parity.commands.hunt.generator.scene import Edit
from mujoco_parity.commands.hunt.generator.scene import Group
from mujoco_parity.commands.hunt.generator.scene import put
from mujoco_parity.commands.hunt.generator.scene import Scene
from mujoco_parity.commands.hunt.generator.scene import setting

_GEOMS = 'sphere capsule ellipsoid cylinder box mesh sdf'.split()


def option(**values: Any) -> Edit:
  return setting(lambda scene: [scene.option], **values)


def flag(**values: str) -> Edit:
  return setting(lambda scene: [scene.flag], **values)


def _geoms(first: str, second: str, scene: Scene) -> None:
  for geom, kind in zip(scene.colliders, (first, first, second), strict=True):
    scene.shape(geom, kind)


def _height_field(scene: Scene) -> None:
  field = scene.add(
    'asset',
    'hfield',
    nrow=7,
    ncol=9,
    size=[1.5, 1.2, scene.uniform(0.02, 0.08), 0.1],
    elevation=scene.uniform(0, 1, 63),
  )
  del scene.ground.attrib['size']
  put(scene.ground, type='hfield', hfield=field.get('name'), pos=[0, 0, -0.05])


def _one_more_tree(dofs: int, scene: Scene) -> None:
  """Adds a branching tree of hinges; a chain would be worse conditioned."""
  bodies = [scene.body(scene.world, ['hinge'], [-1, 0, 1])]
  for index in range(dofs - scene_lib.DOFS - 1):
    place = 0.08 * scene.direction()
    bodies.append(scene.body(bodies[index // 3], ['hinge'], place))


def _many_trees(dofs: int, scene: Scene) -> None:
  """Adds bodies that each lie alone on the ground, and then pendulums."""
  free, hinges = divmod(dofs - scene_lib.DOFS, 6)
  like = scene.colliders[0].attrib
  for index in range(free + hinges):
    place = [0.25 * (index % 6) - 0.6, 0.5 + 0.25 * (index // 6), 0.12]
    body = scene.body(scene.world, ['free' if index < free else 'hinge'], place)
    if index < free:
      shape = {k: v for k, v in like.items() if k != 'name'} | {'contype': 0}
      scene.colliders.append(scene.add(body, 'geom', **shape))


def _flex(count: list[int], parts: dict[str, Any], **more: str) -> Edit:
  def edit(scene: Scene) -> None:
    flex = scene.add(
      scene.world,
      'flexcomp',
      'flex',
      type='grid',
      dim=sum(each > 1 for each in count),
      count=count,
      spacing=scene.uniform(0.08, 0.12, 3),
      pos=[-0.16, 0, 0.1],
      euler=scene.vector(0.3),
      radius=0.01,
      mass=scene.uniform(1, 2),
      **more,
    )
    bits = {'contype': scene_lib.FIRST, 'conaffinity': scene_lib.GROUND}
    child(flex, 'contact', selfcollide='none', **bits)
    for tag, attributes in parts.items():
      child(flex, tag, **attributes)

  return edit


def _sleep(scene: Scene) -> None:
  put(scene.flag, sleep='enable')
  # so large that trees fall asleep, and wake, within a short run
  put(scene.option, sleep_tolerance=scene.uniform(0.05, 0.5))


def _ipc(scene: Scene) -> None:
  put(scene.option, integrator='discrete')
  put(scene.flag, ipc='enable')


_ELASTIC = {'young': 2000, 'poisson': 0.2, 'damping': 0.002}
_CLOTH = {**_ELASTIC, 'thickness': 0.02}
_HELD = {'edge': {'equality': 'true'}, 'pin': {'id': 0}}

# fmt: off
GROUPS = (
  Group('geoms', {
    f'{first}-{second}': functools.partial(_geoms, first, second)
    for first, second in itertools.combinations_with_replacement(_GEOMS, 2)
  }, chance=0.7, costly=True),
  Group('ground', {'hfield': _height_field}, chance=0.12, costly=True),
  # Backends change their algorithms above 32, 50, 60, 64 and 96 dofs.
  Group('size', {
    **{f'{dofs} dofs': functools.partial(_one_more_tree, dofs)
       for dofs in (32, 33, 85)},
    **{f'{dofs} dofs in many trees': functools.partial(_many_trees, dofs)
       for dofs in (50, 51, 103)},
  }, chance=0.2, costly=True),
  Group('flex', {
    'rope': _flex([4, 1, 1], _HELD),
    'springs': _flex([4, 1, 1], {'edge': {'stiffness': 200, 'damping': 1}}),
    'cloth': _flex([2, 2, 1], _HELD),
    'membrane': _flex([2, 2, 1],
                      {'elasticity': {**_CLOTH, 'elastic2d': 'stretch'}}),
    'shell': _flex([2, 2, 1], {'elasticity': {**_CLOTH, 'elastic2d': 'both'}}),
    'solid': _flex([2, 2, 2], {'elasticity': _ELASTIC}),
    'trilinear': _flex([3, 3, 2], {'elasticity': _ELASTIC}, dof='trilinear'),
    'strain': _flex([3, 3, 2], {'edge': {'equality': 'strain'}},
                    dof='trilinear'),
  }, chance=0.1, costly=True),
  Group('cone', {'elliptic': option(cone='elliptic')}, chance=0.4, costly=True),
  Group('solver', {
    'CG': option(solver='CG', iterations=300),
    'PGS': option(solver='PGS', iterations=1000),
    'noslip': option(noslip_iterations=20),
  }, chance=0.25, costly=True),
  Group('integrator', {
    **{name: option(integrator=name)
       for name in ('RK4', 'implicit', 'implicitfast', 'discrete')},
    'discrete with ipc': _ipc,
  }, chance=0.6, costly=True),
  Group('jacobian', {
    name: option(jacobian=name) for name in ('sparse', 'dense')
  }, chance=0.4, costly=True),
  Group('mode', {
    'sleep': _sleep,
    'no nativeccd': flag(nativeccd='disable'),
    'no multiccd': flag(multiccd='disable'),
    'no island': flag(island='disable'),
    'speculative': flag(speculative='enable'),
  }, chance=0.3, costly=True),
)
# fmt: on
