"""Compares the metrics of two engines' episodes."""

import math

import numpy as np

from mujoco_parity.commands.policy import intervals
from mujoco_parity.commands.policy.episodes import Episodes
from mujoco_parity.commands.policy.options import Options
from mujoco_parity.commands.policy.result import Metric
from mujoco_parity.commands.policy.result import Samples
from mujoco_parity.core import results


def tail(options: Options, reference: Episodes) -> float:
  """Returns the chance of error that one side of one interval may have."""
  return (1 - options.confidence) / (2 * len(reference.values))


def difference(
  options: Options, name: str, reference: Episodes, other: Episodes
) -> intervals.Difference:
  """Returns a metric's difference, in the episodes that were not lost."""
  return intervals.Difference.between(
    reference.values[name][other.sound],
    other.values[name][other.sound],
    name in reference.rates & other.rates,
    tail(options, reference),
  )


def compare(
  options: Options, reference: Episodes, backend: Episodes, shadow: Episodes
) -> dict[str, Metric]:
  """Returns each metric with its verdict."""
  return {
    name: _metric(options, name, reference, backend, shadow)
    for name in reference.values
  }


def samples(
  name: str, reference: Episodes, backend: Episodes, shadow: Episodes
) -> Samples:
  """Returns a metric's values, in the episodes that were not lost."""
  return Samples(
    reference.values[name][backend.sound],
    backend.values[name][backend.sound],
    shadow.values[name][shadow.sound],
  )


def _metric(
  options: Options,
  name: str,
  reference: Episodes,
  backend: Episodes,
  shadow: Episodes,
) -> Metric:
  given, is_rate = options.margin(name), name in reference.rates & backend.rates
  margin = intervals.margin(given, reference.values[name], is_rate)
  found = difference(options, name, reference, backend)
  verdict, needed = found.verdict(margin), None
  if verdict == results.INCONCLUSIVE:
    needed = found.needed(margin)
  if verdict == results.DIFFERS and not given and intervals.is_rounding(found):
    verdict = results.INCONCLUSIVE
  # what a backend computes after an overflow is not its physics, and episodes
  # that were lost may have been the very ones that differ
  if backend.overflow or not backend.sound.all():
    verdict, needed = results.INCONCLUSIVE, None
  values = samples(name, reference, backend, shadow)
  return Metric(
    reference=_mean(values.reference),
    backend=_mean(values.backend),
    shadow=_mean(values.shadow),
    interval=found.interval,
    shadow_interval=difference(options, name, reference, shadow).interval,
    margin=margin,
    verdict=verdict,
    episodes_needed=needed,
  )


def _mean(values: np.ndarray) -> float:
  return float(values.mean()) if len(values) else math.nan
