"""Finds settings that mend the findings, and then takes back what it can."""

import bisect
from collections.abc import Sequence

from mujoco_parity.commands.align import measures
from mujoco_parity.commands.align import remedies
from mujoco_parity.commands.align import trials as trials_lib
from mujoco_parity.core import parameters
from mujoco_parity.core import results
from mujoco_parity.core.change import Change
from mujoco_parity.engines import registry
from mujoco_parity.explain import settings

_HEADROOM = 2  # times the least limit at which the engines were seen to agree
_CLEARLY_FASTER = 0.8  # of the time of a milder remedy


class Descent:
  """A greedy search that can look one remedy ahead.

  Two wrong answers can be made equal. So a remedy that takes MuJoCo away from
  its converged solution is tried only once no other one helps.

  Attributes:
    tried: the name of every setting that was tried.
    ruler: measures how far a change leaves MuJoCo from that solution.
  """

  def __init__(self, trials: trials_lib.Trials) -> None:
    self._trials, self._search = trials, trials.search
    self._engine = registry.find(self._search.backend)
    self._explained: set[results.Signature] = set()
    self._known: list[Change] = []
    self.tried: dict[str, None] = {}
    self.ruler = measures.Ruler(self._search.base)

  def run(self, change: Change) -> Change:
    """Returns the cheapest change that it finds, starting from this one."""
    visited = [change]
    while (better := self._step(change)) is not None and better not in visited:
      visited.append(change := better)
    # each saving is held to the same standard, so that losses cannot add up
    cheaper = self._needed(change, change)
    for name in settings.LIMITS:
      if name in cheaper.settings:
        cheaper = self._lowest(cheaper, name, change)
    return cheaper

  def rejected(self, chosen: Change) -> list[Change]:
    """Returns the causes' own remedies that were passed over as less true."""
    return [
      each
      for each in dict.fromkeys(self._known)
      if not each.settings.keys() & chosen.settings.keys()
      and self.ruler.moves_away(chosen, each)
    ]

  def _step(self, start: Change) -> Change | None:
    """Returns a better change, by one remedy or by two."""
    for may_move_away in (False, True):
      best, costly = self._improve(start, start, may_move_away)
      for each in costly:
        if best is None:  # another remedy may mend what this one has brought
          best, _ = self._improve(each, start, may_move_away)
      if best is not None:
        return best
    return None

  def _improve(
    self, change: Change, baseline: Change, may_move_away: bool
  ) -> tuple[Change | None, list[Change]]:
    """Adds one remedy to a change.

    Args:
      change: what to add it to.
      baseline: what the result must be better than.
      may_move_away: whether it may leave MuJoCo further from converged.

    Returns:
      The best result, if any is better; and those that mend one thing but are
      no better on the whole.
    """
    trials, base = self._trials, self._search.base
    problems = trials_lib.weights(trials.checks(change))
    costly: list[Change] = []
    if not problems:
      return None, costly
    self._learn_causes(change)
    seen = {change, baseline}
    for tier in remedies.tiers(base, self._engine, problems, self._known):
      gains = []
      for remedy in tier:
        new = remedies.combined(base, change, remedy)
        if new in seen:
          continue
        seen.add(new)
        if not may_move_away and self.ruler.moves_away(baseline, new):
          continue
        self.tried |= dict.fromkeys(new.settings)
        if trials.mends(change, new):
          gains.append((trials.gain(baseline, new), new))
      if (most := max((gain for gain, _ in gains), default=0)) >= 1:
        rivals = [new for gain, new in gains if gain >= max(most - 1, 1)]
        return self._fastest(self._truest(rivals)), costly
      costly += [new for _, new in gains]
    return None, costly

  def _learn_causes(self, change: Change) -> None:
    """Looks for the causes of new problems; that takes longer than a check."""
    for draw in self._trials.draws:
      problems = trials_lib.weights([self._trials.check(change, draw)]).keys()
      if problems - self._explained:
        self._explained |= problems
        result = self._trials.explained(change, draw)
        self._known += remedies.of_causes(self._search.base, result)

  def _truest(self, rivals: Sequence[Change]) -> list[Change]:
    """Returns the changes that leave MuJoCo nearest to converged."""
    nearest = min(rivals, key=self.ruler.distance)
    return [r for r in rivals if not self.ruler.moves_away(nearest, r)]

  def _fastest(self, rivals: Sequence[Change]) -> Change:
    """Returns the first of equally good changes, unless another is faster."""
    if len(rivals) == 1:
      return rivals[0]
    jobs = list(map(self._search.job, rivals))
    first, *_ = seconds = measures.step_seconds(self._search, jobs)[1]
    timed = [(time, at) for at, time in enumerate(seconds) if time is not None]
    if first is None or min(timed)[0] > _CLEARLY_FASTER * first:
      return rivals[0]
    return rivals[min(timed)[1]]

  def _is_as_good(self, cheaper: Change, best: Change) -> bool:
    # it may give up what `best` has gained in truth, but lose no more
    worst = max(Change(), best, key=self.ruler.distance)
    if self.ruler.moves_away(worst, cheaper):
      return False
    return self._trials.gain(cheaper, best) < 1

  def _needed(self, change: Change, best: Change) -> Change:
    """Drops each setting that can be done without, the latest first."""
    for name in reversed(list(change.settings)):
      if self._is_as_good(fewer := change.without(name), best):
        # one that was kept may only have mended what this one brought
        return self._needed(fewer, best)
    return change

  def _lowest(self, change: Change, name: str, best: Change) -> Change:
    """Returns the change with one limit lowered, with headroom."""
    base, raised = self._search.base, int(change.settings[name])
    own = min(parameters.get(each, name) for each in (base.mjm, base.variant))
    # few values are tried, since each may need kernels of its own
    powers = (1 << bits for bits in range(raised.bit_length()))
    values = [each for each in powers if own < each < raised / _HEADROOM]

    def at(value: int) -> Change:
      return Change({**change.settings, name: str(value)})

    def holds(value: int) -> bool:
      return self._is_as_good(at(value), best)

    least = bisect.bisect_left(values, True, key=holds)
    for value in values[least:]:
      if holds(value) and holds(_HEADROOM * value):
        return at(_HEADROOM * value)
    return change
