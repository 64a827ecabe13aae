"""Accepts findings by their effect, or state by state by their cause."""

from collections.abc import Hashable, Iterator
import contextlib
import dataclasses

import numpy as np

from mujoco_parity import progress
from mujoco_parity.core import fields
from mujoco_parity.core import results
from mujoco_parity.core import threads
from mujoco_parity.core.change import Change
from mujoco_parity.core.states import States
from mujoco_parity.explain import catalogue
from mujoco_parity.explain.effects import Effects
from mujoco_parity.explain.experiments import Experiments
from mujoco_parity.io import accepted as accepted_lib
from mujoco_parity.io.accepted import Grant
from mujoco_parity.levels import comparison as comparison_lib

_MOST_AT_ONCE = 1024


class Review:
  """Decides, for one check, which findings the user has agreed to.

  Attributes:
    seen: for each cause that was accepted, the smallest bounds that would
      accept it.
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
    self._stages: dict[str, str] = {}  # by cause, where it first showed
    self._states: dict[str, set[int]] = {}  # by cause, of levels 1 and 2
    self._tried: dict[Hashable, set[int]] = {}
    self._asked: set[Hashable] = set()
    # by finding: the part of it whose cause is confirmed, but not yet within
    # its bounds
    self._too_large: dict[Hashable, results.Finding] = {}
    self._refusals: dict[Hashable, str] = {}
    # by judged states and row: the max_effect of each cause accepted there
    self._bounds: dict[tuple[States | None, int], dict[str, float]] = {}
    self.seen: dict[str, accepted_lib.CauseEntry] = {}

  def __call__(self, finding: results.Finding) -> Grant | None:
    """Returns the states in which a finding is accepted, if there are any."""
    if not finding.signature.finite or finding.stage == 'rollout':
      return None
    key = finding.where.judged, finding.signature, *finding.where.failing
    if key not in self._asked:
      self._asked.add(key)
      if grant := self._by_effect(key, finding):
        return grant
      if part := self._with_cause(finding):
        self._too_large[key] = part
    # a cause that was accepted in the meantime may account for the rest of an
    # effect
    return self._by_cause(key) if key in self._too_large else None

  def _by_effect(self, key: Hashable, finding: results.Finding) -> Grant | None:
    if (most := self._max_effect) is None:
      return None
    effect = self._effects.add(finding).largest_effect
    if effect is None or not effect < most:
      return None
    if self._effects.adds_up(finding, most):
      self._refusals[key] = (
        f'max_effect does not accept {finding.field}: it changes qvel by only '
        f'{effect:.2g} in one step, but it pushes the same way at every step, '
        'so it adds up'
      )
      return None
    return Grant(finding, f'its effect is under the max_effect of {most:g}')

  def _with_cause(self, finding: results.Finding) -> results.Finding | None:
    """Returns the finding in the states where an accepted cause is shown."""
    if not self._entries:
      return None
    with progress.task(f'looking for an accepted cause of {finding.field}'):
      with contextlib.closing(Experiments(self._comparison, finding)) as trial:
        return self._confirmed(trial)

  def _confirmed(self, trial: Experiments) -> results.Finding | None:
    finding = trial.finding
    assert finding.where.judged is not None
    cause = self._cause(trial)
    # `algorithm`, say, names no mechanism that could be shown in each state
    if not (cause and trial.confirmed and self._entry(cause)):
      return None
    # each state is tried once; on a GPU, retries would at last pass it by luck
    key = finding.where.judged, finding.signature, cause.id
    tried = self._tried.setdefault(key, set())
    failing = finding.where.failing[
      ~np.isin(finding.where.failing, list(tried))
    ]
    tried.update(failing.tolist())
    if not len(failing):
      return None
    gone = np.concatenate([
      trial.confirmed(finding.where.judged.take(failing[part]))
      for part in threads.slices(len(failing), _MOST_AT_ONCE)
    ])  # fmt: skip
    if not gone.any():
      return None
    return dataclasses.replace(
      finding.at(failing=failing[gone], effects=None), cause=cause
    )

  def _cause(self, trial: Experiments) -> results.Cause | None:
    """Returns the cause. A finding that an accepted cause hid may share it."""
    cause = catalogue.cause(trial)
    if cause and trial.confirmed and self._entry(cause):
      return cause
    if trial.marginal:
      # There may be too few failing states to tell a new cause from luck. An
      # expected cause needs less evidence, since a systematic fault would still
      # show in other states.
      trial.marginal = False
      expected = {*self._causes, *(entry.cause for entry in self._entries)}
      if (cause := catalogue.cause(trial)) and cause.id in expected:
        return cause
    # In a cause's own stage, only its prediction tells it from a fault. A
    # finding in a later stage may just come from the numbers that were
    # accepted.
    earlier = fields.STAGES[: fields.STAGES.index(trial.finding.stage)]
    for name, known in self._causes.items():
      change = Change.of(*known.overrides)
      if (
        self._stages[name] in earlier
        and change
        and trial.confirms(under=change)
      ):
        return known
    return None

  def _entry(self, cause: results.Cause) -> accepted_lib.CauseEntry | None:
    return next((each for each in self._entries if each.names(cause.id)), None)

  def _by_cause(self, key: Hashable) -> Grant | None:
    """Grants and counts a confirmed part, if its cause is within its bounds."""
    finding = self._too_large[key]
    cause, judged, failing = (
      finding.cause,
      finding.where.judged,
      finding.where.failing,
    )
    assert cause and judged is not None
    entry = self._entry(cause)
    assert entry
    # An effect is that of the whole step, so the other causes that are accepted
    # in a state add theirs. A finding in a sensor has none, and no bound.
    effects = self._effects.by_state(finding)
    bounds = [self._bounds.setdefault((judged, row), {}) for row in failing]
    others = [sum(v for k, v in b.items() if k != cause.id) for b in bounds]
    states, share = self._states.get(cause.id, set()), 0.0
    if finding.share is not None:
      states = states | {*failing.tolist()}
      share = len(states) / len(judged)
    for what, found, bound in (
      ('an effect', (effects - others).max(), entry.max_effect),
      ('a share of the states', share, entry.max_share),
    ):
      if not found <= bound:
        self._refusals[key] = (
          f'{cause.id} has {what} of {found:.3g}, over the accepted {bound:.3g}'
        )
        return None

    del self._too_large[key]
    self._refusals.pop(key, None)
    self._causes[cause.id], self._states[cause.id] = cause, states
    self._stages.setdefault(cause.id, finding.stage)
    for each, effect in zip(bounds, effects, strict=True):
      if effect:
        each[cause.id] = entry.max_effect
    reason = f'{cause.evidence.rstrip(".")}. Remedy: {cause.remedy}'
    before = self.seen.get(cause.id) or dataclasses.replace(
      entry, cause=cause.id, max_effect=0, max_share=0, reason=reason
    )
    self.seen[cause.id] = dataclasses.replace(
      before,
      max_effect=max(before.max_effect, float(effects.max())),
      max_share=max(before.max_share, share),
    )
    return Grant(finding, entry.reason)

  def notes(self) -> Iterator[str]:
    """Says why a cause was not accepted, and which entries were not needed."""
    yield from dict.fromkeys(self._refusals.values())
    for entry in self._entries if not self._refusals else ():
      if not any(map(entry.names, self.seen)):
        yield f'the accepted cause {entry.cause} did not show in these states'
