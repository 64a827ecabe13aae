"""Calls the user's own functions, which begin afresh in each run."""

from collections.abc import Callable, Mapping
import contextlib
import copy
import dataclasses
import inspect
from typing import Any

import numpy as np

from mujoco_parity import errors
from mujoco_parity.commands.policy.episodes import DURATION
from mujoco_parity.commands.policy.episodes import Status
from mujoco_parity.commands.policy.episodes import TERMINATED
from mujoco_parity.io import parts
from mujoco_parity.io import programs

Function = Callable[..., Any]


@dataclasses.dataclass(frozen=True)
class Functions:
  """What one run calls."""

  policy: Function
  metrics: Mapping[str, Function]
  terminate: Function | None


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
    return [programs.split(a)[0] for a in self._arguments if isinstance(a, str)]

  def fresh(self) -> Functions:
    """Returns functions that remember nothing of an earlier run."""
    self._copy_attributes()
    paths = dict.fromkeys(self.paths())
    files = {path: programs.executed(path) for path in paths}

    def named(text: str) -> Any:
      path, name = programs.split(text)
      return programs.named(path, files[path], name)

    policy, metrics, terminate = (
      named(each) if isinstance(each, str) else each for each in self._arguments
    )
    _require_metrics(metrics, terminate is not None)
    return Functions(
      _begun('the policy', policy),
      {n: _begun(f'the metric {n}', each) for n, each in metrics.items()},
      None if terminate is None else _begun('terminate', terminate),
    )

  def _copy_attributes(self) -> None:
    """Gives each object copies of its first attributes.

    The object itself stays, since another function may refer to it.
    """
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
  with programs.blaming(title, 'when it was made or reset'):
    if inspect.isclass(function):
      function = function()
    if _resets(owner := _owner(function)):
      owner.reset()
  if not callable(function):
    raise errors.InputError(
      f'{title} must be a function, not {type(function).__name__}'
    )
  return function


def _require_metrics(metrics: Any, terminates: bool) -> None:
  if not isinstance(metrics, Mapping):
    raise errors.InputError(
      'metrics must be a dict of functions by name, '
      f'not {type(metrics).__name__}'
    )
  for name in metrics:
    if not isinstance(name, str):
      raise errors.InputError(f'the name of a metric is a text, not {name!r}')
    if terminates and name in (TERMINATED, DURATION):
      raise errors.InputError(
        f'terminate adds a metric {name!r}; give yours another name'
      )


def call(
  title: str,
  function: Function,
  argument: Any,
  shape: tuple[int, ...],
  status: Status,
) -> np.ndarray:
  """Returns a copy of a function's result, which must have this shape."""
  with programs.blaming(title, f'at step {status.step} on {status.engine}'):
    returned = function(argument)
  values = parts.numeric(f'the result of {title}', returned)
  # a column for a vector, or the reverse, is no mistake
  if values.shape[:1] != shape[:1] or _long(values.shape) != _long(shape):
    each = f'{shape[1]} actions' if len(shape) > 1 else 'one number'
    raise errors.InputError(
      f'{title} returned shape {values.shape}, but must return {shape}: '
      f'{each} for each of {shape[0]} worlds'
    )
  return values.astype(float).reshape(shape)


def _long(shape: tuple[int, ...]) -> list[int]:
  return [size for size in shape if size != 1]
