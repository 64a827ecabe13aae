"""Compares contacts by geom pair, matching each point with the nearest."""

from typing import Self

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import elements
from mujoco_parity.core import fields
from mujoco_parity.core import ledger
from mujoco_parity.core import pairs as pairs_lib
from mujoco_parity.core.record import Record
from mujoco_parity.core.states import States
from mujoco_parity.judge import comparand
from mujoco_parity.judge.tolerance import allowances
from mujoco_parity.judge.tolerance import collision
from mujoco_parity.judge.tolerance import gaps
from mujoco_parity.judge.tolerance.collision import GEOMETRY

_COLUMNS = {**batch.CONTACT, 'normal': slice(8, 11), 'frame': slice(11, 14)}
_PARAMETERS = (
  'dim',
  'includemargin',
  'friction',
  'solref',
  'solreffriction',
  'solimp',
)
# Two <pair> elements of the same geoms give two contacts at each point.
_IDENTITY = np.r_[tuple(_COLUMNS[name] for name in ('pos', *_PARAMETERS))]


class _Points:
  """The contacts of a table that have an effect, sorted by state and pair."""

  at: np.ndarray  # the index of each contact's pair; set by `among`

  def __init__(
    self,
    mjm: mujoco.MjModel,
    states: States,
    contacts: np.ndarray,
    among: np.ndarray,
  ) -> None:
    """Takes a table, and the index in `states` of each of its states."""
    listed = (contacts[:, :, 0] >= 0) & (contacts[:, :, 1] >= 0)
    state, rows = among[np.nonzero(listed)[0]], contacts[listed]
    reach = pairs_lib.reach(
      mjm, states, state, rows[:, :2], rows[:, batch.MARGIN]
    )
    keys = state * elements.colliders(mjm) ** 2
    keys += elements.pair_code(mjm, rows[:, :2])
    order = np.argsort(keys, kind='stable')
    # a NaN depth counts as touching, so that it is seen
    order = order[~(rows[:, batch.DIST] >= reach)[order]]
    self.keys, self.rows, self._reach = keys[order], rows[order], reach[order]
    swapped = self.rows[:, 0] > self.rows[:, 1]
    self.rows[swapped, _COLUMNS['normal']] *= -1
    # zeros stand for the contact's solref, and an engine may write either
    usual, own = (
      self.rows[:, _COLUMNS[n]] for n in ('solref', 'solreffriction')
    )
    own[(own == usual).all(axis=1)] = 0
    # without such pairs, all contacts of two geoms have the same parameters
    repeated = len(np.unique(mjm.pair_signature)) < mjm.npair
    self._identity = _IDENTITY if repeated else _COLUMNS['pos']

  def among(self, pairs: np.ndarray) -> Self:
    """Keeps the contacts of the pairs that have these sorted keys."""
    at = np.searchsorted(pairs, self.keys)
    known = np.append(pairs, -1)[at] == self.keys
    if not known.all():
      self.keys, self.rows = self.keys[known], self.rows[known]
      self._reach = self._reach[known]
    self.at = at[known]
    return self

  def sure(self, grazing: np.ndarray) -> np.ndarray:
    """Returns which contacts are too deep for rounding to remove them."""
    return ~(self.rows[:, batch.DIST] >= self._reach - grazing[self.at])

  def inside(self, points: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Clips points to the bounding box of their pair's contacts here."""
    pairs, first = np.unique(self.keys, return_index=True)
    at, ours = np.searchsorted(pairs, keys), self.rows[:, _COLUMNS['pos']]
    low, high = (f.reduceat(ours, first)[at] for f in (np.minimum, np.maximum))
    return points.clip(low, high)

  def nearest(
    self, rows: np.ndarray, keys: np.ndarray
  ) -> tuple[np.ndarray, ...]:
    """Returns which of `rows` have their pair here, and the nearest to each."""
    start = np.searchsorted(self.keys, keys)
    length = np.searchsorted(self.keys, keys, 'right') - start
    owner, at = batch.expand(start, length)
    ours, theirs = (
      np.ascontiguousarray(r[:, self._identity]) for r in (self.rows, rows)
    )
    offset = ours.take(at, axis=0) - theirs.take(owner, axis=0)
    distance = np.nan_to_num(np.einsum('ki,ki->k', offset, offset), nan=np.inf)
    found = np.flatnonzero(length)
    least = np.minimum.reduceat(distance, (np.cumsum(length) - length)[found])
    ties = np.flatnonzero(distance == np.repeat(least, length[found]))
    return found, self.rows[at[ties[batch.places(owner[ties]) == 0]]]


class Contacts:
  """The contacts of every geom pair that touches in a state, in either engine.

  A pair is ambiguous in a state if rounding changes its number of contacts in
  MuJoCo itself. The backend may then have any number that MuJoCo reaches.
  """

  def __init__(
    self,
    mjm: mujoco.MjModel,
    reference: Record,
    contacts: np.ndarray,
    measured: bool,
  ) -> None:
    assert reference.contacts is not None
    self._mjm, self._states = mjm, reference.states
    self._count = len(contacts)
    everyone = np.arange(self._count)
    ours = _Points(mjm, self._states, reference.contacts, everyone)
    theirs = _Points(mjm, self._states, contacts, everyone)
    self._keys = np.union1d(ours.keys, theirs.keys)
    self._ours, theirs = ours.among(self._keys), theirs.among(self._keys)
    self._state, self._pair = np.divmod(
      self._keys, elements.colliders(mjm) ** 2
    )

    self._pairs = collision.Pairs(
      mjm, reference, self._state, self._pair, self._deepest(self._ours)
    )
    self._tolerances = self._pairs.tolerances | {
      name: allowances.Tolerance(
        np.full(len(self._keys), 8 * allowances.EPSILON)
      )
      for name in _PARAMETERS
    }
    for name, tolerance in self._tolerances.items() if not measured else ():
      # the differences of parameters are relative
      table = fields.BY_NAME[f'contact.{name}'].table
      room = table.absolute if name in GEOMETRY else table.relative
      tolerance.allow(allowances.TABLE, room)
    self._grazing = self._tolerances['dist'].size.copy()

    self._fewest, self._most = self._counts(self._ours)
    self._our_count = self._most.copy()
    self._their_sure, self._their_count = self._counts(theirs)
    self._matched = self._match(theirs, np.ones(len(self._keys), bool))
    self._differences = self._distances(*self._matched)

  def _deepest(self, points: _Points) -> np.ndarray:
    deepest = np.full(len(self._keys), np.inf)
    np.minimum.at(deepest, points.at, points.rows[:, batch.DIST])
    return deepest

  def _counts(self, points: _Points) -> tuple[np.ndarray, np.ndarray]:
    at, size = points.at, len(self._keys)
    sure = np.bincount(at[points.sure(self._grazing)], minlength=size)
    return sure, np.bincount(at, minlength=size)

  def _match(
    self, other: _Points, wanted: np.ndarray
  ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Matches each contact with the other engine's nearest, in both directions.

    It returns the pair's index, MuJoCo's contact and `other`'s for each match.
    """
    more = self._counts(other)[1] - self._our_count
    parts = []
    for one, two, sign in ((self._ours, other, 1), (other, self._ours, -1)):
      sure = np.flatnonzero(one.sure(self._grazing) & wanted[one.at])
      found, partner = two.nearest(one.rows[sure], one.keys[sure])
      rows, keys, at = (a[sure[found]] for a in (one.rows, one.keys, one.at))
      # where the counts differ, the smaller set of points must lie within the
      # bounding box of the larger
      position, surplus = _COLUMNS['pos'], sign * more[at]
      if (fewer := surplus > 0).any():
        partner[fewer, position] = two.inside(
          rows[fewer, position], keys[fewer]
        )
      partner[surplus < 0, position] = rows[surplus < 0, position]
      parts.append((at, rows, partner) if sign > 0 else (at, partner, rows))
    at, ours, theirs = (np.concatenate(p) for p in zip(*parts, strict=True))

    # and only the deepest contacts of the two sets must have the same depth
    uneven = more[at] != 0
    for points, rows in ((self._ours, ours), (other, theirs)):
      rows[uneven, batch.DIST] = self._deepest(points)[at[uneven]]
    # an adhesive contact loses its friction as it passes its margin
    beyond = np.abs(ours[:, batch.DIST] - ours[:, batch.MARGIN])
    np.copyto(
      theirs[:, batch.DIM], ours[:, batch.DIM], where=beyond < self._grazing[at]
    )
    theirs[:, _COLUMNS['frame']] = _nearest_tangent(self._mjm, ours, theirs)
    return at, ours, theirs

  def _distances(
    self,
    at: np.ndarray,
    ours: np.ndarray,
    theirs: np.ndarray,
    names: tuple[str, ...] = GEOMETRY + _PARAMETERS,
  ) -> dict[str, np.ndarray]:
    """Returns each pair's largest difference in each field."""
    result = {}
    for name in names:
      result[name] = np.zeros(len(self._keys))
      np.maximum.at(result[name], at, _gaps(name, ours, theirs).max(axis=1))
    return result

  def widen(self, sample: Record, picked: np.ndarray, rows: np.ndarray) -> None:
    assert sample.contacts is not None
    points = _Points(self._mjm, self._states, sample.contacts[picked], rows)
    points = points.among(self._keys)
    sampled = np.isin(self._state, rows)
    sure, count = self._counts(points)
    np.minimum(self._fewest, sure, out=self._fewest, where=sampled)
    np.maximum(self._most, count, out=self._most)
    # matching is slow, and a pair that passes needs no wider tolerance
    wanted = sampled & self._misplaced()
    if not wanted.any():
      return
    matched = self._match(points, wanted)
    for name, moved in self._distances(*matched, GEOMETRY).items():
      cap = allowances.MOST_NOISE * self._pairs.scales[name]
      cap += fields.BY_NAME[f'contact.{name}'].table.absolute
      moved[moved == np.inf] = 0
      self._tolerances[name].widen(slice(None), moved, cap)

  def ambiguous(self) -> np.ndarray:
    """Returns the states where rounding can give a pair another count."""
    return self._states_with(self._fewest != self._most)

  def searched(self) -> np.ndarray:
    """Returns the states where a contact's tolerance is more than rounding."""
    sources = [self._tolerances[n].source(slice(None)) for n in GEOMETRY]
    return self._states_with(np.any(sources, axis=0))

  def _states_with(self, pairs: np.ndarray) -> np.ndarray:
    return np.isin(np.arange(self._count), self._state[pairs])

  def _off(self) -> np.ndarray:
    """Returns how far each pair's count is outside its allowed range."""
    return np.maximum(
      self._their_sure - self._most, self._fewest - self._their_count
    )

  def _error(self, name: str) -> np.ndarray:
    return self._differences[name] / self._tolerances[name].size

  def _misplaced(self) -> np.ndarray:
    errors = np.array([self._error(name) for name in GEOMETRY])
    return np.any(comparand.out_of_tolerance(errors), axis=0)

  def failing(self) -> np.ndarray:
    return self._states_with(self._misplaced() | (self._off() > 0))

  def accounts(self) -> dict[str, ledger.Account]:
    # one fault of a collider shows in both depth and normal; the normal excuses
    # the other fields only if its error is the larger
    turned = comparand.out_of_tolerance(self._error('normal'))
    leads = turned & (self._error('normal') > self._error('dist'))
    self._pairs.allow_for_normal(
      np.where(leads, self._differences['normal'], 0)
    )

    result = {'contact.count': self._count_account()}
    for name, tolerance in self._tolerances.items():
      error = self._error(name)
      wrong = np.flatnonzero(error > 1)
      excess = comparand.excesses(
        tolerance,
        (wrong,),
        self._differences[name],
        state=self._state[wrong],
        element=self._pair[wrong],
        **self._evidence(name, wrong),
      )
      result[f'contact.{name}'] = comparand.account(
        self._count, self._state, error, tolerance.source(slice(None)), excess
      )
    return result

  def _count_account(self) -> ledger.Account:
    error = 2.0 * self._off().clip(0)  # in units of half a contact
    wrong = error > 0
    code = allowances.CONTACT_THRESHOLD.code
    excess = ledger.excesses(
      state=self._state[wrong],
      element=self._pair[wrong],
      reference=self._our_count[wrong],
      value=self._their_count[wrong],
      error=error[wrong],
      tolerance=0.5,
      allowance=code,
    )
    source = np.full(len(error), code)
    return comparand.account(self._count, self._state, error, source, excess)

  def _evidence(self, name: str, wrong: np.ndarray) -> dict[str, np.ndarray]:
    """Returns the two numbers that differ most in each pair of `wrong`."""
    if not len(wrong):
      return {}
    at, ours, theirs = (
      part[np.isin(self._matched[0], wrong)] for part in self._matched
    )
    sizes = _gaps(name, ours, theirs)
    best = comparand.largest_by(at, sizes.max(axis=1))
    column = sizes[best].argmax(axis=1)
    return {
      'column': column,
      'reference': ours[best, _COLUMNS[name].start + column],
      'value': theirs[best, _COLUMNS[name].start + column],
    }


def _nearest_tangent(
  mjm: mujoco.MjModel, ours: np.ndarray, theirs: np.ndarray
) -> np.ndarray:
  """Returns the backend's first tangent, in the form nearest to MuJoCo's.

  Tangents that the friction cone's symmetry makes equivalent count as equal.
  """
  friction = ours[:, batch.CONTACT['friction']]
  round_ = (friction[:, 0] == friction[:, 1]) & (
    friction[:, 3] == friction[:, 4]
  )
  tangent = ours[:, _COLUMNS['frame']]

  def signed(other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sign = np.where(np.einsum('ki,ki->k', tangent, other) < 0, -1, 1)
    other = other * sign[:, None]
    return other, gaps.difference(other, tangent, 3)[:, 0]

  first, first_off = signed(theirs[:, 11:14])
  second, second_off = signed(theirs[:, 14:17])
  result = np.where((round_ & (second_off < first_off))[:, None], second, first)
  elliptic = mjm.opt.cone == mujoco.mjtCone.mjCONE_ELLIPTIC
  unused = (ours[:, batch.DIM] == 1) | (round_ & elliptic)
  return np.where(unused[:, None], tangent, result)


def _gaps(name: str, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
  one, two = ours[:, _COLUMNS[name]], theirs[:, _COLUMNS[name]]
  sizes = gaps.difference(two, one)
  return sizes if name in GEOMETRY else sizes / (np.abs(one) + 1e-9)
