"""What `reduce` finds."""

from collections.abc import Mapping
import dataclasses
import enum

from mujoco_parity.core import results


class Stopped(enum.StrEnum):
  """Why the search ended."""

  RUNNING = 'running'  # it has not
  FINISHED = 'finished'
  BUDGET = 'budget'
  INTERRUPTED = 'interrupted'


@dataclasses.dataclass(frozen=True)
class Figures:
  """Of a search, and of what it wrote.

  Attributes:
    stopped: why it ended.
    seconds: since the command began.
    trials: how many models were judged.
    before: how many elements of each kind the user's model has.
    after: and the reduced one.
    files: the paths that were written.
    command: the check that shows the finding, from the files' folder.
    beyond_keyframe: the parts of the state that are kept as custom numerics.
    script_exit: the script's exit code, if it was run.
    world: the one of the user's batch that the model was made from, or None.
  """

  stopped: Stopped
  seconds: float
  trials: int
  before: Mapping[str, int]
  after: Mapping[str, int]
  files: list[str]
  command: str
  beyond_keyframe: list[str]
  script_exit: int | None
  world: int | None


@dataclasses.dataclass(frozen=True)
class Reduction:
  """Without figures, nothing was reduced and the result is the model's own."""

  result: results.Result  # of the reduced model, with the kept finding first
  figures: Figures | None = None

  @property
  def interrupted(self) -> bool:
    return bool(self.figures and self.figures.stopped == Stopped.INTERRUPTED)

  def published(self) -> results.Result:
    """Returns the result of the report."""
    if self.figures is None:
      return self.result
    extra = {'reduction': dataclasses.asdict(self.figures)}
    return dataclasses.replace(self.result, extra=extra)
