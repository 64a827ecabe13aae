"""Runs a task on the reference, on its float32 shadow and on a backend."""

import contextlib
import dataclasses
from typing import NamedTuple

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.commands.check import checking
from mujoco_parity.commands.policy import episodes as episodes_lib
from mujoco_parity.commands.policy.episodes import Episodes
from mujoco_parity.commands.policy.episodes import Task
from mujoco_parity.core.record import Overflow
from mujoco_parity.core.record import Peak
from mujoco_parity.core.states import States
from mujoco_parity.engines import backend
from mujoco_parity.engines import cpu
from mujoco_parity.engines import registry
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.judge.tolerance import shadows
from mujoco_parity.judge.tolerance.allowances import EPSILON

_REFERENCE = 'MuJoCo'
_MOST_DOUBLINGS = 6
_LEAST_PEAK = Peak(8, 32)  # below this, twice the peak may be no more room
# of a function's largest result; a network on a GPU does not repeat exactly
_REPEATS_WITHIN = 1e-4


def reference(task: Task, mjm: mujoco.MjModel) -> Episodes:
  """Returns MuJoCo's episodes, or raises InconclusiveError if it lost any."""
  found = task.run(cpu.Engine(mjm, task.starts), _REFERENCE)
  if found.overflow:
    raise errors.InconclusiveError(
      'the reference runs out of memory under this policy; raise <size memory>'
    )
  if not found.sound.all():
    raise errors.InconclusiveError(
      f'on CPU MuJoCo itself, there is a NaN or a blow-up in {found.losses()}'
    )
  return found


def require_repeatable(
  task: Task, mjm: mujoco.MjModel, first: Episodes
) -> None:
  """Raises InputError if a function has not begun afresh in a second run."""
  steps = min(episodes_lib.FIRST_STEPS, task.options.steps)
  again = task.run(cpu.Engine(mjm, task.starts), _REFERENCE, steps)
  for step in range(steps):
    for title, results in again.first_results.items():
      earlier = first.first_results[title]
      if step >= min(len(results), len(earlier)):
        continue
      size = np.abs(earlier[step]).max()
      if np.abs(results[step] - earlier[step]).max() > _REPEATS_WITHIN * size:
        raise errors.InputError(
          f'{title} gave other results when the same episodes were run again; '
          'if it keeps a state, make it a class or clear the state in its '
          'first step (worlds.step), and take random numbers from worlds.rng'
        )


def shadow(
  task: Task, job: checking.Job, peak: Peak, visited: States
) -> tuple[str, Episodes]:
  """Returns which shadow stands for the model, and its episodes."""
  mjm, builds = job.mjm, None
  if not pipeline.sleeps(mjm):
    builds = shadows.Shadows(mjm, peak, job.request.shadow).native
  names = ['qvel', *task.beginning.names_read()]
  if builds and _stands_for(builds, mjm, visited, names):
    run = cpu.Engine(mjm, task.starts, builds.single)
    with contextlib.suppress(errors.InconclusiveError):
      found = task.run(run, 'the native shadow')
      if not found.overflow:
        return 'native', found
  emulated = cpu.Engine(shadows.rounded(mjm), task.starts, rounds=True)
  return 'emulated', task.run(emulated, 'the emulated shadow')


def _stands_for(
  builds: shadows.Builds, mjm: mujoco.MjModel, states: States, names: list[str]
) -> bool:
  """Whether the float64 build's step is nearer MuJoCo's than to float32's."""
  runs = [cpu.Engine(mjm, states, build) for build in (None, *builds)]
  for run in runs:
    run.step()
  for name in names:
    ours, single, double = (run.field(name) for run in runs)
    if ours is None or not ours.size:
      continue
    if single is None or double is None or double.shape != ours.shape:
      return False
    noise = np.abs(single - double).max()
    if not np.abs(double - ours).max() <= noise + EPSILON:
      return False
  return True


class OnBackend(NamedTuple):
  episodes: Episodes
  options: backend.Options  # with the room that it ran in
  device: str


def on_backend(
  task: Task, job: checking.Job, name: str, options: backend.Options
) -> OnBackend:
  """Runs the episodes, again with more room if a buffer of ours overflows."""
  grows = Overflow.CONTACTS * (not options.nconmax)
  grows |= Overflow.ROWS * (not options.njmax)
  for doubling in range(_MOST_DOUBLINGS + 1):
    with progress.task(f'loading {name}'):
      engine = registry.find(name)(job.variant, options)
      if task.starts.worlds and task.starts.worlds.edits and not engine.WORLDS:
        raise errors.InconclusiveError(
          f'{name} cannot run worlds whose models differ'
        )
      run = engine.start(task.starts)
    found = task.run(run, name)
    if not found.overflow & grows or doubling == _MOST_DOUBLINGS:
      break
    peak = Peak(*(2 * n for n in map(max, options.peak, _LEAST_PEAK)))
    options = dataclasses.replace(options, peak=peak)
  return OnBackend(found, options, engine.device)
