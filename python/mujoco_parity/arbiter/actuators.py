"""The true transmissions, activations and forces of a state's actuators.

A number is NaN for an actuator of a kind that has no formula here.
"""

import mujoco
import numpy as np

from mujoco_parity.arbiter import mechanics
from mujoco_parity.arbiter import motion as motion_lib
from mujoco_parity.arbiter.inputs import Inputs
from mujoco_parity.arbiter.inputs import UnknownError

_TRN, _DYN = mujoco.mjtTrn, mujoco.mjtDyn
_GAIN, _BIAS = mujoco.mjtGain, mujoco.mjtBias
_JOINTS = (int(_TRN.mjTRN_JOINT), int(_TRN.mjTRN_JOINTINPARENT))
_FILTERS = (int(_DYN.mjDYN_FILTER), int(_DYN.mjDYN_FILTEREXACT))
_TINY = mujoco.mjMINVAL


def _require_scalar(mjm: mujoco.MjModel) -> None:
  for name in ('actuator_ctrlnum', 'actuator_outnum'):
    if np.any(getattr(mjm, name, 1) != 1):
      raise UnknownError('an actuator with several inputs or outputs')


def _is_on_scalar_joint(mjm: mujoco.MjModel, actuator: int) -> bool:
  return (
    mjm.actuator_trntype[actuator] in _JOINTS
    and mjm.jnt_type[mjm.actuator_trnid[actuator, 0]] > motion_lib.BALL
  )


def _is_on_tendon(mjm: mujoco.MjModel, actuator: int) -> bool:
  return bool(mjm.actuator_trntype[actuator] == int(_TRN.mjTRN_TENDON))


def transmissions(given: Inputs) -> tuple[np.ndarray, np.ndarray]:
  """Returns the actuators' lengths, and their moments on each dof."""
  mjm, motion = given.mjm, given.motion
  _require_scalar(mjm)
  lengths, moments = np.full(mjm.nu, np.nan), np.full((mjm.nu, mjm.nv), np.nan)
  for actuator, (target, other) in enumerate(mjm.actuator_trnid):
    gear, kind = mjm.actuator_gear[actuator], mjm.actuator_trntype[actuator]
    if _is_on_scalar_joint(mjm, actuator):
      length = gear[0] * motion.qpos[:, mjm.jnt_qposadr[target]]
      lengths[actuator], moments[actuator] = length[0], motion.slopes(length)
    elif _is_on_tendon(mjm, actuator):
      lengths[actuator] = gear[0] * given['ten_length'][target]
      moments[actuator] = gear[0] * given.jacobian('ten_J', mjm.ntendon)[target]
    elif kind == int(_TRN.mjTRN_SITE) and other < 0:
      site = motion.of('site').take(target)
      force, torque = gear.reshape(2, 3) @ site.mat[0].T
      lengths[actuator] = 0
      moments[actuator] = motion.slopes(site.pos) @ force
      moments[actuator] += motion.turn_slopes(site.mat) @ torque
  return lengths, moments


def _controls(given: Inputs) -> np.ndarray:
  mjm, ctrl = given.mjm, given.state['ctrl']
  _require_scalar(mjm)
  limited = mjm.actuator_ctrllimited.astype(bool) & given.allows('CLAMPCTRL')
  ctrl = np.where(limited, ctrl.clip(*mjm.actuator_ctrlrange.T), ctrl)
  return np.where(mjm.actuator_history[:, 0] > 0, np.nan, ctrl)


def _is_on(given: Inputs) -> np.ndarray:
  groups = given.mjm.actuator_group
  off = (given.mjm.opt.disableactuator >> groups.clip(0, 30)) & 1
  off &= (groups >= 0) & (groups <= 30)
  return (off == 0) & given.allows('ACTUATION')


def _muscle_rate(ctrl: float, act: float, prm: np.ndarray) -> float:
  excess, scale = np.clip(ctrl, 0, 1) - act, 0.5 + 1.5 * np.clip(act, 0, 1)
  rising, falling, width = prm[0] * scale, prm[1] / scale, prm[2]
  share = np.clip(excess / width + 0.5, 0, 1) if width >= _TINY else excess > 0
  smooth = share**3 * (6 * share**2 - 15 * share + 10)
  return excess / max(falling + (rising - falling) * smooth, _TINY)


def _plain_activations(given: Inputs) -> list[tuple[int, int]]:
  """Returns each running actuator that has one activation, and its address."""
  mjm = given.mjm
  plain = (mjm.actuator_actnum == 1) & (mjm.actuator_plugin < 0) & _is_on(given)
  plain &= mjm.actuator_dyntype <= int(_DYN.mjDYN_MUSCLE)
  return [
    (each, mjm.actuator_actadr[each]) for each in np.flatnonzero(plain).tolist()
  ]


def activation_rates(given: Inputs) -> np.ndarray:
  mjm, ctrl = given.mjm, _controls(given)
  rates = np.full(mjm.na, np.nan)
  for actuator, at in _plain_activations(given):
    kind, prm = mjm.actuator_dyntype[actuator], mjm.actuator_dynprm[actuator]
    act = given.state['act'][at]
    if kind == int(_DYN.mjDYN_INTEGRATOR):
      rates[at] = ctrl[actuator]
    elif kind in _FILTERS:
      rates[at] = (ctrl[actuator] - act) / max(prm[0], _TINY)
    elif kind == int(_DYN.mjDYN_MUSCLE):
      rates[at] = _muscle_rate(ctrl[actuator], act, prm)
  return rates


def next_activations(given: Inputs) -> np.ndarray:
  mjm, result = given.mjm, np.full(given.mjm.na, np.nan)
  for actuator, at in _plain_activations(given):
    if not _has_straight_length(mjm, actuator):
      continue
    time = mjm.opt.timestep
    if mjm.actuator_dyntype[actuator] == int(_DYN.mjDYN_FILTEREXACT):
      lag = max(mjm.actuator_dynprm[actuator, 0], _TINY)
      time = -lag * np.expm1(-time / lag)
    result[at] = given.state['act'][at] + time * given['act_dot'][at]
    if mjm.actuator_actlimited[actuator]:
      result[at] = np.clip(result[at], *mjm.actuator_actrange[actuator])
  return result


def _has_straight_length(mjm: mujoco.MjModel, actuator: int) -> bool:
  """Whether its length is no angle of a free turn, which a servo wraps."""
  kind, other = mjm.actuator_trntype[actuator], mjm.actuator_trnid[actuator, 1]
  if kind in _JOINTS:
    return _is_on_scalar_joint(mjm, actuator)
  return bool(kind != int(_TRN.mjTRN_SITE) or other < 0)


def _muscle(
  mjm: mujoco.MjModel, actuator: int, prm: np.ndarray, length: float
) -> tuple[float, float, float]:
  """Returns a muscle's peak force, its resting length, and its scaled one."""
  peak = prm[2] if prm[2] >= 0 else prm[3] / mjm.actuator_acc0[actuator]
  low, high = mjm.actuator_lengthrange[actuator]
  rest = max((high - low) / max(prm[1] - prm[0], _TINY), _TINY)
  return peak, rest, prm[0] + (length - low) / rest


def _ease(share: float) -> float:
  """Rises from 0 to 1 along two parabolas."""
  share = min(max(share, 0), 1)
  return 2 * share**2 if share < 0.5 else 1 - 2 * (1 - share) ** 2


def _gain(
  mjm: mujoco.MjModel, actuator: int, length: float, speed: float
) -> float:
  kind, prm = mjm.actuator_gaintype[actuator], mjm.actuator_gainprm[actuator]
  if kind == int(_GAIN.mjGAIN_FIXED):
    return prm[0]
  if kind == int(_GAIN.mjGAIN_AFFINE):
    return prm[:3] @ (1, length, speed)
  if kind != int(_GAIN.mjGAIN_MUSCLE):
    return np.nan
  peak, rest, scaled = _muscle(mjm, actuator, prm, length)
  shortest, longest, fastest, _, most = prm[4:9]
  end = shortest if scaled < 1 else longest
  speed /= max(rest * fastest, _TINY)
  by_speed = max(speed + 1, 0) ** 2
  if speed > 0:
    by_speed = most - max(most - 1 - speed, 0) ** 2 / max(most - 1, _TINY)
  return -peak * _ease((scaled - end) / (1 - end)) * by_speed


def _bias(
  mjm: mujoco.MjModel, actuator: int, length: float, speed: float
) -> float:
  kind, prm = mjm.actuator_biastype[actuator], mjm.actuator_biasprm[actuator]
  if kind == int(_BIAS.mjBIAS_NONE):
    return 0
  if kind == int(_BIAS.mjBIAS_AFFINE):
    return prm[:3] @ (1, length, speed)
  if kind != int(_BIAS.mjBIAS_MUSCLE):
    return np.nan
  peak, _, scaled = _muscle(mjm, actuator, prm, length)
  stretch = max(scaled - 1, 0) / max((prm[5] - 1) / 2, _TINY)
  return -peak * prm[7] * (stretch**2 / 2 if stretch < 1 else stretch - 0.5)


def forces(given: Inputs, faster: float = 0.0) -> np.ndarray:
  """Returns actuator_force, with every actuator's velocity raised by some."""
  given.require_none('tendon_actfrclimited')
  mjm, inputs = given.mjm, _controls(given)
  inputs[mjm.actuator_actnum > 0] = np.nan
  for actuator, at in _plain_activations(given):
    early = mjm.actuator_actearly[actuator]
    inputs[actuator] = (
      next_activations(given) if early else given.state['act']
    )[at]
  result = np.full(mjm.nu, np.nan)
  for each in range(mjm.nu):
    length, speed = given['actuator_length'], given['actuator_velocity']
    where = mjm, each, length[each], speed[each] + faster
    is_servo = mjm.actuator_biasprm[each, 1] != 0
    if _has_straight_length(mjm, each) or not is_servo:
      result[each] = _gain(*where) * inputs[each] + _bias(*where)
  result[mjm.actuator_plugin >= 0] = np.nan
  clamped = result.clip(*mjm.actuator_forcerange.T)
  result = np.where(mjm.actuator_forcelimited, clamped, result)
  return np.where(_is_on(given), result, 0)


def joint_forces(given: Inputs) -> np.ndarray:
  mjm = given.mjm
  if not (mjm.nu and given.allows('ACTUATION')):
    given.require_none('jnt_actgravcomp', 'jnt_actfrclimited')
    return np.zeros(mjm.nv)
  own = given['actuator_force']
  force = own @ given.jacobian('actuator_moment', len(own))
  force += mechanics.compensation(given, by_actuators=True)
  clamped = force.clip(*mjm.jnt_actfrcrange[mjm.dof_jntid].T)
  return np.where(mjm.jnt_actfrclimited[mjm.dof_jntid], clamped, force)
