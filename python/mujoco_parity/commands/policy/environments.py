"""A framework's own environment with a checkpoint, or with any function."""

from collections.abc import Callable, Collection, Mapping, Sequence
import dataclasses
import os
import re
from typing import Any

import mujoco
import numpy as np

from mujoco_parity.commands.policy import episodes
from mujoco_parity.commands.policy import functions
from mujoco_parity.commands.policy.episodes import Kind
from mujoco_parity.commands.policy.options import Options
from mujoco_parity.core.change import Change
from mujoco_parity.core.states import States
from mujoco_parity.core.worlds import Worlds
from mujoco_parity.engines import cpu
from mujoco_parity.engines import interface
from mujoco_parity.engines import registry
from mujoco_parity.engines import simulation
from mujoco_parity.io import checkpoints
from mujoco_parity.tasks import swap
from mujoco_parity.tasks import task as task_lib

REWARD, TERMINATION = 'reward/', f'{episodes.TERMINATED}/'

_OWN = 'metric/'  # before a task's own metric that has the name of one of ours
_UNSTABLE = 'unstable'  # the termination of a world whose physics blew up
_SEEDS_A_RUN = 4096  # more than a run can have rounds


@dataclasses.dataclass(frozen=True)
class _Sizes:
  """What a device can afford by default."""

  episodes: int
  steps: int
  most_at_once: int
  time_limit: float


_ON_CPU = _Sizes(32, 250, 64, 240)
_ON_GPU = _Sizes(1024, 1000, 1024, 600)


def is_checkpoint(policy: Any) -> bool:
  """Whether a policy is a path, as opposed to a function or FILE.py:NAME."""
  is_path = isinstance(policy, str | os.PathLike)
  return is_path and not re.fullmatch(r'.*\.py(:.*)?', os.fspath(policy))


class Subject(episodes.Subject):
  """Episodes as the environment makes them.

  Attributes:
    notes: what the reader should know of the episodes and the policy.
    randomized: the fields in which the worlds have their own values.
  """

  has_own_engine = True

  def __init__(
    self,
    task: task_lib.Task,
    policy: functions.Given | str | os.PathLike[str],
    options: Options,
    seed: int,
  ) -> None:
    self.task, self.label = task, task.label
    self._seed = seed
    self.keeps_state = isinstance(policy, functions.Given)
    self.runs_side_by_side = task.runs_side_by_side and not self.keeps_state
    self.may_shorten = options.steps is None
    self.notes: list[str] = []
    sizes = _ON_CPU if task.device == 'cpu' else _ON_GPU
    self.most_at_once = sizes.most_at_once
    # sizes that the user chose are run to the end
    limit = None if options.episodes or options.steps else sizes.time_limit
    self.options = dataclasses.replace(
      options,
      episodes=options.episodes or sizes.episodes,
      steps=min(options.steps or sizes.steps, task.episode_steps),
      decimation=task.substeps,
      time_limit=options.time_limit or limit,
    )
    if (options.steps or 0) > task.episode_steps:
      self.notes.append(
        f'an episode of this task ends after {task.episode_steps} steps'
      )
    # A first start builds what later ones reuse, and lets bad input fail early.
    first = task.start(self.round_size, self._seed_of(0), cpu.Engine)
    worlds = first.states().worlds
    self.randomized = set(worlds.edits if worlds else ())
    self._reductions = first.reductions
    self._fresh_policy = self._policies(policy, first.observation)

  def _seed_of(self, number: int) -> int:
    return (self._seed * _SEEDS_A_RUN + number) % 2**31

  def start(
    self,
    number: int,
    physics: task_lib.Physics | None,
    status: episodes.Status,
    fixed: Collection[str] = (),
  ) -> episodes.Running:
    worlds = _Unrandomized(self.task, fixed)
    started = self.task.start(
      self.round_size, self._seed_of(number), physics and worlds.under(physics)
    )
    policy = self._fresh_policy()
    return _Running(started, policy, status, worlds, self.task.action_size)

  def _policies(
    self,
    policy: functions.Given | str | os.PathLike[str],
    example: task_lib.Observation,
  ) -> Callable[[], functions.Function]:
    """Returns what makes the policy afresh, for each run."""
    task = self.task
    if isinstance(policy, functions.Given):
      return lambda: checkpoints.calling(
        policy.fresh().policy, task.framework, task.device
      )
    trainer = checkpoints.trainer_of(task.framework, task.name)
    signature = checkpoints.Signature(
      example, task.actor, task.action_size, trainer, self.notes.append
    )
    network = checkpoints.load(policy, signature)
    return lambda: network(self.round_size)

  def kind(self, metric: str) -> Kind:
    if metric == episodes.RETURN or metric.startswith(REWARD):
      return Kind.SUM
    if metric == episodes.TERMINATED or metric.startswith(TERMINATION):
      return Kind.EVENT
    if metric == episodes.DURATION:
      return Kind.SHARE
    return Kind[self._reductions.get(metric.removeprefix(_OWN), 'mean').upper()]

  def own_capacities(self) -> simulation.Capacities:
    _, live = self.task.running(self.round_size, self._seed_of(0))
    reader = registry.reader(live.mjm, live.model)
    return reader.capacities(live.data, self.round_size)

  def is_detail(self, metric: str) -> bool:
    totals = episodes.RETURN, episodes.DURATION, episodes.TERMINATED
    return metric not in totals

  def arrays_read(self) -> Sequence[str]:
    return 'xpos', 'actuator_force', 'sensordata'

  def paste(self, change: Change, mjm: mujoco.MjModel) -> tuple[str, ...]:
    return change.paste(mjm, self.task.style)


class _Unrandomized:
  """Takes some fields out of the worlds' randomization.

  A world's own values would hide a change to the model in those fields.
  """

  def __init__(self, task: task_lib.Task, fields: Collection[str]) -> None:
    self._task, self._fields = task, fields
    self._last: tuple[Worlds | None, Worlds | None] = None, None

  def __call__(self, worlds: Worlds | None) -> Worlds | None:
    if worlds is None or worlds.edits.keys().isdisjoint(self._fields):
      return worlds
    if worlds is not self._last[0]:
      kept = {k: v for k, v in worlds.edits.items() if k not in self._fields}
      task = self._task
      self._last = (
        worlds,
        swap.worlds_of(task.mjm, task.backend, worlds.size, kept),
      )
    return self._last[1]

  def under(self, physics: task_lib.Physics) -> task_lib.Physics:
    """Returns physics whose engine never sees the worlds' values of them."""

    def make(mjm: mujoco.MjModel, states: States) -> interface.Engine:
      engine = physics(mjm, States(states.parts, self(states.worlds)))
      set_worlds = engine.set_worlds
      engine.set_worlds = lambda worlds: set_worlds(self(worlds))  # type: ignore[method-assign]
      return engine

    return make if self._fields else physics


class _Running:
  """Turns an environment's steps into metrics."""

  def __init__(
    self,
    started: task_lib.Episodes,
    policy: functions.Function,
    status: episodes.Status,
    worlds: _Unrandomized,
    action_size: int,
  ) -> None:
    self._episodes, self._policy, self._status = started, policy, status
    self._worlds = worlds(started.states().worlds)
    self._shape = len(status.ended), action_size

  def act(self) -> np.ndarray:
    # a NaN of a lost world must not reach a policy that mixes its rows
    seen = self._episodes.observation
    if isinstance(seen, Mapping):
      seen = {name: self._finite(each) for name, each in seen.items()}
    else:
      seen = self._finite(seen)
    return functions.call(
      'the policy', self._policy, seen, self._shape, self._status
    )

  def _finite(self, values: np.ndarray) -> np.ndarray:
    if not isinstance(values, np.ndarray) or np.isfinite(values).all():
      return values
    finite = np.isfinite(values).reshape(len(values), -1).all(axis=1)
    self._status.lose(~finite, 'the observation')
    return np.where(np.isfinite(values), values, 0)

  def step(self, actions: np.ndarray) -> episodes.Outcome:
    step = self._episodes.step(actions)
    terminations = dict(step.terminations)
    self._status.lose(terminations.pop(_UNSTABLE, False), 'the state')
    none = np.zeros(len(actions), bool)
    values = {
      episodes.RETURN: step.reward,
      episodes.DURATION: ~none,
      episodes.TERMINATED: np.any([none, *terminations.values()], axis=0),
    }
    if len(terminations) > 1:
      values |= {TERMINATION + k: v for k, v in terminations.items()}
    values |= {REWARD + name: each for name, each in step.rewards.items()}
    for name, each in step.metrics.items():
      values[_OWN + name if name in values else name] = each
    return episodes.Outcome(values, step.done, step.overflow)

  def states(self) -> States:
    return States(self._episodes.parts(), self._worlds)
