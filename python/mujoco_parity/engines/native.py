"""Our own builds of MuJoCo, in float32 and in float64."""

from collections.abc import Mapping
import functools
from types import ModuleType
from typing import Any

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.engines import backend
from mujoco_parity.engines import batch
from mujoco_parity.engines import evaluator
from mujoco_parity.engines import legacy
from mujoco_parity.engines import pipeline
from mujoco_parity.engines import translation
from mujoco_parity.inputs import states as states_lib

MISSING = (
  'this install has no native float32 build; '
  'install the wheel that `./bazelw build //python:wheel` makes'
)


def version() -> str | None:
  """Returns the MuJoCo version of the native builds, if both are here."""
  single, double = evaluator.extension('f32'), evaluator.extension('f64')
  return single.version if single and double else None


def engine(
  build: str, mjm: mujoco.MjModel, peak: backend.Peak
) -> evaluator.Engine:
  """Returns the build `f32` or `f64` with a copy of the compiled model."""
  core = evaluator.extension(build)
  if core is None:
    raise errors.InputError(MISSING)
  try:
    model = _copy_model(core, mjm, peak)
    return evaluator.Engine(functools.partial(core.Evaluator, model))
  except (ValueError, core.EngineError) as error:
    message = (
      f'the native build of MuJoCo {core.version} refuses the model: {error}'
    )
    if core.header_version != mujoco.mj_version():
      message += f' (the installed MuJoCo is {mujoco.__version__})'
    raise errors.InconclusiveError(message) from error


def _copy_model(
  core: ModuleType, mjm: mujoco.MjModel, peak: backend.Peak
) -> Any:
  """Returns the model in a build's own memory, or raises ValueError."""
  if core.header_version == legacy.HEADER_VERSION:
    return core.Model(legacy.Fields(mjm, peak.contacts, peak.rows))
  # a model names a plugin by its place in the library that compiled it
  if mjm.nplugin and core is not evaluator.host():
    raise ValueError('it has no plugins')
  fields = translation.Fields(mjm, core.header_version)
  model = core.Model(fields)
  fields.require_all_copied()
  return model


class Backend(backend.Backend):
  """The float32 build, judged like any other backend."""

  def __init__(
    self, mjm: mujoco.MjModel, options: backend.Options, build: str = 'f32'
  ) -> None:
    super().__init__(mjm, options)
    self._engine = engine(build, mjm, options.peak)
    core = evaluator.extension(build)
    self.own_convex_collider = bool(
      core and core.header_version == legacy.HEADER_VERSION
    )

  def twin(self, mjm: mujoco.MjModel) -> 'Backend':
    return Backend(mjm, self.options, 'f64')

  def evaluate(self, states: states_lib.States, step: bool) -> batch.Batch:
    result = pipeline.whole(self._engine, states, step)
    # the solver's table is looked up by key
    result['efc'] = batch.sort_rows(result['efc'])
    return _with_overflow(result)

  def rollout(self, states: states_lib.States) -> batch.Batch:
    return _with_overflow(pipeline.rollout(self._engine, states))

  def start(self, states: states_lib.States) -> backend.Run:
    return _Run(self._engine, states)


class _Run(backend.Run):
  """Worlds take turns on one mjData, which the state fully determines."""

  def __init__(
    self, engine: evaluator.Engine, states: states_lib.States
  ) -> None:
    self._engine = engine
    self._parts = dict(states.parts)
    self._last: batch.Batch = {}

  def write(self, parts: Mapping[str, np.ndarray]) -> None:
    self._parts.update(parts)

  def step(self, count: int = 1) -> None:
    program = evaluator.sets(self._parts) + evaluator.calls(*['step'] * count)
    program += evaluator.gets(*states_lib.EVOLVING, 'nefc', 'warning')
    result = _with_overflow(self._engine.run(program, len(self._parts['time'])))
    self._last = {name: result.pop(name) for name in ('nefc', 'overflow')}
    self._parts.update(result)

  def read(self) -> batch.Batch:
    names = self._parts.keys() & states_lib.EVOLVING
    return {name: self._parts[name] for name in names} | self._last


def _with_overflow(result: batch.Batch) -> batch.Batch:
  result['overflow'] = backend.BUFFER * (result.pop('warning')[:, 1] > 0)
  del result['failed']
  return result
