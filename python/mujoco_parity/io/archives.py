"""Our own .npz files: groups of arrays, under a JSON header with a version."""

import collections
from collections.abc import Mapping
import io
import json
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.io import arrays

Groups = Mapping[str, Mapping[str, np.ndarray]]


class Format(NamedTuple):
  name: str
  version: int

  def save(
    self, path: files.PathLike, header: Mapping[str, Any], groups: Groups
  ) -> None:
    with files.atomic(path) as file:
      self._write(file, header, groups)

  def encoded(self, header: Mapping[str, Any], groups: Groups) -> bytes:
    """Returns the content of the file that `save` would write."""
    self._write(file := io.BytesIO(), header, groups)
    return file.getvalue()

  def _write(
    self, file: BinaryIO, header: Mapping[str, Any], groups: Groups
  ) -> None:
    content: dict[str, Any] = {
      f'{group}/{name}': values
      for group, members in groups.items()
      for name, values in members.items()
    }
    text = json.dumps({'format': self.name, 'version': self.version, **header})
    np.savez_compressed(file, header=np.array(text), **content)

  def load(self, path: files.PathLike) -> tuple[dict[str, Any], Groups]:
    """Returns the header and the groups; a group that is absent is empty."""
    content = arrays.load_npz(path)
    try:
      header = json.loads(str(content.pop('header', '')))
    except ValueError:
      header = None
    if not isinstance(header, dict) or header.get('format') != self.name:
      raise errors.InputError(
        f'{path} is not a {self.name}: its header does not say so'
      )
    if header.get('version') != self.version:
      raise errors.InputError(
        f'{path} is a {self.name} of version {header.get("version")}, and this '
        f'release reads version {self.version}'
      )
    groups: dict[str, dict[str, np.ndarray]] = collections.defaultdict(dict)
    for key, values in content.items():
      if values.dtype.kind not in 'fiub' or not values.ndim:
        raise errors.InputError(f'{path}: {key} is not an array of numbers')
      group, _, name = key.partition('/')
      groups[group][name] = values
    return header, groups
