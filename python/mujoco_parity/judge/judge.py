"""Compares a Record with MuJoCo, and writes a Ledger.

plan.py works out what is compared. cc/judge/measurement.cc then judges each
state without Python's lock, on the thread that runs MuJoCo for it.
"""

from collections.abc import Hashable
import dataclasses
from typing import Any

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import compiled
from mujoco_parity.core import ledger
from mujoco_parity.core import threads
from mujoco_parity.core.record import Record
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import staged
from mujoco_parity.judge import alignment
from mujoco_parity.judge import comparand
from mujoco_parity.judge import plan as plan_lib
from mujoco_parity.judge import unmatched
from mujoco_parity.judge.tolerance import shadows as shadows_lib

_FEWEST_STATES = 4  # that are worth a thread


@dataclasses.dataclass(frozen=True, eq=False)
class Judge:
  """Turns records of one model into ledgers. Threads may share it.

  Attributes:
    mjm: the reference's model.
    reference: the installed MuJoCo on it.
    shadows: the engines that show how far float32 moves MuJoCo's results.
    depth: up to which stage MuJoCo can be given a backend's results.
    measured: false to add the table's tolerances to every field.
    plans: those made so far, which other judges of this reference may share.
  """

  mjm: mujoco.MjModel
  reference: evaluator.Engine
  shadows: shadows_lib.Shadows
  depth: staged.Depth
  measured: bool = True
  plans: dict[Hashable, plan_lib.Plan] = dataclasses.field(default_factory=dict)

  def __call__(self, record: Record) -> ledger.Ledger:
    """Returns the ledger before blame.settle, so every excess is FAILED."""
    count = threads.each(len(record), _FEWEST_STATES)
    known = alignment.with_known_rows(record)
    with np.errstate(all='ignore'):
      try:
        plan = self._plan(known)
        work = plan_lib.Work(plan, known)
        with work.bound(self.shadows, count):
          found = compiled.rules.judge(plan, work, count)
      except ValueError as error:
        raise errors.InconclusiveError(
          f"the backend's results cannot be judged: {error}"
        ) from error
      accounts = _accounts(plan, found)
      if record.rows is not None and not plan.rows:
        accounts |= unmatched.of_rows(self.mjm, record)
    exercised = ledger.Exercised(
      dofs=np.flatnonzero(record.states['qvel'].any(axis=0)),
      actuators=found['actuators'],
      rows=found['active'],
    )
    facts = _facts(record, found)
    return ledger.Ledger(
      self.mjm, record.states, accounts, facts, exercised, plan.whole
    )

  def _plan(self, record: Record) -> plan_lib.Plan:
    key = self.depth, self.measured, plan_lib.signature(record)
    if key not in self.plans:
      self.plans[key] = plan_lib.Plan(
        self.mjm, self.reference, self.depth, self.measured, record
      )
    return self.plans[key]


def _accounts(
  plan: plan_lib.Plan, found: dict[str, Any]
) -> dict[str, ledger.Account]:
  compared = [*plan.dense, *plan.contacts, *plan.rows]
  shape = len(found['native']), len(compared)
  error, allowance = (
    found[n].reshape(shape).T.copy() for n in ('errors', 'allowances')
  )
  return {
    each.name: ledger.Account(
      error[at], allowance[at], comparand.excesses(found['excess'][at])
    )
    for at, each in enumerate(compared)
  }


def _facts(record: Record, found: dict[str, Any]) -> ledger.Facts:
  nothing = np.zeros(len(record), bool)
  measures = found['measures'].reshape(len(record), -1).T
  return ledger.Facts(
    native=found['native'],
    ambiguous=found['ambiguous'],
    unstable=found['unstable'],
    overflow=_or(record.overflow, nothing.astype(int)),
    other_model=_or(record.other_model, nothing),
    measures=dict(zip(found['measure_names'], measures, strict=False)),
  )


def _or(values: np.ndarray | None, default: np.ndarray) -> np.ndarray:
  return default if values is None else values
