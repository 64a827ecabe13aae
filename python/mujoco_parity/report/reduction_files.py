"""Where a reduction writes, and what it must never overwrite."""

from collections.abc import Sequence
import dataclasses
import os
import pathlib
from typing import Any

import mujoco

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.inputs import models
from mujoco_parity.report import script


@dataclasses.dataclass(frozen=True)
class Outputs:
  """The files of a reduction, named after the model's."""

  model: str
  reports: tuple[str, ...] = ()  # others that the caller will write

  def path(self, suffix: str) -> pathlib.Path:
    return pathlib.Path(self.model).with_suffix(suffix)

  def require_safe(self, sources: Sequence[str], others: Sequence[Any]) -> None:
    """Fails unless every file can be written without harm to another.

    Args:
      sources: the model, and the backend's variant if there is one.
      others: the other inputs, some of which may be paths.
    """
    if pathlib.Path(self.model).suffix != '.xml':
      raise errors.InputError(f'--out must end in .xml, unlike {self.model}')
    inputs = [*sources, *others, *(p for s in sources for p in _parts(s))]
    inputs = [p for p in inputs if isinstance(p, str) and os.path.exists(p)]
    suffixes = ['.xml', '.py', '.md']
    suffixes += ['.backend.xml'] * (len(sources) > 1)
    paths = [*map(self.path, suffixes), *map(pathlib.Path, self.reports)]
    if len({path.resolve() for path in paths}) < len(paths):
      raise errors.InputError('two of the outputs are the same file')
    for path in paths:
      files.require_writable(path)
      if path.exists() and any(path.samefile(each) for each in inputs):
        raise errors.InputError(f'will not write {path}: it is an input')
    # the user named only the model, so these two may be anything
    for path in (self.path('.py'), self.path('.md')):
      if path.exists() and script.MARK not in path.read_text(errors='replace'):
        raise errors.InputError(
          f'will not write {path}: reduce did not write it; give another --out'
        )


def _parts(path: str) -> list[str]:
  """Returns the files that a model includes or loads."""
  try:
    with models.quiet():
      return mujoco.mju_getXMLDependencies(path)
  except (ValueError, mujoco.FatalError):
    return []  # not MJCF
