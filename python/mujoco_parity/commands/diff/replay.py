"""Gives the task's own code the states that the deployed program went through.

Every world of one batch gets the same states. Where their observations still
differ, that is what training draws at random: commands, noise and biases.
"""

from collections.abc import Mapping
from typing import NamedTuple

import mujoco
import numpy as np

from mujoco_parity.commands.diff import frames
from mujoco_parity.commands.diff import recording as recording_lib
from mujoco_parity.commands.diff.recording import Parts
from mujoco_parity.core.states import States
from mujoco_parity.core.worlds import Worlds
from mujoco_parity.engines import cpu
from mujoco_parity.tasks import task as task_lib

# After mj_step, poses and sensors are those from before the step. A program may
# read them so, or call mj_forward first, and training does one or the other.
# Neither is a fault, so there are worlds of each kind, and worlds in which even
# qpos and qvel are one step of the physics old.
FRESH, AFTER_STEP, STALE = KINDS = range(3)
TWINS = 6  # worlds of each kind
WORLDS = len(KINDS) * TWINS

_KIND = np.repeat(KINDS, TWINS)
_LONGEST_MEMORY = 32  # steps
_NUDGE = 0.02
_SKIPPED = 4  # calls, after one in which the robot is already lost


class _Engine(cpu.Engine):
  """Follows a given path, in place of stepping.

  Attributes:
    drives: for each step since `lead`, its row in the path and what drove it.
  """

  def __init__(self, mjm: mujoco.MjModel, states: States) -> None:
    super().__init__(mjm, States(states.parts))
    self._path: Parts = {}
    self._substeps = self._taken = 0
    self.drives: list[tuple[int, Parts]] = []

  def set_worlds(self, worlds: Worlds | None) -> None:
    """A program runs one model, so every world keeps the nominal one."""

  def lead(self, path: Parts, substeps: int) -> None:
    self._path, self._substeps, self._taken = path, substeps, 0
    self.drives = []

  @property
  def _row(self) -> int:
    last = len(self._path['qpos']) - 1
    return min(round(last * self._taken / self._substeps), last)

  def step(self, count: int = 1) -> None:
    if not self._path:  # a task may let its robot settle when it is reset
      super().step(count)
      return
    self.drives.append((self._row, self.read(*recording_lib.DRIVE)))
    self._taken += count
    self.write(
      {'time': self.read('time')['time'] + count * self.mjm.opt.timestep}
    )
    self.forward()

  def forward(self) -> None:
    if self._path:
      self._place(_KIND != FRESH)
    super().forward()
    if self._path:
      self._place(_KIND == STALE)

  def _place(self, is_old: np.ndarray) -> None:
    rows = np.maximum(self._row - is_old, 0)
    self.write({
      name: self._path[name][rows]
      for name in recording_lib.STATE
      if name in self._path
    })  # fmt: skip


class Followed(NamedTuple):
  """What the task made of one action, and of the states that came of it.

  Attributes:
    observation: what its policy would read next, with a row a world.
    drives: as in `_Engine`.
    rewards: of each world.
    failed: whether the task would end the episode here as lost.
    age: how many steps came before this one since the task was reset.
  """

  observation: np.ndarray
  drives: list[tuple[int, Parts]]
  rewards: np.ndarray
  failed: bool
  age: int


class Follower:
  """The task's episodes on given states. They start again whenever they end."""

  def __init__(self, task: task_lib.Task) -> None:
    self._task, self._age = task, 0
    self._episodes: task_lib.Episodes | None = None
    self._engine: _Engine | None = None
    self._lead: tuple[Parts, int] = {}, 0

  def _physics(self, mjm: mujoco.MjModel, states: States) -> _Engine:
    self._engine = _Engine(mjm, states)
    self._engine.lead(*self._lead)
    return self._engine

  def restart(self) -> task_lib.Episodes:
    # mjlab builds no new environment once the last one has been given up
    self._episodes, self._engine, self._lead = None, None, ({}, 0)
    self._episodes = self._task.start(WORLDS, 0, self._physics, noise=False)
    self._age = 0
    return self._episodes

  def close(self) -> None:
    self._episodes = None

  def follow(self, action: np.ndarray, path: Parts) -> Followed:
    """Takes one step, along states that begin with the one it acts in."""
    episodes = self._episodes or self.restart()
    self._lead = path, self._task.substeps
    if self._engine is not None:
      self._engine.lead(*self._lead)
    step = episodes.step(np.tile(action, (WORLDS, 1)))
    observation = flat(self._task, episodes.observation)
    failed = bool(np.any([*step.terminations.values()]))
    drives = self._engine.drives if self._engine is not None else []
    self._age += 1
    if step.done.any():
      observation = np.full_like(observation, np.nan)  # it may be a reset's
      self.close()
    return Followed(observation, drives, step.reward, failed, self._age - 1)


def flat(task: task_lib.Task, observation: task_lib.Observation) -> np.ndarray:
  """Returns what the policy reads, with a flat row a world."""
  if isinstance(observation, Mapping):
    observation = observation[str(task.actor)]
  return np.reshape(observation, (len(observation), -1)).astype(float)


class Habits(NamedTuple):
  """What the task does by itself.

  Attributes:
    starts: its first state in each world.
    first: its first observation.
    idle: (steps, worlds, entries) its observations of a robot that stays put.
    lags: for each entry, the last step in which it still shows a nudge to the
      state and the action of step 0; -1 if it never does.
    endless: the entries that never forget the nudge.
    memory: the steps after which all other entries, and the controls, have.
    drifts: whether the controls never forget it, as when actions add up.
  """

  starts: States
  first: task_lib.Observation
  idle: np.ndarray
  lags: np.ndarray
  endless: np.ndarray
  memory: int
  drifts: bool


def habits(task: task_lib.Task) -> Habits:
  """Learns from two short runs what each entry depends on, and how long."""
  follower, mjm = Follower(task), task.mjm
  episodes = follower.restart()
  starts, first = episodes.states(), episodes.observation
  del episodes
  still = {
    name: np.tile(values[0].astype(float), (2, 1))
    for name, values in starts.only(recording_lib.STATE).items()
  }
  rng = np.random.default_rng(0)
  nudged = {name: rows.copy() for name, rows in still.items()}
  for part in ('qvel', 'act'):
    if part in nudged:
      nudged[part] += 5 * _NUDGE * rng.uniform(0.5, 1, nudged[part].shape[1])
  mujoco.mj_integratePos(
    mjm, nudged['qpos'][1], rng.uniform(0.5, 1, mjm.nv), _NUDGE
  )
  nudged['qpos'][0] = nudged['qpos'][1]
  rest = np.zeros(task.action_size)
  steps = max(min(_LONGEST_MEMORY, task.episode_steps - 1), 2)
  runs = []
  for action, path in ((rest, still), (rest + 5 * _NUDGE, nudged)):
    follower.restart()
    runs.append([follower.follow(action, path)])
    while len(runs[-1]) < steps and np.isfinite(runs[-1][-1].observation).all():
      runs[-1].append(follower.follow(rest, still))
  follower.close()
  steps = min(map(len, runs))

  def lags_of(values: np.ndarray) -> np.ndarray:
    gaps = np.nan_to_num(np.abs(values[0] - values[1])).max(axis=1)
    shows = gaps > np.maximum(1e-6, 1e-4 * gaps.max(axis=0))
    return np.where(shows, np.arange(steps)[:, None], -1).max(axis=0)

  observed = np.array(
    [[each.observation for each in run[:steps]] for run in runs]
  )
  lags, drive_lags = lags_of(observed), np.zeros(1, int)
  if mjm.nu:
    drive_lags = lags_of(
      np.array(
        [[each.drives[-1][1]['ctrl'] for each in run[:steps]] for run in runs]
      )
    )
  last = max(steps - 1, 1)
  memory = max(each[each < last].max(initial=0) for each in (lags, drive_lags))
  drifts = bool((drive_lags >= last).any())
  return Habits(
    starts, first, observed[0], lags, lags >= last, int(memory), drifts
  )


class Replayed(NamedTuple):
  """What the task makes of a recording.

  Attributes:
    rows: the recording's, in the layout of the task's model.
    observations: (calls, worlds, entries); NaN where the task cannot say.
    drives: for each call, as in `_Engine`; none where the task cannot say.
    ages: for each call, the step of the task's episode that led to it, or -1.
    failed: the calls in whose state the task would have ended the episode.
  """

  rows: Parts
  observations: np.ndarray
  drives: list[list[tuple[int, Parts]]]
  ages: np.ndarray
  failed: np.ndarray


def replay(
  task: task_lib.Task,
  recording: recording_lib.Recording,
  carrier: frames.Carrier,
  usual: Habits,
) -> Replayed:
  rows = carrier(recording.rows, usual.starts.take([0]).parts)
  count, follower = len(recording), Follower(task)
  observations = np.full((count, *usual.idle.shape[1:]), np.nan)
  drives: list[list[tuple[int, Parts]]] = [[] for _ in range(count)]
  ages, failed = np.full(count, -1), np.zeros(count, bool)
  resumes = 0
  for call in range(count - 1):
    first, last = recording.calls[call : call + 2]
    path = {name: values[first : last + 1] for name, values in rows.items()}
    action = recording.actions[call]
    is_sound = all(np.isfinite(each).all() for each in (action, *path.values()))
    if recording.resets[call + 1] or not is_sound or call < resumes:
      follower.close()
      continue
    step = follower.follow(action, path)
    failed[call + 1] = step.failed
    if step.failed and not step.age:
      resumes = call + 1 + _SKIPPED
    if step.age >= usual.memory:
      observations[call + 1], ages[call + 1] = step.observation, step.age
      # a first step acts in the task's own start
      drives[call] = step.drives if step.age else []
  follower.close()
  return Replayed(rows, observations, drives, ages, failed)
