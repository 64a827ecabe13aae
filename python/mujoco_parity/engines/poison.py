"""Proves that an engine wrote its outputs, by filling them with NaN first."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np

from mujoco_parity.core import batch

_Rest = TypeVar('_Rest')


class Poison:
  """Which columns of which outputs to fill.

  Engines leave an output at its initial zero when nothing contributes to it.
  Such a column is not filled again, and its zero is judged like any value. A
  column that the engine does not write, and that is not zero, holds a preloaded
  answer. It stays NaN, and fails.
  """

  def __init__(self, columns: Mapping[str, np.ndarray]) -> None:
    self.columns = dict(columns)

  def none(self) -> batch.Batch:
    """Returns masks that fill no column."""
    return {name: np.zeros_like(mask) for name, mask in self.columns.items()}

  def run(
    self, engine: Callable[[batch.Batch], tuple[batch.Batch, _Rest]]
  ) -> tuple[batch.Batch, _Rest]:
    """Returns engine(masks), which fills the masked columns and then runs."""
    outputs, rest = engine(self.columns)
    unwritten = {
      name: np.isnan(outputs[name]) & mask
      for name, mask in self.columns.items()
      if np.isnan(outputs[name].sum())
    }
    if not any(nan.any() for nan in unwritten.values()):
      return outputs, rest

    clean, _ = engine(self.none())
    spared = False
    for name, nan in unwritten.items():
      zero = (nan & (clean[name] == 0)).any(axis=0)
      self.columns[name] = self.columns[name] & ~zero
      spared |= zero.any()
    return engine(self.columns) if spared else (outputs, rest)
