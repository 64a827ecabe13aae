"""Runs that show how far float32 moves each stage, given the same inputs."""

from collections.abc import Mapping
import copy
import functools
from typing import NamedTuple
import zlib

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import batch
from mujoco_parity.core import fields
from mujoco_parity.core import layouts
from mujoco_parity.core import parameters
from mujoco_parity.core.record import Peak
from mujoco_parity.core.record import Record
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import native
from mujoco_parity.judge.tolerance import gaps
from mujoco_parity.judge.tolerance.allowances import EPSILON

MOST_SAMPLES = 24  # the most samples taken for a state that still fails

# fields whose components are rounded as a vector, by its length
_VECTORS = tuple('xpos xipos xanchor xaxis com cdof cvel cdof_dot'.split())
_ROTATIONS = ('quat', 'mat')
# An implicit integrator asks whether a force is exactly at its limit, and a
# delay finds a sample by its exact time. Moving these would make the shadows
# jump in ordinary states, and excuse real faults.
_EXACT = ('actuator_force',)
_EXACT_PARAMETERS = (
  'actuator_forcerange',
  'actuator_delay',
  'sensor_delay',
  'sensor_interval',
)
_MOVED_STATE = ('qpos', 'qvel', 'act', 'ctrl', 'qacc_warmstart')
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


class Jitter:
  """Copies of every stage's inputs, each moved by up to one float32 step."""

  def __init__(
    self, mjm: mujoco.MjModel, state: Mapping[str, np.ndarray], given: Record
  ) -> None:
    self._state, self._given = state, given
    self._sizes: dict[str, np.ndarray | None] = {
      name: np.abs(state[name]) for name in _MOVED_STATE if name in state
    }
    if 'history' in state and _interpolates(mjm):
      self._sizes['time'] = np.abs(state['time'])
    # no stage takes the step's results or the sensors as its input
    self._arrays = {
      name: values
      for name, values in given.arrays.items()
      if name not in fields.BY_NAME or _is_input(fields.BY_NAME[name])
    }
    for name, values in self._arrays.items():
      if name not in _EXACT:
        self._sizes[name] = _size(name, values)
    if (mass := self._arrays.get('M')) is not None:
      # factorizing adds errors of this size, which a solve then amplifies
      root = np.sqrt(np.abs(mass[:, mjm.M_rowadr + mjm.M_rownnz - 1]))
      row, column = layouts.mass_entries(mjm)
      self._sizes['M'] = root[:, row] * root[:, column]
    if 'qacc' in self._arrays:
      # a solver's sums keep the rounding of the points that it passed through
      passed = [self._arrays.get(name) for name in ('qacc', 'qacc_smooth')]
      passed.append(state['qacc_warmstart'])
      self._sizes['qacc'] = np.abs([p for p in passed if p is not None]).max(0)
    if given.contacts is not None:
      self._sizes['contact'] = _contact_sizes(given.contacts)
    if given.rows is not None:
      self._sizes['efc'] = sizes = np.abs(given.rows)
      sizes[..., batch.ROW.index('key')] = 0

  def sample(self, sample: int, rows: np.ndarray) -> tuple[batch.Batch, Record]:
    """Returns the moved state and the moved results of the backend."""
    listed, given = rows.tolist(), self._given

    def moved(name: str, values: np.ndarray) -> np.ndarray:
      if name not in self._sizes:
        return values[rows]
      pattern = _pattern(name, sample, values[0].size)
      result = gaps.nudged(values, self._sizes[name], pattern, listed)
      return result.reshape(len(rows), *values.shape[1:])

    return {k: moved(k, v) for k, v in self._state.items()}, Record(
      given.states.take(rows),
      {k: moved(k, v) for k, v in self._arrays.items()},
      None if given.contacts is None else moved('contact', given.contacts),
      None if given.rows is None else moved('efc', given.rows),
    )


def _is_input(field: fields.Field) -> bool:
  return '.' not in field.name and field.stage != 'sensors'


def _interpolates(mjm: mujoco.MjModel) -> bool:
  """Whether any history interpolates, so that its value varies with time."""
  return bool(
    mjm.actuator_history[:, 1].any() or mjm.sensor_history[:, 1].any()
  )


def _size(name: str, values: np.ndarray) -> np.ndarray | None:
  if name.endswith(_ROTATIONS):
    return None
  width = 3 if name.endswith(_VECTORS) else 1
  size = gaps.size(values, width)
  return np.repeat(size, width, axis=1) if width > 1 else size


def _contact_sizes(contacts: np.ndarray) -> np.ndarray:
  sizes = np.abs(contacts)
  sizes[:, :, : batch.DIST] = sizes[:, :, batch.MARGIN] = 0
  position = sizes[:, :, batch.CONTACT['pos']]
  position[:] = position.max(axis=2, keepdims=True)
  sizes[:, :, batch.CONTACT['frame']] = 1
  return sizes


class Builds(NamedTuple):
  """Our float32 and float64 builds of the same MuJoCo source."""

  single: evaluator.Engine
  double: evaluator.Engine


class Shadows:
  """The engines that shadow one model."""

  def __init__(self, mjm: mujoco.MjModel, peak: Peak, mode: str) -> None:
    self._rounded = rounded(mjm)
    self._emulators: dict[float, evaluator.Engine] = {}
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

  def emulator(self, sample: int = 0) -> evaluator.Engine:
    """Returns the installed MuJoCo on the rounded model."""
    factor = _CCD_FACTORS[sample % len(_CCD_FACTORS)]
    if factor not in self._emulators:
      mjm = self._rounded if factor == 1 else copy.copy(self._rounded)
      mjm.opt.ccd_tolerance *= factor
      self._emulators[factor] = evaluator.installed(mjm)
    return self._emulators[factor]
