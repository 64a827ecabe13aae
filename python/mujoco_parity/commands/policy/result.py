"""What `policy` finds."""

from collections.abc import Mapping
import dataclasses
from typing import NamedTuple

import numpy as np

from mujoco_parity.core import results

# how much of the gap a trial accounts for
ALL, PART, NONE = 'all', 'part', 'none shown'


@dataclasses.dataclass(frozen=True)
class Metric:
  """One metric over all episodes.

  Attributes:
    reference: its mean on MuJoCo.
    backend: its mean on the backend.
    shadow: its mean on the float32 shadow.
    interval: of the backend's mean minus the reference's.
    shadow_interval: of the shadow's mean minus the reference's.
    margin: the difference that does not matter.
    verdict: whether the interval is within the margin, or outside it.
    episodes_needed: about how many would decide it, if that is all it lacks.
  """

  reference: float
  backend: float
  shadow: float
  interval: tuple[float, float]
  shadow_interval: tuple[float, float]
  margin: float
  verdict: str
  episodes_needed: int | None


@dataclasses.dataclass(frozen=True)
class Trial:
  """The same episodes again, with one suspected cause taken away.

  Attributes:
    cause: its id in the catalogue, or `backend_model`.
    overrides: what both engines ran under.
    parameters: those in which MuJoCo was given the backend model's values.
    accounts_for: ALL, PART or NONE of the gap.
    intervals: what is left of the gap, in each metric that differed.
    reference: MuJoCo's own mean of each, since the change moves that too.
    reason: why the trial shows nothing, if it failed.
  """

  cause: str
  overrides: tuple[str, ...] = ()
  parameters: tuple[str, ...] = ()
  accounts_for: str = NONE
  intervals: Mapping[str, tuple[float, float]] = dataclasses.field(
    default_factory=dict
  )
  reference: Mapping[str, float] = dataclasses.field(default_factory=dict)
  reason: str | None = None


@dataclasses.dataclass(frozen=True)
class Figures:
  """`extra.policy` of the report."""

  episodes: int
  steps: int
  decimation: int
  seconds: float  # of an episode that does not end early
  confidence: float
  shadow: str  # native or emulated
  metrics: Mapping[str, Metric]
  lost: str | None = None  # in which episodes the backend blew up
  trials: tuple[Trial, ...] = ()


class Samples(NamedTuple):
  """A metric's value in each episode of which its mean was taken."""

  reference: np.ndarray
  backend: np.ndarray
  shadow: np.ndarray


@dataclasses.dataclass(frozen=True)
class Comparison:
  """One backend. It has no figures if the episodes could not be run."""

  result: results.Result  # with the findings in the states that were visited
  figures: Figures | None = None
  samples: Mapping[str, Samples] = dataclasses.field(default_factory=dict)

  def published(self) -> results.Result:
    """Returns the result of the report."""
    if self.figures is None:
      return self.result
    extra = {'policy': dataclasses.asdict(self.figures)}
    return dataclasses.replace(self.result, extra=extra)
