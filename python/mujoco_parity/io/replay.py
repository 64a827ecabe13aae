"""Controls in named arrays, as mjwarp-testspeed --replay reads them."""

from collections.abc import Mapping
import re
from typing import Any

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.states import States
from mujoco_parity.io import columns
from mujoco_parity.io import parts

# as in testspeed, a row that begins this share of a step late still counts for
# that step
_ROUNDING = 1e-7
_CLOCK = re.compile(r'time(?!_?out)|stamp|clock|(^|_)(t|dt|[mun]s)$')
_TIMING = re.compile(
  _CLOCK.pattern + r'|hz|fps|freq|rate|period|decimation|skip|substep|repeat'
)


def plan(
  mjm: mujoco.MjModel, named: Mapping[str, Any], start: States
) -> States:
  """Returns the first state once for each step, with that step's inputs."""
  if 'ctrl' not in named:
    raise errors.InputError(
      f'no array is named ctrl; found: {parts.listed(named)}'
    )
  sizes, timestep = parts.widths(start), mjm.opt.timestep
  named = dict(named)
  found = parts.among(named)
  if 'times' in named and 'time' not in named:
    del found['time']  # as in testspeed, a replay begins at the model's time
  given = parts.matrices(found, sizes)
  _require_the_models_order(mjm, named)
  first = {k: v[:1] for k, v in given.items() if k in states_lib.EVOLVING}
  driving = {k: v for k, v in given.items() if k not in first}
  parts.require_rows(driving, sizes)
  parts.check(mjm, first | driving)
  clock: tuple[str, Any] | None = None
  if 'times' in named:
    clock = 'times', named['times']
  elif len(given.get('time', ())) > 1:
    name = next(name for name in named if named[name] is found['time'])
    clock = name, given['time'][:, 0]
  else:
    _require_no_timing(named, timestep)
  if clock:
    times = _boundaries(*clock, len(driving['ctrl']), timestep)
    rows = _row_of_each_step(times, timestep, sizes)
    driving = {name: values[rows] for name, values in driving.items()}
  return parts.filled(start.replace(first), driving)


def _require_the_models_order(
  mjm: mujoco.MjModel, named: Mapping[str, Any]
) -> None:
  """Fails if an array of names says that the columns are in another order."""
  controls = columns.Columns(mjm, {'ctrl': mjm.nu})
  for name, values in named.items():
    # the names of the joints describe qpos, if that is given too
    if 'qpos' in named and re.search('joint|jnt|dof|qpos', str(name)):
      continue
    words = values.ravel() if isinstance(values, np.ndarray) else values
    if not isinstance(words, np.ndarray | list | tuple) or len(words) != mjm.nu:
      continue
    text = ' '.join(word for word in words if isinstance(word, str))
    if swapped := controls.out_of_order(text):
      raise errors.InputError(
        f'array {name!r} has {swapped[0]} before {swapped[1]}, but the columns '
        "of ctrl are read in the model's order; put both in that order"
      )


def _require_no_timing(named: Mapping[str, Any], timestep: float) -> None:
  """Fails on an array that may say that a row does not last one step."""
  for name in named:
    key = str(name).lower()
    if not _TIMING.search(key):
      continue
    values = np.squeeze(named[name])
    if values.dtype.kind not in 'iuf' or values.ndim > 1 or not values.size:
      continue
    if values.ndim and not _CLOCK.search(key):
      continue  # such as a reward for the rate of the actions
    # a row's duration, its rate, its number of steps, or a count of the rows
    one_step = (timestep, 1 / timestep, 1)
    lengths = [values, np.diff(values)] if values.size > 1 else [values]
    if not any(np.allclose(a, b, 1e-3) for a in lengths for b in one_step):
      raise errors.InputError(
        f'array {name!r} may say how long a row lasts, and without it a row is '
        f'one step of {timestep:g} s; add the array times, with the second at '
        'which each row begins'
      )


def _boundaries(
  name: str, source: Any, rows: int, timestep: float
) -> np.ndarray:
  """Returns when each row begins, and when the last one ends."""
  times = parts.numeric(name, source).astype(float)
  if times.shape not in ((rows,), (rows + 1,)):
    raise errors.InputError(
      f'{name} has shape {times.shape}, but ctrl has {rows} rows'
    )
  good = np.abs(times) < 1e30
  good[1:] &= times[1:] > times[:-1]
  if not good.all():
    row = int(good.argmin())
    raise errors.InputError(
      f'{name} must be finite and rise, but row {row} is {times[row]}'
    )
  # a `time` array advances by whole steps, but in float32 may be rounded to
  # just after each
  steady = times[0] + timestep * np.arange(len(times))
  rounding = 1e-6 * np.abs(times).max() + 0.01 * timestep
  if name != 'times' and np.abs(times - steady).max() < min(
    rounding, timestep / 2
  ):
    times = steady
  if len(times) == rows:
    last = times[-1] - times[-2] if rows > 1 else timestep
    times = np.append(times, times[-1] + last)
  return times


def _row_of_each_step(
  times: np.ndarray, timestep: float, sizes: dict[str, int]
) -> np.ndarray:
  """Returns the row that is in force when each step begins."""
  duration = times[-1] - times[0]
  steps = np.round(duration / timestep)
  if not steps:
    raise errors.InputError(
      f'times cover {duration:g} s, too little for one step of {timestep:g} s'
    )
  parts.require_room(steps, sizes)
  begins = times[0] + timestep * (np.arange(steps) + _ROUNDING)
  return np.digitize(begins, times[1:-1])
