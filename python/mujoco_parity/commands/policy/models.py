"""A model with the user's NumPy functions, as a task."""

from collections.abc import Collection, Sequence
import dataclasses

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.commands.check import checking
from mujoco_parity.commands.policy import episodes
from mujoco_parity.commands.policy import functions as functions_lib
from mujoco_parity.commands.policy import observation
from mujoco_parity.commands.policy import starts as starts_lib
from mujoco_parity.commands.policy.episodes import Kind
from mujoco_parity.commands.policy.options import Options
from mujoco_parity.core import change as change_lib
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.states import States
from mujoco_parity.engines import interface
from mujoco_parity.tasks.task import Physics

EPISODES, STEPS = 256, 200


class Subject(episodes.Subject):
  """Episodes that start around a keyframe, or in the user's states."""

  most_at_once = EPISODES

  def __init__(
    self,
    job: checking.Job,
    backend: str,
    given: functions_lib.Given,
    options: Options,
  ) -> None:
    self.label, self._given, self._seed = job.label, given, job.request.seed
    self.options = dataclasses.replace(
      options,
      episodes=options.episodes or EPISODES,
      steps=options.steps or STEPS,
      decimation=options.decimation or 1,
    )
    functions = given.fresh()
    if not (functions.metrics or functions.terminate):
      raise errors.InputError('give at least one metric')
    for name in set(options.summed) - set(functions.metrics):
      raise errors.unknown('metric in summed', name, functions.metrics)
    self._kinds = dict.fromkeys(functions.metrics, Kind.MEAN)
    self._kinds |= dict.fromkeys(options.summed, Kind.SUM)
    if functions.terminate:
      self._kinds[episodes.TERMINATED] = Kind.EVENT
      self._kinds[episodes.DURATION] = Kind.SHARE
    options.require_metrics(self._kinds)
    count = options.episodes or EPISODES
    self._starts = starts_lib.choose(job, backend, count, options.noise)
    self._mjm, self._beginnings = job.mjm, dict[int, observation.Beginning]()

  def start(
    self,
    number: int,
    physics: Physics | None,
    status: episodes.Status,
    fixed: Collection[str] = (),
  ) -> episodes.Running:
    assert physics is not None
    if number not in self._beginnings:
      # the last round is filled up with episodes that are not counted
      rows = number * self.round_size + np.arange(self.round_size)
      starts = self._starts.take(rows % len(self._starts))
      self._beginnings[number] = observation.Beginning(self._mjm, starts)
    beginning = self._beginnings[number]
    starts = beginning.starts
    if worlds := starts.worlds:
      kept = {k: v for k, v in worlds.edits.items() if k not in fixed}
      starts = States(starts.parts, dataclasses.replace(worlds, edits=kept))
    engine = physics(self._mjm, starts)
    rng = np.random.default_rng([self._seed, number] if number else self._seed)
    source = observation.Source(engine, status, beginning, rng)
    decimation = self.options.decimation or 1
    return _Running(self._given.fresh(), engine, source, starts, decimation)

  def kind(self, metric: str) -> Kind:
    return self._kinds[metric]

  def arrays_read(self) -> Sequence[str]:
    return self._beginnings[0].names_read()

  def paste(
    self, change: change_lib.Change, mjm: mujoco.MjModel
  ) -> tuple[str, ...]:
    return change.paste(mjm, change_lib.mjcf)


class _Running:
  """Calls the functions on one engine's worlds."""

  def __init__(
    self,
    functions: functions_lib.Functions,
    engine: interface.Engine,
    source: observation.Source,
    starts: States,
    decimation: int,
  ) -> None:
    self._functions, self._engine, self._source = functions, engine, source
    self._starts = self._states = starts
    self._decimation = decimation
    self._worlds = observation.Observation(source)

  def _call(
    self, title: str, function: functions_lib.Function, *width: int
  ) -> np.ndarray:
    shape, status = (len(self._worlds), *width), self._source.status
    values = functions_lib.call(title, function, self._worlds, shape, status)
    return status.finite(values, title)

  def act(self) -> np.ndarray:
    width = self._starts['ctrl'].shape[1]
    return self._call('the policy', self._functions.policy, width)

  def step(self, actions: np.ndarray) -> episodes.Outcome:
    engine, status = self._engine, self._source.status
    parts = {'ctrl': actions}
    if status.ended.any():
      # such a world is held at its start, where it cannot fill a shared buffer
      parts = {
        name: np.where(status.ended[:, None], self._starts[name], values)
        for name, values in (self._evolving() | parts).items()
      }
    engine.write(parts)
    engine.step(self._decimation)
    self._source.forget()
    mishaps, state = engine.mishaps(), self._evolving()
    status.lose(mishaps.unstable, 'the state')
    for name in ('qpos', 'qvel', 'act'):
      if name in state:
        # past this size, MuJoCo itself gives up
        status.lose(~(np.abs(state[name]) < mujoco.mjMAXVAL).all(axis=1), name)
    with np.errstate(over='ignore'):
      self._states = self._starts.replace(parts | state)

    values = {
      name: self._call(f'the metric {name}', metric)
      for name, metric in self._functions.metrics.items()
    }
    done = np.zeros(len(engine), bool)
    if self._functions.terminate is not None:
      done = self._call('terminate', self._functions.terminate) != 0
      values[episodes.TERMINATED] = done
      values[episodes.DURATION] = np.ones(len(engine))
    return episodes.Outcome(values, done, mishaps.overflow)

  def _evolving(self) -> dict[str, np.ndarray]:
    return self._engine.read(*self._starts.only(states_lib.EVOLVING))

  def states(self) -> States:
    return self._states
