"""Accepts findings by their effect, or state by state by their cause."""

from collections.abc import Hashable, Iterator
import contextlib
import dataclasses

import numpy as np

from mujoco_parity import progress
from mujoco_parity.causes import catalogue
from mujoco_parity.causes.effects import Effects
from mujoco_parity.causes.experiments import Experiments
from mujoco_parity.core import results
from mujoco_parity.core import threads
from mujoco_parity.formats import accepted as accepted_lib
from mujoco_parity.formats.accepted import Grant
from mujoco_parity.levels import comparison as comparison_lib

_MOST_AT_ONCE = 1024


class Review:
  """Decides, for one check, which findings the user has agreed to.

  Attributes:
    seen: for each cause that was accepted, the least bounds that would do.
  """

  def __init__(
    self,
    comparison: comparison_lib.Comparison,
    effects: Effects,
    max_effect: float | None,
  ) -> None:
    self._comparison = comparison
    self._entries = comparison.setup.accepted.causes
    self._effects = effects
    self._max_effect = max_effect
    self._causes: dict[str, results.Cause] = {}
    self._states: dict[str, set[int]] = {}  # by cause, of levels 1 and 2
    self._tried: dict[Hashable, set[int]] = {}
    self._refusals: list[str] = []
    self.seen: dict[str, accepted_lib.CauseEntry] = {}

  def __call__(self, finding: results.Finding) -> Grant | None:
    """Returns the states in which a finding is accepted, if there are any."""
    if not finding._signature.finite or finding.stage == 'rollout':
      return None
    if self._max_effect is not None:
      effect = self._effects.add(finding).largest_effect
      if effect is not None and effect < self._max_effect:
        reason = f'its effect is under the max_effect of {self._max_effect:g}'
        return Grant(finding, reason)
    if not self._entries:
      return None
    with progress.task(f'looking for an accepted cause of {finding.field}'):
      with contextlib.closing(Experiments(self._comparison, finding)) as trial:
        return self._by_cause(trial)

  def _by_cause(self, trial: Experiments) -> Grant | None:
    finding = trial.finding
    assert finding._judged is not None and finding._failing is not None
    cause = self._cause(trial)
    # `algorithm`, say, names no mechanism that could be shown in each state
    if not (cause and trial.confirmed and (entry := self._entry(cause))):
      return None
    # on a GPU, trying a state again and again would pass it by luck at last
    key = finding._judged, finding._signature, cause.id
    tried = self._tried.setdefault(key, set())
    failing = finding._failing[~np.isin(finding._failing, list(tried))]
    tried.update(failing.tolist())
    if not len(failing):
      return None
    gone = np.concatenate([
      trial.confirmed(finding._judged.take(failing[part]))
      for part in threads.slices(len(failing), _MOST_AT_ONCE)
    ])  # fmt: skip
    if not gone.any():
      return None
    part = dataclasses.replace(finding, cause=cause, _failing=failing[gone])
    if not self._within_bounds(part, cause, entry):
      return None
    self._causes[cause.id] = cause
    return Grant(part, entry.reason)

  def _cause(self, trial: Experiments) -> results.Cause | None:
    """Returns the cause; what an accepted one hid may come from that too."""
    cause = catalogue.cause(trial)
    if cause and trial.confirmed and self._entry(cause):
      return cause
    if trial.marginal:
      # Too few states may fail to tell a new cause from luck. One that is
      # expected needs less: a fault that is systematic stays in other states.
      trial.marginal = False
      expected = {*self._causes, *(entry.cause for entry in self._entries)}
      if (cause := catalogue.cause(trial)) and cause.id in expected:
        return cause
    known = (each for each in self._causes.values() if each.overrides)
    return next((c for c in known if trial.vanishes(*c.overrides)), None)

  def _entry(self, cause: results.Cause) -> accepted_lib.CauseEntry | None:
    return next((each for each in self._entries if each.names(cause.id)), None)

  def _within_bounds(
    self,
    finding: results.Finding,
    cause: results.Cause,
    entry: accepted_lib.CauseEntry,
  ) -> bool:
    """Whether the cause stays within its bounds; if so, counts the finding."""
    assert finding._judged is not None and finding._failing is not None
    reason = f'{cause.evidence}. Remedy: {cause.remedy}'
    before = self.seen.get(cause.id) or dataclasses.replace(
      entry, cause=cause.id, max_effect=0, max_share=0, reason=reason
    )
    # a finding in a sensor has no largest effect, and no bound on that
    effect = self._effects.add(finding).largest_effect or 0
    states, share = self._states.get(cause.id, set()), 0.0
    if finding.share is not None:
      states = states | {*finding._failing.tolist()}
      share = len(states) / len(finding._judged)
    for what, found, bound in (
      ('an effect', effect, entry.max_effect),
      ('a share of the states', share, entry.max_share),
    ):
      if not found <= bound:
        self._refusals.append(
          f'{cause.id} has {what} of {found:.3g}, over the accepted {bound:.3g}'
        )
        return False
    self._states[cause.id] = states
    self.seen[cause.id] = dataclasses.replace(
      before,
      max_effect=max(before.max_effect, effect),
      max_share=max(before.max_share, share),
    )
    return True

  def notes(self) -> Iterator[str]:
    """Says why a cause was not accepted, and which entries were not needed."""
    yield from dict.fromkeys(self._refusals)
    for entry in self._entries if not self._refusals else ():
      if not any(map(entry.names, self.seen)):
        yield f'the accepted cause {entry.cause} did not show in these states'
