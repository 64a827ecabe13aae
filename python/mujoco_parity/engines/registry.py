"""Finds a backend by name, and checks that its packages are usable."""

import importlib
from types import ModuleType
from typing import Any

import mujoco

from mujoco_parity import _version
from mujoco_parity import errors
from mujoco_parity.engines import backend
from mujoco_parity.engines import installs
from mujoco_parity.engines import scripts
from mujoco_parity.engines import simulation
from mujoco_parity.engines import table
from mujoco_parity.engines import watching
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import native
from mujoco_parity.io import trace


def _module(name: str, file: str) -> ModuleType:
  return importlib.import_module(
    f'{__package__}.{table.ROWS[name].folder}.{file}'
  )


def needs(name: str) -> installs.Needs:
  return getattr(_module(name, 'install'), table.ROWS[name].needs)()


def script(name: str) -> scripts.Writer | None:
  """Returns the backend's part of a reproducer script, if it has one."""
  if not table.ROWS[name].has_script:
    return None
  return _module(name, 'script').Writer()


def unwrapped(own: Any) -> Any:
  """Returns a user's model or data; mjlab wraps them to hand out tensors."""
  return getattr(own, 'struct', own)


def _owner(own: Any) -> str | None:
  module = type(unwrapped(own)).__module__
  rows = table.ROWS.items()
  return next((n for n, r in rows if module.startswith(f'{r.module}.')), None)


def is_simulation(data: Any) -> bool:
  """Whether an object is the Data of a backend."""
  return _owner(data) is not None and hasattr(data, 'qpos')


def reader(mjm: mujoco.MjModel, m: Any) -> simulation.Reader:
  """Returns the reader of a user's own model of a backend."""
  if (name := _owner(m)) is None or not hasattr(m, 'opt'):
    modules = [row.module for row in table.ROWS.values() if row.module]
    raise errors.InputError(
      f'm must be a Model of {" or ".join(modules)}, not {type(m).__name__}'
    )
  return _module(name, 'simulation').Reader(mjm, unwrapped(m))


def watcher(
  mjm: mujoco.MjModel, m: Any, settings: watching.Settings
) -> watching.Watcher:
  """Returns what keeps the last steps of a user's own model for a guard."""
  own = reader(mjm, m)
  return _module(str(_owner(m)), 'guard').Watcher(mjm, own, settings)


def versions() -> dict[str, str]:
  """Returns the versions that bear on a result, without importing backends."""
  distributions = dict.fromkeys(
    distribution
    for name in table.ROWS
    for package in needs(name).packages
    for distribution in (package.name, *package.uses)
  )
  found = {
    'mujoco-parity': _version.__version__,
    'mujoco': mujoco.__version__,
    **{name: installs.installed(name) for name in (*distributions, 'numpy')},
    'native': native.version(),
  }
  return {name: version for name, version in found.items() if version}


def require(name: str) -> None:
  """Raises InputError unless the backend can run here."""
  if name not in table.ROWS and not name.startswith(trace.PREFIX):
    raise errors.unknown('backend', name, [*table.ROWS, f'{trace.PREFIX}FILE'])
  if installs.numbers(mujoco.__version__) < installs.OLDEST:
    oldest, newest = map(installs.text, (installs.OLDEST, installs.NEWEST))
    raise errors.InputError(
      f'MuJoCo {mujoco.__version__} is too old; versions {oldest} to {newest} '
      'are supported'
    )
  installs.require_float64()
  if name in table.ROWS:
    needs(name).require(name)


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
  if name not in table.ROWS:
    raise errors.InputError(
      'a trace cannot be run again; only `check` takes one'
    )
  try:
    module = _module(name, 'engine')
  except (ImportError, AttributeError) as error:
    listed = ', '.join(f'{k} {v}' for k, v in versions().items())
    said = (
      f'backend {name} does not import: {errors.one_line(error)} ({listed})'
    )
    if needs(name).are_of_another_release():
      said += f'; {needs(name).advice()}'
    raise errors.InputError(said) from error
  return getattr(module, table.ROWS[name].engine)


def describe() -> dict[str, str]:
  """Returns what `info` prints. It imports the backends, to list devices."""
  lines = versions()
  if note := untested_version():
    lines['warning'] = note
  lines['shadow'] = f'emulated: {native.MISSING}'
  if native.version():
    lines['shadow'] = (
      'native float32 where its float64 build agrees with the reference, '
      'else emulated'
    )
  lines['reference'] = 'batched in C++'
  if isinstance(why := evaluator.host_or_why_not(), str):
    lines['reference'] = f'through the Python bindings, which is slower: {why}'
  for name in table.ROWS:
    try:
      devices = find(name).devices()
      listed = (k if k == 'cpu' else f'{k} ({v})' for k, v in devices.items())
      lines[f'backend {name}'] = ', '.join(listed)
    except errors.InputError as error:
      lines[f'backend {name}'] = str(error)
  return lines
