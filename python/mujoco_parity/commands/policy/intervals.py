"""Confidence intervals of paired differences, and the verdicts that follow.

With n differences of mean m and standard deviation s, an interval is

    m ± (t s / sqrt(n) + p R)

t is Student's quantile. That term knows only the episodes that were seen, so
the second allows for a kind that was not: p = 1 - a^(1/n) is the largest chance
that n episodes miss with probability a, and R is how far off such an episode
might be. Each side of each metric's interval errs with probability a, which is
the whole error rate shared out evenly (Bonferroni).
"""

import dataclasses
import math

import numpy as np

from mujoco_parity.commands.policy.options import Margin
from mujoco_parity.core import results
from mujoco_parity.judge.tolerance.allowances import EPSILON

# fewer say nothing of how the differences are spread
FEWEST_EPISODES = 8
# the default margins: of a rate; else of the mean, or of the standard deviation
RATE_MARGIN, OF_MEAN, OF_DEVIATION = 0.05, 0.01, 0.1
# A metric near zero, such as an error at rest, gets a default margin that
# float32 cannot meet. A difference below this needs the user's own margin.
_ROUNDING = 100 * EPSILON
_MOST_EPISODES = 10**8
# of the first term, so that about four in five runs of that size decide
_SPARE = 1.5


def student(tail: float, freedom: int) -> float:
  """Returns the value that Student's t exceeds with probability `tail`."""
  # with t = sqrt(freedom) / tan(angle), the density is sin(angle)^(freedom - 1)
  least = max(math.pi / 2 - 10 / math.sqrt(freedom), 0)
  edges = np.linspace(least, math.pi / 2, 20_001)
  mass = np.cumsum(np.sin((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))
  angle = np.interp(2 * tail * mass[-1], np.append(0, mass), edges)
  return math.sqrt(freedom) / math.tan(angle)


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
    elif np.mean(each == 0) >= 0.5:
      # Two engines round no measurement alike, so this metric counts events,
      # and a single one may change it by its whole size; by 1 if none was seen.
      reach = max(reach, float(np.abs([first, second]).max())) or 1.0
    return cls(
      float(each.mean()), float(each.std(ddof=1)), reach, len(each), tail
    )

  def radius(self, count: int, spare: float = 1.0) -> float:
    """Returns half the width of the interval, for so many episodes."""
    if count < 2:
      return math.inf
    seen = student(self.tail, count - 1) * self.deviation / math.sqrt(count)
    return spare * seen + (1 - self.tail ** (1 / count)) * self.reach

  @property
  def interval(self) -> tuple[float, float]:
    radius = self.radius(self.count)
    return self.mean - radius, self.mean + radius

  def verdict(self, margin: float) -> str:
    """Returns whether the interval is within ±margin, outside, or neither."""
    low, high = self.interval
    if self.count >= FEWEST_EPISODES:
      if -margin <= low and high <= margin:
        return results.MATCH
      if low > margin or high < -margin:
        return results.DIFFERS
    return results.INCONCLUSIVE

  def needed(self, margin: float) -> int | None:
    """Estimates how many episodes would decide; None if no number would."""
    if self.count < 2:
      return FEWEST_EPISODES
    low, high = self.interval
    # until the mean is shown not to be 0, it may be nothing but chance
    room = margin if low <= 0 <= high else abs(abs(self.mean) - margin)
    count = max(math.ceil(1.25 * self.count), FEWEST_EPISODES)
    while self.radius(count, _SPARE) > room:
      if (count := math.ceil(1.05 * count)) > _MOST_EPISODES:
        return None
    step = 10 ** max(len(str(count)) - 2, 0)
    return -(-count // step) * step


def margin(given: Margin | None, reference: np.ndarray, is_rate: bool) -> float:
  """Returns a metric's margin in its own units."""
  mean = abs(float(reference.mean()))
  if given:
    return given.size * (mean if given.relative else 1)
  if is_rate:
    return RATE_MARGIN
  return max(OF_MEAN * mean, OF_DEVIATION * float(reference.std()))


def is_rounding(difference: Difference) -> bool:
  """Whether a difference is too small to hold against a default margin."""
  return abs(difference.mean) < _ROUNDING
