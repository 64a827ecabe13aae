"""Writes that lose nothing, and the folder for compiled kernels."""

from collections.abc import Hashable, Iterable, Iterator
import contextlib
import fcntl
import os
import pathlib
import secrets
import tempfile
from typing import BinaryIO

from mujoco_parity import errors

PathLike = str | os.PathLike[str]


def require_safe(
  outputs: Iterable[PathLike], inputs: Iterable[PathLike]
) -> None:
  """Fails unless each output can be written, and replaces no other file."""
  read = {_identity(path) for path in inputs if os.path.exists(path)}
  written: dict[Hashable, PathLike] = {}
  for path in outputs:
    _require_writable(path)
    if _is_stream(path):
      continue
    identity = _identity(path)
    if identity in read:
      raise errors.InputError(f'will not write {path}: it is an input')
    if identity in written:
      raise errors.InputError(
        f'two of the outputs are the same file: {written[identity]} and {path}'
      )
    written[identity] = path


def _identity(path: PathLike) -> Hashable:
  """Returns what every name of one file has in common, even of a new file."""
  real = pathlib.Path(os.path.realpath(path))
  if os.path.exists(path):
    status = os.stat(path)
    return status.st_dev, status.st_ino
  return _identity(real.parent), real.name


def _is_stream(path: PathLike) -> bool:
  """Returns whether it is a device or a pipe, which is never replaced."""
  return os.path.exists(path) and not os.path.isfile(path)


def is_our_log(path: PathLike) -> bool:
  """Returns whether what we print is appended to it, as by `>> log`."""
  for descriptor in (1, 2):
    with contextlib.suppress(OSError):
      appends = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND
      if appends and os.path.samestat(os.stat(path), os.fstat(descriptor)):
        return True
  return False


def _require_writable(path: PathLike) -> None:
  """Fails now on a path that would fail after a long run."""
  target = pathlib.Path(path)
  try:
    with contextlib.suppress(FileNotFoundError):
      target.stat()  # fails on a name that is too long, and on a loop of links
  except OSError as error:
    raise errors.InputError(f'cannot write {path}: {error.strerror}') from error
  if target.is_dir():
    raise errors.InputError(f'cannot write {path}: it is a folder')
  needed = [target] if target.exists() else []
  if not _is_stream(path):
    # the new file is made beside the one that a link leads to
    folder = (target.resolve() if target.is_symlink() else target).parent
    if not folder.is_dir():
      raise errors.InputError(f'cannot write {path}: no folder {folder}')
    needed.append(folder)
  if not all(os.access(each, os.W_OK) for each in needed):
    raise errors.InputError(f'cannot write {path}: permission denied')


@contextlib.contextmanager
def atomic(path: PathLike, replace: bool = True) -> Iterator[BinaryIO]:
  """Opens a file that appears at `path` only once it is whole.

  Args:
    path: where the file goes. A device or a pipe is written to directly.
    replace: if false, a file that is there by then stays, and the write fails.

  Yields:
    The file, open for writing bytes.
  """
  target = pathlib.Path(os.path.realpath(path))
  partial = target.with_name(f'.mujoco-parity.{secrets.token_hex(8)}')
  direct = _is_stream(path) or is_our_log(path)
  try:
    with open(path, 'ab') if direct else open(partial, 'wb') as file:
      yield file
    if not direct:
      (os.replace if replace else _create)(partial, target)
  except OSError as error:
    cause = error.strerror or errors.one_line(error)
    raise errors.WriteError(f'cannot write {path}: {cause}') from error
  finally:
    with contextlib.suppress(OSError):
      partial.unlink()


def _create(source: pathlib.Path, target: pathlib.Path) -> None:
  """Gives a file a second name, or fails if that name is taken."""
  try:
    os.link(source, target)
  except FileExistsError:
    raise
  except OSError:
    # Some file systems have no hard links. Reserve the name, and then fill it.
    target.touch(exist_ok=False)
    os.replace(source, target)


@contextlib.contextmanager
def attempt(
  path: PathLike, failures: list[errors.WriteError]
) -> Iterator[None]:
  """Lets the run go on if the block cannot write `path`, and lists why not."""
  try:
    yield
  except errors.WriteError as error:
    failures.append(error)
  except (OSError, MemoryError) as error:
    cause = errors.shortage(error) or errors.one_line(error)
    failures.append(errors.WriteError(f'cannot write {path}: {cause}'))


def write_text(path: PathLike, text: str, replace: bool = True) -> None:
  with atomic(path, replace) as file:
    file.write(text.encode(errors='backslashreplace'))


def given_cache() -> str | None:
  """Returns the folder that the user has chosen for all that is compiled."""
  return os.environ.get('MUJOCO_PARITY_CACHE') or None


def has_user_cache() -> bool:
  """Whether programs can keep their caches in the usual place."""
  return _usable(
    os.environ.get('XDG_CACHE_HOME') or os.path.expanduser('~/.cache')
  )


def cache_folder(name: str) -> str:
  """Returns a writable folder that outlives the run, if there is one."""
  roots = (given_cache(), os.path.expanduser('~/.cache/mujoco-parity'))
  for root in filter(None, roots):
    if _usable(folder := os.path.join(root, name)):
      return folder
  return tempfile.mkdtemp(prefix=f'mujoco-parity-{name}-')


def _usable(folder: str) -> bool:
  with contextlib.suppress(OSError):
    os.makedirs(folder, exist_ok=True)
  return os.access(folder, os.W_OK)
