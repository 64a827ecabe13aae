"""Runs the user's own Python files, and blames their errors on their code."""

from collections.abc import Iterator, Mapping
import contextlib
import os
import sys
import sysconfig
import traceback
import types
from typing import Any

from mujoco_parity import errors

_CALLERS = (__name__.partition('.')[0], 'contextlib')
_LIBRARIES = (sysconfig.get_path('stdlib'), sysconfig.get_path('purelib'), '<')


def split(text: str) -> tuple[str, str]:
  """Returns the two halves of FILE.py:NAME."""
  path, _, name = text.rpartition(':')
  if not (path and name.isidentifier()):
    raise errors.InputError(f'{text!r} is not FILE.py:NAME')
  return path, name


def executed(path: str) -> dict[str, Any]:
  """Runs a file as a new module, which may import its neighbours."""
  try:
    with open(path, 'rb') as file:
      source = file.read()
  except OSError as error:
    raise errors.InputError(f'cannot read {path}: {error.strerror}') from error
  folder, name = os.path.split(os.path.abspath(path))
  if folder not in sys.path:
    sys.path.append(folder)
  module = types.ModuleType(f'_user_{os.path.splitext(name)[0]}')
  module.__file__ = os.path.join(folder, name)
  # dataclasses and pickle look for a class's module there
  sys.modules[module.__name__] = module
  with blaming(path, 'when it was loaded'):
    exec(compile(source, module.__file__, 'exec'), vars(module))
  return vars(module)


def named(path: str, names: Mapping[str, Any], name: str) -> Any:
  """Returns one of the names that a file has defined."""
  if name not in names:
    valid = [
      key
      for key, value in names.items()
      if key[0] != '_' and not isinstance(value, types.ModuleType)
    ]
    raise errors.unknown(f'name in {path}:', name, valid)
  return names[name]


@contextlib.contextmanager
def blaming(title: str, when: str) -> Iterator[None]:
  """Turns an error of the user's code into one line, with its place."""
  try:
    yield
  except (errors.InconclusiveError, errors.InputError):
    raise
  except (Exception, SystemExit) as error:
    if errors.shortage(error):
      raise
    frames = [
      (frame.f_code.co_filename, line)
      for frame, line in traceback.walk_tb(error.__traceback__)
      if frame.f_globals.get('__name__', '').partition('.')[0] not in _CALLERS
    ]
    # prefer the last line of the user's own code to a line of a library
    own = [each for each in frames if not each[0].startswith(_LIBRARIES)]
    own = own or frames
    place = (
      f' ({os.path.basename(own[-1][0])}, line {own[-1][1]})' if own else ''
    )
    message = f'{title} raised {type(error).__name__} {when}{place}'
    raise errors.InputError(
      errors.printable(f'{message}: {errors.one_line(error)}')
    ) from error
