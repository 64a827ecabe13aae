"""What a test says of the two engines in one state, and in several."""

import collections
from collections.abc import Sequence
import enum
import math
import operator
from typing import NamedTuple

from mujoco_parity.core import results

# An engine is right if it is this share of the engines' difference from the
# truth, or nearer. The other is then at least four times as far.
NEAR = 0.2


class Outcome(enum.Enum):
  """Who is wrong in one state. The value fits "In 3 of 8 states, ..."."""

  BACKEND = 'only the backend is wrong'
  REFERENCE = 'only MuJoCo is wrong'
  BOTH = 'both are off'
  NEITHER = 'both are valid'
  UNKNOWN = 'no test tells'

  @classmethod
  def of(cls, reference_is_right: bool, backend_is_right: bool) -> 'Outcome':
    if reference_is_right:
      return cls.NEITHER if backend_is_right else cls.BACKEND
    return cls.REFERENCE if backend_is_right else cls.BOTH


def _is_far_less(miss: float, other: float) -> bool:
  return miss < NEAR * (miss + other)


class Vote(NamedTuple):
  """What one state shows.

  Attributes:
    outcome: who is wrong.
    evidence: sentences that say how.
    misses: how far MuJoCo and the backend are from the truth, in tolerances, or
      0 if within them. Without these, to be wrong alone outweighs all else.
  """

  outcome: Outcome
  evidence: str
  misses: tuple[float, float] | None = None

  def miss(self, blaming: Outcome) -> float:
    """Returns the miss of the engine that an outcome blames, if it is its own.

    What both get wrong about alike is no part of their difference.

    Args:
      blaming: `BACKEND` or `REFERENCE`.
    """
    if self.misses is None:
      return math.inf if self.outcome == blaming else 0.0
    own = self.misses[blaming == Outcome.BACKEND]
    return own if _is_far_less(min(self.misses), own) else 0.0

  @property
  def is_clear(self) -> bool:
    return self.outcome == Outcome.NEITHER or any(map(self.miss, _BLAMED))


class Ruling(NamedTuple):
  """A finding's `wrong` and `wrong_evidence`."""

  wrong: str | None
  evidence: str


_BLAMED = {
  Outcome.BACKEND: results.BACKEND,
  Outcome.REFERENCE: results.REFERENCE,
}


def blamed(votes: Sequence[Vote]) -> Outcome | None:
  """Returns the outcome that blames an engine, if the states agree on one.

  That engine alone must be wrong in some state, at most half of the states may
  be unclear, and its own misses must add up to four times the other's.
  """
  if 2 * sum(vote.is_clear for vote in votes) < len(votes):
    return None
  sums = {each: sum(vote.miss(each) for vote in votes) for each in _BLAMED}
  other, worse = sorted(sums, key=sums.__getitem__)
  is_alone = any(vote.outcome == worse for vote in votes)
  return worse if is_alone and _is_far_less(sums[other], sums[worse]) else None


def counted(votes: Sequence[Vote]) -> Ruling:
  """Returns the ruling on some states, which come with the worst first."""
  counts = collections.Counter(vote.outcome for vote in votes)
  wrong = None
  if outcome := blamed(votes):
    wrong = _BLAMED[outcome]
  elif counts.keys() <= {Outcome.NEITHER, Outcome.UNKNOWN}:
    is_clear = counts[Outcome.UNKNOWN] <= counts[Outcome.NEITHER]
    wrong = results.NEITHER if is_clear else None
  # the clearest state against each engine, the blamed one first
  shown = [
    max(votes, key=operator.methodcaller('miss', each))
    for each in sorted(_BLAMED, key=lambda each: each != outcome)
    if any(vote.miss(each) for vote in votes)
  ]
  if not shown:
    shown = [min(votes, key=lambda vote: list(Outcome).index(vote.outcome))]
  texts = [vote.evidence for vote in shown]
  if shown[0].outcome == Outcome.BOTH:
    texts.insert(0, 'Both are off.')
  if len(counts) > 1:
    parts = [f'in {counts[o]} {o.value}' for o in Outcome if counts[o]]
    texts.append(f'Of {len(votes)} states tried, {", ".join(parts)}.')
  elif len(votes) > 1 and Outcome.UNKNOWN not in counts:
    texts.append(f'That goes for all {len(votes)} states that were tried.')
  return Ruling(wrong, ' '.join(texts))
