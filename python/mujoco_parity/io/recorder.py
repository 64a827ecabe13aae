"""Keeps the states of one MjData, and the version of a file of states."""

from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import states as states_lib
from mujoco_parity.io import recording

VERSION_KEY = 'format_version'
_VERSION = 1


class Log:
  """States in order. The public Recorder adds batches to it."""

  def __init__(self, model: mujoco.MjModel) -> None:
    if not isinstance(model, mujoco.MjModel):
      raise errors.InputError(
        f'a Recorder takes an MjModel, not {type(model).__name__}'
      )
    parts = states_lib.read(mujoco.MjData(model))
    self._widths = {name: values.size for name, values in parts.items()}
    self._rows: list[np.ndarray] = []

  def __len__(self) -> int:
    return len(self._rows)

  def record(self, data: mujoco.MjData) -> None:
    """Copies a state. Call it after setting the controls, before the step."""
    if not isinstance(data, mujoco.MjData):
      raise errors.InputError(
        f"state {len(self)} must be an MjData or a backend's data, "
        f'not {type(data).__name__}'
      )
    row = []
    for name, width in self._widths.items():
      row.append(np.ravel(getattr(data, name)))
      if row[-1].size != width:
        raise errors.InputError(
          f'state {len(self)} is of another model: its {name} has '
          f'{row[-1].size} numbers, not {width}'
        )
    self._rows.append(np.concatenate(row))

  def _content(self) -> dict[str, Any]:
    if not self._rows:
      raise errors.InputError('the Recorder is empty; call record(data) first')
    ends = np.cumsum(list(self._widths.values()))
    arrays = np.split(np.array(self._rows), ends[:-1], axis=1)
    parts = dict(zip(self._widths, arrays, strict=True))
    return {VERSION_KEY: _VERSION, **parts}


def recorded(log: Log) -> dict[str, Any]:
  """Returns the arrays of the file that it would save."""
  return log._content()


def without_version(arrays: Mapping[str, Any]) -> dict[str, Any]:
  """Returns a file's arrays, if this release can read its format."""
  found = dict(arrays)
  version = np.asarray(found.pop(VERSION_KEY, _VERSION))
  if version.shape or version.dtype.kind not in 'iu' or version < 1:
    raise errors.InputError(f'{VERSION_KEY} must be a whole number from 1')
  if version > recording.VERSION:
    raise errors.InputError(
      f'it has format version {version} and this release reads up to '
      f'{recording.VERSION}; upgrade mujoco-parity'
    )
  return found
