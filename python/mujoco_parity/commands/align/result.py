"""What `align` finds."""

from collections.abc import Sequence
import dataclasses

from mujoco_parity.core import results


@dataclasses.dataclass(frozen=True)
class Change:
  """One setting, with the texts of --override."""

  name: str
  before: str | None  # None for an array, or an option of the backend alone
  after: str


@dataclasses.dataclass(frozen=True)
class StepTime:
  """Seconds for a step of all worlds; None where the backend could not run."""

  worlds: int
  before: float | None
  after: float | None


@dataclasses.dataclass(frozen=True)
class Shift:
  """How far MuJoCo with the settings is from MuJoCo without them.

  Attributes:
    states: from how many a step was taken.
    median_qvel: over those, of the largest difference in the next velocities.
    largest_qvel: the same in the worst state.
    steps: of one run under the same controls.
    distance: the metres between the two places of the body that is furthest
      off at its end. None if either run is unstable.
  """

  states: int
  median_qvel: float
  largest_qvel: float
  steps: int
  distance: float | None


@dataclasses.dataclass(frozen=True)
class Remaining:
  """A difference that is still there under the settings."""

  stage: str
  field: str
  element: str
  cause: str | None
  largest_effect: float | None
  failing_states: int
  accepted: bool


@dataclasses.dataclass(frozen=True)
class Alignment:
  """One backend's settings. The fields are the keys of `extra.alignment`.

  Attributes:
    overrides: values for --override: the user's own, and then the changes.
    changes: what the search adds.
    mjcf: the lines that make the changes in a model file.
    python: those that make them in a compiled `model`.
    backend_python: those that set options of the backend alone.
    verdict_before: of the user's check, without the changes.
    fresh_seeds: those of the last confirmation.
    states: in how many the settings were checked, the search's included.
    step_time: of the backend; None without changes.
    shift: likewise.
    remaining: what no setting that was tried removes.
    tried: the names of those settings.
    checks: how many checks it all took.
  """

  overrides: tuple[str, ...]
  changes: tuple[Change, ...]
  mjcf: tuple[str, ...]
  python: tuple[str, ...]
  backend_python: tuple[str, ...]
  verdict_before: str
  fresh_seeds: tuple[int, ...]
  states: int
  step_time: StepTime | None
  shift: Shift | None
  remaining: tuple[Remaining, ...]
  tried: tuple[str, ...]
  checks: int


@dataclasses.dataclass(frozen=True)
class Aligned:
  """The settings, and the worst check of their confirmation."""

  alignment: Alignment
  confirmation: results.Result
  seed: int  # of that check
  before: results.Result  # the user's own check, without the settings

  def published(self, notes: Sequence[str]) -> results.Result:
    """Returns the report's result; the notes tell every format the outcome."""
    result = self.confirmation
    return dataclasses.replace(
      result,
      notes=(*notes, *result.notes),
      extra={**result.extra, 'alignment': dataclasses.asdict(self.alignment)},
    )
