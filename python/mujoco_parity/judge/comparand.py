"""Helpers for flat lists of compared numbers."""

import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import compiled
from mujoco_parity.core import ledger

# float32 flushes numbers below this to zero, and MuJoCo clamps at 1e-15
TINY: float = compiled.rules.TINY


def excesses(found: np.ndarray) -> np.ndarray:
  """Returns the excesses of cc/judge/account.h as an array of EXCESS."""
  names = found.dtype.names if len(found) else ('state',)
  return ledger.excesses(**{name: found[name] for name in names or ()})


def account(
  count: int,
  state: np.ndarray,
  error: np.ndarray,
  source: np.ndarray,
  excess: np.ndarray,
) -> ledger.Account:
  """Returns the account of a flat list of numbers, each with its state."""
  worst, allowance = np.zeros(count), np.zeros(count, np.int8)
  np.maximum.at(worst, state, error)
  sets = error == worst[state]
  allowance[state[sets]] = source[sets]
  return ledger.Account(worst, allowance, excess)


def largest_by(
  groups: np.ndarray, size: np.ndarray, most: int = 1
) -> np.ndarray:
  """Returns the indices of the `most` largest sizes in each group."""
  order = np.lexsort((-size, groups))
  return order[batch.places(groups[order]) < most]
