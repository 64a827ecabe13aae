"""What an engine computed. The judge sees nothing else of it."""

from collections.abc import Callable, Sequence
import dataclasses
import enum
from typing import Any, NamedTuple, Self

import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core.states import States


class Overflow(enum.IntFlag):
  """Which of an engine's buffers was full."""

  CONTACTS = 1
  ROWS = 2
  HEIGHT_FIELD = 4
  OTHER = 8


class Peak(NamedTuple):
  """The most contacts and constraint rows that the reference needs."""

  contacts: int = 0
  rows: int = 0


@dataclasses.dataclass(frozen=True, eq=False)
class Record:
  """An engine's outputs. Every array has one row for each state.

  What the engine does not have is None, or absent from `arrays`, and is
  reported as not compared.

  Attributes:
    states: what the engine was given.
    arrays: (states, numbers) by name in mjData; `step.NAME` is after a step.
    contacts: (states, contacts, 31), with the columns of batch.CONTACT.
    rows: the constraint rows, (states, rows, 8 or 9), sorted by key. The
      columns are those of batch.ROW, and then perhaps batch.JACOBIAN.
    iterations: (states,) the solver's iterations.
    overflow: (states,) bits of Overflow.
    other_model: (states,) where the engine's solve and step differ from
      MuJoCo's by design, as our adapter can tell from the model and the state
      alone.
    disclaimed: (states,) where the engine itself reports that they differ by
      design.
  """

  states: States
  arrays: batch.Batch
  contacts: np.ndarray | None = None
  rows: np.ndarray | None = None
  iterations: np.ndarray | None = None
  overflow: np.ndarray | None = None
  other_model: np.ndarray | None = None
  disclaimed: np.ndarray | None = None

  def __len__(self) -> int:
    return len(self.states)

  def replace(self, **changes: Any) -> Self:
    return dataclasses.replace(self, **changes)

  def _each(self, change: Callable[[str], np.ndarray]) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(self)][2:]
    return {n: change(n) for n in names if getattr(self, n) is not None}

  def take(self, rows: slice | np.ndarray) -> Self:
    return self.replace(
      states=self.states.take(rows),
      arrays=batch.take(self.arrays, rows),
      **self._each(lambda name: getattr(self, name)[rows]),
    )

  @staticmethod
  def join(records: Sequence['Record']) -> 'Record':
    return Record(
      States.join([each.states for each in records]),
      batch.join([each.arrays for each in records]),
      **records[0]._each(
        lambda name: batch.stack([getattr(each, name) for each in records])
      ),
    )

  def without_step(self) -> Self:
    kept = {k: v for k, v in self.arrays.items() if not k.startswith('step.')}
    return self.replace(arrays=kept)


@dataclasses.dataclass(frozen=True, eq=False)
class Trajectory:
  """A rollout. Every array has one row for each step.

  Attributes:
    after: the arrays after each step, by name in mjData: the evolving parts of
      the state, and whichever of OBSERVED the engine has.
    overflow: bits of Overflow.
  """

  OBSERVED = ('sensordata', 'tree_asleep')

  after: batch.Batch
  overflow: np.ndarray

  def __len__(self) -> int:
    return len(self.overflow)

  def __getitem__(self, name: str) -> np.ndarray:
    return self.after[name]

  def take(self, steps: slice) -> 'Trajectory':
    return Trajectory(batch.take(self.after, steps), self.overflow[steps])

  def first(self, steps: int) -> 'Trajectory':
    return self.take(slice(steps))

  def then(self, later: 'Trajectory') -> 'Trajectory':
    after = {k: np.concatenate([self[k], later[k]]) for k in later.after}
    return Trajectory(after, np.concatenate([self.overflow, later.overflow]))

  def visited(self, plan: States) -> States:
    """Returns the state before each step, given the plan that was followed."""
    with np.errstate(over='ignore'):
      return plan.replace({
        name: np.concatenate([plan[name][:1], after[:-1]])
        for name, after in self.after.items()
        if name in plan.parts
      })  # fmt: skip
