"""Our own builds of MuJoCo, in float32 and in float64."""

import functools
from types import ModuleType
from typing import Any

import mujoco

from mujoco_parity import errors
from mujoco_parity.core.record import Peak
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import legacy
from mujoco_parity.engines.reference import translation

MISSING = (
  'this install has no native float32 build; '
  'install the wheel that `./bazelw build //python:wheel` makes'
)


def version() -> str | None:
  """Returns the MuJoCo version of the native builds, if both are here."""
  single, double = evaluator.extension('f32'), evaluator.extension('f64')
  return single.version if single and double else None


def engine(build: str, mjm: mujoco.MjModel, peak: Peak) -> evaluator.Engine:
  """Returns the build `f32` or `f64` with a copy of the compiled model."""
  core = evaluator.extension(build)
  if core is None:
    raise errors.InputError(MISSING)
  try:
    model = copy_model(core, mjm, peak)
    return evaluator.Engine(mjm, functools.partial(core.Evaluator, model))
  except (ValueError, core.EngineError) as error:
    message = (
      f'the native build of MuJoCo {core.version} refuses the model: {error}'
    )
    if core.header_version != mujoco.mj_version():
      message += f' (the installed MuJoCo is {mujoco.__version__})'
    raise errors.InconclusiveError(message) from error


def copy_model(core: ModuleType, mjm: mujoco.MjModel, peak: Peak) -> Any:
  """Returns the model in a build's own memory, or raises ValueError."""
  if core.header_version == legacy.HEADER_VERSION:
    return core.Model(legacy.Fields(mjm, peak.contacts, peak.rows))
  # a model refers to a plugin by its index in the library that compiled it
  if mjm.nplugin and core is not evaluator.host():
    raise ValueError('it has no plugins')
  fields = translation.Fields(mjm, core.header_version)
  model = core.Model(fields)
  fields.require_all_copied()
  return model
