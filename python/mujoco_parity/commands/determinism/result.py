"""What `determinism` finds."""

import dataclasses

from mujoco_parity.commands import timing
from mujoco_parity.core import results
from mujoco_parity.core.states import States

RUNS = ('run A', 'run B')


@dataclasses.dataclass(frozen=True)
class Scatter:
  """How far apart worlds that should be equal are."""

  first_step: int | None  # the step that first leaves them unequal, from 0
  qpos: float  # the largest difference at the end
  qvel: float


@dataclasses.dataclass(frozen=True)
class Outcome:
  """Two runs of one engine."""

  runs: Scatter  # each world of run B against the same world of run A
  worlds: Scatter  # each world of run A against its first
  finding: results.Finding | None
  contact_order_varies: bool
  reason: str | None  # why equal runs would prove nothing

  _tracks: tuple[States, States] = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True)
class Mode:
  """A backend with or without its option to be deterministic."""

  mode: str
  outcome: Outcome
  cost: timing.Cost | str  # or why it could not be timed


@dataclasses.dataclass(frozen=True)
class Determinism:
  """One backend. It has no modes if it could not be run."""

  result: results.Result  # with a finding for each mode that parts
  worlds: int = 0
  modes: tuple[Mode, ...] = ()

  def published(self) -> results.Result:
    """Returns the result of the report."""
    if not self.modes:
      return self.result
    extra = {
      'worlds': self.worlds,
      'modes': self.modes,
      'labels': {'reference': RUNS[0], 'backend': RUNS[1]},
    }
    return dataclasses.replace(self.result, extra=extra)
