"""Refuses, before a run, an output that would replace one of its inputs."""

from collections.abc import Iterable, Sequence
import os

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.io import dependencies


def require_safe(
  outputs: Sequence[files.PathLike],
  models: Iterable[object],
  others: Iterable[object],
  new_models: Sequence[files.PathLike] = (),
) -> None:
  """Raises InputError unless every output can be written without a loss.

  Args:
    outputs: the reports, traces and other files that the run will write.
    models: what it loads. Their includes and assets are inputs too.
    others: its other inputs, of which only the paths matter.
    new_models: the models that it will write. Only these may replace a model.
  """
  if not outputs and not new_models:
    return
  inputs = [path for model in models for path in dependencies.of(model)]
  paths = [each for each in others if isinstance(each, str | os.PathLike)]
  files.require_safe([*new_models, *outputs], [*inputs, *paths])
  # an MjSpec does not know its file, and `--json a.xml b.xml` reads only b.xml
  for path in outputs:
    if dependencies.is_model(path):
      raise errors.InputError(f'will not write {path}: it is a model')
