"""Controls in named arrays, as mjwarp-testspeed --replay reads them."""

from collections.abc import Mapping
import difflib
from typing import Any

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.inputs import parts
from mujoco_parity.inputs import states as states_lib
from mujoco_parity.inputs.states import States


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
    steps = _held(named['times'], len(driving['ctrl']), mjm.opt.timestep)
    parts.require_room(steps.sum(), sizes)
    driving = {k: v.repeat(steps.astype(int), 0) for k, v in driving.items()}
  return parts.filled(start.replace(first), driving)


def _held(source: Any, rows: int, timestep: float) -> np.ndarray:
  """Returns for how many steps each control holds: at least one."""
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
  edges = (times - times[0]) / timestep
  # a time that rounding put just after a step still belongs to that step
  edges = np.append(np.ceil(edges[:-1] - 0.05), np.round(edges[-1]))
  return np.maximum(np.diff(edges), 1)
