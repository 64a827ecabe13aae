"""Runs a policy in closed loop on one engine, with a world an episode."""

import abc
from collections.abc import Collection, Mapping, Sequence
import dataclasses
import enum
import math
import threading
import time
from typing import NamedTuple, Protocol, Self

import mujoco
import numpy as np

from mujoco_parity import progress
from mujoco_parity.commands.policy.options import Options
from mujoco_parity.core.change import Change
from mujoco_parity.core.states import States
from mujoco_parity.engines import simulation
from mujoco_parity.tasks.task import Physics

RETURN, TERMINATED, DURATION = 'return', 'terminated', 'duration'
FIRST_STEPS = 10  # of which the actions and each metric are kept
# The metrics are also kept after so many steps, twice as many, and so on.
SHORTEST = 50

_KEPT_STATES = 1024  # about, if no episode ends early
_KEPT_LOSSES = 16  # states from which a world blew up
_MOST_FRAMES = 250  # of an episode, for the page
_MOST_POSES = 250_000  # frames times episodes
_POSED = ('time', 'qpos', 'mocap_pos', 'mocap_quat')


class Kind(enum.Enum):
  """How an episode's value of a metric follows from those of its steps."""

  SUM = enum.auto()
  MEAN = enum.auto()  # over the steps that the episode lasted
  MAX = enum.auto()
  LAST = enum.auto()
  EVENT = enum.auto()  # whether it happened, in the step that ended the episode
  SHARE = enum.auto()  # the sum, over the steps that an episode can last


class Outcome(NamedTuple):
  """What one step gave. Each array has an entry a world."""

  values: Mapping[str, np.ndarray]  # by metric
  done: np.ndarray
  overflow: np.ndarray  # bits of Overflow


class Status:
  """How far the episodes of one run are.

  Attributes:
    engine: what the run's engine is called.
    step: how often the policy has acted.
    ended: the worlds whose episodes are over.
    lost: for each world, what was not finite in it; else an empty text.
  """

  def __init__(self, engine: str, count: int) -> None:
    self.engine, self.step = engine, 0
    self.ended = np.zeros(count, bool)
    self.lost = np.full(count, '', object)

  def lose(self, worlds: np.ndarray | bool, what: str) -> None:
    """Ends those of some worlds' episodes that are still running."""
    self.lost[worlds & ~self.ended] = f'{what} at step {self.step}'
    self.ended |= worlds

  def finite(self, values: np.ndarray, what: str) -> np.ndarray:
    """Loses the worlds whose row is not finite; zeroes all that ended."""
    values = np.array(values, float)
    self.lose(~np.isfinite(values).reshape(len(values), -1).all(axis=1), what)
    values[self.ended] = 0
    return values


class Running(Protocol):
  """A batch of episodes, with a policy that has begun afresh."""

  def act(self) -> np.ndarray:
    """Returns the policy's actions, a row a world."""

  def step(self, actions: np.ndarray) -> Outcome:
    """Takes one step of the task."""

  def states(self) -> States:
    """Returns the state of each world, with that world's parameters."""


class Subject(abc.ABC):
  """A task and its policy, which can be run on any engine.

  Episodes run in rounds of one size, since each size compiles again.

  Attributes:
    label: what reports call the task.
    options: the user's, with `episodes`, `steps` and `decimation` filled in.
    most_at_once: the largest size of a round.
    has_own_engine: whether `start` can do without physics.
    may_shorten: whether the time limit may cut the episodes short.
    keeps_state: whether the user's code may remember an earlier run.
    runs_side_by_side: whether threads may each run episodes on CPU MuJoCo.
  """

  label: str
  options: Options
  most_at_once: int
  has_own_engine = False
  may_shorten = False
  keeps_state = True
  runs_side_by_side = False

  @property
  def rounds(self) -> int:
    return math.ceil((self.options.episodes or 1) / self.most_at_once)

  @property
  def round_size(self) -> int:
    return math.ceil((self.options.episodes or 1) / self.rounds)

  @abc.abstractmethod
  def start(
    self,
    number: int,
    physics: Physics | None,
    status: Status,
    fixed: Collection[str] = (),
  ) -> Running:
    """Starts one round, which is the same on every engine.

    Args:
      number: of the round.
      physics: makes the engine; None is the framework's own.
      status: of the run, in which the task marks the episodes that it loses.
      fixed: fields of the model in which no world keeps values of its own.
    """

  @abc.abstractmethod
  def kind(self, metric: str) -> Kind:
    """Returns how a metric's steps add up."""

  def own_capacities(self) -> simulation.Capacities:
    """Returns the sizes of the buffers of the framework's own engine."""
    return simulation.Capacities()

  def is_detail(self, metric: str) -> bool:
    """Whether a metric can show a gap, but need not be shown to have none."""
    del metric
    return False

  @abc.abstractmethod
  def arrays_read(self) -> Sequence[str]:
    """Returns the arrays of mjData that a shadow has to get right."""

  @abc.abstractmethod
  def paste(self, change: Change, mjm: mujoco.MjModel) -> tuple[str, ...]:
    """Returns the lines that make a change where the user trains."""


class Scores(NamedTuple):
  """Each metric's value in each episode.

  Attributes:
    values: by metric, an entry an episode.
    rates: the metrics that lie between 0 and 1 by their nature.
    sound: the episodes that were not lost.
  """

  values: Mapping[str, np.ndarray]
  rates: frozenset[str]
  sound: np.ndarray

  @classmethod
  def join(cls, rounds: Sequence['Scores'], most: int | None) -> Self:
    return cls(
      {
        name: np.concatenate([each.values[name] for each in rounds])[:most]
        for name in rounds[0].values
      },
      frozenset.intersection(*(each.rates for each in rounds)),
      np.concatenate([each.sound for each in rounds])[:most],
    )


@dataclasses.dataclass(frozen=True, eq=False)
class Film:
  """Frames from all through the episodes of one round.

  Attributes:
    starts: the first state of each episode.
    poses: by part of the state, (frames, episodes, numbers).
    running: (frames, episodes) whether the episode had not ended yet.
  """

  starts: States
  poses: Mapping[str, np.ndarray]
  running: np.ndarray

  def of(self, episode: int) -> States:
    """Returns a row for each frame of one episode."""
    shown = self.running[:, episode]
    parts = {name: part[shown, episode] for name, part in self.poses.items()}
    return self.starts.take([episode]).repeat(shown.sum()).replace(parts)


@dataclasses.dataclass(frozen=True, eq=False)
class Episodes:
  """What became of the episodes of one or more rounds on one engine.

  Attributes:
    after: the scores after some numbers of steps, of which the largest is all.
    lost: for each episode, what was not finite in it; else an empty text.
    overflow: bits of Overflow.
    visited: some states from all through one round.
    before_loss: the last sound state of some lost episodes of that round.
    sampled_round: which round that is.
    film: of the first round, if it was asked for.
    first_results: by function, what it gave in each of the first steps.
  """

  after: Mapping[int, Scores]
  lost: np.ndarray
  overflow: int
  visited: States
  before_loss: States
  sampled_round: int
  film: Film | None
  first_results: Mapping[str, list[np.ndarray]]

  @property
  def steps(self) -> int:
    return max(self.after)

  @property
  def scores(self) -> Scores:
    return self.after[self.steps]

  def losses(self) -> str | None:
    """Says how many episodes were lost, and how one of them was."""
    if not len(lost := np.flatnonzero(self.lost != '')):
      return None
    return (
      f'{len(lost)} of {len(self.lost)} episodes, such as episode {lost[0]} in '
      f'{self.lost[lost[0]]}'
    )

  @staticmethod
  def join(rounds: Sequence['Episodes'], most: int | None) -> 'Episodes':
    """Returns the first `most` episodes of some rounds."""
    # each round has its own worlds, so the states of only one can be kept
    sampled = next((r for r in rounds if len(r.before_loss)), rounds[0])
    return dataclasses.replace(
      sampled,
      after={
        steps: Scores.join([each.after[steps] for each in rounds], most)
        for steps in rounds[0].after
      },
      lost=np.concatenate([each.lost for each in rounds])[:most],
      overflow=int(np.bitwise_or.reduce([each.overflow for each in rounds])),
      film=rounds[0].film,
      first_results=rounds[0].first_results,
    )


class OutOfTimeError(Exception):
  """The time limit has passed."""


@dataclasses.dataclass(frozen=True)
class Run:
  """How to run the episodes on one engine.

  Attributes:
    engine: what to call it.
    physics: makes it; None is the framework's own.
    steps: how many an episode has.
    fixed: fields of the model in which no world keeps values of its own.
    films: whether to keep frames for the page.
    ends_on: bits of Overflow at which the run is of no more use.
    most_seconds: after which episodes end early, if they have lasted SHORTEST
      steps. The first step is not counted, since it may compile.
    deadline: a time.monotonic() at which OutOfTimeError is raised.
    abandoned: ends the run in the same way, once another thread sets it.
  """

  engine: str
  physics: Physics | None
  steps: int
  fixed: Collection[str] = ()
  films: bool = False
  ends_on: int = 0
  most_seconds: float = math.inf
  deadline: float = math.inf
  abandoned: threading.Event = dataclasses.field(
    default_factory=threading.Event
  )


def play(subject: Subject, number: int, run: Run) -> Episodes:
  """Returns the episodes of one round."""
  if time.monotonic() > run.deadline:
    raise OutOfTimeError
  title = f'running the policy on {run.engine}'
  if subject.rounds > 1:
    title += f', round {number + 1}'
  steps, after, cut_at = run.steps, {}, math.inf
  with progress.task(title, steps, 'steps') as shown:
    loop = _Loop(subject, number, run)
    while shown.done < steps:
      if not (loop.status.ended.all() or loop.overflow & run.ends_on):
        loop.step()
      shown.done += 1
      if (now := time.monotonic()) > run.deadline or run.abandoned.is_set():
        raise OutOfTimeError
      cut_at = min(cut_at, now + run.most_seconds)
      if now > cut_at and shown.done >= SHORTEST:
        steps = shown.done
      if shown.done == steps or math.log2(shown.done / SHORTEST) in range(20):
        after[shown.done] = loop.scores(shown.done)
  return loop.episodes(after)


class _Loop:
  """One run, and its sums so far."""

  def __init__(self, subject: Subject, number: int, run: Run) -> None:
    self._subject, self._number, self._run = subject, number, run
    self.status = Status(run.engine, subject.round_size)
    self.overflow = 0
    self._running = subject.start(number, run.physics, self.status, run.fixed)
    self._starts = self._states = self._running.states()
    self._rng = np.random.default_rng([number, 2])
    self._sums: dict[str, np.ndarray] = {}
    self._not_binary: set[str] = set()
    self._length = np.zeros(subject.round_size)
    self._visited: list[States] = []
    self._before_loss = self._starts.take(slice(0))
    self._frames: list[dict[str, np.ndarray]] = []
    self._first_results: dict[str, list[np.ndarray]] = {}
    most_frames = min(_MOST_FRAMES, _MOST_POSES // subject.round_size)
    self._stride = math.ceil(run.steps / most_frames)
    self._film()

  def step(self) -> None:
    """Lets the policy act once, and measures what follows."""
    status = self.status
    actions = self._noted('the policy', self._running.act())
    running = ~status.ended
    status.step += 1
    outcome = self._running.step(actions)
    before, self._states = self._states, self._running.states()
    # the state that the step began from, with the controls that it was given
    before = before.replace(self._states.only(['ctrl']))
    self._keep(before, np.flatnonzero(running))
    self.overflow |= int(np.bitwise_or.reduce(outcome.overflow * running))
    status.lose(~self._states.finite(), 'the state')
    self._measure(outcome.values)
    if status.step % self._stride == 0:
      self._film()
    status.ended |= outcome.done
    lost = np.flatnonzero(running & (status.lost != ''))
    if len(lost := lost[: _KEPT_LOSSES - len(self._before_loss)]):
      self._before_loss = States.join([before.take(lost), self._before_loss])

  def _noted(self, title: str, values: np.ndarray) -> np.ndarray:
    values = self.status.finite(values, title)
    if len(noted := self._first_results.setdefault(title, [])) < FIRST_STEPS:
      noted.append(values)
    return values

  def _measure(self, measured: Mapping[str, np.ndarray]) -> None:
    if not self._sums:
      self._subject.options.require_metrics(measured)
    for name, values in measured.items():
      values = self._noted(f'the metric {name}', values)
      kind, so_far = self._subject.kind(name), self._sums.get(name)
      if so_far is None:
        self._sums[name] = values
      elif kind in (Kind.MAX, Kind.LAST):
        new = values if kind == Kind.LAST else np.maximum(values, so_far)
        self._sums[name] = np.where(self.status.ended, so_far, new)
      else:
        self._sums[name] = so_far + values
      if ((values != 0) & (values != 1)).any():
        self._not_binary.add(name)
    self._length += ~self.status.ended

  def _keep(self, states: States, running: np.ndarray) -> None:
    """Keeps an even share of states from each step, and some from the first."""
    due, done = (
      math.ceil(step * _KEPT_STATES / self._run.steps)
      for step in (self.status.step, self.status.step - 1)
    )
    if due > done:
      chosen = self._rng.permutation(running)[: due - done]
      self._visited.append(states.take(chosen))

  def _film(self) -> None:
    if self._run.films:
      running = ~self.status.ended
      self._frames.append({**self._states.only(_POSED), 'running': running})

  def scores(self, steps: int) -> Scores:
    values, rates = {}, set()
    for name, sums in self._sums.items():
      kind = self._subject.kind(name)
      divisors = {Kind.MEAN: self._length.clip(1), Kind.SHARE: steps}
      values[name] = sums / divisors.get(kind, 1)
      if kind != Kind.SUM and name not in self._not_binary:
        rates.add(name)
    return Scores(values, frozenset(rates), self.status.lost == '')

  def episodes(self, after: Mapping[int, Scores]) -> Episodes:
    film = None
    if frames := self._frames:
      poses = {name: np.stack([f[name] for f in frames]) for name in frames[0]}
      running = poses.pop('running')
      film = Film(self._starts, poses, running)
    return Episodes(
      after,
      self.status.lost,
      self.overflow,
      States.join(self._visited),
      self._before_loss,
      self._number,
      film,
      self._first_results,
    )
