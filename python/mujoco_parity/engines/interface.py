"""The one interface to a batch of worlds, on CPU MuJoCo or on any backend."""

import abc
from collections.abc import Mapping
import dataclasses
from typing import NamedTuple, Self

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import batch
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.record import Record
from mujoco_parity.core.record import Trajectory
from mujoco_parity.core.states import States
from mujoco_parity.core.worlds import Worlds
from mujoco_parity.engines.reference import pipeline


class Mishaps(NamedTuple):
  """What went wrong in each world, which the state afterwards may not show.

  Attributes:
    overflow: (worlds,) bits of Overflow.
    unstable: (worlds,) whether the engine gave up on a world that had blown up,
      and reset it. An engine that just carries a NaN along does not say so.
  """

  overflow: np.ndarray
  unstable: np.ndarray

  @classmethod
  def of(cls, overflow: np.ndarray) -> Self:
    return cls(overflow, np.zeros(len(overflow), bool))


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
  """Where some worlds start, and what drives them.

  Attributes:
    starts: a state for each world.
    steps: how many to take.
    driving: by name in states.DRIVING, (steps, worlds, numbers). An array with
      only one world drives all worlds alike. A part that is left out keeps its
      first value.
  """

  starts: States
  steps: int
  driving: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)

  @classmethod
  def of(cls, rows: States, worlds: int = 1) -> Self:
    """Returns equal worlds that start in the first row and follow each row."""
    parts = rows.only(states_lib.DRIVING)
    changing = {k: v[:, None] for k, v in parts.items() if (v != v[0]).any()}
    return cls(rows.repeat(worlds), len(rows), changing)

  def at(self, steps: int | slice | np.ndarray) -> batch.Batch:
    """Returns the driving parts of one or more steps, for every world."""
    return {
      name: np.broadcast_to(
        values, (self.steps, len(self.starts), values.shape[-1])
      )[steps]
      for name, values in self.driving.items()
    }

  def world(self, world: int) -> States:
    """Returns one world's plan as a row for each step."""
    own = {k: v[:, world] for k, v in self.at(slice(None)).items()}
    return self.starts.take([world]).repeat(self.steps).replace(own)


@dataclasses.dataclass(frozen=True, eq=False)
class Rollouts:
  """The arrays of each world after each step of a plan.

  Attributes:
    after: by name in mjData, (steps, worlds, numbers): the evolving parts of
      the state, and those of Trajectory.OBSERVED that the engine has.
    overflow: (steps, worlds) bits of Overflow.
    unstable: (steps, worlds), as in Mishaps.
  """

  after: batch.Batch
  overflow: np.ndarray
  unstable: np.ndarray

  @classmethod
  def of(cls, after: batch.Batch, overflow: np.ndarray) -> Self:
    return cls(after, overflow, np.zeros(overflow.shape, bool))

  def world(self, world: int) -> Trajectory:
    after = {name: values[:, world] for name, values in self.after.items()}
    return Trajectory(after, self.overflow[:, world])


class Engine(abc.ABC):
  """Worlds that keep their data from step to step, as in training.

  Arrays go by their names in mjData, and have one flat row for each world, in
  the layouts of core/batch.py.
  """

  _ALSO_FOLLOWED: tuple[str, ...] = ()  # arrays that `follow` reads too

  def __init__(self, mjm: mujoco.MjModel, worlds: int) -> None:
    self.mjm = mjm
    self._size = worlds

  def __len__(self) -> int:
    return self._size

  @abc.abstractmethod
  def write(self, parts: Mapping[str, np.ndarray]) -> None:
    """Sets parts of the state. Those that the engine lacks are ignored."""

  def set_worlds(self, worlds: Worlds | None) -> None:
    """Gives each world its own values of the model, for the steps to come.

    Args:
      worlds: with an entry for each world. They replace all earlier values.
    """
    if worlds and worlds.edits:
      raise errors.InconclusiveError(
        'this backend cannot run worlds whose models differ'
      )

  def reset(self, chosen: np.ndarray) -> None:
    """Gives the worlds of a mask the default state, as mj_resetData does."""
    default = states_lib.initial(self.mjm)
    self.write({
      name: np.where(chosen[:, None], default[name], values)
      for name, values in self.read(*default.parts).items()
    })  # fmt: skip

  @abc.abstractmethod
  def step(self, count: int = 1) -> None:
    """Steps every world, and waits for the device to finish."""

  @abc.abstractmethod
  def forward(self) -> None:
    """Computes all that follows from the state, without advancing it."""

  @abc.abstractmethod
  def field(self, name: str) -> np.ndarray | None:
    """Returns an array, or None if the engine lacks it or it is empty.

    No later call changes the result, and the caller must not change it either.

    Args:
      name: its name in mjData. `contact` is a table of shape (worlds, most
        contacts, columns of batch.CONTACT), which is padded with NaN.
    """

  def read(self, *names: str) -> batch.Batch:
    """Returns the named arrays that it has; by default, the evolving parts."""
    found = {name: self.field(name) for name in names or states_lib.EVOLVING}
    return {k: values for k, values in found.items() if values is not None}

  def record(self, states: States) -> Record | None:
    """Returns the forward pass that the last `forward` or single `step` made.

    It is like the result of Backend.evaluate, but comes from this data and has
    no `step.*`. It is None if only Backend.evaluate can give it.

    Args:
      states: the states that the pass began from.
    """
    del states
    return None

  def mishaps(self) -> Mishaps:
    """Returns what went wrong during the last call of `step` or `forward`."""
    return Mishaps.of(np.zeros(len(self), int))

  def memory(self) -> int | None:
    """Returns the bytes that the worlds' data takes, if known."""
    return None

  def follow(self, plan: Plan) -> Rollouts:
    """Takes a plan's steps, from the state that the worlds are in."""
    shape = plan.steps, len(self)
    names = (*pipeline.observed(self.mjm), *self._ALSO_FOLLOWED)
    found = Rollouts.of({}, np.zeros(shape, int))
    for step in range(plan.steps):
      if plan.driving:
        self.write(plan.at(step))
      self.step()
      for name, values in self.read(*names).items():
        if not step:
          found.after[name] = np.empty((*shape, values.shape[1]), values.dtype)
        found.after[name][step] = values
      found.overflow[step], found.unstable[step] = self.mishaps()
    return found
