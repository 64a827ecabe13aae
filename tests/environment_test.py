"""The user's own environment: its packages, callbacks and ROS folders."""

import importlib.util
import os
import pathlib
import re
import sys
import tomllib
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

import mujoco_parity
from mujoco_parity.backends import installs
from mujoco_parity.backends import registry
from mujoco_parity.cli import check as check_command
from mujoco_parity.commands.reduce import flatten
from mujoco_parity.commands.reduce import tree
from mujoco_parity.inputs import models
from tests import fixture
from tests import inputs

_ARM = fixture.EXAMPLES / 'arm.xml'
_CALLBACKS = (
  'control passive contactfilter sensor act_dyn act_gain act_bias'.split()
)
_URDF = """<robot name="bar"><link name="base"/><link name="bar">
  <visual><geometry><mesh filename="package://absent/bar.dae"/></geometry></visual>
  <collision><geometry><mesh filename="{uri}"/></geometry></collision></link>
  <joint name="pin" type="continuous"><parent link="base"/><child link="bar"/>
  <axis xyz="0 1 0"/></joint></robot>"""


class InstallTest(parameterized.TestCase):
  def _refusal(self, backend, engine, version, present=()):
    """Returns what a user is told, who has only these packages."""
    found = {engine: version}
    with (
      mock.patch.object(mujoco, '__version__', version),
      mock.patch.object(installs, 'installed', found.get),
      mock.patch.object(importlib.util, 'find_spec', present.__contains__),
      self.assertRaises(mujoco_parity.InputError) as caught,
    ):
      registry.require(backend)
    return str(caught.exception)

  @parameterized.parameters(
    ('warp', 'mujoco-core', '4.1.0', 'mujoco-warp==4.1.0'),
    ('warp', 'mujoco-core', '4.0.1', 'mujoco-warp==4.0.1'),
    ('warp', 'mujoco', '3.12.1', 'mujoco-warp==3.12.0'),
    ('warp', 'mujoco', '3.10.0', 'mujoco-warp==3.10.0 warp-lang==1.14.0'),
    ('mjx', 'mujoco', '3.11.0', 'mujoco-mjx==3.11.0'),
    ('steel', 'mujoco-core', '4.2.0', 'newton==1.9.0 mujoco-warp==4.2.0'),
  )
  def test_advice_holds_the_engine(self, backend, engine, version, wanted):
    self.assertEndsWith(
      self._refusal(backend, engine, version),
      f'; run: pip install {wanted} {engine}=={version}',
    )

  @parameterized.parameters(
    ('mjx', '4.0.0', 'no release for MuJoCo 4.0; in another environment'),
    ('mjx64', '4.0.1', 'no release for MuJoCo 4.0; in another environment'),
    ('steel', '3.10.0', 'in another environment'),
    ('newton', '4.2.0', 'in another environment'),
    ('warp', '9.0.0', 'if it has one'),
  )
  def test_no_install_is_made_up(self, backend, version, wanted):
    message = self._refusal(backend, 'mujoco-core', version)
    self.assertIn(wanted, message)
    self.assertNotIn(f'=={version}', message)

  def test_we_require_no_engine_and_each_extra_is_enough(self):
    text = (fixture.ROOT / 'pyproject.toml').read_text()
    project = tomllib.loads(text)['project']
    self.assertNotRegex(' '.join(project['dependencies']), 'mujoco|warp|jax')
    for extra, listed in project['optional-dependencies'].items():
      names = [re.split('[<=>]', each)[0] for each in listed]
      self.assertCountEqual(names, registry._BACKENDS[extra].packages)

  def test_steel_names_the_package_that_it_lacks(self):
    message = self._refusal('steel', 'mujoco-core', '4.2.0', ('newton',))
    self.assertIn('it needs mujoco-warp', message)

  def test_without_mujoco(self):
    with (
      mock.patch.dict(sys.modules, mujoco=None),
      mock.patch.object(
        check_command, 'run', lambda *_: importlib.import_module('mujoco')
      ),
    ):
      ran = fixture.cli('check', _ARM)
    self.assertEqual(ran.code, 2)
    self.assertIn('MuJoCo is not installed', ran.err)


class CallbackTest(parameterized.TestCase):
  def _set(self, name, function):
    setter = getattr(mujoco, f'set_mjcb_{name}')
    setter(function)
    self.addCleanup(setter, None)

  @parameterized.parameters(_CALLBACKS)
  def test_is_refused_and_left_in_place(self, name):
    sources = (_ARM, fixture.example('arm'), mujoco.MjSpec.from_file(str(_ARM)))
    callback = lambda *_: self.fail('it was called')
    self._set(name, callback)
    for source in sources:
      with self.assertRaisesRegex(mujoco_parity.InputError, f'set_mjcb_{name}'):
        mujoco_parity.check(source, backend='native32')
    self.assertIs(getattr(mujoco, f'get_mjcb_{name}')(), callback)

  @parameterized.parameters(
    'check',
    'determinism',
    'sweep --vary=opt.iterations=1,2',
    'reduce --out={folder}/small.xml',
    'baseline --update --file={folder}/baseline.npz',
  )
  def test_every_command_refuses(self, line):
    self._set('passive', lambda *_: None)
    words = line.format(folder=self.create_tempdir().full_path).split()
    ran = fixture.cli(*words, _ARM)
    self.assertEqual(ran.code, 2)
    self.assertIn('mjcb_passive', ran.err)

  def test_one_that_a_policy_sets_is_refused(self):
    policy = lambda *_: self._set('passive', lambda *_: None)
    with self.assertRaisesRegex(mujoco_parity.InputError, 'step 0.*passive'):
      mujoco_parity.check(_ARM, backend='native32', policy=policy)

  def test_a_controller_works_as_the_policy_that_is_advised(self):
    def controller(model, data):
      data.ctrl = 0.25

    self._set('control', controller)
    with self.assertRaisesRegex(mujoco_parity.InputError, 'policy='):
      mujoco_parity.check(_ARM, backend='native32')
    mujoco.set_mjcb_control(None)
    result = fixture.check(_ARM, backend='native32', policy=controller, steps=5)
    self.assertEqual(result.verdict, 'match')
    np.testing.assert_equal(result._detail.tracks['reference']['ctrl'], 0.25)

  def test_a_timer_does_no_harm(self):
    self._set('time', lambda: 0.0)
    self.assertEqual(fixture.check(_ARM, backend='native32').verdict, 'match')


class UrdfTest(parameterized.TestCase):
  def setUp(self):
    super().setUp()
    self.root = pathlib.Path(self.create_tempdir().full_path)
    paths = {
      'ROS_PACKAGE_PATH': f'/absent:{self.root}/ros',
      'AMENT_PREFIX_PATH': f'{self.root}/install',
    }
    self.enter_context(mock.patch.dict(os.environ, paths))

  def _write(self, name, content):
    path = self.root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    return str(path)

  def _robot(self, uri, mesh):
    self._write(mesh, inputs.TETRAHEDRON)
    text = _URDF.format(uri=uri.format(root=self.root))
    return self._write('src/bot/urdf/bar.urdf', text)

  @parameterized.parameters(
    ('package://bot/meshes/a.obj', 'src/bot/meshes/a.obj'),
    ('package://sibling/a.obj', 'src/sibling/a.obj'),
    ('package://meshes/a.obj', 'src/bot/urdf/meshes/a.obj'),
    ('package://renamed/meshes/a.obj', 'src/bot/meshes/a.obj'),
    ('package://far/a.obj', 'ros/far/a.obj'),
    ('package://far/a.obj', 'install/share/far/a.obj'),
    ('file://{root}/my%20meshes/a.obj', 'my meshes/a.obj'),
    ('file://localhost{root}/a.obj', 'a.obj'),
    ('file://../a.obj', 'src/bot/a.obj'),
  )
  def test_finds_the_mesh(self, uri, mesh):
    path = self._robot(uri, mesh)
    for source in (path, os.path.relpath(path), mujoco.MjSpec.from_file(path)):
      self.assertEqual(models.load(source).mesh_vertnum.tolist(), [4])

  def test_a_manifest_names_its_package_and_no_other(self):
    self._write('src/bot/package.xml', '<package><name>real</name></package>')
    path = self._robot('package://real/a.obj', 'src/bot/a.obj')
    self._write('ros/real/a.obj', 'an installed copy, which comes second')
    self.assertEqual(models.load(path).nmesh, 1)

    ran = fixture.cli(
      'check', self._robot('package://far/a.obj', 'src/bot/a.obj')
    )
    self.assertEqual(ran.code, 2)
    self.assertRegex(ran.err, 'package://far/a.obj.*ROS_PACKAGE_PATH')

  def test_it_can_be_checked_and_reduced(self):
    path = self._robot('package://bot/a.obj', 'src/bot/a.obj')
    self.assertEqual(fixture.check(path, backend='native32').verdict, 'match')
    root = flatten.flatten(path, models.load(path), ())
    self.assertEqual(mujoco.MjModel.from_xml_string(tree.render(root)).nmesh, 1)


if __name__ == '__main__':
  absltest.main()
