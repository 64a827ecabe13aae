"""Judges numbers that a backend should copy, and steps it should repeat."""

from collections.abc import Callable

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import fields
from mujoco_parity.core.ledger import Account
from mujoco_parity.core.record import Record
from mujoco_parity.core.states import States
from mujoco_parity.judge import dense
from mujoco_parity.judge.tolerance import allowances
from mujoco_parity.judge.tolerance import gaps
from mujoco_parity.judge.tolerance import shadows
from mujoco_parity.judge.tolerance import solver
from mujoco_parity.judge.tolerance import terms

# one step of the backend from each state, on fresh data
Step = Callable[[States], batch.Batch]

# these use the table's tolerance, since no record gives the size of the terms
# that were summed into them
_BY_TABLE = ('sensordata', 'qfrc_constraint')


class _Pair:
  """The fields PREFIX.NAME of two results, either of which may have a NaN."""

  def __init__(
    self,
    mjm: mujoco.MjModel,
    prefix: str,
    expected: batch.Batch,
    found: batch.Batch,
    fine: Callable[[str], bool],
  ) -> None:
    self.compared: dict[str, dense.Dense] = {}
    self._void: dict[str, np.ndarray] = {}
    for name in (each for each in expected if each in found):
      if (field := fields.BY_NAME.get(f'{prefix}.{name}')) is None:
        continue
      one, other = expected[name].astype(float), found[name].astype(float)
      bad = ~np.isfinite(one)
      self._void[name] = bad.any(axis=1) & ~np.isfinite(other).all(axis=1)
      # a NaN on one side alone is a difference, whichever side that is
      one, other = np.where(bad, other, one), np.where(bad, one, other)
      each = dense.Dense(mjm, field, one, other, 0, fine(name))
      if field.table == fields.EXACT:
        each.allow(allowances.ROUNDING, 0.5)
      self.compared[name] = each

  def failing(self) -> bool:
    return any(each.failing().any() for each in self.compared.values())

  def accounts(self) -> dict[str, Account]:
    return {
      full: account.without(self._void[name])
      for name, each in self.compared.items()
      for full, account in each.accounts().items()
    }


def copies(
  mjm: mujoco.MjModel,
  prefix: str,
  expected: batch.Batch,
  found: batch.Batch,
  measured: bool,
) -> dict[str, Account]:
  """Compares numbers that may differ only by their rounding to float32."""
  with np.errstate(all='ignore'):
    return _Pair(mjm, prefix, expected, found, lambda _: measured).accounts()


def steps(
  mjm: mujoco.MjModel,
  prefix: str,
  states: States,
  expected: batch.Batch,
  found: batch.Batch,
  constrained: np.ndarray,
  step: Step,
  measured: bool,
) -> dict[str, Account]:
  """Compares two of a backend's steps from the same states.

  The two runs may sum in different orders, and rounding can decide where a
  solver stops.

  Args:
    mjm: the model.
    prefix: the prefix of the fields' names.
    states: where the steps began.
    expected: the arrays after the first step.
    found: the arrays after the second step.
    constrained: which states have a constraint.
    step: runs the backend, to measure its scatter where a number fails.
    measured: false to add the table's tolerances.

  Returns:
    The account of each field that both have.
  """
  with np.errstate(all='ignore'):
    pair = _Pair(
      mjm, prefix, expected, found, lambda n: measured and n not in _BY_TABLE
    )
    _allow_for_solve(mjm, pair.compared, states, constrained)
    if pair.failing():
      _allow_for_scatter(mjm, pair, states, step)
    return pair.accounts()


def _allow_for_solve(
  mjm: mujoco.MjModel,
  compared: dict[str, dense.Dense],
  states: States,
  constrained: np.ndarray,
) -> None:
  qvel, qpos = compared['qvel'], compared['qpos']
  qacc = np.nan_to_num(qvel.reference - states['qvel']) / mjm.opt.timestep
  drift = solver.DRIFT * solver.unseen_in_step(mjm, qacc, constrained | True)
  unseen = solver.unseen_in_step(mjm, qacc, constrained)
  for allowance, room in (
    (allowances.SOLVER_DRIFT, drift),
    (allowances.UNSEEN_SOLVE, unseen),
  ):
    solver.allow_in_step(mjm, allowance, room, qvel, qpos)
  if force := compared.get('qfrc_constraint'):
    largest = terms.pooled_by(np.abs(force.reference), mjm.dof_treeid)
    room = fields.SOLVER.around(largest) + fields.SOLVER.absolute * mjm.dof_M0
    force.allow(allowances.SOLVER_STOP, room * constrained[:, None])
  if sensors := compared.get('sensordata'):
    room = solver.unseen_in_sensors(mjm, sensors.reference, constrained)
    sensors.allow(allowances.UNSEEN_SOLVE, room)


def _allow_for_scatter(
  mjm: mujoco.MjModel, pair: _Pair, states: States, step: Step
) -> None:
  """Allows for how far rounding the state moves the backend's own step.

  Both sides of this measurement run on fresh data, so the fault under test
  cannot widen the tolerance.
  """
  jitter = shadows.Jitter(mjm, states.parts, Record(states, {}))
  everyone, unmoved = np.arange(len(states)), step(states)
  for index in range(shadows.MOST_SAMPLES):
    sample = step(States.of(jitter.sample(index, everyone)[0]))
    for name, each in pair.compared.items():
      moved = gaps.spread(sample[name], unmoved[name])
      each.allow_for_noise(allowances.SCATTER, moved)
    if not pair.failing():
      return
