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
  """A backend's fields against MuJoCo's, under a tolerance that can grow."""

  def failing(self) -> np.ndarray:
    """Returns the states with a finite number out of tolerance."""

  def widen(self, sample: Record, picked: np.ndarray, rows: np.ndarray) -> None:
    """Widens the tolerance by how far a shadow's sample is from MuJoCo.

    `picked` indexes the sample's states, and `rows` the same states here.
    """

  def accounts(self) -> dict[str, ledger.Account]:
    """Returns the account of each field."""


def out_of_tolerance(error: np.ndarray) -> np.ndarray:
  """Returns the finite errors over 1. No shadow can excuse an infinite one."""
  return (error > 1) & (error < np.inf)


def excesses(
  tolerance: allowances.Tolerance,
  at: tuple[np.ndarray, ...],
  difference: np.ndarray,
  **columns: np.ndarray,
) -> np.ndarray:
  """Returns an EXCESS for each number that `at` indexes, with `columns`."""
  size, gap = tolerance.size[at], difference[at]
  # noise past the shadows' cap does not pass a number, but leaves it in doubt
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
