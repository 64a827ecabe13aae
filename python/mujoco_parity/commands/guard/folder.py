"""The folder of incidents, which stays small and never holds a broken file."""

import contextlib
import os
import pathlib

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.io import incidents

_MOST_FILES = 100


def add(folder: pathlib.Path, name: str, content: bytes, most: int) -> str:
  """Writes a new file, and returns its path.

  Args:
    folder: may hold the incidents of other runs, which count and are kept.
    name: of the file.
    content: its bytes.
    most: the bytes that the folder's incidents may take together.

  Raises:
    WriteError: if the file cannot be written, or the folder has no room for it.
  """
  folder.mkdir(parents=True, exist_ok=True)
  sizes = [os.path.getsize(each) for each in incidents.in_folder(folder)]
  if len(sizes) >= _MOST_FILES or sum(sizes) + len(content) > most:
    raise errors.WriteError(
      f'{folder} is at its limit of {_MOST_FILES} incidents or '
      f'{most / 2**20:g} MiB; move some away, or raise disk_mib'
    )
  if not _link_when_whole(folder, name, content):
    with files.atomic(folder / name, replace=False) as file:
      file.write(content)
  return str(folder / name)


def _link_when_whole(folder: pathlib.Path, name: str, content: bytes) -> bool:
  """Writes a file that has no name until it is whole, if the system can.

  A process that is killed meanwhile then leaves nothing behind at all.
  """
  if not hasattr(os, 'O_TMPFILE'):
    return False
  with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
    inside = os.open(folder, os.O_RDONLY)
    stack.callback(os.close, inside)
    unnamed = os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    with open(unnamed, 'wb') as file:
      file.write(content)
      file.flush()
      os.fsync(unnamed)
      os.link(f'/proc/self/fd/{unnamed}', name, dst_dir_fd=inside)
    return True
  return False
