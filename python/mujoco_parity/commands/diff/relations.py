"""Fits how the numbers of a deployed program follow from those of training.

Both are arrays with a row for each call of the network, and a column an entry.
NaN marks what is not known. A relation is named only if it leaves no more over
than rounding, or than what training itself draws at random.
"""

from collections.abc import Iterator, Mapping, Sequence
import dataclasses
import functools
import itertools
from typing import NamedTuple, Self

import numpy as np

PERMUTED, DELAY, SIGN, SCALE, OFFSET = (
  'permuted delay sign scale offset'.split()
)
CLIP, FRAME, FILTER, CONSTANT = 'clip frame filter constant'.split()

FEWEST_ROWS = 10
# A program's constants are often copied with three or four digits, so values
# within this share of their size are the same.
DIGITS, _LEAST = 1e-3, 2e-5
_LAGS = (0, 1, -1, 2, -2, *range(3, 13))
_MEANINGFUL = 0.3  # a relation must leave less than this share unexplained


def rms(values: np.ndarray) -> np.ndarray:
  """Returns the root mean square of each column's known rows; 0 for none."""
  return np.sqrt(mean(np.square(values)))


def mean(values: np.ndarray) -> np.ndarray:
  known = np.isfinite(values)
  return np.where(known, values, 0).sum(0) / np.maximum(known.sum(0), 1)


def deviation(values: np.ndarray) -> np.ndarray:
  return rms(values - mean(values))


def lagged(values: np.ndarray, lag: int) -> np.ndarray:
  """Returns for each row the one that came `lag` rows before it."""
  found = np.roll(values, lag, axis=0)
  found[slice(lag) if lag >= 0 else slice(lag, None)] = np.nan
  return found


def unsaturated(values: np.ndarray) -> np.ndarray:
  """Returns the values without those that sit at a bound, if others remain."""
  found = values.copy()
  for extreme in (np.fmax, np.fmin):
    bound = extreme.reduce(values, axis=0)
    at_bound = np.abs(values - bound) <= 1e-6 * np.abs(bound)
    found[at_bound] = np.nan
  return np.where(np.isfinite(found).sum(0) >= FEWEST_ROWS, found, values)


@dataclasses.dataclass(frozen=True, eq=False)
class Expected:
  """What training has in each entry, and how exactly.

  Attributes:
    versions: (versions, rows, entries), of which each is right.
    noise: how far single worlds of training are from those, from row to row.
    is_white: whether that noise is new in each row.
    slack: how far off an entry may be throughout, as by a bias or a goal.
    leeway: how far off a mixture of the versions may be.
    worlds: (versions, twins, rows, entries), whose means the versions are.
  """

  versions: np.ndarray
  noise: np.ndarray
  is_white: np.ndarray
  slack: np.ndarray
  leeway: np.ndarray
  worlds: np.ndarray

  @classmethod
  def of(cls, worlds: np.ndarray) -> Self:
    """Takes training's values, as (versions, twins, rows, entries)."""
    twins, size = worlds.shape[1], worlds.shape[-1]
    versions = worlds.mean(axis=1)
    # with a column for each world and entry
    apart = np.moveaxis(worlds - versions[:, None], 2, 0)
    apart = apart.reshape(len(apart), -1) * np.sqrt(twins / max(twins - 1, 1))

    def pooled(values: np.ndarray) -> np.ndarray:
      return rms(values.reshape(-1, size))

    noise = pooled(deviation(apart))
    is_white = pooled(rms(np.diff(apart, axis=0))) > 1.2 * noise
    slack = 5 * pooled(mean(apart))
    return cls(versions, noise, is_white, slack, np.zeros(size), worlds)

  @property
  def twins(self) -> int:
    return self.worlds.shape[1]

  def floor(self) -> np.ndarray:
    return DIGITS * rms(self.versions[0]) + _LEAST

  def tolerance(self, is_loose: bool) -> np.ndarray:
    """Loosely, the program may draw its own noise, and mix the versions."""
    white = 1.5 if is_loose else 1.5 / np.sqrt(self.twins)
    noise = self.noise * np.where(self.is_white, white, 3)
    return self.floor() + noise + is_loose * self.leeway


class Fit(NamedTuple):
  """How an entry follows from training's: scale * source[row - lag] + offset.

  Attributes:
    relations: the ways in which that is not the entry itself, the plainest
      first. If there are none, no relation fits.
    source: an entry of training; None if the formula does not hold.
    lag: in rows.
    scale: the factor.
    offset: what is added.
    detail: says more of a frame, a filter or a clip.
  """

  relations: tuple[str, ...] = ()
  source: int | None = None
  lag: int = 0
  scale: float = 1.0
  offset: float = 0.0
  detail: str = ''


class Turn(NamedTuple):
  """A rotation in each row by which a program may have got a vector wrong.

  Attributes:
    detail: what it means if it fits.
    matrices: (versions, rows, 3, 3).
    spin: (versions, rows, 3, 3), which gives the velocity that is added, after
      the rotation, by measuring at a point that is off by some vector.
  """

  detail: str
  matrices: np.ndarray
  spin: np.ndarray


class Fitter:
  """Finds the entries of a program that are not training's, and how not."""

  def __init__(
    self,
    deployed: np.ndarray,
    expected: Expected,
    judged: np.ndarray,
    vectors: Sequence[range] = (),
    turns: Sequence[Turn] = (),
  ) -> None:
    """Takes the entries to judge, and the runs of them that may be vectors."""
    self._y, self._expected, self._judged = deployed, expected, judged
    self._vectors, self._turns = vectors, turns
    self._free_y = unsaturated(deployed)
    self._free_x = [unsaturated(each) for each in expected.versions]
    self._floor = expected.floor()

  def nearest(self) -> np.ndarray:
    """Returns training's values, each entry in the version that fits best."""
    versions = self._expected.versions
    best = np.argmin([rms(self._y - each) for each in versions], axis=0)
    return np.take_along_axis(versions, best[None, None], axis=0)[0]

  def fits(self) -> dict[int, Fit]:
    """Returns a fit for each entry that differs."""
    left = [
      j for j in np.flatnonzero(self._judged).tolist() if not self._same(j)
    ]
    broken = [j for j in left if not self._is_finite(j)]
    found = dict.fromkeys(broken, Fit(detail='it is NaN or infinite'))
    left = [j for j in left if j not in found]
    differing = set(left)
    for is_loose in (False, True):
      if is_loose:
        differing -= {j for j in left if self._is_near(j)}
        left = [j for j in left if j in differing]
      frames = functools.partial(self._frames, differing=differing)
      for method in (self._single, frames, self._filters):
        found |= method(left, is_loose) if left else {}
        left = [j for j in left if j not in found]
    for j in left:
      is_still = deviation(self._y[:, j]) <= _LEAST
      value = float(mean(self._y[:, j]))
      found[j] = Fit((CONSTANT,), offset=value) if is_still else Fit()
    found |= self._displaced(found)
    return {j: fit for j, fit in sorted(found.items()) if fit != Fit(source=j)}

  def _residuals(self, j: int) -> Iterator[np.ndarray]:
    slack = self._expected.slack[j]
    for version in self._expected.versions:
      gap = self._y[:, j] - version[:, j]
      yield gap - np.clip(mean(gap), -slack, slack)

  def _is_finite(self, j: int) -> bool:
    known = np.isfinite(self._expected.versions[0][:, j])
    return not np.isinf(self._y[known, j]).any()

  def _same(self, j: int) -> bool:
    floor = self._floor[j]
    if not self._is_finite(j):
      return False
    if any(rms(gap) <= floor for gap in self._residuals(j)):
      return True
    if self._expected.noise[j] > 10 * floor:
      # training may draw a delay, and some of its worlds then have the same
      gaps = np.abs(self._expected.worlds[..., j] - self._y[:, j]).min((0, 1))
      if np.mean(gaps[np.isfinite(gaps)] <= floor / 10) > 0.8:
        return True
    if self._expected.slack[j] < 100 * floor or self._expected.is_white[j]:
      return False
    # a goal may jump now and then, on either side
    for version in self._expected.versions:
      moves = np.diff(version[:, j])
      gaps = np.abs(np.diff(self._y[:, j]) - moves)
      known = np.isfinite(gaps)
      if known.any() and np.quantile(
        gaps[known], 0.7
      ) <= _LEAST + 0.01 * np.median(np.abs(moves[known])):
        return True
    return False

  def _is_near(self, j: int) -> bool:
    tolerance = self._expected.tolerance(True)[j]
    gaps = self._residuals(j)
    return any(rms(gap) <= tolerance for gap in gaps)

  def _single(self, entries: list[int], is_loose: bool) -> dict[int, Fit]:
    """Tries every entry of training, at every lag, as the source of each."""
    y, tolerance = self._free_y[:, entries], self._expected.tolerance(is_loose)
    options: dict[int, list[Fit]] = {j: [] for j in entries}
    # a loose fit must do much better than the entry itself
    gaps = [rms(self._y - each)[entries] for each in self._expected.versions]
    before = np.min(gaps, axis=0) if is_loose else np.inf
    for version, lag in itertools.product(range(len(self._free_x)), _LAGS):
      x = lagged(self._free_x[version], lag)
      scale, left, spread = _regressions(x, y)
      fitting = left <= np.abs(scale) * tolerance[:, None] + _LEAST
      fitting &= left <= _MEANINGFUL * np.minimum(spread, before)
      fitting &= self._judged[:, None] & (spread > _LEAST)
      for i, column in np.argwhere(fitting).tolist():
        j = entries[column]
        options[j].append(self._plainest(j, i, lag, version, is_loose))
    return _chosen({j: each for j, each in options.items() if each})

  def _plainest(
    self, j: int, i: int, lag: int, version: int, is_loose: bool
  ) -> Fit:
    """Returns a line that fits, with no factor or offset that is not needed."""
    expected = self._expected
    x, y = lagged(self._free_x[version][:, i], lag), self._free_y[:, j]
    known = np.isfinite(x) & np.isfinite(y)
    x, y = x[known], y[known]
    best = float(np.polyfit(x, y, 1)[0])
    left = float(np.var(y - best * x))
    # noise lets a fit with more freedom do a little better by chance
    blur = expected.noise[i] ** 2 / expected.twins
    spare = left * 30 / len(x) + 2 * best**2 * blur**2 / np.var(x)
    allowed = np.sqrt(left + spare) + abs(best) * self._floor[i]
    if is_loose or not (expected.is_white[i] or expected.noise[i] < _LEAST):
      allowed = max(allowed, abs(best) * expected.tolerance(is_loose)[i])
    for scale, shifts in itertools.product((1.0, -1.0, best), (False, True)):
      gap = y - scale * x
      slack = abs(scale) * expected.slack[i]
      offset = float(gap.mean()) if shifts else 0.0
      gap -= gap.mean() if shifts else np.clip(gap.mean(), -slack, slack)
      if rms(gap) <= allowed:
        break
    relations = [
      name
      for name, holds in (
        (PERMUTED, i != j),
        (DELAY, lag),
        (SIGN, scale < 0),
        (SCALE, abs(scale) != 1),
        # any of those moves the default pose that is subtracted, too
        (OFFSET, offset and i == j and scale == 1),
      )
      if holds
    ]
    fit = Fit(tuple(relations), i, lag, scale, offset)
    if relations in ([], [DELAY]) and (
      clip := self._clip(j, version, fit, allowed)
    ):
      return fit._replace(relations=(*relations, CLIP), detail=clip)
    return fit

  def _clip(self, j: int, version: int, fit: Fit, allowed: float) -> str:
    """Says how two entries that agree between their bounds differ beyond."""
    x, y = (
      lagged(self._expected.versions[version][:, j], fit.lag),
      self._y[:, j],
    )
    known = np.isfinite(x) & ~np.isnan(y)
    x, y = x[known], y[known]
    limit = 4 * allowed + self._expected.slack[j]
    if np.abs(y - x).max() <= limit:
      return ''
    row = np.abs(y - x).argmax()
    if x[row] in (x.min(), x.max()) and abs(y[row] - x.mean()) > abs(
      x[row] - x.mean()
    ):
      return f'training clips it at {x[row]:.4g}, and it reaches {y[row]:.4g}'
    return f'it is clipped at {y[row]:.4g} where training has {x[row]:.4g}'

  def _frames(
    self, entries: list[int], is_loose: bool, differing: set[int]
  ) -> dict[int, Fit]:
    """A frame takes in the entries of its vector that fitted by themselves."""
    found: dict[int, Fit] = {}
    for size, vector in itertools.product((3, 2), self._vectors):
      for start in range(vector.start, vector.stop - size + 1):
        window = list(range(start, start + size))
        wrong = [j for j in window if j in differing and j not in found]
        if len(wrong) < 2 or set(wrong).isdisjoint(entries):
          continue
        if detail := self._frame(window, is_loose):
          found |= dict.fromkeys(wrong, Fit((FRAME,), detail=detail))
    return found

  def _frame(self, window: list[int], is_loose: bool) -> str:
    """Says by which rotation a vector of training becomes the program's."""
    expected, size = self._expected, len(window)
    known = np.isfinite(expected.versions[0][:, window] + self._y[:, window])
    known = known.all(axis=1)
    if known.sum() < FEWEST_ROWS:
      return ''
    y, versions = (
      self._y[known][:, window],
      expected.versions[:, known][..., window],
    )
    before = min(rms(np.ravel(y - x)) for x in versions)
    tolerance = expected.tolerance(is_loose)[window].max()
    tolerance = min(tolerance, _MEANINGFUL * before)
    axes = [list(each) for each in itertools.combinations(range(3), size)]
    for moves, turn, chosen, version in itertools.product(
      (False, True), self._turns, axes, range(len(versions))
    ):
      matrices = turn.matrices[version, known][:, chosen][..., chosen]
      turned = np.einsum('tij,tj->ti', matrices, versions[version])
      terms = turned[..., None]
      if moves:
        terms = np.concatenate(
          [terms, turn.spin[version, known][:, chosen]], -1
        )
      terms = terms.reshape(y.size, -1)
      factors = np.linalg.lstsq(terms, y.ravel())[0]
      left = rms(y.ravel() - terms @ factors)
      if factors[0] > DIGITS and left <= tolerance * min(factors[0], 1):
        scaled = (
          f', times {factors[0]:.4g}' if abs(factors[0] - 1) > 0.05 else ''
        )
        point = (
          ', and measured at another point' if moves and turn.detail else ''
        )
        return (
          (turn.detail or 'it is measured at another point') + point + scaled
        )
    for x in versions:  # a sensor that is mounted otherwise
      u, _, vt = np.linalg.svd(y.T @ x)
      if rms(np.ravel(y - x @ (u @ vt).T)) <= tolerance:
        return 'it is in a frame that is turned by a fixed rotation'
    return ''

  def _filters(self, entries: list[int], is_loose: bool) -> dict[int, Fit]:
    """Tries a first-order filter that one side has and the other lacks."""
    found, tolerance = {}, self._expected.tolerance(False)
    for j, version in itertools.product(entries, self._expected.versions):
      x, y = version[:, j], self._y[:, j]
      for smooth, raw, who in ((y, x, 'it is'), (x, y, "only training's is")):
        change, pull = (each - lagged(smooth, 1) for each in (smooth, raw))
        known = np.isfinite(change + pull)
        if known.sum() >= FEWEST_ROWS and rms(pull[known]) and not is_loose:
          share = change[known] @ pull[known] / (pull[known] @ pull[known])
          left = rms(change - share * pull)
          if 0 < share < 1 and left <= min(
            tolerance[j], _MEANINGFUL * rms(y - x)
          ):
            detail = (
              f'{who} smoothed, with a weight of {share:.3g} on the new value'
            )
            found[j] = Fit((FILTER,), detail=detail)
    return found

  def _displaced(self, found: Mapping[int, Fit]) -> dict[int, Fit]:
    """Returns the commands and clocks that have traded places with others."""
    sources = {
      fit.source for fit in found.values() if PERMUTED in fit.relations
    }
    inputs = np.flatnonzero(~self._judged).tolist()
    moved = self._single(inputs, False) if inputs and found else {}
    moved = {j: fit for j, fit in moved.items() if fit.source in found}
    sources |= {fit.source for fit in moved.values()}
    return moved | {
      j: Fit((PERMUTED,))
      for j, fit in found.items()
      if j in sources and fit.relations in ((), (CONSTANT,))
    }


def _regressions(
  x: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
  """Fits a line from each column of x to each of y.

  Returns:
    With a row for each column of x: the slope, the root mean square that is
    left, and the deviation of y, over the rows that both have.
  """
  has_x, has_y = np.isfinite(x).astype(float), np.isfinite(y).astype(float)
  x, y = (np.where(np.isfinite(each), each - mean(each), 0) for each in (x, y))
  counts = has_x.T @ has_y
  n = np.maximum(counts, 1)
  mean_x, mean_y = x.T @ has_y / n, has_x.T @ y / n
  xx, yy = (x**2).T @ has_y / n - mean_x**2, has_x.T @ y**2 / n - mean_y**2
  xy = x.T @ y / n - mean_x * mean_y
  usable = (counts >= FEWEST_ROWS) & (xx > _LEAST**2)
  slope = xy / np.where(usable, xx, np.inf)
  left = np.where(usable, np.sqrt(np.maximum(yy - slope * xy, 0)), np.inf)
  return slope, left, np.sqrt(np.maximum(yy, 0))


def _chosen(options: Mapping[int, Sequence[Fit]]) -> dict[int, Fit]:
  """Returns the plainest fit of each entry.

  In a history, an older entry is both another entry and the same one delayed.
  It is a permutation only if the entries take each other's places in a cycle.
  """

  def plainest(j: int, prefers_delay: bool) -> Fit:
    return min(
      options[j],
      key=lambda fit: (
        len(fit.relations),
        (fit.source != j) if prefers_delay else bool(fit.lag),
        bool(fit.offset),
        abs(fit.lag),
        fit.source not in options,
      ),
    )

  undelayed = {j: plainest(j, False) for j in options}

  def is_in_cycle(start: int) -> bool:
    j: int | None = start
    for _ in undelayed:
      if j not in undelayed or undelayed[j].lag:
        return False
      if (j := undelayed[j].source) == start:
        return True
    return False

  return {
    j: undelayed[j] if is_in_cycle(j) else plainest(j, True) for j in options
  }
