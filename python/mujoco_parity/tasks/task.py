"""A training framework's own environment, with any engine under it."""

import abc
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import mujoco
import numpy as np

from mujoco_parity.core.states import States
from mujoco_parity.engines import interface

# Makes the engine that stands in for the framework's. It is given the task's
# model and a state for each world, which carries that world's parameters.
Physics = Callable[[mujoco.MjModel, States], interface.Engine]

# What the environment gives its policy: one array, or an array for each group.
Observation = np.ndarray | Mapping[str, np.ndarray]


class Step(NamedTuple):
  """What one step of the environment gave. Each array has a row an episode.

  Attributes:
    reward: as the trainer receives it.
    rewards: each weighted term of the reward, in the units of `reward`.
    terminations: by name, the episodes that failed or succeeded in this step.
    done: the episodes that ended in this step, by a termination or by time.
    metrics: the task's own measures of this step.
  """

  reward: np.ndarray
  rewards: Mapping[str, np.ndarray]
  terminations: Mapping[str, np.ndarray]
  done: np.ndarray
  metrics: Mapping[str, np.ndarray]


class Episodes(abc.ABC):
  """One episode in each world of a batch.

  No episode starts again. What a world gives after it is done means nothing.

  Attributes:
    observation: what the policy sees now.
  """

  observation: Observation

  @abc.abstractmethod
  def step(self, actions: np.ndarray) -> Step:
    """Takes one step of the environment, with a row of actions an episode."""

  @abc.abstractmethod
  def states(self) -> States:
    """Returns the state of each world, with that world's parameters."""

  @abc.abstractmethod
  def observe(self, states: States, actions: np.ndarray) -> Observation:
    """Returns the observation, without noise, had a step led to these states.

    It stands for `step`, so histories, clocks and commands move on.

    Args:
      states: one for each episode.
      actions: those of that step.
    """


class Task(abc.ABC):
  """An environment, built as training builds it.

  Attributes:
    label: what reports call it.
    framework: 'playground' or 'mjlab'.
    mjm: the model, after the environment's code has set gains and timestep.
    backend: the name of the engine that it trains on.
    device: where that runs, as --device calls it.
    worlds: the size of training's batch.
    substeps: how many steps of the physics one action lasts.
    episode_steps: how many actions an episode has at most.
    action_size: how many numbers an action has.
    actor: the group of the observation that the policy reads; None if the
      observation is one array.
    env: the framework's own object, for its loader of checkpoints.
    name: the task's name in the framework's registry, if it came from there.
  """

  label: str
  framework: str
  mjm: mujoco.MjModel
  backend: str
  device: str
  worlds: int
  substeps: int
  episode_steps: int
  action_size: int
  actor: str | None
  env: Any
  name: str | None

  @abc.abstractmethod
  def start(
    self, count: int, seed: int, physics: Physics | None = None
  ) -> Episodes:
    """Starts episodes on the framework's own engine, or on another.

    The same count and seed give the same starts, parameters, commands, pushes
    and noise on every engine.

    Args:
      count: how many.
      seed: of all that is random in them.
      physics: makes the engine; by default the framework's own runs, untouched.
    """

  @abc.abstractmethod
  def observation_terms(self) -> dict[str, slice]:
    """Returns the entries of each term in what the policy reads."""

  @abc.abstractmethod
  def ranges(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Returns the least and greatest values of each randomized field."""
