"""What a test says of the two engines in one state, and in several."""

import collections
from collections.abc import Sequence
import enum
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


class Vote(NamedTuple):
  outcome: Outcome
  evidence: str


class Ruling(NamedTuple):
  """A finding's `wrong` and `wrong_evidence`."""

  wrong: str | None
  evidence: str


_BLAMED = {
  Outcome.BACKEND: results.BACKEND,
  Outcome.REFERENCE: results.REFERENCE,
}


def counted(votes: Sequence[Vote]) -> Ruling:
  """Returns the ruling on some states, which come with the worst first.

  An engine is blamed if it alone is wrong in some states, the other is never
  wrong alone, and at most half of the states are unclear.
  """
  counts = collections.Counter(vote.outcome for vote in votes)
  unclear = counts[Outcome.BOTH] + counts[Outcome.UNKNOWN]
  alone = [each for each in _BLAMED if counts[each]]
  wrong, shown = None, [each for each in Outcome if counts[each]]
  if 2 * unclear <= len(votes):
    if len(alone) == 1:
      wrong, shown = _BLAMED[alone[0]], alone
    elif not (alone or counts[Outcome.BOTH]):
      wrong = results.NEITHER
  shown = alone if len(alone) > 1 else shown[:1]
  texts = [next(v.evidence for v in votes if v.outcome == o) for o in shown]
  if shown == [Outcome.BOTH]:
    texts.insert(0, 'Both are off.')
  if len(counts) > 1:
    parts = [f'in {counts[o]} {o.value}' for o in Outcome if counts[o]]
    texts.append(f'Of {len(votes)} states tried, {", ".join(parts)}.')
  elif len(votes) > 1 and Outcome.UNKNOWN not in counts:
    texts.append(f'That goes for all {len(votes)} states that were tried.')
  return Ruling(wrong, ' '.join(texts))
