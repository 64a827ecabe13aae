"""Names the known fault that predicts a finding's numbers.

A finding that only looks like a known fault is not named. An entry's test has
to account for the backend, within the judge's tolerances, in one of four ways:

  edit   MuJoCo is given a model with the fault built in, and then agrees with
         the backend. Each stage is judged on the backend's own inputs, so the
         edit has to be right for the finding's stage only.
  patch  MuJoCo's results `d` are changed into what the fault makes of them. The
         backend then agrees with MuJoCo once that change is taken from its
         numbers. For a field of a step, `d` is after the step, and `before` is
         the forward pass that it starts from.
  cure   For a fault of rounding, whose numbers nothing predicts, the backend
         alone gets a setting that would only make a sound engine less exact,
         and then agrees with MuJoCo.
  rule   Where there are many right answers, a function of rules.py finds that
         the backend's is one of them.

The first three are a few lines of Python in our own data, which see `m`, `np`,
`mujoco`, and MuJoCo's enumerators, such as mjGEOM_BOX, as numbers.
"""

import copy
import dataclasses
import functools
import re
from typing import Any

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import batch
from mujoco_parity.core import elements
from mujoco_parity.core import fields
from mujoco_parity.core.change import Change
from mujoco_parity.core.ledger import Status
from mujoco_parity.core.record import Record
from mujoco_parity.core.results import Cause
from mujoco_parity.core.results import Finding
from mujoco_parity.core.states import States
from mujoco_parity.explain.experiments import Experiments
from mujoco_parity.explain.faults import entries
from mujoco_parity.explain.faults import rules
from mujoco_parity.judge.tolerance.allowances import EPSILON


@functools.cache
def _vocabulary() -> dict[str, Any]:
  enums = (getattr(mujoco, name) for name in dir(mujoco) if name[:3] == 'mjt')
  members = (getattr(each, '__members__', {}).items() for each in enums)
  numbers = {name: int(value) for each in members for name, value in each}
  return {'np': np, 'mujoco': mujoco, **numbers}


def _run(statements: str, m: mujoco.MjModel, **data: mujoco.MjData) -> None:
  try:
    exec(statements, {**_vocabulary(), 'm': m, **data})
  except (IndexError, ValueError, mujoco.FatalError) as error:
    # such as a singular matrix: the test does not apply to this model
    raise errors.InconclusiveError(errors.one_line(error)) from error


def can_show(test: entries.Test, mjm: mujoco.MjModel) -> bool:
  """Whether a model has what the fault needs."""
  try:
    return bool(np.any(eval(test.when, {**_vocabulary(), 'm': mjm})))
  except (AttributeError, NameError):  # this MuJoCo lacks the feature
    return False


def known_fault(trial: Experiments) -> Cause | None:
  """Returns the first of the backend's faults that predicts its numbers."""
  return _first(trial, by_cure=False)


def cured_fault(trial: Experiments) -> Cause | None:
  """Tries the cures, which prove less, and load the backend again."""
  return _first(trial, by_cure=True)


def _first(trial: Experiments, by_cure: bool) -> Cause | None:
  finding = trial.finding
  for fault in entries.of(trial.setup.backend):
    test = fault.test
    if not (test and {finding.field, finding.stage} & {*test.fields}):
      continue
    if bool(test.cure) != by_cure:
      continue
    # a variant that lacks a feature is not ignoring it
    if can_show(test, trial.setup.variant) and _holds(trial, fault.id, test):
      title = trial.traits.title
      proof = f"With that fault, MuJoCo gives {title}'s numbers."
      if test.cure:
        proof = f"Kept clear of it, {title} gives MuJoCo's numbers."
      elif test.rule:
        proof = f"{title}'s answer passes the test for a valid one."
      return _cause(fault, proof)
  return None


def known_error(backend: str, mjm: mujoco.MjModel, reason: str) -> Cause | None:
  """Returns the fault that made an engine raise, given what we said of that."""
  for fault in entries.of(backend):
    test = fault.test
    if test and test.error and re.search(test.error, reason):
      if can_show(test, mjm):
        return _cause(fault, 'The exception and its place are the same.')
  return None


def with_ruling(backend: str, finding: Finding) -> Finding:
  """Says who is wrong in a known fault, if the arbiter could not."""
  fault = entries.named(backend, finding.cause)
  if fault is None or finding.wrong:
    return finding
  evidence = f'It is the known fault {fault.id}, in {fault.source}.'
  return dataclasses.replace(
    finding, wrong=fault.wrong, wrong_evidence=evidence
  )


def _cause(fault: entries.Fault, proof: str) -> Cause:
  evidence = f'A known fault: {fault.symptom} {fault.mechanism} {proof}'
  return Cause(fault.id, evidence, fault.remedy)


def _holds(trial: Experiments, name: str, test: entries.Test) -> bool:
  if test.rule:
    return rules.RULES[test.rule](trial)
  if test.patch:
    return trial.confirms(functools.partial(_agrees_without, trial, test.patch))
  if test.cure:
    cure = functools.partial(_run, test.cure)
    return trial.confirms(under=Change.editing(name, cure, only='backend'))
  assert test.edit
  edit = functools.partial(_run, test.edit)
  return trial.confirms(under=Change.editing(name, edit, only='reference'))


def _agrees_without(
  trial: Experiments, patch: str, states: States
) -> np.ndarray:
  """Returns where the backend agrees once a patch's change is taken away."""
  comparison, finding = trial.comparison, trial.finding
  field, step = fields.BY_NAME[finding.field], finding.stage == 'integrator'
  record = _writable(comparison.evaluate(states, step), field)
  changed = np.array([
    _take_away(patch, copy.copy(mjm), field, record, row)
    for row, mjm in enumerate(states.models(comparison.mjm))
  ])  # fmt: skip
  if not changed.any():
    return changed
  account = comparison.judge(states, step)(record).accounts[field.name]
  varieties = elements.variety(
    comparison.mjm, field.kind, account.excess['element']
  )
  failing = account.excess['state'][varieties == finding.where.variety]
  judged = np.isin(account.status(), (Status.PASSED, Status.FAILED))
  return changed & judged & ~np.isin(np.arange(len(states)), failing)


def _writable(record: Record, field: fields.Field) -> Record:
  if field.kind == 'row':
    assert record.rows is not None
    return record.replace(rows=record.rows.astype(float))
  arrays = dict(record.arrays)
  if field.name in arrays:  # a rotation may be there in its other form only
    arrays[field.name] = arrays[field.name].astype(float)
  return record.replace(arrays=arrays)


def _take_away(
  patch: str, mjm: mujoco.MjModel, field: fields.Field, record: Record, row: int
) -> bool:
  """Corrects one state of a record; returns whether anything changed.

  The patch may change `mjm` too.
  """
  before, mjd = (record.states.to_data(mjm, row) for _ in range(2))
  mujoco.mj_forward(mjm, before)
  name = field.name.removeprefix('step.')
  (mujoco.mj_forward if name == field.name else mujoco.mj_step)(mjm, mjd)
  plain = getattr(mjd, name).flatten()
  _run(patch, mjm, d=mjd, before=before)
  change = np.ravel(getattr(mjd, name)) - plain

  if field.kind == 'row':
    assert record.rows is not None
    # a contact's rows have another id in the backend, so they are left out
    first = batch.row_keys(mjd.efc_type, mjd.efc_id)
    own = ~np.isin(mjd.efc_type, batch.CONTACT_ROWS)
    keys = (first + batch.places(first))[own]
    theirs = record.rows[row]
    column = batch.ROW.index(name.removeprefix('efc_'))
    theirs[:, column] -= (theirs[:, :1] == keys) @ change[own]
  elif field.name in record.arrays:
    theirs = record.arrays[field.name][row]
    theirs -= change
    # in float32, a far larger change leaves nothing of MuJoCo's number
    rounding = 64 * EPSILON * np.abs(change).max(initial=0)
    is_lost = np.maximum(np.abs(plain), np.abs(theirs)) <= rounding
    np.copyto(theirs, plain, where=is_lost & (change != 0))
  return bool(change.any())
