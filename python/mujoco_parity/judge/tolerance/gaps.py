"""How far apart two batches are, as cc/judge/numbers.h measures it.

Each function gives the largest of each `width` neighbouring columns.
"""

import numpy as np

from mujoco_parity.core import compiled


def spread(
  sample: np.ndarray, reference: np.ndarray, width: int = 1
) -> np.ndarray:
  """Returns |sample - reference|, but 0 where either is not finite."""
  return compiled.rules.gaps(sample, reference, width, 0.0)


def size(values: np.ndarray, width: int = 1) -> np.ndarray:
  """Returns |values|, and 0 for what is not finite."""
  return spread(values, np.zeros(values.shape), width)
