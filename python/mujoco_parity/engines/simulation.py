"""Finds what a user has changed in their own backend model."""

import abc
from collections.abc import Callable, Collection, Iterable, Iterator
import copy
import dataclasses
from typing import Any, NamedTuple

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import worlds as worlds_lib
from mujoco_parity.core.record import Record
from mujoco_parity.core.states import States
from mujoco_parity.core.worlds import Edit
from mujoco_parity.io import models

_SIZES = ('nq', 'nv', 'nu', 'nbody', 'ngeom', 'nsite', 'nsensordata')


@dataclasses.dataclass(frozen=True, eq=False)
class Simulation:
  """The user's own objects, which are only read.

  Attributes:
    model: the backend's model.
    data: its batched data, or None if only a recording of it is left.
    mjm: the very MjModel object that `model` was made from. A backend that is
      given a different MjModel, as in an experiment, makes the same changes to
      `model`. If this is None, a backend takes only the user's options.
  """

  model: Any
  data: Any
  mjm: mujoco.MjModel | None
  _converted: list[Any] = dataclasses.field(default_factory=list, init=False)

  def converted(self, put_model: Callable[[mujoco.MjModel], Any]) -> Any:
    """Returns the backend's conversion of `mjm`, which experiments share."""
    assert self.mjm is not None
    if not self._converted:
      self._converted.append(put_model(self.mjm))
    return self._converted[0]


class Live(NamedTuple):
  """A batch as a framework or a user runs it.

  Attributes:
    mjm: the MjModel that `model` was made from.
    model: the backend's model, with the fields that differ by world.
    data: its batched data.
  """

  mjm: mujoco.MjModel
  model: Any
  data: Any


class Capacities(NamedTuple):
  """The buffer sizes for one world, where a backend has a limit."""

  nconmax: int | None = None
  njmax: int | None = None


class Reader(abc.ABC):
  """Compares the user's model with a fresh one that is made from `mjm`.

  Only what differs between the two is the user's change. The backend's own
  conversion of an MjModel is therefore still judged.

  Attributes:
    backend: the name of the backend that runs such a model.
    device: where the model is, as --device calls it.
    in_place: whether such a model is randomized by writing to it.
  """

  backend: str
  device: str
  in_place: bool

  def __init__(self, mjm: mujoco.MjModel, model: Any) -> None:
    for size in _SIZES:
      if (theirs := getattr(model, size)) != getattr(mjm, size):
        raise errors.InputError(
          f'm was not made from this MjModel: its {size} is {theirs}, and '
          f"the MjModel's is {getattr(mjm, size)}"
        )
    self._mjm, self.model = mjm, model
    with models.quiet():
      self._fresh = self._put_model()
    self._usual = {
      name: np.ravel(values)
      for by_world in (True, False)
      for name, values in self._fields(self._fresh, by_world)
    }

  @abc.abstractmethod
  def _put_model(self) -> Any:
    """Returns the backend's model of the MjModel, as it is."""

  @abc.abstractmethod
  def _fields(
    self, model: Any, by_world: bool
  ) -> Iterator[tuple[str, np.ndarray]]:
    """Yields the MjModel's fields that may differ by world, or the others."""

  @abc.abstractmethod
  def last_pass(
    self, data: Any, states: States, rows: np.ndarray, names: Collection[str]
  ) -> Record | None:
    """Returns the forward pass that a batch last computed, for some worlds.

    Args:
      data: the batch. If it has no axis of worlds, the result is None.
      states: the states of all its worlds.
      rows: the worlds to read.
      names: the arrays to read, as far as the data has them.
    """

  def options(self) -> dict[str, str]:
    """Returns the backend's own options that the user has changed."""
    return {}

  def capacities(self, data: Any, worlds: int) -> Capacities:
    del data, worlds
    return Capacities()

  def as_it_runs(self) -> mujoco.MjModel:
    """Returns the MjModel with the changes that cannot differ by world."""
    mjm = copy.copy(self._mjm)
    for name, (columns, values) in self.edits(1, by_world=False).items():
      worlds_lib.write(mjm, name, columns, values[0])
    return mjm

  def edits(self, worlds: int, by_world: bool) -> dict[str, Edit]:
    """Returns the current changes, with a row for each world or one for all."""
    return self.edits_in(self._fields(self.model, by_world), worlds, by_world)

  def edits_in(
    self, fields: Iterable[tuple[str, np.ndarray]], worlds: int, by_world: bool
  ) -> dict[str, Edit]:
    """Returns the changes in some values of the model's fields."""
    found = {}
    for name, values in fields:
      usual = self._usual[name]
      if not usual.size:
        continue
      if values.size % usual.size:
        raise errors.InputError(
          f'm was not made from this MjModel: its {name} has the shape '
          f'{values.shape}, where a world has {usual.size} numbers'
        )
      edit = Edit.between(usual, values.reshape(-1, usual.size))
      if not len(edit.columns):
        continue
      if usual.size != worlds_lib.field(self._mjm, name).size:
        raise errors.InputError(
          f'your change to {name} cannot be given to MuJoCo, which lays that '
          'field out otherwise; make it in the MjModel'
        )
      if len(edit.values) > 1:
        edit = self._for_each_world(name, edit, worlds, by_world)
      found[name] = edit
    return found

  def _for_each_world(
    self, name: str, edit: Edit, worlds: int, by_world: bool
  ) -> Edit:
    if not by_world or len(edit.values) > worlds:
      raise errors.InputError(
        f'{name} has values for {len(edit.values)} worlds, but '
        + (f'the data has {worlds}' if by_world else 'it cannot vary by world')
      )
    # if there are fewer rows than worlds, the worlds cycle through them
    return Edit(edit.columns, edit.of(np.arange(worlds)))


class Own(NamedTuple):
  """The reader of a user's or a framework's own model, and its data."""

  reader: Reader
  data: Any
