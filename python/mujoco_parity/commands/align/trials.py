"""Weighs the findings under one change against those under another."""

from collections.abc import Iterable, Sequence
import math
from typing import NamedTuple, TypeAlias

from mujoco_parity.commands.search import Search
from mujoco_parity.core import results
from mujoco_parity.core.change import Change
from mujoco_parity.core.states import States


class Draw(NamedTuple):
  """The states that `check` chooses with these flags."""

  seed: int
  steps: int | None


# How bad each family of findings is: 1, and 1 more for each factor of ten in
# its effect and in the number of its states.
Weights: TypeAlias = dict[results.Signature, float]

# These stand in the way of a match too: a backend that refuses the model, and
# a check that is inconclusive.
NOT_RUN = results.Signature('not run', '', 0, True)
NO_VERDICT = results.Signature('no verdict', '', 0, True)

_NOT_RUN_WEIGHT = 1e6  # worse than any findings
_NAN_WEIGHT = 20.0
_LEAST_EFFECT = 1e-6
_MOST_RERUN = 200  # states of one finding


def unaccepted(found: Iterable[results.Result]) -> list[results.Finding]:
  return [f for each in found for f in each.findings if f.accepted is None]


def weights(found: Sequence[results.Result]) -> Weights:
  """Returns the worst of each problem in some results."""
  worst = _of_findings(found)
  for result in found:
    if result.reason and not result.stages:
      worst[NOT_RUN] = _NOT_RUN_WEIGHT
    elif result.reason:
      worst[NO_VERDICT] = 1.0
  return worst


def _of_findings(found: Sequence[results.Result]) -> Weights:
  worst: Weights = {}
  for finding in unaccepted(found):
    effect, key = finding.largest_effect, finding.signature.family
    size = finding.error if effect is None else effect / _LEAST_EFFECT
    weight = _NAN_WEIGHT
    if finding.signature.finite and math.isfinite(size):
      weight = min(1 + math.log10(max(size, 1)), _NAN_WEIGHT)
    weight += math.log10(max(finding.failing_states, 1))
    worst[key] = max(worst.get(key, 0), weight)
  return worst


def _failing_states(finding: results.Finding) -> States | None:
  if finding.where.judged is None:
    return None
  return finding.where.judged.take(finding.where.failing).spaced(_MOST_RERUN)


class Trials:
  """Compares changes on the same states.

  Attributes:
    search: makes the checks.
    draws: the states on which changes are compared. The first are the user's.
  """

  def __init__(self, search: Search) -> None:
    self.search, self._request = search, search.base.request
    self.draws = [Draw(self._request.seed, self._request.steps)]

  def check(self, change: Change, draw: Draw) -> results.Result:
    return self.search.check(change, **draw._asdict())

  def checks(self, change: Change) -> list[results.Result]:
    return [self.check(change, draw) for draw in self.draws]

  def explained(self, change: Change, draw: Draw) -> results.Result:
    """Returns the result of `check`, with the causes of its findings."""
    result = self.check(change, draw)
    if not result.findings:
      return result
    return self.search.check(change, explain=True, **draw._asdict())

  def where_fails(self, change: Change, other: Change) -> Weights:
    """Returns the problems of `change` in the states in which `other` fails.

    A change alters the run that makes the states, so a rare finding can come
    or go by luck. In the same states it cannot.

    Args:
      change: under which to check.
      other: whose failing states are checked.
    """
    failing = filter(None, map(_failing_states, unaccepted(self.checks(other))))
    # the user's own states, and a task's, are the same under any change
    is_fixed = self._request.states is not None or self.search.task
    if is_fixed or not (groups := list(failing)):
      return {}
    result = self.search.check(
      change,
      (other, tuple(self.draws)),
      steps=None,
      states=dict(States.join(groups).parts),
      ctrl=None,
      policy=None,
      levels=(min(max(self._request.levels), 2),),
      also=(),
    )
    # among hard states alone, many may be undecided
    return _of_findings([result]) if result.stages else weights([result])

  def _beside(self, change: Change, other: Change) -> Weights:
    """Returns the problems, also where `other` and the user's model fail."""
    worst = weights(self.checks(change))
    for rival in () if NOT_RUN in worst else (other, Change()):
      for key, weight in self.where_fails(change, rival).items():
        if key != NOT_RUN:  # it may be unstable in states that it never reaches
          worst[key] = max(worst.get(key, 0), weight)
    return worst

  def gain(self, old: Change, new: Change) -> float:
    """Returns how much better `new` is; 1 or more counts as better."""
    before, after = self._beside(old, new), self._beside(new, old)
    # a finding that can no longer be judged has not gone away
    if NO_VERDICT in after and not before.keys() & {NO_VERDICT, NOT_RUN}:
      return -math.inf
    return sum(before.values()) - sum(after.values())

  def mends(self, old: Change, new: Change) -> bool:
    """Whether some problem falls tenfold or goes, whatever others come."""
    wanted, before = weights(self.checks(old)), self.where_fails(old, old)
    # the failing states alone are quicker, where they show every problem
    if wanted.keys() <= before.keys():
      after = self.where_fails(new, old)
    else:
      before, after = wanted, self._beside(new, old)
    return NOT_RUN not in after and any(
      after.get(key, 0) <= weight - 1 for key, weight in before.items()
    )
