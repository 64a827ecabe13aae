"""Measures a rollout's physical error against a fine-step float64 run."""

import dataclasses

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.core import batch
from mujoco_parity.core.states import States
from mujoco_parity.engines import cpu
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.tasks import choosing

_FINER = 10  # than the smallest timestep that is compared with it
_MOST_STEPS = 1_000_000

_JOINT = mujoco.mjtJoint


@dataclasses.dataclass(frozen=True)
class Spread:
  """Of one error over bodies or contacts."""

  median: float
  worst: float


@dataclasses.dataclass(frozen=True)
class Accuracy:
  """Lengths are in metres. What the model or the run lacks is None."""

  settling: Spread  # of the moving bodies from the fine run's, at the end
  penetration: Spread | None  # of the contacts at the end
  overshoot_degrees: float | None  # past a hinge's or ball's limit, ever
  overshoot_metres: float | None  # past a slide's


class Truth:
  """CPU MuJoCo's run at a fine timestep, with a converged solver."""

  def __init__(
    self,
    mjm: mujoco.MjModel,
    plan: States,
    duration: float,
    timesteps: list[float],
  ) -> None:
    """Follows `plan`, which has a row for each of mjm's timesteps."""
    self._plan, self._period, self.duration = plan, mjm.opt.timestep, duration
    self.mjm = fine = cpu.converged(mjm)
    fine.opt.timestep = self.timestep = min(timesteps) / _FINER
    self._engine = evaluator.installed(fine)
    # a coarse run ends up to one of its steps late
    controls = self.plan(self.timestep, duration + max(timesteps))
    with progress.task(f'running {len(controls)} fine steps in float64'):
      self.states = choosing.follow(self._engine, controls).states
    self.accuracy = self.measure(
      fine, self.states['qpos'][1 : len(self.plan(self.timestep)) + 1]
    )

  def plan(self, timestep: float, duration: float | None = None) -> States:
    """Returns the controls, each held for its own time, at another timestep."""
    steps = max(round((duration or self.duration) / timestep), 1)
    if steps > _MOST_STEPS:
      raise errors.InputError(
        f'{steps} steps of {timestep:g} s are too many; shorten --duration'
      )
    rows = (np.arange(steps) * timestep / self._period + 1e-6).astype(int)
    return self._plan.take(np.minimum(rows, len(self._plan) - 1))

  def measure(self, mjm: mujoco.MjModel, qpos: np.ndarray) -> Accuracy:
    """Returns the error of a run of `mjm`, given qpos after each step."""
    row = round(len(qpos) * mjm.opt.timestep / self.timestep)
    true = self.states.take([min(row, len(self.states) - 1)])
    # MuJoCo's colliders measure every engine's depths, with one ruler
    ends = States.join([true.replace({'qpos': qpos[-1:]}), true])
    found = pipeline.constraints(self._engine, ends, 'xipos', 'contact')
    centers = found['xipos'].reshape(2, -1, 3)[:, mjm.body_treeid >= 0]
    depths = -found['contact'][0, :, batch.DIST]
    depths = depths[depths > 0]
    return Accuracy(
      _spread(np.linalg.norm(centers[0] - centers[1], axis=1)),
      _spread(depths) if depths.size else None,
      *overshoot(mjm, qpos),
    )


def _spread(values: np.ndarray) -> Spread:
  return Spread(float(np.median(values)), float(values.max()))


def overshoot(
  mjm: mujoco.MjModel, qpos: np.ndarray
) -> tuple[float | None, float | None]:
  """Returns the most degrees, and metres, by which a joint passes a limit."""
  angles, lengths = [], []
  for joint in np.flatnonzero(mjm.jnt_limited):
    kind, at = mjm.jnt_type[joint], mjm.jnt_qposadr[joint]
    value = qpos[:, at].astype(float)
    if kind == _JOINT.mjJNT_BALL:
      sine = np.linalg.norm(qpos[:, at + 1 : at + 4], axis=1)
      value = 2 * np.arctan2(sine, np.abs(value))
    low, high = mjm.jnt_range[joint]
    past = float(max(low - value.min(), value.max() - high, 0))
    if kind == _JOINT.mjJNT_SLIDE:
      lengths.append(past)
    else:
      angles.append(float(np.degrees(past)))
  return max(angles, default=None), max(lengths, default=None)
