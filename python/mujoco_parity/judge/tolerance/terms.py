"""The size of the terms that are summed into a field: cc/judge/terms.h."""

from collections.abc import Mapping

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import compiled
from mujoco_parity.core.record import Record


def pooled_by(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
  """Gives each column the largest value in its run of equal `groups`."""
  first = batch.places(groups) == 0
  largest = np.maximum.reduceat(values, np.flatnonzero(first), axis=1)
  return largest[:, np.cumsum(first) - 1]


def of(
  name: str,
  mjm: mujoco.MjModel,
  given: Record,
  reference: Mapping[str, np.ndarray],
) -> np.ndarray:
  """Returns the terms of some name, with a row for each state of a record."""
  return compiled.rules.terms(
    compiled.model(mjm),
    compiled.edits(given.states),
    compiled.of_state(given.states.parts) | given.arrays,
    dict(reference),
    name,
  )
