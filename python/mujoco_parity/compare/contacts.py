"""Compares contacts: by geom pair, and point to nearest point within a pair."""

import mujoco
import numpy as np

from mujoco_parity.compare import elements
from mujoco_parity.compare import fields
from mujoco_parity.compare import scores
from mujoco_parity.engines import batch
from mujoco_parity.noise import collision
from mujoco_parity.noise import gaps
from mujoco_parity.noise import table

_COLUMNS = {**batch.CONTACT, 'normal': slice(8, 11), 'frame': slice(11, 14)}
_GEOMETRY = ('dist', 'normal', 'pos', 'frame')
_PARAMETERS = (
  'dim',
  'includemargin',
  'friction',
  'solref',
  'solreffriction',
  'solimp',
)


class _Points:
  """The touching rigid contacts of a table, sorted by state and pair."""

  def __init__(
    self, mjm: mujoco.MjModel, contacts: np.ndarray, states: np.ndarray
  ) -> None:
    # a NaN depth counts as touching, so that it is seen
    apart = contacts[:, :, batch.DIST] >= contacts[:, :, batch.MARGIN]
    rigid = (contacts[:, :, 0] >= 0) & (contacts[:, :, 1] >= 0)
    state, slot = np.nonzero(rigid & ~apart)
    rows = contacts[state, slot]
    keys = states[state] * mjm.ngeom**2 + elements.pair_code(mjm, rows[:, :2])
    order = np.argsort(keys, kind='stable')
    self.keys, self.rows = keys[order], rows[order]
    swapped = self.rows[:, 0] > self.rows[:, 1]
    self.rows[swapped, _COLUMNS['normal']] *= -1

  def sure(self, grazing: np.ndarray) -> np.ndarray:
    """Returns which contacts are too deep for rounding to lose."""
    return ~(self.rows[:, batch.DIST] >= self.rows[:, batch.MARGIN] - grazing)

  def nearest(
    self, rows: np.ndarray, keys: np.ndarray
  ) -> tuple[np.ndarray, ...]:
    """Returns which contacts share a pair with ours, and our nearest."""
    start = np.searchsorted(self.keys, keys)
    length = np.searchsorted(self.keys, keys, 'right') - start
    owner, at = batch.expand(start, length)
    position = _COLUMNS['pos']
    ours, theirs = (
      np.ascontiguousarray(r[:, position]) for r in (self.rows, rows)
    )
    offset = ours.take(at, axis=0) - theirs.take(owner, axis=0)
    distance = np.nan_to_num(np.einsum('ki,ki->k', offset, offset), nan=np.inf)
    found = np.flatnonzero(length)
    least = np.minimum.reduceat(distance, (np.cumsum(length) - length)[found])
    ties = np.flatnonzero(distance == np.repeat(least, length[found]))
    return found, self.rows[at[ties[batch.places(owner[ties]) == 0]]]


class Contacts:
  """Every geom pair that touches in a state, on either side.

  A pair is ambiguous in a state if the reference itself changes its number of
  contacts under rounding; any number that it reaches is then allowed.
  """

  def __init__(
    self,
    mjm: mujoco.MjModel,
    reference: batch.Batch,
    value: np.ndarray,
    measured: bool,
  ) -> None:
    self._mjm = mjm
    self.reads: tuple[str, ...] = ('contact', 'failed')
    self._count = len(value)
    everyone = np.arange(self._count)
    self._ref = _Points(mjm, reference['contact'], everyone)
    theirs = _Points(mjm, value, everyone)
    self._keys = np.union1d(self._ref.keys, theirs.keys)
    self.state, self.pair = np.divmod(self._keys, max(mjm.ngeom, 1) ** 2)

    self._floor = collision.floors(
      mjm, reference, self.state, self.pair, self._deepest(self._ref)
    )
    if not measured:
      for name in _GEOMETRY:
        tolerance = fields.BY_NAME[f'contact.{name}'].tolerance
        self._floor[name] = self._floor[name] + tolerance.absolute
    relative = 8 * table.EPSILON if measured else table.PARAMETER.relative
    for name in _PARAMETERS:
      self._floor[name] = np.full(len(self._keys), relative)
    self._noise = {name: np.zeros(len(self._keys)) for name in _GEOMETRY}

    self._fewest, self._most = self._counts(self._ref)
    self._ref_count = self._most.copy()
    self._their_sure, self._their_count = self._counts(theirs)
    self._matched = self._match(theirs, np.ones(len(self._keys), bool))
    self._differences = self._distances(*self._matched)

  def _at(self, keys: np.ndarray) -> np.ndarray:
    return np.searchsorted(self._keys, keys)

  def _deepest(self, points: _Points) -> np.ndarray:
    deepest = np.full(len(self._keys), np.inf)
    np.minimum.at(deepest, self._at(points.keys), points.rows[:, batch.DIST])
    return deepest

  def _sure(self, points: _Points) -> np.ndarray:
    return points.sure(self._floor['dist'][self._at(points.keys)])

  def _counts(self, points: _Points) -> tuple[np.ndarray, np.ndarray]:
    at, size = self._at(points.keys), len(self._keys)
    sure = np.bincount(at[self._sure(points)], minlength=size)
    return sure, np.bincount(at, minlength=size)

  def _match(
    self, other: _Points, wanted: np.ndarray
  ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns pair index, reference's row and other's row, from both sides."""
    parts = []
    for one, two in ((self._ref, other), (other, self._ref)):
      sure = self._sure(one) & wanted[self._at(one.keys)]
      rows, keys = one.rows[sure], one.keys[sure]
      found, partner = two.nearest(rows, keys)
      sides = (
        (rows[found], partner) if one is self._ref else (partner, rows[found])
      )
      parts.append((self._at(keys[found]), *sides))
    at, ours, theirs = (np.concatenate(p) for p in zip(*parts, strict=True))

    # with other numbers of points, only the deepest ones should be as deep
    uneven = (self._counts(other)[1] != self._ref_count)[at]
    for points, rows in ((self._ref, ours), (other, theirs)):
      rows[uneven, batch.DIST] = self._deepest(points)[at[uneven]]
    theirs[:, _COLUMNS['frame']] = _nearest_tangent(self._mjm, ours, theirs)
    return at, ours, theirs

  def _distances(
    self,
    at: np.ndarray,
    ours: np.ndarray,
    theirs: np.ndarray,
    names: tuple[str, ...] = _GEOMETRY + _PARAMETERS,
  ) -> dict[str, np.ndarray]:
    """Returns each pair's largest difference in each field."""
    result = {}
    for name in names:
      result[name] = np.zeros(len(self._keys))
      np.maximum.at(result[name], at, _gaps(name, ours, theirs).max(axis=1))
    return result

  def widen(self, sample: batch.Batch, rows: np.ndarray) -> None:
    if 'contact' not in sample:
      return
    rows = rows[~sample['failed']]
    points = _Points(self._mjm, sample['contact'][~sample['failed']], rows)
    known = np.isin(points.keys, self._keys)
    points.keys, points.rows = points.keys[known], points.rows[known]
    sampled = np.isin(self.state, rows)
    sure, count = self._counts(points)
    np.minimum(self._fewest, sure, out=self._fewest, where=sampled)
    np.maximum(self._most, count, out=self._most)
    # matching is dear, and a pair that passes needs no more room
    over = [self._error(name) > 1 for name in _GEOMETRY]
    wanted = sampled & (over[0] | np.any(over, axis=0) & (self._off() <= 0))
    if not wanted.any():
      return
    matched = self._match(points, wanted)
    for name, moved in self._distances(*matched, _GEOMETRY).items():
      np.maximum(
        self._noise[name], moved, out=self._noise[name], where=moved < np.inf
      )

  def ambiguous(self) -> np.ndarray:
    """Returns which pairs rounding can give another number of contacts."""
    return self._fewest != self._most

  def _off(self) -> np.ndarray:
    """Returns by how many contacts each pair is outside what is allowed."""
    return np.maximum(
      self._their_sure - self._most, self._fewest - self._their_count
    )

  def _error(self, name: str) -> np.ndarray:
    noise = table.SAFETY * self._noise.get(name, 0)
    return self._differences[name] / np.maximum(self._floor[name], noise)

  def _errors(self) -> dict[str, np.ndarray]:
    off = self._off()
    # in units of half a contact
    errors = {'count': 2.0 * off.clip(0)}
    errors |= {name: self._error(name) for name in _GEOMETRY + _PARAMETERS}

    # one fault of a collider shows in all of these; blame the one that leads
    def drop(name: str, where: np.ndarray) -> np.ndarray:
      errors[name][where & (errors[name] < np.inf)] = 0
      return where | (errors[name] > 1)

    turned = (errors['normal'] > np.maximum(errors['dist'], 1)) & (off <= 0)
    spoiled = (off > 0) | (errors['dist'] > 1) & ~turned
    drop('dist', turned)
    for name in _GEOMETRY[1:]:
      spoiled = drop(name, spoiled)
    return errors

  def failing(self) -> np.ndarray:
    errors = self._errors()
    wrong = [scores.out_of_tolerance(errors[n]) for n in ('count', *_GEOMETRY)]
    return np.isin(np.arange(self._count), self.state[np.any(wrong, axis=0)])

  def judged(self) -> dict[str, scores.Score]:
    result = {}
    for name, error in self._errors().items():
      worst = np.zeros(self._count)
      np.maximum.at(worst, self.state, error)
      wrong = np.flatnonzero(error > 1)
      found = scores.failures(
        state=self.state[wrong],
        element=self.pair[wrong],
        error=error[wrong],
        **self._evidence(name, wrong),
      )
      result[f'contact.{name}'] = scores.Score(worst, found)
    return result

  def _evidence(self, name: str, wrong: np.ndarray) -> dict[str, np.ndarray]:
    """Returns the two numbers that differ most in each of some pairs."""
    if name == 'count' or not len(wrong):
      return {
        'reference': self._ref_count[wrong],
        'value': self._their_count[wrong],
      }
    at, ours, theirs = (
      part[np.isin(self._matched[0], wrong)] for part in self._matched
    )
    sizes = _gaps(name, ours, theirs)
    order = np.lexsort((-sizes.max(axis=1), at))
    best = order[batch.places(at[order]) == 0]
    column = sizes[best].argmax(axis=1)
    return {
      'column': column,
      'reference': ours[best, _COLUMNS[name].start + column],
      'value': theirs[best, _COLUMNS[name].start + column],
    }


def without_convex(
  mjm: mujoco.MjModel, found: dict[str, scores.Score]
) -> dict[str, scores.Score]:
  """Leaves states unjudged where the convex collider's contacts differ."""
  result = {}
  for name in (f'contact.{part}' for part in ('count', *_GEOMETRY)):
    failures = found[name].failures
    geoms = np.divmod(failures['element'], max(mjm.ngeom, 1))
    states = failures['state'][collision.iterative(mjm, *geoms)]
    result[name] = found[name].without(
      np.isin(np.arange(len(found[name].worst)), states)
    )
  return result


def _nearest_tangent(
  mjm: mujoco.MjModel, ours: np.ndarray, theirs: np.ndarray
) -> np.ndarray:
  """Returns their first tangent, up to the symmetries of the friction cone."""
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
  return sizes if name in _GEOMETRY else sizes / (np.abs(one) + 1e-9)
