"""The extras of setup.py add a backend, and leave the installed MuJoCo."""

import re
import runpy

from absl.testing import absltest
from absl.testing import parameterized

from mujoco_parity.engines import registry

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

  def test_each_backends_extra_is_enough_for_it(self):
    extras = _EXTRAS([])
    del extras['onnx']  # for checkpoints
    for backend, listed in extras.items():
      names = [re.split('[<=>]', each)[0] for each in listed]
      needed = [package.name for package in registry.needs(backend).packages]
      self.assertCountEqual(names, needed, backend)


if __name__ == '__main__':
  absltest.main()
