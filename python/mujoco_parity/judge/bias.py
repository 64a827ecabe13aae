"""Finds a small error that a rollout makes in the same direction at every step.

A single step of a rollout has the table's loose tolerance, because rounding can
decide where a solver stops. Errors of that kind have no direction. An error
that exceeds rounding in nearly every step of a stretch, and that adds up over
the stretch, is a fault however small it is.
"""

from collections.abc import Mapping

import numpy as np

from mujoco_parity.core.ledger import Account
from mujoco_parity.judge import dense

FIELDS = ('rollout.qvel', 'rollout.qpos', 'rollout.act')

_STRETCH = 16  # steps
_LEAST_FAILING = 12  # of the steps in a stretch
_LEAST_ALIGNED = 0.5  # the size of the errors' sum, over the sum of their sizes


def accounts(
  compared: Mapping[str, dense.Dense], steps: np.ndarray
) -> dict[str, Account]:
  """Returns the accounts of the biased steps; the others are not compared.

  Args:
    compared: some steps of a rollout, under the tolerance of rounding alone.
    steps: the number of each step, in ascending order.
  """
  found = {}
  for name in compared.keys() & FIELDS:
    each = compared[name]
    failing = each.failing()
    errors = np.where(failing[:, None], each.value - each.reference, 0)
    if (biased := failing & _in_a_steady_stretch(errors, steps)).any():
      found[name] = each.accounts()[name].without(~biased)
  return found


def _in_a_steady_stretch(errors: np.ndarray, steps: np.ndarray) -> np.ndarray:
  """Returns which steps lie in a stretch whose errors keep one direction.

  `errors` is (steps, numbers), and is 0 in the steps that pass.
  """
  ends = np.searchsorted(steps, steps + _STRETCH)

  def over_each_stretch(values: np.ndarray) -> np.ndarray:
    total = np.cumsum(np.insert(values, 0, 0, axis=0), axis=0)
    return total[ends] - total[:-1]

  sizes = np.linalg.norm(errors, axis=1)
  sums = np.linalg.norm(over_each_stretch(errors), axis=1)
  steady = over_each_stretch(sizes > 0) >= _LEAST_FAILING
  steady &= sums >= _LEAST_ALIGNED * over_each_stretch(sizes)
  covered_until = np.maximum.accumulate(np.where(steady, ends, 0))
  return np.arange(len(steps)) < covered_until
