"""Shows a batched mjx.Data in the shape of MJWarp's own Data."""

import dataclasses
import types
from typing import Any

import jax
import numpy as np

from mujoco_parity.engines.mjx import private


class _Array:
  """The few methods of a Warp array that are needed to read a record."""

  device = types.SimpleNamespace(is_cpu=False)  # nothing can write to it

  def __init__(self, values: Any) -> None:
    self._values = values
    self.size, self.shape = values.size, values.shape

  def __getitem__(self, index: Any) -> '_Array':
    # on the host, since JAX would compile each new slice
    return _Array(self.numpy()[index])

  def numpy(self) -> np.ndarray:
    return np.asarray(self._values)


def of(d: Any) -> Any:
  """Returns the view, in which MJX's `efc__J`, say, becomes `efc.J`."""
  view = types.SimpleNamespace()
  for owner in (d, private.inner(d)):
    for field in dataclasses.fields(owner):
      part, _, name = field.name.rpartition('__')
      holder = view
      if part:
        holder = vars(view).setdefault(part, types.SimpleNamespace())
      value = getattr(owner, field.name)
      setattr(
        holder, name, _Array(value) if isinstance(value, jax.Array) else value
      )
  view.nworld = len(d.qpos)
  # MJX's wrapper loses this flag of a step. It has no effect where there are no
  # island groups.
  view.island_order = hasattr(view, 'island_groups')
  return view
