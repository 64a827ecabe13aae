"""What a training loop calls of an engine, besides its step."""

from collections.abc import Collection, Mapping, Sequence
import importlib
import importlib.util
from typing import NamedTuple

import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import batch
from mujoco_parity.core.states import States
from mujoco_parity.engines import backend
from mujoco_parity.engines import interface


class UnsupportedError(errors.InconclusiveError):
  """The engine has no such call, or we cannot reach it."""


class Capacity(NamedTuple):
  """A buffer's default size for one world, and the size that is needed."""

  default: int
  needed: int


class Filter(NamedTuple):
  """Which geoms rays may hit, as mj_ray takes it."""

  geomgroup: tuple[int, ...] | None = None
  flg_static: bool = True
  bodyexclude: int = -1


class Rays(NamedTuple):
  """Origins and directions, as (worlds, rays, 3), and what they may hit."""

  pnt: np.ndarray
  vec: np.ndarray
  filter: Filter


class Calls:
  """The calls of one backend. Its folder overrides them in `calls.py`."""

  def __init__(self, engine: backend.Backend) -> None:
    self.engine = engine

  def _lacks(self, what: str) -> UnsupportedError:
    if not self.engine.LIVE:
      return UnsupportedError('a trace cannot be run again')
    return UnsupportedError(f'{self.engine.TRAITS.title} offers no {what}')

  def start(self, states: States) -> interface.Engine:
    """Returns a batch of exactly these worlds."""
    if not self.engine.LIVE:
      raise self._lacks('run')
    return self.engine.start(states)

  def fresh(self, worlds: int) -> interface.Engine:
    """Returns this many worlds of new data, as the engine makes it."""
    raise self._lacks('fresh data to look at')

  def read(self, run: interface.Engine) -> batch.Batch:
    """Returns the state of a run, and its `overflow`.

    An engine that offers `fresh` also returns the arrays of fields.RESET that
    it has, and `contact`: the sum of each column of batch.CONTACT over a
    world's contacts.

    Args:
      run: a run that `start` or `fresh` made.
    """
    return run.read() | {'overflow': run.mishaps().overflow}

  def reset(self, run: interface.Engine, worlds: np.ndarray) -> None:
    """Resets the masked worlds of a run that `fresh` made."""
    raise self._lacks('call that resets data')

  def per_world(self) -> Collection[str]:
    """Returns the fields of the model that `set_const` can be given."""
    raise self._lacks('set_const')

  def set_const(
    self,
    edits: Mapping[str, np.ndarray],
    states: States,
    constants: Collection[str],
  ) -> batch.Batch:
    """Edits a private model, and has the engine derive its constants.

    Args:
      edits: by name in mjModel, with a row for each world.
      states: what the worlds' data holds during the call.
      constants: names in mjModel, or `meaninertia`.

    Returns:
      The constants that the engine has, with a row for each world.
    """
    raise self._lacks('set_const')

  def inverse(self, states: States, qacc: np.ndarray) -> batch.Batch:
    """Returns qfrc_inverse and qfrc_constraint at qacc, and any `overflow`."""
    raise self._lacks('inverse dynamics')

  def rays(
    self, states: States, casts: Sequence[Rays]
  ) -> tuple[batch.Batch, list[batch.Batch]]:
    """Casts rays in each state.

    Args:
      states: one for each world.
      casts: one for each call of the engine.

    Returns:
      The poses that the rays were cast against: geom_xpos, and geom_xmat or
      geom_xquat. Then, for each cast, `geom` and `dist` as (worlds, rays), and
      `normal` if the engine gives it.
    """
    raise self._lacks('rays')

  def jacobians(self, states: States, points: np.ndarray) -> batch.Batch:
    """Computes the Jacobians of one point of each body.

    Args:
      states: one for each world.
      points: as (worlds, bodies, 3).

    Returns:
      `jacp` and `jacr`, as (worlds, bodies, dofs, 3), and the `cdof` and
      `subtree_com` that they were computed from.
    """
    raise self._lacks('Jacobians')

  def derivatives(
    self, states: States, reverse: bool
  ) -> tuple[batch.Batch, np.ndarray]:
    """Differentiates one step from each state.

    Args:
      states: one for each world.
      reverse: whether in reverse mode, and not in forward mode.

    Returns:
      The next fields.STEP_OUTPUTS, and their Jacobian by fields.STEP_INPUTS as
      (worlds, outputs, inputs). Those that the states lack are left out.
    """
    raise self._lacks('derivatives of a step')

  def capacities(self, states: States) -> dict[str, Capacity]:
    """Returns the fixed buffers, by the name of the option that sizes each."""
    del states
    return {}


def of(engine: backend.Backend) -> Calls:
  """Returns the Calls that a backend's folder defines, or the base class."""
  for cls in type(engine).__mro__:
    folder = cls.__module__.rpartition('.')[0]
    inside = folder.startswith(f'{__package__}.')
    if inside and importlib.util.find_spec(f'{folder}.calls'):
      return importlib.import_module(f'{folder}.calls').Calls(engine)
  return Calls(engine)
