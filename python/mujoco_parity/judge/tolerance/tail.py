"""Tells the tail of rounding from a fault, by its size and how often it shows.

A tolerance bounds the noise of nearly every state, and a large run still meets
a few that pass it a little. A fault is large or systematic; noise is neither.
"""

import numpy as np

MOST_ERROR = 8.0  # tolerances, past which even a single state is a finding

# noise is taken to pass e tolerances in at most this share of states over e^3
_SHARE = 1e-3
# errors that such noise is less likely than this to give are a finding
_UNLIKELY = 0.01


def is_noise(errors: np.ndarray, states: int) -> bool:
  """Whether the tail of rounding explains some errors.

  Args:
    errors: the largest error of each state in which one is over 1.
    states: how many states were compared.
  """
  errors = np.sort(errors)[::-1]
  if not errors[0] <= MOST_ERROR:
    return False
  seen = np.arange(1, len(errors) + 1)  # states with at least each error
  expected = np.minimum(states * _SHARE / errors**3, seen)
  # Chernoff's bound on a Poisson count that high
  log_chance = seen - expected + seen * np.log(expected / seen)
  return bool(log_chance.min() > np.log(_UNLIKELY))
