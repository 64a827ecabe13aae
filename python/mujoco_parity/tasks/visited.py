"""The states that a task's worlds visit, for `check` to judge."""

import dataclasses
import weakref

import numpy as np

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.engines import registry
from mujoco_parity.engines import simulation
from mujoco_parity.io import recording
from mujoco_parity.tasks import choosing
from mujoco_parity.tasks import task as task_lib

_CPU_WORLDS = 32
_ACTIONS = 48  # about a second, in which an untrained robot stands and falls
_SPREAD = 0.5  # of each action, as from a policy early in its training


@dataclasses.dataclass(frozen=True)
class Visited:
  """A task's worlds under random actions.

  Attributes:
    recording: their states and parameters.
    own: the backend's own model and data, as the framework has made them.
    notes: how the batch is not that of training.
  """

  recording: recording.Recording
  own: simulation.Own
  notes: tuple[str, ...]


# `align` checks the same states under many settings
_KNOWN: weakref.WeakKeyDictionary[task_lib.Task, dict[tuple[int, int], Visited]]
_KNOWN = weakref.WeakKeyDictionary()


def of(task: task_lib.Task, seed: int, most: int | None) -> Visited:
  """Returns whole batches, enough for `most` states or the usual number."""
  worlds = (
    min(task.worlds, _CPU_WORLDS) if task.device == 'cpu' else task.worlds
  )
  times = -(-(most or choosing.DEFAULT_STATES) // worlds)
  known = _KNOWN.setdefault(task, {})
  if (seed, times) not in known:
    episodes, live = task.running(worlds, seed)
    recorded = _recorded(task, episodes, times, seed)
    # one model and one set of buffers serve for all seeds
    own = next((each.own for each in known.values()), None) or simulation.Own(
      registry.reader(live.mjm, live.model), live.data
    )
    recorded = dataclasses.replace(recorded, options=own.reader.options())
    note = (
      f'this CPU checked {worlds} worlds under random actions, where training '
      f'has {task.worlds}. A GPU runs other kernels, so check there too'
    )
    known[seed, times] = Visited(
      recorded, own, (note,) if worlds < task.worlds else ()
    )
  return known[seed, times]


def _recorded(
  task: task_lib.Task, episodes: task_lib.Episodes, times: int, seed: int
) -> recording.Recording:
  """Keeps each world at other steps, so that even one batch has every phase."""
  rng, states = np.random.default_rng(seed), episodes.states()
  stride = -(-_ACTIONS // times)
  phases = rng.integers(stride, size=len(states))
  parts = {
    k: np.empty((times, *v.shape), v.dtype) for k, v in states.parts.items()
  }
  with progress.task(f'running {task.label}', times * stride, 'steps') as shown:
    for step in range(times * stride):
      episodes.step(rng.normal(0, _SPREAD, (len(states), task.action_size)))
      if changed := episodes.changed_in_step():
        raise errors.InconclusiveError(
          f'{task.label} changes {", ".join(changed)} within its step, so its '
          'own model is not the one that runs; make the change in a '
          'randomizer, or use `policy`, which follows it'
        )
      shown.done += 1
      kept = phases == step % stride
      for name, values in episodes.parts().items():
        parts[name][step // stride, kept] = values[kept]
  assert states.worlds is not None
  steps = np.arange(times) * stride * task.substeps
  return recording.Recording(
    parts, steps, np.zeros(times, int), states.worlds.edits
  )
