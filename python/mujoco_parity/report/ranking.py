"""Groups findings by their cause, the one that matters most first."""

from collections.abc import Hashable, Sequence
import math

from mujoco_parity.core import fields
from mujoco_parity.core import results

_ORDER = fields.ALSO + fields.STAGES


def groups(findings: Sequence[results.Finding]) -> list[list[results.Finding]]:
  """Returns the findings of each cause; those that are accepted come last."""
  grouped: dict[Hashable, list[results.Finding]] = {}
  for index, finding in enumerate(sorted(findings, key=_rank)):
    # causes of one name, such as `algorithm`, differ in their remedy
    cause = finding.cause and (finding.cause.id, finding.cause.remedy)
    key = cause or index, finding.accepted is None
    grouped.setdefault(key, []).append(finding)
  # a cause acts in the first of its stages
  return [
    sorted(group, key=lambda finding: _ORDER.index(finding.stage))
    for group in grouped.values()
  ]


def _rank(finding: results.Finding) -> tuple[bool, bool, float, float]:
  # An effect is that of the whole step, so a small finding in many states has
  # the largest effect of a big one in a few of them. Its worst state does not.
  return (
    finding.accepted is not None,
    finding.stage not in fields.ALSO,  # these were asked for
    -_size(finding),
    -(finding.effect or 0),
  )


def _size(finding: results.Finding) -> float:
  """Returns the largest effect, or else the relative difference."""
  size = finding.largest_effect
  if size is None:
    scale = max(abs(finding.reference), abs(finding.value))
    size = abs(finding.value - finding.reference) / (scale or 1)
  return size if math.isfinite(size + finding.value) else math.inf
