"""Puts some states into a batch of the size that the user trains at."""

import numpy as np

from mujoco_parity.core.states import States


def among(states: States, batch: States) -> tuple[States, np.ndarray]:
  """Returns `batch` with `states` put into it, and their indices there.

  Args:
    states: at most as many as the batch has. The first state of each world goes
      to that world's index, so it keeps its neighbours.
    batch: what fills the other places.
  """
  places = np.full(len(states), -1)
  if states.worlds:
    own, first = np.unique(states.worlds.number, return_index=True)
    places[first] = own
  free = np.setdiff1d(np.arange(len(batch)), places)
  places[places < 0] = free[: (places < 0).sum()]
  rows = np.arange(len(batch))
  rows[places] = len(batch) + np.arange(len(states))
  return States.join([batch, states]).take(rows), places
