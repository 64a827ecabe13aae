"""A float32 shadow of a whole rollout."""

import mujoco
import numpy as np

from mujoco_parity.engines import batch
from mujoco_parity.engines import evaluator
from mujoco_parity.engines import pipeline
from mujoco_parity.inputs import states as states_lib
from mujoco_parity.noise import bounds
from mujoco_parity.noise import shadows
from mujoco_parity.noise import table


def distance(one: np.ndarray, other: np.ndarray) -> np.ndarray:
  """Returns the largest difference at each step; inf in place of NaN."""
  with np.errstate(invalid='ignore'):
    return np.nan_to_num(
      np.abs(one - other).max(axis=1), nan=np.inf, posinf=np.inf
    )


def shadow(
  mjm: mujoco.MjModel,
  engines: shadows.Shadows,
  plan: states_lib.States,
  reference: batch.Batch,
) -> tuple[str, batch.Batch]:
  """Returns which shadow rolled the plan out, and its states."""
  if engines.native:
    single, double = (
      pipeline.rollout(engine, plan) for engine in engines.native
    )
    noise = np.maximum.accumulate(distance(single['qpos'], double['qpos']))
    age = distance(double['qpos'], reference['qpos'])
    sound = not any(
      r['warning'].any() or r['failed'].any() for r in (single, double)
    )
    if sound and (age <= noise + table.EPSILON).all():
      return 'native', single
  return 'emulated', _perturbed(mjm, engines.emulator(), plan, reference)


def _perturbed(
  mjm: mujoco.MjModel,
  engine: evaluator.Engine,
  plan: states_lib.States,
  reference: batch.Batch,
) -> batch.Batch:
  """Rounds the state at each step, and adds the force error of a solve."""
  root = np.sqrt(mjm.dof_M0)
  inertial = root * np.abs(reference['qacc_warmstart'])
  size = table.EPSILON * root * bounds.pooled_by(inertial, mjm.dof_treeid)
  noise = size * np.random.default_rng(0).uniform(-1, 1, size.shape)
  before = evaluator.sets({'qfrc_applied': plan['qfrc_applied'] + noise})
  after = evaluator.rounds('qpos', 'qvel', 'act')
  return pipeline.rollout(engine, plan, tuple(before), tuple(after))
