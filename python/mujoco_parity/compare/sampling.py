"""Chooses the states to judge, by running the reference."""

import dataclasses

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.compare import coverage
from mujoco_parity.engines import backend
from mujoco_parity.engines import batch
from mujoco_parity.engines import evaluator
from mujoco_parity.engines import pipeline
from mujoco_parity.engines import threads
from mujoco_parity.inputs import seeded
from mujoco_parity.inputs import states as states_lib
from mujoco_parity.inputs.states import States

DEFAULT_STATES = 200

_LONGEST_TRAJECTORY = 1000  # of the default states; the rest explore
_EPISODE_STEPS = 200
_POOL_DOF_STEPS = 150_000  # bounds the cost of exploring a large model
_MOST_POOL = 4800
_DEEPEST = 0.004  # metres that a scattered start may add to a violation
_FASTEST = 1e3  # an exploring episode ends above this speed


@dataclasses.dataclass(frozen=True)
class Sample:
  """States, of which the first `trajectory` are what level 3 rolls out."""

  states: States
  trajectory: int


def visited(plan: States, rollout: batch.Batch) -> States:
  """Returns the state before each step of a rollout."""
  names = [name for name in states_lib.EVOLVING if name in rollout]
  with np.errstate(over='ignore'):
    return plan.replace(
      {
        name: np.concatenate([plan[name][:1], rollout[name][:-1]])
        for name in names
      }
    )


def stable_steps(rollout: batch.Batch) -> int:
  """Returns how many steps MuJoCo took before it warned or failed."""
  bad = rollout['failed'] | rollout['warning'].any(axis=1)
  return int(bad.argmax()) if bad.any() else len(bad)


def follow(engine: evaluator.Engine, plan: States) -> Sample:
  """Returns the reference's trajectory under a plan's controls."""
  rollout = pipeline.rollout(engine, plan)
  if (steps := stable_steps(rollout)) < len(plan):
    full = rollout['warning'][steps, 1] > 0
    problem = 'runs out of memory' if full else 'is unstable'
    raise errors.InconclusiveError(
      f'the reference {problem} at step {steps}: CPU MuJoCo itself gives up '
      + ('(raise <size memory>)' if full else '(try a smaller opt.timestep)')
    )
  return Sample(visited(plan, rollout), len(plan))


def drive(
  mjm: mujoco.MjModel,
  engine: evaluator.Engine,
  start: States,
  steps: int,
  seed: int,
) -> Sample:
  """Returns a trajectory under seeded controls, gentler ones if need be."""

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
  return Sample(States.join([main.states, *keys, *explored]), steps)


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
  record = tuple(evaluator.gets('contact', 'efc')) if choose else ()

  def episode(index: int) -> tuple[States, list[set[int]]]:
    rng = np.random.default_rng([seed, index])
    home = homes[index % len(homes)]
    spreads = (1, 1, 1, 0.5, 0.5, 0.2, 0.05, 0.01, 0)
    starts = States.join([seeded.scattered(mjm, home, rng, s) for s in spreads])
    sound = _violation(engine, starts) <= allowed[index % len(homes)]
    start = starts.take([int(sound.argmax()) if sound.any() else -1])
    if index % 2:
      start = seeded.disturbed(mjm, start, rng)
    plan = seeded.controls(mjm, start, steps, rng)
    rollout = pipeline.rollout(engine, plan, after=record)
    fast = np.abs(rollout['qvel']).max(axis=1) > _FASTEST
    good = stable_steps({**rollout, 'failed': rollout['failed'] | fast})
    # the steps just before a blow-up are already wild
    good = good if good == steps else good // 2
    active = coverage.active_by_state(mjm, rollout)[:good] if choose else []
    return visited(plan, rollout).take(slice(good)), active

  episodes = threads.run(episode, range(-(-total // steps)))
  states = States.join([states for states, _ in episodes])
  active = [codes for _, each in episodes for codes in each]
  return [states.take(_pick(active, len(states), count))]


def _violation(engine: evaluator.Engine, states: States) -> np.ndarray:
  """Returns each state's deepest contact or widest broken equality."""
  rows = pipeline.constraints(engine, states, 'efc')['efc']
  kind = np.nan_to_num(rows[:, :, 0]) // (1 << 44)
  position = np.nan_to_num(rows[:, :, batch.ROW.index('pos')])
  size = np.where(kind == 0, np.abs(position), -position)
  counted = (kind == 0) | np.isin(kind, batch.CONTACT_ROWS)
  return (size * counted).max(axis=1, initial=0)


def _pick(active: list[set[int]], available: int, count: int) -> np.ndarray:
  """Picks states that add a geom pair or limit, then evenly spaced ones."""
  seen: set[int] = set()
  new: list[int] = []
  for index in sorted(range(len(active)), key=lambda i: -len(active[i])):
    if not active[index] <= seen and len(new) < count * 3 // 4:
      seen |= active[index]
      new.append(index)
  others = np.setdiff1d(np.arange(available), new)
  room = min(count - len(new), len(others))
  spaced = others[np.arange(room) * len(others) // max(room, 1)]
  return np.sort(np.concatenate([new, spaced]).astype(int))


def peak(engine: evaluator.Engine, states: States) -> backend.Peak:
  """Returns the most contacts and rows that the reference needs."""

  def largest(rows: slice) -> list[float]:
    found = pipeline.constraints(engine, states.take(rows), 'ncon', 'nefc')
    return [np.nan_to_num(found[name]).max() for name in ('ncon', 'nefc')]

  sizes = threads.run(
    largest, threads.slices(len(states), 256 * threads.each(len(states)))
  )
  return backend.Peak(*map(int, np.max(sizes, axis=0)))
