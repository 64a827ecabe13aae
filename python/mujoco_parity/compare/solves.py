"""Judges the two solves by their residuals, in float64."""

import mujoco
import numpy as np

from mujoco_parity.engines import batch
from mujoco_parity.engines import layouts
from mujoco_parity.noise import table

_NEEDED = ('M', 'qacc', 'qacc_smooth', 'qfrc_smooth', 'qfrc_constraint')

# MJWarp's lowest tolerance, and about the least that float32 can stop at
FLOAT32_TOLERANCE = 1e-6
# how far past its stopping rule a float32 solver's cost may be
_TOLERANCES = 10
_EPSILONS = 16


def has_solves(given: batch.Batch) -> bool:
  return all(name in given for name in _NEEDED)


def smooth_residual(mjm: mujoco.MjModel, given: batch.Batch) -> np.ndarray:
  """Returns M qacc_smooth - qfrc_smooth, from the backend's own numbers."""
  inertial = layouts.mass_times(mjm, given['M'], given['qacc_smooth'])
  return inertial - given['qfrc_smooth']


def imbalance(mjm: mujoco.MjModel, given: batch.Batch) -> np.ndarray:
  """Returns the force that the backend's own solution leaves unbalanced."""
  inertial = layouts.mass_times(mjm, given['M'], given['qacc'])
  return inertial - given['qfrc_smooth'] - given['qfrc_constraint']


def distance(
  mjm: mujoco.MjModel, reference: batch.Batch, given: batch.Batch
) -> np.ndarray:
  """Returns how far apart the two solutions are, over what stopping allows.

  The cost is convex, so (qacc - qacc') . (gradient - gradient') / 2 is a
  squared distance. If the reference converged, it is the backend's extra cost.

  Args:
    mjm: the model.
    reference: results with both gradients.
    given: the backend's results.
  """
  ours, theirs = reference['ours.gradient'], reference['theirs.gradient']
  step = given['qacc'] - reference['qacc']
  gap = np.abs(np.einsum('sd,sd->s', step, (theirs - ours)[:, 1:])) / 2
  tolerance = max(mjm.opt.tolerance, FLOAT32_TOLERANCE)
  allowed = _TOLERANCES * tolerance * mjm.stat.meaninertia * mjm.nv
  allowed += _EPSILONS * table.EPSILON * np.abs(ours[:, 0])
  return np.where(reference['nefc'][:, 0] > 0, np.sqrt(gap / allowed), np.inf)


def measures(
  mjm: mujoco.MjModel, reference: batch.Batch, given: batch.Batch
) -> batch.Batch:
  """Returns, for each state, what tells a short solve from another problem."""

  def largest(values: np.ndarray) -> np.ndarray:
    return np.abs(values).max(axis=1)

  residual = largest(given['qacc_smooth.residual'])
  result = {
    'smooth_residual': residual,
    'smooth_residual_relative': residual
    / (largest(given['qfrc_smooth']) + 1e-14),
    'backend_imbalance': largest(imbalance(mjm, given)),
    'reference_iterations': reference['solver_niter'][:, 0],
  }
  if 'solver_niter' in given:
    result['backend_iterations'] = given['solver_niter'][:, 0]
  for side, name in (('ours', 'reference'), ('theirs', 'backend')):
    if (gradient := reference.get(f'{side}.gradient')) is not None:
      result[f'{name}_cost'] = gradient[:, 0]
      result[f'{name}_gradient'] = largest(gradient[:, 1:])
  return result
