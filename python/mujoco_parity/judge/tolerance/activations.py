"""The terms that cancel within an actuator's dynamics; see terms.py.

Each function takes `own`, which returns a model parameter with a row for each
state or one row for all. Each returns sizes of shape (states, activations).
"""

from collections.abc import Callable

import mujoco
import numpy as np

Parameters = Callable[[str], np.ndarray]

# columns of actuator_dynprm
_TIME_CONSTANT, _PID_SLEW, _BRISTLE_STIFFNESS, _MOTOR_SLEW = 0, 1, 5, 7
_FRICTIONS = slice(3, 5)  # of actuator_biasprm: Coulomb and static friction


def _of_type(mjm: mujoco.MjModel, name: str) -> np.ndarray:
  kind = int(getattr(mujoco.mjtDyn, f'mjDYN_{name}', -1))
  return np.flatnonzero(
    (mjm.actuator_dyntype == kind) & (mjm.actuator_actnum > 0)
  )


def in_rates(
  mjm: mujoco.MjModel, own: Parameters, act: np.ndarray, act_dot: np.ndarray
) -> np.ndarray:
  """Returns the terms of act_dot."""
  size = np.zeros_like(act)
  # a smoothed muscle blends its two time constants by 6x^5 - 15x^4 + 10x^3
  ids = _of_type(mjm, 'MUSCLE')
  last = mjm.actuator_actadr[ids] + mjm.actuator_actnum[ids] - 1
  rise, fall, width = np.moveaxis(own('actuator_dynprm')[:, ids, :3], 2, 0)
  ratio = rise / fall * (0.5 + 1.5 * act[:, last].clip(0, 1)) ** 2
  blend = 15 * np.maximum(ratio, 1 / ratio) * np.abs(act_dot[:, last])
  size[:, last] = np.where(width > 0, blend, 0)

  # a slew limit's rate is the difference of two setpoints, over the step
  for name, column in (('PID', _PID_SLEW), ('DCMOTOR', _MOTOR_SLEW)):
    ids = _of_type(mjm, name)
    first = mjm.actuator_actadr[ids]
    limited = own('actuator_dynprm')[:, ids, column] > 0
    size[:, first] = np.abs(act[:, first]) / mjm.opt.timestep * limited
  return size


def in_steps(
  mjm: mujoco.MjModel, own: Parameters, act_dot: np.ndarray
) -> np.ndarray:
  """Returns the terms of the next act, for dynamics that integrate exactly.

  With timestep h and time constant tau, act moves 1 - exp(-h / tau) of the way
  to its resting value. That whole distance is the term.
  """
  size, dynamics = np.zeros_like(act_dot), own('actuator_dynprm')
  last = mjm.actuator_actadr + mjm.actuator_actnum - 1
  motors = _of_type(mjm, 'DCMOTOR')
  # a motor's current is its last activation, and its bristle comes before that
  ids = np.union1d(_of_type(mjm, 'FILTEREXACT'), motors)
  way = act_dot[:, last[ids]] * dynamics[:, ids, _TIME_CONSTANT]
  size[:, last[ids]] = np.abs(way)

  motors = motors[mjm.actuator_dynprm[motors, _BRISTLE_STIFFNESS] > 0]
  bristles = last[motors] - (mjm.actuator_dynprm[motors, _TIME_CONSTANT] > 0)
  friction = own('actuator_biasprm')[:, motors, _FRICTIONS].max(axis=2)
  size[:, bristles] = friction / dynamics[:, motors, _BRISTLE_STIFFNESS]
  return size
