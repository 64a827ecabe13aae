"""Finds a backend by name, and checks that its packages are usable."""

import importlib
import importlib.metadata
import importlib.util
import re
from typing import NamedTuple

import mujoco

from mujoco_parity import _version
from mujoco_parity import errors
from mujoco_parity.engines import backend
from mujoco_parity.engines import evaluator
from mujoco_parity.engines import native
from mujoco_parity.engines import trace

OLDEST, NEWEST = (3, 10, 0), (4, 2, 0)


class _Entry(NamedTuple):
  module: str
  cls: str = 'Backend'
  imports: str | None = None  # what must be installed
  package: str | None = None  # the distribution that installs it
  paired: bool = False  # whether that is released together with MuJoCo


_BACKENDS = {
  'warp': _Entry('warp', 'Backend', 'mujoco_warp', 'mujoco-warp', True),
  'mjx': _Entry('mjx', 'Backend', 'mujoco.mjx', 'mujoco-mjx', True),
  'mjx64': _Entry('mjx', 'Backend64', 'mujoco.mjx', 'mujoco-mjx', True),
  'native32': _Entry('native'),
  'newton': _Entry('newton', 'MujocoBackend', 'newton', 'newton'),
  'steel': _Entry('newton', 'SteelBackend', 'newton', 'newton'),
  'pinocchio': _Entry('pinocchio', 'Backend', 'pinocchio', 'pin'),
}
_DISTRIBUTIONS = (
  'mujoco-warp',
  'mujoco-mjx',
  'warp-lang',
  'jax',
  'newton',
  'pin',
  'numpy',
)


def versions() -> dict[str, str]:
  """Returns the versions that bear on a result, without importing backends."""
  found = {
    'mujoco-parity': _version.__version__,
    'mujoco': mujoco.__version__,
    **{name: _installed(name) for name in _DISTRIBUTIONS},
    'native': native.version(),
  }
  return {name: version for name, version in found.items() if version}


def require(name: str) -> None:
  """Raises InputError unless the backend can run here."""
  if name not in _BACKENDS and not name.startswith(trace.PREFIX):
    raise errors.unknown('backend', name, [*_BACKENDS, f'{trace.PREFIX}FILE'])
  if _numbers(mujoco.__version__) < OLDEST:
    raise errors.InputError(
      f'MuJoCo {mujoco.__version__} is too old; versions '
      f'{_text(OLDEST)} to {_text(NEWEST)} are supported'
    )
  entry = _BACKENDS.get(name, _Entry('trace'))
  if name == 'native32' and not native.version():
    raise errors.InputError(native.MISSING)
  if not (entry.imports and entry.package):
    return
  pin = f'=={mujoco.__version__}' * entry.paired
  remedy = f'run: pip install {entry.package}{pin}'
  if not importlib.util.find_spec(entry.imports):
    raise errors.InputError(f'backend {name} is not installed; {remedy}')
  version = _installed(entry.package) if entry.paired else None
  if version and _numbers(version)[:2] != _numbers(mujoco.__version__)[:2]:
    raise errors.InputError(
      f'{entry.package} {version} does not match mujoco {mujoco.__version__}; '
      + remedy
    )


def untested_version() -> str | None:
  """Returns a warning if the installed MuJoCo is newer than any we tested."""
  if _numbers(mujoco.__version__) <= NEWEST:
    return None
  return (
    f'MuJoCo {mujoco.__version__} is newer than {_text(NEWEST)}, '
    'the newest version that this release was tested with'
  )


def find(name: str) -> type[backend.Backend]:
  """Imports a backend, which takes seconds, and returns its class."""
  require(name)
  if name not in _BACKENDS:
    raise errors.InputError(
      'a trace cannot be run again; only `check` takes one'
    )
  entry = _BACKENDS[name]
  try:
    module = importlib.import_module(f'mujoco_parity.engines.{entry.module}')
  except (ImportError, AttributeError) as error:
    listed = ', '.join(f'{k} {v}' for k, v in versions().items())
    raise errors.InputError(
      f'backend {name} does not import: {errors.one_line(error)} ({listed})'
    ) from error
  return getattr(module, entry.cls)


def describe() -> dict[str, str]:
  """Returns what `info` prints. It imports the backends, to list devices."""
  lines = versions()
  if note := untested_version():
    lines['warning'] = note
  lines['shadow'] = f'emulated: {native.MISSING}'
  if native.version():
    lines['shadow'] = 'native float32 where its twin agrees, else emulated'
  compiled = evaluator.host() is not None
  lines['reference'] = (
    'batched in C++' if compiled else 'through the Python bindings'
  )
  for name in _BACKENDS:
    try:
      devices = find(name).devices()
      listed = (k if k == 'cpu' else f'{k} ({v})' for k, v in devices.items())
      lines[f'backend {name}'] = ', '.join(listed)
    except errors.InputError as error:
      lines[f'backend {name}'] = str(error)
  return lines


def _installed(distribution: str) -> str | None:
  try:
    return importlib.metadata.version(distribution)
  except importlib.metadata.PackageNotFoundError:
    return None


def _numbers(version: str) -> tuple[int, ...]:
  return tuple(int(part) for part in re.findall(r'\d+', version)[:3])


def _text(numbers: tuple[int, ...]) -> str:
  return '.'.join(map(str, numbers))
