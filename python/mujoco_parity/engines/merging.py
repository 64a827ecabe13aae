"""Applies a change of the MjModel to the user's own backend model.

An experiment must be the user's run with one change. A fresh put_model would
lose the user's edits and callbacks. So the backend converts the MjModel with
and without the change, and only what differs between the two conversions is
copied into the user's model.
"""

from collections.abc import Callable
import copy
import dataclasses
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mujoco_parity import errors

_Model = TypeVar('_Model')


class Arrays(NamedTuple):
  """How to handle a backend's arrays.

  Attributes:
    types: the classes of its arrays.
    read: converts one of its arrays to NumPy.
    like: takes one of its arrays and a NumPy array, and converts the second to
      the kind of the first.
  """

  types: tuple[type, ...]
  read: Callable[[Any], np.ndarray]
  like: Callable[[Any, np.ndarray], Any]


def merged(
  theirs: _Model, before: _Model, after: _Model, arrays: Arrays, name: str = 'm'
) -> _Model:
  """Returns a user's model, or a part of it, with one more change.

  Args:
    theirs: the user's model, which is not modified.
    before: the backend's conversion of the MjModel that it stands for.
    after: its conversion of the changed MjModel.
    arrays: how to handle the backend's arrays.
    name: what a message calls this part.

  Raises:
    InconclusiveError: if the change rebuilds a table that the user has edited.
  """
  if dataclasses.is_dataclass(after):
    result = copy.copy(theirs)
    for field, new in vars(after).items():
      if hasattr(theirs, field) and hasattr(before, field):
        own, old = getattr(theirs, field), getattr(before, field)
        new = merged(own, old, new, arrays, f'{name}.{field}')
      object.__setattr__(result, field, new)
    return result
  if _same(before, after, arrays):
    return theirs
  if _same(before, theirs, arrays):
    return after
  return _both(theirs, before, after, arrays, name)


def _both(
  theirs: Any, before: Any, after: Any, arrays: Arrays, name: str
) -> Any:
  """Merges a field that both the user and the change have altered."""
  if name.endswith('flags'):
    changed = int(before) ^ int(after)
    return type(after)(int(theirs) & ~changed | int(after) & changed)
  if isinstance(after, int | float):
    return after
  if isinstance(after, arrays.types) and isinstance(theirs, arrays.types):
    own, old, new = map(arrays.read, (theirs, before, after))
    # the user's may have a row for each world
    by_world = old.shape[:1] == (1,) and own.shape[1:] == old.shape[1:]
    if old.shape == new.shape and (own.shape == old.shape or by_world):
      return arrays.like(theirs, np.where(old == new, own, new))
  raise errors.InconclusiveError(
    f'this change would undo your own change of {name}'
  )


def _same(one: Any, other: Any, arrays: Arrays) -> bool:
  if isinstance(one, arrays.types) and isinstance(other, arrays.types):
    one, other = arrays.read(one), arrays.read(other)
    return one.shape == other.shape and one.tobytes() == other.tobytes()
  if dataclasses.is_dataclass(one) and dataclasses.is_dataclass(other):
    return _same(vars(one), vars(other), arrays)
  if isinstance(one, dict) and isinstance(other, dict):
    return _same(list(one.items()), list(other.items()), arrays)
  if isinstance(one, list | tuple) and isinstance(other, list | tuple):
    return len(one) == len(other) and all(
      _same(a, b, arrays) for a, b in zip(one, other, strict=True)
    )
  return bool(np.array_equal(one, other))
