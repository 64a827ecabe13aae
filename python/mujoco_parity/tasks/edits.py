"""Seeded edits of the model's fields that people randomize."""

import mujoco
import numpy as np

from mujoco_parity.core import batch

_SPREAD = 0.3  # the relative change of a mass, an inertia or a gain
_SIZE_SPREAD = 0.1
_SHIFT = 0.05  # a share of the bodies' mean size, or radians for a hinge
_JOINT, _EQ, _GEOM = mujoco.mjtJoint, mujoco.mjtEq, mujoco.mjtGeom
_PRIMITIVES = [
  int(getattr(_GEOM, f'mjGEOM_{name}'))
  for name in ('SPHERE', 'CAPSULE', 'ELLIPSOID', 'CYLINDER', 'BOX')
]


def randomized(
  mjm: mujoco.MjModel, worlds: int, rng: np.random.Generator
) -> batch.Batch:
  """Returns fields of mjModel in float32, with a row for each world."""
  each = [_one_world(mjm, rng) for _ in range(worlds)]
  return {
    name: np.array([world[name].ravel() for world in each], np.float32)
    for name, values in each[0].items()
    if values.size
  }


def _one_world(mjm: mujoco.MjModel, rng: np.random.Generator) -> batch.Batch:
  length = _SHIFT * mjm.stat.meansize

  def factors(count: int, spread: float = _SPREAD) -> np.ndarray:
    return 1 + spread * rng.uniform(-1, 1, count)

  def shifts(which: np.ndarray) -> np.ndarray:
    return length * rng.uniform(-1, 1, (len(which), 3)) * which[:, None]

  moving = mjm.body_weldid > 0
  free = np.zeros(mjm.nbody, bool)
  free[mjm.jnt_bodyid[mjm.jnt_type == int(_JOINT.mjJNT_FREE)]] = True
  qpos0 = mjm.qpos0.copy()
  for kind, size in (
    (_JOINT.mjJNT_HINGE, _SHIFT),
    (_JOINT.mjJNT_SLIDE, length),
  ):
    at = mjm.jnt_qposadr[mjm.jnt_type == int(kind)]
    qpos0[at] += size * rng.uniform(-1, 1, len(at))

  eq_data = mjm.eq_data.copy()
  anchored = np.isin(mjm.eq_type, [int(_EQ.mjEQ_CONNECT), int(_EQ.mjEQ_WELD)])
  of_bodies = mjm.eq_objtype == int(mujoco.mjtObj.mjOBJ_BODY)
  eq_data[:, :3] += shifts(anchored & of_bodies)

  sizes = factors(mjm.ngeom, _SIZE_SPREAD)
  sizes[~np.isin(mjm.geom_type, _PRIMITIVES)] = 1
  # the same factor for the gain and the bias keeps a position servo a servo
  gains = factors(len(mjm.actuator_gainprm))[:, None]
  gains = np.where(np.arange(mjm.actuator_gainprm.shape[1]) < 3, gains, 1)
  gains[mjm.actuator_gaintype != int(mujoco.mjtGain.mjGAIN_FIXED)] = 1
  bias = mjm.actuator_biasprm * gains
  # a positive third term is a damping ratio, which some versions resolve
  servo = (bias[:, 1] < 0) & (
    mjm.actuator_gainprm[:, 0] == -mjm.actuator_biasprm[:, 1]
  )
  servo &= rng.random(len(servo)) < 0.5
  bias[servo, 2] = factors(servo.sum())
  gear = mjm.actuator_gear
  armature = 0.01 * mjm.dof_M0 * rng.uniform(0, 1, mjm.nv)
  return {
    'body_mass': mjm.body_mass * factors(mjm.nbody),
    'body_inertia': mjm.body_inertia * factors(mjm.nbody)[:, None],
    # M has no entries for what an offset would add to a simple body
    'body_ipos': mjm.body_ipos + shifts(moving & (mjm.body_simple == 0)),
    'body_pos': mjm.body_pos + shifts(moving & ~free),
    'dof_armature': mjm.dof_armature * factors(mjm.nv) + armature,
    'tendon_armature': mjm.tendon_armature * factors(mjm.ntendon),
    'qpos0': qpos0,
    'eq_data': eq_data,
    'geom_size': mjm.geom_size * sizes[:, None],
    'cam_pos': mjm.cam_pos + shifts(np.ones(mjm.ncam, bool)),
    'actuator_gear': gear * factors(len(gear))[:, None],
    'actuator_gainprm': mjm.actuator_gainprm * gains,
    'actuator_biasprm': bias,
  }
