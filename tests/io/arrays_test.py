"""Tests for reading the user's .npy and .npz files."""

import io
import random
import zipfile

from absl.testing import absltest
from absl.testing import parameterized
import numpy as np

from mujoco_parity import errors
from mujoco_parity.io import arrays
from tests import user_files

_CTRL = [[0.5, -1.25], [2, 0.125]]


def _npy(array):
  file = io.BytesIO()
  np.save(file, array)
  return file.getvalue()


def _zip(content):
  file = io.BytesIO()
  with zipfile.ZipFile(file, 'w') as archive:
    archive.writestr('a.npy', content)
  return file.getvalue()


def _declaring(shape):
  file = io.BytesIO()
  header = {'descr': '<f8', 'fortran_order': False, 'shape': shape}
  np.lib.format.write_array_header_1_0(file, header)
  return file.getvalue()


class ArraysTest(user_files.Case):
  def test_reads_numbers_and_text(self):
    named = {'a': [np.nan], 'b': True, 'c': 'é', 'd': np.zeros((0, 3), int)}
    np.testing.assert_equal(
      arrays.load_npz(self.file(user_files.npz(**named))), named
    )

  @parameterized.named_parameters(
    ('text', b'1,2', 'not an .npz'),
    ('cut', user_files.npz(a=[1])[:-9], 'cut short'),
    ('objects', user_files.npz(a=np.array([{}])), 'never unpickled'),
    ('complex', user_files.npz(a=[1j]), 'type complex128'),
    ('another_format', _zip(b'hello, world'), 'not in the .npy format'),
    ('lying', _zip(_declaring((1000,))), 'declares 8,000 bytes and holds 0'),
    ('huge', _zip(_declaring((10**12,))), 'limit is 4 GiB'),
    ('huge_and_empty', _zip(_declaring((10**12, 0))), 'limit is 4 GiB'),
  )
  def test_refuses(self, content, message):
    self.refuses(message, arrays.load_npz, self.file(content))

  def test_refuses_what_is_no_file(self):
    self.refuses('No such file', arrays.load_npz, f'{self.folder}/none')
    self.refuses('directory', arrays.load_npz, self.folder)

  def test_damage_is_always_an_input_error(self):
    rng = random.Random(0)
    samples = (
      user_files.npz(ctrl=_CTRL),
      _npy(_CTRL),
      'hip;génou\n1,5;"2"\n'.encode(),
    )
    for content in map(bytearray, samples * 200):
      for _ in range(2):
        content[rng.randrange(len(content))] = rng.randrange(256)
      try:
        self.controls(bytes(content))
      except errors.InputError as error:
        self.assertTrue(str(error).isprintable())


if __name__ == '__main__':
  absltest.main()
