"""Gives the judge's fields the allowances that no shadow measures.

`whole` names the stages for which MuJoCo could not be given the backend's
inputs.
"""

from collections.abc import Mapping
from typing import TypeAlias

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import fields
from mujoco_parity.core import layouts
from mujoco_parity.core.record import Record
from mujoco_parity.engines.reference import staged
from mujoco_parity.judge import dense
from mujoco_parity.judge.tolerance import allowances
from mujoco_parity.judge.tolerance import collision
from mujoco_parity.judge.tolerance import solver
from mujoco_parity.judge.tolerance import terms as terms_lib

_Compared: TypeAlias = Mapping[str, dense.Dense]

_SOLVED = ('sensordata', 'cacc', 'cfrc_ext', 'cfrc_int')
_TIMED = ('step.time', 'step.history', 'sensordata')  # see exact_state


def for_clock(compared: _Compared, state: batch.Batch, given: Record) -> None:
  if 'history' not in state:
    return
  moved = [
    np.abs(state[name] - given.states[name]).max(axis=1)
    for name in ('time', 'history')
  ]
  for name in compared.keys() & _TIMED:
    # twice: once for moving a time back to the grid, and once for its rounding
    compared[name].tolerance.allow(
      allowances.HISTORY_CLOCK, 2 * np.maximum(*moved)[:, None]
    )


def for_search(mjm: mujoco.MjModel, compared: _Compared) -> None:
  if not (room := collision.in_sensors(mjm)).any():
    return
  stored = np.zeros(mjm.nhistory)
  slots, columns = layouts.sampled_readings(mjm)
  stored[slots] = room[columns]
  for name, size in (('sensordata', room), ('step.history', stored)):
    if name in compared:
      compared[name].tolerance.allow(allowances.CONVEX_SEARCH, size)


def for_solver(
  mjm: mujoco.MjModel,
  compared: _Compared,
  ours: staged.Staged,
  given: Record,
  whole: frozenset[str],
) -> None:
  near = solver.has_stopped_near(mjm, ours, given)[:, None]
  for name in compared.keys() & {'qacc', 'qfrc_constraint'}:
    each = compared[name]
    each.tolerance.allow(allowances.SOLVER_STOP, each.table * near)
  if force := compared.get('qfrc_constraint'):
    room = solver.force_at_stop(mjm, ours.record.arrays)
    force.tolerance.allow(allowances.SOLVER_STOP, room * near)
  if implied := compared.get('qfrc_constraint.given_qacc'):
    # a solver updates its residuals in place, and they drift from its qacc;
    # the components of one joint's force are differences of the same rows
    room = solver.DRIFT * terms_lib.pooled_by(implied.table, mjm.dof_jntid)
    implied.tolerance.allow(allowances.SOLVER_DRIFT, room)

  for name in compared.keys() & _SOLVED if 'sensors' in whole else ():
    each = compared[name]
    if name == 'sensordata':
      room = solver.unseen_in_sensors(mjm, each.reference, ours.constrained)
    else:
      largest = np.abs(each.reference).max(axis=1, keepdims=True)
      room = fields.SOLVER.around(largest) * ours.constrained[:, None]
    each.tolerance.allow(allowances.UNSEEN_SOLVE, room)


def for_step(
  mjm: mujoco.MjModel,
  compared: _Compared,
  ours: staged.Staged,
  whole: frozenset[str],
) -> None:
  qvel, qpos = (
    compared[name].tolerance if name in compared else None
    for name in ('step.qvel', 'step.qpos')
  )
  room = solver.unseen_in_step(
    mjm, ours.record.arrays['qacc'], ours.constrained
  )
  if 'integrator' in whole:
    solver.allow_in_step(mjm, allowances.UNSEEN_SOLVE, room, qvel, qpos)
  else:
    room *= solver.DRIFT
    solver.allow_in_step(mjm, allowances.SOLVER_DRIFT, room, qvel, qpos)
