"""Two models are compared by their physics, however their files are written."""

# A planted fault, like a line of a script, is easiest to read whole.
# ruff: noqa: E501

import copy
from xml.etree import ElementTree

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

from mujoco_parity.commands.diff import differences
from mujoco_parity.commands.diff import frames
from mujoco_parity.commands.diff import geometry
from mujoco_parity.commands.diff import physics

_SHAPES = {'sphere': 1, 'capsule': 2, 'box': 3, 'cylinder': 2, 'ellipsoid': 3}
_SEEDS = 24


def _frame(rng, reach=0.2):
  matrix = geometry.matrices(rng.standard_normal((1, 4)))[0]
  return geometry.pose(matrix, rng.uniform(-reach, reach, 3))


def _robot(seed):
  """Returns the bodies of a random tree, with every frame in the world's."""
  rng, bodies = np.random.default_rng(seed), []
  for number in range(7):
    parent = int(rng.integers(number)) if number else None
    above = bodies[parent]['frame'] if number else geometry.pose(np.eye(3), 1)
    frame, shape = above @ _frame(rng), str(rng.choice(list(_SHAPES)))
    joint = ('hinge', 'hinge', 'slide', None, 'ball', 'hinge')[number - 1]
    bodies.append({
      'name': f'b{number}',
      'parent': parent,
      'frame': frame,
      'joint': joint if number else ('free', 'hinge')[seed % 2],
      'axis': frame @ _frame(rng, 0.05),
      'inertial': frame @ _frame(rng, 0.05),
      'mass': rng.uniform(0.5, 2),
      'inertia': rng.uniform(0.01, 0.019, 3),
      'shape': shape,
      'size': rng.uniform(0.02, 0.08, _SHAPES[shape]),
      'geom': frame @ _frame(rng, 0.05),
      'site': frame @ _frame(rng, 0.05),
      'friction': rng.uniform(0.5, 1),
      'damping': rng.uniform(0.1, 1),
      'armature': 0.01,
      'limit': 1.0,
      'kp': rng.uniform(5, 20),
      'timestep': 0.002,
    })  # fmt: skip
  return bodies


def _compiled(bodies, rng=None, spelled=lambda name: name):
  """Writes a robot; with `rng`, in another order and in other frames."""

  def add(parent, tag, name=None, local=None, **values):
    if local is not None:
      values |= {'pos': local[:3, 3], 'quat': geometry.quaternion(local)}
    if name and spelled(name):
      values['name'] = spelled(name)
    texts = {k: ' '.join(map(str, np.ravel(v))) for k, v in values.items()}
    return ElementTree.SubElement(parent, tag, texts)

  def shuffled(items):
    order = rng.permutation(len(items)) if rng else range(len(items))
    return [items[each] for each in order]

  def write(number, above, outer):
    body = bodies[number]
    name, frame = body['name'], body['frame']
    if rng:
      frame = frame @ _frame(rng)
    if rng and number and rng.random() < 0.3:  # a body that holds nothing
      middle = outer @ _frame(rng)
      above = add(above, 'body', None, np.linalg.inv(outer) @ middle)
      outer = middle
    element = add(above, 'body', name, np.linalg.inv(outer) @ frame)
    local = np.linalg.inv(frame)
    inertial, inertia = local @ body['inertial'], body['inertia']
    if rng:  # the same inertia in other axes
      inertial, inertia = inertial[:, [1, 2, 0, 3]], inertia[[1, 2, 0]]
    add(
      element,
      'inertial',
      None,
      inertial,
      mass=body['mass'],
      diaginertia=inertia,
    )
    if body['joint'] == 'free':
      add(element, 'freejoint', f'{name}_j')
    elif body['joint']:
      axis = local @ body['axis']
      add(
        element, 'joint', f'{name}_j', type=body['joint'], pos=axis[:3, 3],
        axis=axis[:3, 2], damping=body['damping'], armature=body['armature'],
        range=[0 if body['joint'] == 'ball' else -1, body['limit']],
      )  # fmt: skip
    flip = np.diag([1, -1, -1, 1]) if rng else np.eye(4)
    add(
      element, 'geom', f'{name}_g', local @ body['geom'] @ flip,
      type=body['shape'], size=body['size'], friction=body['friction'],
    )  # fmt: skip
    add(element, 'site', f'{name}_s', local @ body['site'])
    below = [i for i, each in enumerate(bodies) if each['parent'] == number]
    for child in shuffled(below):
      write(child, element, frame)

  root = ElementTree.Element('mujoco')
  add(root, 'compiler', angle='radian')
  add(root, 'option', timestep=bodies[1]['timestep'])
  world = add(root, 'worldbody')
  add(world, 'geom', 'floor', type='plane', size=[1, 1, 1], friction=0.1)
  write(0, world, np.eye(4))
  actuators, sensors = add(root, 'actuator'), add(root, 'sensor')
  for body in shuffled([b for b in bodies if b['joint'] == 'hinge']):
    name = body['name']
    joint = spelled(f'{name}_j')
    add(actuators, 'position', f'{name}_a', joint=joint, kp=body['kp'])
    add(sensors, 'gyro', f'{name}_r', site=spelled(f'{name}_s'))
  return mujoco.MjModel.from_xml_string(ElementTree.tostring(root, 'unicode'))


def _spelling(seed):
  """Returns a prefix, or names that say nothing and none where none is needed."""
  known = {}

  def other(name):
    needed = name.endswith(('_j', '_s'))
    return known.setdefault(name, f'x{len(known)}') if needed else ''

  return (lambda name: f'robot/{name}', other, lambda name: f'my_{name}')[
    seed % 3
  ]


def _move(bodies, number, motion):
  for key in ('frame', 'axis', 'inertial', 'geom', 'site'):
    bodies[number][key] = motion @ bodies[number][key]
  for child, body in enumerate(bodies):
    if body['parent'] == number:
      _move(bodies, child, motion)


_SHIFT = geometry.pose(np.eye(3), [0.002, 0, 0.001])
_TURN = geometry.pose(geometry.matrices(np.array([[1, 0.01, 0.02, 0]]))[0], 0)
# by field: the key of the body that is changed, how, and the element's suffix
_CHANGES = {
  'body_mass': ('mass', 1.01, ''),
  'body_inertia': ('inertia', 1.01, ''),
  'body_ipos': ('inertial', _SHIFT, ''),
  'body_pos': (None, _SHIFT, ''),
  'body_quat': (None, _TURN, ''),
  'jnt_axis': ('axis', _TURN, '_j'),
  'jnt_pos': ('axis', _SHIFT, '_j'),
  'jnt_range': ('limit', 0.9, '_j'),
  'dof_damping': ('damping', 1.001, '_j'),
  'dof_armature': ('armature', 0, '_j'),
  'geom_size': ('size', 1.02, '_g'),
  'geom_pos': ('geom', _SHIFT, '_g'),
  'geom_friction': ('friction', 1.2, '_g'),
  'site_quat': ('site', _TURN, '_s'),
  'actuator_gainprm': ('kp', 1.1, '_a'),
  'opt.timestep': ('timestep', 2, None),
}


def _planted(bodies, field, number):
  key, change, suffix = _CHANGES[field]
  bodies = copy.deepcopy(bodies)
  if key is None:
    _move(bodies, number, change)
  elif np.ndim(change):
    bodies[number][key] = bodies[number][key] @ change
  else:
    bodies[number][key] = bodies[number][key] * change
  return bodies, 'option' if suffix is None else f'b{number}{suffix}'


def _found(first, second):
  if isinstance(first, str):
    first, second = map(mujoco.MjModel.from_xml_string, (first, second))
  compared = physics.Comparison(first, second)
  return [(each.field, each.element) for each in compared.differences]


class CopyTest(parameterized.TestCase):
  @parameterized.parameters(range(_SEEDS))
  def test_a_renamed_reordered_and_reframed_copy_has_no_difference(self, seed):
    bodies, rng = _robot(seed), np.random.default_rng(seed)
    first, second = _compiled(bodies), _compiled(bodies, rng, _spelling(seed))
    compared = physics.Comparison(first, second)
    self.assertEmpty([(d.field, d.element) for d in compared.differences])
    # a state that is carried over moves in the same way
    theirs, ours = mujoco.MjData(second), mujoco.MjData(first)
    mujoco.mj_integratePos(second, theirs.qpos, rng.normal(size=second.nv), 0.1)
    theirs.qvel, theirs.ctrl = rng.normal(size=second.nv), rng.random(second.nu)

    def carried():
      parts = {n: getattr(theirs, n)[None] for n in ('qpos', 'qvel', 'ctrl')}
      return compared.carrier(parts, frames.resting(first))

    for name, values in carried().items():
      getattr(ours, name)[:] = values[0]
    for mjm, mjd in ((first, ours), (second, theirs)):
      mjm.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONSTRAINT)
      mujoco.mj_step(mjm, mjd)
    np.testing.assert_allclose(carried()['qvel'][0], ours.qvel, atol=2e-3)

  @parameterized.parameters(_CHANGES.keys())
  def test_one_change_is_found_alone_and_can_be_mended(self, field):
    for seed in range(3):
      seed += 3 * len(field)
      bodies, rng = _robot(seed), np.random.default_rng(seed)
      number = 1 if field == 'opt.timestep' else (1, 2, 6)[seed // 2 % 3]
      if field.startswith('body_') and seed % 4 == 0:
        number = 4  # it has no joint
      changed, element = _planted(bodies, field, number)
      first, second = (
        _compiled(bodies),
        _compiled(changed, rng, _spelling(seed)),
      )
      found = physics.Comparison(first, second).differences
      with self.subTest(seed=seed):
        self.assertEqual(
          [(d.field, d.element) for d in found], [(field, element)]
        )
        mended = differences.edited(second, differences.mends_of(found))
        self.assertEmpty(_found(first, mended))


_FLOOR = '<geom name="floor" type="plane" size="1 1 1"/>'
_LEG = f"""<mujoco><worldbody>{_FLOOR}
<body name="thigh" pos="0 0 1"><joint name="hip"/><geom name="thigh" size=".1"/>
<body name="shin" pos="0 0 -.4"><joint name="knee" axis="0 1 0"/>
<geom name="shin" size=".1"/><body name="foot" pos=".1 0 -.3">
<geom name="foot" size=".05" priority="1" friction=".6"/>
</body></body></body></worldbody>
<actuator><motor name="knee" joint="knee" gear="2"/></actuator></mujoco>"""


class MeaningTest(parameterized.TestCase):
  @parameterized.parameters(
    ('<mujoco>', '<mujoco><compiler fusestatic="true"/>'),
    ('size="1 1 1"', 'size="5 5 1" rgba="1 0 0 1"'),
    ('friction=".6"', 'friction=".6 .5 .5"'),  # condim is 3
    ('priority="1"', 'priority="7"'),
    ('<actuator>', '<option ccd_iterations="7"/><actuator>'),  # only spheres
    (_FLOOR, f'<body name="terrain">{_FLOOR}</body>'),
    ('<joint name="hip"/>', '<joint name="hip" solreflimit=".1 1"/>'),
    ('<motor name="knee" joint="knee" gear="2"/>', '<general joint="knee" gainprm="2"/>'),
    ('</body></body>', '<geom size=".2" contype="0" conaffinity="0" mass="0"/></body></body>'),
  )  # fmt: skip
  def test_other_text_for_the_same_physics(self, old, new):
    self.assertIn(old, _LEG)
    self.assertEmpty(_found(_LEG, _LEG.replace(old, new)))

  def test_a_friction_that_priority_overrides(self):
    feet_only = _LEG.replace(
      'size=".1"', 'size=".1" contype="0" conaffinity="0"'
    )
    slippery = feet_only.replace('"plane"', '"plane" friction=".1"')
    self.assertEmpty(_found(feet_only, slippery))
    self.assertEqual(
      _found(_LEG, _LEG.replace('"plane"', '"plane" friction="2"')),
      [('geom_friction', 'floor')],
    )

  @parameterized.parameters(
    ('priority="1"', '', 'geom_priority', 'foot'),
    ('priority="1"', 'priority="1" contype="0" conaffinity="0"', 'geom_contype', 'foot'),
    ('<joint name="hip"/>', '<joint name="hip" ref="10"/>', 'qpos0', 'hip'),
    ('<joint name="hip"/>', '<joint name="hip"/><joint name="roll" axis="1 0 0"/>', 'joint', 'roll'),
    ('axis="0 1 0"', 'axis="0 -1 0"', 'jnt_axis', 'knee'),
    ('joint="knee"', 'joint="hip"', 'actuator_trnid', 'knee'),
    ('gear="2"', 'gear="2" ctrlrange="-1 1"', 'actuator_ctrlrange', 'knee'),
    ('</worldbody>', '<geom name="step" size=".1"/></worldbody>', 'geom', 'step'),
    ('<actuator>', '<contact><exclude body1="world" body2="foot"/></contact><actuator>', 'exclude', 'world|foot'),
    ('<actuator>', '<option><flag gravity="disable"/></option><actuator>', 'flag.gravity', 'option'),
  )  # fmt: skip
  def test_a_real_difference(self, old, new, field, element):
    self.assertEqual(_found(_LEG, _LEG.replace(old, new)), [(field, element)])

  def test_the_pasted_lines_mend_the_model(self):
    changed = _LEG.replace('gear="2"', 'gear="3"').replace('".6"', '".2"')
    changed = changed.replace('"hip"/>', '"hip" damping="1"/>')
    changed = changed.replace(
      '<actuator>', '<option cone="elliptic"/><actuator>'
    )
    first, model = map(mujoco.MjModel.from_xml_string, (_LEG, changed))
    found = physics.Comparison(first, model).differences
    self.assertLen(found, 4)
    exec(
      '\n'.join(differences.paste(model, found)),
      {'model': model, 'mujoco': mujoco},
    )
    self.assertEmpty(_found(first, model))


if __name__ == '__main__':
  absltest.main()
