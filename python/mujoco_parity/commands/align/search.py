"""Finds settings that mend the findings, and then takes back what it can."""

import bisect
from collections.abc import Sequence

from mujoco_parity.commands.align import measures
from mujoco_parity.commands.align import remedies
from mujoco_parity.commands.align import trials as trials_lib
from mujoco_parity.commands.align.trials import Settings
from mujoco_parity.engines import registry
from mujoco_parity.io import models

_HEADROOM = 2  # times the least limit at which the engines were seen to agree
_CLEARLY_FASTER = 0.8  # of the time of a milder remedy


class Search:
  """A greedy search that can look one remedy ahead.

  Attributes:
    tried: the name of every setting that was tried.
  """

  def __init__(self, trials: trials_lib.Trials) -> None:
    self._trials = trials
    self._engine = registry.find(trials.backend)
    self._explained: set[trials_lib.Problem] = set()
    self._known: list[Settings] = []
    self.tried: dict[str, None] = {}

  def run(self, settings: Settings) -> Settings:
    """Returns the cheapest settings that it finds, starting from these."""
    visited = [settings]
    while (
      better := self._step(settings)
    ) is not None and better not in visited:
      visited.append(settings := better)
    # each saving is held to the same standard, so that losses cannot add up
    cheaper = self._needed(settings, settings)
    for name in filter(cheaper.__contains__, remedies.LIMITS):
      cheaper = self._lowest(cheaper, name, settings)
    return cheaper

  def _step(self, start: Settings) -> Settings | None:
    """Returns better settings, by one remedy or by two."""
    best, costly = self._improve(start, start)
    for each in costly:
      if best is None:  # another remedy may mend what this one has brought
        best, _ = self._improve(each, start)
    return best

  def _improve(
    self, settings: Settings, baseline: Settings
  ) -> tuple[Settings | None, list[Settings]]:
    """Adds one remedy to some settings.

    Args:
      settings: what to add it to.
      baseline: what the result must be better than.

    Returns:
      The best result, if any is better; and those that mend one thing but are
      no better on the whole.
    """
    trials = self._trials
    problems = trials_lib.weights(trials.checks(settings))
    costly: list[Settings] = []
    if not problems:
      return None, costly
    self._learn_causes(settings)
    seen = [settings, baseline]
    for tier in remedies.tiers(
      trials.base, self._engine, problems, self._known
    ):
      gains = []
      for remedy in tier:
        new = remedies.combined(trials.base, settings, remedy)
        if new in seen:
          continue
        seen.append(new)
        self.tried |= dict.fromkeys(new)
        if trials.mends(settings, new):
          gains.append((trials.gain(baseline, new), new))
      if (most := max((gain for gain, _ in gains), default=0)) >= 1:
        rivals = [new for gain, new in gains if gain >= max(most - 1, 1)]
        return self._fastest(rivals), costly
      costly += [new for _, new in gains]
    return None, costly

  def _learn_causes(self, settings: Settings) -> None:
    """Looks for the causes of new problems; that takes longer than a check."""
    for draw in self._trials.draws:
      problems = trials_lib.weights([self._trials.check(settings, draw)]).keys()
      if problems - self._explained:
        self._explained |= problems
        self._known += remedies.of_causes(
          self._trials.explained(settings, draw)
        )

  def _fastest(self, rivals: Sequence[Settings]) -> Settings:
    """Returns the first of equally good settings, unless another is faster."""
    if len(rivals) == 1:
      return rivals[0]
    trials = self._trials
    jobs = [trials.job(each, trials.draws[0]) for each in rivals]
    first, *_ = seconds = measures.step_seconds(jobs, trials.backend)[1]
    timed = [(time, at) for at, time in enumerate(seconds) if time is not None]
    if first is None or min(timed)[0] > _CLEARLY_FASTER * first:
      return rivals[0]
    return rivals[min(timed)[1]]

  def _is_as_good(self, cheaper: Settings, best: Settings) -> bool:
    return self._trials.gain(cheaper, best) < 1

  def _needed(self, settings: Settings, best: Settings) -> Settings:
    """Drops each setting that can be done without, the latest first."""
    for name in reversed(list(settings)):
      fewer = {k: v for k, v in settings.items() if k != name}
      if self._is_as_good(fewer, best):
        # one that was kept may only have mended what this one brought
        return self._needed(fewer, best)
    return settings

  def _lowest(self, settings: Settings, name: str, best: Settings) -> Settings:
    """Returns the settings with one limit lowered, with headroom."""
    base, raised = self._trials.base, int(settings[name])
    own = min(models.get(each, name) for each in (base.mjm, base.variant))
    # few values are tried, since each may need kernels of its own
    powers = (1 << bits for bits in range(raised.bit_length()))
    values = [each for each in powers if own < each < raised / _HEADROOM]

    def holds(value: int) -> bool:
      return self._is_as_good({**settings, name: str(value)}, best)

    least = bisect.bisect_left(values, True, key=holds)
    for value in values[least:]:
      if holds(value) and holds(_HEADROOM * value):
        return {**settings, name: str(_HEADROOM * value)}
    return settings
