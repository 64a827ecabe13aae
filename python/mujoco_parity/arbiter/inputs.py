"""What the arbiter's formulas start from: a model, a state, earlier results."""

from collections.abc import Callable, Mapping
import dataclasses
import functools

import mujoco
import numpy as np

from mujoco_parity.arbiter.motion import Motion
from mujoco_parity.core import layouts
from mujoco_parity.core import parameters


class UnknownError(Exception):
  """The arbiter has no formula here. The message names what it lacks one for.

  It must say so and not guess. A formula that leaves a feature out would side
  with an engine that leaves it out too.
  """


@dataclasses.dataclass(frozen=True, eq=False)
class Inputs:
  """One state of one world, in float64.

  Attributes:
    arrays: an engine's results, from which a formula takes the earlier stages.
    contacts: that engine's contacts, with the columns of batch.CONTACT.
    rows: its constraint rows, with the columns of batch.ROW.
    work_out: gives the true value of an array that the engine lacks.
  """

  mjm: mujoco.MjModel
  state: Mapping[str, np.ndarray]
  arrays: Mapping[str, np.ndarray]
  contacts: np.ndarray | None
  rows: np.ndarray | None
  work_out: Callable[['Inputs', str], np.ndarray]

  def __getitem__(self, name: str) -> np.ndarray:
    """Returns an earlier result; the true one if the engine reports none."""
    if name in self.arrays:
      return self.arrays[name]
    return self.work_out(self, name)

  def jacobian(self, name: str, rows: int) -> np.ndarray:
    """Returns `ten_J` or `actuator_moment` as a matrix."""
    return (self[name] if rows else np.zeros(0)).reshape(rows, self.mjm.nv)

  @functools.cached_property
  def motion(self) -> Motion:
    return Motion(self.mjm, self.state)

  @functools.cached_property
  def mass(self) -> np.ndarray:
    """The engine's M, as a matrix."""
    row, column = layouts.mass_entries(self.mjm)
    mass = np.zeros((self.mjm.nv, self.mjm.nv))
    mass[row, column] = mass[column, row] = self['M']
    return mass

  @property
  def gravity(self) -> np.ndarray:
    return self.mjm.opt.gravity * self.allows('GRAVITY')

  def allows(self, *flags: str) -> bool:
    """Whether the model disables none of some flags, such as GRAVITY."""
    bits = (getattr(mujoco.mjtDisableBit, f'mjDSBL_{name}') for name in flags)
    return not any(self.mjm.opt.disableflags & int(bit) for bit in bits)

  def enables(self, flag: str) -> bool:
    bit = getattr(mujoco.mjtEnableBit, f'mjENBL_{flag}', 0)
    return bool(self.mjm.opt.enableflags & int(bit))

  def require_none(self, *names: str) -> None:
    """Raises UnknownError if the model uses any of these fields or flags."""
    for name in names:
      if name.isupper():
        if self.enables(name):
          raise UnknownError(f'the flag {name.lower()}')
        continue
      try:
        is_used = np.any(parameters.get(self.mjm, name))
      except AttributeError:  # an older MuJoCo lacks the feature
        continue
      if is_used:
        raise UnknownError(f'a model with {name}')
