"""Reads .npy and .npz files without trusting them."""

from collections.abc import Callable, Iterator
import contextlib
import io
import math
import os
import stat
from typing import IO
import warnings
import zipfile

import numpy as np

from mujoco_parity import errors
from mujoco_parity import files

MOST_BYTES = 4 << 30
MOST_ARRAYS = 100_000

NPY_MAGIC = b'\x93NUMPY'
NPZ_MAGIC = (b'PK\x03\x04', b'PK\x05\x06')


class _OtherTypeError(ValueError):
  """An array that holds neither numbers nor text."""


@contextlib.contextmanager
def reading(path: files.PathLike) -> Iterator[IO[bytes]]:
  """Opens a seekable file, and makes any failure in it an InputError."""
  try:
    with open(path, 'rb') as file, warnings.catch_warnings():
      # numpy warns of headers written by Python 2, and reads them well
      warnings.simplefilter('ignore')
      if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        yield file
      else:
        yield _drain(file)
  except Exception as error:
    # damage surfaces as errors of zipfile, zlib, lzma, tokenize, ast and numpy
    cause = getattr(error, 'strerror', None) or errors.one_line(error)
    message = errors.printable(f'cannot read {path}: {cause}')
    raise errors.InputError(message) from error


def load_npz(path: files.PathLike) -> dict[str, np.ndarray]:
  """Returns the arrays of an .npz: numbers, booleans or text, not objects."""
  with reading(path) as file:
    return read_npz(file)


def read_npz(
  file: IO[bytes], needed: Callable[[str], bool] = lambda name: True
) -> dict[str, np.ndarray]:
  """Like `load_npz`, but skips an array of objects unless it is `needed`."""
  if not file.read(4).startswith(NPZ_MAGIC):
    raise ValueError('it is not an .npz file')
  if not zipfile.is_zipfile(file):
    raise ValueError('the .npz file is cut short or damaged')
  with zipfile.ZipFile(file) as archive:
    members = archive.infolist()
    if len(members) > MOST_ARRAYS:
      raise ValueError(f'it holds more than {MOST_ARRAYS:,} arrays')
    _require_size(sum(member.file_size for member in members))
    arrays = {}
    for member in members:
      name = member.filename.removesuffix('.npy')
      if name in arrays:
        raise ValueError(f'it holds two arrays named {name!r}')
      try:
        with archive.open(member) as stream:
          arrays[name] = _read(stream, member.file_size, f'array {name!r}')
      except _OtherTypeError:
        if needed(name):
          raise
    return arrays


def read_npy(file: IO[bytes]) -> np.ndarray:
  """Returns the array of an .npy file that `reading` opened."""
  size = file.seek(0, os.SEEK_END)
  _require_size(size)
  file.seek(0)
  return _read(file, size, 'the array')


def _read(file: IO[bytes], size: int, label: str) -> np.ndarray:
  """Reads an array, after checking its header against the file's `size`."""
  if file.read(len(NPY_MAGIC)) != NPY_MAGIC:
    raise ValueError(f'{label} is not in the .npy format')
  if file.read(2) == b'\x01\x00':
    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
  else:
    shape, _, dtype = np.lib.format.read_array_header_2_0(file)
  if dtype.hasobject:
    raise _OtherTypeError(
      f'{label} holds Python objects, which are never unpickled; '
      'save plain arrays of numbers'
    )
  if dtype.kind not in 'biufSU':
    raise _OtherTypeError(f'{label} has type {dtype}, not numbers or text')
  # an empty axis must not hide a huge one, which a caller would loop over
  _require_size(math.prod(max(n, 1) for n in shape) * max(dtype.itemsize, 1))
  declared, held = math.prod(shape) * dtype.itemsize, size - file.tell()
  if declared != held:
    raise ValueError(
      f'{label} declares {declared:,} bytes and holds {held:,}; '
      'it is cut short, damaged or followed by another array'
    )
  file.seek(0)
  return np.lib.format.read_array(file, allow_pickle=False)


def _require_size(size: int) -> None:
  if size > MOST_BYTES:
    raise ValueError(
      f'it unpacks to {size:,} bytes; the limit is {MOST_BYTES >> 30} GiB'
    )


def _drain(pipe: IO[bytes]) -> IO[bytes]:
  """Reads a pipe up to a limit, since a device such as /dev/zero never ends."""
  most = 256 << 20
  content = pipe.read(most + 1)
  if len(content) > most:
    raise ValueError(f'a pipe may carry at most {most >> 20} MiB')
  return io.BytesIO(content)
