"""Runs that show how far float32 moves each stage, given the same inputs."""

from collections.abc import Mapping
import copy
import functools
import math
from typing import NamedTuple
import zlib

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import batch
from mujoco_parity.core import compiled
from mujoco_parity.core import fields
from mujoco_parity.core import parameters
from mujoco_parity.core.record import Peak
from mujoco_parity.core.record import Record
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import native
from mujoco_parity.engines.reference import staged
from mujoco_parity.judge.tolerance.allowances import EPSILON

# the most samples taken for a state that still fails
MOST_SAMPLES: int = compiled.rules.MOST_SAMPLES

# An implicit integrator asks whether a force is exactly at its limit, and a
# delay finds a sample by its exact time. Moving these would make the shadows
# jump in ordinary states, and excuse real faults.
_EXACT_PARAMETERS = (
  'actuator_forcerange',
  'actuator_delay',
  'sensor_delay',
  'sensor_interval',
)
_SCALED_STATE = ('qvel', 'act', 'ctrl', 'qfrc_applied', 'xfrc_applied')
_NEIGHBOUR_STEPS = 128  # float32 steps; with fewer, neighbours would coincide
# the convex collider stops anywhere within ccd_tolerance, so every second
# sample scales that tolerance
_CCD_FACTORS = (1.0, 10.0, 1.0, 0.1)


def rounded(mjm: mujoco.MjModel) -> mujoco.MjModel:
  """Returns the model as a float32 engine holds it."""
  result = copy.copy(mjm)
  for name, value in parameters.of(mjm).items():
    if np.asarray(value).dtype == float:
      with np.errstate(over='ignore'):
        parameters.put(result, name, np.float32(value))
  if mjm.nhistory:
    result.opt.timestep = mjm.opt.timestep
  for name in _EXACT_PARAMETERS:
    parameters.put(result, name, parameters.get(mjm, name))
  return result


@functools.lru_cache(4096)
def _pattern(name: str, sample: int, width: int) -> np.ndarray:
  """Returns random relative errors of up to one float32 epsilon.

  They are the same for every state, so results do not depend on the chunking.
  """
  rng = np.random.default_rng([zlib.crc32(name.encode()), sample])
  return EPSILON * rng.uniform(-1, 1, width)


def within_rounding(state: batch.Batch, sample: int) -> batch.Batch:
  """Returns the state with qpos moved by up to the rounding of a pose."""
  qpos = state['qpos']
  size = fields.BY_NAME['xpos'].epsilons * np.fmax(np.abs(qpos), 1)
  return {
    **state,
    'qpos': qpos + size * _pattern('pose', sample, qpos.shape[1]),
  }


def displaced(
  mjm: mujoco.MjModel, xipos: np.ndarray, sample: int
) -> mujoco.MjModel:
  """Returns a model with each body moved by one float32 step of its position.

  This emulates the rounding of poses where a stage cannot be given the
  backend's poses. Far from the origin, it is much more than the rounding of
  qpos.

  Args:
    mjm: the model.
    xipos: where its bodies are, with a row a body.
    sample: chooses the directions.
  """
  result = copy.copy(mjm)
  result.body_sameframe[1:] = mujoco.mjtSameFrame.mjSAMEFRAME_NONE
  size = np.abs(xipos).max(axis=1, keepdims=True)
  for name in ('body_pos', 'body_ipos'):
    values = getattr(result, name)
    values += size * _pattern(name, sample, values.size).reshape(values.shape)
  return result


def neighbour(state: Mapping[str, np.ndarray], sample: int) -> batch.Batch:
  """Returns a state that is physically the same, but rounds differently."""
  moved = dict(state)
  for name in state.keys() & {'qpos', *_SCALED_STATE}:
    values = state[name]
    size = np.fmax(np.abs(values), 1) if name == 'qpos' else values
    pattern = _pattern(name, sample, values.shape[1])
    moved[name] = values + _NEIGHBOUR_STEPS * size * pattern
  return moved


def stage_inputs(arrays: batch.Batch) -> dict[str, tuple[int, ...]]:
  """Returns the shape in one state of each array that some stage takes."""

  def is_input(name: str) -> bool:
    # no stage takes the step's results or the sensors
    field = fields.BY_NAME.get(name)
    return not field or ('.' not in name and field.stage != 'sensors')

  return {
    name: each.shape[1:] for name, each in arrays.items() if is_input(name)
  }


def patterns(
  shapes: Mapping[str, tuple[int, ...]], sample: int
) -> list[np.ndarray]:
  """Returns the relative errors by which a sample moves each of some inputs."""
  return [
    _pattern(name.removeprefix('state.'), sample, math.prod(shape))
    for name, shape in shapes.items()
  ]


def search_tolerances(mjm: mujoco.MjModel) -> np.ndarray:
  """Returns the ccd_tolerance of the first samples; it repeats after those."""
  return float(np.float32(mjm.opt.ccd_tolerance)) * np.array(_CCD_FACTORS)


class Jitter:
  """Copies of every stage's inputs, each moved by up to one float32 step.

  This applies cc/judge/jitter.h to a batch.
  """

  def __init__(
    self, mjm: mujoco.MjModel, state: Mapping[str, np.ndarray], given: Record
  ) -> None:
    self._model, self._given = compiled.model(mjm), given
    self._parts = list(state)
    self._inputs = staged.inputs(state, given)

  def sample(self, sample: int, rows: np.ndarray) -> tuple[batch.Batch, Record]:
    """Returns the moved state and the moved results of the backend."""
    shapes = stage_inputs(self._inputs)
    moved = compiled.rules.jitter(
      self._model, batch.take(self._inputs, rows), shapes, patterns, sample
    )
    state = {name: moved.pop(f'state.{name}') for name in self._parts}
    contacts, efc = (
      batch.as_table(moved.pop(name), shapes[name][1])
      if name in moved
      else None
      for name in ('contact', 'efc')
    )
    return state, Record(self._given.states.take(rows), moved, contacts, efc)


class Builds(NamedTuple):
  """Our float32 and float64 builds of the same MuJoCo source."""

  single: evaluator.Engine
  double: evaluator.Engine


class Shadows:
  """The engines that shadow one model."""

  def __init__(self, mjm: mujoco.MjModel, peak: Peak, mode: str) -> None:
    self._rounded = rounded(mjm)
    self._emulator: evaluator.Engine | None = None
    self.native: Builds | None = None
    if mode == 'native' or (mode == 'auto' and native.version()):
      try:
        self.native = Builds(
          native.engine('f32', mjm, peak),
          native.engine('f64', mjm, peak),
        )
      except errors.InconclusiveError:
        if mode == 'native':
          raise

  def emulator(self) -> evaluator.Engine:
    """Returns the installed MuJoCo on the rounded model."""
    if self._emulator is None:
      self._emulator = evaluator.installed(self._rounded)
    return self._emulator
