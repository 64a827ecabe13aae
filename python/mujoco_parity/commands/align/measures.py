"""What settings cost: in step time, and in how far they move the physics."""

from collections.abc import Sequence
import contextlib

import numpy as np

from mujoco_parity import errors
from mujoco_parity.commands import timing
from mujoco_parity.commands.align.result import Shift
from mujoco_parity.commands.check import checking
from mujoco_parity.core.states import States
from mujoco_parity.engines import backend
from mujoco_parity.engines import registry
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.io import models
from mujoco_parity.tasks import busiest

_CPU_WORLDS, _GPU_WORLDS = 8, 1024
_ROUNDS = 7


def step_seconds(
  jobs: Sequence[checking.Job], name: str
) -> tuple[int, list[float | None]]:
  """Times a step of the backend for each job, in the last one's busiest state.

  In training, a step lasts as long as its slowest world takes.

  Args:
    jobs: one model under several settings.
    name: of the backend.

  Returns:
    The number of worlds, and the seconds of each job that could run.
  """
  seconds: list[float | None] = [None] * len(jobs)
  with models.quiet():
    try:
      states = jobs[-1].sample_for(name).states
    except errors.InconclusiveError:
      return 0, seconds
    state = states.take(busiest.indices(jobs[-1].reference, states, 1)[:1])
    engines: dict[int, backend.Backend] = {}
    for index, job in enumerate(jobs):
      with contextlib.suppress(errors.InconclusiveError):
        options = job.setup(name, states).options
        engines[index] = registry.find(name)(job.variant, options)
    on_gpu = any(each.device != 'cpu' for each in engines.values())
    worlds = _GPU_WORLDS if on_gpu else _CPU_WORLDS
    costs = timing.measure(list(engines.values()), state, worlds, _ROUNDS)
  for index, cost in zip(engines, costs, strict=True):
    if isinstance(cost, timing.Cost) and not cost.overflow:
      seconds[index] = cost.seconds
  return worlds, seconds


def shift(before: checking.Job, after: checking.Job) -> Shift:
  """Compares MuJoCo with and without the settings, in the states of `after`."""
  with models.quiet():
    sample = after.sample()
    old, new = (
      pipeline.whole(job.reference, job.mjm, sample.states, step=True)
      for job in (before, after)
    )
    apart = np.abs(old.arrays['step.qvel'] - new.arrays['step.qvel']).max(
      axis=1
    )
    plan = sample.plan()
    first, last = (_last_centers(job, plan) for job in (before, after))
  distance = None
  if first is not None and last is not None:
    distance = float(np.linalg.norm(first - last, axis=1).max())
  return Shift(
    states=len(apart),
    median_qvel=float(np.median(apart)),
    largest_qvel=float(apart.max()),
    steps=len(plan),
    distance=distance,
  )


def _last_centers(job: checking.Job, plan: States) -> np.ndarray | None:
  """Returns where the bodies end, unless the run is unstable."""
  rollout, trouble = pipeline.rollout(job.reference, plan)
  if trouble.first() < len(plan):
    return None
  end = plan.take([-1]).replace({'qpos': rollout['qpos'][-1:]})
  centers = pipeline.constraints(job.reference, end, 'xipos')['xipos']
  return centers.reshape(-1, 3)
