"""Moves states and forces between MuJoCo's conventions and Newton's."""

from collections.abc import Mapping
import copy

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import layouts
from mujoco_parity.engines import tree
from mujoco_parity.engines.newton import model as newton_model
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference.evaluator import calls
from mujoco_parity.engines.reference.evaluator import gets
from mujoco_parity.engines.reference.evaluator import sets


class Frames:
  """Converts the velocities and forces of free and ball joints.

  Newton keeps the angular velocity in the parent's frame, not the child's. Its
  linear velocity of a free body is that of the center of mass, not of the
  origin.
  """

  def __init__(self, mjm: mujoco.MjModel) -> None:
    self.coordinates = tree.Coordinates(mjm)
    free, ball = tree.starts(mjm, 'FREE'), tree.starts(mjm, 'BALL')
    at, dof = (
      np.r_[f + 3, b][:, None] for f, b in zip(free, ball, strict=True)
    )
    self._quats, self._spin = at + np.arange(4), dof + np.arange(3)
    self._linear = free[1][:, None] + np.arange(3)
    self._center = mjm.body_ipos[mjm.dof_bodyid[free[1]]]

  def _turns(self, qpos: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rotations, and each free body's offset to its mass center."""
    quats = qpos[:, self._quats].astype(float)
    quats /= np.linalg.norm(quats, axis=2, keepdims=True)
    turns = layouts.matrices(quats).reshape(*quats.shape[:2], 3, 3)
    return turns, np.einsum(
      'sjab,jb->sja', turns[:, : len(self._center)], self._center
    )

  def their_velocity(self, qpos: np.ndarray, qvel: np.ndarray) -> np.ndarray:
    (turns, arms), qd = self._turns(qpos), qvel.astype(float)
    qd[:, self._spin] = np.einsum('sjab,sjb->sja', turns, qd[:, self._spin])
    qd[:, self._linear] += np.cross(qd[:, self._linear + 3], arms)
    return qd

  def our_velocity(self, qpos: np.ndarray, qd: np.ndarray) -> np.ndarray:
    (turns, arms), qvel = self._turns(qpos), qd.astype(float)
    qvel[:, self._linear] -= np.cross(qvel[:, self._linear + 3], arms)
    qvel[:, self._spin] = np.einsum('sjba,sjb->sja', turns, qvel[:, self._spin])
    return qvel

  def their_force(self, qpos: np.ndarray, force: np.ndarray) -> np.ndarray:
    (turns, arms), f = self._turns(qpos), force.astype(float)
    f[:, self._spin] = np.einsum('sjab,sjb->sja', turns, f[:, self._spin])
    f[:, self._linear + 3] -= np.cross(arms, f[:, self._linear])
    return f


class Forces:
  """What Newton's model lacks: actuators, tendons, fluid and applied forces.

  MuJoCo computes them, and Newton takes them as joint forces.
  """

  def __init__(self, mjm: mujoco.MjModel) -> None:
    rest = copy.copy(mjm)
    rest.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONSTRAINT)
    rest.opt.integrator = mujoco.mjtIntegrator.mjINT_EULER
    rest.dof_damping = 0
    rest.jnt_stiffness[newton_model.scalar(mjm)] = 0
    self._engine = evaluator.installed(rest)
    joint = mjm.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT
    # whether the forces depend on the velocity, which matters to implicit
    # integrators
    self.damped = any(
      np.any(each)
      for each in (
        mjm.actuator_biasprm[:, 2:],
        mjm.actuator_gainprm[:, 2:],
        mjm.tendon_damping,
        mjm.opt.density,
        mjm.opt.viscosity,
        getattr(mjm, 'dof_dampingpoly', 0),
        getattr(mjm, 'actuator_damping', 0),
      )
    )
    self._follow_state = self.damped or any(
      np.any(each)
      for each in (
        mjm.na,
        mjm.nplugin,
        getattr(mjm, 'nhistory', 0),
        ~joint,
        ~newton_model.scalar(mjm)[mjm.actuator_trnid[joint, 0]],
        mjm.actuator_gaintype,
        mjm.actuator_biastype,
        mjm.tendon_stiffness,
        rest.jnt_stiffness,
        mjm.body_gravcomp,
        getattr(mjm, 'jnt_stiffnesspoly', 0),
        getattr(mjm, 'tendon_stiffnesspoly', 0),
      )
    )

  def steady(self, state: Mapping[str, np.ndarray]) -> bool:
    """Whether the forces stay constant until the driving parts change."""
    applied = state['qfrc_applied'].any() or state['xfrc_applied'].any()
    return not (self._follow_state or applied)

  def __call__(self, state: Mapping[str, np.ndarray]) -> batch.Batch:
    """Returns `force`, MuJoCo's poses, and the next `act` and `history`."""
    program = sets(state) + calls('step')
    program += gets('qfrc_smooth', 'qfrc_bias', 'xpos', 'xquat')
    program += gets('act', 'history')
    result = self._engine.run(program, len(state['time']))
    result['force'] = result['qfrc_smooth'] + result['qfrc_bias']
    return result
