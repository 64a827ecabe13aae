"""Compares constraint rows, matched by what they constrain."""

import mujoco
import numpy as np

from mujoco_parity.compare import elements
from mujoco_parity.compare import fields
from mujoco_parity.compare import scores
from mujoco_parity.engines import batch
from mujoco_parity.noise import bounds
from mujoco_parity.noise import gaps
from mujoco_parity.noise import table

_NAMES = ('pos', 'vel', 'frictionloss', 'D', 'aref')
_POS, _MARGIN = batch.ROW.index('pos'), batch.ROW.index('margin')
_ROW = mujoco.mjtConstraint
_MAY_BE_TENDONS = tuple(
  int(getattr(_ROW, f'mjCNSTR_{name}'))
  for name in ('EQUALITY', 'FRICTION_TENDON', 'LIMIT_TENDON')
)
_NEVER_EMPTY = (int(_ROW.mjCNSTR_LIMIT_JOINT), int(_ROW.mjCNSTR_FRICTION_DOF))


class _Rows:
  """The rows of a table, sorted by state and key."""

  def __init__(self, efc: np.ndarray, states: np.ndarray) -> None:
    # engines split the rows of newer types, such as capstans, differently
    known = efc[:, :, 0] < (batch.CONTACT_ROWS[-1] + 1) << 44
    state, slot = np.nonzero(known)
    keys = (states[state] << 48) + efc[state, slot, 0].astype(np.int64)
    order = np.argsort(keys, kind='stable')
    self.keys, self.where = keys[order], (state[order], slot[order])
    rows = efc[self.where]
    rows[:, _POS] -= rows[:, _MARGIN]
    self.values = rows[:, [batch.ROW.index(name) for name in _NAMES]]

  def find(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns which keys are here, and where those are."""
    at = np.searchsorted(self.keys, keys)
    found = np.append(self.keys, -1)[at] == keys
    return found, at[found]


class Rows:
  """The reference's rows, made from the backend's contacts, beside its own."""

  def __init__(
    self,
    mjm: mujoco.MjModel,
    reference: batch.Batch,
    given: batch.Batch,
    terms: bounds.Terms,
    measured: bool,
  ) -> None:
    self._mjm, self._contacts = mjm, given['contact']
    self.reads: tuple[str, ...] = ('efc', 'failed')
    self._count = len(given['efc'])
    everyone = np.arange(self._count)
    ours, theirs = (
      _Rows(reference['efc'], everyone),
      _Rows(given['efc'], everyone),
    )
    self._ours = ours
    shared, at = theirs.find(ours.keys)
    self._value = ours.values.copy()
    self._value[shared] = theirs.values[at]
    self._difference = gaps.difference(self._value, ours.values)

    size = np.nan_to_num(np.abs(ours.values), posinf=0)
    listed = [fields.BY_NAME[f'efc_{name}'] for name in _NAMES]
    self._floor = (
      table.EPSILON * size * [field.floor for field in listed] + 1e-14
    )
    # D is over 1 - impedance, a difference of near numbers
    _, damping, impedance, _ = reference['efc_KBIP'][ours.where].T
    self._floor[:, _NAMES.index('D')] /= np.fmax(
      4 * (1 - impedance), 1e-4
    ).clip(max=1)
    state, kind = _split(ours.keys)[:2]
    stray = 8 * table.EPSILON * terms.tendon_speed('row')[state, 0]
    stray *= np.isin(kind, _MAY_BE_TENDONS)
    self._floor[:, _NAMES.index('vel')] += stray
    self._floor[:, _NAMES.index('aref')] += stray * np.abs(damping)
    if not measured:
      for column, field in enumerate(listed):
        self._floor[:, column] += field.tolerance.around(size[:, column])
    self._noise = np.zeros_like(size)

    # MuJoCo drops a row whose Jacobian is empty, and a backend may keep it; if
    # such a row is not in fact empty, the solver's stage shows it
    extra = ~ours.find(theirs.keys)[0]
    kind = _split(theirs.keys)[1]
    extra &= (theirs.values[:, 1] != 0) | np.isin(kind, _NEVER_EMPTY)
    # rows of a contact that is not listed belong to the collision's finding
    extra &= ~np.isin(kind, batch.CONTACT_ROWS) | _is_listed(
      theirs.keys, given['contact']
    )
    self._odd = np.concatenate([ours.keys[~shared], theirs.keys[extra]])
    self._odd_is_ours = np.arange(len(self._odd)) < np.count_nonzero(~shared)
    self._odd_excused = np.zeros(len(self._odd), bool)
    self.uneven = np.isin(everyone, self._odd >> 48)

  def widen(self, sample: batch.Batch, rows: np.ndarray) -> None:
    if 'efc' not in sample:
      return
    rows = rows[~sample['failed']]
    other = _Rows(sample['efc'][~sample['failed']], rows)
    found, at = self._ours.find(other.keys)
    moved = gaps.spread(other.values[found], self._ours.values[at])
    self._noise[at] = np.maximum(self._noise[at], moved)
    # a limit at its very threshold comes and goes with rounding
    flipped = other.find(self._odd)[0] != self._odd_is_ours
    self._odd_excused |= flipped & np.isin(self._odd >> 48, rows)

  def _error(self) -> np.ndarray:
    return self._difference / np.maximum(
      self._floor, table.SAFETY * self._noise
    )

  def failing(self) -> np.ndarray:
    wrong = scores.out_of_tolerance(self._error()).any(axis=1)
    keys = np.concatenate(
      [self._ours.keys[wrong], self._odd[~self._odd_excused]]
    )
    return np.isin(np.arange(self._count), keys >> 48)

  def judged(self) -> dict[str, scores.Score]:
    odd = ~self._odd_excused
    ours = self._odd_is_ours[odd]
    result = {
      'efc.count': self._score(
        self._odd[odd], np.full(len(ours), 2.0), ours, ~ours
      )
    }
    for name, error, reference, value in zip(
      _NAMES, self._error().T, self._ours.values.T, self._value.T, strict=True
    ):
      result[f'efc_{name}'] = self._score(
        self._ours.keys, error, reference, value
      )
    return result

  def _score(
    self,
    keys: np.ndarray,
    error: np.ndarray,
    reference: np.ndarray,
    value: np.ndarray,
  ) -> scores.Score:
    worst = np.zeros(self._count)
    np.maximum.at(worst, keys >> 48, error)
    wrong = error > 1
    state, kind, ids, place = _split(keys[wrong])
    contact = np.isin(kind, batch.CONTACT_ROWS)
    geoms = self._contacts[state[contact], ids[contact], :2]
    ids[contact] = elements.pair_code(self._mjm, geoms)
    found = scores.failures(
      state=state,
      element=elements.row_code(kind, ids),
      column=place,
      error=error[wrong],
      reference=reference[wrong],
      value=value[wrong],
    )
    return scores.Score(worst, found)


def _is_listed(keys: np.ndarray, contacts: np.ndarray) -> np.ndarray:
  state, _, ids, _ = _split(keys)
  sound = np.isfinite(batch.pad(contacts, contacts.shape[1] + 1)).all(axis=2)
  return sound[state, ids.clip(max=contacts.shape[1])]


def _split(keys: np.ndarray) -> tuple[np.ndarray, ...]:
  return keys >> 48, *batch.split_keys(keys & (1 << 48) - 1)
