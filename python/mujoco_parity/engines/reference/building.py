"""Compiles the batched reference over whichever MuJoCo is installed.

pip builds a package without seeing the user's MuJoCo, which may change later
too. So the package holds cc/, and it is compiled at first use, against the
headers and the library in MuJoCo's own wheel.
"""

from collections.abc import Iterator, Sequence
import concurrent.futures
import contextlib
import fcntl
import hashlib
import importlib
import importlib.util
import os
import pathlib
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from types import ModuleType

import mujoco

from mujoco_parity import files
from mujoco_parity import progress
from mujoco_parity.core import threads

# setup.py puts the folder cc/ here
_ROOT = pathlib.Path(__file__).parents[2] / '_source'
# the same options as in tools/cc.bzl
_OPTIONS = ('-O3', '-ffp-contract=off', '-fvisibility=hidden', '-std=c++17')


class BuildError(Exception):
  """Says what this machine or this install lacks."""


def extension(root: pathlib.Path = _ROOT) -> ModuleType:
  """Returns the build of root/cc, from the cache if it is there.

  Raises:
    BuildError: if it cannot be built or loaded.
  """
  sources = sorted((root / 'cc').glob('*.[ch]*'))
  sources = [path for path in sources if 'test' not in path.name]
  wheel = pathlib.Path(mujoco.__file__).parent
  library = wheel / f'libmujoco.so.{mujoco.mj_versionString()}'
  if not sources:
    raise BuildError('this install holds no C++ sources')
  if not library.exists():
    raise BuildError(f'the package mujoco holds no {library.name}')

  made_with = _OPTIONS, mujoco.__version__, _compiler_identity()
  digest = hashlib.sha256(repr(made_with).encode())
  for path in (*sources, *sorted((wheel / 'include').rglob('*.h'))):
    digest.update(path.read_bytes())
  name = digest.hexdigest()[:16] + sysconfig.get_config_var('EXT_SUFFIX')
  built = pathlib.Path(files.cache_folder('reference'), name)
  if not built.exists():
    units = [path for path in sources if path.suffix == '.cc']
    with _locked(built.with_suffix('.lock')):
      if not built.exists():  # another process may have built it meanwhile
        _build(units, [root, wheel / 'include'], library, built)
  return _load(built)


def _command() -> list[str]:
  return shlex.split(os.environ.get('CXX') or 'c++')


def _compiler_identity() -> tuple[object, ...]:
  """Returns what tells one compiler from another, without running it."""
  found = [shutil.which(word) for word in _command()]
  programs = [pathlib.Path(path).resolve() for path in found if path]
  marks = [(p.name, p.stat().st_size, p.stat().st_mtime_ns) for p in programs]
  return _command(), marks


@contextlib.contextmanager
def _locked(path: pathlib.Path) -> Iterator[None]:
  """Lets one process build, while the others of a training job wait."""
  try:
    lock = open(path, 'a')
  except OSError as error:
    raise BuildError(f'{path}: {error.strerror}') from error
  with lock:
    with progress.task('waiting for another process to compile the reference'):
      with contextlib.suppress(OSError):  # some file systems have no locks
        fcntl.flock(lock, fcntl.LOCK_EX)
    yield


def _build(
  units: Sequence[pathlib.Path],
  includes: Sequence[pathlib.Path],
  library: pathlib.Path,
  built: pathlib.Path,
) -> None:
  if not importlib.util.find_spec('pybind11'):
    raise BuildError('pybind11 is not installed')
  python = sysconfig.get_path('include')
  if not os.path.exists(os.path.join(python, 'Python.h')):
    raise BuildError(f"Python's headers are not in {python}")
  folders = (
    *includes,
    importlib.import_module('pybind11').get_include(),
    python,
  )
  options = [*_OPTIONS, '-fPIC', *(f'-I{folder}' for folder in folders)]
  options.append('-DMUJOCO_PARITY_VARIANT="installed"')
  text = f'compiling the reference for MuJoCo {mujoco.__version__}, once'
  try:
    with (
      tempfile.TemporaryDirectory(dir=built.parent) as scratch,
      progress.task(text, len(units), 'files') as task,
      contextlib.ExitStack() as stack,
    ):
      pool = concurrent.futures.ThreadPoolExecutor(threads.count())
      # after a failure, do not wait for the remaining files, as every run would
      stack.callback(pool.shutdown, cancel_futures=True)
      objects = [f'{scratch}/{unit.stem}.o' for unit in units]
      futures = [
        pool.submit(_compiler, *options, '-c', str(unit), '-o', target)
        for unit, target in zip(units, objects, strict=True)
      ]
      for future in concurrent.futures.as_completed(futures):
        future.result()
        task.done += 1
      # linked without an rpath, since `import mujoco` has already loaded that
      # library
      linked = f'{scratch}/linked.so'
      _compiler('-shared', '-pthread', *objects, str(library), '-o', linked)
      os.replace(linked, built)
  except OSError as error:
    raise BuildError(f'{error.filename}: {error.strerror}') from error


def _compiler(*arguments: str) -> None:
  command = _command()
  done = subprocess.run(
    [*command, *arguments], capture_output=True, text=True, errors='replace'
  )
  if done.returncode:
    lines = [line for line in done.stderr.splitlines() if 'error' in line]
    reason = lines[0] if lines else f'exit status {done.returncode}'
    raise BuildError(f'{command[0]} failed: {reason}')


def _load(built: pathlib.Path) -> ModuleType:
  spec = importlib.util.spec_from_file_location(
    'mujoco_parity._native.installed._core', built
  )
  assert spec and spec.loader
  try:
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
  except ImportError as error:
    raise BuildError(str(error)) from error
  return module
