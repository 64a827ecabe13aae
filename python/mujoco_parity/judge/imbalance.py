"""Decides whether a step may integrate the forces, or M qacc, or either.

The forces are qfrc_smooth + qfrc_constraint. They equal M qacc only if the
solver has converged, and the difference is the imbalance. MJX integrates the
forces, and MJWarp integrates M qacc. MuJoCo integrates the forces, except in
Euler's method without damping. If MuJoCo's own solve has no imbalance, a
backend may take either step. Otherwise the two steps really differ.
"""

from collections.abc import Callable, Mapping
import copy
import dataclasses

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import layouts
from mujoco_parity.core.record import Record
from mujoco_parity.engines.reference import staged
from mujoco_parity.judge import dense
from mujoco_parity.judge.tolerance import solver


@dataclasses.dataclass(frozen=True)
class Imbalance:
  """MuJoCo's own imbalance, as it was added to the step that integrates M qacc.

  Attributes:
    largest: its largest component in each state; 0 where none was added.
    converged: the states where it was added although MuJoCo's solver converged.
    without: the step of M qacc in those states, without the imbalance.
  """

  largest: np.ndarray
  converged: np.ndarray
  without: batch.Batch

  def doubtful(
    self, compared: Mapping[str, dense.Dense]
  ) -> dict[str, np.ndarray]:
    """Returns, by field, the states that pass only without the imbalance.

    Where a solver stops within its tolerance is no fault of either engine. But
    nothing bounds what that does to the step, so these states do not pass.

    Args:
      compared: the fields, with their final tolerances.
    """
    found = {}
    for name in compared.keys() & self.without.keys():
      if compared[name].failing()[self.converged].any():
        each = copy.deepcopy(compared[name])
        each.prefer(self.converged, self.without[name])
        found[name] = ~each.failing()
    return found


def add(
  mjm: mujoco.MjModel,
  ours: staged.Staged,
  mass: np.ndarray,
  step_less: Callable[[np.ndarray, np.ndarray], batch.Batch],
) -> Imbalance:
  """Adds MuJoCo's imbalance to `ours.other_step`.

  It is left out where it moves qvel no more than a solver's stopping point may.

  Args:
    mjm: the model.
    ours: the reference's results, with the step of the backend's M qacc.
    mass: the backend's M, with which the reference solved.
    step_less: repeats that step in the given states, with the given forces
      subtracted.
  """
  left = solver.imbalance(mjm, mass, ours.record.arrays)
  other, largest = ours.other_step, np.zeros(len(left))
  if not len(some := np.flatnonzero(left.any(axis=1))):
    return Imbalance(largest, some, {})

  moved = step_less(some, left[some])
  room = solver.unseen_in_step(
    mjm, ours.record.arrays['qacc'][some], ours.constrained[some]
  )
  gap = np.abs(moved['step.qvel'] - other['step.qvel'][some])
  is_far = (gap > room).any(axis=1)
  far = some[is_far]
  converged = far[solver.has_converged(mjm, ours)[far]]
  without = batch.take(other, converged)
  for name, values in moved.items():
    other[name][far] = values[is_far]
  largest[far] = np.abs(left[far]).max(axis=1)
  return Imbalance(largest, converged, without)


def qacc_of_forces(
  mjm: mujoco.MjModel, ours: staged.Staged, given: Record, some: np.ndarray
) -> np.ndarray:
  """Returns the acceleration that the backend's forces give, in some states.

  Where MuJoCo's own solve has an imbalance, it returns the backend's qacc.

  Args:
    mjm: the model.
    ours: the reference's results.
    given: the backend's.
    some: the indices of the states.
  """
  own, theirs = (batch.take(r.arrays, some) for r in (ours.record, given))
  left = solver.imbalance(mjm, theirs['M'], own)
  gap = mjm.opt.timestep * np.abs(layouts.mass_solve(mjm, theirs['M'], left))
  room = solver.unseen_in_step(mjm, own['qacc'], ours.constrained[some])
  forces = theirs['qfrc_smooth'].astype(float) + theirs['qfrc_constraint']
  return np.where(
    (gap <= room).all(axis=1, keepdims=True),
    layouts.mass_solve(mjm, theirs['M'], forces),
    theirs['qacc'],
  )
