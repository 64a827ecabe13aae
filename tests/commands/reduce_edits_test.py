"""The edits of a reduction, judged by CPU MuJoCo alone."""

import copy
import pathlib
import re
import tempfile

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.commands.reduce import assets
from mujoco_parity.commands.reduce import bodies
from mujoco_parity.commands.reduce import flatten
from mujoco_parity.commands.reduce import keyframe
from mujoco_parity.commands.reduce import tree
from mujoco_parity.core import parameters
from mujoco_parity.core import states
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.change import Change
from mujoco_parity.io import models
from tests import robots

_ARM = """
<mujoco>
  <default>
    <geom friction="0.3 0.2" size="0.03"/>
    <default class="rough"><geom friction="0.9"/></default>
  </default>
  <asset>
    <hfield name="hills" nrow="4" ncol="5" size="1 2 0.5 0.1"
      elevation="0 1 2 3 4 3 5 2 1 9 4 4 6 2 1 7 3 5 8 2"/>
    <mesh name="rock" scale="2 1 1"
      vertex="0 0 0 .1 0 0 0 .1 0 0 0 .2 .01 .01 .01"/>
  </asset>
  <worldbody>
    <geom name="hills" type="hfield" hfield="hills" pos="0 0 -2"
      euler="0 0 20"/>
    <body name="target" mocap="true" pos="1 0 0"><geom name="target"/></body>
    <frame pos="0.123456789012 0 1" euler="10 20 30" childclass="rough">
      <body name="base">
        <freejoint name="base"/><geom/>
        <body name="upper" pos="0.2 0 0" euler="0 40 0">
          <joint name="a" axis="1 1 0" pos="0.01 0.02 0" ref="10"/>
          <joint name="b" type="slide" axis="0 1 1"/>
          <joint name="c" axis="0 1 0" pos="0 0 0.03"/>
          <geom name="upper" type="mesh" mesh="rock" pos="0.1 0 0"/>
          <body name="hand" pos="0.3 0 0">
            <joint name="wrist" type="ball" pos="0.02 0 0"/>
            <geom name="hand" pos="0.05 0 0"/><site name="tip" pos="0.1 0 0"/>
          </body>
        </body>
      </body>
    </frame>
  </worldbody>
  <tendon><fixed name="rope"><joint joint="a" coef="2"/></fixed></tendon>
  <equality><joint name="gears" joint1="a" joint2="c"/></equality>
  <actuator>
    <general name="pull" tendon="rope" dyntype="filter"/>
    <motor name="push" joint="b"/>
  </actuator>
  <sensor><actuatorfrc name="force" actuator="pull"/></sensor>
</mujoco>
"""
_URDF = """
<robot name="r">
  <link name="base"/>
  <link name="arm">
    <inertial><mass value="2"/>
      <inertia ixx="1" iyy="1" izz="1.5" ixy="0.1" ixz="0" iyz="0"/></inertial>
    <visual><geometry><sphere radius="0.3"/></geometry></visual>
    <collision><geometry><box size="0.1 0.2 0.3"/></geometry></collision>
  </link>
  <link name="tool">
    <collision><geometry><sphere radius="0.1"/></geometry></collision>
  </link>
  <joint name="j" type="continuous"><parent link="base"/><child link="arm"/>
    <origin xyz="0 0 1" rpy="0.1 0.2 0.3"/></joint>
  <joint name="f" type="fixed"><parent link="arm"/><child link="tool"/>
    <origin xyz="0.4 0 0"/></joint>
</robot>
"""
# looks and names; and what follows from centring a mesh again, in float32
_MAY_CHANGE = re.compile(
  r'name|.*path|key_|bvh_|tex|mat_|light_|skin|mesh_|numeric|oct_|cam_intrinsic'
  r'|.*(rgba|matid|group|dataid)|geom_(aabb|pos|quat|rbound|size)|dof_length'
  r'|tendon_width|.*_user'
)


def _forward(root):
  mjm = mujoco.MjModel.from_xml_string(keyframe.render(root))
  mjd = states_lib.initial(mjm, 0).to_data(mjm)
  mujoco.mj_forward(mjm, mjd)
  return mjm, mjd


def _corners(mjm, mjd, geom):
  """Returns a mesh geom's vertices in the world."""
  i = mjm.geom_dataid[geom]
  local = mjm.mesh_vert[mjm.mesh_vertadr[i] :][: mjm.mesh_vertnum[i]]
  return mjd.geom_xpos[geom] + local @ mjd.geom_xmat[geom].reshape(3, 3).T


class EditsTest(parameterized.TestCase):
  def file(self, text, name='model.xml'):
    path = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory()), name)
    path.write_text(text)
    return str(path)

  def flat(self, path, *changes, compiled=False):
    """Returns a model's tree, the model, and its data in a random state."""
    mjm = Change.of(*changes).model(models.load(path))
    root = flatten.flatten(mjm if compiled else path, mjm).root
    mjd, rng = mujoco.MjData(mjm), np.random.default_rng(0)
    mujoco.mj_integratePos(mjm, mjd.qpos, rng.normal(size=mjm.nv), 0.3)
    for part in 'qvel act ctrl mocap_pos qfrc_applied xfrc_applied'.split():
      getattr(mjd, part).flat = rng.normal(size=getattr(mjd, part).size)
    mjd.eq_active[:1] = mjd.xfrc_applied[0] = False
    state = states.States.from_data([mjd])
    keyframe.attach(root, mjm, state)
    mujoco.mj_forward(mjm, mjd := state.to_data(mjm))
    return root, mjm, mjd

  @parameterized.product(
    name='humanoid shadow_hand arm26 half_cheetah arm.xml arm.urdf'.split(),
    compiled=(False, True),
  )
  def test_flat_model_is_the_same_model(self, name, compiled):
    texts = {'arm.xml': _ARM, 'arm.urdf': _URDF}
    path = self.file(texts[name], name) if name in texts else robots.path(name)
    root, mjm, mjd = self.flat(path, compiled=compiled)
    self.assertNotRegex(keyframe.render(root), 'file=|class=|<frame |<include')
    flat, data = _forward(root)
    theirs = parameters.of(flat)
    for key, ours in parameters.of(mjm).items():
      if not _MAY_CHANGE.match(key) and key != 'eq_active0':
        np.testing.assert_allclose(theirs[key], ours, 1e-11, 1e-12, err_msg=key)
    for key, ours in states.read(mjd).items():
      np.testing.assert_allclose(
        states.read(data)[key], ours, 2e-7, err_msg=key
      )
    for geom in np.flatnonzero(
      mjm.geom_type == int(mujoco.mjtGeom.mjGEOM_MESH)
    ):
      np.testing.assert_allclose(
        _corners(flat, data, geom), _corners(mjm, mjd, geom), atol=1e-6
      )

  def test_overrides_are_written_in(self):
    changes = 'opt.iterations=3', 'flag.gravity=disable', 'dof_damping=0.25'
    root, _, _ = self.flat(
      self.file(_ARM), *changes, 'geom_margin=0.01', 'body_mass=2'
    )
    mjm, _ = _forward(root)
    self.assertEqual((mjm.opt.iterations, mjm.body_mass[-1]), (3, 2))
    self.assertEqual(mjm.opt.disableflags, mujoco.mjtDisableBit.mjDSBL_GRAVITY)
    self.assertEqual({*mjm.dof_damping, *mjm.geom_margin}, {0.25, 0.01})
    with self.assertRaisesRegex(errors.InputError, 'state qpos_spring'):
      self.flat(self.file(_ARM), 'qpos_spring=1')

  def test_removal_takes_what_depends_on_it(self):
    root, _, before = self.flat(self.file(_ARM))
    tree.remove(root, ['joint a', 'geom upper'])
    mjm, mjd = _forward(root)
    self.assertEqual((mjm.ntendon, mjm.neq, mjm.nsensor, mjm.nmesh), (0,) * 4)
    self.assertEqual(mjd.ctrl, before.ctrl[1])
    self.assertEqual(mjm.nv, 11)

  @parameterized.parameters('a', 'b', 'c', 'b c', 'base', 'a b c wrist')
  def test_freezing_and_merging_keep_poses_and_inertia(self, joints):
    root, whole, before = self.flat(self.file(_ARM))
    bodies.freeze(root, [f'joint {name}' for name in joints.split()])
    bodies.dissolve(root, tree.ids(tree.of_kind(root, 'body')))
    mjm, mjd = _forward(root)
    self.assertEqual(mjm.njnt, whole.njnt - len(joints.split()))
    self.assertTrue(mjm.body_jntnum[1:].all())
    for name in ('hand', 'target'):
      np.testing.assert_allclose(
        mjd.geom(name).xpos, before.geom(name).xpos, atol=1e-6
      )
    if joints != 'base':
      np.testing.assert_allclose(mjd.M[:21], before.M[:21], atol=1e-6)

  @parameterized.parameters(True, False)
  def test_rerooting_keeps_the_pose(self, free):
    root, whole, before = self.flat(self.file(_ARM))
    bodies.reroot(root, ['body hand'], free)
    tree.keep_only(root, ['site tip'])
    mjm, mjd = _forward(root)
    self.assertEqual((mjm.nbody, mjm.nv), (2, 6 if free else 3))
    np.testing.assert_allclose(mjd.site_xpos, before.site_xpos, atol=1e-6)
    if free:
      ours, theirs, site = np.empty(6), np.empty(6), mujoco.mjtObj.mjOBJ_SITE
      mujoco.mj_objectVelocity(whole, before, site, 0, ours, 0)
      mujoco.mj_objectVelocity(mjm, mjd, site, 0, theirs, 0)
      np.testing.assert_allclose(theirs, ours, atol=1e-5)

  def test_cropping_keeps_the_ground_where_it_was(self):
    root, _, _ = self.flat(self.file(_ARM))

    def depth(root):
      start, down = np.array([0.2, 1, 3.0]), np.array([0, 0, -1.0])
      return mujoco.mj_rayHfield(*_forward(root), 0, start, down)

    cropped = copy.deepcopy(root)
    for axis in (0, 1):
      assets.crop(cropped, 'hfield hills', axis, 1)
    self.assertEqual(_forward(cropped)[0].nhfielddata, 9)
    self.assertGreater(depth(root), 0)
    self.assertAlmostEqual(depth(cropped), depth(root), places=6)

  def test_hull_drops_inner_vertices(self):
    root, _, _ = self.flat(self.file(_ARM))
    assets.to_hull(root, 'mesh rock')
    self.assertEqual(_forward(root)[0].nmeshvert, 4)

  def test_anonymizing_leaves_no_name(self):
    root, mjm, before = self.flat(self.file(_ARM))
    flatten.anonymize(root, {})
    text = keyframe.render(root)
    for name in filter(None, mjm.names.decode().split('\0')):
      self.assertNotIn(f'"{name}"', text)
    np.testing.assert_allclose(_forward(root)[1].qacc, before.qacc, 1e-4)


if __name__ == '__main__':
  absltest.main()
