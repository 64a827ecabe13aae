"""MJWarp, on CUDA or on the CPU."""

from collections.abc import Callable, Iterator, Mapping
import contextlib
from typing import Any

import mujoco
import mujoco_warp as mjw
import numpy as np
import warp as wp

from mujoco_parity import errors
from mujoco_parity.core import batch
from mujoco_parity.core import states as states_lib
from mujoco_parity.core import threads
from mujoco_parity.core.record import Record
from mujoco_parity.core.worlds import Worlds
from mujoco_parity.engines import backend
from mujoco_parity.engines import colliders
from mujoco_parity.engines import installs
from mujoco_parity.engines import interface
from mujoco_parity.engines import merging
from mujoco_parity.engines import outputs
from mujoco_parity.engines import poison
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.engines.warp import colliders as warp_colliders
from mujoco_parity.engines.warp import data as warp_data
from mujoco_parity.engines.warp import kernels
from mujoco_parity.engines.warp import room
from mujoco_parity.engines.warp import runtime
from mujoco_parity.engines.warp import worlds as warp_worlds

_TAPE_BYTES = 1 << 26  # how much of a rollout stays on the device at a time
_PLAIN_CALLS = 8  # on a CPU, after which a graph is worth its capture
_OPTIONS = (
  'deterministic',
  'broadphase',
  'contact_sensor_maxmatch',
  'tolerance',
)


_ARRAYS = merging.Arrays(
  (wp.array, np.ndarray),
  lambda array: array.numpy() if isinstance(array, wp.array) else array,
  lambda like, values: (
    wp.array(values, dtype=like.dtype) if isinstance(like, wp.array) else values
  ),
)


def _blame_a_newer_warp() -> None:
  """Raises InputError if Warp is newer than the one that MJWarp was made for.

  MJWarp sets no upper bound, so pip pairs 3.10.0 with a Warp that rejects it.
  """
  made_for = installs.least_version('mujoco-warp', 'warp-lang')
  if made_for and installs.numbers(wp.__version__)[:2] != made_for[:2]:
    raise errors.InputError(
      f'warp-lang {wp.__version__} cannot compile mujoco-warp '
      f'{installs.installed("mujoco-warp")}; run: '
      f'pip install "warp-lang=={installs.text(made_for[:2])}.*"'
    )


@contextlib.contextmanager
def _compiling() -> Iterator[None]:
  try:
    yield
  except Exception as error:
    # by name: Warp's compiler errors share no base class
    if type(error).__name__.startswith('WarpCodegen'):
      _blame_a_newer_warp()
    raise


class Backend(backend.Backend):
  """MJWarp, with one world for each state."""

  TRAITS = backend.Traits(
    'MJWarp',
    always_warm_starts=True,
    least_tolerance=1e-6,
    convex_search=True,
    other_kernels_on_gpu=True,
    colliders=colliders.of_installed('mujoco-warp', warp_colliders.WAYS),
  )
  WORLDS = True
  EXTRA = tuple(
    name for name in _OPTIONS if name in mjw.Option.__dataclass_fields__
  )

  def __init__(self, mjm: mujoco.MjModel, options: backend.Options) -> None:
    super().__init__(mjm, options)
    self._device = runtime.find_device(options.device)
    self.device = self._device.name if self._device.is_cuda else 'cpu'
    self._room = room.Room(mjm, options, mjw, self._device)
    # versions that cannot report a full sparse Jacobian get a whole one
    self._whole_jacobian = not hasattr(mjw, 'OverflowType')
    self.large_batch = room.large_batch(self._device)
    with self._running():
      self._m = self._model()
      for name, text in options.extra.items():
        self._set_option(name, text)
      d = self._new_data(1)
    self._outputs = warp_data.outputs(mjm, self._m.opt, d)
    self._poison = poison.Poison({
      name: ~warp_data.static_columns(
        mjm, name, warp_data.host(getattr(d, name)).size
      )
      for name in self._outputs if name not in warp_data.CARRIED_OVER
    })  # fmt: skip

  @classmethod
  def devices(cls) -> dict[str, str]:
    return {alias: device.name for alias, device in runtime.devices().items()}

  @classmethod
  def option_line(cls, name: str, text: str) -> str:
    if name == 'tolerance':  # an array, with a value for each world
      return f'm.opt.tolerance.fill_({text})'
    return f'm.opt.{name} = {text.capitalize()}'

  def _model(self) -> mjw.Model:
    """Returns the user's own Model, with what our MjModel has changed in it."""
    theirs = self.options.simulation
    if theirs and theirs.mjm is self.mjm:
      return warp_worlds.shallow_copy(theirs.model)
    m = mjw.put_model(self.mjm)
    if theirs and theirs.mjm:
      before = theirs.converted(mjw.put_model)
      return merging.merged(theirs.model, before, m, _ARRAYS)
    for name, value in vars(theirs.model.opt).items() if theirs else ():
      if not (hasattr(self.mjm.opt, name) or isinstance(value, wp.array)):
        setattr(m.opt, name, value)
    return m

  def silence(self) -> None:
    # not the default, since this option is compiled in, and would miss the
    # kernels that training has cached
    if hasattr(self._m.opt, 'warn_overflow'):
      self._m.opt.warn_overflow = 0

  def _set_option(self, name: str, text: str) -> None:
    current = getattr(self._m.opt, name)
    try:
      if isinstance(current, wp.array):
        # a new array, since this one may be the user's
        setattr(self._m.opt, name, wp.full_like(current, float(text)))
      else:
        words = {'true': True, 'false': False}
        value = words[text.lower()] if text.lower() in words else int(text)
        setattr(self._m.opt, name, value)
    except ValueError as error:
      raise errors.InputError(f'opt.{name}={text}: {error}') from error

  @contextlib.contextmanager
  def _running(self) -> Iterator[Any]:
    """Selects the device and keeps the engine quiet."""
    with (
      runtime.running(self._device) as printed,
      wp.ScopedDevice(self._device),
      backend.refusing(self.TRAITS.title, 'mujoco_warp'),
      _compiling(),
    ):
      yield printed

  def _new_data(self, worlds: int) -> mjw.Data:
    # make_data, not put_data: that would preload the reference's answers
    sizes = self._room.sizes(worlds)
    if self._room.their_data is None:  # make_data sizes the Jacobian by nconmax
      sizes['nconmax'] = sizes.pop('naconmax') // worlds
    if self._whole_jacobian:
      sizes.setdefault('njmax_nnz', sizes['njmax'] * self.mjm.nv)
    return mjw.make_data(self.mjm, nworld=worlds, **sizes)

  def _load(self, states: states_lib.States) -> mjw.Data:
    """Returns fresh data with a world in each state."""
    d = self._new_data(len(states))
    warp_data.put(d, states.parts)
    if self._room.their_data and states.worlds:
      warp_data.copy_static(
        self.mjm, self._room.their_data, states.worlds.number, d
      )
    return d

  def _call(
    self, function: Callable[..., None], m: mjw.Model, d: mjw.Data
  ) -> None:
    """Calls a function of MJWarp, compiling any new kernels on all cores."""

    def rehearsal() -> None:
      function(warp_worlds.shallow_copy(m), self._new_data(d.nworld))

    with kernels.side_by_side(rehearsal, self.TRAITS.title):
      function(m, d)

  def _until_it_fits(self, run: Callable[[], backend.Output]) -> backend.Output:
    return self._room.until_it_fits(run, self._running)

  def output_names(self) -> list[str]:
    return [*self._outputs, *outputs.STEP, outputs.CONTACTS, outputs.ROWS]

  def evaluate(self, states: states_lib.States, step: bool) -> Record:
    return self._until_it_fits(lambda: self._evaluate(states, step))

  def evaluate_some(
    self, states: states_lib.States, step: bool, rows: np.ndarray
  ) -> Record:
    record = self._until_it_fits(lambda: self._evaluate(states, step, rows))
    return room.of_rows(record, rows)

  def _evaluate(
    self, states: states_lib.States, step: bool, rows: np.ndarray | None = None
  ) -> Record:
    """Returns the record of `rows` or of all, with each world's overflow."""
    # reading the step's own forward pass keeps a GPU's run-to-run scatter out
    # of the integrator's stage
    together = step and pipeline.step_keeps_forward(self.mjm)
    m = warp_worlds.batched(self._m, states.worlds)

    def run(masks: batch.Batch) -> tuple[batch.Batch, mjw.Data]:
      d = self._load(states)
      for name, mask in masks.items():
        warp_data.fill(getattr(d, name), mask, np.nan)
      self._call(mjw.step if together else mjw.forward, m, d)
      return warp_data.arrays(d, self._outputs, rows), d

    dense, d = self._poison.run(run)
    own = states if rows is None else states.take(rows)
    record = warp_data.record(
      self.mjm, warp_data.of_worlds(d, rows), own, dense
    )
    overflow = self._room.overflow(d)
    if step and not together:
      d = self._load(states)
      self._call(mjw.step, m, d)
      overflow |= self._room.overflow(d)
    stepped = states.only(batch.STEPPED if step else ())
    for name, values in warp_data.arrays(d, stepped, rows).items():
      record.arrays[f'step.{name}'] = values
    return record.replace(overflow=overflow)

  def start(self, states: states_lib.States) -> 'Engine':
    with self._running():
      return Engine(self, self._load(states), states.worlds)

  def rollouts(self, plan: interface.Plan) -> interface.Rollouts:
    return self._room.rollouts(plan, self.start, self._running)


class Engine(interface.Engine):
  """One Data, which CUDA steps by replaying a captured graph."""

  def __init__(
    self, owner: Backend, d: mjw.Data, worlds: Worlds | None = None
  ) -> None:
    super().__init__(owner.mjm, d.nworld)
    self._owner, self.d = owner, d
    self._worlds = worlds
    self._printed = ''
    self._plain_calls = 0
    self._graphs: dict[Callable[..., None], Any] = {}  # these read self._m
    with wp.ScopedDevice(owner._device):
      self._m = warp_worlds.batched(owner._m, worlds)

  def write(self, parts: Mapping[str, np.ndarray]) -> None:
    warp_data.put(self.d, parts)

  def set_worlds(self, worlds: Worlds | None) -> None:
    with self._owner._running():
      m = warp_worlds.batched(self._owner._m, worlds)
      if not warp_worlds.overwrite(self._m, self._worlds, m, worlds):
        self._graphs.clear()
        self._m = m
    self._worlds = worlds

  def reset(self, chosen: np.ndarray) -> None:
    with self._owner._running():
      mask = None if chosen.all() else wp.array(chosen, dtype=bool)
      mjw.reset_data(self._m, self.d, mask)

  def _launch(self, function: Callable[..., None]) -> None:
    owner = self._owner
    if not (owner._device.is_cuda or function in self._graphs):
      self._plain_calls += 1
      if self._plain_calls == _PLAIN_CALLS and owner.options.captures:
        self._capture_on_cpu(function)
      else:
        owner._call(function, self._m, self.d)
      return
    if function not in self._graphs:
      # this loads the kernels, which not every driver can do during a capture
      spare = owner._new_data(len(self))
      warp_data.put(spare, self.read(*states_lib.EVOLVING, *states_lib.DRIVING))
      owner._call(function, self._m, spare)
      del spare
      self._graphs[function] = runtime.captured_graph(
        lambda: function(self._m, self.d)
      )
    wp.capture_launch(self._graphs[function])

  def _capture_on_cpu(self, function: Callable[..., None]) -> None:
    """Makes a call, and keeps its graph if that gives the very same state.

    A small model's step is nearly all Python, which a graph leaves out. An
    older Warp cannot capture on a CPU, and sleep is not in the state.
    """
    before, graph, replayed = self.read(), None, {}
    if not pipeline.sleeps(self.mjm):
      with contextlib.suppress(RuntimeError):
        graph = runtime.captured_graph(lambda: function(self._m, self.d))
        wp.capture_launch(graph)
        replayed = self.read()
      self.write(before)
    self._owner._call(function, self._m, self.d)
    if replayed and all(
      np.array_equal(values, replayed[name], equal_nan=True)
      for name, values in self.read().items()
    ):
      self._graphs[function] = graph

  def _clear_overflow(self) -> None:
    """Clears the overflow flags, which MJWarp sets and never clears."""
    if hasattr(self.d, 'overflow'):
      self.d.overflow.zero_()

  def _repeat(self, function: Callable[..., None], count: int) -> None:
    with self._owner._running() as printed:
      self._clear_overflow()
      for _ in range(count):
        self._launch(function)
    self._printed = printed.getvalue()

  def step(self, count: int = 1) -> None:
    self._repeat(mjw.step, count)

  def forward(self) -> None:
    self._repeat(mjw.forward, 1)

  def field(self, name: str) -> np.ndarray | None:
    return warp_data.field(self.mjm, self.d, name)

  def record(self, states: states_lib.States) -> Record:
    return warp_data.last_record(self.mjm, self.d, states, self._owner._outputs)

  def mishaps(self) -> interface.Mishaps:
    overflow = self._owner._room.overflow(self.d)
    overflow |= room.announced(self._printed, overflow)
    return interface.Mishaps.of(overflow)

  def memory(self) -> int:
    parts = (self.d, self.d.contact, self.d.efc)
    arrays = (value for part in parts for value in vars(part).values())
    return sum(each.capacity for each in arrays if isinstance(each, wp.array))

  def follow(self, plan: interface.Plan) -> interface.Rollouts:
    d = self.d
    names = (*pipeline.observed(self.mjm), *room.COUNTERS)
    arrays = {
      name: array
      for name in names
      if (array := getattr(d, name, None)) is not None and array.size
    }
    a_step = sum(array.capacity for array in arrays.values())
    after: batch.Batch = {}
    for steps in threads.slices(plan.steps, max(_TAPE_BYTES // a_step, 1)):
      with self._owner._running() as printed:
        part = self._taped(plan.at(steps), arrays, steps.stop - steps.start)
      bits = self._owner._room.overflow_by_step(d, part)
      part['overflow'] = bits | room.announced(printed.getvalue(), bits)
      for name, values in part.items():
        if name not in after:
          after[name] = np.empty((plan.steps, *values.shape[1:]), values.dtype)
        after[name][steps] = values
    overflow = after.pop('overflow')
    del after['nacon'], after['ncollision']
    return interface.Rollouts.of(after, overflow)

  def _taped(
    self, driving: batch.Batch, arrays: Mapping[str, wp.array], steps: int
  ) -> batch.Batch:
    """Takes some steps without waiting for the device in between."""

    def tape(like: wp.array) -> wp.array:
      return wp.empty((steps * len(like), *like.shape[1:]), dtype=like.dtype)

    inputs = []
    for name, values in driving.items():
      if (now := getattr(self.d, name, None)) is not None:
        inputs.append((now, tape(now)))
        warp_data.assign(inputs[-1][1], values)
    outputs = {name: tape(array) for name, array in arrays.items()}
    for step in range(steps):
      for now, taped in inputs:
        wp.copy(now, taped, src_offset=step * now.size, count=now.size)
      self._clear_overflow()
      self._launch(mjw.step)
      for name, now in arrays.items():
        wp.copy(outputs[name], now, dest_offset=step * now.size, count=now.size)
    return {
      name: warp_data.host(taped).reshape(steps, len(arrays[name]), -1)
      for name, taped in outputs.items()
    }
