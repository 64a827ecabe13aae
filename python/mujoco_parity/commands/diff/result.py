"""What `diff` found, and the keys of its JSON."""

from collections.abc import Mapping, Sequence
import dataclasses
from typing import Any

import numpy as np

from mujoco_parity.commands.diff import closed_loop
from mujoco_parity.commands.diff import differences as differences_lib
from mujoco_parity.commands.diff import effects as effects_lib
from mujoco_parity.commands.diff import mending
from mujoco_parity.commands.diff import mismatches as mismatches_lib
from mujoco_parity.commands.diff import physics
from mujoco_parity.commands.diff.differences import Difference
from mujoco_parity.commands.diff.mismatches import Mismatch
from mujoco_parity.commands.diff.recording import Parts
from mujoco_parity.core import results


@dataclasses.dataclass(frozen=True)
class Finding(results.Finding):
  """A finding of `diff`. `reference` is training's value, `value` the deployed.

  Attributes:
    entries: the indices in the observation or in the action.
    relation: how the deployed values follow from training's, if any rule fits.
    description: the same in words.
    covered: whether the value is in the range that training draws from.
    confirmed: whether a run with it mended bore it out; None if none could say.
    lines: that mend it.
  """

  entries: tuple[int, ...] = ()
  relation: str | None = None
  description: str = ''
  covered: bool = False
  confirmed: bool | None = None
  lines: tuple[str, ...] = ()


@dataclasses.dataclass
class Program:
  """What was found about a script or a log.

  Attributes:
    mismatches: the one that matters most first.
    place: the file and line at which a script calls its network.
    calls: how many were compared.
    times: of all calls.
    untouched: how many came before the probing.
    inputs: the entries that are commands or clocks, by term.
    as_is: how the script fares.
    mended: how it fares with every finding mended.
    alone: how it fares with all but one finding mended.
    confirmed: whether the mended run bore a finding out.
  """

  mismatches: list[Mismatch]
  place: str = ''
  calls: int = 0
  times: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))
  untouched: int = 0
  inputs: Mapping[str, Sequence[int]] = dataclasses.field(default_factory=dict)
  as_is: mending.Score | None = None
  mended: mending.Score | None = None
  alone: dict[Mismatch, mending.Score] = dataclasses.field(default_factory=dict)
  confirmed: dict[Mismatch, bool] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class Diff:
  """Training against deployment.

  Attributes:
    trained: what reports call the first.
    deployed: and the second.
    models: both, unless a script never got as far as to show its own.
    differences: between them, the one that matters most first.
    effects: of each, as effects.measured gives them.
    covered: for each that training randomizes over, the range.
    states: of TRAINED, in which the page shows the two models.
    program: what else differs, if more than a model is deployed.
    loss: of the policy, if one ran on both models.
    reason: why no match can be claimed, if none can.
    caveats: what a match does not cover.
    notes: for the reader.
  """

  trained: str
  deployed: str
  models: physics.Comparison | None = None
  differences: list[Difference] = dataclasses.field(default_factory=list)
  effects: Mapping[Difference, float | None] = dataclasses.field(
    default_factory=dict
  )
  covered: Mapping[Difference, str] = dataclasses.field(default_factory=dict)
  states: Parts = dataclasses.field(default_factory=dict)
  program: Program | None = None
  loss: closed_loop.Loss | None = None
  reason: str | None = None
  caveats: list[str] = dataclasses.field(default_factory=list)
  notes: list[str] = dataclasses.field(default_factory=list)

  def is_culprit(self, difference: Difference) -> bool:
    return self.loss is not None and difference in self.loss.culprits

  def is_covered(self, difference: Difference) -> bool:
    """Training's range excuses a value, unless the policy is seen to suffer."""
    return difference in self.covered and not self.is_culprit(difference)

  def is_harmless(self, difference: Difference) -> bool:
    effect = self.effects.get(difference)
    is_small = effect is not None and effect < effects_lib.HARMLESS
    return is_small and not self.is_culprit(difference)

  def rank(self) -> None:
    """Sorts the differences. One that cannot be measured may be any size."""

    def key(each: Difference) -> tuple[bool, bool, bool, bool, float]:
      effect = self.effects.get(each)
      return (
        not self.is_culprit(each),
        self.is_covered(each),
        self.is_harmless(each),
        effect is None and each.field not in ('joint', 'actuator'),
        -(np.inf if effect is None else effect),
      )

    self.differences.sort(key=key)

  def published(self) -> results.Result:
    program = self.program or Program([])
    findings = [
      *(_of_program(each, program) for each in program.mismatches),
      *map(self._of_models, self.differences),
    ]
    extra: dict[str, Any] = {'trained': self.trained, 'deployed': self.deployed}
    if self.models:
      extra['unmatched'] = self.models.unmatched()
    if self.program:
      extra['inputs'] = program.inputs
      extra |= {'as_is': program.as_is, 'mended': program.mended}
    if self.loss:
      culprits = [
        {'field': c.field, 'element': c.element} for c in self.loss.culprits
      ]
      shown = [f.name for f in dataclasses.fields(self.loss) if f.repr]
      extra['policy'] = {name: getattr(self.loss, name) for name in shown}
      extra['policy']['culprits'] = culprits
    return results.Result(
      self.trained,
      self.deployed,
      results.MATCH,
      program.calls,
      reason=self.reason,
      notes=tuple(self.notes),
      extra={'diff': extra},
    ).with_findings(tuple(findings))

  def _of_models(self, each: Difference) -> Finding:
    ours, theirs = _furthest(each.trained, each.deployed)
    is_covered, effect = self.is_covered(each), self.effects.get(each)
    reason = f'covered: training draws it from {self.covered.get(each)}'
    return Finding(
      1, mismatches_lib.MODEL, each.field, each.element, None, 0, 0,
      ours, theirs,
      abs(theirs - ours) / (max(abs(ours), abs(theirs)) or 1),
      effect=effect,
      largest_effect=effect,
      accepted=reason if is_covered else None,
      relation=each.relation,
      description=each.text,
      covered=each in self.covered,
      lines=tuple(self.paste([each])),
    )  # fmt: skip

  def paste(self, found: Sequence[Difference]) -> list[str]:
    assert self.models is not None
    return differences_lib.paste(self.models.deployed, found)


def _furthest(trained: Any, deployed: Any) -> tuple[float, float]:
  """Returns the two numbers that are furthest apart, or else zeros."""
  if trained is None or np.size(trained) != np.size(deployed):
    return 0.0, 0.0
  ours, theirs = (np.ravel(each).astype(float) for each in (trained, deployed))
  with np.errstate(invalid='ignore'):
    worst = np.nan_to_num(np.abs(ours - theirs)).argmax()
  return float(ours[worst]), float(theirs[worst])


def _of_program(each: Mismatch, program: Program) -> Finding:
  sides = (
    [getattr(s, side) for s in each.series] for side in ('trained', 'deployed')
  )
  ours, theirs = each.values or (_furthest(*sides) if each.series else (0, 0))
  return Finding(
    1, each.stage, each.field, each.element, None, 0, program.calls,
    float(ours), float(theirs), float(each.size),
    entries=tuple(map(int, each.entries)),
    relation=each.relation,
    description=each.text,
    confirmed=program.confirmed.get(each),
    lines=tuple(each.lines),
  )  # fmt: skip
