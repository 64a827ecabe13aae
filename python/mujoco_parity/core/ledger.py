"""The outcome of every comparison, for each field in each state."""

from collections.abc import Mapping, Sequence
import dataclasses
import enum
from typing import NamedTuple, Self

import mujoco
import numpy as np

from mujoco_parity.core import fields
from mujoco_parity.core.states import States


class Allowance(NamedTuple):
  """One reason why float32 may differ. allowances.py has them all."""

  code: int  # how a ledger stores it
  name: str
  fields: str
  equation: str
  cap: str


class Status(enum.IntEnum):
  """The outcome of a comparison. Only PASSED may be reported as "ok".

  A state has the highest status among its numbers.
  """

  NOT_COMPARED = 0
  PASSED = 1
  FOLLOWS = 2  # out of tolerance, but so is a field it is computed from
  ACCEPTED = 3
  UNDECIDED = 4
  FAILED = 5


class Doubt(enum.IntEnum):
  """Why a number that is out of tolerance may yet be right."""

  NONE = 0
  ILL_CONDITIONED = 1
  THRESHOLD = 2
  DISCLAIMED = 3
  KINK = 4
  OTHER_STEP = 5
  UNBALANCED = 6


DOUBTS = {
  Doubt.ILL_CONDITIONED: 'rounding moves MuJoCo itself too far to tell',
  Doubt.THRESHOLD: 'a contact or limit is at its very threshold',
  Doubt.DISCLAIMED: 'the trace says that it has another model there',
  Doubt.KINK: "MuJoCo's step has a kink or a jump, so it has no derivative",
  Doubt.OTHER_STEP: 'the steps themselves differ, so their derivatives may',
  Doubt.UNBALANCED: 'MuJoCo integrates forces that its solver left over',
}

# one number that is out of tolerance
EXCESS = np.dtype([
  ('state', np.int64),
  ('element', np.int64),  # an index or code; see elements.describe
  ('column', np.int32),
  ('reference', float),
  ('value', float),
  ('error', float),  # the difference over the tolerance
  ('tolerance', np.float32),
  ('allowance', np.int8),  # the one that set the tolerance
  ('doubt', np.int8),
  # Whether the states very near this one fail in the same way.
  ('lasting', bool),
  ('status', np.int8),
])  # fmt: skip


def excesses(**columns: np.ndarray | float) -> np.ndarray:
  """Returns an array of EXCESS. Each is FAILED until blame.settle decides."""
  result = np.zeros(np.size(columns['state']), EXCESS)
  result['status'] = Status.FAILED
  for name, values in columns.items():
    result[name] = values
  return result


def differences(found: np.ndarray) -> np.ndarray:
  """Returns |value - reference| for an array of EXCESS; a NaN gives inf."""
  with np.errstate(invalid='ignore'):
    gaps = np.abs(found['value'] - found['reference'])
  return np.where(np.isnan(gaps), np.inf, gaps)


@dataclasses.dataclass(frozen=True, eq=False)
class Account:
  """The outcome of comparing one field in every state.

  Attributes:
    error: (states,) the largest difference over its tolerance; NaN where the
      field was not compared.
    allowance: (states,) the code of the allowance that set that tolerance.
    excess: the numbers that are out of tolerance, as an array of EXCESS.
  """

  error: np.ndarray
  allowance: np.ndarray
  excess: np.ndarray

  def without(self, states: np.ndarray) -> 'Account':
    """Returns the account with the masked states marked as not compared."""
    kept = self.excess[~states[self.excess['state']]]
    return Account(np.where(states, np.nan, self.error), self.allowance, kept)

  def placed(self, states: np.ndarray, count: int) -> 'Account':
    """Returns an account of `count` states, with this one's at `states`."""
    error, allowance = np.full(count, np.nan), np.zeros(count, np.int8)
    error[states], allowance[states] = self.error, self.allowance
    excess = self.excess.copy()
    excess['state'] = states[excess['state']]
    return Account(error, allowance, excess)

  def updated(self, other: 'Account') -> 'Account':
    """Returns the account, overwritten in the states that `other` compared."""
    theirs = ~np.isnan(other.error)
    return Account(
      np.where(theirs, other.error, self.error),
      np.where(theirs, other.allowance, self.allowance),
      np.concatenate([self.without(theirs).excess, other.excess]),
    )

  def status(self) -> np.ndarray:
    """Returns the Status of each state."""
    status = (~np.isnan(self.error)).astype(np.int8)  # NOT_COMPARED or PASSED
    if len(self.excess):
      np.maximum.at(status, self.excess['state'], self.excess['status'])
    return status


@dataclasses.dataclass(frozen=True, eq=False)
class Facts:
  """Facts about each state besides its errors; every array is (states,).

  Attributes:
    native: whether the native shadow measured the rounding of its solver stage.
    ambiguous: whether rounding can change a geom pair's number of contacts.
    unstable: whether MuJoCo found the state unstable, and gave up on it.
    overflow: the backend's bits of Overflow.
    other_model: whether its solve and step were not compared; see Record.
    measures: residuals and costs of the solves, by their names in a report.
  """

  native: np.ndarray
  ambiguous: np.ndarray
  unstable: np.ndarray
  overflow: np.ndarray
  other_model: np.ndarray
  measures: Mapping[str, np.ndarray]


class Exercised(NamedTuple):
  """The dofs, actuators and constraints that the judged states used."""

  dofs: np.ndarray
  actuators: np.ndarray
  rows: np.ndarray  # codes of limits and geom pairs


@dataclasses.dataclass(frozen=True, eq=False)
class Ledger:
  """The outcome of judging states. It keeps a few numbers per field and state.

  Attributes:
    mjm: the reference's model.
    states: the states that were judged.
    accounts: the Account of each field that was compared, by name.
    whole: the stages for which MuJoCo was not given the backend's inputs.
  """

  mjm: mujoco.MjModel
  states: States
  accounts: Mapping[str, Account]
  facts: Facts
  exercised: Exercised
  whole: frozenset[str] = frozenset()

  @classmethod
  def bare(
    cls, mjm: mujoco.MjModel, states: States, accounts: Mapping[str, Account]
  ) -> Self:
    """Returns a ledger that has accounts, and no facts about its states."""
    no, none = np.zeros(len(states), bool), np.zeros(0, int)
    facts = Facts(no, no, no, no.astype(int), no, {})
    return cls(mjm, states, accounts, facts, Exercised(none, none, none))

  def with_accounts(self, accounts: Mapping[str, Account]) -> Self:
    return dataclasses.replace(self, accounts=accounts)

  @staticmethod
  def join(parts: Sequence['Ledger'], states: States) -> 'Ledger':
    """Joins the ledgers of consecutive parts of `states`."""
    starts = np.cumsum([0, *(len(part.states) for part in parts)])[:-1]

    def account(name: str) -> Account:
      each = [part.accounts[name] for part in parts]
      excess = np.concatenate([one.excess for one in each])
      excess['state'] += np.repeat(starts, [len(one.excess) for one in each])
      return Account(
        np.concatenate([one.error for one in each], dtype=np.float32),
        np.concatenate([one.allowance for one in each]),
        excess,
      )

    first, facts = parts[0], [vars(part.facts) for part in parts]
    measures = {
      name: np.concatenate([part.facts.measures[name] for part in parts])
      for name in first.facts.measures
    }
    arrays = {
      name: np.concatenate([each[name] for each in facts])
      for name in facts[0].keys() - {'measures'}
    }
    exercised = zip(*(part.exercised for part in parts), strict=True)
    return Ledger(
      first.mjm,
      states,
      {name: account(name) for name in first.accounts},
      Facts(measures=measures, **arrays),
      Exercised(*(np.unique(np.concatenate(each)) for each in exercised)),
      first.whole,
    )

  def _of_stage(self, stage: str) -> list[Account]:
    listed = self.accounts.items()
    return [each for n, each in listed if fields.BY_NAME[n].stage == stage]

  def status(self, stage: str) -> np.ndarray:
    """Returns each state's highest Status in a stage."""
    nothing = np.zeros(len(self.states), int)
    return np.max([nothing, *(a.status() for a in self._of_stage(stage))], 0)

  def error(self, stage: str) -> np.ndarray:
    """Returns each state's largest error in a stage, or NaN if it has none.

    Errors that follow from another field's failure are left out.
    """
    largest = np.full(len(self.states), np.nan)
    for account in self._of_stage(stage):
      own = account.status() != Status.FOLLOWS
      np.fmax(largest, np.where(own, account.error, np.nan), out=largest)
    return largest

  def doubts(self) -> np.ndarray:
    """Returns the Doubt that leaves each state undecided, if one does."""
    result = np.zeros(len(self.states), int)
    for account in self.accounts.values():
      open_ = account.excess[account.excess['status'] == Status.UNDECIDED]
      np.maximum.at(result, open_['state'], open_['doubt'])
    return result
