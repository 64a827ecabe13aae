"""Finds a backend by name, and checks that its packages are usable."""

import importlib
import importlib.util
from typing import NamedTuple

import mujoco

from mujoco_parity import _version
from mujoco_parity import errors
from mujoco_parity.backends import backend
from mujoco_parity.backends import installs
from mujoco_parity.formats import trace
from mujoco_parity.reference import evaluator
from mujoco_parity.reference import native


class _Entry(NamedTuple):
  folder: str
  cls: str = 'Backend'
  packages: tuple[str, ...] = ()  # the distributions that it needs


_NEWTON = ('newton', 'mujoco-warp')
_BACKENDS = {
  'warp': _Entry('warp', 'Backend', ('mujoco-warp',)),
  'mjx': _Entry('mjx', 'Backend', ('mujoco-mjx',)),
  'mjx64': _Entry('mjx', 'Backend64', ('mujoco-mjx',)),
  'native32': _Entry('native'),
  'newton': _Entry('newton', 'MujocoBackend', _NEWTON),
  'steel': _Entry('newton', 'SteelBackend', _NEWTON),
  'pinocchio': _Entry('pinocchio', 'Backend', ('pin',)),
}
_IMPORTS = {
  'mujoco-warp': 'mujoco_warp',
  'mujoco-mjx': 'mujoco.mjx',
  'newton': 'newton',
  'pin': 'pinocchio',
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
    **{name: installs.installed(name) for name in _DISTRIBUTIONS},
    'native': native.version(),
  }
  return {name: version for name, version in found.items() if version}


def require(name: str) -> None:
  """Raises InputError unless the backend can run here."""
  if name not in _BACKENDS and not name.startswith(trace.PREFIX):
    raise errors.unknown('backend', name, [*_BACKENDS, f'{trace.PREFIX}FILE'])
  if installs.numbers(mujoco.__version__) < installs.OLDEST:
    oldest, newest = map(installs.text, (installs.OLDEST, installs.NEWEST))
    raise errors.InputError(
      f'MuJoCo {mujoco.__version__} is too old; versions {oldest} to {newest} '
      'are supported'
    )
  entry = _BACKENDS.get(name, _Entry('recorded'))
  if name == 'native32' and not native.version():
    raise errors.InputError(native.MISSING)
  _require_packages(name, entry.packages)


def _require_packages(name: str, packages: tuple[str, ...]) -> None:
  series = installs.numbers(mujoco.__version__)[:2]
  remedy = installs.advice(packages)
  if name == 'newton' and series != installs.NEWTON_MUJOCO:
    remedy = installs.NEWTON_ELSEWHERE
  for package in packages:
    if not importlib.util.find_spec(_IMPORTS[package]):
      raise errors.InputError(
        f'backend {name} is not installed: it needs {package}; {remedy}'
      )
    version = package in installs.PAIRED and installs.installed(package)
    if version and installs.numbers(version)[:2] != series:
      raise errors.InputError(
        f'{package} {version} does not match mujoco {mujoco.__version__}; '
        + remedy
      )


def untested_version() -> str | None:
  """Returns a warning if the installed MuJoCo is newer than any we tested."""
  if installs.numbers(mujoco.__version__) <= installs.NEWEST:
    return None
  newest = installs.text(installs.NEWEST)
  return (
    f'MuJoCo {mujoco.__version__} is newer than {newest}, '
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
    module = importlib.import_module(
      f'mujoco_parity.backends.{entry.folder}.engine'
    )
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
