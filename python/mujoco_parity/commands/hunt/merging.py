"""Decides which findings are one fault, and which are known.

Two findings are one fault if the same change removes both. The change that
would settle it is a fix of the engine. What stands in for that fix is the
removal of a finding's triggers, which together select the code at fault. So a
finding is an earlier fault if each trigger of that fault removes it too. One
shared trigger is not enough: an integrator can have several faults.

The shapes that a collision needs select its collider, and so count as triggers
do: a fault that needs only an SDF is one, whatever the SDF touches.
"""

from collections import Counter
from collections.abc import Sequence
import hashlib
import re
from typing import NamedTuple, Self

from mujoco_parity.commands.reduce import triggers as triggers_lib
from mujoco_parity.core import fields
from mujoco_parity.core import results
from mujoco_parity.report import findings

VALID = findings.RULINGS[results.NEITHER]
TAIL = 'the tail of rounding'

# These causes say where to look, but name no mechanism that is known.
_OPEN_CAUSES = 'algorithm ignored_feature other_worlds scatter'.split()
# in these stages, every field shows the result of one solve
_SOLVES = ('smooth', 'solver')
_NAMED_TRIGGERS = 2


class Key(NamedTuple):
  """What is known of a finding, without the names of any one model.

  Attributes:
    stage: where it arises.
    field: the output that differs.
    subject: the type of its pair, constraint or sensor; for a crash, its place.
      Once a pair is reduced, `any` stands for a shape that is not needed.
    finite: whether the backend's value is finite.
    triggers: see reduce.triggers; None if no saved state was reduced.
    unjudged: the stages that are not compared in its model, whose faults can
      show only in a later stage.
  """

  stage: str
  field: str
  subject: str
  finite: bool
  triggers: tuple[str, ...] | None = None
  unjudged: tuple[str, ...] = ()

  @classmethod
  def of(cls, signature: results.Signature) -> Self:
    types, field = signature.types, signature.family.field or signature.field
    if signature.stage == 'collision':
      types = types[0], types[-1]
    # a rollout's finding is about what is kept between steps, whichever sensor
    # shows it
    subject = '' if signature.stage == 'rollout' else '-'.join(types)
    return cls(signature.stage, field, subject, signature.finite)

  def with_shapes(self, shapes: Sequence[str]) -> Self:
    """Returns the key with what a collision was found to need of its pair."""
    return self._replace(subject='-'.join(shapes)) if shapes else self

  @property
  def _needs_a_shape(self) -> bool:
    shapes = {*self.subject.split('-')} - {triggers_lib.ANY}
    is_measured = self.triggers is not None and 'flex' not in shapes
    return self.stage == 'collision' and is_measured and bool(shapes)

  def _has_pair_of(self, other: Self) -> bool:
    """Whether the other's pair has each shape that this one needs."""
    ours, theirs = (Counter(key.subject.split('-')) for key in (self, other))
    return (ours - theirs).keys() <= {triggers_lib.ANY}

  @property
  def symptom(self) -> tuple[str, str, str, bool]:
    """All that tells apart findings which no feature triggers."""
    field = '' if self.stage in _SOLVES else self.field
    return self.stage, field, self.subject, self.finite

  @property
  def name(self) -> str:
    """What a fault's files are called, in any hunt that finds it."""
    same = (self.stage, *self.triggers) if self.triggers else self.symptom
    digest = hashlib.sha256(repr(same).encode()).hexdigest()[:6]
    words = [each.split()[-1] for each in self.triggers or ()]
    words = words[:_NAMED_TRIGGERS] or [self.field, self.subject]
    return re.sub(r'\W+', '_', ' '.join([self.stage, *words, digest]))

  @property
  def title(self) -> str:
    text = f'{self.stage}: {self.field}'
    if self.subject:
      text += f' of {self.subject}'
    if not self.finite:
      text += ', not finite'
    return f'{text}; with {", ".join(self.triggers)}' if self.triggers else text

  def _can_be_part_of(self, other: Self) -> bool:
    """Whether this fault would show where the other finding does."""
    if self.stage == other.stage:
      return True
    if field := fields.BY_NAME.get(other.field):
      if self.field in field.follows:  # as a history holds a sensor's readings
        return True
    before = fields.STAGES[: fields.STAGES.index(other.stage)]
    return self.stage in before and self.stage in other.unjudged

  def covers(self, other: Self) -> bool:
    """Whether the other is this fault, by the triggers that were measured."""
    if not self.triggers:
      if self._needs_a_shape and self._has_pair_of(other):
        # Its collider is wrong whatever else a model has, so further triggers
        # cannot be told from those that only bring two geoms into contact.
        other = other._replace(subject=self.subject, triggers=())
      elif other.triggers is None and self._has_pair_of(other):
        other = other._replace(subject=self.subject)
      # what cannot be reduced cannot be told from a fault of the same symptom
      alike = other.triggers in (self.triggers, None)
      return alike and self.symptom == other.symptom
    ours, theirs = {*self.triggers}, {*(other.triggers or ())}
    # With further triggers, a finding of another stage is in other code, such
    # as that which differentiates a force for an implicit step.
    return ours == theirs or (ours < theirs and self._can_be_part_of(other))

  def is_in(self, other: Self, trial: triggers_lib.Trial) -> bool:
    """Like `covers`, by experiments on the other in a model not yet reduced."""
    own = self.triggers or ()
    if not ({*own} <= {*trial.features} and (own or self.covers(other))):
      return False
    if self.stage == 'collision' and not own:
      if not self.covers(other._replace(triggers=()).with_shapes(trial.shapes)):
        return False
      if self._needs_a_shape:
        return True
    if not all(map(trial.is_triggered_by, own)):
      return False
    if own and self._can_be_part_of(other):
      return True
    return bool(
      trial.shows_without(*(n for n in trial.features if n not in own))
    )


def known_cause(finding: results.Finding) -> str | None:
  """Returns why a finding is set aside, if it is: a cause's id, or VALID."""
  if finding.cause and finding.cause.id not in _OPEN_CAUSES:
    return finding.cause.id
  return VALID if finding.wrong == results.NEITHER else None
