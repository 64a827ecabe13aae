"""Chooses the states to judge, by running the reference."""

import dataclasses

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import batch
from mujoco_parity.core import states as states_lib
from mujoco_parity.core import threads
from mujoco_parity.core.record import Peak
from mujoco_parity.core.states import States
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.tasks import coverage
from mujoco_parity.tasks import seeded

DEFAULT_STATES = 200

# Steps; any further default states come from exploring.
_LONGEST_TRAJECTORY = 1000
_EPISODE_STEPS = 200
_POOL_DOF_STEPS = 150_000  # bounds the cost of exploring a large model
_MOST_POOL = 4800
# Metres by which a scattered start may deepen a penetration or widen an
# equality's error.
_DEEPEST = 0.004
_FASTEST = 1e3  # an exploring episode ends above this speed


@dataclasses.dataclass(frozen=True)
class Sample:
  """What to judge.

  Attributes:
    states: the states of levels 1 and 2.
    trajectory: the number of steps of level 3, which follows the leading states
      of `states`.
    batch: a state for each world of a user's batch. Level 3 then starts from
      these states, and holds their controls.
    notes: what the reader should know of the user's states.
    reason: why the states rule out a `match`, if they do.
    scattered: how many of the last states are from scattered starts.
  """

  states: States
  trajectory: int
  batch: States | None = None
  notes: tuple[str, ...] = ()
  reason: str | None = None
  scattered: int = 0

  def plan(self) -> States:
    """Returns a row for each step of one rollout."""
    if self.batch is not None:
      return self.batch.repeat(self.trajectory)
    return self.states.take(slice(max(self.trajectory, 1)))


def follow(engine: evaluator.Engine, plan: States) -> Sample:
  """Returns the reference's trajectory under a plan's controls."""
  rollout, trouble = pipeline.rollout(engine, plan)
  if (steps := trouble.first()) < len(plan):
    full = trouble.full[steps]
    problem = 'runs out of memory' if full else 'is unstable'
    raise errors.InconclusiveError(
      f'the reference {problem} at step {steps}: CPU MuJoCo itself gives up '
      + ('(raise <size memory>)' if full else '(try a smaller opt.timestep)')
    )
  return Sample(rollout.visited(plan), len(plan))


def drive(
  mjm: mujoco.MjModel,
  engine: evaluator.Engine,
  start: States,
  steps: int,
  seed: int,
) -> Sample:
  """Returns a trajectory under seeded controls, gentler ones if it blows up."""

  def attempt(strength: float) -> Sample:
    rng = np.random.default_rng(seed)
    return follow(engine, seeded.controls(mjm, start, steps, rng, strength))

  try:
    return attempt(1.0)
  except errors.InconclusiveError:
    return attempt(0.1)


def default(
  mjm: mujoco.MjModel, engine: evaluator.Engine, count: int, seed: int
) -> Sample:
  """Returns one trajectory, the other keyframes, and states that explore."""
  homes = [states_lib.initial(mjm, key) for key in range(mjm.nkey)]
  homes = homes or [states_lib.initial(mjm)]
  steps = min((count + 1) // 2, _LONGEST_TRAJECTORY)
  keys = homes[1:][: (count - steps + 1) // 2]
  rest = count - steps - len(keys)
  explored = _explore(mjm, engine, homes, rest, seed) if rest else []
  # if exploring found too few stable states, the trajectory makes up for it
  steps += rest - sum(map(len, explored))
  main = drive(mjm, engine, homes[0], steps, seed)
  states = States.join([main.states, *keys, *explored])
  return Sample(states, steps, scattered=sum(map(len, explored)))


def _explore(
  mjm: mujoco.MjModel,
  engine: evaluator.Engine,
  homes: list[States],
  count: int,
  seed: int,
) -> list[States]:
  """Returns at most `count` states of episodes from scattered starts."""
  pool = min(_POOL_DOF_STEPS // max(mjm.nv, 1), _MOST_POOL)
  choose = 2 * count <= pool
  total = pool if choose else count
  steps = min(_EPISODE_STEPS, max(total // 8, 1))
  allowed = [_violation(engine, home)[0] + _DEEPEST for home in homes]
  reads = list(states_lib.EVOLVING)
  if choose:
    reads += ['contact', 'efc']

  def episode(index: int) -> tuple[States, list[set[int]]]:
    rng = np.random.default_rng([seed, index])
    home = homes[index % len(homes)]
    spreads = (1, 1, 1, 0.5, 0.5, 0.2, 0.05, 0.01, 0)
    starts = seeded.scattered(mjm, home, rng, *spreads)
    sound = _violation(engine, starts) <= allowed[index % len(homes)]
    start = starts.take([int(sound.argmax()) if sound.any() else -1])
    if index % 2:
      start = seeded.disturbed(mjm, start, rng)
    plan = seeded.controls(mjm, start, steps, rng)
    rollout, trouble = pipeline.rollout(engine, plan, reads)
    fast = np.abs(rollout['qvel']).max(axis=1) > _FASTEST
    good = trouble._replace(unstable=trouble.unstable | fast).first()
    # the steps just before a blow-up are already wild
    good = good if good == steps else good // 2
    active = []
    if choose:
      active = coverage.active_by_state(mjm, rollout['contact'], rollout['efc'])
    return rollout.visited(plan).take(slice(good)), active[:good]

  episodes = threads.run(episode, range(-(-total // steps)))
  states = States.join([states for states, _ in episodes])
  active = [codes for _, each in episodes for codes in each]
  new, shallow = _adding(active, count * 3 // 4), []
  for index in _adding([coverage.limits(each) for each in active], count // 4):
    shallow.append(seeded.barely_past_limits(mjm, states.take([index])))
  others = np.setdiff1d(np.arange(len(states)), new)
  room = min(count - len(new) - len(shallow), len(others))
  spaced = others[np.arange(room) * len(others) // max(room, 1)]
  return [states.take(np.union1d(new, spaced).astype(int)), *shallow]


def _violation(engine: evaluator.Engine, states: States) -> np.ndarray:
  """Returns each state's deepest contact or widest broken equality."""
  rows = pipeline.constraints(engine, states, 'efc')['efc']
  kind = np.nan_to_num(rows[:, :, 0]) // (1 << 44)
  position = np.nan_to_num(rows[:, :, batch.ROW.index('pos')])
  size = np.where(kind == 0, np.abs(position), -position)
  counted = (kind == 0) | np.isin(kind, batch.CONTACT_ROWS)
  return (size * counted).max(axis=1, initial=0)


def _adding(active: list[set[int]], most: int) -> list[int]:
  """Picks states that each add a new geom pair or limit to those picked."""
  seen: set[int] = set()
  new: list[int] = []
  for index in sorted(range(len(active)), key=lambda i: -len(active[i])):
    if not active[index] <= seen and len(new) < most:
      seen |= active[index]
      new.append(index)
  return new


def peak(engine: evaluator.Engine, states: States) -> Peak:
  """Returns the most contacts and rows that the reference needs."""

  def largest(rows: slice) -> list[float]:
    found = pipeline.constraints(engine, states.take(rows), 'ncon', 'nefc')
    return [np.nan_to_num(found[name]).max() for name in ('ncon', 'nefc')]

  sizes = threads.run(
    largest, threads.slices(len(states), 256 * threads.each(len(states)))
  )
  return Peak(*map(int, np.max(sizes, axis=0)))
