"""The fields of MJX's Model that differ from world to world."""

import operator
from typing import Any

import jax
import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import parameters
from mujoco_parity.core.worlds import Worlds
from mujoco_parity.engines.mjx import private


def get(m: Any, path: str) -> Any:
  return operator.attrgetter(path)(m)


def paths(mjm: mujoco.MjModel, m: Any) -> dict[str, str]:
  """Returns where a Model keeps each field that MjModel has too."""
  found = {}
  for name in parameters.of(mjm):
    group, dot, leaf = name.rpartition('.')
    owner = getattr(m, group, None) if group else m
    if path := private.path(owner, leaf):
      found[name] = group + dot + path
  return found


def first_world(m: Any, fresh: Any) -> Any:
  """Returns a user's Model without its axis of worlds."""
  leaves, structure = jax.tree.flatten(m)
  return structure.unflatten([
    leaf[0] if np.ndim(leaf) > np.ndim(usual) else leaf
    for leaf, usual in zip(leaves, jax.tree.leaves(fresh), strict=True)
  ])  # fmt: skip


def varied(
  mjm: mujoco.MjModel, m: Any, worlds: Worlds | None
) -> dict[str, np.ndarray]:
  """Returns each edited field by its path, with a row for each state."""
  if not (worlds and worlds.edits):
    return {}
  found = {}
  for name, path in paths(mjm, m).items():
    if name in worlds.edits:
      if not isinstance(usual := get(m, path), jax.Array):
        raise errors.InconclusiveError(f'MJX cannot vary {name} by world')
      values = worlds.filled(name, np.asarray(usual))
      found[path] = values.reshape(-1, *usual.shape)
  return found
