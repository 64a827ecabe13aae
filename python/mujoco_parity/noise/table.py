"""Fixed tolerances: those of MuJoCo's parity recipe, and more in its spirit."""

from typing import NamedTuple

import numpy as np

EPSILON = float(np.finfo(np.float32).eps)

# how many times the largest change among the shadows a backend may be off by
SAFETY = 8.0


class Tolerance(NamedTuple):
  absolute: float
  relative: float

  def around(self, reference: np.ndarray) -> np.ndarray:
    return self.absolute + self.relative * np.abs(reference)


POSE = Tolerance(1e-5, 1e-4)
MASS = Tolerance(1e-8, 1e-5)
FORCE = Tolerance(1e-3, 1e-3)
ACCELERATION = Tolerance(1e-2, 1e-3)
SOLVER = Tolerance(1e-1, 1e-2)

# not in the recipe
DIRECTION = Tolerance(1e-3, 0.0)
PARAMETER = Tolerance(1e-8, 1e-4)
VELOCITY = Tolerance(1e-4, 1e-3)
