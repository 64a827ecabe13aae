"""Runs a policy in its task on the deployed model, and finds what costs it."""

import collections
from collections.abc import Callable, Mapping, Sequence
import dataclasses
import functools
import time
from typing import Any, NamedTuple

import mujoco
import numpy as np

from mujoco_parity import progress
from mujoco_parity.commands.diff import differences
from mujoco_parity.commands.diff import frames
from mujoco_parity.commands.diff import physics
from mujoco_parity.commands.diff.differences import Difference
from mujoco_parity.commands.policy import environments
from mujoco_parity.commands.policy import episodes as episodes_lib
from mujoco_parity.commands.policy import functions
from mujoco_parity.commands.policy import intervals
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.states import States
from mujoco_parity.core.worlds import Worlds
from mujoco_parity.engines import cpu
from mujoco_parity.io import checkpoints
from mujoco_parity.io import programs
from mujoco_parity.tasks import task as task_lib

EPISODES, STEPS = 16, 200

_TAIL = 0.025  # the chance of error on each side of an interval
_ENOUGH = 0.85  # of a loss, which some differences must give back to explain it
_NO_LOSS = 0.01  # of the return
_STATE = (*states_lib.EVOLVING, *states_lib.DRIVING)


class _Engine(cpu.Engine):
  """Shows the task its own model, in the states to which another moves."""

  def __init__(
    self,
    carrier: frames.Carrier,
    moving: mujoco.MjModel,
    mjm: mujoco.MjModel,
    states: States,
  ) -> None:
    super().__init__(mjm, States(states.parts))
    self._back, self._forth = carrier, carrier.reversed()
    rest = States.of(frames.resting(moving)).repeat(len(states))
    self._moving, self._owed = cpu.Engine(moving, rest), 0.0

  def set_worlds(self, worlds: Worlds | None) -> None:
    """Both models run with their own values, and not with randomized ones."""

  def step(self, count: int = 1) -> None:
    moving, ours = self._moving, self.read(*_STATE)
    moving.write(self._forth(ours, moving.read(*_STATE)))
    seconds = count * self.mjm.opt.timestep
    steps = round((self._owed + seconds) / moving.mjm.opt.timestep)
    self._owed += seconds - steps * moving.mjm.opt.timestep
    # as after mj_step, poses and sensors are those from before the last step
    unstable = self._advance(steps - 1, ours)
    self.forward()
    unstable |= self._advance(min(steps, 1), ours)
    self.write({'time': ours['time'] + seconds})
    self._mishaps = self._mishaps._replace(unstable=unstable)

  def _advance(self, steps: int, ours: Mapping[str, np.ndarray]) -> np.ndarray:
    """Moves the other model, takes its state, and returns what blew up."""
    if steps < 1:
      return np.zeros(len(self), bool)
    self._moving.step(steps)
    self.write(self._back(self._moving.read(), ours))
    return self._moving.mishaps().unstable.copy()


def network(
  policy: Any,
  task: task_lib.Task,
  notes: list[str],
  example: task_lib.Observation,
) -> checkpoints.Network:
  """Loads a checkpoint, a function or FILE.py:NAME, to act in a task."""
  if environments.is_checkpoint(policy):
    trainer = checkpoints.trainer_of(task.framework, task.name)
    signature = checkpoints.Signature(
      example, task.actor, task.action_size, trainer, notes.append
    )
    return checkpoints.load(policy, signature)
  given = functions.Given(policy, {})

  def start(_: int) -> checkpoints.Policy:
    call = checkpoints.calling(
      given.fresh().policy, task.framework, task.device
    )

    def act(observation: task_lib.Observation) -> np.ndarray:
      with programs.blaming('the policy', 'when it was called'):
        actions = call(observation)
      return np.asarray(actions.cpu() if hasattr(actions, 'cpu') else actions)

    return act

  return start


class Outcome(NamedTuple):
  """Of each episode: its return, whether it was terminated, and its steps."""

  returns: np.ndarray
  terminated: np.ndarray
  steps: np.ndarray

  def summary(self) -> dict[str, float]:
    return {
      episodes_lib.RETURN: float(self.returns.mean()),
      episodes_lib.TERMINATED: float(self.terminated.mean()),
      episodes_lib.DURATION: float(self.steps.mean()),
    }


def run_episodes(
  started: task_lib.Episodes, policy: checkpoints.Policy, steps: int
) -> Outcome:
  """Runs each episode to its end, or for so many steps."""
  count = len(started.states())
  returns, lengths = np.zeros(count), np.zeros(count)
  terminated, running = np.zeros(count, bool), np.ones(count, bool)
  for _ in range(steps):
    seen = started.observation
    if isinstance(seen, Mapping):
      seen = {name: np.nan_to_num(each) for name, each in seen.items()}
    step = started.step(np.nan_to_num(np.asarray(policy(seen))))
    returns += np.where(running, np.nan_to_num(step.reward), 0)
    lengths += running
    terminated |= running & np.any([*step.terminations.values()], axis=0)
    running &= ~step.done
    if not running.any():
      break
  return Outcome(returns, terminated, lengths)


@dataclasses.dataclass(frozen=True)
class Loss:
  """What a policy loses on the deployed model, and to which differences.

  Attributes:
    episodes: on each model.
    steps: that an episode has at most.
    trained: the means on TRAINED, by metric.
    deployed: those on DEPLOYED.
    interval: of the deployed return minus the trained one.
    is_shown: whether that is below zero, and by enough to matter.
    mended: the means on DEPLOYED with the culprits mended, if a loss is shown.
    is_explained: whether they give most of the loss back.
    is_fewest: whether the search had the time to try without each of them.
    culprits: the differences to mend.
  """

  episodes: int
  steps: int
  trained: Mapping[str, float]
  deployed: Mapping[str, float]
  interval: tuple[float, float]
  is_shown: bool
  mended: Mapping[str, float] | None = None
  is_explained: bool = False
  is_fewest: bool = True
  culprits: Sequence[Difference] = dataclasses.field(default=(), repr=False)


def loss(
  task: task_lib.Task,
  load: Callable[[task_lib.Observation], checkpoints.Network],
  models: physics.Comparison,
  ranked: Sequence[Difference],
  sizes: tuple[int, int],
  seed: int,
  seconds: float,
) -> Loss:
  """Mends the differences in groups, down to the fewest that undo the loss.

  Args:
    task: whose episodes are run, with the same seed on every model.
    load: loads the policy, given an observation.
    models: the two.
    ranked: their differences, the largest effect first.
    sizes: how many episodes, and their steps.
    seed: of the episodes.
    seconds: after which the search ends with what it has.
  """
  count, steps = sizes[0], min(sizes[1], task.episode_steps)
  loaded: list[checkpoints.Network] = []

  def outcome(title: str, physics_: task_lib.Physics) -> Outcome:
    with progress.task(f'running the policy on {title}'):
      started = task.start(count, seed, physics_)
      loaded[:] = loaded or [load(started.observation)]
      return run_episodes(started, loaded[0](count), steps)

  @functools.cache
  def deployed(mended: frozenset[Difference]) -> Outcome:
    edits = differences.mends_of(each for each in ranked if each in mended)
    moving = differences.edited(models.deployed, edits)
    title = 'the deployed model' + (
      f', with {len(mended)} mended' if mended else ''
    )
    return outcome(title, functools.partial(_Engine, models.carrier, moving))

  same = physics.Comparison(models.trained, models.trained).carrier
  ours = outcome(
    'the trained model', functools.partial(_Engine, same, models.trained)
  )
  theirs = deployed(frozenset())
  gap = intervals.Difference.between(ours.returns, theirs.returns, False, _TAIL)
  # the episodes that were run, and not all that might be, are to be explained
  spread = intervals.student(_TAIL, count - 1) * gap.deviation / np.sqrt(count)
  is_shown = -gap.mean > max(spread, _NO_LOSS * abs(ours.returns.mean()))
  interval = float(gap.mean - spread), float(gap.mean + spread)
  found = Loss(
    count, steps, ours.summary(), theirs.summary(), interval, bool(is_shown)
  )
  movable = [each for each in ranked if each.mends and not each.is_read]
  if not (is_shown and movable):
    return found

  def regained(mended: Sequence[Difference]) -> float:
    returns = deployed(frozenset(mended)).returns
    return float((returns - theirs.returns).mean() / -gap.mean)

  most, deadline = regained(movable), time.monotonic() + seconds
  if most < 1 - _ENOUGH:
    return dataclasses.replace(
      found, mended=deployed(frozenset(movable)).summary()
    )

  def suffices(groups: Sequence[Sequence[Difference]]) -> bool:
    if time.monotonic() > deadline:
      return False
    return regained([d for g in groups for d in g]) >= _ENOUGH * min(most, 1)

  by_field = collections.defaultdict(list)
  for each in movable:
    by_field[each.field, each.relation].append(each)
  groups = _fewest(list(by_field.values()), suffices)
  if sum(map(len, groups)) > len(groups):
    groups = _fewest(
      [[each] for group in groups for each in group], suffices, 4
    )
  culprits = [each for group in groups for each in group]
  return dataclasses.replace(
    found,
    mended=deployed(frozenset(culprits)).summary(),
    is_explained=most >= _ENOUGH or regained(culprits) >= _ENOUGH,
    is_fewest=time.monotonic() <= deadline,
    culprits=culprits,
  )


def _fewest(
  groups: list[list[Difference]],
  suffices: Callable[[Sequence[Sequence[Difference]]], bool],
  most_refusals: int | None = None,
) -> list[list[Difference]]:
  """Drops ever smaller runs of the groups, from the least likely, while it can.

  Args:
    groups: that suffice together, the likeliest first.
    suffices: whether some of them do.
    most_refusals: in a row, after which the rest are taken to be needed too.
  """
  size, refusals = len(groups), 0
  while size > 1:
    size = -(-size // 2)
    for end in range(len(groups), 0, -size):
      kept = groups[: max(end - size, 0)] + groups[end:]
      if kept and suffices(kept):
        groups, refusals = kept, 0
      elif (refusals := refusals + 1) == most_refusals:
        return groups
  return groups
