"""Picks a few of the judged states, for checks that cannot run them all."""

import numpy as np

from mujoco_parity.core import states as states_lib
from mujoco_parity.core.states import States
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import pipeline


def indices(engine: evaluator.Engine, states: States, most: int) -> np.ndarray:
  """Returns the states with the most rows, and those with the most contacts."""
  found = pipeline.constraints(engine, states, 'nefc', 'ncon')
  orders = [
    np.argsort(-np.nan_to_num(found[name][:, 0]), kind='stable')
    for name in ('nefc', 'ncon')
  ]
  return np.union1d(*(order[: max(most // 2, 1)] for order in orders))


def with_others(
  engine: evaluator.Engine, states: States, most: int
) -> np.ndarray:
  """Returns at most `most` indices: the busiest, and evenly spaced others."""
  if len(states) <= most:
    return np.arange(len(states))
  busy = indices(engine, states, most // 3)
  return np.union1d(busy, states_lib.spaced(len(states), most - len(busy)))
