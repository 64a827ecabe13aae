"""Where a reduction writes, and what it must never overwrite."""

from collections.abc import Sequence
import dataclasses
import os
import pathlib
from typing import Any

from mujoco_parity import errors
from mujoco_parity.commands.reduce import keyframe
from mujoco_parity.commands.reduce import script
from mujoco_parity.io import protection


@dataclasses.dataclass(frozen=True)
class Outputs:
  """The files of a reduction, named after the model's."""

  model: str
  reports: tuple[str, ...] = ()  # others that the caller will write

  def path(self, suffix: str) -> pathlib.Path:
    return pathlib.Path(self.model).with_suffix(suffix)

  def require_safe(self, sources: Sequence[Any], others: Sequence[Any]) -> None:
    """Fails unless every file can be written without harm to another.

    Args:
      sources: the model, and the backend's variant if there is one.
      others: the other inputs, some of which may be paths.
    """
    if pathlib.Path(self.model).suffix != '.xml':
      raise errors.InputError(f'--out must end in .xml, unlike {self.model}')
    models = [self.path('.xml')]
    if len(sources) > 1:
      models.append(self.path('.backend.xml'))
    texts = [self.path('.py'), self.path('.md')]
    protection.require_safe([*texts, *self.reports], sources, others, models)
    # the user named only the model, so unrelated files may have these two names
    marks = dict.fromkeys(texts, script.MARK)
    # a model in memory does not know the file that it was loaded from
    if not all(isinstance(each, str | os.PathLike) for each in sources):
      marks |= dict.fromkeys(models, f'<key name="{keyframe.NAME}"')
    for path, mark in marks.items():
      if path.exists() and mark not in path.read_text(errors='replace'):
        raise errors.InputError(
          f'will not write {path}: reduce did not write it; give another --out'
        )
