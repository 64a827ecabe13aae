"""Compares constraint rows, matched by what they constrain."""

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import elements
from mujoco_parity.core import fields
from mujoco_parity.core import ledger
from mujoco_parity.core.record import Record
from mujoco_parity.engines.reference import staged
from mujoco_parity.judge import comparand
from mujoco_parity.judge.tolerance import allowances
from mujoco_parity.judge.tolerance import gaps
from mujoco_parity.judge.tolerance import solver
from mujoco_parity.judge.tolerance import terms as terms_lib
from mujoco_parity.judge.tolerance.allowances import EPSILON

_COLUMNS = (*batch.ROW, 'J')
_NAMES = ('pos', 'vel', 'frictionloss', 'D', 'aref', 'force', 'J')
_ROW = mujoco.mjtConstraint
_MAY_BE_TENDONS = tuple(
  int(getattr(_ROW, f'mjCNSTR_{name}'))
  for name in ('EQUALITY', 'FRICTION_TENDON', 'LIMIT_TENDON')
)
_NEVER_EMPTY = (int(_ROW.mjCNSTR_LIMIT_JOINT), int(_ROW.mjCNSTR_FRICTION_DOF))


class _Rows:
  """The rows of a table, sorted by state and key."""

  def __init__(
    self, table: np.ndarray, states: np.ndarray, names: tuple[str, ...]
  ) -> None:
    # engines split the rows of newer types, such as capstans, differently
    known = table[:, :, 0] < (batch.CONTACT_ROWS[-1] + 1) << 44
    state, slot = np.nonzero(known)
    keys = (states[state] << 48) + table[state, slot, 0].astype(np.int64)
    order = np.argsort(keys, kind='stable')
    self.keys, self.where = keys[order], (state[order], slot[order])
    rows = table[self.where]
    rows[:, _COLUMNS.index('pos')] -= rows[:, _COLUMNS.index('margin')]
    self.values = rows[:, [_COLUMNS.index(name) for name in names]]

  def find(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns a mask of the keys that the table has, and their indices."""
    at = np.searchsorted(self.keys, keys)
    found = np.append(self.keys, -1)[at] == keys
    return found, at[found]


class Rows:
  """The backend's rows, against those MuJoCo makes from the same contacts."""

  def __init__(
    self,
    mjm: mujoco.MjModel,
    reference: staged.Staged,
    given: Record,
    terms: terms_lib.Terms,
    measured: bool,
  ) -> None:
    assert reference.record.rows is not None and reference.kbip is not None
    assert given.rows is not None and given.contacts is not None
    self._mjm, self._contacts = mjm, given.contacts
    self._count = len(given)
    self._names = _NAMES[: None if given.rows.shape[2] > batch.JACOBIAN else -1]
    self._has_forces = 'qfrc_constraint.given_qacc' in reference.record.arrays
    everyone = np.arange(self._count)
    self._ours = ours = _Rows(reference.record.rows, everyone, self._names)
    theirs = _Rows(given.rows, everyone, self._names)
    shared, at = theirs.find(ours.keys)
    self._value = np.nan_to_num(ours.values)
    self._value[shared] = theirs.values[at]
    self._difference = gaps.difference(self._value, ours.values)
    self._allow(reference.kbip[ours.where], terms, measured)

    # MuJoCo drops a row whose Jacobian is empty, and a backend may keep it; if
    # such a row is not in fact empty, the solver's stage shows it
    extra = ~ours.find(theirs.keys)[0]
    kind = _split(theirs.keys)[1]
    moves = theirs.values[:, self._names.index('vel')] != 0
    broken = ~np.isfinite(theirs.values).all(axis=1)
    extra &= moves | broken | np.isin(kind, _NEVER_EMPTY)
    # rows of a contact that is not listed belong to the collision's finding
    extra &= ~np.isin(kind, batch.CONTACT_ROWS) | _is_listed(
      theirs.keys, given.contacts
    )
    self._odd = np.concatenate([ours.keys[~shared], theirs.keys[extra]])
    self._odd_is_ours = np.arange(len(self._odd)) < np.count_nonzero(~shared)
    self._odd_excused = np.zeros(len(self._odd), bool)

  def _allow(
    self, kbip: np.ndarray, terms: terms_lib.Terms, measured: bool
  ) -> None:
    """Sets the tolerances that need no shadow."""
    state, kind = _split(self._ours.keys)[:2]
    listed = [fields.BY_NAME[f'efc_{name}'] for name in self._names]
    size = np.nan_to_num(np.abs(self._ours.values), posinf=0)
    largest = np.zeros((self._count, len(listed)))
    np.maximum.at(largest, state, size)
    absolute, relative = np.array([field.table for field in listed]).T
    table = absolute + relative * size

    _, damping, impedance, _ = kbip.T
    summed = dict(zip(self._names, size.T.copy(), strict=True))
    # D is divided by 1 - impedance, a difference of nearly equal numbers
    summed['D'] /= np.fmax(4 * (1 - impedance), 1e-4).clip(max=1)
    speed = terms.tendon_speed('row')[state, 0] * np.isin(kind, _MAY_BE_TENDONS)
    summed['vel'] += speed
    summed['aref'] += speed * np.abs(damping)
    if 'J' in summed:  # its terms are unit axes, and levers up to the reach
      summed['J'] += np.maximum(terms.reach('row')[state, 0], 1)
    scale = np.column_stack(list(summed.values()))
    epsilons = np.array([field.epsilons for field in listed])
    self._tolerance = allowances.Tolerance(
      epsilons * EPSILON * scale + comparand.TINY
    )
    self._most_noise = table + allowances.MOST_NOISE * largest[state]
    if not measured:
      self._tolerance.allow(allowances.TABLE, table)
    # a solver updates its residuals in place, and they drift from its qacc
    drift = solver.DRIFT * (absolute + relative * largest[state])
    self._tolerance.allow(
      allowances.SOLVER_DRIFT, drift * (np.array(self._names) == 'force')
    )

  def widen(self, sample: Record, picked: np.ndarray, rows: np.ndarray) -> None:
    assert sample.rows is not None
    other = _Rows(sample.rows[picked], rows, self._names)
    found, at = self._ours.find(other.keys)
    moved = gaps.spread(other.values[found], self._ours.values[at])
    self._tolerance.widen(at, moved, self._most_noise[at])
    # a limit at its very threshold comes and goes with rounding
    flipped = other.find(self._odd)[0] != self._odd_is_ours
    self._odd_excused |= flipped & np.isin(self._odd >> 48, rows)

  def _states_with(self, keys: np.ndarray) -> np.ndarray:
    return np.isin(np.arange(self._count), keys >> 48)

  def at_threshold(self) -> np.ndarray:
    """Returns the states where rounding explains a missing or extra row."""
    return self._states_with(self._odd[self._odd_excused])

  def _error(self) -> np.ndarray:
    return self._difference / self._tolerance.size

  def failing(self) -> np.ndarray:
    wrong = comparand.out_of_tolerance(self._error()).any(axis=1)
    return self._states_with(
      np.concatenate([self._ours.keys[wrong], self._odd[~self._odd_excused]])
    )

  def accounts(self) -> dict[str, ledger.Account]:
    result = {'efc.count': self._count_account()}
    keys = self._ours.keys
    for column, error in enumerate(self._error().T):
      at = np.flatnonzero(error > 1), np.array(column)
      excess = comparand.excesses(
        self._tolerance,
        at,
        self._difference,
        reference=self._ours.values[at],
        value=self._value[at],
        **self._named(keys[at[0]]),
      )
      source = self._tolerance.source(slice(None), at[1])
      result[f'efc_{self._names[column]}'] = comparand.account(
        self._count, keys >> 48, error, source, excess
      )
    if not self._has_forces:
      # MuJoCo has no forces to compare these with, so they need only be finite
      forces = result['efc_force']
      result['efc_force'] = forces.without(forces.error < np.inf)
    return result

  def _count_account(self) -> ledger.Account:
    odd = ~self._odd_excused
    keys, ours = self._odd[odd], self._odd_is_ours[odd]
    code = allowances.CONTACT_THRESHOLD.code
    error = np.full(len(keys), 2.0)  # in units of half a row
    excess = ledger.excesses(
      reference=ours,
      value=~ours,
      error=error,
      tolerance=0.5,
      allowance=code,
      **self._named(keys),
    )
    source = np.full(len(keys), code)
    return comparand.account(self._count, keys >> 48, error, source, excess)

  def _named(self, keys: np.ndarray) -> dict[str, np.ndarray]:
    """Returns the state, element and column of some rows."""
    state, kind, ids, place = _split(keys)
    contact = np.isin(kind, batch.CONTACT_ROWS)
    geoms = self._contacts[state[contact], ids[contact], :2]
    ids[contact] = elements.pair_code(self._mjm, geoms)
    element = elements.row_code(kind, ids)
    return {'state': state, 'element': element, 'column': place}


def _is_listed(keys: np.ndarray, contacts: np.ndarray) -> np.ndarray:
  state, _, ids, _ = _split(keys)
  sound = np.isfinite(batch.pad(contacts, contacts.shape[1] + 1)).all(axis=2)
  return sound[state, ids.clip(max=contacts.shape[1])]


def _split(keys: np.ndarray) -> tuple[np.ndarray, ...]:
  return keys >> 48, *batch.split_keys(keys & (1 << 48) - 1)
