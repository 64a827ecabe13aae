"""What `policy` finds."""

from collections.abc import Mapping
import dataclasses
from typing import NamedTuple

import mujoco
import numpy as np

from mujoco_parity.core import results
from mujoco_parity.core.states import States

Interval = tuple[float, float]

# how much of the gap a trial accounts for
ALL, PART, NONE = 'all', 'part', 'none shown'


@dataclasses.dataclass(frozen=True)
class Metric:
  """One metric over all episodes.

  Attributes:
    reference: its mean on MuJoCo.
    backend: its mean on the backend.
    shadow: its mean on the float32 shadow.
    converged: its mean on MuJoCo with the solver converged.
    interval: of the backend's mean minus the reference's.
    shadow_interval: of the shadow's mean minus the reference's.
    converged_interval: of the reference's mean minus the converged one.
    backend_converged_interval: of the backend's mean minus the converged one.
    scale: by which gaps in different metrics are ranked. It is 1 for a rate,
      and else the reference's mean or its standard deviation if that is more.
    rounding: the largest gap that float32 alone is taken to make.
    margin: the user's, or else how narrow an interval has to be for a match.
    shown: whether the interval leaves out 0, with a gap beyond `rounding`.
    verdict: `match`, `differs` or `inconclusive`.
    episodes_needed: about how many would decide it, if that is all it lacks.
    required: whether the whole can match only if this metric does.
    is_rate: whether it lies between 0 and 1 by its nature.
  """

  reference: float
  backend: float
  shadow: float
  converged: float
  interval: Interval
  shadow_interval: Interval
  converged_interval: Interval
  backend_converged_interval: Interval
  scale: float
  rounding: float
  margin: float
  shown: bool
  verdict: str
  episodes_needed: int | None
  required: bool
  is_rate: bool


@dataclasses.dataclass(frozen=True)
class Share:
  """How much of the gap appears when one stage is the backend's; 1 is all."""

  stage: str
  share: float
  interval: Interval


@dataclasses.dataclass(frozen=True)
class PairShare:
  """How much of the gap appears with the backend's contacts of some geoms."""

  pairs: tuple[str, ...]  # each as `geom1|geom2`
  share: float
  interval: Interval


@dataclasses.dataclass(frozen=True)
class Trial:
  """The same episodes again, with one suspected cause taken away.

  Attributes:
    cause: its id in the catalogue, `backend_model`, `unconverged` or
      `geom_type`.
    overrides: what both engines ran under.
    parameters: those in which MuJoCo was given the backend model's values.
    edit: how the model was changed for both engines, where no setting can.
    accounts_for: ALL, PART or NONE of the gap.
    intervals: what is left of the gap, in each metric that differed.
    reference: MuJoCo's own mean of each, since the change moves that too.
    before: that mean without the change, in as many steps.
    toward_converged: False if the overrides are shown to move MuJoCo away from
      its converged solver, which makes them no remedy.
    step_cost: the backend's time for a step, over its time without the change.
    lines: that make the change where the user trains.
    reason: why the trial shows nothing, if it failed.
  """

  cause: str
  overrides: tuple[str, ...] = ()
  parameters: tuple[str, ...] = ()
  edit: str | None = None
  accounts_for: str = NONE
  intervals: Mapping[str, Interval] = dataclasses.field(default_factory=dict)
  reference: Mapping[str, float] = dataclasses.field(default_factory=dict)
  before: Mapping[str, float] = dataclasses.field(default_factory=dict)
  toward_converged: bool = True
  step_cost: float | None = None
  lines: tuple[str, ...] = ()
  reason: str | None = None

  @property
  def serves(self) -> bool:
    return self.accounts_for == ALL and self.toward_converged


@dataclasses.dataclass(frozen=True)
class Figures:
  """`extra.policy` of the report.

  Attributes:
    episodes: how many were run on each engine.
    steps: of the policy, in an episode that does not end early.
    decimation: steps of the physics in one of those.
    seconds: the simulated length of such an episode.
    confidence: with which the backend's intervals hold together.
    shadow: `native` or `emulated`.
    metrics: by name.
    largest_gap: the metric that has it.
    unconverged: the metric in which MuJoCo or the backend is furthest from the
      converged solver, if either is shown to be far from it.
    lost: in which episodes the backend blew up.
    traced: the metric whose gap `stages` and `pairs` share out.
    traced_steps: the length of the episodes that those and `trials` ran.
    stages: the largest share first.
    pairs: likewise, if collision has a share.
    trials: of causes and remedies.
  """

  episodes: int
  steps: int
  decimation: int
  seconds: float
  confidence: float
  shadow: str
  metrics: Mapping[str, Metric]
  largest_gap: str
  unconverged: str | None = None
  lost: str | None = None
  traced: str | None = None
  traced_steps: int | None = None
  stages: tuple[Share, ...] = ()
  pairs: tuple[PairShare, ...] = ()
  trials: tuple[Trial, ...] = ()


class Samples(NamedTuple):
  """A metric's value in each episode of which its mean was taken."""

  reference: np.ndarray
  backend: np.ndarray
  shadow: np.ndarray
  converged: np.ndarray


class Pair(NamedTuple):
  """The episode that differs most, on MuJoCo and on the backend."""

  episode: int
  metric: str
  values: tuple[float, float]
  mjm: mujoco.MjModel
  tracks: tuple[States, States]


@dataclasses.dataclass(frozen=True)
class Comparison:
  """One backend. It has no figures if the episodes could not be run."""

  result: results.Result  # with the findings in the states that were visited
  figures: Figures | None = None
  title: str = 'the backend'
  samples: Mapping[str, Samples] = dataclasses.field(default_factory=dict)
  pair: Pair | None = None
  own_margins: bool = False  # whether the user gave any

  def published(self) -> results.Result:
    """Returns the result of the report."""
    if self.figures is None:
      return self.result
    extra = {'policy': dataclasses.asdict(self.figures)}
    return dataclasses.replace(self.result, extra=extra)
