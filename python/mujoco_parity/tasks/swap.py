"""Puts one of our engines behind the arrays that an environment sees."""

from collections.abc import Callable, Mapping
import operator
from typing import Self

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import batch
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.states import States
from mujoco_parity.core.worlds import Edit
from mujoco_parity.core.worlds import Worlds
from mujoco_parity.engines import interface
from mujoco_parity.engines.reference import constants
from mujoco_parity.io import models
from mujoco_parity.tasks import batches

# Makes the engine that stands in for the framework's. It is given the task's
# model and a state for each world, which carries that world's parameters.
Physics = Callable[[mujoco.MjModel, States], interface.Engine]

STATE = (*states_lib.EVOLVING, *states_lib.DRIVING)

# The outputs that every engine lays out as mjData does, a row a world. Others,
# such as contacts and constraint rows, are in each engine's own order.
OUTPUTS = frozenset(
  """
  qacc act_dot sensordata energy xpos xquat xmat xipos ximat xanchor xaxis
  geom_xpos geom_xmat site_xpos site_xmat cam_xpos cam_xmat light_xpos
  light_xdir flexvert_xpos subtree_com subtree_linvel subtree_angmom cinert crb
  cdof cdof_dot cvel cacc cfrc_int cfrc_ext ten_length ten_velocity
  actuator_length actuator_velocity actuator_force qfrc_bias qfrc_spring
  qfrc_damper qfrc_gravcomp qfrc_fluid qfrc_passive qfrc_actuator qfrc_smooth
  qacc_smooth qfrc_constraint qfrc_inverse
  """.split()
)


class UnfilledError(errors.InputError):
  """The environment needs something that only its own engine has."""

  @classmethod
  def reading(cls, name: str) -> Self:
    return cls(
      f'the environment reads data.{name}, which only its own engine fills; '
      'on another engine it can read the state, poses, velocities, forces and '
      'sensors, such as a contact sensor'
    )


def taken_up(exact: np.ndarray, seen: np.ndarray) -> np.ndarray:
  """Returns an engine's state with the entries that an environment has written.

  Args:
    exact: the state in the engine's own precision.
    seen: its rounded copy, as the environment has left it.
  """
  with np.errstate(over='ignore'):
    return np.where(exact.astype(seen.dtype) == seen, exact, seen)


def worlds_of(
  mjm: mujoco.MjModel, backend: str, size: int, edits: Mapping[str, Edit]
) -> Worlds:
  """Returns a batch's worlds, so that MuJoCo reads them as a backend does."""
  number = np.arange(size)
  worlds = constants.completed(mjm, Worlds(size, number, number, edits))
  return batches.as_read_by(backend, mjm, worlds)


class Swap:
  """Runs the steps and forward passes that an environment asks for.

  The engine is made at the first of them, when the worlds are known.
  """

  def __init__(
    self, mjm: mujoco.MjModel, backend: str, physics: Physics
  ) -> None:
    """Takes the task's model and backend, and what stands in for that."""
    self.mjm, self._backend, self._physics = mjm, backend, physics
    self._engine: interface.Engine | None = None
    self._worlds: Worlds | None = None
    self._held: batch.Batch = {}  # the state that the engine has now
    self._imposed: States | None = None
    self._unstable = np.zeros(
      0, bool
    )  # the worlds that blew up in the last run
    self._mishaps: interface.Mishaps | None = None

  def set_model(self, mjm: mujoco.MjModel) -> None:
    self.mjm, self._engine = mjm, None

  def set_edits(self, size: int, edits: Mapping[str, Edit]) -> None:
    """Sets how many worlds there are, and each one's own parameters."""
    self._worlds = worlds_of(self.mjm, self._backend, size, edits)
    if self._engine is not None and len(self._engine) == size:
      self._engine.set_worlds(self._worlds)
    else:
      self._engine = None

  def differences(self, worlds: Worlds) -> list[str]:
    """Returns the fields in which the latest worlds are not the given ones."""
    assert self._worlds is not None
    latest, given = self._worlds.edits, worlds.edits
    return sorted(
      name
      for name in latest.keys() | given.keys()
      if name not in latest
      or name not in given
      or not all(map(np.array_equal, latest[name], given[name]))
    )

  def impose(self, states: States | None) -> None:
    """Makes every step end in these states, until it is given None."""
    self._imposed = states

  def run(self, parts: Mapping[str, np.ndarray], steps: int) -> batch.Batch:
    """Takes some steps from a state, or with none, runs the forward pass.

    Args:
      parts: the state, with a flat row a world, in any precision.
      steps: how many to take.

    Returns:
      The evolving parts afterwards, in the engine's own precision. They are NaN
      in a world that has blown up, as on a GPU, though MuJoCo resets it.
    """
    if steps and self._imposed is not None:
      parts, steps = {**parts, **self._imposed.only(states_lib.EVOLVING)}, 0
    with models.quiet():
      engine = self._started(parts)
      engine.write({
        name: values
        for name, values in parts.items()
        if not np.array_equal(values, self._held.get(name, ()))
      })  # fmt: skip
      if steps:
        engine.step(steps)
      else:
        engine.forward()
      after = engine.read()
    self._held = {**parts, **after}
    latest, earlier = engine.mishaps(), self._mishaps
    self._unstable, self._mishaps = latest.unstable, latest
    if earlier and len(earlier.unstable) == len(engine):
      self._mishaps = interface.Mishaps(*map(operator.or_, earlier, latest))
    return {
      name: self._lost(self._held[name])
      for name in states_lib.EVOLVING
      if name in parts
    }

  def _started(self, parts: Mapping[str, np.ndarray]) -> interface.Engine:
    if self._engine is None:
      default = states_lib.initial(self.mjm).repeat(len(parts['time']))
      with np.errstate(over='ignore'):
        first = States(default.replace(parts).parts, self._worlds)
      self._engine, self._held = self._physics(self.mjm, first), {}
    return self._engine

  def take_mishaps(self) -> interface.Mishaps:
    """Returns what has gone wrong in any run since this was last called."""
    assert self._mishaps is not None
    found, self._mishaps = self._mishaps, None
    return found

  def output(self, name: str) -> np.ndarray:
    """Returns one of OUTPUTS as the last run left it, with a row a world."""
    assert self._engine is not None
    with models.quiet():
      values = self._engine.field(name)
    if values is None:
      raise errors.InconclusiveError(
        f'the environment reads data.{name}, which the engine that stands in '
        'for its own does not compute'
      )
    return self._lost(values)

  def _lost(self, values: np.ndarray) -> np.ndarray:
    if not self._unstable.any():
      return values
    return np.where(self._unstable[:, None], np.nan, values)
