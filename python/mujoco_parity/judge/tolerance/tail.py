"""Tells the tail of rounding from a fault, by its size and how often it shows.

A tolerance bounds the noise in nearly every state, but a large run still meets
a few states that exceed it a little. A fault is large or systematic; noise is
neither.
"""

import numpy as np

MOST_ERROR = 8.0  # in tolerances; past it, even a single state is a finding

# noise is assumed to exceed e tolerances in at most _SHARE / e^3 of the states
_SHARE = 1e-3
# errors are a finding if the chance that such noise gives them is below this
_UNLIKELY = 0.01


def is_noise(errors: np.ndarray, states: int) -> bool:
  """Whether the tail of rounding explains some errors.

  Args:
    errors: the largest error of each state that has an error over 1.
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
