"""Confidence intervals of paired differences, and the verdicts that follow.

With n differences of mean m and standard deviation s, an interval is

    m ± (t s / sqrt(n) + p R)

t is Student's quantile. That term knows only the episodes that were seen, so
the second allows for a kind that was not: p = 1 - a^(1/n) is the largest chance
that n episodes miss with probability a, and R is how far off such an episode
might be. Each side of each metric's interval errs with probability a, which is
the whole error rate shared evenly among all sides, metrics and looks at the
results (Bonferroni). So it is safe to stop at any of those looks.
"""

import dataclasses
import functools
import math

import numpy as np

from mujoco_parity.core import results

# fewer say nothing of how the differences are spread
FEWEST_EPISODES = 8
_DIGITS = 1e-6  # of a value: a few steps of a float32
_MOST_EPISODES = 10**8
# standard errors, so that about four in five runs of that size decide
_SPARE = 1.3


@functools.lru_cache(256)
def student(tail: float, freedom: int) -> float:
  """Returns the value that Student's t exceeds with probability `tail`."""
  # with t = sqrt(freedom) / tan(angle), the density is sin(angle)^(freedom - 1)
  least = max(math.pi / 2 - 10 / math.sqrt(freedom), 0)
  edges = np.linspace(least, math.pi / 2, 20_001)
  mass = np.cumsum(np.sin((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))
  angle = np.interp(2 * tail * mass[-1], np.append(0, mass), edges)
  return math.sqrt(freedom) / math.tan(angle)


def _counts_events(values: np.ndarray, differences: np.ndarray) -> bool:
  """Whether most episodes tie, and not just since a float32 has few digits."""
  others = np.abs(differences[differences != 0])
  is_rounded = len(others) and others.max() < _DIGITS * np.abs(values).max()
  return len(others) <= len(values) / 2 and not is_rounded


@dataclasses.dataclass(frozen=True)
class Difference:
  """The mean of paired differences, and what its interval depends on."""

  mean: float
  deviation: float
  reach: float  # R above
  count: int
  tail: float  # a above

  @classmethod
  def between(
    cls, first: np.ndarray, second: np.ndarray, is_rate: bool, tail: float
  ) -> 'Difference':
    """Returns `second` minus `first`, which have a value an episode."""
    each = second - first
    if len(each) < 2:
      mean = float(each[0]) if len(each) else math.nan
      return cls(mean, math.inf, math.inf, len(each), tail)
    reach = float(np.abs(each - each.mean()).max())
    if is_rate:
      reach = 1.0
    elif _counts_events(first, each):
      # a single event may change it by its whole size; by 1 if none was seen
      reach = max(reach, float(np.abs([first, second]).max())) or 1.0
    return cls(
      float(each.mean()), float(each.std(ddof=1)), reach, len(each), tail
    )

  def radius(self, count: int, spare: float = 0.0) -> float:
    """Returns half the width of the interval, for so many episodes."""
    if count < 2:
      return math.inf
    standard_errors = student(self.tail, count - 1) + spare
    seen = standard_errors * self.deviation / math.sqrt(count)
    return seen + (1 - self.tail ** (1 / count)) * self.reach

  @property
  def interval(self) -> tuple[float, float]:
    radius = self.radius(self.count)
    return self.mean - radius, self.mean + radius

  @property
  def least(self) -> float:
    """How far from zero the mean is shown to be; 0 if it may be zero."""
    if self.count < FEWEST_EPISODES:
      return 0.0
    return max(abs(self.mean) - self.radius(self.count), 0.0)

  @property
  def clarity(self) -> float:
    """The mean in units of the interval's half width."""
    return abs(self.mean) / max(self.radius(self.count), 1e-300)

  def verdict(self, margin: float) -> str:
    """Returns whether the interval is within ±margin, outside, or neither."""
    low, high = self.interval
    if self.count >= FEWEST_EPISODES:
      if -margin <= low and high <= margin:
        return results.MATCH
      if low > margin or high < -margin:
        return results.DIFFERS
    return results.INCONCLUSIVE

  @property
  def is_likely(self) -> bool:
    """Whether the mean is two standard errors from zero: a mere hint."""
    return abs(self.mean) * math.sqrt(self.count) > 2 * self.deviation

  def needed(
    self, margin: float, differs_at: float | None = None
  ) -> int | None:
    """Estimates how many episodes would decide; None if no number would.

    Args:
      margin: within which the interval matches.
      differs_at: beyond which it differs, if that is not the margin.
    """
    if self.count < 2:
      return FEWEST_EPISODES
    low, high = self.interval
    # until the mean is shown not to be 0, it may be nothing but chance
    room = margin if low <= 0 <= high else abs(abs(self.mean) - margin)
    if self.is_likely:
      beyond = margin if differs_at is None else differs_at
      room = max(room, abs(self.mean) - beyond)
    count = max(math.ceil(1.25 * self.count), FEWEST_EPISODES)
    while self.radius(count, _SPARE) > room:
      if (count := math.ceil(1.05 * count)) > _MOST_EPISODES:
        return None
    step = 10 ** max(len(str(count)) - 2, 0)
    return -(-count // step) * step


def ratio_interval(
  part: np.ndarray, whole: np.ndarray, tail: float
) -> tuple[float, float]:
  """Returns Fieller's interval for the ratio of two paired means.

  It holds each ratio r for which `part - r whole` may have a mean of zero.

  Args:
    part: a value an episode.
    whole: likewise. Unless its mean is shown not to be 0, any ratio may hold.
    tail: the chance of error on each side.
  """
  if (count := len(part)) < 2:
    return -math.inf, math.inf
  means = np.array([part.mean(), whole.mean()])
  doubt = student(tail, count - 1) ** 2 / count * np.cov(part, whole)
  (c, b), (_, a) = np.outer(means, means) - doubt
  if a <= 0:
    return -math.inf, math.inf
  root = math.sqrt(max(b * b - a * c, 0))
  return float((b - root) / a), float((b + root) / a)
