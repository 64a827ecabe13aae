"""What `baseline` finds."""

import dataclasses

from mujoco_parity.core import results


@dataclasses.dataclass(frozen=True)
class Parting:
  """The first number whose bits differ."""

  step: int
  part: str  # of the state
  element: str
  recorded: float
  value: float
  final_distance: float  # the largest in qpos, after the last step


@dataclasses.dataclass(frozen=True)
class Change:
  """One fingerprint of the build that is no longer the recorded one."""

  name: str
  recorded: str | None
  value: str


@dataclasses.dataclass(frozen=True)
class Verification:
  """A baseline, run again."""

  steps: int
  build_changes: tuple[Change, ...]
  model_changes: tuple[str, ...]  # the names of parameters
  resized: bool = False  # if the state has another size, nothing was run
  parting: Parting | None = None

  @property
  def verdict(self) -> str:
    return results.DIFFERS if self.resized or self.parting else results.MATCH
