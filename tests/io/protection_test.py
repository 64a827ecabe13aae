"""An output never replaces a file of another kind, nor one that is new."""

import os
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.io import protection
from tests import samples

_KINDS = ('.json', '.xml', '.html', '.npz')


def _released(name):
  return (samples.ROOT / 'tests' / 'released' / name).read_bytes()


class ProtectionTest(parameterized.TestCase):
  def replaceable_by(self, name, content):
    path, kinds = self.create_tempfile(name, content, 'wb').full_path, []
    for kind in _KINDS:
      try:
        protection.require_own_kind(path, kind)
        kinds.append(kind)
      except errors.WriteError as error:
        self.assertIn(f'will not replace {path}', str(error))
    return kinds

  @parameterized.parameters(
    ('report.json', ['.json']),
    ('report2.json', ['.json']),
    ('trace.npz', ['.npz']),
    ('accepted.toml', []),
    ('baseline.npz', []),
    ('ctrl_utf16.csv', []),
    ('hunt-state.json', []),
    ('sink.xml', []),
    ('states.npz', []),
  )
  def test_a_released_file_is_known_under_any_name(self, name, kinds):
    for suffix in ('', *_KINDS):
      self.assertEqual(
        self.replaceable_by(f'a{suffix}', _released(name)), kinds
      )

  @parameterized.parameters(
    ('a', b'<?xml version="1.0"?>\n<testsuites/>', ['.xml']),
    ('a', b'<!DOCTYPE html>', ['.html']),
    ('a', b'', list(_KINDS)),
    ('a.json', b'old', ['.json']),
    ('notes', b'old', []),
    ('package.xml', b'<package/>', []),
    ('settings.json', b'{"kp": 3}', []),
  )
  def test_other_files(self, name, content, kinds):
    self.assertEqual(self.replaceable_by(name, content), kinds)

  @parameterized.parameters(os.link, mock.Mock(side_effect=PermissionError))
  def test_a_file_that_appears_during_the_write_stays(self, link):
    self.enter_context(mock.patch.object(os, 'link', link))
    folder = self.create_tempdir()
    files.write_text(os.path.join(folder, 'free'), 'ours', replace=False)
    with self.assertRaisesRegex(errors.WriteError, 'taken: File exists'):
      with files.atomic(os.path.join(folder, 'taken'), replace=False) as file:
        file.write(b'ours')
        theirs = folder.create_file('taken', 'theirs')
    self.assertEqual(theirs.read_text(), 'theirs')
    self.assertCountEqual(os.listdir(folder), ['free', 'taken'])


if __name__ == '__main__':
  absltest.main()
