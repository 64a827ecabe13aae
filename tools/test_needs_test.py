"""Tests for finding what a test imports."""

import pathlib

from absl.testing import absltest

from tools import test_needs


class NeedsTest(absltest.TestCase):
  def test_a_test_needs_what_it_and_its_helpers_import(self):
    folder = self.create_tempdir()
    for name, source in {
      'a.py': 'from tests import b\nimport numpy',
      'b.py': 'from tests import a\ndef f():\n  import mujoco_parity.io.user',
      'unused.py': 'import mujoco_parity',
      'broken_test.py': 'def',
      'core/x_test.py': 'from tests import a\nfrom mujoco_parity.core import y',
    }.items():
      folder.create_file(name, source)
    needs = test_needs.needs(pathlib.Path(folder.full_path))
    self.assertEqual(
      needs['core/x_test.py'],
      ['mujoco_parity.core', 'mujoco_parity.io', 'tests.a', 'tests.b'],
    )
    self.assertEmpty(needs['broken_test.py'])


if __name__ == '__main__':
  absltest.main()
