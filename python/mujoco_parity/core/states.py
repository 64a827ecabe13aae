"""Many integration states of one model, rounded to float32."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
import copy
import dataclasses
import operator
from typing import Any, Self

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core.worlds import Worlds

# together these are mjSTATE_INTEGRATION: what a step advances, and what the
# user sets before each step
EVOLVING = (
  'time',
  'qpos',
  'qvel',
  'act',
  'history',
  'plastic',
  'qacc_warmstart',
  'plugin_state',
)
DRIVING = (
  'ctrl',
  'qfrc_applied',
  'xfrc_applied',
  'eq_active',
  'mocap_pos',
  'mocap_quat',
  'userdata',
)


# begins the names of the custom numerics in which `reduce` keeps what a
# keyframe cannot hold
EXTRA_PREFIX = 'state/'


@dataclasses.dataclass(frozen=True, eq=False)
class States:
  """A float32 array for each part of the state, with a row for each state.

  Rounding here makes every engine start from exactly the same numbers. Parts
  that the model does not have are left out. States from a user's batch carry
  their worlds, so every engine that is given the states also gets each world's
  parameters.
  """

  parts: Mapping[str, np.ndarray]
  worlds: Worlds | None = None

  @classmethod
  def of(cls, parts: Mapping[str, Any], worlds: Worlds | None = None) -> Self:
    arrays = {k: np.asarray(v, np.float32) for k, v in parts.items()}
    return cls({k: v.reshape(len(v), -1) for k, v in arrays.items()}, worlds)

  @classmethod
  def from_data(cls, datas: Iterable[mujoco.MjData]) -> Self:
    rows = [read(mjd) for mjd in datas]
    return cls.of({name: [row[name] for row in rows] for name in rows[0]})

  @classmethod
  def join(cls, groups: Sequence['States']) -> Self:
    names = groups[0].parts
    parts = {k: np.concatenate([g[k] for g in groups]) for k in names}
    worlds = [g.worlds for g in groups if g.worlds]
    return cls(parts, Worlds.join(worlds) if worlds else None)

  def __len__(self) -> int:
    return len(self.parts['time'])

  def __getitem__(self, name: str) -> np.ndarray:
    return self.parts[name]

  def take(self, rows: slice | np.ndarray | list[int]) -> Self:
    parts = {k: v[rows] for k, v in self.parts.items()}
    return type(self)(parts, self.worlds and self.worlds.take(rows))

  def spaced(self, most: int) -> Self:
    """Returns at most `most` states, evenly spaced through the sequence."""
    return self.take(spaced(len(self), most))

  def repeat(self, count: int) -> Self:
    """Returns `count` copies of the first state."""
    return self.take(np.zeros(count, int))

  def replace(self, parts: Mapping[str, Any]) -> Self:
    """Returns these states with parts replaced. Unknown parts are ignored."""
    known = {k: v for k, v in parts.items() if k in self.parts}
    return self.of({**self.parts, **known}, self.worlds)

  def finite(self) -> np.ndarray:
    """Returns which states hold only finite numbers."""
    return np.all(
      [np.isfinite(v).all(axis=1) for v in self.parts.values()], axis=0
    )

  def without_bad_warm_starts(self) -> Self:
    """Returns the states with each warm start that is not finite set to zero.

    MuJoCo never keeps such a warm start: a bad qacc makes it reset the data.
    """
    warm = self.parts.get('qacc_warmstart')
    if warm is None or np.isfinite(warm).all():
      return self
    sound = np.isfinite(warm).all(axis=1, keepdims=True)
    return self.replace({'qacc_warmstart': np.where(sound, warm, 0)})

  def only(self, names: Iterable[str]) -> dict[str, np.ndarray]:
    return {name: self.parts[name] for name in names if name in self.parts}

  def parameter(self, mjm: mujoco.MjModel, name: str) -> np.ndarray:
    """Returns a model field, with a row for each state or one row for all."""
    usual = np.asarray(operator.attrgetter(name)(mjm))
    if not (self.worlds and name in self.worlds.edits):
      return usual[None]
    return self.worlds.filled(name, usual).reshape(-1, *usual.shape)

  def model(self, mjm: mujoco.MjModel, row: int = 0) -> mujoco.MjModel:
    """Returns the model of a state's world; `mjm` itself if none is edited."""
    if self.worlds and self.worlds.edits:
      mjm = copy.copy(mjm)
      self.worlds.apply(mjm, row)
    return mjm

  def models(self, mjm: mujoco.MjModel) -> Iterator[mujoco.MjModel]:
    """Yields each state's model. It is one copy, which the next overwrites."""
    own = self.model(mjm) if len(self) else mjm
    for row in range(len(self)):
      if self.worlds and own is not mjm:
        self.worlds.apply(own, row)
      yield own

  def to_data(self, mjm: mujoco.MjModel, row: int = 0) -> mujoco.MjData:
    mjd = mujoco.MjData(mjm)
    for name, values in self.parts.items():
      if name == 'time':
        mjd.time = values[row, 0]
      else:
        getattr(mjd, name).flat = values[row]
    return mjd


def spaced(count: int, most: int) -> np.ndarray:
  """Returns at most `most` indices, evenly spread from 0 to `count` - 1."""
  return np.linspace(0, count - 1, min(count, most)).astype(int)


def read(mjd: mujoco.MjData) -> dict[str, np.ndarray]:
  """Returns a flat copy of each part of the state that the model has."""
  parts = {
    name: np.array(getattr(mjd, name, ()), float).ravel()
    for name in EVOLVING + DRIVING
  }
  return {name: values for name, values in parts.items() if values.size}


def initial(mjm: mujoco.MjModel, keyframe: int | str | None = None) -> States:
  """Returns a keyframe, given by name or index, or else the default state."""
  mjd = mujoco.MjData(mjm)
  if keyframe is not None:
    mujoco.mj_resetDataKeyframe(mjm, mjd, _keyframe_index(mjm, keyframe))
  state = States.from_data([mjd])
  return state if keyframe is None else state.replace(extras(mjm))


def extras(mjm: mujoco.MjModel) -> dict[str, np.ndarray]:
  """Returns the parts of the keyframes' state that custom numerics hold."""
  state, found = initial(mjm), {}
  for numeric in map(mjm.numeric, range(mjm.nnumeric)):
    name = numeric.name.removeprefix(EXTRA_PREFIX)
    if name != numeric.name and name in state.parts:
      if numeric.data.size != state[name].size:
        raise errors.InputError(
          f'the numeric {numeric.name} needs {state[name].size} numbers'
        )
      found[name] = np.array([numeric.data])
  return found


def _keyframe_index(mjm: mujoco.MjModel, keyframe: int | str) -> int:
  names = [mjm.key(i).name for i in range(mjm.nkey)]
  numbers = [str(i) for i in range(mjm.nkey)]
  # a number is an index, unless it is out of range and a key has that name
  for valid in (numbers, names):
    if keyframe != '' and str(keyframe) in valid:
      return valid.index(str(keyframe))
  listed = [f'{i} ({n})' if n else str(i) for i, n in enumerate(names)]
  raise errors.unknown('keyframe', keyframe, listed)
