"""The MJCF that `reduce` starts from, for each kind of source."""

import copy

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.commands.reduce import flatten
from mujoco_parity.commands.reduce import tree
from mujoco_parity.core import parameters
from mujoco_parity.io import models
from tests import samples

_ROBOT = """
<mujoco>
  <default>
    <joint damping="0.2"/>
    <default class="foot"><geom friction="0.6" condim="4"/></default>
  </default>
  <asset><mesh name="toe" file="parts/toe.obj"/></asset>
  <worldbody>
    <body name="trunk" pos="0 0 0.3">
      <freejoint/>
      <frame pos="0.1 0 0"><geom name="head" size="0.05"/></frame>
      <geom size="0.1"/>
      <body name="leg" pos="0 0 -0.2">
        <joint name="hip" range="-40 40"/>
        <geom name="toe" class="foot" type="mesh" mesh="toe"/>
      </body>
    </body>
  </worldbody>
  <tendon><fixed name="band"><joint joint="hip" coef="2"/></fixed></tendon>
  <actuator><position joint="hip" kp="9" dampratio="1"/></actuator>
  <sensor><contact geom1="toe" data="force" reduce="netforce"/></sensor>
</mujoco>
"""
_TOE = b"""v 0 0 0\nv .1 0 0\nv 0 .2 0\nv 0 0 -.1
f 1 2 3\nf 1 4 2\nf 1 3 4\nf 2 4 3\n"""
_EXTRAS = """
<mujoco>
  <asset>
    <mesh name="ball" builtin="sphere" params="2" scale=".1 .2 .3"
      maxhullvert="9"/>
    <mesh name="sheet" inertia="shell" vertex="0 0 0 1 0 0 0 1 0 1 1 0"
      face="0 1 2 1 3 2"/>
  </asset>
  <worldbody>
    <geom name="floor" type="plane" size="1 1 1"/>
    <geom type="mesh" mesh="sheet" contype="0" conaffinity="0"/>
    <body name="a" sleep="never">
      <joint name="a" range="-1 1" limited="false"/>
      <geom name="a" type="mesh" mesh="ball"/><site name="a"/>
    </body>
    <body name="b" pos="1 0 0">
      <joint type="slide"/><geom name="b" size=".1"/><site name="b"/>
      <site name="c" pos="0 0 1"/>
    </body>
  </worldbody>
  <contact>
    <pair geom1="b" geom2="a" friction=".1 .2"/>
    <pair geom1="floor" geom2="a" margin=".01"/>
    <exclude body1="b" body2="a"/>
  </contact>
  <tendon>
    <spatial stiffness="3"><site site="a"/><site site="c" %s/><site site="b"/>
    </spatial>
  </tendon>
  <custom><numeric name="max_contact_points" data="7"/></custom>
</mujoco>
""" % ('capstan="0.3"' * (mujoco.mj_version() >= 4_002_000))


def _scene():
  """Returns a robot and a terrain that are attached in memory."""
  terrain = mujoco.MjSpec()
  heights = np.random.default_rng(0).random(16)
  terrain.add_hfield(
    name='hills', size=[1, 1, 0.05, 0.1], nrow=4, ncol=4, userdata=heights
  )
  kind = mujoco.mjtTexture.mjTEXTURE_2D
  texture = terrain.add_texture(name='tint', type=kind, width=2, height=2)
  texture.data = bytes(12)
  terrain.add_material(name='tint').textures[1] = 'tint'
  terrain.worldbody.add_body(name='ground').add_geom(
    type=mujoco.mjtGeom.mjGEOM_HFIELD, hfieldname='hills', material='tint'
  )
  robot = mujoco.MjSpec.from_string(_ROBOT, assets={'parts/toe.obj': _TOE})
  scene = mujoco.MjSpec()
  scene.attach(terrain, prefix='terrain/', frame=scene.worldbody.add_frame())
  scene.attach(robot, prefix='robot/', frame=scene.worldbody.add_frame())
  return scene


def _run(mjm):
  """Returns the state and the readings after some steps under controls."""
  mjd, rng = mujoco.MjData(mjm), np.random.default_rng(0)
  mjd.qvel, mjd.ctrl = rng.normal(0, 0.3, mjm.nv), rng.normal(0, 0.3, mjm.nu)
  with models.quiet():
    mujoco.mj_step(mjm, mjd, 5)
  return np.r_[mjd.qpos, mjd.qvel, mjd.act, mjd.sensordata]


class SourcesTest(parameterized.TestCase):
  def written(self, source, mjm):
    """Returns the flat model, having checked that it moves as the model."""
    text = tree.render(flatten.flatten(source, mjm).root)
    flat = mujoco.MjModel.from_xml_string(text)
    np.testing.assert_allclose(_run(flat), _run(mjm), 1e-4, 1e-5)
    return flat

  @parameterized.parameters(
    'everything',
    'linkage',
    'sensed',
    'sleeper',
    'features/forces',
    'features/machine',
    'features/since_3.11.0',
  )
  def test_a_compiled_model(self, name):
    if 'since' in name and mujoco.mj_version() < 3_011_000:
      self.skipTest('this MuJoCo is older than the model')
    mjm = samples.model(name)
    self.assertEqual(self.written(mjm, mjm).nsensor, mjm.nsensor)

  def test_what_compiling_leaves_only_a_trace_of(self):
    mjm = mujoco.MjModel.from_xml_string(_EXTRAS)
    flat = self.written(mjm, mjm)
    self.assertEqual(flat.mesh_graph[flat.mesh_graphadr[0]], 9)
    self.assertFalse(flat.jnt_limited.any())
    self.assertEqual(flat.numeric('max_contact_points').data, 7)
    for name in ('tree_sleep_policy', 'exclude_signature', 'pair_friction'):
      np.testing.assert_array_equal(getattr(flat, name), getattr(mjm, name))

  def test_a_spec_that_mujoco_cannot_save(self):
    scene = _scene()
    mjm = scene.compile()
    with self.assertRaisesRegex(Exception, 'buffer textures'):
      scene.to_xml()
    flat = self.written(scene, mjm)
    self.assertEqual(flat.geom('robot/head').id, mjm.geom('robot/head').id)
    self.assertEqual(flat.geom('robot/toe').condim, 4)
    self.assertLen(scene.textures, 1)

  @parameterized.parameters(True, False)
  def test_changed_numbers_are_written(self, compiled):
    scene = _scene()
    mjm, rng = scene.compile(), np.random.default_rng(0)
    for name in (
      'body_mass body_ipos geom_friction geom_solref jnt_range wrap_prm '
      'actuator_gainprm actuator_biasprm actuator_gear opt.gravity'
    ).split():
      values = parameters.get(mjm, name)
      values *= rng.uniform(0.7, 1.3, values.shape)
    mjm.dof_armature[6], mjm.dof_frictionloss[6], mjm.qpos0[7] = 0.1, 0.2, 0.3
    mjm.geom_sameframe = mjm.body_sameframe = 0  # these assume the old frames
    self.assertIn('dof_invweight0', flatten.flatten(scene, mjm).stale)
    mujoco.mj_setConst(mjm, mujoco.MjData(mjm))
    self.assertEmpty(flatten.flatten(scene, mjm).stale)
    flat = self.written(mjm if compiled else scene, mjm)
    np.testing.assert_array_equal(flat.actuator_biasprm, mjm.actuator_biasprm)

  @parameterized.parameters(
    ('dof_damping', 2, 9, 'dof_damping of #0 of robot/trunk'),
    ('hfield_data', 3, 5, 'hfield_data'),
    ('body_inertia', (2, 0), 9, '(?s)inertia.*robot/trunk'),
  )
  def test_what_mjcf_cannot_state_is_named(self, name, index, value, message):
    scene = _scene()
    mjm = copy.copy(scene.compile())
    getattr(mjm, name)[index] = value
    for source in (scene, mjm):
      with self.assertRaisesRegex(errors.InputError, message):
        flatten.flatten(source, mjm)

  @parameterized.parameters('flexes', 'plugins')
  def test_flexes_and_plugins_need_a_source(self, name):
    path = samples.MODELS / 'features' / f'{name}.xml'
    mjm = models.load(path)
    with self.assertRaisesRegex(errors.InputError, f'{name} were made from'):
      flatten.flatten(mjm, mjm)
    root = flatten.flatten(models.read_spec(str(path)), mjm).root
    flat = mujoco.MjModel.from_xml_string(tree.render(root))
    self.assertEqual((flat.nflex, flat.nplugin), (mjm.nflex, mjm.nplugin))


if __name__ == '__main__':
  absltest.main()
