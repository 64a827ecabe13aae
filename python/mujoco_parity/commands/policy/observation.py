"""`worlds`: what the user's NumPy functions see of a run."""

import copy
import difflib
from typing import Any

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.commands.policy.episodes import Status
from mujoco_parity.core import layouts
from mujoco_parity.core import threads
from mujoco_parity.core.states import States
from mujoco_parity.engines import interface
from mujoco_parity.engines.reference import evaluator

# the rotation matrices that an engine may keep as quaternions
_QUATERNIONS = {
  'xmat': 'xquat',
  'geom_xmat': 'geom_xquat',
  'site_xmat': 'site_xquat',
}
# how these are laid out is each engine's own matter
_INTERNAL = (
  'efc', 'island', 'map_', 'bvh', 'moment_', 'ten_J', 'actuator_moment', 'wrap',
  'qM', 'qL', 'qH', 'qD', 'M', 'i', 'plugin_data', 'solver', 'maxuse',
)  # fmt: skip


class Beginning:
  """MuJoCo's forward pass in the starts, which every engine's run sees first.

  Attributes:
    starts: a state for each episode.
    model: the user's own copy of the model.
    shapes: that of each array of mjData which can be read, in one world.
  """

  def __init__(self, mjm: mujoco.MjModel, starts: States) -> None:
    self.starts, self.model = starts, copy.copy(mjm)
    self._engine = evaluator.installed(mjm)
    self._fields: dict[str, np.ndarray] = {}
    mjd = mujoco.MjData(mjm)
    self.shapes: dict[str, tuple[int, ...]] = {'time': ()} | {
      name: value.shape
      for name in dir(mjd)
      if not name.startswith(('_', *_INTERNAL))
      and isinstance(value := getattr(mjd, name), np.ndarray)
    }

  def names_read(self) -> list[str]:
    return list(self._fields)

  def field(self, name: str) -> np.ndarray:
    """Returns an array with one flat row a world."""
    if name not in self._fields:
      starts = self.starts
      program = evaluator.calls('resetData') + evaluator.sets(starts.parts)
      program += evaluator.calls('forward') + evaluator.gets(name)
      found = self._engine.run(
        program, len(starts), (), threads.count(), starts.worlds
      )
      self._fields[name] = found.get(name, np.zeros((len(starts), 0)))
    return self._fields[name]


class Source:
  """One run's arrays, fetched when they are first asked for after a step.

  A world whose episode has ended shows its beginning, so that the user's
  functions are never given a NaN.
  """

  def __init__(
    self,
    engine: interface.Engine,
    status: Status,
    beginning: Beginning,
    rng: np.random.Generator,
  ) -> None:
    self._engine, self.status = engine, status
    self.beginning, self.rng = beginning, rng
    self._fields: dict[str, np.ndarray] = {}

  def forget(self) -> None:
    """Drops the arrays of the step before."""
    self._fields = {}

  def field(self, name: str) -> np.ndarray:
    first, status = self.beginning.field(name), self.status
    if name not in self._fields:
      values = self._fetch(name, first) if status.step and first.size else first
      status.lose(~np.isfinite(values).all(axis=1), name)
      self._fields[name] = values
    values = np.where(status.ended[:, None], first, self._fields[name])
    return values.reshape(len(values), *self.beginning.shapes[name])

  def _fetch(self, name: str, like: np.ndarray) -> np.ndarray:
    values = read(self._engine, name)
    if values is None or values.size != like.size:
      raise errors.InconclusiveError(
        f'the policy or a metric reads {name}, which {self.status.engine} lacks'
      )
    return values.reshape(like.shape)


def read(run: interface.Engine, name: str) -> np.ndarray | None:
  """Returns an array of a run, from its quaternions if need be."""
  values = run.field(name)
  if values is None and name in _QUATERNIONS:
    if (quaternions := run.field(_QUATERNIONS[name])) is not None:
      return layouts.matrices(quaternions.astype(float))
  return values


class Observation:
  """The arrays of mjData, such as `qpos` and `xpos`, with a row a world.

  Each is a new float64 array, in the shape that mjData has it.
  """

  def __init__(self, source: Source) -> None:
    self._source = source

  @property
  def step(self) -> int:
    """How often the policy has acted in these episodes."""
    return self._source.status.step

  @property
  def ended(self) -> np.ndarray:
    """Which episodes are over."""
    return self._source.status.ended.copy()

  @property
  def rng(self) -> np.random.Generator:
    """Gives the same numbers in each engine's run."""
    return self._source.rng

  @property
  def model(self) -> mujoco.MjModel:
    """The nominal model, in which to look names up."""
    return self._source.beginning.model

  def __len__(self) -> int:
    return len(self._source.status.ended)

  def __getattr__(self, name: str) -> Any:
    if name.startswith('_'):
      raise AttributeError(name)
    if name not in (known := self._source.beginning.shapes):
      near = difflib.get_close_matches(name, known)
      hint = f'; nearest: {", ".join(near)}' if near else ''
      raise AttributeError(f'worlds has no array {name!r}{hint}')
    return self._source.field(name)
