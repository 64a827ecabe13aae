"""The public function `reduce`."""

from collections.abc import Sequence
import os
from typing import Any

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.commands.check import api
from mujoco_parity.commands.check import checking
from mujoco_parity.commands.reduce import outputs
from mujoco_parity.commands.reduce import run
from mujoco_parity.engines import registry
from mujoco_parity.engines import table
from mujoco_parity.io import models
from mujoco_parity.report import envelope

_OPTIONS = (
  'levels steps keyframe seed device states ctrl policy override backend_model '
  'nconmax njmax tolerance shadow accept max_effect'
).split()


def reduce(
  model: models.Source,
  out: files.PathLike,
  *,
  backend: str = table.DEFAULT,
  finding: int | str | None = None,
  anonymize: bool = False,
  budget: float = 480,
  **options: Any,
) -> envelope.Report:
  """Writes the smallest model that it can find which shows one finding.

  Args:
    model: the path of an MJCF, URDF or .mjb file, an MjModel or an MjSpec.
    out: the reduced model, FILE.xml. FILE.py and FILE.md are written beside it.
    backend: the name of one.
    finding: its place in the list of `check` from 1, or its stage, field or
      element; by default the first.
    anonymize: whether to replace every name.
    budget: seconds after which to settle for the smallest model so far.
    **options: those of `check`, but for `save_trace` and `also`. If `states` is
      a Recorder of a batch, or its file, the finding's worst world is reduced.

  Returns:
    The report of the reduced model, whose result has `extra['reduction']`. If
    nothing was reduced, it is that of the model itself, and no file is written.

  Raises:
    InputError: if a model, file or option cannot be used.
    KeyboardInterrupt: once the files hold the best model so far.
  """
  for name in options.keys() - _OPTIONS:
    raise errors.unknown('option of reduce', name, _OPTIONS)
  if not isinstance(out, str | os.PathLike):
    raise errors.InputError(f'out must be a path, not {type(out).__name__}')
  if isinstance(options.get('override'), str):
    options['override'] = [options['override']]
  reduction = run.reduce(
    model,
    one_backend(backend),
    checking.Request(**options),
    outputs.Outputs(os.fspath(out)),
    None if finding is None else str(finding),
    anonymize,
    budget,
  )
  if reduction.interrupted:
    raise KeyboardInterrupt
  return envelope.Report(registry.versions(), (reduction.published(),))


def one_backend(backend: str | Sequence[str]) -> str:
  """Returns the name, having checked that there is one and that it can run."""
  names = api.backend_names(backend)
  if len(names) != 1:
    raise errors.InputError(f'give one backend, not {len(names)}')
  return names[0]
