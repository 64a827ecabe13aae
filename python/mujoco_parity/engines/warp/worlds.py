"""The fields of MJWarp's Model that differ from world to world."""

from collections.abc import Collection, Iterable, Iterator, Mapping
import copy
from typing import Any

import mujoco
import numpy as np
import warp as wp

from mujoco_parity import errors
from mujoco_parity.core.record import Record
from mujoco_parity.core.states import States
from mujoco_parity.core.worlds import Edit
from mujoco_parity.core.worlds import Worlds
from mujoco_parity.engines.warp import data as warp_data

# MJWarp keeps this option as 1 / sqrt(impratio)
IMPRATIO, INVERSE_ROOT = 'opt.impratio', 'impratio_invsqrt'

_GROUPS = ('opt', 'stat')


def shallow_copy(m: Any) -> Any:
  """Returns a copy of a Model whose fields and options can be replaced."""
  m = copy.copy(m)
  for group in _GROUPS:
    if hasattr(m, group):
      setattr(m, group, copy.copy(getattr(m, group)))
  return m


def _place(m: Any, name: str) -> tuple[Any, str]:
  """Returns the object that holds a field of MjModel, and its name there."""
  group, _, leaf = name.rpartition('.')
  owner = getattr(m, group, None) if group else m
  return owner, INVERSE_ROOT if name == IMPRATIO else leaf


def _may_vary(owner: Any, leaf: str) -> bool:
  spec = owner.__dataclass_fields__[leaf].type
  return (getattr(spec, 'shape', None) or [None])[0] == '*'


def _common_names(mjm: mujoco.MjModel, m: Any, by_world: bool) -> Iterator[str]:
  names = [n for n in dir(mjm) if isinstance(getattr(mjm, n), np.ndarray)]
  names += [f'{g}.{n}' for g in _GROUPS for n in dir(getattr(mjm, g))]
  for name in names:
    owner, leaf = _place(m, name)
    if leaf not in getattr(owner, '__dataclass_fields__', ()):
      continue
    if _may_vary(owner, leaf) == by_world:
      yield name


def fields(
  mjm: mujoco.MjModel, m: Any, by_world: bool
) -> Iterator[tuple[str, np.ndarray]]:
  """Yields a Model's fields that MjModel has too, in MjModel's terms."""
  for name in _common_names(mjm, m, by_world):
    value = getattr(*_place(m, name))
    values = value.numpy() if isinstance(value, wp.array) else np.array(value)
    yield name, for_mujoco(name, values)


def for_mujoco(name: str, values: np.ndarray) -> np.ndarray:
  return values**-2 if name == IMPRATIO else values


def varying_paths(mjm: mujoco.MjModel, m: Any) -> dict[str, str]:
  """Returns where a Model keeps each of MjModel's fields that can vary."""
  return {
    name: f'opt.{INVERSE_ROOT}' if name == IMPRATIO else name
    for name in _common_names(mjm, m, by_world=True)
    if getattr(*_place(m, name)).size
  }


def varying(m: Any) -> Iterator[wp.array]:
  """Yields a Model's arrays that can differ by world, and are not empty."""
  for owner in (m, *(getattr(m, g) for g in _GROUPS if hasattr(m, g))):
    for leaf in owner.__dataclass_fields__:
      if _may_vary(owner, leaf) and (array := getattr(owner, leaf)).size:
        yield array


def assign(m: Any, edits: Mapping[str, Edit], versions: np.ndarray) -> None:
  """Gives each world of a Model one version of some edits, in place."""
  edits = {k: Edit(e.columns, e.of(versions)) for k, e in edits.items()}
  number = np.arange(len(versions))
  new = batched(m, Worlds(len(number), number, number, edits))
  for name in edits:
    (owner, leaf), (source, _) = _place(m, name), _place(new, name)
    if getattr(owner, leaf).shape == getattr(source, leaf).shape:
      wp.copy(getattr(owner, leaf), getattr(source, leaf))
    else:
      setattr(owner, leaf, getattr(source, leaf))


def copy_common(source: Any, m: Any, names: Iterable[str]) -> None:
  """Copies the named fields and the plain options from `source` to `m`."""
  for name in names:
    if isinstance(array := getattr(*_place(source, name)), wp.array):
      getattr(*_place(m, name)).assign(array.numpy())
  for name, value in vars(source.opt).items():
    if not isinstance(value, wp.array):
      setattr(m.opt, name, value)


def last_pass(
  mjm: mujoco.MjModel,
  d: Any,
  states: States,
  rows: np.ndarray,
  names: Collection[str],
) -> Record:
  """Returns the record of some worlds of a Data, or of MJX's view of one."""
  d = warp_data.of_worlds(d, rows)
  arrays = {name: warp_data.field(mjm, d, name) for name in names}
  return warp_data.record(mjm, d, states.take(rows), {}).replace(
    arrays={k: v for k, v in arrays.items() if v is not None}
  )


def batched(m: Any, worlds: Worlds | None) -> Any:
  """Returns a Model with each state's edits, a world for each state."""
  if not (worlds and worlds.edits):
    return m
  m = shallow_copy(m)
  for name, edit in worlds.edits.items():
    owner, leaf = _place(m, name)
    if (like := getattr(owner, leaf, None)) is None:
      continue
    if not _may_vary(owner, leaf):
      raise errors.InconclusiveError(f'this MJWarp cannot vary {name} by world')
    first = like[:1].numpy()[0]
    own = worlds if len(edit.values) > 1 else worlds.take([0])
    values = own.filled(name, first).reshape(-1, *first.shape)
    values = values**-0.5 if name == IMPRATIO else values
    setattr(owner, leaf, wp.array(values, dtype=like.dtype))
  return m


def overwrite(
  m: Any, before: Worlds | None, new: Any, after: Worlds | None
) -> bool:
  """Copies one result of `batched` into another, if their shapes match.

  A captured graph then stays valid.

  Args:
    m: the Model to change.
    before: the worlds that it was made for.
    new: the Model to copy from.
    after: the worlds that this was made for.

  Returns:
    Whether it was copied.
  """
  if not (before and after and before.edits.keys() == after.edits.keys()):
    return False
  pairs: list[tuple[Any, Any]] = [
    (getattr(*_place(m, name), None), getattr(*_place(new, name), None))
    for name in after.edits
  ]
  pairs = [(old, values) for old, values in pairs if old is not None]
  if any(old.shape != values.shape for old, values in pairs):
    return False
  for old, values in pairs:
    wp.copy(old, values)
  return True
