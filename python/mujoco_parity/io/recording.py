"""Recorded states, of one MjData or of a batch of worlds, and their file."""

from collections.abc import Mapping
import dataclasses
import re
from typing import Any

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import parameters
from mujoco_parity.core import states as states_lib
from mujoco_parity.core import worlds as worlds_lib
from mujoco_parity.core.worlds import Edit
from mujoco_parity.io import parts as parts_lib

VERSION_KEY = 'format_version'
VERSION = 2  # of a file of a batch
_ONE_WORLD_VERSION = 1

# mjlab's NaN guard writes one array for each step, and a pickle that we never
# read
_DUMPED_STEP = re.compile(r'states_step_(\d+)')
_DUMPED_PARTS = 'qpos qvel act history mocap_pos mocap_quat plastic'.split()
_EDITS = re.compile(r'(world|model)/([a-zA-Z][\w.]*)/columns')


@dataclasses.dataclass(frozen=True, eq=False)
class Recording:
  """What was kept of a simulation.

  Attributes:
    parts: (times, worlds, numbers) for each part of the state that is known.
    steps: (times,) the step at which each was taken.
    first_version: (times,) the row of world 0 in the edits, at each.
    edits: the fields that may differ by world.
    common: the user's changes to the other fields.
    options: the backend's own options that the user has changed.
    before_nan: whether it was written because the next step gave a NaN.
  """

  parts: Mapping[str, np.ndarray]
  steps: np.ndarray
  first_version: np.ndarray
  edits: Mapping[str, Edit] = dataclasses.field(default_factory=dict)
  common: Mapping[str, Edit] = dataclasses.field(default_factory=dict)
  options: Mapping[str, str] = dataclasses.field(default_factory=dict)
  before_nan: bool = False

  @property
  def worlds(self) -> int:
    return next(iter(self.parts.values())).shape[1]

  def arrays(self) -> dict[str, Any]:
    """Returns the content of its file; docs/training.md describes it."""
    content = {'step': self.steps, 'first_version': self.first_version}
    for group, edits in (('world', self.edits), ('model', self.common)):
      for name, edit in edits.items():
        content[f'{group}/{name}/columns'] = edit.columns
        content[f'{group}/{name}/values'] = edit.values
    options = {f'option/{name}': text for name, text in self.options.items()}
    return {**self.parts, **content, **options}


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
    return {VERSION_KEY: _ONE_WORLD_VERSION, **parts}


def recorded(log: Log) -> dict[str, Any]:
  """Returns the arrays of the file that it would save."""
  return log._content()


def without_version(arrays: Mapping[str, Any]) -> dict[str, Any]:
  """Returns a file's arrays, if this release can read its format."""
  found = dict(arrays)
  version = np.asarray(found.pop(VERSION_KEY, _ONE_WORLD_VERSION))
  if version.shape or version.dtype.kind not in 'iu' or version < 1:
    raise errors.InputError(f'{VERSION_KEY} must be a whole number from 1')
  if version > VERSION:
    raise errors.InputError(
      f'it has format version {version} and this release reads up to '
      f'{VERSION}; upgrade mujoco-parity'
    )
  return found


def is_batch(arrays: Mapping[str, Any]) -> bool:
  """Whether named arrays are of many worlds, each (times, worlds, numbers)."""
  return any(
    _DUMPED_STEP.fullmatch(str(name))
    or (name in parts_lib.NAMES and _axes(name, values) == 3)
    for name, values in arrays.items()
  )


def _axes(name: str, values: Any) -> int:
  """Returns the number of axes; an array of vectors may have one more."""
  shape = parts_lib.numeric(name, values).shape
  return len(shape) - (shape[-1:] == (parts_lib.VECTORS.get(name),))


def read(
  mjm: mujoco.MjModel, arrays: Mapping[str, Any], sizes: dict[str, int]
) -> Recording:
  """Returns the recording in some arrays, checked against the model."""
  if any(_DUMPED_STEP.fullmatch(str(name)) for name in arrays):
    return _from_dump(arrays, sizes)
  rest = dict(arrays)
  groups: dict[str, dict[str, Edit]] = {'world': {}, 'model': {}}
  for match in filter(None, map(_EDITS.fullmatch, map(str, arrays))):
    group, name = match.groups()
    edit = Edit(rest.pop(match[0]), rest.pop(f'{group}/{name}/values', None))
    groups[group][name] = checked(mjm, name, edit)
  options = {
    name.removeprefix('option/'): str(rest.pop(name))
    for name in list(rest)
    if str(name).startswith('option/')
  }
  steps, first = rest.pop('step', None), rest.pop('first_version', None)
  parts = _parts(parts_lib.among(rest), sizes)
  times = len(next(iter(parts.values())))
  return Recording(
    parts,
    _for_each_time('step', steps, np.arange(times)),
    _for_each_time('first_version', first, np.zeros(times, int)),
    groups['world'],
    groups['model'],
    options,
  )


def _for_each_time(name: str, values: Any, usual: np.ndarray) -> np.ndarray:
  values = usual if values is None else parts_lib.numeric(name, values)
  if values.shape != usual.shape or values.dtype.kind not in 'iu':
    raise errors.InputError(f'{name} must be a whole number for each time')
  return values


def checked(mjm: mujoco.MjModel, name: str, edit: Edit) -> Edit:
  """Returns an edit from a file, or raises InputError unless it fits."""
  columns, values = (parts_lib.numeric(name, each) for each in edit)
  if name not in parameters.of(mjm):
    raise errors.InputError(
      f'it changes {name}, which MuJoCo {mujoco.__version__} does not have'
    )
  size = worlds_lib.field(mjm, name).size
  fits = columns.dtype.kind in 'iu' and values.shape[1:] == columns.shape
  if not (fits and values.size and 0 <= columns.min() <= columns.max() < size):
    raise errors.InputError(f'its values of {name} are not of this model')
  return Edit(columns, values)


def _parts(
  named: Mapping[str, Any], sizes: dict[str, int]
) -> dict[str, np.ndarray]:
  """Returns each part as (times, worlds, numbers)."""
  arrays = {name: parts_lib.numeric(name, each) for name, each in named.items()}
  leading = next(a.shape[:2] for n, a in arrays.items() if _axes(n, a) == 3)
  if (time := arrays.get('time')) is not None and time.shape == leading[:1]:
    arrays['time'] = np.broadcast_to(time[:, None], leading)
  for name, array in arrays.items():
    if array.shape[:2] != leading or not all(leading):
      raise errors.InputError(
        f'{name} has the shape {array.shape}, but the arrays must begin with '
        f'the same (times, worlds), here {leading}, and not be empty'
      )
  rows = leading[0] * leading[1]
  flat = {n: a.reshape(rows, *a.shape[2:]) for n, a in arrays.items()}
  given = parts_lib.matrices(flat, sizes)
  parts_lib.require_rows(given, sizes)
  return {name: each.reshape(*leading, -1) for name, each in given.items()}


def _from_dump(arrays: Mapping[str, Any], sizes: dict[str, int]) -> Recording:
  """Reads mj_getState's vectors of mjSTATE_PHYSICS and the mocap poses."""
  by_step = {
    int(match[1]): parts_lib.numeric(match[0], arrays[match[0]])
    for match in filter(None, map(_DUMPED_STEP.fullmatch, map(str, arrays)))
  }
  steps = np.array(sorted(by_step))
  names = [name for name in _DUMPED_PARTS if name in sizes]
  width = sum(sizes[name] for name in names)
  shapes = {each.shape for each in by_step.values()}
  if len(shapes) > 1 or shapes.pop()[1:] != (width,):
    raise errors.InputError(
      f'this dump is not of this model, whose states have {width} numbers; '
      'use the .mjb that is saved beside it'
    )
  ends = np.cumsum([sizes[name] for name in names])
  split = np.split(np.array([by_step[s] for s in steps]), ends[:-1], axis=2)
  parts = _parts(dict(zip(names, split, strict=True)), sizes)
  return Recording(parts, steps, np.zeros_like(steps), before_nan=True)
