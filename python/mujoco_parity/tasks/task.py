"""A training framework's own environment, with any engine under it."""

import abc
from collections.abc import Mapping, Sequence
import types
from typing import Any, NamedTuple

import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import change
from mujoco_parity.core import parameters
from mujoco_parity.core import worlds as worlds_lib
from mujoco_parity.core.states import States
from mujoco_parity.engines import simulation
from mujoco_parity.io import models
from mujoco_parity.tasks import swap as swap_lib

Physics = swap_lib.Physics

# What the environment gives its policy: one array, or an array for each group.
Observation = np.ndarray | Mapping[str, np.ndarray]


_RANGE_WORLDS = 256  # whose extremes come within about 1% of a range's ends


class Step(NamedTuple):
  """What one step of the environment gave. Each array has a row an episode.

  Attributes:
    reward: as the trainer receives it.
    rewards: each term of the reward, as the task logs it. Playground's tasks
      log them before they scale the sum by the timestep and clip it.
    terminations: by name, the episodes that failed or succeeded in this step.
      `unstable` has those whose physics blew up.
    done: the episodes that ended in this step, by a termination or by time.
    metrics: the task's own measures of this step.
    overflow: bits of Overflow, for the buffers that were too small. Of the
      framework's own engine, it is what its data shows after the step.
  """

  reward: np.ndarray
  rewards: Mapping[str, np.ndarray]
  terminations: Mapping[str, np.ndarray]
  done: np.ndarray
  metrics: Mapping[str, np.ndarray]
  overflow: np.ndarray


class Episodes(abc.ABC):
  """One episode in each world of a batch.

  Once a world is done, it is put back near a start so that it costs little, and
  what it gives from then on belongs to no episode.

  Attributes:
    observation: what the policy sees now.
    reductions: how the task sums up an episode's values of a metric: by their
      'mean', 'sum' or 'max', or by the 'last'. If it does not say, by the mean.
  """

  observation: Observation
  reductions: Mapping[str, str] = types.MappingProxyType({})
  _swap: swap_lib.Swap | None  # None on the framework's own engine

  @abc.abstractmethod
  def step(self, actions: np.ndarray) -> Step:
    """Takes one step of the environment, with a row of actions an episode."""

  @abc.abstractmethod
  def parts(self) -> dict[str, np.ndarray]:
    """Returns the parts of each world's state, which costs little."""

  @abc.abstractmethod
  def states(self) -> States:
    """Returns the state of each world, with that world's parameters."""

  def changed_in_step(self) -> list[str]:
    """Returns the fields that the last step ran with other values of.

    That is, other than the values that `states` gives its worlds.
    """
    return []

  def observe(self, states: States, actions: np.ndarray) -> Observation:
    """Returns the observation, had a step led to these states.

    It stands for `step`, so histories, clocks and commands move on. Poses and
    sensors are those of the states themselves, as after mj_forward.

    Args:
      states: one for each episode.
      actions: those of that step.
    """
    if self._swap is None:
      raise errors.InputError(
        'states can be observed only in episodes that were given physics'
      )
    self._swap.impose(states)
    try:
      self.step(actions)
    finally:
      self._swap.impose(None)
    return self.observation


class Task(models.Built):
  """An environment, built as training builds it.

  Attributes:
    name: its name in the framework's registry, if it came from there.
    backend: the name of the engine that it trains on.
    device: where that runs, as --device calls it.
    worlds: the size of training's batch.
    substeps: how many steps of the physics one action lasts.
    episode_steps: how many actions an episode has at most.
    runs_side_by_side: whether episodes on CPU MuJoCo share nothing, so that
      threads may each run their own.
  """

  framework: str  # 'playground' or 'mjlab'
  runs_side_by_side = False

  name: str | None
  backend: str
  device: str
  worlds: int
  substeps: int
  episode_steps: int

  @property
  @abc.abstractmethod
  def env(self) -> Any:
    """The framework's own object, for its loader of checkpoints."""

  @property
  @abc.abstractmethod
  def action_size(self) -> int:
    """How many numbers an action has."""

  @property
  @abc.abstractmethod
  def actor(self) -> str | None:
    """The group that the policy reads; None if the observation is one array."""

  @abc.abstractmethod
  def start(
    self,
    count: int,
    seed: int,
    physics: Physics | None = None,
    noise: bool = True,
  ) -> Episodes:
    """Starts episodes on the framework's own engine, or on another.

    The same count and seed give the same starts, parameters, commands, pushes
    and noise on every engine.

    Args:
      count: how many.
      seed: of all that is random in them.
      physics: makes the engine; by default the framework's own runs, untouched.
      noise: whether observations have the noise that they have in training.
    """

  @abc.abstractmethod
  def running(self, count: int, seed: int) -> tuple[Episodes, simulation.Live]:
    """Starts episodes in the cheapest way, for the states that they visit.

    Args:
      count: how many.
      seed: as in `start`.

    Returns:
      The episodes, and the backend's own model and data for their worlds.
    """

  @abc.abstractmethod
  def observation_terms(self) -> dict[str, slice]:
    """Returns the entries of each term in what the policy reads."""

  @abc.abstractmethod
  def style(self, settings: Sequence[change.Setting]) -> list[str]:
    """Returns the lines that make settings in the framework's own terms."""

  @abc.abstractmethod
  def _drawn(self, count: int) -> Mapping[str, worlds_lib.Edit]:
    """Returns how so many freshly started worlds differ from the model."""

  def backend_for(self, name: str) -> str:
    """Returns the backend that a name stands for, in this framework."""
    return name

  def ranges(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Returns the least and greatest values of each randomized field.

    They are the extremes of a batch of freshly started worlds, in the field's
    own shape.
    """
    found = {}
    for name, (columns, values) in self._drawn(_RANGE_WORLDS).items():
      least, most = (np.array(parameters.get(self.mjm, name)) for _ in range(2))
      least.flat[columns], most.flat[columns] = values.min(0), values.max(0)
      found[name] = least, most
    return found
