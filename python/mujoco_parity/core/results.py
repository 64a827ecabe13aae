"""The frozen results of a comparison. Their fields are those of the JSON."""

from collections.abc import Mapping
import dataclasses
import math
from typing import Any, NamedTuple

import mujoco
import numpy as np

from mujoco_parity.core import elements
from mujoco_parity.core import fields
from mujoco_parity.core.elements import Element
from mujoco_parity.core.states import spaced
from mujoco_parity.core.states import States

MATCH, DIFFERS, INCONCLUSIVE = 'match', 'differs', 'inconclusive'
# the values of a finding's `wrong`
BACKEND, REFERENCE, NEITHER = 'backend', 'reference', 'neither'
WARNING = 'warning: '  # begins a note that reports put under the verdict

_SAMPLES = 16  # failing states of a finding that experiments run again
# for each kind of element, the enum that names its varieties
_TYPES = {
  'pair': mujoco.mjtGeom,
  'target': mujoco.mjtGeom,
  'reading': mujoco.mjtSensor,
  'row': mujoco.mjtConstraint,
}


def _unwritten(default: Any = None) -> Any:
  """Declares a field that later commands read, and that reports leave out."""
  return dataclasses.field(default=default, repr=False, compare=False)


@dataclasses.dataclass(frozen=True)
class Cause:
  """Why a finding arises.

  Attributes:
    id: its name in the catalogue.
    evidence: what confirmed the cause.
    remedy: what to do about it.
    overrides: values for --override under which the finding went away, if any.
  """

  id: str
  evidence: str
  remedy: str
  overrides: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Reading:
  """One number of a sensor, from each engine's own complete forward pass."""

  reference: float
  value: float


class Signature(NamedTuple):
  """What makes two findings the same, wherever in the model they are."""

  stage: str
  field: str
  variety: int  # of geom pair, constraint or sensor; see elements.variety
  finite: bool  # a NaN and a wrong number are different faults

  @property
  def types(self) -> tuple[str, ...]:
    """The variety's names, which unlike its number are stable in releases."""
    field = fields.BY_NAME.get(self.field)
    if field is None or field.kind not in _TYPES:
      return ()
    codes = [self.variety]
    if field.kind == 'pair':
      codes = sorted(elements.geom_types(self.variety))
    members = map(_TYPES[field.kind], codes)
    return tuple(each.name.partition('_')[2].lower() for each in members)

  @property
  def family(self) -> 'Signature':
    """The part of the signature that survives a small change to the run.

    One fault can show in any field of its stage, so the field is dropped. In
    collision, only the fields that place a contact count as the same. The
    variety is kept, since each type of geom pair, constraint and sensor is
    computed by its own code.
    """
    field = ''
    if self.stage == 'collision':
      field = 'contact' if self.field in fields.PLACEMENT else self.field
    typed = self.stage in ('collision', 'constraints', 'sensors', 'ray')
    return Signature(self.stage, field, self.variety if typed else 0, True)

  def __str__(self) -> str:
    text = f'{self.stage}: {self.field}'
    if self.types:
      text += f' ({", ".join(sorted(self.types))})'
    return text if self.finite else f'{text}, not finite'


@dataclasses.dataclass(frozen=True, eq=False)
class Where:
  """The element and the states of a finding, from which it can be run again.

  Attributes:
    locus: the worst element.
    variety: the type of its geom pair, constraint or sensor.
    judged: all the states that were judged.
    failing: the indices of the states that fail, the worst first.
    index: that of the worst element in its field.
    effects: the effect in each of `failing`, once it is measured.
  """

  locus: Element | None = None
  variety: int = 0
  judged: States | None = None
  failing: np.ndarray = dataclasses.field(
    default_factory=lambda: np.zeros(0, int)
  )
  index: int = 0
  effects: np.ndarray | None = None

  @property
  def samples(self) -> States | None:
    """The worst failing state, then a few spread evenly over the rest."""
    if self.judged is None:
      return None
    return self.judged.take(self.failing[spaced(len(self.failing), _SAMPLES)])


@dataclasses.dataclass(frozen=True)
class Finding:
  """One field that is out of tolerance, shown at its worst element and state.

  Attributes:
    level: 1 for the forward pass, 2 for a step, 3 if only a rollout found it.
    stage: where the difference arises.
    field: which output differs.
    element: where in the model.
    component: which of the element's numbers, if it has several.
    state: the index of the state; at level 3, the step.
    failing_states: in how many states the field fails.
    reference: MuJoCo's value, given the backend's inputs to the stage.
    value: the backend's.
    error: their difference over the tolerance.
    elements: the largest difference in each element that fails.
    effect: how far apart the engines' next velocities are, in that state.
    measures: residuals and costs, for findings in a solve.
    cause: what an experiment confirmed, if any did.
    accepted: the user's reason for accepting it, if they did.
    tolerance: the tolerance of that number; None where it is 0.
    allowance: the name of the allowance that set the tolerance.
    world: the state's world, if the states are from a user's batch.
    failing_worlds: in how many worlds of that batch the field fails.
    world_values: the parameters that are most unusual in the failing worlds,
      with their values in `world`.
    largest_effect: the largest `effect` in any failing state. None for a field
      that the next velocities are not computed from.
    share: the share of the judged states in which it fails; None at level 3.
    reached: whether it fails in a state that the model reaches by its own
      dynamics, and not only from a scattered start.
    sensors: for each sensor that is off in its states, the worst reading.
    needs: the features of the model without which it goes away.
    wrong: BACKEND, REFERENCE, NEITHER if both are valid, or None if the arbiter
      did not decide.
    wrong_evidence: what the arbiter found; None if it was not asked.
  """

  level: int
  stage: str
  field: str
  element: str
  component: str | None
  state: int
  failing_states: int
  reference: float
  value: float
  error: float
  elements: Mapping[str, float] = dataclasses.field(default_factory=dict)
  effect: float | None = None
  measures: Mapping[str, float] = dataclasses.field(default_factory=dict)
  cause: Cause | None = None
  accepted: str | None = None
  tolerance: float | None = None
  allowance: str | None = None
  world: int | None = None
  failing_worlds: int | None = None
  world_values: tuple[str, ...] = ()
  largest_effect: float | None = None
  share: float | None = None
  reached: bool = True
  sensors: Mapping[str, Reading] = dataclasses.field(default_factory=dict)
  needs: tuple[str, ...] = ()
  wrong: str | None = None
  wrong_evidence: str | None = None

  where: Where = _unwritten(Where())
  effect_unit: str | None = _unwritten()  # of `largest_effect`: m/s or rad/s

  @property
  def signature(self) -> Signature:
    finite = math.isfinite(self.value)
    return Signature(self.stage, self.field, self.where.variety, finite)

  def at(self, **changes: Any) -> 'Finding':
    """Returns the finding with some attributes of `where` changed."""
    where = dataclasses.replace(self.where, **changes)
    return dataclasses.replace(self, where=where)


@dataclasses.dataclass(frozen=True)
class Stage:
  """How one stage fared."""

  name: str
  states: int  # in how many states it was judged
  error: float  # the largest difference, divided by its tolerance
  status: str = 'passed'  # the worst status of its comparisons; see Tally
  undecided: int = 0  # how many states were left undecided


@dataclasses.dataclass(frozen=True)
class Tally:
  """What became of one field: in how many states it had each status."""

  passed: int
  failed: int
  accepted: int
  undecided: int
  follows: int
  not_compared: int
  error: float  # the largest difference, divided by its tolerance
  allowances: Mapping[str, int]  # in how many states each set the tolerance


@dataclasses.dataclass(frozen=True)
class AllowanceText:
  fields: str
  equation: str
  cap: str


@dataclasses.dataclass(frozen=True)
class Spread:
  """A batch's horizons: the least, the percentiles 10, 50, 90, the greatest."""

  worlds: int  # in how many worlds the horizons were measured
  backend_horizons: tuple[int, ...]
  shadow_horizons: tuple[int, ...]
  judged: tuple[int, ...]  # the worlds that drift most, judged step by step
  overflow_step: int | None  # the first step in which a world overflowed


@dataclasses.dataclass(frozen=True)
class Rollout:
  """Level 3. A horizon is the number of steps within `threshold` in qpos."""

  outcome: str  # agrees, chaos, accepted, fault or another model
  threshold: float
  reference_horizon: int  # steps for which the reference is stable
  backend_horizon: int
  shadow_horizon: int
  shadow: str  # native or emulated
  backend_distance: float  # from the reference, at the end
  shadow_distance: float
  # The first step with far more drift than the shadow's.
  suspect_step: int | None
  # For a batch; the other attributes are then those of its worst world.
  spread: Spread | None = None


@dataclasses.dataclass(frozen=True)
class Unexercised:
  total: int
  missed: int
  names: tuple[str, ...]  # the first few that were missed


@dataclasses.dataclass(frozen=True)
class Coverage:
  not_compared: tuple[str, ...] = ()
  ambiguous_states: int = 0  # with a geom pair that rounding can change
  never_exercised: Mapping[str, Unexercised] = dataclasses.field(
    default_factory=dict
  )
  stages_not_judged: tuple[str, ...] = ()
  # Those that lack a field, or some states.
  stages_in_part: tuple[str, ...] = ()
  undecided: Mapping[str, int] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, eq=False)
class Detail:
  """What the HTML page draws. Arrays have a row for each state or step.

  Attributes:
    mjm: the reference's model.
    states: the judged states.
    errors: each stage's largest error in each state; NaN if not judged.
    ambiguous: which states have an ambiguous geom pair.
    tracks: the states of level 3, under `reference`, `backend` and `shadow`.
    replay: what report.html.replay adds, if a page was asked for.
    runs: what the first two tracks are called, if both are the backend's.
  """

  mjm: mujoco.MjModel
  states: States
  errors: Mapping[str, np.ndarray]
  ambiguous: np.ndarray
  tracks: Mapping[str, States] = dataclasses.field(default_factory=dict)
  replay: Any = None
  runs: tuple[str, str] | None = None


@dataclasses.dataclass(frozen=True)
class Result:
  """One model on one backend."""

  model: str
  backend: str
  verdict: str
  states: int = 0
  native_share: float = 0.0
  findings: tuple[Finding, ...] = ()
  reason: str | None = None  # why it is, or would be, inconclusive
  cause: Cause | None = None  # the cause of `reason`
  device: str | None = None
  tolerance: str | None = None
  stages: tuple[Stage, ...] = ()
  rollout: Rollout | None = None
  coverage: Coverage = Coverage()
  model_differences: tuple[str, ...] = ()
  notes: tuple[str, ...] = ()
  extra: Mapping[str, Any] = dataclasses.field(default_factory=dict)
  worlds: int | None = None  # how many worlds the user's batch has
  native_version: str | None = None  # the native shadow's MuJoCo, if it ran
  ledger: Mapping[str, Tally] = dataclasses.field(default_factory=dict)
  allowances: Mapping[str, AllowanceText] = dataclasses.field(
    default_factory=dict
  )

  # the findings of a run in which all are accepted; they make a draft accept
  # file
  to_accept: tuple[Finding, ...] = _unwritten(())
  # for each accepted cause, the narrowest entry that would accept it
  accepted_causes: tuple[Any, ...] = _unwritten(())
  detail: Detail | None = _unwritten()

  def with_findings(self, findings: tuple[Finding, ...]) -> 'Result':
    """Returns the result with other findings, and the verdict that follows."""
    verdict = INCONCLUSIVE if self.reason else MATCH
    if any(finding.accepted is None for finding in findings):
      verdict = DIFFERS
    return dataclasses.replace(self, findings=findings, verdict=verdict)
