"""Collects the states of a user's own simulation loop."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.core import worlds as worlds_lib
from mujoco_parity.core.worlds import Edit
from mujoco_parity.engines import registry
from mujoco_parity.engines import simulation
from mujoco_parity.io import parts as parts_lib
from mujoco_parity.io import recording

_MOST_STATES = 16_384
_FEWEST_TIMES = 2  # that thinning leaves

Edits = Mapping[str, Edit]


class _Snapshot(NamedTuple):
  step: int
  parts: dict[str, np.ndarray]  # each (worlds, numbers)
  edits: Edits


class Recorder(recording.Log):
  """Records states for `check`, `check_simulation` or `--states`.

  Every state of an MjData is kept. Of batched data, the whole batch is kept at
  every step until `most_states` are held; then every other one is dropped, and
  so on. A step that is not kept costs nothing, and waits for no GPU.

  Example:
    recorder = Recorder(mjm, m)
    while running:
      data.ctrl = policy(data)
      recorder.record(data)
      step(m, data)
    recorder.save('states.npz')
  """

  def __init__(
    self,
    model: mujoco.MjModel,
    m: Any = None,
    *,
    most_states: int = _MOST_STATES,
  ) -> None:
    """Takes the MjModel, and the backend's model if its worlds differ."""
    super().__init__(model)
    self._mjm, self._most_states = model, most_states
    self._reader = None if m is None else registry.reader(model, m)
    self._snapshots: list[_Snapshot] = []
    self._steps, self._stride = 0, 1
    self._data: Any = None  # the latest, for its capacities

  def __len__(self) -> int:
    kept = (len(each.parts['qpos']) for each in self._snapshots)
    return super().__len__() + sum(kept)

  def record(self, data: Any) -> None:
    """Copies a state. Call it after setting the controls, before the step."""
    is_batch = registry.is_simulation(data)
    if len(self) and is_batch != bool(self._snapshots):
      raise errors.InputError('a Recorder takes one kind of data throughout')
    if not is_batch:
      super().record(data)
      return
    if not self._steps % self._stride:
      self._keep(registry.unwrapped(data))
    self._steps += 1

  def _keep(self, data: Any) -> None:
    parts = _read(data, self._widths)
    worlds, earlier = len(parts['qpos']), self._snapshots[-1:]
    if earlier and (before := len(earlier[0].parts['qpos'])) != worlds:
      raise errors.InputError(
        f'the batch had {before} worlds, and now has {worlds}'
      )
    # a reset may have randomized some worlds again
    edits: Edits = self._reader.edits(worlds, True) if self._reader else {}
    if earlier and _same(edits, earlier[0].edits):
      edits = earlier[0].edits
    self._snapshots.append(_Snapshot(self._steps, parts, edits))
    self._data = data
    if len(self) > self._most_states and len(self._snapshots) > _FEWEST_TIMES:
      self._stride *= 2
      self._snapshots = self._snapshots[::2]

  def _content(self) -> dict[str, Any]:
    if not self._snapshots:
      return super()._content()
    arrays = taken(self, self._reader).arrays()
    return {recording.VERSION_KEY: recording.VERSION, **arrays}

  def save(self, path: files.PathLike) -> None:
    """Writes the states so far as an .npz, with the worlds' own fields."""
    with files.atomic(path) as file:
      np.savez_compressed(file, **self._content())


def _read(data: Any, widths: Mapping[str, int]) -> dict[str, np.ndarray]:
  """Returns a copy of each part of the state, with a row a world."""
  qpos = parts_lib.numeric('qpos', data.qpos)
  worlds, parts = int(np.prod(qpos.shape[:-1])), {}
  for name in filter(lambda name: hasattr(data, name), widths):
    values = parts_lib.numeric(name, getattr(data, name))
    if values.size != worlds * widths[name]:
      raise errors.InputError(
        f'the data is of another model: its {name} has the shape '
        f'{values.shape}, where a world has {widths[name]} numbers'
      )
    parts[name] = np.array(values, np.float32).reshape(worlds, -1)
  return parts


def _same(one: Edits, other: Edits) -> bool:
  return one.keys() == other.keys() and all(
    np.array_equal(a, b, equal_nan=True)
    for name in one
    for a, b in zip(one[name], other[name], strict=True)
  )


def last_data(source: Recorder) -> Any:
  """Returns the batched data that was last kept, or None."""
  return source._data


def taken(
  source: Recorder, reader: simulation.Reader | None
) -> recording.Recording:
  """Returns what a recorder holds of a batch.

  Args:
    source: the recorder.
    reader: of the model as it is now. Its fields stand for those of every
      time, unless the recorder has kept them.
  """
  snapshots = source._snapshots
  worlds = len(snapshots[0].parts['qpos'])
  now = reader.edits(worlds, True) if reader else {}
  each = [s.edits if source._reader else now for s in snapshots]
  # what is edited only now must be undone for the earlier times
  versions = list({id(edits): edits for edits in (*each, now)}.values())
  order = [id(edits) for edits in versions]
  return recording.Recording(
    {n: np.array([s.parts[n] for s in snapshots]) for n in snapshots[0].parts},
    np.array([s.step for s in snapshots]),
    np.array([worlds * order.index(id(edits)) for edits in each]),
    _stacked(source._mjm, versions, worlds),
    reader.edits(worlds, False) if reader else {},
    reader.options() if reader else {},
  )


def _stacked(
  mjm: mujoco.MjModel, versions: Sequence[Edits], worlds: int
) -> dict[str, Edit]:
  """Returns edits with a row for each version of each world."""
  stacked = {}
  for name in dict.fromkeys(name for edits in versions for name in edits):
    given = [edits.get(name) for edits in versions]
    columns = np.unique(np.concatenate([e.columns for e in given if e]))
    like = next(e.values.dtype for e in given if e)
    usual = worlds_lib.field(mjm, name)[columns].astype(like)
    values = np.tile(usual, (len(versions), worlds, 1))
    for rows, edit in zip(values, given, strict=True):
      if edit:
        rows[:, np.searchsorted(columns, edit.columns)] = edit.values
    values = values.reshape(-1, len(columns))
    same = (values == values[0]).all()
    stacked[name] = Edit(columns, values[:1] if same else values)
  return stacked
