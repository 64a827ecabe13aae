"""Collects the states of a user's own simulation loop."""

from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.core import states as states_lib

_VERSION_KEY = 'format_version'
_VERSION = 1


class Recorder:
  """Records states for `check(states=recorder)` or `--states`.

  Example:
    recorder = Recorder(model)
    while running:
      data.ctrl = policy(data)
      recorder.record(data)
      mujoco.mj_step(model, data)
    recorder.save('states.npz')
  """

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
        f'state {len(self)} must be an MjData, not {type(data).__name__}'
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

  def save(self, path: files.PathLike) -> None:
    """Writes the states so far as an .npz, with an array for each part."""
    content: dict[str, Any] = {_VERSION_KEY: _VERSION, **recorded(self)}
    with files.atomic(path) as file:
      np.savez_compressed(file, **content)


def recorded(recorder: Recorder) -> dict[str, np.ndarray]:
  """Returns a recorder's states, by part."""
  if not recorder._rows:
    raise errors.InputError('the Recorder is empty; call record(data) first')
  ends = np.cumsum(list(recorder._widths.values()))
  arrays = np.split(np.array(recorder._rows), ends[:-1], axis=1)
  return dict(zip(recorder._widths, arrays, strict=True))


def without_version(arrays: Mapping[str, Any]) -> dict[str, Any]:
  """Returns a file's arrays, if this release can read its format."""
  found = dict(arrays)
  version = np.asarray(found.pop(_VERSION_KEY, _VERSION))
  if version.shape or version.dtype.kind not in 'iu' or version < 1:
    raise errors.InputError(f'{_VERSION_KEY} must be a whole number from 1')
  if version > _VERSION:
    raise errors.InputError(
      f'it has format version {version} and this release reads up to '
      f'{_VERSION}; upgrade mujoco-parity'
    )
  return found
