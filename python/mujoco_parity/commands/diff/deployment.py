"""Compares a script, or a log, with the task that its policy was trained in."""

from collections.abc import Iterator, Sequence
import dataclasses
from typing import NamedTuple

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.commands.diff import actions
from mujoco_parity.commands.diff import geometry
from mujoco_parity.commands.diff import matching
from mujoco_parity.commands.diff import mismatches
from mujoco_parity.commands.diff import observations
from mujoco_parity.commands.diff import physics
from mujoco_parity.commands.diff import recording as recording_lib
from mujoco_parity.commands.diff import relations
from mujoco_parity.commands.diff import replay
from mujoco_parity.commands.diff import script
from mujoco_parity.commands.diff.mismatches import Mismatch
from mujoco_parity.core import names
from mujoco_parity.io import checkpoints
from mujoco_parity.report import words
from mujoco_parity.tasks import task as task_lib

_CALLS, _UNTOUCHED = 200, 40
_FEWEST_PROBED, _MOST_RUNS = 80, 4
_GENTLE = 0.2
_START_MARGIN = 0.05  # m or rad, beyond the starts that training draws
_PERIOD_DIGITS = 0.005


class Trained:
  """A task, and what is learnt of it once."""

  def __init__(self, task: task_lib.Task) -> None:
    self.task = task
    with progress.task(f'trying {task.label}'):
      self.habits = replay.habits(task)
    size = self.habits.idle.shape[-1]
    self.terms = task.observation_terms()
    if sum(each.stop - each.start for each in self.terms.values()) != size:
      self.terms = {'observation': slice(0, size)}
    self.sizes = size, task.action_size
    self.period = float(task.mjm.opt.timestep * task.substeps)


class Findings(NamedTuple):
  """All that a recording showed."""

  mismatches: list[Mismatch]
  replayed: replay.Replayed
  observed: observations.Compared
  driven: actions.Compared


def watched(
  trained: Trained,
  path: str,
  arguments: Sequence[str],
  seed: int,
  patience: float,
) -> tuple[script.Plan, script.Watched, list[str]]:
  """Runs a script, again if it ends early, and returns notes on how that went.

  Raises:
    InputError: if it crashes, hangs, or does not both step and call a network.
  """
  plan = script.Plan(path, arguments, trained.sizes, _CALLS, _UNTOUCHED, seed)
  notes = []
  with progress.task(f'running {path}'):
    found = script.run(plan, patience)
  if found.error and found.recording and len(found.recording) > _UNTOUCHED:
    notes.append(f'when it was probed, {found.error}')
    with progress.task(f'running {path} as it is'):
      alone = script.run(dataclasses.replace(plan, untouched=_CALLS), patience)
    found = found._replace(error=alone.error)
  if found.error:
    raise errors.InputError(found.error)
  if found.recording is None and found.other_sizes is None:
    what = (
      f'never calls a network, in {words.count(found.steps, "step")} of MuJoCo'
    )
    if not found.steps:
      what = 'never calls mujoco.mj_step'
      what += '' if found.place else ', and never calls a network'
    raise errors.InputError(
      f'{path} {what}. Calls of ONNX Runtime and of PyTorch are seen; any '
      'other program can give a log'
    )
  runs = [found.recording] if found.recording else []
  while runs and len(runs) < _MOST_RUNS:
    if sum(len(run) - run.untouched for run in runs) >= _FEWEST_PROBED:
      break
    again = dataclasses.replace(plan, untouched=0, seed=seed + len(runs))
    with progress.task(f'running {path} again, since it ended early'):
      if (more := script.run(again, patience).recording) is None:
        break
    runs.append(more)
  if runs:
    found = found._replace(recording=recording_lib.Recording.join(runs))
  return plan, found, notes


def with_a_gentle_run(
  plan: script.Plan, recording: recording_lib.Recording, patience: float
) -> recording_lib.Recording:
  """Adds a run, for a task that terminates in most of the probed states."""
  gently = dataclasses.replace(plan, untouched=0, vigour=_GENTLE)
  with progress.task(f'running {plan.path} again, more gently'):
    more = script.run(gently, patience).recording
  return recording_lib.Recording.join([recording, more]) if more else recording


def sizes_differ(trained: Trained, sizes: Sequence[int]) -> Iterator[Mismatch]:
  """Yields how a network's input and output do not fit the task."""
  stages = mismatches.OBSERVATION, mismatches.ACTION
  for stage, ours, theirs in zip(stages, trained.sizes, sizes, strict=True):
    if ours != theirs:
      text = f'it has {theirs} entries, and in training {ours}'
      if stage == mismatches.OBSERVATION:
        terms = [f'{k} ({v.stop - v.start})' for k, v in trained.terms.items()]
        text += f': {", ".join(terms)}'
      yield Mismatch(stage, 'size', stage, text, values=(ours, theirs))


def compare(
  trained: Trained,
  models: physics.Comparison,
  recording: recording_lib.Recording,
) -> Findings:
  task, habits = trained.task, trained.habits
  with progress.task(f'giving {task.label} the same states'):
    replayed = replay.replay(task, recording, models.carrier, habits)
  with np.errstate(all='ignore'):
    observed = observations.compare(
      trained.terms, task.mjm, recording, replayed, habits
    )
    driven = actions.compare(models, recording, replayed, habits)
  period = recording.period()
  found = [
    *observed.mismatches,
    *driven.mismatches,
    *rates(trained.period, period, period / recording.substeps()),
    *_start(trained, models, recording, replayed, driven),
  ]
  return Findings(found, replayed, observed, driven)


def rates(ours: float, theirs: float, timestep: float) -> Iterator[Mismatch]:
  """Yields how the seconds between two actions differ, if they do."""
  if abs(theirs - ours) > _PERIOD_DIGITS * ours:
    text = (
      f'the network is called every {1000 * theirs:.4g} ms ({1 / theirs:.4g} '
      f'Hz), and in training every {1000 * ours:.4g} ms ({1 / ours:.4g} Hz)'
    )
    line = f'# call it every {ours / timestep:.4g} steps of {timestep:.4g} s'
    field = mismatches.PERIOD
    yield Mismatch(
      mismatches.TIMING,
      field,
      field,
      text,
      'rate',
      lines=[line],
      values=(ours, theirs),
    )


def _pose(mjm: mujoco.MjModel, joint: int, qpos: np.ndarray) -> np.ndarray:
  """Returns what matters of a joint's position; not a place on the floor."""
  own = qpos[:, mjm.jnt_qposadr[joint] :]
  if matching.is_scalar(mjm, joint):
    return own[:, :1]
  if matching.is_free(mjm, joint):
    return np.hstack([own[:, 2:3], geometry.matrices(own[:, 3:7])[:, 2]])
  return geometry.matrices(own[:, :4]).reshape(-1, 9)


def _start(
  trained: Trained,
  models: physics.Comparison,
  recording: recording_lib.Recording,
  replayed: replay.Replayed,
  driven: actions.Compared,
) -> Iterator[Mismatch]:
  """Yields the joints that start where training never does.

  A program may move the robot to its pose before the policy takes over, or let
  it settle. So both its first state and that of its first call must be off.
  """
  mjm, starts = trained.task.mjm, trained.habits.starts['qpos'].astype(float)
  qpos = replayed.rows['qpos'][[0, recording.calls[0]]]
  off = []
  for joint in sorted(models.match.pairs['joint']):
    ours, theirs = _pose(mjm, joint, starts), _pose(mjm, joint, qpos)
    low, high = ours.min(0), ours.max(0)
    margin = _START_MARGIN + (high - low) / 2
    beyond = np.maximum(low - theirs, theirs - high) - margin
    if (beyond > 0).any(axis=1).all():
      worst = beyond[0].argmax()
      off.append((joint, np.median(ours[:, worst]), theirs[0, worst], worst))
  if not off:
    return
  joints = [names.name(mjm, 'joint', each[0]) for each in off]
  said = []
  for name, (joint, ours, theirs, worst) in zip(joints, off, strict=True):
    if matching.is_free(mjm, joint):
      name = f'the {"tilt" if worst else "height"} of {name}'
    said.append(
      f'{name} starts at {theirs:.3g}, and in training near {ours:.3g}'
    )
  entries = sorted(
    {c.entry for c in driven.channels.values() if c.joint in joints}
  )
  pose = ', '.join(
    f'{each:.4g}' for each in start_pose(trained, models, recording)
  )
  yield Mismatch(
    mismatches.TIMING,
    mismatches.START,
    joints[0],
    words.some(said, '; ', 2),
    relations.OFFSET,
    entries,
    lines=[f'data.qpos[:] = [{pose}]  # before the first step'],
    values=(float(off[0][1]), float(off[0][2])),
  )


def start_pose(
  trained: Trained,
  models: physics.Comparison,
  recording: recording_lib.Recording,
) -> np.ndarray:
  """Returns the middle of training's starts, as a qpos of DEPLOYED."""
  mjm, starts = trained.task.mjm, trained.habits.starts['qpos'].astype(float)
  qpos = np.median(starts, axis=0)
  for joint, address in enumerate(mjm.jnt_qposadr):
    if matching.is_free(mjm, joint):
      qpos[address : address + 2] = 0
      address += 3
    if not matching.is_scalar(mjm, joint):
      quats = starts[:, address : address + 4]
      qpos[address : address + 4] = quats[np.abs(quats[:, 0]).argmax()]
  first = {'qpos': recording.rows['qpos'][:1]}
  return models.carrier.reversed()({'qpos': qpos[None]}, first)['qpos'][0]


def other_network(
  trained: Trained,
  network: checkpoints.Network,
  recording: recording_lib.Recording,
) -> Iterator[Mismatch]:
  """Yields whether the program's network is not the one that was given."""
  policy, actor = network(1), trained.task.actor
  count = recording.untouched
  if recording.resets[1:count].any():  # which may have cleared its memory
    count = 1 + int(recording.resets[1:].argmax())
  ours = np.concatenate([
    policy({actor: row[None]} if actor else row[None])
    for row in recording.observations[:count]
  ])  # fmt: skip
  theirs = recording.actions[:count]
  limit = 10 * relations.DIGITS * relations.rms(ours.ravel()) + 1e-5
  if entries := np.flatnonzero(relations.rms(theirs - ours) > limit).tolist():
    text = 'for the same observations it gives other actions than --policy does'
    series = [
      mismatches.Series(str(j), ours[:, j], theirs[:, j]) for j in entries
    ]
    yield Mismatch(
      mismatches.ACTION, 'network', 'network', text, None, entries, series
    )
