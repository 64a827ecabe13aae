"""Allows for a solver that ends near the optimum, by float64 residuals."""

from collections.abc import Mapping

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import fields
from mujoco_parity.core import layouts
from mujoco_parity.core.record import Record
from mujoco_parity.engines.reference import staged
from mujoco_parity.judge.tolerance import allowances
from mujoco_parity.judge.tolerance import terms
from mujoco_parity.judge.tolerance.allowances import EPSILON

# about the least tolerance that a float32 solver can stop at
FLOAT32_TOLERANCE = 1e-6
DRIFT = 0.01  # a share of the table's tolerance

_BALANCE = ('M', 'qacc', 'qfrc_smooth', 'qfrc_constraint')
# how far a float32 solver's cost may be from the optimum: in multiples of its
# tolerance, and in epsilons of the cost
_TOLERANCES = 10
_EPSILONS = 16
_UNSEEN_EPSILONS = 256  # of a tree's largest acceleration


def has_balance(arrays: batch.Batch) -> bool:
  """Whether some results hold every term of the equation of motion."""
  return all(name in arrays for name in _BALANCE)


def smooth_residual(mjm: mujoco.MjModel, arrays: batch.Batch) -> np.ndarray:
  """Returns M qacc_smooth - qfrc_smooth, from the backend's own numbers."""
  inertial = layouts.mass_times(mjm, arrays['M'], arrays['qacc_smooth'])
  return inertial - arrays['qfrc_smooth']


def balancing_force(mjm: mujoco.MjModel, arrays: batch.Batch) -> np.ndarray:
  """Returns the qfrc_constraint that would give the backend's own qacc."""
  inertial = layouts.mass_times(mjm, arrays['M'], arrays['qacc'])
  return inertial - arrays['qfrc_smooth']


def imbalance(
  mjm: mujoco.MjModel, mass: np.ndarray, arrays: batch.Batch
) -> np.ndarray:
  """Returns M qacc - qfrc_smooth - qfrc_constraint, which a solve left over.

  It is 0 in the states where it is too small for float32 to hold.
  """
  needed = balancing_force(mjm, {**arrays, 'M': mass})
  left = needed - arrays['qfrc_constraint']
  forces = np.abs(arrays['qfrc_smooth']) + np.abs(arrays['qfrc_constraint'])
  seen = np.abs(left).max(axis=1) > EPSILON * forces.max(axis=1)
  return np.where(seen[:, None], left, 0)


def has_converged(mjm: mujoco.MjModel, ours: staged.Staged) -> np.ndarray:
  """Returns the states in which MuJoCo met a tolerance as fine as float32's."""
  assert ours.record.iterations is not None
  is_fine = mjm.opt.tolerance <= FLOAT32_TOLERANCE
  return (ours.record.iterations < mjm.opt.iterations) & is_fine


def has_stopped_near(
  mjm: mujoco.MjModel, ours: staged.Staged, given: Record
) -> np.ndarray:
  """Returns the states where the two solvers differ only by where they stop.

  Let a and g be the backend's qacc and the cost's gradient there, and a' and g'
  the reference's. The cost is convex, so (a - a') . (g - g') / 2 is a squared
  distance. If the reference converged, it is the backend's extra cost.

  Args:
    mjm: the model.
    ours: the reference's results.
    given: the backend's.
  """
  if ours.own is None or ours.given is None:
    return np.zeros(len(given), bool)
  step = given.arrays['qacc'] - ours.record.arrays['qacc']
  slope = ours.given.slope - ours.own.slope
  gap = np.abs(np.einsum('sd,sd->s', step, slope)) / 2
  tolerance = max(mjm.opt.tolerance, FLOAT32_TOLERANCE)
  allowed = _TOLERANCES * tolerance * mjm.stat.meaninertia * mjm.nv
  allowed += _EPSILONS * EPSILON * np.abs(ours.own.cost)
  return (ours.row_count > 0) & (gap <= allowed)


def force_at_stop(mjm: mujoco.MjModel, arrays: batch.Batch) -> np.ndarray:
  """Returns the force that gives each dof the table's absolute error in qacc.

  A solver's stopping rule divides forces by an inertia, so the table's fixed
  tolerance in newtons suits only robots of a few kilograms.

  Args:
    mjm: the model.
    arrays: the reference's results.
  """
  return (
    fields.SOLVER.absolute * arrays['M'][:, mjm.M_rowadr + mjm.M_rownnz - 1]
  )


def unseen_in_step(
  mjm: mujoco.MjModel, qacc: np.ndarray, constrained: np.ndarray
) -> np.ndarray:
  """Returns how far qvel may be off after a solve that no shadow measures."""
  stopping = fields.SOLVER.around(qacc) * constrained[:, None]
  largest = terms.pooled_by(np.abs(qacc), mjm.dof_treeid)
  return mjm.opt.timestep * (stopping + _UNSEEN_EPSILONS * EPSILON * largest)


def unseen_in_sensors(
  mjm: mujoco.MjModel, sensordata: np.ndarray, constrained: np.ndarray
) -> np.ndarray:
  """Returns how far sensordata may be off after a solve that no shadow sees."""
  owner = np.repeat(np.arange(mjm.nsensor), mjm.sensor_dim)
  late = mjm.sensor_needstage[owner] == int(mujoco.mjtStage.mjSTAGE_ACC)
  size = terms.pooled_by(np.abs(sensordata), owner)
  return fields.SOLVER.around(size) * late * constrained[:, None]


def allow_in_step(
  mjm: mujoco.MjModel,
  allowance: allowances.Allowance,
  room: np.ndarray,
  qvel: allowances.Tolerance | None,
  qpos: allowances.Tolerance | None,
) -> None:
  """Allows `room` in the next qvel, and its effect on the next qpos."""
  if qvel:
    qvel.allow(allowance, room)
  if qpos:
    qpos.allow(allowance, mjm.opt.timestep * room.max(axis=1, keepdims=True))


def measures(
  ours: staged.Staged, given: Record, balancing: np.ndarray | None
) -> Mapping[str, np.ndarray]:
  """Returns measures that tell a solve that stopped early from a wrong problem.

  Args:
    ours: the reference's results.
    given: the backend's.
    balancing: the backend's `balancing_force`, if it can be computed.
  """

  def largest(values: np.ndarray) -> np.ndarray:
    return np.abs(values).max(axis=1)

  arrays, found = given.arrays, {}
  if 'qacc_smooth.residual' in arrays:
    residual = largest(arrays['qacc_smooth.residual'])
    found['smooth_residual'] = residual
    found['smooth_residual_relative'] = residual / (
      largest(arrays['qfrc_smooth']) + 1e-14
    )
  if balancing is not None:
    found['backend_imbalance'] = largest(balancing - arrays['qfrc_constraint'])
  sides = (('reference', ours.record, ours.own), ('backend', given, ours.given))
  for side, record, gradient in sides:
    if record.iterations is not None:
      found[f'{side}_iterations'] = record.iterations.astype(float)
    if gradient is not None:
      found[f'{side}_cost'] = gradient.cost
      found[f'{side}_gradient'] = largest(gradient.slope)
  return found
