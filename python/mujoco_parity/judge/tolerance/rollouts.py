"""Float32 shadows of a whole rollout."""

from collections.abc import Iterator

import mujoco
import numpy as np

from mujoco_parity.core.record import Trajectory
from mujoco_parity.core.states import States
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.judge.tolerance import shadows as shadows_lib
from mujoco_parity.judge.tolerance import solver
from mujoco_parity.judge.tolerance import terms
from mujoco_parity.judge.tolerance.allowances import EPSILON
from mujoco_parity.judge.tolerance.allowances import SAFETY

_TRIED_STEPS = 4
_FURTHER = 16  # more shadows, to look for chaos that the first does not show


def distance(one: np.ndarray, other: np.ndarray) -> np.ndarray:
  """Returns the largest difference at each step; inf in place of NaN."""
  with np.errstate(invalid='ignore'):
    return np.nan_to_num(
      np.abs(one - other).max(axis=1), nan=np.inf, posinf=np.inf
    )


def shadow(
  mjm: mujoco.MjModel,
  shadows: shadows_lib.Shadows,
  plan: States,
  reference: Trajectory,
) -> tuple[str, Trajectory]:
  """Returns the kind of shadow, `native` or `emulated`, and its rollout."""
  if shadows.native and not pipeline.sleeps(mjm):
    # a build of another version is slow, and most often disagrees at once
    for steps in sorted({min(_TRIED_STEPS, len(plan)), len(plan)}):
      single = _native(shadows.native, plan.take(slice(steps)), reference)
      if single is None:
        break
    if single is not None:
      return 'native', single
  return 'emulated', _perturbed(mjm, shadows.emulator(), plan, reference, 0, 1)


def _native(
  builds: shadows_lib.Builds, plan: States, reference: Trajectory
) -> Trajectory | None:
  """Returns the float32 rollout, if the float64 one follows the reference."""
  (single, one), (double, other) = (
    pipeline.rollout(engine, plan) for engine in builds
  )
  noise = np.maximum.accumulate(distance(single['qpos'], double['qpos']))
  apart = distance(double['qpos'], reference['qpos'][: len(plan)])
  sound = not (one.any() | other.any()).any()
  return single if sound and (apart <= noise + EPSILON).all() else None


def further(
  mjm: mujoco.MjModel, plan: States, reference: Trajectory, jump: int = 0
) -> Iterator[Trajectory]:
  """Yields shadows that err by as much as a sound backend may in a step.

  Each shadow has its qpos moved within rounding once, since that can decide in
  which step a contact begins. Every second shadow stops its solver at float32's
  tolerance.

  Args:
    mjm: the model.
    plan: what to roll out.
    reference: MuJoCo's own rollout of it.
    jump: the step at which half of the shadows are moved. The others are moved
      at the first step.
  """
  models = [shadows_lib.rounded(mjm) for _ in range(2)]
  models[1].opt.tolerance = max(mjm.opt.tolerance, solver.FLOAT32_TOLERANCE)
  engines = [evaluator.installed(each) for each in models]
  for seed in range(1, _FURTHER + 1):
    # a state does not say which trees sleep, so a rollout with sleep cannot
    # resume midway
    start = 0 if seed % 4 < 2 or pipeline.sleeps(mjm) else jump
    rest = reference.visited(plan).take(slice(start, None))
    rest = rest.replace(shadows_lib.within_rounding(dict(rest.parts), seed))
    usual = reference.take(slice(start, None))
    run = _perturbed(mjm, engines[seed % 2], rest, usual, seed, SAFETY**2)
    yield reference.first(start).then(run)


def _perturbed(
  mjm: mujoco.MjModel,
  engine: evaluator.Engine,
  plan: States,
  reference: Trajectory,
  seed: int,
  epsilons: float,
) -> Trajectory:
  """Rounds the state at each step, and adds the force error of a solve."""
  root = np.sqrt(mjm.dof_M0)
  inertial = root * np.abs(reference['qacc_warmstart'])
  size = epsilons * EPSILON * root * terms.pooled_by(inertial, mjm.dof_treeid)
  noise = size * np.random.default_rng(seed).uniform(-1, 1, size.shape)
  if pipeline.sleeps(mjm):
    # an applied force keeps a tree awake, so the initial qvel is moved instead
    noise[:] = 0
    shift = np.random.default_rng(seed).uniform(-1, 1, mjm.nv)
    plan = plan.replace(
      {'qvel': plan['qvel'] * (1 + epsilons * EPSILON * shift)}
    )
  driving = {'qfrc_applied': plan['qfrc_applied'] + noise}
  rounded = ('qpos', 'qvel', 'act')
  return pipeline.rollout(
    engine, plan, pipeline.observed(mjm), driving, rounded
  )[0]
