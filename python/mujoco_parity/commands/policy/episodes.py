"""Runs the policy in closed loop on one engine, with a world an episode."""

from collections.abc import Mapping
import dataclasses

import mujoco
import numpy as np

from mujoco_parity import progress
from mujoco_parity.commands.policy import functions as functions_lib
from mujoco_parity.commands.policy import observation
from mujoco_parity.commands.policy.options import Options
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.states import States
from mujoco_parity.engines import interface

_KEPT_STATES = 1024  # about, if no episode ends early
_KEPT_LOSSES = 16  # states from which a world blew up
FIRST_STEPS = 10  # of which all that the user's functions returned is kept


@dataclasses.dataclass(frozen=True, eq=False)
class Episodes:
  """What became of every episode on one engine.

  Attributes:
    values: by metric, its mean or sum in each episode.
    rates: the metrics that are the mean of nothing but zeros and ones.
    lost: for each episode, what was not finite in it; else an empty text.
    overflow: bits of Overflow.
    visited: some states from all through the episodes, with their controls.
    before_loss: the last sound state of some lost episodes.
    first_results: by function, what it returned in each of the first steps.
  """

  values: Mapping[str, np.ndarray]
  rates: frozenset[str]
  lost: np.ndarray
  overflow: int
  visited: States
  before_loss: States
  first_results: Mapping[str, list[np.ndarray]]

  @property
  def sound(self) -> np.ndarray:
    return self.lost == ''

  def losses(self) -> str:
    """Says how many episodes were lost, and how one of them was."""
    first = int(self.sound.argmin())
    return (
      f'{np.count_nonzero(~self.sound)} of {len(self.lost)} episodes, such as '
      f'episode {first} in {self.lost[first]}'
    )


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
  """All that the runs of one comparison share."""

  given: functions_lib.Given
  options: Options
  beginning: observation.Beginning
  seed: int

  @property
  def starts(self) -> States:
    return self.beginning.starts

  def run(
    self, run: interface.Engine, title: str, steps: int | None = None
  ) -> Episodes:
    """Runs every episode, or its first steps, on a run that has just begun."""
    loop, total = _Loop(self, run, title), steps or self.options.steps
    with progress.task('') as shown:
      for step in range(total):
        shown.text = f'running the policy on {title}: step {step} of {total}'
        loop.step()
        if loop.source.ended.all():
          break
    return loop.episodes()


class _Loop:
  """One run, and its sums so far."""

  def __init__(self, task: Task, run: interface.Engine, title: str) -> None:
    self._task, self._run, self._title = task, run, title
    self._functions = task.given.fresh()
    self.source = observation.Source(run, title, task.beginning, task.seed)
    self._worlds = observation.Observation(self.source)
    self._rng = np.random.default_rng([task.seed, 2])
    self._state = task.starts.only(states_lib.EVOLVING)
    count = len(task.starts)
    self._sums = {name: np.zeros(count) for name in self._functions.metrics}
    self._rates = set(self._sums) - set(task.options.summed)
    self._length, self._terminated = np.zeros(count), np.zeros(count)
    self._overflow = 0
    self._visited: list[States] = []
    self._before_loss = task.starts.take(slice(0))
    self._first_results: dict[str, list[np.ndarray]] = {}

  def _call(
    self, title: str, function: functions_lib.Function, *width: int
  ) -> np.ndarray:
    """Returns a function's result, which is 0 in the episodes that are over."""
    shape = (len(self._worlds), *width)
    values = functions_lib.call(
      title, function, self._worlds, shape, self._title
    )
    finite = np.isfinite(values).reshape(len(values), -1).all(axis=1)
    self.source.lose(~finite, title)
    values[self.source.ended] = 0
    if self.source.step <= FIRST_STEPS:
      self._first_results.setdefault(title, []).append(values.copy())
    return values

  def step(self) -> None:
    """Lets the policy act once, and measures what follows."""
    source = self.source
    before = self._act()
    running = ~source.ended
    self._keep(before, np.flatnonzero(running))
    self._run.step(self._task.options.decimation)
    mishaps = self._run.mishaps()
    self._overflow |= int(np.bitwise_or.reduce(mishaps.overflow))
    source.next_step()
    source.lose(mishaps.unstable, 'the state')
    read = self._run.read()
    self._state = {n: read[n] for n in self._state if n in read}
    for name in ('qpos', 'qvel', 'act'):
      if name in read:
        # past this size, MuJoCo itself gives up
        source.lose(~(np.abs(read[name]) < mujoco.mjMAXVAL).all(axis=1), name)
    self._measure()
    lost = np.flatnonzero(running & (source.lost != ''))
    if len(lost := lost[: _KEPT_LOSSES - len(self._before_loss)]):
      self._before_loss = States.join([self._before_loss, before.take(lost)])

  def _act(self) -> States:
    """Sets the controls, and returns the states that the steps start from."""
    starts, ended = self._task.starts, self.source.ended
    ctrl = self._call(
      'the policy', self._functions.policy, starts['ctrl'].shape[1]
    )
    parts = {'ctrl': ctrl}
    if ended.any():
      # such a world is held at its start, where it cannot fill a shared buffer
      parts = {
        name: np.where(ended[:, None], starts[name], values)
        for name, values in (self._state | parts).items()
      }
    self._run.write(parts)
    with np.errstate(over='ignore'):
      return starts.replace(self._state | parts)

  def _keep(self, states: States, running: np.ndarray) -> None:
    steps, step = self._task.options.steps, self.source.step
    # the first step keeps some, however long the episodes are
    count = -step * _KEPT_STATES // steps - -(step + 1) * _KEPT_STATES // steps
    if count:
      self._visited.append(states.take(self._rng.permutation(running)[:count]))

  def _measure(self) -> None:
    for name, metric in self._functions.metrics.items():
      values = self._call(f'the metric {name}', metric)
      self._sums[name] += values
      if ((values != 0) & (values != 1)).any():
        self._rates.discard(name)
    self._length += ~self.source.ended
    if self._functions.terminate is not None:
      ends = self._call('terminate', self._functions.terminate) != 0
      self._terminated += ends
      self.source.ended |= ends

  def episodes(self) -> Episodes:
    options = self._task.options
    values = {
      name: sums / (1 if name in options.summed else self._length.clip(1))
      for name, sums in self._sums.items()
    }
    if added := self._functions.added_metrics:
      values[functions_lib.TERMINATED] = self._terminated
      values[functions_lib.DURATION] = self._length / options.steps
    return Episodes(
      values,
      frozenset({*self._rates, *added}),
      self.source.lost,
      self._overflow,
      States.join(self._visited),
      self._before_loss,
      self._first_results,
    )
