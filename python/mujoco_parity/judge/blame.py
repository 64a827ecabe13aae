"""Gives each number that is out of tolerance its status.

Acceptance comes before blame. Only a failure that is not accepted excuses the
fields that are computed from it, so everything downstream of an accepted
difference is still judged.
"""

import dataclasses

import mujoco
import numpy as np

from mujoco_parity.core import elements
from mujoco_parity.core import fields
from mujoco_parity.core import ledger as ledger_lib
from mujoco_parity.core.ledger import Account
from mujoco_parity.core.ledger import Ledger
from mujoco_parity.core.ledger import Status
from mujoco_parity.io.accepted import Accepted
from mujoco_parity.judge.tolerance import allowances
from mujoco_parity.judge.tolerance import tail

# in these stages, all fields show the result of the same solve
_SOLVES = ('smooth', 'solver')


def settle(ledger: Ledger, accepted: Accepted) -> Ledger:
  """Returns the ledger with a final status for each excess."""
  settled: dict[str, Account] = {}
  # by field, the excesses on which later fields may blame their own
  blamable: dict[str, np.ndarray] = {}
  poisoned = np.zeros(len(ledger.states), bool)
  for field in fields.among(ledger.accounts):
    account = ledger.accounts[field.name]
    excess = account.excess.copy()
    settled[field.name] = dataclasses.replace(account, excess=excess)
    if not len(excess):
      continue
    status = excess['status']
    status[:] = Status.FAILED
    _accept(ledger.mjm, field, excess, accepted)
    status[_granted(ledger, field, accepted)] = Status.ACCEPTED
    status[poisoned[excess['state']]] = Status.FOLLOWS
    for name in _inputs(field, ledger.whole) & blamable.keys():
      _follow(field, excess, fields.BY_NAME[name], blamable[name])
    status[(status == Status.FAILED) & (excess['doubt'] > 0)] = Status.UNDECIDED
    _pass_the_tail(ledger.mjm, field, settled[field.name])

    wrong_number = (status == Status.FAILED) & (excess['error'] < np.inf)
    # an excess that only restates an accepted one excuses no later field either
    restated = wrong_number & _restates_accepted(field, settled, ledger)
    blamable[field.name] = excess[
      ~(restated | np.isin(status, (Status.PASSED, Status.ACCEPTED)))
    ]
    if restated.any() or _is_another_view(field, settled):
      status[wrong_number] = Status.FOLLOWS
    poisoned[excess['state'][excess['error'] == np.inf]] = True
  return ledger.with_accounts(settled)


def without_granted(ledger: Ledger, accepted: Accepted) -> Ledger:
  """Returns the ledger without the excesses that grants cover."""
  accounts = {
    name: dataclasses.replace(
      each,
      excess=each.excess[~_granted(ledger, fields.BY_NAME[name], accepted)],
    )
    for name, each in ledger.accounts.items()
  }
  return ledger.with_accounts(accounts)


def _granted(
  ledger: Ledger, field: fields.Field, accepted: Accepted
) -> np.ndarray:
  """Returns which of a field's excesses a grant covers; never a NaN."""
  excess = ledger.accounts[field.name].excess
  covered = np.zeros(len(excess), bool)
  for finding, _ in accepted.granted(ledger.states, field.name):
    varieties = elements.variety(ledger.mjm, field.kind, excess['element'])
    own = varieties == finding.where.variety
    covered |= own & np.isin(excess['state'], finding.where.failing)
  return covered & np.isfinite(excess['value'])


def _accept(
  mjm: mujoco.MjModel,
  field: fields.Field,
  excess: np.ndarray,
  accepted: Accepted,
) -> None:
  if not accepted.covers(field.name):
    return
  codes, which = np.unique(excess['element'], return_inverse=True)
  names = (elements.describe(mjm, field.kind, int(c)).text for c in codes)
  bounds = np.array([accepted.bound(field.name, name) for name in names])
  within = ledger_lib.differences(excess) <= bounds[which]
  excess['status'][within] = Status.ACCEPTED


def _inputs(field: fields.Field, whole: frozenset[str]) -> set[str]:
  """Returns the fields whose faults can show in `field`."""
  names = set(field.follows)
  # the time depends on no other field, and no field depends on a sensor
  if field.stage in whole and field.name != 'step.time':
    earlier = fields.FIELDS[: fields.FIELDS.index(field)]
    names |= {each.name for each in earlier if each.stage != 'sensors'}
  return names


def _follow(
  field: fields.Field, excess: np.ndarray, source: fields.Field, off: np.ndarray
) -> None:
  """Marks the excesses in the states or geom pairs where an input is off."""

  def places(found: np.ndarray) -> np.ndarray:
    by_pair = field.kind == source.kind == 'pair'
    return (found['state'] << 40) + found['element'] * by_pair

  for status in (Status.UNDECIDED, Status.FOLLOWS):
    doubtful = off['status'] == Status.UNDECIDED
    causes = off[doubtful == (status == Status.UNDECIDED)]
    reached = np.isin(places(excess), places(causes))
    # a NaN is never excused by a doubt
    reached &= (excess['error'] < np.inf) | (status == Status.FOLLOWS)
    reached &= np.isin(excess['status'], (Status.FAILED, Status.UNDECIDED))
    excess['status'][reached] = status
    if status == Status.UNDECIDED and reached.any():
      inherited = excess['doubt'][reached].clip(causes['doubt'].min())
      excess['doubt'][reached] = inherited


def _pass_the_tail(
  mjm: mujoco.MjModel, field: fields.Field, account: Account
) -> None:
  """Passes the failures that are too small and too few to be a fault."""
  if field.table == fields.EXACT:
    return
  excess, compared = account.excess, int((~np.isnan(account.error)).sum())
  failed = np.flatnonzero(excess['status'] == Status.FAILED)
  varieties = elements.variety(mjm, field.kind, excess['element'][failed])
  for variety in np.unique(varieties):
    own = failed[varieties == variety]
    errors = np.zeros(len(account.error))
    np.maximum.at(errors, excess['state'][own], excess['error'][own])
    lasts = excess['lasting'][own].any()
    if not lasts and tail.is_noise(errors[errors > 0], compared):
      excess['status'][own] = Status.PASSED
      excess['allowance'][own] = allowances.TAIL.code


def _has(settled: dict[str, Account], name: str, status: Status) -> bool:
  return name in settled and status in settled[name].excess['status']


def _restates_accepted(
  field: fields.Field, settled: dict[str, Account], ledger: Ledger
) -> bool:
  """Whether a field only restates an accepted field and another judged one."""
  if not field.restates:
    return False
  accepted, judged = field.restates
  return judged in ledger.accounts and _has(settled, accepted, Status.ACCEPTED)


def _is_another_view(field: fields.Field, settled: dict[str, Account]) -> bool:
  """Whether another field of the same solve has already failed anywhere."""
  return field.stage in _SOLVES and any(
    _has(settled, name, Status.FAILED)
    for name in field.follows
    if fields.BY_NAME[name].stage == field.stage
  )
