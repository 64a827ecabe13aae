"""What settings cost: in step time, and in how far they move the physics."""

from collections.abc import Sequence
import contextlib

import numpy as np

from mujoco_parity import errors
from mujoco_parity.commands import timing
from mujoco_parity.commands.align.result import Shift
from mujoco_parity.commands.check import checking
from mujoco_parity.commands.search import Search
from mujoco_parity.core.change import Change
from mujoco_parity.core.states import States
from mujoco_parity.engines import backend
from mujoco_parity.engines import cpu
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.io import models
from mujoco_parity.tasks import busiest

_CPU_WORLDS, _GPU_WORLDS = 8, 1024
_ROUNDS = 7
# One distance is larger than another only by more than this share of it, and
# by more than two converged solvers differ in the next qvel.
_NOISE_SHARE, _NOISE = 0.05, 1e-5


class Ruler:
  """Measures MuJoCo under a change against MuJoCo with its solver converged.

  Both take one step from the states of the user's own check. The converged run
  has the user's model, so another cone or collider counts as a distance too.
  """

  def __init__(self, base: checking.Job) -> None:
    self._base = base
    self._steps: dict[Change, np.ndarray] = {}

  def _next_qvel(self, change: Change) -> np.ndarray:
    if change not in self._steps:
      mjm = change.model(self._base.mjm)
      with models.quiet():
        states = change.states(self._base.sample().states)
        states = states.without_bad_warm_starts()
        record = pipeline.whole(evaluator.installed(mjm), mjm, states, True)
      self._steps[change] = record.arrays['step.qvel']
    return self._steps[change]

  def distance(self, change: Change) -> float:
    """Returns the mean over the states of the largest gap in the next qvel."""
    try:
      converged = self._next_qvel(cpu.convergence(self._base.mjm))
    except errors.InconclusiveError:  # there are no states, so nothing to lose
      return 0.0
    gaps = np.abs(self._next_qvel(change) - converged).max(axis=1)
    gaps = gaps[np.isfinite(converged).all(axis=1)]
    return float(
      np.where(np.isnan(gaps), np.inf, gaps).sum() / max(len(gaps), 1)
    )

  def moves_away(self, old: Change, new: Change) -> bool:
    return self.distance(new) > (1 + _NOISE_SHARE) * self.distance(old) + _NOISE


def step_seconds(
  search: Search, jobs: Sequence[checking.Job]
) -> tuple[int, list[float | None]]:
  """Times a step of the backend for each job, in the last one's busiest state.

  In training, a step lasts as long as its slowest world takes.

  Args:
    search: on the backend.
    jobs: its model under several changes.

  Returns:
    The number of worlds, and the seconds of each job that could run.
  """
  seconds: list[float | None] = [None] * len(jobs)
  with models.quiet():
    try:
      states = jobs[-1].sample_for(search.backend).states
    except errors.InconclusiveError:
      return 0, seconds
    state = states.take(busiest.indices(jobs[-1].reference, states, 1)[:1])
    engines: dict[int, backend.Backend] = {}
    for index, job in enumerate(jobs):
      with contextlib.suppress(errors.InconclusiveError):
        engines[index] = search.load(job, states)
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
