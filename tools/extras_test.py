"""The extras of setup.py add a backend, and leave the installed MuJoCo."""

import runpy

from absl.testing import absltest
from absl.testing import parameterized

_EXTRAS = runpy.run_path('setup.py')['extras']


class ExtrasTest(parameterized.TestCase):
  @parameterized.parameters(
    ('', 'mujoco-warp>=3.10.0'),
    ('mujoco-3.11.0', 'mujoco==3.11.0 mujoco-warp>=3.11.0,<=3.11.0'),
    (
      'mujoco-3.10.0',
      'mujoco==3.10.0 mujoco-warp>=3.10.0,<=3.10.0 warp-lang==1.14.0',
    ),
    (
      'mujoco-4.0.1 mujoco_core-4.0.1',
      'mujoco-core==4.0.1 mujoco-warp>=4.0.0,<=4.0.1',
    ),
  )
  def test_warp(self, installed, required):
    folder = self.create_tempdir()
    for stem in installed.split():
      name, version = stem.split('-')
      metadata = f'Name: {name}\nVersion: {version}\n'
      folder.create_file(f'{stem}.dist-info/METADATA', metadata)
    self.assertEqual(_EXTRAS([folder.full_path])['warp'], required.split())


if __name__ == '__main__':
  absltest.main()
