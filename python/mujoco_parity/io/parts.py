"""Checks that arrays fit the parts of a model's state."""

from collections.abc import Callable, Mapping
import difflib
from typing import Any

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import states as states_lib
from mujoco_parity.io import columns

MOST_ROWS = 1_000_000
MOST_NUMBERS = 500_000_000

NAMES = states_lib.EVOLVING + states_lib.DRIVING

# names the place of a number, given its part, row and index
Where = Callable[[str, int, int], str]

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_QUAT_SLACK = 0.01  # admits a quaternion written with two decimals
VECTORS = {'xfrc_applied': 6, 'mocap_pos': 3, 'mocap_quat': 4}

# mj_getState orders the parts by their bits, and plastic has the highest
_PHYSICS = 'qpos qvel act history'
_LAYOUTS = {
  'qpos': 'qpos',
  'qpos+qvel': 'qpos qvel',
  'mjSTATE_PHYSICS': f'{_PHYSICS} plastic',
  'mjSTATE_FULLPHYSICS': f'time {_PHYSICS} plugin_state plastic',
  'mjSTATE_INTEGRATION': (
    f'time {_PHYSICS} qacc_warmstart ctrl qfrc_applied xfrc_applied eq_active '
    'mocap_pos mocap_quat userdata plugin_state plastic'
  ),
  'time+qpos+qvel': 'time qpos qvel',
}


def widths(states: states_lib.States) -> dict[str, int]:
  """Returns how many numbers each part has."""
  return {name: values.shape[1] for name, values in states.parts.items()}


def require_room(rows: float, sizes: Mapping[str, int]) -> None:
  """Raises InputError if this many full states would exceed the limits."""
  most = min(MOST_ROWS, MOST_NUMBERS // sum(sizes.values()))
  if not rows <= most:
    raise errors.InputError(
      f'{rows:,.0f} steps are too many; the limit for this model is {most:,}'
    )


def numeric(name: str, values: Any) -> np.ndarray:
  """Returns an array of real numbers."""
  try:
    # torch and Warp arrays may be on a GPU
    values = values.detach().cpu() if hasattr(values, 'detach') else values
    array = np.asarray(values.numpy() if hasattr(values, 'numpy') else values)
  except (ValueError, TypeError, RuntimeError) as error:
    cause = _ragged(values) or errors.one_line(error)
    raise errors.InputError(f'{name} is not an array: {cause}') from error
  if array.dtype.kind not in 'biuf':
    held = type(values).__name__ if array.ndim == 0 else array.dtype
    raise errors.InputError(f'{name} must hold real numbers, not {held}')
  return array


def _ragged(rows: Any) -> str | None:
  if isinstance(rows, list | tuple):
    lengths = [len(row) if hasattr(row, '__len__') else 1 for row in rows]
    for i, length in enumerate(lengths):
      if length != lengths[0]:
        return f'row {i} has {length} columns and row 0 has {lengths[0]}'
  return None


def rows_of(name: str, values: Any, width: int) -> np.ndarray:
  """Returns a part as a matrix with a row for each state."""
  array = numeric(name, values)
  vector = VECTORS.get(name, 1)
  shapes = [(width,), (width // vector, vector) if vector > 1 else (width,)]
  if not array.size:
    raise errors.InputError(f'{name} is empty, with shape {array.shape}')
  if array.shape[1:] in shapes or array.shape in shapes:
    return array.reshape(-1, width)
  if width == 1 and array.ndim < 2:
    return array.reshape(-1, 1)
  hint = '; transpose it' if array.ndim == 2 and len(array) == width else ''
  raise errors.InputError(
    f'{name} has shape {array.shape}, but the model needs {width} columns in '
    f'every row{hint}'
  )


def layout(width: int, sizes: Mapping[str, int]) -> dict[str, list[int]]:
  """Returns the columns of each part in a row of states that has no names."""
  options: dict[tuple[str, ...], str] = {}
  for label, names in _LAYOUTS.items():
    options.setdefault(tuple(n for n in names.split() if n in sizes), label)
  totals = {names: sum(sizes[n] for n in names) for names in options}
  fits = [names for names in options if totals[names] == width]
  if not fits:
    valid = ', '.join(f'{totals[n]} ({label})' for n, label in options.items())
    raise errors.InputError(f'rows have {width} columns; valid: {valid}')
  if len(fits) > 1:
    raise errors.InputError(
      f'{width} columns could be {" or ".join(options[n] for n in fits)}; '
      'name the columns or arrays'
    )
  indices = iter(range(width))
  return {n: [next(indices) for _ in range(sizes[n])] for n in fits[0]}


def check(
  mjm: mujoco.MjModel,
  given: Mapping[str, np.ndarray],
  where: Where | None = None,
) -> None:
  """Fails on the first number that no engine should be given."""

  def fail(part: str, row: int, index: int, problem: str) -> None:
    label = columns.labels(mjm, part, given[part].shape[1])[index]
    place = (where or _by_index)(part, row, index)
    raise errors.InputError(f'{place} ({label}): {problem}')

  for part, values in given.items():
    good = np.abs(values) <= np.float64(_FLOAT32_MAX)
    if part == 'eq_active':
      good = (values == 0) | (values == 1)
    if not good.all():
      row, index = divmod(int(good.argmin()), good.shape[1])
      value = values[row, index]
      problem = 'is not 0 or 1' if part == 'eq_active' else 'overflows float32'
      problem = problem if np.isfinite(value) else 'is not a finite number'
      fail(part, row, index, f'{value} {problem}'.replace('nan', 'NaN'))
    for index in _quaternions(mjm, part):
      norms = np.linalg.norm(values[:, index : index + 4].astype(float), axis=1)
      if (bad := np.abs(norms - 1) > _QUAT_SLACK).any():
        row = int(bad.argmax())
        problem = f'the quaternion here has length {norms[row]:.4g}, not 1'
        fail(part, row, index, problem)


def _by_index(part: str, row: int, index: int) -> str:
  return f'{part}, row {row}, column {index}, counting from 0'


def _quaternions(mjm: mujoco.MjModel, part: str) -> list[int]:
  """Returns where each quaternion of a part begins."""
  if part == 'mocap_quat':
    return list(range(0, 4 * mjm.nmocap, 4))
  if part != 'qpos':
    return []
  free = mjm.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE)
  ball = mjm.jnt_type == int(mujoco.mjtJoint.mjJNT_BALL)
  return (mjm.jnt_qposadr + 3 * free)[free | ball].tolist()


def among(named: Mapping[str, Any]) -> dict[str, Any]:
  """Picks the parts of a state from a user's arrays, which may include others.

  Args:
    named: any arrays. One such as `t` or `times` stands for `time`.

  Raises:
    InputError: another array may be a misspelling of a part that is absent.
  """
  found = {name: named[name] for name in NAMES if name in named}
  others = [name for name in named if name not in found]
  clocks = [name for name in others if columns.is_seconds(str(name))]
  if 'time' not in found and clocks:
    clocks = ['times'] if 'times' in clocks else clocks
    if len(clocks) > 1:
      raise errors.InputError(
        f'{" and ".join(clocks)} could each be the time; name one of them time'
      )
    found['time'] = named[clocks[0]]
  absent = [name for name in NAMES if name not in found]
  for name in map(str, others):
    if meant := difflib.get_close_matches(name.lower(), absent, 1, 0.85):
      raise errors.InputError(
        f'unknown array {name!r}; if it is {meant[0]}, name it so, and if not, '
        'leave it out'
      )
  return found


def listed(named: Mapping[str, Any]) -> str:
  return ', '.join(map(str, list(named)[:40])) or 'none'


def matrices(
  named: Mapping[str, Any], sizes: dict[str, int]
) -> dict[str, np.ndarray]:
  """Returns named arrays as matrices, without those that are empty."""
  given = {}
  for name, values in named.items():
    if name in sizes:
      given[name] = rows_of(name, values, sizes[name])
    elif name not in NAMES:
      raise errors.unknown('array', str(name), sizes)
    elif numeric(name, values).size:
      raise errors.InputError(f'{name} is given, but the model has none')
  return given


def require_rows(given: dict[str, np.ndarray], sizes: dict[str, int]) -> None:
  """Fails unless all parts have the same number of rows, within the limit."""
  counts = {name: len(values) for name, values in given.items()}
  if len(set(counts.values())) > 1:
    listed = ', '.join(f'{name} has {n}' for name, n in counts.items())
    raise errors.InputError(f'the arrays differ in their rows: {listed}')
  require_room(max(counts.values()), sizes)


def filled(
  start: states_lib.States, given: Mapping[str, np.ndarray]
) -> states_lib.States:
  """Returns a state for each given row; `start` supplies the other parts."""
  return start.repeat(len(next(iter(given.values())))).replace(given)
