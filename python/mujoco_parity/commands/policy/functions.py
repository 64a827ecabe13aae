"""The user's policy, metrics and termination: made afresh, and called."""

from collections.abc import Callable, Iterator, Mapping
import contextlib
import copy
import dataclasses
import inspect
import os
import sys
import traceback
import types
from typing import Any

import numpy as np

from mujoco_parity import errors
from mujoco_parity.commands.policy.observation import Observation
from mujoco_parity.io import parts

Function = Callable[[Observation], Any]

# the metrics that come with a termination
TERMINATED, DURATION = 'terminated', 'duration'

_OURS = __name__.partition('.')[0]


@dataclasses.dataclass(frozen=True)
class Functions:
  """What one run calls."""

  policy: Function
  metrics: Mapping[str, Function]
  terminate: Function | None

  @property
  def added_metrics(self) -> tuple[str, ...]:
    return () if self.terminate is None else (TERMINATED, DURATION)


class Given:
  """The user's arguments. Each may be a text `FILE.py:NAME`."""

  def __init__(self, policy: Any, metrics: Any, terminate: Any = None) -> None:
    self._arguments = policy, metrics, terminate
    functions = policy, terminate, *_values(metrics)
    # each object that the user gave, with its attributes as they were then
    self._lent = {
      id(owner): (owner, dict(vars(owner)))
      for owner in map(_owner, filter(callable, functions))
      if _keeps_attributes(owner) and not _resets(owner)
    }

  def paths(self) -> list[str]:
    return [_split(a)[0] for a in self._arguments if isinstance(a, str)]

  def fresh(self) -> Functions:
    """Returns functions that remember nothing of an earlier run."""
    self._copy_attributes()
    files = {path: _executed(path) for path in dict.fromkeys(self.paths())}
    policy, metrics, terminate = (
      _named(files, each) if isinstance(each, str) else each
      for each in self._arguments
    )
    _require_metrics(metrics, terminate is not None)
    return Functions(
      _begun('the policy', policy),
      {n: _begun(f'the metric {n}', each) for n, each in metrics.items()},
      None if terminate is None else _begun('terminate', terminate),
    )

  def _copy_attributes(self) -> None:
    """Renews each object in place, since another function may refer to it."""
    memo = {key: owner for key, (owner, _) in self._lent.items()}
    for owner, attributes in self._lent.values():
      vars(owner).clear()
      for name, value in attributes.items():
        vars(owner)[name] = value
        # if one that cannot be copied keeps a state, the repeat will show it
        with contextlib.suppress(Exception):
          tried = dict(memo)
          vars(owner)[name], memo = copy.deepcopy(value, tried), tried

  def give_back(self) -> None:
    """Leaves the user's objects as they were given."""
    for owner, attributes in self._lent.values():
      vars(owner).clear()
      vars(owner).update(attributes)


def _values(metrics: Any) -> list[Any]:
  return list(metrics.values()) if isinstance(metrics, Mapping) else []


def _owner(function: Any) -> Any:
  return function.__self__ if inspect.ismethod(function) else function


def _keeps_attributes(owner: Any) -> bool:
  """Whether it is an instance, and no function or wrapper of one."""
  plain = inspect.isroutine(owner) or inspect.isclass(owner)
  wraps = hasattr(owner, '__wrapped__')
  return hasattr(owner, '__dict__') and not (plain or wraps)


def _resets(owner: Any) -> bool:
  """Whether it has a `reset` that needs no argument."""
  try:
    inspect.signature(owner.reset).bind()
  except (AttributeError, TypeError, ValueError):
    return False
  return True


def _begun(title: str, function: Any) -> Function:
  """Returns an instance of a class, or else the function after its reset."""
  with _blaming(title, 'when it was made or reset'):
    if inspect.isclass(function):
      function = function()
    if _resets(owner := _owner(function)):
      owner.reset()
  if not callable(function):
    raise errors.InputError(
      f'{title} must be a function of worlds, not {type(function).__name__}'
    )
  return function


def _require_metrics(metrics: Any, terminates: bool) -> None:
  if not isinstance(metrics, Mapping):
    raise errors.InputError(
      'metrics must be a dict of functions by name, '
      f'not {type(metrics).__name__}'
    )
  if not (metrics or terminates):
    raise errors.InputError('give at least one metric')
  for name in metrics:
    if not isinstance(name, str):
      raise errors.InputError(f'the name of a metric is a text, not {name!r}')
    if terminates and name in (TERMINATED, DURATION):
      raise errors.InputError(
        f'terminate adds a metric {name!r}; give yours another name'
      )


def _split(text: str) -> tuple[str, str]:
  path, _, name = text.rpartition(':')
  if not (path and name.isidentifier()):
    raise errors.InputError(f'{text!r} is not FILE.py:NAME')
  return path, name


def _named(files: Mapping[str, dict[str, Any]], text: str) -> Any:
  path, name = _split(text)
  if name not in files[path]:
    valid = [
      key
      for key, value in files[path].items()
      if key[0] != '_' and (callable(value) or isinstance(value, Mapping))
    ]
    raise errors.unknown(f'name in {path}:', name, valid)
  return files[path][name]


def _executed(path: str) -> dict[str, Any]:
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
  with _blaming(path, 'when it was loaded'):
    exec(compile(source, module.__file__, 'exec'), vars(module))
  return vars(module)


@contextlib.contextmanager
def _blaming(title: str, when: str) -> Iterator[None]:
  """Turns an error of the user's code into one line, with its place."""
  try:
    yield
  except errors.InconclusiveError:
    raise
  except (Exception, SystemExit) as error:
    if errors.shortage(error):
      raise
    frames = [
      (frame.f_code.co_filename, line)
      for frame, line in traceback.walk_tb(error.__traceback__)
      if frame.f_globals.get('__name__', '').partition('.')[0]
      not in (_OURS, 'contextlib')
    ]
    # the last line in the function's own file, and not one of a library
    own = [each for each in frames if each[0] == frames[0][0]]
    place = (
      f' ({os.path.basename(own[-1][0])}, line {own[-1][1]})' if own else ''
    )
    message = f'{title} raised {type(error).__name__} {when}{place}'
    raise errors.InputError(
      errors.printable(f'{message}: {errors.one_line(error)}')
    ) from error


def call(
  title: str,
  function: Function,
  worlds: Observation,
  shape: tuple[int, ...],
  engine: str,
) -> np.ndarray:
  """Returns a copy of a function's result, which must have this shape."""
  with _blaming(title, f'at step {worlds.step} on {engine}'):
    returned = function(worlds)
  values = parts.numeric(f'the result of {title}', returned)
  # a column for a vector, or the reverse, is no mistake
  if values.shape[:1] != shape[:1] or _long(values.shape) != _long(shape):
    each = f'{shape[1]} controls' if len(shape) > 1 else 'one number'
    raise errors.InputError(
      f'{title} returned shape {values.shape}, but must return {shape}: '
      f'{each} for each of {shape[0]} worlds'
    )
  return values.astype(float).reshape(shape)


def _long(shape: tuple[int, ...]) -> list[int]:
  return [size for size in shape if size != 1]
