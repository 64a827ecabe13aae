"""The user's own states and controls: from files, arrays or a policy."""

from collections.abc import Callable, Iterator, Mapping
import contextlib
import copy
import io
import os
from typing import Any

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.states import States
from mujoco_parity.io import arrays
from mujoco_parity.io import columns
from mujoco_parity.io import models
from mujoco_parity.io import parts
from mujoco_parity.io import recording
from mujoco_parity.io import replay
from mujoco_parity.io import tables

Policy = Callable[[mujoco.MjModel, mujoco.MjData], Any]

_SPREADSHEETS = ('.xlsx', '.xlsm', '.xls', '.ods', '.numbers')
_PICKLES = ('.pkl', '.pickle', '.pt', '.pth')
_UNSTABLE = (
  mujoco.mjtWarning.mjWARN_BADQPOS,
  mujoco.mjtWarning.mjWARN_BADQVEL,
  mujoco.mjtWarning.mjWARN_BADQACC,
)


def states(
  mjm: mujoco.MjModel, source: Any, start: States
) -> States | recording.Recording:
  """Returns the user's states in order; `start` fills the parts they lack."""
  if isinstance(source, recording.Recording):
    return source
  sizes = parts.widths(start)
  with _naming(source):
    content = _load(mjm, source, sizes)
    if isinstance(content, tables.Table):
      given = _from_table(mjm, content, sizes, sizes)
    else:
      if not isinstance(content, Mapping):
        content = _by_layout(content, sizes)
      if recording.is_batch(content):
        return recording.read(mjm, content, sizes)
      given = parts.matrices(parts.among(content), sizes)
      if not given.keys() - {'time'}:
        raise errors.InputError(
          'no part of a state is given, such as qpos; found: '
          + parts.listed(content)
        )
      parts.require_rows(given, sizes)
      parts.check(mjm, given)
    return parts.filled(start, given)


def controls(mjm: mujoco.MjModel, source: Any, start: States) -> States:
  """Returns `start` once for each step, with that step's controls."""
  sizes = parts.widths(start)
  with _naming(source):
    if not mjm.nu:
      raise errors.InputError('the model has no actuators to control')
    content = _load(mjm, source, {'ctrl': mjm.nu})
    if isinstance(content, tables.Table):
      given = _from_table(mjm, content, {'ctrl': mjm.nu}, sizes)
      _warn_of_another_rate(mjm, content)
      return parts.filled(start, given)
    if not isinstance(content, Mapping):
      content = {'ctrl': content}
    return replay.plan(mjm, content, start)


def _warn_of_another_rate(mjm: mujoco.MjModel, table: tables.Table) -> None:
  """Warns if a table's time column does not advance by one timestep a row."""
  for column, name in enumerate(table.header or ()):
    if columns.is_seconds(name) and len(table.rows) > 1:
      with contextlib.suppress(errors.InputError):  # a time may read 0:01
        period = np.diff(table.numbers([column])[:, 0]).mean()
        if abs(period / mjm.opt.timestep - 1) > 0.01:
          progress.LOGGER.warning(
            f'column {name!r} advances by {period:g} s a row, but a row of a '
            f'CSV is one step of {mjm.opt.timestep:g} s; to keep the timing, '
            'give an .npz with ctrl and times'
          )


def consecutive(mjm: mujoco.MjModel, states: States) -> int:
  """Returns how many leading states are each one timestep after the last."""
  time, timestep = states['time'][:, 0], mjm.opt.timestep
  # times may be written with few digits; a repeated time never passes
  slack = np.spacing(np.abs(time[1:])).astype(float) + 0.01 * timestep
  error = np.abs(np.diff(time.astype(float)) - timestep)
  broken = error > np.minimum(slack, 0.5 * timestep)
  return int(broken.argmax()) + 1 if broken.any() else len(time)


def run_policy(
  mjm: mujoco.MjModel, policy: Policy, start: States, count: int
) -> States:
  """Returns the state before each step of CPU MuJoCo under a policy."""
  if not callable(policy):
    raise errors.InputError(
      f'a policy is a function of (model, data), not {type(policy).__name__}'
    )
  parts.require_room(count, parts.widths(start))
  mjm = copy.copy(mjm)
  mjd = start.to_data(mjm)
  visited = start.repeat(count)
  for step in range(count):
    _advance(mujoco.mj_forward, mjm, mjd, step)
    returned = policy(mjm, mjd)
    with _naming(f'policy, step {step}'):
      models.require_no_callbacks()
      if returned is not None:
        mjd.ctrl = _one_control(returned, mjm.nu)
      state = {k: v[None] for k, v in states_lib.read(mjd).items()}
      parts.check(mjm, state, lambda part, _, index: f'{part}[{index}]')
    for name, values in state.items():
      visited[name][step] = values[0]
      # rounded now, so that an open-loop replay of them follows the same path
      if name in states_lib.DRIVING:
        getattr(mjd, name).flat = visited[name][step]
    if step + 1 < count:
      _advance(mujoco.mj_step, mjm, mjd, step)
  return visited


def _advance(
  function: Policy, mjm: mujoco.MjModel, mjd: mujoco.MjData, step: int
) -> None:
  try:
    function(mjm, mjd)
  except mujoco.FatalError as error:
    raise errors.InconclusiveError(
      f'the reference fails at step {step}: {errors.one_line(error)}'
    ) from error
  # MuJoCo resets an unstable simulation, and carries on
  if any(mjd.warning[kind].number for kind in _UNSTABLE):
    raise errors.InconclusiveError(
      f'the reference is unstable at step {step} of the policy: CPU MuJoCo '
      'itself gives up (try a smaller opt.timestep)'
    )


def _one_control(returned: Any, nu: int) -> np.ndarray:
  ctrl = parts.numeric('the result', returned)
  if ctrl.size != nu or ctrl.squeeze().ndim > 1:
    raise errors.InputError(
      f'the result has shape {ctrl.shape}, but the model has {nu} controls'
    )
  return ctrl.ravel()


@contextlib.contextmanager
def _naming(source: Any) -> Iterator[None]:
  """Makes errors begin with the file's name, and safe to print."""
  try:
    yield
  except errors.InputError as error:
    message = str(error)
    named = isinstance(source, str | os.PathLike)
    if named and not message.startswith(f'cannot read {source}'):
      message = f'{source}: {message}'
    raise errors.InputError(errors.printable(message)) from error


def _load(mjm: mujoco.MjModel, source: Any, sizes: dict[str, int]) -> Any:
  """Returns a table, arrays by name, or what should be one array."""
  if isinstance(source, str | os.PathLike):
    source = _load_file(mjm, source, sizes)
  if isinstance(source, mujoco.MjData):
    source = [source]
  if isinstance(source, list | tuple) and any(
    isinstance(item, mujoco.MjData) for item in source
  ):
    if len(source) > 1 and all(item is source[0] for item in source):
      raise errors.InputError(
        'the list holds one MjData many times, and so only its last state; '
        'append copy.copy(data), or use a Recorder'
      )
    datas, source = source, recording.Log(mjm)
    for data in datas:
      source.record(data)
  if isinstance(source, recording.Log):
    source = recording.recorded(source)
  if isinstance(source, Mapping):
    # np.savez calls an array without a keyword arr_0
    unnamed = list(source) == ['arr_0']
    return source['arr_0'] if unnamed else recording.without_version(source)
  if hasattr(source, 'to_csv'):
    # as a bare array, a DataFrame would lose the names of its columns
    content = io.BytesIO(source.to_csv().encode())
    return tables.read(content, columns.Columns(mjm, sizes))
  return source


def _load_file(mjm: mujoco.MjModel, path: Any, sizes: dict[str, int]) -> Any:
  suffix = os.path.splitext(path)[1].lower()
  with arrays.reading(path) as file:
    magic = file.read(len(arrays.NPY_MAGIC))
    file.seek(0)
    if suffix in _SPREADSHEETS:
      raise errors.InputError('it is a spreadsheet; save it as CSV')
    if suffix in _PICKLES or magic.startswith(b'\x80'):
      raise errors.InputError('pickles are never loaded; save it with np.savez')
    if magic.startswith(arrays.NPZ_MAGIC):
      return arrays.read_npz(file, needed=_is_input)
    if magic == arrays.NPY_MAGIC or suffix in ('.npy', '.npz'):
      return arrays.read_npy(file)
    return tables.read(file, columns.Columns(mjm, sizes))


def _is_input(name: str) -> bool:
  """Returns whether we read an array of this name, and cannot skip it."""
  return name in (*parts.NAMES, 'times', 'arr_0')


def _from_table(
  mjm: mujoco.MjModel,
  table: tables.Table,
  wanted: dict[str, int],
  sizes: dict[str, int],
) -> dict[str, np.ndarray]:
  """Returns the `wanted` parts that a table holds, after checking them."""
  parts.require_room(len(table.rows), sizes)
  if table.header and not table.numbered:
    found = columns.Columns(mjm, wanted).match(table.header)
  else:
    skip = int(table.numbered)
    try:
      found = _by_position(table.width - skip, wanted)
    except errors.InputError as error:
      raise errors.InputError(f'{table.place(0)}: {error}') from error
    found = {k: [i + skip for i in v] for k, v in found.items()}
  values = table.numbers([i for each in found.values() for i in each])
  ends = np.cumsum([len(each) for each in found.values()])
  given = dict(zip(found, np.split(values, ends[:-1], axis=1), strict=True))
  parts.check(mjm, given, lambda k, row, i: table.place(row, found[k][i]))
  return given


def _by_position(width: int, wanted: dict[str, int]) -> dict[str, list[int]]:
  if 'time' in wanted:
    return parts.layout(width, wanted)
  if width != (nu := wanted['ctrl']):
    hint = '; if one is the time, add a header' if width == nu + 1 else ''
    raise errors.InputError(
      f'the row has {width} columns, but the model has {nu} controls{hint}'
    )
  return {'ctrl': list(range(nu))}


def _by_layout(source: Any, sizes: dict[str, int]) -> dict[str, np.ndarray]:
  array = parts.numeric('states', source)
  if array.ndim not in (1, 2, 3) or not array.size:
    raise errors.InputError(
      f'states have shape {array.shape}; they need a row for each state'
    )
  array = np.atleast_2d(array)
  found = parts.layout(array.shape[-1], sizes)
  return {name: array[..., i[0] : i[-1] + 1] for name, i in found.items()}
