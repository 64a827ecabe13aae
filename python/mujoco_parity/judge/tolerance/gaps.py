"""The inner loops over batches, in C++ where it is built."""

import functools

import numpy as np

from mujoco_parity.engines.reference import evaluator


def pooled(values: np.ndarray, width: int) -> np.ndarray:
  """Returns the largest of each `width` neighbouring columns."""
  # faster than max(axis) over a short axis
  return functools.reduce(
    np.maximum, (values[:, i::width] for i in range(width))
  )


def _gaps(
  value: np.ndarray, reference: np.ndarray | None, width: int, bad: float
) -> np.ndarray:
  """See cc/gaps.h."""
  if core := evaluator.extension('f64') or evaluator.host():
    return core.gaps(value, reference, width, bad)
  result = np.abs(value if reference is None else value - reference)
  if not np.isfinite(result.sum()):
    result[~np.isfinite(result)] = 0
    result[~np.isfinite(value)] = bad
  return pooled(result, width)


def difference(
  value: np.ndarray, reference: np.ndarray, width: int = 1
) -> np.ndarray:
  """Returns |value - reference|: inf for a bad value, 0 for a bad reference."""
  return _gaps(value, reference, width, np.inf)


def spread(
  sample: np.ndarray, reference: np.ndarray, width: int = 1
) -> np.ndarray:
  """Returns |sample - reference|, but 0 where the shadow is not finite."""
  return _gaps(sample, reference, width, 0.0)


def size(values: np.ndarray, width: int = 1) -> np.ndarray:
  """Returns |values|, and 0 for what is not finite."""
  return _gaps(values, None, width, 0.0)


def nudged(
  values: np.ndarray,
  sizes: np.ndarray | None,
  pattern: np.ndarray,
  rows: list[int],
) -> np.ndarray:
  """Returns `rows` of values + pattern * sizes, where None means size 1."""
  if core := evaluator.extension('f64') or evaluator.host():
    return core.nudged(values, sizes, pattern, rows)
  flat = values[rows].reshape(len(rows), len(pattern))
  return flat + pattern * (
    1 if sizes is None else sizes[rows].reshape(flat.shape)
  )
