"""Controls in named arrays, as mjwarp-testspeed --replay reads them."""

from collections.abc import Mapping
import difflib
from typing import Any

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.states import States
from mujoco_parity.io import parts

# the part of a step by which testspeed lets a row begin late, and still count
_ROUNDING = 1e-7


def plan(
  mjm: mujoco.MjModel, named: Mapping[str, Any], start: States
) -> States:
  """Returns the first state once for each step, with that step's inputs."""
  sizes, valid = parts.widths(start), [*parts.NAMES, 'times']
  if 'ctrl' not in named:
    listed = ', '.join(map(str, list(named)[:40])) or 'none'
    raise errors.InputError(f'no array is named ctrl; found: {listed}')
  # testspeed skips other arrays, so only a likely misspelling is refused
  for name in map(str, named):
    if name not in valid and difflib.get_close_matches(
      name.lower(), valid, 1, 0.85
    ):
      raise errors.unknown('array', name, [*sizes, 'times'])
  given = parts.matrices(
    {k: named[k] for k in parts.NAMES if k in named}, sizes
  )
  first = {k: v[:1] for k, v in given.items() if k in states_lib.EVOLVING}
  driving = {k: v for k, v in given.items() if k not in first}
  parts.require_rows(driving, sizes)
  parts.check(mjm, first | driving)
  if 'times' in named:
    times = _boundaries(named['times'], len(driving['ctrl']), mjm.opt.timestep)
    rows = _row_of_each_step(times, mjm.opt.timestep, sizes)
    driving = {name: values[rows] for name, values in driving.items()}
  return parts.filled(start.replace(first), driving)


def _boundaries(source: Any, rows: int, timestep: float) -> np.ndarray:
  """Returns when each row begins, and when the last one ends."""
  times = parts.numeric('times', source).astype(float)
  if times.shape not in ((rows,), (rows + 1,)):
    raise errors.InputError(
      f'times has shape {times.shape}, but ctrl has {rows} rows'
    )
  good = np.abs(times) < 1e30
  good[1:] &= times[1:] > times[:-1]
  if not good.all():
    row = int(good.argmin())
    raise errors.InputError(
      f'times must be finite and rise, but row {row} is {times[row]}'
    )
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
