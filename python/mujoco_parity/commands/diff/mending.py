"""Runs a script again with its findings mended, to see what its policy regains.

The task follows the script as it runs. Where a finding is mended, the network
reads the task's own entries, or the actuators get the task's own controls. In
every such run the network is also given the task's commands and clocks, so that
the task's reward and terminations mean what they mean in training.
"""

from collections.abc import Sequence
import dataclasses
from typing import Any, NamedTuple

import numpy as np

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.commands.diff import deployment
from mujoco_parity.commands.diff import differences
from mujoco_parity.commands.diff import mismatches
from mujoco_parity.commands.diff import physics
from mujoco_parity.commands.diff import recording as recording_lib
from mujoco_parity.commands.diff import replay
from mujoco_parity.commands.diff import script
from mujoco_parity.commands.diff.differences import Difference
from mujoco_parity.commands.diff.mismatches import Mismatch

_CALLS, _PROBED_CALLS = 150, 100
_WORLD = 0  # of the task's batch, whose commands the script follows


@dataclasses.dataclass(frozen=True)
class Score:
  """How a script fared, by the task's own measure.

  Attributes:
    seconds: until the task would have ended the episode, or the run ended.
    fell: whether the task would have.
    reward: the sum of the task's rewards until then.
  """

  seconds: float
  fell: bool
  reward: float

  def __str__(self) -> str:
    lasted = 'is terminated after' if self.fell else 'lasts the whole'
    return f'{lasted} {self.seconds:.3g} s, with a reward of {self.reward:.3g}'


class Trial(NamedTuple):
  score: Score
  recording: recording_lib.Recording | None


class Mender:
  """Runs one script with any of its findings mended."""

  def __init__(
    self,
    trained: deployment.Trained,
    models: physics.Comparison,
    plan: script.Plan,
    recording: recording_lib.Recording,
    found: deployment.Findings,
    patience: float,
  ) -> None:
    self._trained, self._models, self._plan = trained, models, plan
    self._recording, self._found, self._patience = recording, found, patience
    wrong = {j for each in found.mismatches for j in each.observed}
    given = {*found.observed.inputs, *found.observed.loose}
    self._commands = sorted(given - wrong)

  def run(
    self,
    mended: Sequence[Mismatch | Difference],
    title: str,
    probes: bool = False,
  ) -> Trial:
    """Scores the script, and if asked goes on to probe it in new states.

    Raises:
      InconclusiveError: if the script does not run so.
    """
    trained = self._trained
    own = [each for each in mended if isinstance(each, Mismatch)]
    fields = {each.field for each in own}
    calls = min(_CALLS, trained.task.episode_steps - 1)
    plan = dataclasses.replace(
      self._plan,
      calls=10 * _CALLS,  # the task ends it
      untouched=10 * _CALLS,
      asks=True,
      afterwards=_PROBED_CALLS if probes else 0,
      seed=self._plan.seed + 1000,
      edits=differences.mends_of(
        m for m in mended if isinstance(m, Difference)
      ),
    )
    if mismatches.PERIOD in fields:
      plan = dataclasses.replace(
        plan, stretch=trained.period / self._recording.period()
      )
    if mismatches.START in fields:
      start = deployment.start_pose(trained, self._models, self._recording)
      plan = dataclasses.replace(plan, start=start)
    answers = _Answers(
      trained,
      self._models,
      sorted({*self._commands, *(j for each in own for j in each.observed)}),
      {c: self._found.driven.channels[c] for each in own for c in each.driven},
      calls,
    )
    try:
      with progress.task(f'running {plan.path} {title}'):
        watched = script.run(plan, self._patience, answers)
    except errors.InputError as error:
      raise errors.InconclusiveError(str(error)) from error
    finally:
      answers.close()
    if watched.error and not answers.is_over:
      raise errors.InconclusiveError(watched.error)
    score = Score(answers.seconds, answers.fell, answers.reward)
    made = watched.recording
    return Trial(score, made and made.since(max(len(made) - _PROBED_CALLS, 0)))


class _Answers:
  """Answers the script's questions, and keeps its score."""

  def __init__(
    self,
    trained: deployment.Trained,
    models: physics.Comparison,
    observed: Sequence[int],
    channels: dict[int, Any],
    calls: int,
  ) -> None:
    self._trained, self._models = trained, models
    self._observed, self._channels, self._calls = observed, channels, calls
    # one follows the script, and one is a step ahead to give the controls
    self._behind = replay.Follower(trained.task)
    self._ahead = replay.Follower(trained.task)
    self._base = trained.habits.starts.take([0]).parts
    self._action: np.ndarray | None = None
    self._now: recording_lib.Parts = {}
    self.seconds, self.fell, self.reward = 0.0, False, 0.0
    self.is_over = False

  def close(self) -> None:
    self._behind.close()
    self._ahead.close()

  def __call__(self, question: Any) -> Any:
    if isinstance(question, script.Call):
      observation = self._observation(question)
      self.is_over = observation is None
      return observation
    self._action = question
    if not self._channels:
      return ()
    ctrl = self._ahead.follow(question, self._now).drives[-1][1]['ctrl'][_WORLD]
    qpos, qvel = self._now['qpos'][0], self._now['qvel'][0]
    return [c.mended(ctrl[i], qpos, qvel) for i, c in self._channels.items()]

  def _observation(self, call: script.Call) -> np.ndarray | None:
    path = self._models.carrier(call.path, self._base)
    self._now = {name: rows[-1:] for name, rows in path.items()}
    action = self._action
    if action is None:
      # the task has not seen this robot yet
      action, path = np.zeros(self._trained.sizes[1]), self._now
    elif call.is_first or not np.isfinite(path['qpos']).all():
      self.fell = True
      return None
    step = self._behind.follow(action, path)
    if self._action is not None:
      seconds = float(path['time'][-1, 0] - path['time'][0, 0])
      self.seconds += seconds
      self.reward += (
        float(step.rewards[_WORLD]) * seconds / self._trained.period
      )
    self.fell = step.failed
    is_late = self.seconds > (self._calls - 1.5) * self._trained.period
    if is_late or not np.isfinite(step.observation).all():
      return None
    observation = call.observation.copy()
    observation[self._observed] = step.observation[_WORLD, self._observed]
    return observation
