"""Compares each metric between engines, and reaches its verdict.

A gap is shown if its interval leaves out zero and it is larger than float32's
rounding. That alone makes a metric differ, unless the user has said how large a
gap does not matter. The default margin only says how narrow an interval around
zero has to be before it counts as a match.
"""

from collections.abc import Callable, Mapping
import math
from typing import NamedTuple

import numpy as np

from mujoco_parity.commands.policy import intervals
from mujoco_parity.commands.policy.episodes import Scores
from mujoco_parity.commands.policy.options import Options
from mujoco_parity.commands.policy.result import Metric
from mujoco_parity.commands.policy.result import Samples
from mujoco_parity.core import results
from mujoco_parity.judge.tolerance.allowances import EPSILON

# the default margins: of a rate; else of the mean, or of the standard deviation
_RATE_MARGIN, _OF_MEAN, _OF_DEVIATION = 0.05, 0.01, 0.1
# Rounding is this share of a metric's size, which a thousand float32 steps can
# add up to. Or else it is a multiple of what the shadow shows, since the
# backend rounds in other places than the shadow does.
_ROUNDING, _OF_SHADOW = 1e-4, 4
# A metric near zero, such as an error at rest, is the difference of larger
# numbers and has their rounding. A gap below this needs the user's own margin.
_LEAST_GAP = 100 * EPSILON
# the run may stop at a gap of so many times its interval's half width
_CLEAR = 2


class Engines(NamedTuple):
  """The scores of the same episodes on each engine."""

  reference: Scores
  backend: Scores
  shadow: Scores
  converged: Scores


class Rules:
  """Each metric's margin and rounding, and the confidence of its intervals."""

  def __init__(self, options: Options, scores: Engines, looks: int) -> None:
    """Takes, in `looks`, how often the run may compare its episodes so far."""
    self._options, self._scores = options, scores
    names = scores.reference.values
    self.tail = (1 - options.confidence) / (2 * len(names) * looks)

  def difference(
    self, name: str, first: Scores, second: Scores
  ) -> intervals.Difference:
    """Returns `second` minus `first`, in the episodes that neither lost."""
    sound = first.sound & second.sound
    return intervals.Difference.between(
      first.values[name][sound],
      second.values[name][sound],
      name in first.rates & second.rates,
      self.tail,
    )

  def _usual(self, name: str) -> np.ndarray:
    reference = self._scores.reference
    return reference.values[name][reference.sound]

  def is_rate(self, name: str) -> bool:
    return name in self._scores.reference.rates & self._scores.backend.rates

  def scale(self, name: str) -> float:
    usual = self._usual(name)
    size = max(abs(float(usual.mean())), float(usual.std()))
    if self.is_rate(name):
      return 1.0
    return size or float(np.abs(self._scores.backend.values[name]).mean())

  def default_margin(self, name: str) -> float:
    if self.is_rate(name):
      return _RATE_MARGIN
    usual = self._usual(name)
    return float(max(_OF_MEAN * abs(usual.mean()), _OF_DEVIATION * usual.std()))

  def margin(self, name: str) -> float:
    if not (given := self._options.margin(name)):
      return self.default_margin(name)
    mean = abs(float(self._usual(name).mean()))
    return given.size * (mean if given.relative else 1)

  def rounding(self, name: str) -> float:
    """Returns the largest gap that is put down to float32."""
    scores = self._scores
    shadow = self.difference(name, scores.reference, scores.shadow)
    size = max(_ROUNDING * self.scale(name), _OF_SHADOW * shadow.least)
    # where float32 moves a metric by much, the engines do differ for the policy
    return min(size, self.default_margin(name))

  def is_shown(self, name: str, gap: intervals.Difference) -> bool:
    return gap.least > 0 and abs(gap.mean) > self.rounding(name)

  def verdict(self, name: str, gap: intervals.Difference) -> str:
    by_margin = gap.verdict(self.margin(name))
    if self._options.margin(name):
      return by_margin
    if self.is_shown(name, gap) and abs(gap.mean) >= _LEAST_GAP:
      return results.DIFFERS
    return by_margin if by_margin == results.MATCH else results.INCONCLUSIVE

  def compare(
    self, is_detail: Callable[[str], bool], overflowed: bool
  ) -> dict[str, Metric]:
    """Returns each metric with its verdict."""
    return {
      name: self._metric(name, is_detail(name), overflowed)
      for name in self._scores.reference.values
    }

  def _metric(self, name: str, is_detail: bool, overflowed: bool) -> Metric:
    reference, backend, shadow, converged = self._scores
    gap, given = self.difference(name, reference, backend), self._options.margin
    verdict, needed = self.verdict(name, gap), None
    shown = self.is_shown(name, gap)
    if verdict == results.INCONCLUSIVE and (given(name) or not shown):
      differs_at = None if given(name) else self.rounding(name)
      needed = gap.needed(self.margin(name), differs_at)
    # What a backend computes after an overflow is not its physics. And the
    # episodes that were lost may have been the very ones that differ.
    some_lost = not (reference.sound & backend.sound).all()
    if overflowed or (some_lost and verdict != results.DIFFERS):
      verdict, needed = results.INCONCLUSIVE, None
    means = [_mean(values) for values in self.samples(name)]
    return Metric(
      reference=means[0],
      backend=means[1],
      shadow=means[2],
      converged=means[3],
      interval=gap.interval,
      shadow_interval=self.difference(name, reference, shadow).interval,
      converged_interval=self.difference(name, converged, reference).interval,
      backend_converged_interval=(
        self.difference(name, converged, backend).interval
      ),
      scale=self.scale(name),
      rounding=self.rounding(name),
      margin=self.margin(name),
      shown=shown,
      verdict=verdict,
      episodes_needed=needed,
      required=bool(given(name)) or not is_detail,
      is_rate=self.is_rate(name),
    )

  def samples(self, name: str) -> Samples:
    """Returns a metric's values, in the episodes that were not lost."""
    sound = self._scores.reference.sound & self._scores.backend.sound
    return Samples(
      *(each.values[name][sound & each.sound] for each in self._scores)
    )

  def is_settled(self, metrics: Mapping[str, Metric]) -> bool:
    """Whether more episodes would be unlikely to change the answer."""
    reference, backend = self._scores[:2]
    gaps = {name: self.difference(name, reference, backend) for name in metrics}
    differing = [n for n, m in metrics.items() if m.verdict == results.DIFFERS]
    if differing:
      return max(gaps[name].clarity for name in differing) >= _CLEAR
    # A default margin must not end a run that is about to show a gap.
    hints = any(
      gap.is_likely and abs(gap.mean) > max(metrics[name].rounding, _LEAST_GAP)
      for name, gap in gaps.items()
      if not self._options.margin(name)
    )
    return verdict_of(metrics) == results.MATCH and not hints


def _mean(values: np.ndarray) -> float:
  return float(values.mean()) if len(values) else math.nan


def verdict_of(metrics: Mapping[str, Metric]) -> str:
  if any(each.verdict == results.DIFFERS for each in metrics.values()):
    return results.DIFFERS
  required = [each for each in metrics.values() if each.required]
  if all(each.verdict == results.MATCH for each in required):
    return results.MATCH
  return results.INCONCLUSIVE


def _size(metric: Metric, gap: float) -> float:
  return abs(gap) / metric.scale if metric.scale and gap == gap else 0.0


def largest_gap(metrics: Mapping[str, Metric]) -> str:
  """Returns the metric with the largest gap, among those that show one."""

  def rank(name: str) -> tuple[bool, bool, bool, float]:
    each = metrics[name]
    size = _size(each, each.backend - each.reference)
    differs = each.verdict == results.DIFFERS
    return differs, each.shown, each.shown or each.required, size

  return max(metrics, key=rank)


def is_far(metric: Metric, interval: tuple[float, float]) -> bool:
  """Whether an interval of a metric is wholly beyond its margin."""
  reach = max(metric.margin, _LEAST_GAP)
  return interval[0] > reach or interval[1] < -reach


def unconverged(metrics: Mapping[str, Metric], leading: str) -> str | None:
  """Returns a metric in which MuJoCo is far from its converged solver.

  Args:
    metrics: all of them.
    leading: the one that the report begins with, which is preferred.
  """
  far = {
    name: _size(each, each.reference - each.converged)
    for name, each in metrics.items()
    if is_far(each, each.converged_interval)
  }
  if leading in far:
    return leading
  return max(far, key=far.__getitem__, default=None)
