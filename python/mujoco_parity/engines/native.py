"""Our own builds of MuJoCo, in float32 and in float64."""

import functools
from collections.abc import Callable
from typing import Any

import mujoco

from mujoco_parity import errors
from mujoco_parity.engines import backend, batch, evaluator, legacy, pipeline
from mujoco_parity.inputs import models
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
  lookup: Callable[[str], Any] = functools.partial(models.get, mjm)
  if core.header_version == legacy.HEADER_VERSION:
    lookup = legacy.Fields(mjm, peak.contacts, peak.rows)
  try:
    return evaluator.Engine(
      functools.partial(core.Evaluator, core.Model(lookup))
    )
  except (ValueError, core.EngineError) as error:
    raise errors.InconclusiveError(
      f'the native build of MuJoCo {core.version} refuses the model: {error}'
    ) from error


class Backend(backend.Backend):
  """The float32 build, judged like any other backend."""

  def __init__(
    self, mjm: mujoco.MjModel, options: backend.Options, build: str = 'f32'
  ) -> None:
    super().__init__(mjm, options)
    self._engine = engine(build, mjm, options.peak)

  def twin(self, mjm: mujoco.MjModel) -> 'Backend':
    return Backend(mjm, self.options, 'f64')

  def evaluate(self, states: states_lib.States, step: bool) -> batch.Batch:
    result = pipeline.whole(self._engine, states, step)
    # the solver's table is looked up by key
    result['efc'] = batch.sort_rows(result['efc'])
    result['overflow'] = backend.BUFFER * (result.pop('warning')[:, 1] > 0)
    del result['failed']
    return result

  def rollout(self, states: states_lib.States) -> batch.Batch:
    result = pipeline.rollout(self._engine, states)
    result['overflow'] = backend.BUFFER * (result.pop('warning')[:, 1] > 0)
    del result['failed']
    return result
