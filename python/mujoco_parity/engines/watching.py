"""What trips a guard, and what an engine's ring of last steps hands over.

The rule is written for NumPy and for JAX alike. MJWarp's kernels repeat it.
"""

import abc
from collections.abc import Mapping
import dataclasses
from typing import Any, NamedTuple

import mujoco
import numpy as np

from mujoco_parity.core import states as states_lib
from mujoco_parity.core.worlds import Edit
from mujoco_parity.engines import simulation

# Why a world is saved. A bit's place is that of its name.
KINDS = (
  'nan',
  'runaway',
  'input',
  'warm_start',
  'rows',
  'contacts',
  'collider',
  'sample',
)
NAN, RUNAWAY, INPUT, WARM_START, ROWS, CONTACTS, COLLIDER, SAMPLE = (
  1 << place for place in range(len(KINDS))
)
OUTPUT = SAMPLE << 1  # a NaN in what the last pass computed
FAST = SAMPLE << 2  # a speed that is no longer calm
BLOWN = NAN | RUNAWAY | INPUT | WARM_START | OUTPUT
OVERFLOWS = ROWS | CONTACTS | COLLIDER

# The bit that a bad number in each part sets. Others may hold anything.
WATCHED = {
  **dict.fromkeys(('qpos', 'qvel', 'act'), NAN),
  'qacc_warmstart': WARM_START,
  **dict.fromkeys(
    ('ctrl', 'qfrc_applied', 'xfrc_applied', 'mocap_pos', 'mocap_quat'), INPUT
  ),
}
# These still show a NaN after a reset has replaced the state.
OUTPUTS = ('sensordata', 'qacc_smooth', 'qfrc_constraint')

LARGEST = float(mujoco.mjMAXVAL)  # MuJoCo calls a larger number bad too
MAX_SPEED = 1000.0  # in rad/s
CALM = 0.1  # of that speed
SUDDEN = 0.1  # of a speed, gained or lost in one step
HOPELESS = 100.0  # times that speed, however it was reached
MOST_STEPS = 64  # in a ring
MOST_CALM_AGE = 4  # rings, after which a calm state gives way to a newer one
PER_KIND = 3  # worlds that are saved

_GRAVITY = 9.81
_LEVER = 0.1  # in metres; it makes a linear speed of an angular one


class Rule(NamedTuple):
  """When a world has blown up.

  A wheel or a falling body may be fast. A dof runs away if it is past its limit
  and its speed also changes suddenly, as it does when a step is unstable.

  Attributes:
    limits: (nv,) speeds.
    timestep: the model's.
  """

  limits: np.ndarray
  timestep: float

  @classmethod
  def of(cls, mjm: mujoco.MjModel, max_speed: float) -> 'Rule':
    joints = mjm.dof_jntid
    kinds, places = mjm.jnt_type[joints], np.arange(mjm.nv)
    is_free = kinds == int(mujoco.mjtJoint.mjJNT_FREE)
    is_linear = kinds == int(mujoco.mjtJoint.mjJNT_SLIDE)
    is_linear |= is_free & (places - mjm.jnt_dofadr[joints] < 3)
    # gravity tells of a model in millimetres
    unit = max(float(np.linalg.norm(mjm.opt.gravity)) / _GRAVITY, 1)
    limits = max_speed * np.where(is_linear, _LEVER * unit, 1)
    return cls(limits.astype(np.float32), float(mjm.opt.timestep))

  def bits(self, arrays: Mapping[str, Any], xp: Any = np) -> Any:
    """Returns what is wrong with each world; the last axes are flat numbers."""
    speed = xp.abs(arrays['qvel'])
    change = xp.abs(arrays['qacc_warmstart']) * self.timestep
    sudden = (speed > self.limits) & (change > SUDDEN * speed)
    found = RUNAWAY * (sudden | (speed > HOPELESS * self.limits)).any(axis=-1)
    found |= FAST * (speed > CALM * self.limits).any(axis=-1)
    for name, values in arrays.items():
      if name in WATCHED:
        found |= WATCHED[name] * ~(xp.abs(values) <= LARGEST).all(axis=-1)
      elif name in OUTPUTS:
        found |= OUTPUT * xp.isnan(values).any(axis=-1)
    return found


def tripped(now: Any, held: Any, xp: Any = np) -> tuple[Any, Any]:
  """Returns the kinds of incident that begin in each world, and what to hold.

  A world trips once, and not again until it has been sound or was reset.

  Args:
    now: the bits of the rule, and those of OVERFLOWS.
    held: what the last call returned second.
    xp: NumPy, or its like.
  """
  was_reset = (held & NAN != 0) & (now & NAN == 0)
  now = xp.where(was_reset, now & ~OUTPUT, now)
  held = xp.where(was_reset, 0, held)
  kind = xp.where(now & OUTPUT != 0, NAN, 0)
  for bit in (WARM_START, INPUT, RUNAWAY, NAN):  # the last one holds
    kind = xp.where(now & bit != 0, bit, kind)
  kinds = xp.where(held & BLOWN != 0, 0, kind)
  # a world that has blown up may well overflow, and that is no news
  kinds |= xp.where((now | held) & BLOWN != 0, 0, now & ~held & OVERFLOWS)
  return kinds, now | xp.where(now & FAST != 0, held & RUNAWAY, 0)


def widths(mjm: mujoco.MjModel) -> dict[str, int]:
  """Returns how many numbers each part of the model's state has."""
  parts = states_lib.read(mujoco.MjData(mjm))
  return {name: values.size for name, values in parts.items()}


def split(rows: np.ndarray, sizes: Mapping[str, int]) -> dict[str, np.ndarray]:
  """Returns the parts of states whose numbers lie side by side."""
  ends = np.cumsum(list(sizes.values()))
  return dict(zip(sizes, np.split(rows, ends[:-1], axis=-1), strict=True))


@dataclasses.dataclass(frozen=True, eq=False)
class Catch:
  """A world's last steps, as they were when it tripped the guard.

  All worlds share the pool of contacts. When that is full, the rows are not
  steps of one world, but all worlds before one step.

  Attributes:
    kind: one of KINDS.
    world: its place in the batch.
    worlds: the size of the batch.
    step: how many steps had been taken when it was seen.
    steps: (rows,) how many had been taken before each row.
    parts: (rows, numbers) by name.
    edits: the world's own values of the model, as one row.
    room: the engine's capacities, and how much of each the last pass asked for.
    written: (rows,) where a state is known not to be what the steps had left.
  """

  kind: str
  world: int
  worlds: int
  step: int
  steps: np.ndarray
  parts: Mapping[str, np.ndarray]
  edits: Mapping[str, Edit]
  room: Mapping[str, int] = dataclasses.field(default_factory=dict)
  written: np.ndarray | None = None


class Settings(NamedTuple):
  """What the user has asked of a guard.

  Attributes:
    max_speed: see Rule.
    memory: the most bytes that the ring may take.
    sample_every: after so many steps a sound world is handed over, if not 0.
  """

  max_speed: float
  memory: int
  sample_every: int


class Watcher(abc.ABC):
  """Keeps the last steps of every world where the engine runs.

  `catches`, `counts` and `common` are called from another thread, and never
  wait for the device.
  """

  def __init__(
    self, mjm: mujoco.MjModel, reader: simulation.Reader, settings: Settings
  ) -> None:
    self.mjm, self.reader, self.settings = mjm, reader, settings
    self.rule = Rule.of(reader.as_it_runs(), settings.max_speed)
    self._common = reader.edits(1, by_world=False)

  @abc.abstractmethod
  def watch(self, data: Any, ring: Any, steps: int) -> Any:
    """Keeps the state of each world, and looks at it.

    Args:
      data: the engine's.
      ring: one that the caller carries, or None for the watcher's own.
      steps: how many will be taken from this state; 0 only looks at it.

    Returns:
      The caller's ring, with the state.
    """

  def ring(self, data: Any) -> Any:
    """Returns an empty ring to carry, if the engine's arrays never change."""
    del data

  @abc.abstractmethod
  def catches(self) -> list[Catch]:
    """Returns what has been caught since the last call."""

  @abc.abstractmethod
  def counts(self) -> np.ndarray:
    """Returns how many incidents of each of KINDS there have been."""

  def common(self) -> Mapping[str, Edit]:
    """Returns the user's changes to the fields that all worlds share."""
    return self._common

  @abc.abstractmethod
  def finish(self) -> None:
    """Looks at what the last step left, and waits for the device."""
