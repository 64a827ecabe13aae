"""Atomic writes, and the folder for compiled kernels."""

from collections.abc import Iterator
import contextlib
import os
import pathlib
import secrets
import tempfile
from typing import BinaryIO

from mujoco_parity import errors

PathLike = str | os.PathLike[str]


def require_writable(path: PathLike) -> None:
  """Fails now on a path that would fail after a long run."""
  target = pathlib.Path(path)
  if target.is_dir():
    raise errors.InputError(f'cannot write {path}: it is a folder')
  if not target.parent.is_dir():
    raise errors.InputError(f'cannot write {path}: no folder {target.parent}')
  if not os.access(target if target.exists() else target.parent, os.W_OK):
    raise errors.InputError(f'cannot write {path}: permission denied')


@contextlib.contextmanager
def atomic(path: PathLike) -> Iterator[BinaryIO]:
  """Opens a file that takes the place of `path` only once it is whole."""
  target = pathlib.Path(path)
  # a device or pipe, such as /dev/stdout, must not be replaced
  direct = target.exists() and not target.is_file()
  target = target if direct else target.resolve()
  partial = target.with_name(f'.{target.name}.{secrets.token_hex(4)}')
  try:
    with open(target if direct else partial, 'wb') as file:
      yield file
    if not direct:
      os.replace(partial, target)
  except OSError as error:
    raise errors.InputError(f'cannot write {path}: {error.strerror}') from error
  finally:
    with contextlib.suppress(OSError):
      partial.unlink()


def write_text(path: PathLike, text: str) -> None:
  with atomic(path) as file:
    file.write(text.encode(errors='backslashreplace'))


def cache_folder(name: str) -> str:
  """Returns a writable folder that outlives the run, if there is one."""
  roots = (
    os.environ.get('MUJOCO_PARITY_CACHE'),
    os.path.expanduser('~/.cache/mujoco-parity'),
  )
  for root in filter(None, roots):
    folder = os.path.join(root, name)
    with contextlib.suppress(OSError):
      os.makedirs(folder, exist_ok=True)
      if os.access(folder, os.W_OK):
        return folder
  return tempfile.mkdtemp(prefix=f'mujoco-parity-{name}-')
