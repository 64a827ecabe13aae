"""Every private name of Warp and MJWarp that we use.

Where a newer release lacks a name, we do without it and the report says so.
"""

import ast
from collections.abc import Iterator
import contextlib
import functools
import importlib
import inspect
import pathlib
import re
import sys
from typing import Any

import warp as wp

from mujoco_parity.engines import console
from mujoco_parity.engines import guest
from mujoco_parity.engines import installs
from mujoco_parity.engines.mjx import private as mjx_private

_PACKAGES = ('mujoco_warp', mjx_private.WARP_PACKAGE)
_PRINT = re.compile(r'wp\.printf?\(\s*((?:"(?:[^"\\]|\\.)*"\s*)+)')
_CONVERSION = re.compile(r'%[-.\d]*l*[a-z]')
_COLLIDER_LISTS = ('_PRIMITIVE_COLLISION_TYPES', '_PRIMITIVE_COLLISION_FUNC')


def _find(module: str, name: str) -> Any:
  try:
    return getattr(importlib.import_module(module), name, None)
  except ImportError:
    return None


@functools.cache
def _can_compile_side_by_side() -> bool:
  # before it had this lock, Warp could not generate code on two threads at once
  if _find('warp._src.context', '_codegen_lock') is None:
    return False
  parameters = inspect.signature(wp.Module.load).parameters
  return list(parameters)[:3] == ['self', 'device', 'block_dim']


def can_compile_side_by_side() -> bool:
  """Whether kernels.py may call Module.load on threads, and replace it."""
  if _can_compile_side_by_side():
    return True
  if installs.numbers(wp.__version__)[:2] > installs.NEWEST_WARP:
    console.remark(
      f'Warp {wp.__version__} is newer than this release knows, so its '
      'kernels compile one at a time'
    )
  return False


def entry_shape(array: wp.array) -> tuple[int, ...]:
  """Returns the shape of one entry, such as (3,) in an array of vectors."""
  if (shape := getattr(array.dtype, '_shape_', None)) is not None:
    return tuple(shape)
  is_number = wp.types.type_size_in_bytes(array.dtype) <= 4
  return () if is_number else array[:1].numpy().shape[array.ndim :]


def geom_groups(groups: tuple[int, ...]) -> Any:
  """Returns the vector by which MJWarp's rays take their geom groups."""
  vector = _find('mujoco_warp._src.types', 'vec6')
  return (vector or wp.types.vector(6, float))(*groups)


@contextlib.contextmanager
def own_colliders(package: str) -> Iterator[None]:
  """Empties the process-wide list of colliders that 3.10.0 only ever adds to.

  After one model with nativeccd disabled, every later one would get its box-box
  contacts twice.

  Args:
    package: the name of MJWarp's module.

  Yields:
    Nothing.
  """
  module = sys.modules.get(f'{package}._src.collision_primitive')
  with contextlib.ExitStack() as stack:
    for name in _COLLIDER_LISTS:
      if hasattr(module, name):
        stack.enter_context(guest.attribute(module, name, []))
    yield


def printed_lines() -> re.Pattern[bytes]:
  """Returns a regex for each line that MJWarp's kernels can print.

  The formats are read from the sources of each imported copy of MJWarp, so this
  works for any release.
  """
  modules = filter(None, map(sys.modules.get, _PACKAGES))
  return _printed_lines(*(module.__path__[0] for module in modules))


@functools.cache
def _printed_lines(*folders: str) -> re.Pattern[bytes]:
  first: set[str] = set()
  further: set[str] = set()
  for path in (p for each in folders for p in pathlib.Path(each).rglob('*.py')):
    if path.stem.endswith('_test'):
      continue
    for literal in _PRINT.findall(path.read_text(errors='replace')):
      lines = ast.literal_eval(f'({literal})').splitlines()
      patterns = [
        r'\S+'.join(map(re.escape, _CONVERSION.split(line))) for line in lines
      ]
      # a line of nothing but numbers could be anybody's
      if lines and re.search('[a-z]{4}', _CONVERSION.sub('', lines[0])):
        first.add(patterns[0])
        further.update(filter(None, patterns[1:]))
  warning, advice = ('|'.join(each) or '(?!)' for each in (first, further))
  return re.compile(f'(?:(?P<warning>{warning})|{advice})\n'.encode())
