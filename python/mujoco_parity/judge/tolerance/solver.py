"""Allows for a solver that ends near the optimum: cc/judge/solver.h."""

from collections.abc import Container

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import compiled
from mujoco_parity.core import layouts
from mujoco_parity.judge import dense
from mujoco_parity.judge.tolerance import allowances

# about the least tolerance that a float32 solver can stop at
FLOAT32_TOLERANCE: float = compiled.rules.FLOAT32_TOLERANCE
DRIFT: float = compiled.rules.DRIFT  # a share of the table's tolerance

_BALANCE = ('M', 'qacc', 'qfrc_smooth', 'qfrc_constraint')


def has_balance(arrays: Container[str]) -> bool:
  """Whether some results hold every term of the equation of motion."""
  return all(name in arrays for name in _BALANCE)


def balancing_force(mjm: mujoco.MjModel, arrays: batch.Batch) -> np.ndarray:
  """Returns the qfrc_constraint that would give the backend's own qacc."""
  inertial = layouts.mass_times(mjm, arrays['M'], arrays['qacc'])
  return inertial - arrays['qfrc_smooth']


def unseen_in_step(
  mjm: mujoco.MjModel, qacc: np.ndarray, constrained: np.ndarray
) -> np.ndarray:
  """Returns how far qvel may be off after a solve that no shadow measures."""
  arrays = {'qacc': qacc, 'constrained': constrained}
  return compiled.rules.unseen_in_step(compiled.model(mjm), arrays)


def unseen_in_sensors(
  mjm: mujoco.MjModel, sensordata: np.ndarray, constrained: np.ndarray
) -> np.ndarray:
  """Returns how far sensordata may be off after a solve that no shadow sees."""
  arrays = {'sensordata': sensordata, 'constrained': constrained}
  return compiled.rules.unseen_in_sensors(compiled.model(mjm), arrays)


def allow_in_step(
  mjm: mujoco.MjModel,
  allowance: allowances.Allowance,
  room: np.ndarray,
  qvel: dense.Dense,
  qpos: dense.Dense,
) -> None:
  """Allows `room` in the next qvel, and its effect on the next qpos."""
  compiled.rules.allow_in_step(
    mjm.opt.timestep, allowance.code, room, qvel.compiled, qpos.compiled
  )
