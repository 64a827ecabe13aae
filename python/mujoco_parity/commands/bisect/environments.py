"""Lists releases, and installs each in an environment of our cache, with uv."""

from collections.abc import Sequence
import fcntl
import hashlib
import importlib
import os
import pathlib
import re
import shutil
import subprocess
import sys

from mujoco_parity import errors
from mujoco_parity import files

_NO_UV = 'bisect makes its environments with uv; run: pip install uv'
_UNSATISFIABLE = 'No solution found'
_WHEELS = ('--only-binary', ':all:')
_MOST_CHARACTERS = 400  # of a message of uv's


class UvError(errors.InconclusiveError):
  """What uv said when it failed."""


def _find_uv() -> str:
  if path := shutil.which('uv'):
    return os.path.abspath(path)
  try:
    return importlib.import_module('uv').find_uv_bin()
  except (ImportError, FileNotFoundError) as error:
    raise errors.InputError(_NO_UV) from error


class Environments:
  """The folder of our environments. uv takes its index from the user."""

  def __init__(self) -> None:
    self._uv = _find_uv()
    self.folder = pathlib.Path(files.cache_folder('environments')).absolute()

  def _run(self, *arguments: str, given: str = '') -> str:
    # in our folder, where no project of the user's has its pins
    ran = subprocess.run(
      [self._uv, *arguments, '--quiet', '--color=never'],
      input=given,
      capture_output=True,
      text=True,
      errors='replace',
      cwd=self.folder,
    )
    if ran.returncode:
      said = ' '.join(ran.stderr.split()).removeprefix('error: ')
      raise UvError(said[:_MOST_CHARACTERS] or f'uv exited {ran.returncode}')
    return ran.stdout

  def newest(self, package: str, bound: str) -> str:
    """Returns the newest release within a bound such as `<4.2.0`."""
    listed = self._run(
      *('pip', 'compile', '-', '--no-deps', '--no-header', '--no-annotate'),
      *('--python', sys.executable),
      given=package + bound,
    )
    if not (found := re.search(r'==(\S+)', listed)):
      raise UvError(f'uv named no release of {package}')
    return found[1]

  def before(self, package: str, release: str) -> str | None:
    """Returns the release before one, unless that is the first."""
    try:
      return self.newest(package, f'<{release}')
    except UvError as error:
      if _UNSATISFIABLE in str(error):
        return None
      raise

  def python(self, name: str, requirements: Sequence[str]) -> pathlib.Path:
    """Returns the Python of an environment, which is made on its first use."""
    identity = '\n'.join([sys.base_prefix, sys.version, *requirements])
    digest = hashlib.sha256(identity.encode()).hexdigest()[:12]
    home = self.folder / f'{name}-{digest}'
    python, whole = home / 'bin' / 'python', home / 'requirements.txt'
    with open(self.folder / f'{home.name}.lock', 'w') as lock:
      fcntl.flock(lock, fcntl.LOCK_EX)
      if whole.exists() and python.exists():
        return python
      shutil.rmtree(home, ignore_errors=True)
      try:
        self._run('venv', str(home), '--python', sys.executable)
        self._run(
          'pip', 'install', '--python', str(python), *_WHEELS, *requirements
        )
      except UvError:
        shutil.rmtree(home, ignore_errors=True)
        raise
      files.write_text(whole, '\n'.join(requirements) + '\n')
    return python
