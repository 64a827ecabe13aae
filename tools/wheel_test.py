"""Tests the wheel that //python:wheel builds."""

import glob
import pathlib
import subprocess
import sys
import zipfile

from absl.testing import absltest

import mujoco_parity

_LOAD = """
import sys
sys.path.insert(0, sys.argv[1])
import mujoco
from mujoco_parity._native.f32 import _core as f32
from mujoco_parity._native.f64 import _core as f64
from mujoco_parity._native.host import _core as host
from mujoco_parity._native.judge import _core as judge
for core in (f32, f64, host, judge):
  assert core.__file__.startswith(sys.argv[1])
"""


class WheelTest(absltest.TestCase):
  def setUp(self):
    super().setUp()
    (self.path,) = glob.glob('python/wheel/*.whl')
    self.wheel = self.enter_context(zipfile.ZipFile(self.path))

  def test_tag_names_this_python(self):
    python = f'cp3{sys.version_info.minor}'
    self.assertIn(f'-{python}-{python}-manylinux_2_', self.path)

  def test_holds_the_licenses(self):
    self.assertContainsSubset(
      ['LICENSE', 'LICENSE.libccd', 'LICENSE.mujoco', 'LICENSE.pybind11'],
      [name.rpartition('/licenses/')[2] for name in self.wheel.namelist()],
    )

  def test_holds_the_whole_package_and_nothing_else(self):
    root = pathlib.Path(mujoco_parity.__file__).parent
    files = [
      str(path.relative_to(root.parent))
      for path in root.rglob('*')
      if path.is_file() and path.suffix != '.pyc'
    ]
    self.assertIn('mujoco_parity/engines/warp/script.py.tmpl', files)
    names = [n for n in self.wheel.namelist() if '.dist-info/' not in n]
    self.assertCountEqual([n for n in names if '/_source/' not in n], files)
    self.assertIn('mujoco_parity/_source/cc/bindings.cc', names)

  def test_native_builds_load_outside_bazel(self):
    folder = self.create_tempdir().full_path
    self.wheel.extractall(folder)
    subprocess.run([sys.executable, '-c', _LOAD, folder], check=True)


if __name__ == '__main__':
  absltest.main()
