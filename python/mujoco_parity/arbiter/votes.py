"""What a test says of the two engines in one state, and in several."""

import collections
from collections.abc import Sequence
import enum
import math
from typing import NamedTuple

from mujoco_parity.core import results

# An engine is right if it is this share of the engines' difference from the
# truth, or nearer. The other is then at least four times as far.
NEAR = 0.2
_UNLIKELY = 0.01  # the chance below which a majority of the states is no luck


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


def blamed(votes: Sequence[Vote]) -> Outcome | None:
  """Returns the outcome that blames an engine, if the states agree on one.

  That engine alone must be wrong in some states, and at most half of the states
  may be unclear. If the other is at times wrong alone too, it must be so much
  less often that two equally faulty engines would not give it (a sign test).
  """
  counts = collections.Counter(vote.outcome for vote in votes)
  if 2 * (counts[Outcome.BOTH] + counts[Outcome.UNKNOWN]) > len(votes):
    return None
  other, worse = sorted(_BLAMED, key=counts.__getitem__)
  fewer, alone = counts[other], counts[other] + counts[worse]
  chance = sum(math.comb(alone, k) for k in range(fewer + 1)) / 2**alone
  return worse if alone and (not fewer or chance <= _UNLIKELY) else None


def counted(votes: Sequence[Vote]) -> Ruling:
  """Returns the ruling on some states, which come with the worst first."""
  counts = collections.Counter(vote.outcome for vote in votes)
  wrong = None
  if outcome := blamed(votes):
    wrong = _BLAMED[outcome]
  elif counts.keys() <= {Outcome.NEITHER, Outcome.UNKNOWN}:
    is_clear = counts[Outcome.UNKNOWN] <= counts[Outcome.NEITHER]
    wrong = results.NEITHER if is_clear else None
  shown = sorted(counts.keys() & _BLAMED, key=lambda o: (-counts[o], o.name))
  shown = shown or [next(each for each in Outcome if counts[each])]
  texts = [next(v.evidence for v in votes if v.outcome == o) for o in shown]
  if shown == [Outcome.BOTH]:
    texts.insert(0, 'Both are off.')
  if len(counts) > 1:
    parts = [f'in {counts[o]} {o.value}' for o in Outcome if counts[o]]
    texts.append(f'Of {len(votes)} states tried, {", ".join(parts)}.')
  elif len(votes) > 1 and Outcome.UNKNOWN not in counts:
    texts.append(f'That goes for all {len(votes)} states that were tried.')
  return Ruling(wrong, ' '.join(texts))
