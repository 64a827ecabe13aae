"""Reads the log of a program that we cannot run, such as one in C++.

A row is one call of the network: the state that it was made in, what it read
and gave, and the controls that came of it. A log may have a row for each step
of the physics too; then the observation stays as it is between two calls.
"""

import collections
import os
import re

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.commands.diff import recording
from mujoco_parity.io import arrays
from mujoco_parity.io import columns as columns_lib
from mujoco_parity.io import models
from mujoco_parity.io import tables

SUFFIXES = ('.npz', '.csv', '.tsv')
MOST_CALLS = 1000  # that are compared

_NAMES = {
  **{name: name for name in ('time', 'qpos', 'qvel', 'act', 'ctrl')},
  't': 'time',
  **dict.fromkeys(('obs', 'observation', 'observations'), 'obs'),
  **dict.fromkeys(('action', 'actions'), 'action'),
}
_NEEDED = ('qpos', 'qvel', 'obs', 'action')
_NUMBERED = re.compile(r'([a-z]+)[\s_.\[]*(\d*)\]?')


class _Columns(columns_lib.Columns):
  def knows(self, name: str) -> bool:
    return _slot(name) is not None


def _slot(name: str) -> tuple[str, int] | None:
  found = _NUMBERED.fullmatch(name.strip().lower())
  if found and found[1] in _NAMES:
    return _NAMES[found[1]], int(found[2] or 0)
  return None


def _arrays(path: files.PathLike, mjm: mujoco.MjModel) -> dict[str, np.ndarray]:
  with arrays.reading(path) as file:
    if os.fspath(path).lower().endswith('.npz'):
      found = arrays.read_npz(file, _NAMES.__contains__)
      return {
        _NAMES[name]: np.asarray(values, float).reshape(len(values), -1)
        for name, values in found.items()
        if name in _NAMES
      }
    table = tables.read(file, _Columns(mjm, {}))
    listed = collections.defaultdict(list)
    for column, name in enumerate(table.header or ()):
      if slot := _slot(name):
        listed[slot[0]].append((slot[1], column))
    return {
      name: table.numbers([column for _, column in sorted(slots)])
      for name, slots in listed.items()
    }


def read(
  path: files.PathLike, mjm: mujoco.MjModel, period: float
) -> tuple[recording.Recording, list[str]]:
  """Returns a log's recording, and the names of the arrays that it lacks.

  Args:
    path: of an .npz or a CSV file.
    mjm: the model whose layout its states have.
    period: the seconds between two rows, if it has no `time`.

  Raises:
    InputError: if it cannot be read, or does not fit the model.
  """
  found = _arrays(path, mjm)
  if missing := [name for name in _NEEDED if name not in found]:
    raise errors.InputError(
      f'{path} has no {", ".join(missing)}; a log has time, qpos, qvel, obs, '
      'action and ctrl, in a CSV file as the columns qpos_0, qpos_1 and so on'
    )
  count = len(found['qpos'])
  lacking = [name for name in ('time', 'ctrl') if name not in found]
  widths = {'time': 1, 'qpos': mjm.nq, 'qvel': mjm.nv, 'act': mjm.na}
  widths |= {'ctrl': mjm.nu, 'qacc_warmstart': mjm.nv, 'qfrc_applied': mjm.nv}
  found.setdefault('time', period * np.arange(count)[:, None])
  for name, values in found.items():
    if len(values) != count:
      raise errors.InputError(
        f'{path} has {len(values)} rows of {name} and {count} of qpos'
      )
    if values.shape[1] != widths.get(name, values.shape[1]):
      raise errors.InputError(
        f'{path} has {values.shape[1]} numbers of {name} and the model has '
        f"{widths[name]}; give the program's own model as --model"
      )
    if name in widths and not np.isfinite(values).all():
      row = np.flatnonzero(~np.isfinite(values).all(axis=1))[0]
      raise errors.InputError(f'{path}: {name} is not finite in row {row + 1}')
  rows = {n: found.get(n, np.zeros((count, w))) for n, w in widths.items()}
  changed = np.diff(np.hstack([found['obs'], found['action']]), axis=0) != 0
  calls = np.flatnonzero([True, *changed.any(axis=1)])[:MOST_CALLS]
  gaps = np.diff(rows['time'][calls, 0])
  if len(calls) < 2 or not (gaps > 0).any():
    raise errors.InputError(f'{path} shows no two calls of the network in time')
  resets = np.array([True, *(gaps <= 0)])
  observations, actions = found['obs'][calls], found['action'][calls]
  is_sampled = np.median(np.diff(calls)) == 1
  if is_sampled:
    rows, calls = _filled(mjm, {k: v[calls] for k, v in rows.items()}, gaps)
  made = recording.Recording(
    rows,
    calls,
    observations,
    actions,
    resets,
    len(calls),
    bool(is_sampled),
    'ctrl' in found,
  )
  return made, lacking


def _filled(
  mjm: mujoco.MjModel, rows: recording.Parts, gaps: np.ndarray
) -> tuple[recording.Parts, np.ndarray]:
  """Simulates the steps between the rows, whose sensors a program may read."""
  steps = max(round(float(np.median(gaps)) / mjm.opt.timestep), 1)
  steps = min(steps, 100)
  filled = {name: np.repeat(each, steps, axis=0) for name, each in rows.items()}
  calls, mjd = steps * np.arange(len(rows['time'])), mujoco.MjData(mjm)
  with models.quiet():
    for call in calls:
      for name in ('qpos', 'qvel', 'act', 'ctrl'):
        getattr(mjd, name)[:] = filled[name][call]
      for step in range(steps):
        for name in recording.STATE:
          filled[name][call + step] = getattr(mjd, name)
        filled['time'][call + step] += step * mjm.opt.timestep
        mujoco.mj_step(mjm, mjd)
      if steps > 1 and (end := call + steps) < len(filled['time']):
        # the step before a row is taken back from it, so errors do not add up
        filled['qvel'][end - 1] += filled['qvel'][end] - mjd.qvel
        filled['qpos'][end - 1] = filled['qpos'][end]
        mujoco.mj_integratePos(
          mjm, filled['qpos'][end - 1], filled['qvel'][end], -mjm.opt.timestep
        )
  return filled, calls
