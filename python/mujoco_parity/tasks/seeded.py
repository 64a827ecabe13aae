"""Smooth controls and scattered starting states, from a seed."""

import mujoco
import numpy as np

from mujoco_parity.core import states as states_lib

_JOINT = mujoco.mjtJoint

_PERIODS = (0.3, 2.0)  # seconds
_RAMP = 0.25  # seconds from the starting controls to the seeded ones
# The acceleration that a motor without a range is driven to.
_ACCELERATION = 20.0
_PAST_LIMIT = 0.15  # share of joints that start just beyond a limit
# How far into solimp's width a limit is placed, where all five numbers of
# solimp count.
_INTO_WIDTH = 0.3


def controls(
  mjm: mujoco.MjModel,
  start: states_lib.States,
  steps: int,
  rng: np.random.Generator,
  strength: float = 1.0,
) -> states_lib.States:
  """Returns `start` for each step, with controls that ramp from its own."""
  plan = start.repeat(steps)
  if not mjm.nu:
    return plan
  first = start['ctrl'][0]
  center, reach = _control_range(mjm, first)
  time = np.arange(steps)[:, None] * mjm.opt.timestep
  wave = np.zeros((steps, mjm.nu))
  for _ in range(2):
    period, phase = rng.uniform(*_PERIODS, mjm.nu), rng.random(mjm.nu)
    # a little past the range, so that clamping is exercised too
    wave += 0.55 * np.sin(2 * np.pi * (time / period + phase))
  ramp = strength * np.minimum(time / _RAMP, 1)
  return plan.replace({'ctrl': first + ramp * (center + reach * wave - first)})


def _control_range(
  mjm: mujoco.MjModel, first: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
  """Returns the center and half-width over which to move each control."""
  reach = np.full(mjm.nu, 0.5)
  # an actuator such as <pid> has several controls
  if len(mjm.actuator_acc0) == len(mjm.actuator_gainprm) == mjm.nu:
    effect = np.abs(mjm.actuator_acc0 * mjm.actuator_gainprm[:, 0])
    motor = (mjm.actuator_biastype == 0) & (effect > 0)
    reach[motor] = _ACCELERATION / effect[motor]
  low, high = mjm.actuator_ctrlrange.T
  limited = mjm.actuator_ctrllimited.astype(bool)
  return (
    np.where(limited, (low + high) / 2, first),
    np.where(limited, (high - low) / 2, reach),
  )


def scattered(
  mjm: mujoco.MjModel,
  home: states_lib.States,
  rng: np.random.Generator,
  *spreads: float,
) -> states_lib.States:
  """Returns a state near `home` for each spread; at 1, joints cover ranges."""
  qpos = np.tile(home['qpos'].astype(float), (len(spreads), 1))
  draws = [(*rng.random((3, mjm.nv)), rng.normal(size=mjm.nv)) for _ in spreads]
  share, past, side, normal = np.swapaxes(draws, 0, 1)
  spread = np.array(spreads, float)[:, None]
  joint = mjm.dof_jntid
  kind, limited = mjm.jnt_type[joint], mjm.jnt_limited[joint]
  low, high = mjm.jnt_range[joint].T
  free, ball, slides = (
    kind == int(each)
    for each in (_JOINT.mjJNT_FREE, _JOINT.mjJNT_BALL, _JOINT.mjJNT_SLIDE)
  )
  # without a range, only angles move: a body that slid might leave the scene
  angular = ~slides & ~(free & (np.arange(mjm.nv) < mjm.jnt_dofadr[joint] + 3))
  turn = (2 * share - 1) * np.where(ball, 0.7 * np.where(limited, high, 1), 2)
  share = np.where(
    past < _PAST_LIMIT, np.where(side < 0.5, -0.003, 1.003), share
  )
  within = low + share * (high - low) - qpos[:, mjm.jnt_qposadr[joint]]
  turn = np.where(limited & ~ball, within, turn * angular)
  for pose, rate, time in zip(qpos, turn, spreads, strict=True):
    mujoco.mj_integratePos(mjm, pose, rate.copy(), time)

  speed = np.where(slides, 0.2, 1.0) * np.maximum(spread, 0.1)
  changes = {'qpos': qpos, 'qvel': speed * normal}
  if mjm.nu == len(mjm.actuator_trntype) > 0:
    changes['ctrl'] = home['ctrl'] + _servo_shift(mjm, turn * spread)
  return home.repeat(len(spreads)).replace(changes)


def barely_past_limits(
  mjm: mujoco.MjModel, state: states_lib.States
) -> states_lib.States:
  """Returns the state with each active limit moved into its solimp's width.

  A moving joint crosses that millimetre or milliradian within one step. Only
  inside it do solimp's first number and its last three have an effect.

  Args:
    mjm: the model.
    state: one state.
  """
  mjd = state.to_data(mjm)
  mujoco.mj_fwdPosition(mjm, mjd)
  joint = mjd.efc_type == int(mujoco.mjtConstraint.mjCNSTR_LIMIT_JOINT)
  tendon = mjd.efc_type == int(mujoco.mjtConstraint.mjCNSTR_LIMIT_TENDON)
  width = np.zeros(mjd.nefc)
  width[joint] = mjm.jnt_solimp[mjd.efc_id[joint], 2]
  width[tendon] = mjm.tendon_solimp_lim[mjd.efc_id[tendon], 2]
  rows = np.flatnonzero(joint | tendon)
  jacobian = np.zeros((len(rows), mjm.nv))
  for row, gradient in zip(rows, jacobian, strict=True):
    mujoco.mj_mulJacTVec(mjm, mjd, gradient, 1.0 * (np.arange(mjd.nefc) == row))
  back = (mjd.efc_margin - mjd.efc_pos - _INTO_WIDTH * width)[rows].clip(0)
  mujoco.mj_integratePos(mjm, mjd.qpos, np.linalg.lstsq(jacobian, back)[0], 1)
  return state.replace({'qpos': [mjd.qpos]})


def _servo_shift(mjm: mujoco.MjModel, turn: np.ndarray) -> np.ndarray:
  """Moves each servo's target with its joint, so that none starts to jerk."""
  gain, stiffness = mjm.actuator_gainprm[:, 0], -mjm.actuator_biasprm[:, 1]
  servo = (
    (mjm.actuator_trntype == 0) & (mjm.actuator_biastype == 1) & (gain != 0)
  )
  moved = turn[:, mjm.jnt_dofadr[mjm.actuator_trnid[servo, 0]]]
  shift = np.zeros((len(turn), mjm.nu))
  shift[:, servo] = (
    moved * mjm.actuator_gear[servo, 0] * stiffness[servo] / gain[servo]
  )
  return shift


def disturbed(
  mjm: mujoco.MjModel, state: states_lib.States, rng: np.random.Generator
) -> states_lib.States:
  """Returns the state with mild applied forces and moved mocap bodies."""
  wrench = np.hstack(
    [np.tile(mjm.body_mass[:, None], 3), mjm.body_inertia.min(1)[:, None]]
  )[:, [0, 1, 2, 3, 3, 3]]
  changes = {
    'xfrc_applied': [wrench * rng.normal(size=wrench.shape)],
    'qfrc_applied': [mjm.dof_M0 * rng.normal(size=mjm.nv)],
  }
  if mjm.nmocap:
    quat = state['mocap_quat'].reshape(-1, 4)
    quat = quat + 0.01 * rng.normal(size=quat.shape)
    changes['mocap_quat'] = [quat / np.linalg.norm(quat, axis=1)[:, None]]
    shift = 0.005 * rng.normal(size=3 * mjm.nmocap)
    changes['mocap_pos'] = [state['mocap_pos'][0] + shift]
  return state.replace(changes)
