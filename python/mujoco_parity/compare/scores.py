"""What comparing one field over some states comes to."""

import dataclasses
from typing import Protocol

import numpy as np

from mujoco_parity.engines import batch

# one number that is out of tolerance
FAILURE = np.dtype([
  ('state', np.int64),
  ('element', np.int64),  # an index or code; see elements.describe
  ('column', np.int32),
  ('error', float),  # the difference over the tolerance
  ('reference', float),
  ('value', float),
])  # fmt: skip
NO_FAILURES = np.zeros(0, FAILURE)


@dataclasses.dataclass(frozen=True)
class Score:
  worst: np.ndarray  # each state's largest error; NaN where it was not judged
  failures: np.ndarray

  def without(self, states: np.ndarray) -> 'Score':
    """Returns the score with the masked states not judged."""
    kept = self.failures[~states[self.failures['state']]]
    return Score(np.where(states, np.nan, self.worst), kept)


class Comparison(Protocol):
  """Fields of a backend beside the reference's, under a widening tolerance."""

  reads: tuple[str, ...]  # what `widen` needs of a sample

  def failing(self) -> np.ndarray:
    """Returns the states with a finite number out of tolerance."""

  def widen(self, sample: batch.Batch, rows: np.ndarray) -> None:
    """Takes in a shadow's results for some of the states."""

  def judged(self) -> dict[str, Score]:
    """Returns the score of each field."""


def failures(**columns: np.ndarray | float) -> np.ndarray:
  result = np.zeros(np.size(columns['state']), FAILURE)
  for name, values in columns.items():
    result[name] = values
  return result


def out_of_tolerance(error: np.ndarray) -> np.ndarray:
  """No shadow excuses an infinite error, so that is not worth a sample."""
  return (error > 1) & (error < np.inf)
