"""A ring of the last steps of every world, in two kernels a step.

All memory is set aside beforehand and all counters are on the device, so the
kernels can be captured in a graph. A world that trips copies its steps and its
values of the model into pinned memory of the host. Another thread finds them
there without a call of CUDA, so it cannot disturb a capture or a stream.
"""

from collections.abc import Mapping
import operator
from typing import Any

import mujoco
import mujoco_warp as mjw
import numpy as np
import warp as wp

from mujoco_parity import errors
from mujoco_parity.core.record import Overflow
from mujoco_parity.core.worlds import Edit
from mujoco_parity.engines import simulation
from mujoco_parity.engines import watching
from mujoco_parity.engines.warp import room
from mujoco_parity.engines.warp import worlds as warp_worlds
from mujoco_parity.engines.watching import BLOWN
from mujoco_parity.engines.watching import CALM
from mujoco_parity.engines.watching import COLLIDER
from mujoco_parity.engines.watching import CONTACTS
from mujoco_parity.engines.watching import FAST
from mujoco_parity.engines.watching import HOPELESS
from mujoco_parity.engines.watching import INPUT
from mujoco_parity.engines.watching import LARGEST
from mujoco_parity.engines.watching import MOST_CALM_AGE
from mujoco_parity.engines.watching import NAN
from mujoco_parity.engines.watching import OUTPUT
from mujoco_parity.engines.watching import PER_KIND
from mujoco_parity.engines.watching import ROWS
from mujoco_parity.engines.watching import RUNAWAY
from mujoco_parity.engines.watching import SAMPLE
from mujoco_parity.engines.watching import SUDDEN
from mujoco_parity.engines.watching import WARM_START

wp.set_module_options({'enable_backward': False})

# the parts of the state, in the order of `_record` and of a row of the ring
_PARTS = (
  'time qpos qvel act history plastic qacc_warmstart ctrl qfrc_applied '
  'xfrc_applied mocap_pos mocap_quat userdata eq_active'
).split()
_COUNTERS = ('nefc', 'overflow', 'nacon', 'ncollision')
_NUMBER_OF_KINDS = len(watching.KINDS)
_MOST_WORLDS = 1 << 18
_CROWD_NUMBERS = 1 << 22  # for one state of every world
_LANES = 32  # threads that share a world on a GPU

# what the device keeps of each world
_STEP, _NOW, _HELD, _FLAGS, _SAVED, _CALM_UNTIL, _MARKS = range(7)
# what is told of each world that was saved; _READY is written last
_READY, _WORLD, _AT, _CALM, _NEFC, _NACON, _NCOLLISION, _TOLD = range(8)
# where an array of the model is
_ADDRESS, _STRIDE, _VERSIONS, _NUMBERS = range(4)

# A graph may outlive its guard, and must not write to memory that was freed.
_IN_GRAPHS: set['Watcher'] = set()


@wp.struct
class _Shape:
  """The sizes of the ring, and the rule. Its last row has a calm state."""

  worlds: int
  width: int
  depth: int
  lanes: int
  timestep: float
  sample_every: int
  njmax: int
  naconmax: int
  row_flags: int
  collider_flags: int


@wp.func_native('return *reinterpret_cast<const float*>(address);')
def _number_at(address: wp.int64) -> float: ...  # type: ignore[empty-body]


@wp.func_native("""
#if defined(__CUDA_ARCH__)
__threadfence_system();
#else
__atomic_thread_fence(__ATOMIC_SEQ_CST);
#endif
""")
def _publish() -> None:
  """Makes the host see all earlier writes before any later one."""


@wp.func
def _keep(
  values: wp.array2d[float],
  bit: int,
  world: int,
  lane: int,
  lanes: int,
  ring: wp.array[float],
  cursor: wp.vec2i,
) -> wp.vec2i:
  """Copies a part. The cursor has the place in the ring, and bits so far."""
  bits = cursor[1]
  for i in range(lane, values.shape[1], lanes):
    value = values[world, i]
    ring[cursor[0] + i] = value
    if wp.isnan(value) or wp.abs(value) > LARGEST:
      bits = bits | bit
  return wp.vec2i(cursor[0] + values.shape[1], bits)


@wp.func
def _nans(values: wp.array2d[float], world: int, lane: int, lanes: int) -> int:
  bits = int(0)  # noqa: UP018, RUF046
  for i in range(lane, values.shape[1], lanes):
    if wp.isnan(values[world, i]):
      bits = OUTPUT
  return bits


@wp.kernel
def _record(
  time: wp.array2d[float],
  qpos: wp.array2d[float],
  qvel: wp.array2d[float],
  act: wp.array2d[float],
  history: wp.array2d[float],
  plastic: wp.array2d[float],
  qacc_warmstart: wp.array2d[float],
  ctrl: wp.array2d[float],
  qfrc_applied: wp.array2d[float],
  xfrc_applied: wp.array2d[float],
  mocap_pos: wp.array2d[float],
  mocap_quat: wp.array2d[float],
  userdata: wp.array2d[float],
  eq_active: wp.array2d[wp.bool],
  sensordata: wp.array2d[float],
  qacc_smooth: wp.array2d[float],
  qfrc_constraint: wp.array2d[float],
  shape: _Shape,
  limits: wp.array[float],
  marks: wp.array2d[int],
  ring: wp.array[float],
) -> None:
  """Writes each world's state into the ring, and applies watching.Rule."""
  world, lane = wp.tid()
  step = marks[world, _STEP]
  lanes = shape.lanes
  at = wp.vec2i(((step % shape.depth) * shape.worlds + world) * shape.width, 0)
  at = _keep(time, 0, world, lane, lanes, ring, at)
  at = _keep(qpos, NAN, world, lane, lanes, ring, at)
  at = _keep(qvel, NAN, world, lane, lanes, ring, at)
  at = _keep(act, NAN, world, lane, lanes, ring, at)
  at = _keep(history, 0, world, lane, lanes, ring, at)
  at = _keep(plastic, 0, world, lane, lanes, ring, at)
  at = _keep(qacc_warmstart, WARM_START, world, lane, lanes, ring, at)
  at = _keep(ctrl, INPUT, world, lane, lanes, ring, at)
  at = _keep(qfrc_applied, INPUT, world, lane, lanes, ring, at)
  at = _keep(xfrc_applied, INPUT, world, lane, lanes, ring, at)
  at = _keep(mocap_pos, INPUT, world, lane, lanes, ring, at)
  at = _keep(mocap_quat, INPUT, world, lane, lanes, ring, at)
  at = _keep(userdata, 0, world, lane, lanes, ring, at)
  for i in range(lane, eq_active.shape[1], lanes):
    ring[at[0] + i] = wp.where(eq_active[world, i], 1.0, 0.0)

  bits = at[1]
  for dof in range(lane, qvel.shape[1], lanes):
    speed = wp.abs(qvel[world, dof])
    limit = limits[dof]
    change = wp.abs(qacc_warmstart[world, dof]) * shape.timestep
    if speed > CALM * limit:
      bits = bits | FAST
    if speed > HOPELESS * limit or (speed > limit and change > SUDDEN * speed):
      bits = bits | RUNAWAY
  if step > 0:
    bits = bits | _nans(sensordata, world, lane, lanes)
    bits = bits | _nans(qacc_smooth, world, lane, lanes)
    bits = bits | _nans(qfrc_constraint, world, lane, lanes)
  if bits != 0:
    wp.atomic_or(marks, world, _NOW, bits)


@wp.func
def _copy_row(
  shape: _Shape,
  ring: wp.array[float],
  row: int,
  world: int,
  target: wp.array[float],
  start: int,
) -> None:
  source = (row * shape.worlds + world) * shape.width
  for i in range(shape.width):
    target[start + i] = ring[source + i]


@wp.func
def _save(
  shape: _Shape,
  ring: wp.array[float],
  model: wp.array2d[wp.int64],
  world: int,
  target: wp.array[float],
) -> None:
  """Copies a world's values of the model, and then its rows of the ring."""
  at = int(0)  # noqa: UP018, RUF046
  for field in range(model.shape[0]):
    version = wp.int64(world) % model[field, _VERSIONS]
    address = model[field, _ADDRESS] + version * model[field, _STRIDE]
    numbers = int(model[field, _NUMBERS])
    for i in range(numbers):
      target[at + i] = _number_at(address + wp.int64(4 * i))
    at += numbers
  for row in range(shape.depth + 1):
    _copy_row(shape, ring, row, world, target, at + row * shape.width)


@wp.func
def _first_cause(now: int) -> int:
  for place in range(4):
    if (now & (1 << place)) != 0:
      return 1 << place
  return wp.where((now & OUTPUT) != 0, NAN, 0)


@wp.kernel
def _decide(
  steps: int,
  nefc: wp.array[int],
  overflow: wp.array[int],
  nacon: wp.array[int],
  ncollision: wp.array[int],
  shape: _Shape,
  marks: wp.array2d[int],
  ring: wp.array[float],
  counts: wp.array2d[int],
  model: wp.array2d[wp.int64],
  vault: wp.array2d[float],
  told: wp.array2d[int],
  crowd: wp.array[float],
  shown: wp.array[int],
) -> None:
  """Is watching.tripped, and saves the first worlds of each kind."""
  world = wp.tid()
  step = marks[world, _STEP]
  now = marks[world, _NOW]
  held = marks[world, _HELD]
  marks[world, _NOW] = 0

  pool_is_full = wp.max(nacon[0], ncollision[0]) > shape.naconmax
  fresh = int(0)  # noqa: UP018, RUF046
  if overflow.shape[0] > 0:  # MJWarp only ever adds to these flags
    fresh = wp.where(step > 0, overflow[world] & ~marks[world, _FLAGS], 0)
    marks[world, _FLAGS] = overflow[world]
  if nefc[world] > shape.njmax or (fresh & shape.row_flags) != 0:
    now = now | ROWS
  if pool_is_full:
    now = now | CONTACTS
  elif (fresh & shape.collider_flags) != 0:
    now = now | COLLIDER

  if (held & NAN) != 0 and (now & NAN) == 0:
    now = now & ~OUTPUT
    held = 0
  kinds = wp.where((held & BLOWN) != 0, 0, _first_cause(now))
  if ((now | held) & BLOWN) == 0:
    kinds = now & ~held & (ROWS | COLLIDER)
  if world == 0:
    kinds = kinds | (now & ~held & CONTACTS)
  marks[world, _HELD] = now | wp.where((now & FAST) != 0, held & RUNAWAY, 0)

  if shape.sample_every > 0 and steps > 0 and step > 0 and now == 0:
    turn = step // shape.sample_every
    if step % shape.sample_every == 0 and turn % shape.worlds == world:
      kinds = kinds | SAMPLE

  saved = marks[world, _SAVED]
  if pool_is_full and (saved & CONTACTS) == 0:
    start = world * (shape.width + 1)
    if start + shape.width < crowd.shape[0]:
      row = wp.max(step - 1, 0) % shape.depth
      _copy_row(shape, ring, row, world, crowd, start + 1)
      _publish()
      crowd[start] = 1.0
    marks[world, _SAVED] = saved | CONTACTS

  if kinds != 0:
    for kind in range(shown.shape[0]):
      bit = 1 << kind
      if (kinds & bit) != 0:
        serial = wp.atomic_add(counts, 0, kind, 1) + 1
        ticket = PER_KIND
        if bit == SAMPLE:
          ticket = (serial - 1) % PER_KIND
        elif (saved & bit) == 0:
          marks[world, _SAVED] = marks[world, _SAVED] | bit
          ticket = wp.atomic_add(counts, 1, kind, 1)
        if ticket < PER_KIND:
          slot = kind * PER_KIND + ticket
          told[slot, _READY] = 0
          _publish()
          _save(shape, ring, model, world, vault[slot])
          told[slot, _WORLD] = world
          told[slot, _AT] = step
          told[slot, _CALM] = marks[world, _CALM_UNTIL] - 1
          told[slot, _NEFC] = nefc[world]
          told[slot, _NACON] = nacon[0]
          told[slot, _NCOLLISION] = ncollision[0]
          _publish()
          told[slot, _READY] = serial

  # A slow runaway outlasts the ring, so the state before it is kept aside.
  if (now & ~held & FAST) != 0 and step > 0:
    oldest = wp.max(step - shape.depth + 1, 0)
    start = (shape.depth * shape.worlds + world) * shape.width
    calm = marks[world, _CALM_UNTIL]
    if calm == 0 or oldest - calm > MOST_CALM_AGE * shape.depth:
      _copy_row(shape, ring, oldest % shape.depth, world, ring, start)
      marks[world, _CALM_UNTIL] = oldest + 1
  marks[world, _STEP] = step + steps
  if world == 0:
    for kind in range(shown.shape[0]):
      shown[kind] = counts[0, kind]


def _flags(wanted: int) -> int:
  """Returns the flags of Data.overflow that stand for some of Overflow."""
  flags = 1 << np.arange(31)
  return int(flags[room.reported(mjw, flags) & wanted != 0].sum())


class _Shared:
  """Memory of the host that the device's kernels can read and write."""

  def __init__(self, shape: tuple[int, ...], dtype: Any, device: Any) -> None:
    self._owner = wp.zeros(shape, dtype, device='cpu', pinned=device.is_cuda)
    self.host = self._owner.numpy()
    self.device = self._owner
    if device.is_cuda:  # pinned memory has the same address there
      self.device = wp.array(
        ptr=self._owner.ptr, dtype=dtype, shape=shape, device=device
      )


class Watcher(watching.Watcher):
  """Watches one Data of one Model, whose arrays may be replaced at any time."""

  def __init__(
    self,
    mjm: mujoco.MjModel,
    reader: simulation.Reader,
    settings: watching.Settings,
  ) -> None:
    super().__init__(mjm, reader, settings)
    m = reader.model
    self._device = device = m.qpos0.device
    known, fields = watching.widths(mjm), mjw.Data.__dataclass_fields__
    self._widths = {n: known[n] for n in _PARTS if n in known and n in fields}
    self._width = sum(self._widths.values())
    self._names = [
      name
      for name in (*_PARTS, *watching.OUTPUTS, *_COUNTERS)
      if name in fields
    ]
    self._of_data = operator.attrgetter(*self._names)
    paths = {
      name: path
      for name, path in warp_worlds.varying_paths(mjm, m).items()
      # `_save` copies four bytes a number; the flags are those of the lights
      if operator.attrgetter(path)(m)[:1].numpy().itemsize == 4
    }
    self._of_model = operator.attrgetter(*paths.values())
    self._fields = {
      name: array[:1].numpy()[0]
      for name, array in zip(paths, self._of_model(m), strict=True)
    }
    self._numbers = sum(each.size for each in self._fields.values())

    slots = _NUMBER_OF_KINDS * PER_KIND
    saved = self._numbers + (watching.MOST_STEPS + 1) * self._width
    self._model = _Shared((len(paths), 4), wp.int64, device)
    self._vault = _Shared((slots, saved), float, device)
    self._told = _Shared((slots, _TOLD), int, device)
    self._crowd = _Shared((_CROWD_NUMBERS,), float, device)
    self._shown = _Shared((_NUMBER_OF_KINDS,), int, device)
    self._ring = wp.empty(settings.memory // 4, float, device=device)
    self._marks = wp.zeros((_MOST_WORLDS, _MARKS), int, device=device)
    self._counts = wp.zeros((2, _NUMBER_OF_KINDS), int, device=device)
    self._limits = wp.array(self.rule.limits, float, device=device)
    wp.load_module(__name__, device=device)  # a capture cannot do that

    self._taken = np.zeros(slots, int)  # the last of _READY that was read
    self._data: Any = None
    self._shape: Any = None
    self._state: tuple[wp.array, ...] = ()
    self._locate(self._of_model(m))
    self._launches: list[Any] = []

  def watch(self, data: Any, ring: Any, steps: int) -> None:
    model, state = self._of_model(self.reader.model), self._of_data(data)
    if any(map(operator.is_not, model, self._model_arrays)):
      self._locate(model)
    if self._data is None or any(map(operator.is_not, state, self._state)):
      self._bind(data)
      self._data, self._state = data, state
    if self._device.is_capturing:
      _IN_GRAPHS.add(self)
    self._launches[0].launch()
    self._launches[1 + steps].launch()

  def _locate(self, arrays: tuple[wp.array, ...]) -> None:
    """Tells the kernels where the model's arrays are, and keeps those alive."""
    for row, (name, like) in enumerate(self._fields.items()):
      array = arrays[row]
      if array.strides[0] and not array[:1].is_contiguous:
        raise errors.InputError(f'{name} is not contiguous')
      self._model.host[row] = array.ptr, array.strides[0], len(array), like.size
    self._model_arrays = arrays

  def _bind(self, d: mjw.Data) -> None:
    """Prepares the launches, with nothing that a capture would record."""
    shape = self._shape = self._shape_for(d)

    def launch(kernel: Any, dim: Any, *inputs: Any) -> Any:
      return wp.launch(
        kernel, dim, list(inputs), device=self._device, record_cmd=True
      )

    state = [self._flat(d, name) for name in (*_PARTS, *watching.OUTPUTS)]
    counters = [getattr(d, name, None) for name in _COUNTERS]
    ours = self._marks, self._ring
    shared = self._model, self._vault, self._told, self._crowd, self._shown
    rest = *counters, shape, *ours, self._counts, *(s.device for s in shared)
    lanes = d.nworld, shape.lanes
    self._launches = [
      launch(_record, lanes, *state, shape, self._limits, *ours),
      *(launch(_decide, d.nworld, steps, *rest) for steps in (0, 1)),
    ]

  def _flat(self, d: mjw.Data, name: str) -> wp.array | None:
    """Returns a view of an array, with one flat row a world."""
    array = getattr(d, name, None)
    if array is None or not array.size:
      return None
    if array.dtype is not wp.bool:
      array = array.view(float).reshape((d.nworld, -1))
    if name in _PARTS and array.shape[1] != self._widths.get(name):
      raise errors.InputError(
        f'the data is of another model: its {name} has {array.shape[1]} '
        f'numbers a world, not {self._widths.get(name, 0)}'
      )
    return array

  def _shape_for(self, d: mjw.Data) -> Any:
    if self._shape is not None and self._shape.worlds != d.nworld:
      raise errors.InputError(
        f'the batch had {self._shape.worlds} worlds, and now has {d.nworld}'
      )
    rows = len(self._ring) // (d.nworld * self._width)
    if rows < 3 or d.nworld > _MOST_WORLDS:
      raise errors.InputError(
        f'the ring has no room for two steps of {d.nworld} worlds; it holds at '
        f'most {_MOST_WORLDS}, and memory_mib makes it larger'
      )
    shape = _Shape()
    shape.worlds, shape.width = d.nworld, self._width
    shape.depth = min(rows - 1, watching.MOST_STEPS)
    shape.lanes = _LANES if self._device.is_cuda else 1
    shape.timestep = self.rule.timestep
    shape.sample_every = self.settings.sample_every
    shape.njmax, shape.naconmax = d.njmax, d.naconmax
    shape.row_flags = _flags(Overflow.ROWS)
    shape.collider_flags = _flags(Overflow.CONTACTS | Overflow.HEIGHT_FIELD)
    return shape

  def catches(self) -> list[watching.Catch]:
    found = []
    for slot in np.flatnonzero(self._told.host[:, _READY] > self._taken):
      told, saved = self._told.host[slot].copy(), self._vault.host[slot].copy()
      if not told[_READY] or told[_READY] != self._told.host[slot, _READY]:
        continue  # a newer sample is taking its place
      if catch := self._catch(watching.KINDS[slot // PER_KIND], told, saved):
        self._taken[slot] = told[_READY]
        found.append(catch)
    return found

  def _catch(
    self, kind: str, told: np.ndarray, saved: np.ndarray
  ) -> watching.Catch | None:
    shape, step = self._shape, int(told[_AT])
    if kind == 'contacts':
      count = min(shape.worlds, _CROWD_NUMBERS // (self._width + 1))
      crowd = self._crowd.host[: count * (self._width + 1)].reshape(count, -1)
      if not crowd[:, 0].all():
        return None  # some worlds are still writing theirs
      rows, steps = crowd[:, 1:].copy(), np.full(count, max(step - 1, 0))
    else:
      steps = np.arange(max(step - shape.depth + 1, 0), step + 1)
      places = steps % shape.depth
      if 0 <= told[_CALM] < steps[0]:
        steps, places = np.r_[told[_CALM], steps], np.r_[shape.depth, places]
      rows = saved[self._numbers :].reshape(-1, self._width)[places]
    asked = {
      'njmax': shape.njmax,
      'naconmax': shape.naconmax,
      'nefc': told[_NEFC],
      'nacon': max(told[_NACON], told[_NCOLLISION]),
    }
    return watching.Catch(
      kind,
      int(told[_WORLD]),
      shape.worlds,
      step,
      steps,
      watching.split(rows, self._widths),
      self._edits(saved[: self._numbers]),
      {name: int(value) for name, value in asked.items()},
    )

  def _edits(self, numbers: np.ndarray) -> dict[str, Edit]:
    sizes = {name: like.size for name, like in self._fields.items()}
    fields = [
      (name, warp_worlds.for_mujoco(name, bits.view(self._fields[name].dtype)))
      for name, bits in watching.split(numbers, sizes).items()
    ]
    return self.reader.edits_in(fields, 1, by_world=True)

  def common(self) -> Mapping[str, Edit]:
    """Plain options may have changed since, and cost no call of the device."""
    plain = {
      f'opt.{name}': np.array(value)
      for name, value in vars(self.reader.model.opt).items()
      if hasattr(self.mjm.opt, name) and not isinstance(value, wp.array)
    }
    kept = {k: edit for k, edit in self._common.items() if k not in plain}
    return kept | self.reader.edits_in(plain.items(), 1, by_world=False)

  def counts(self) -> np.ndarray:
    return self._shown.host.copy()

  def finish(self) -> None:
    if self._data is not None:
      self.watch(self._data, None, 0)
      self._shown.host[:] = self._counts.numpy()[0]
