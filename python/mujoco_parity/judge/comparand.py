"""What the comparisons of arrays, contacts and rows have in common."""

from typing import Protocol

import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import ledger
from mujoco_parity.core.record import Record
from mujoco_parity.judge.tolerance import allowances

# float32 flushes numbers below this to zero, and MuJoCo clamps at 1e-15
TINY = 1e-14


class Comparand(Protocol):
  """Fields of a backend beside the reference's, under a widening tolerance."""

  def failing(self) -> np.ndarray:
    """Returns the states with a finite number out of tolerance."""

  def widen(self, sample: Record, picked: np.ndarray, rows: np.ndarray) -> None:
    """Takes in a shadow's `picked` states, which are our `rows`."""

  def accounts(self) -> dict[str, ledger.Account]:
    """Returns the account of each field."""


def out_of_tolerance(error: np.ndarray) -> np.ndarray:
  """No shadow excuses an infinite error, so that is not worth a sample."""
  return (error > 1) & (error < np.inf)


def excesses(
  tolerance: allowances.Tolerance,
  at: tuple[np.ndarray, ...],
  difference: np.ndarray,
  **columns: np.ndarray,
) -> np.ndarray:
  """Returns the EXCESS of the numbers at an index, with their other columns."""
  size, gap = tolerance.size[at], difference[at]
  # past its cap the shadows' noise excuses nothing, but it does leave doubt
  doubtful = gap <= allowances.SAFETY * tolerance.noise[at]
  return ledger.excesses(
    error=gap / size,
    tolerance=size,
    allowance=tolerance.source(*at),
    doubt=doubtful * ledger.Doubt.ILL_CONDITIONED,
    **columns,
  )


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
