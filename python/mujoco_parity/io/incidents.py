"""The file that a guard writes when a world blows up; see docs/guard.md."""

from collections.abc import Mapping
import dataclasses
import os
import pathlib
from typing import Any

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.worlds import Edit
from mujoco_parity.io import archives
from mujoco_parity.io import models
from mujoco_parity.io import recording

FORMAT = archives.Format('mujoco-parity incident', 1)
PATTERN = 'incident-*.npz'

_HEADER = {
  'kind': str,
  'world': int,
  'worlds': int,
  'step': int,
  'backend': str,
  'device': str,
  'max_speed': float,
  'room': dict,
  'options': dict,
  'versions': dict,
}


@dataclasses.dataclass(frozen=True, eq=False)
class Incident:
  """One world's last steps and its model.

  Attributes:
    kind: what tripped the guard.
    world: its place in the batch.
    worlds: the size of the batch.
    step: how many steps had been taken when it was seen.
    backend: the name of the engine.
    device: where that ran.
    max_speed: the guard's limit.
    room: the engine's capacities, and how much of each the last pass asked for.
    options: the backend's own options that the user had changed.
    versions: of the packages.
    mjm: the model, with the changes that all worlds share.
    edits: the world's own values, as one row.
    steps: (rows,) how many steps had been taken before each row.
    parts: (rows, numbers). For a full pool of contacts, a row is a world.
    written: (rows,) where a state is known not to be what the steps had left.
  """

  kind: str
  world: int
  worlds: int
  step: int
  backend: str
  device: str
  max_speed: float
  room: Mapping[str, int]
  options: Mapping[str, str]
  versions: Mapping[str, str]
  mjm: mujoco.MjModel
  edits: Mapping[str, Edit]
  steps: np.ndarray
  parts: Mapping[str, np.ndarray]
  written: np.ndarray

  def encoded(self) -> bytes:
    """Returns the content of its file."""
    compiled = np.empty(mujoco.mj_sizeModel(self.mjm), np.uint8)
    mujoco.mj_saveModel(self.mjm, None, compiled)
    groups = {
      'model': {'mjb': compiled},
      'rows': {'step': self.steps, 'written': self.written},
      'state': self.parts,
      'columns': {name: edit.columns for name, edit in self.edits.items()},
      'values': {name: edit.values for name, edit in self.edits.items()},
    }
    return FORMAT.encoded({k: getattr(self, k) for k in _HEADER}, groups)


def is_incident(source: object) -> bool:
  """Whether something that was given for a model is meant as an incident."""
  is_path = isinstance(source, str | os.PathLike)
  return is_path and str(source).lower().endswith('.npz')


def in_folder(folder: files.PathLike) -> list[str]:
  if not os.path.isdir(folder):
    return []
  return sorted(map(str, pathlib.Path(folder).glob(PATTERN)))


def load(path: files.PathLike) -> Incident:
  """Reads an incident, or raises InputError."""
  header, groups = FORMAT.load(path)
  try:
    return _checked(header, groups)
  except KeyError as error:
    raise errors.InputError(f'{path} is damaged: it lacks {error}') from error
  except errors.InputError as error:
    raise errors.InputError(f'cannot use {path}: {error}') from error


def _checked(header: Mapping[str, Any], groups: archives.Groups) -> Incident:
  for name, kind in _HEADER.items():
    if not isinstance(header[name], kind):
      raise errors.InputError(f'its {name} is not of the type {kind.__name__}')
  counts = [header['world'], header['step'], *header['room'].values()]
  if not all(isinstance(each, int) and each >= 0 for each in counts):
    raise errors.InputError('its world, step and room must be whole numbers')
  if header['worlds'] <= header['world'] or not header['max_speed'] > 0:
    raise errors.InputError('its worlds or max_speed is out of range')
  mjm = _model(groups['model']['mjb'], header['versions'].get('mujoco'))
  steps, written = groups['rows']['step'], groups['rows']['written']
  if steps.ndim > 1 or not steps.size or steps.shape != written.shape:
    raise errors.InputError('its rows are not one list of steps')
  if steps.dtype.kind != 'i' or (np.diff(steps) < 0).any():
    raise errors.InputError('its steps are not whole numbers in order')
  default = states_lib.initial(mjm).repeat(len(steps))
  parts = groups['state']
  for name in {'qpos', 'qvel', *parts}:
    if name not in default.parts or parts[name].shape != default[name].shape:
      raise errors.InputError(f'its {name} is not of its model')
  edits = {
    name: recording.checked(mjm, name, Edit(columns, groups['values'][name]))
    for name, columns in groups['columns'].items()
  }
  return Incident(
    **{name: header[name] for name in _HEADER},
    mjm=mjm,
    edits=edits,
    steps=steps,
    parts=default.replace(parts).parts,
    written=written.astype(bool),
  )


def _model(compiled: np.ndarray, version: object) -> mujoco.MjModel:
  models.require_no_callbacks()
  if version != mujoco.__version__:
    raise errors.InputError(
      errors.printable(
        f'it was recorded with MuJoCo {version}, and only that release can '
        f'replay it; this is {mujoco.__version__}. Run the command where '
        f'mujoco=={version} and the backend of that release are installed'
      )
    )
  try:
    with models.quiet():
      name = 'model.mjb'
      return mujoco.MjModel.from_binary_path(name, {name: compiled.tobytes()})
  except (ValueError, mujoco.FatalError) as error:
    cause = errors.one_line(error)
    raise errors.InputError(f'its model is damaged: {cause}') from error
