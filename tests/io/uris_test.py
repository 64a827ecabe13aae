"""The meshes of a URDF, in the user's ROS folders."""

import os
import pathlib
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import mujoco

from mujoco_parity.commands.reduce import flatten
from mujoco_parity.commands.reduce import tree
from mujoco_parity.io import models
from tests import fixture
from tests import user_files

_URDF = """<robot name="bar"><link name="base"/><link name="bar">
  <visual><geometry><mesh filename="package://absent/bar.dae"/></geometry></visual>
  <collision><geometry><mesh filename="{uri}"/></geometry></collision></link>
  <joint name="pin" type="continuous"><parent link="base"/><child link="bar"/>
  <axis xyz="0 1 0"/></joint></robot>"""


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
    self._write(mesh, user_files.TETRAHEDRON)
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
    root = flatten.flatten(path, models.load(path)).root
    self.assertEqual(mujoco.MjModel.from_xml_string(tree.render(root)).nmesh, 1)


if __name__ == '__main__':
  absltest.main()
