"""What `hunt` finds."""

import dataclasses
import pathlib
from typing import Any

from mujoco_parity.commands.hunt import tasks
from mujoco_parity.commands.hunt.generator import plan
from mujoco_parity.commands.hunt.generator import recipes
from mujoco_parity.commands.hunt.state import Entry
from mujoco_parity.commands.hunt.state import State
from mujoco_parity.commands.hunt.state import Status
from mujoco_parity.core import results


@dataclasses.dataclass(frozen=True)
class Coverage:
  """How many features, and pairs of them, were in a model that was judged.

  Attributes:
    features: that were.
    of_features: that the generator has.
    pairs: that were.
    of_pairs: that one model could have, among features that are not left out.
    left_out: why, for each feature that every model had to do without.
  """

  features: int
  of_features: int
  pairs: int
  of_pairs: int
  left_out: dict[str, str]

  @classmethod
  def of(cls, state: State) -> 'Coverage':
    never = sorted(state.left_out.keys() - state.partners.keys())
    return cls(
      len(state.partners),
      len(recipes.FEATURES),
      plan.pairs_tried(state.partners),
      plan.pairs_possible(recipes.FEATURES.keys() - never),
      {name: state.left_out[name] for name in never},
    )


@dataclasses.dataclass(frozen=True)
class Hunt:
  """All runs in one folder, together."""

  target: tasks.Target
  state: State
  interrupted: bool = False

  def file(self, entry: Entry) -> pathlib.Path | None:
    """Returns a finding's reduced model, if one was written."""
    path = self.target.folder / f'{entry.key.name}.xml'
    return path if path.exists() else None

  @property
  def known(self) -> dict[str, int]:
    """How many findings were set aside, by their cause."""
    counts = dict(self.state.known)
    for entry in self.state.entries:
      if entry.status == Status.KNOWN:
        counts[entry.note] = counts.get(entry.note, 0) + len(entry.models)
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))

  def _described(self, entry: Entry) -> dict[str, Any]:
    path = self.file(entry)
    return {
      'name': entry.key.name,
      'title': entry.title,
      'status': entry.status.value,
      'note': entry.note or None,
      'models': entry.models,
      'file': path and str(path),
      'command': self.target.command(entry.models[0]),
    }

  def published(self) -> results.Result:
    """Returns the result of the report, with each distinct finding once."""
    state = self.state
    described = [self._described(entry) for entry in state.new]
    figures = {
      'models': state.judged,
      'files': [each['file'] for each in described if each['file']],
      'findings': described,
      'known': self.known,
      'not_judged': state.not_judged,
      'coverage': Coverage.of(state),
      'seconds': state.seconds,
      'seed': state.settings['--seed'],
      'shard': state.settings['--shard'],
    }
    reason = None
    if not state.judged:
      reason = 'no model was judged'
      reason += '; compiling may need a larger --budget' * (not state.done)
    result = results.Result(
      str(self.target.folder),
      self.target.backend,
      results.INCONCLUSIVE,
      reason=reason,
      extra={'hunt': figures},
    )
    return result.with_findings(tuple(e.as_finding() for e in state.new))
