"""What `baseline` finds, and its document."""

import dataclasses

from mujoco_parity.core import results
from mujoco_parity.report.document import Block
from mujoco_parity.report.document import Document
from mujoco_parity.report.document import Labelled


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


def describe(path: str, found: Verification) -> Document:
  """Returns the verdict, and what has changed since the recording."""
  changes: list[Block] = [
    Labelled('changed', f'{each.name}, from {each.recorded} to {each.value}')
    for each in found.build_changes
  ]
  if found.model_changes:
    listed = ', '.join(found.model_changes)
    changes.append(Labelled('changed', f'the model, in {listed}'))
  what = f'{found.steps} steps repeat bit for bit'
  if found.resized:
    what = 'the state has another size'
  elif first := found.parting:
    what = (
      f'after step {first.step}, {first.part} of {first.element} is '
      f'{first.value:.9g} and was {first.recorded:.9g}; '
      f'qpos ends {first.final_distance:.3g} apart'
    )
    changes = changes or [
      'No fingerprint changed, so suspect the C library or the CPU.'
    ]
  if found.verdict == results.DIFFERS:
    changes.append('If this is meant, use --update, or run the .update target.')
  return Document(found.verdict, f'{path}: {what}', changes)
