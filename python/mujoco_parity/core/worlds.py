"""The worlds of a batch: one model, and the numbers in which they differ."""

from collections.abc import Iterator, Mapping, Sequence
import dataclasses
import operator
from typing import NamedTuple, Self

import mujoco
import numpy as np


class Edit(NamedTuple):
  """The entries of one field in which any world differs from the model.

  Attributes:
    columns: (entries,) indices into the flattened field.
    values: (versions, entries); or one row, if all worlds have the same.
  """

  columns: np.ndarray
  values: np.ndarray

  @classmethod
  def between(cls, usual: np.ndarray, values: np.ndarray) -> 'Edit':
    """Returns the entries in which any row of `values` is not `usual`."""
    columns = np.flatnonzero((values != usual).any(axis=0))
    values = values[:, columns]
    return cls(columns, values[:1] if (values == values[0]).all() else values)

  def of(self, versions: np.ndarray) -> np.ndarray:
    return self.values[versions % len(self.values)]


def field(mjm: mujoco.MjModel, name: str) -> np.ndarray:
  """Returns a field such as body_mass or opt.gravity, flat."""
  return np.ravel(operator.attrgetter(name)(mjm))


def write(
  mjm: mujoco.MjModel, name: str, columns: np.ndarray, values: np.ndarray
) -> None:
  """Changes some entries of a field."""
  current = operator.attrgetter(name)(mjm)
  if isinstance(current, np.ndarray):
    current.flat[columns] = values
  else:
    owner, _, leaf = name.rpartition('.')
    setattr(getattr(mjm, owner) if owner else mjm, leaf, type(current)(*values))


@dataclasses.dataclass(frozen=True, eq=False)
class Worlds:
  """Each state's world in a batch, and the model of that world.

  A world that is randomized again at a reset has several versions of the model.

  Attributes:
    size: how many worlds the batch has.
    number: (states,) each state's world.
    version: (states,) each state's row in the edits.
    edits: by field, what the user has changed.
    derived: by field, what else CPU MuJoCo needs to follow those changes.
  """

  size: int
  number: np.ndarray
  version: np.ndarray
  edits: Mapping[str, Edit]
  derived: Mapping[str, Edit] = dataclasses.field(default_factory=dict)

  def take(self, rows: slice | np.ndarray | list[int]) -> Self:
    return dataclasses.replace(
      self, number=self.number[rows], version=self.version[rows]
    )

  @staticmethod
  def join(groups: Sequence['Worlds']) -> 'Worlds':
    """Joins states of one batch."""
    return dataclasses.replace(
      groups[0],
      number=np.concatenate([each.number for each in groups]),
      version=np.concatenate([each.version for each in groups]),
    )

  def as_edited(self) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yields each edited field's name, its columns and its values.

    The values have a row for each state, or one row for all.
    """
    return self._of_states(self.edits)

  def for_mujoco(self) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yields the same and then the derived fields: the order to write them."""
    yield from self._of_states(self.edits)
    yield from self._of_states(self.derived)

  def _of_states(
    self, edits: Mapping[str, Edit]
  ) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for name, edit in edits.items():
      shared = len(edit.values) == 1
      yield name, edit.columns, edit.values if shared else edit.of(self.version)

  def apply(self, mjm: mujoco.MjModel, row: int) -> None:
    """Edits `mjm` in place into the model of one state's world."""
    for name, columns, values in self.take([row]).for_mujoco():
      write(mjm, name, columns, values[0])

  def filled(self, name: str, usual: np.ndarray) -> np.ndarray:
    """Returns an edited field, flattened, with a row for each state."""
    edit = self.edits[name]
    values = np.tile(usual.ravel(), (len(self.version), 1))
    values[:, edit.columns] = edit.of(self.version)
    return values
