"""MJX with impl='warp', through MJX's own wrapper under vmap and jit."""

from collections.abc import Iterator, Mapping
import contextlib
import functools
import inspect
from typing import Any

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import batch
from mujoco_parity.core.record import Record
from mujoco_parity.core.states import States
from mujoco_parity.engines import backend
from mujoco_parity.engines import colliders
from mujoco_parity.engines import installs
from mujoco_parity.engines import interface
from mujoco_parity.engines import outputs
from mujoco_parity.engines import poison
from mujoco_parity.engines.mjx import engine as mjx_engine
from mujoco_parity.engines.mjx import private
from mujoco_parity.engines.mjx import worlds as mjx_worlds
from mujoco_parity.engines.mjx.engine import jax
from mujoco_parity.engines.mjx.engine import mjx
from mujoco_parity.engines.mjx.engine import mjx_data
from mujoco_parity.engines.mjx_warp import view
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.engines.warp import colliders as warp_colliders
from mujoco_parity.engines.warp import data as warp_data
from mujoco_parity.engines.warp import room
from mujoco_parity.engines.warp import runtime

# each size of batch is traced anew, so states are padded to this many
_CPU_WORLDS = 64


@functools.partial(jax.jit, static_argnames='step')
def _advance(
  flat: mjx_engine.Flat,
  varied: Mapping[str, jax.Array],
  d: mjx.Data,
  step: bool,
) -> mjx.Data:
  m, call = flat.model(), mjx.step if step else mjx.forward
  return jax.vmap(lambda own, d: call(m.tree_replace(own), d))(varied, d)


@contextlib.contextmanager
def _blaming_another_warp() -> Iterator[None]:
  """Turns a failure into advice, if Warp is not the one that MJX asks for."""
  try:
    yield
  except errors.InputError:
    raise
  except Exception as error:
    pinned = installs.least_version('mujoco-mjx', 'warp-lang')
    warp = installs.installed('warp-lang') or '0'
    refused = isinstance(error.__cause__, NotImplementedError)
    if refused or not pinned or installs.numbers(warp)[:2] == pinned[:2]:
      raise
    mjx_version = installs.installed('mujoco-mjx')
    raise errors.InputError(
      f'mujoco-mjx {mjx_version} is made for warp-lang '
      f'{installs.text(pinned)}, and fails with {warp}; run: pip install '
      f'"mujoco-mjx[warp]=={mjx_version}" (it said: {errors.one_line(error)})'
    ) from error


class Backend(backend.Backend):
  """MJX's own copy of MJWarp, with one world for each state."""

  TRAITS = backend.Traits(
    'MJX on Warp',
    always_warm_starts=True,
    convex_search=True,
    other_kernels_on_gpu=True,
    colliders=colliders.of_installed('mujoco-mjx', warp_colliders.WAYS),
  )
  EXTRA = ('broadphase', 'contact_sensor_maxmatch')
  WORLDS = True

  def __init__(self, mjm: mujoco.MjModel, options: backend.Options) -> None:
    super().__init__(mjm, options)
    self._device = backend.pick_device(options.device, mjx_engine.devices())
    self.device = self._device.device_kind
    self._on_warp = on_warp = runtime.find_device(
      'cpu' if self.device == 'cpu' else options.device
    )
    # a second, smaller batch would cost more to trace than it saves
    self.large_batch = 0 if options.worlds else room.large_batch(on_warp)
    self._worlds = options.worlds or self.large_batch or _CPU_WORLDS
    self._room = room.Room(
      mjm, options, private.warp_types(), on_warp, private.inner
    )
    self._stepping = options.steps
    self._made: tuple[Any, Any] = None, None  # the latest sizes, and their Data
    with self._running():
      self._m = self._model()
      d = self._fresh(self._worlds)
    self._flat = mjx_engine.Flat.of(self._m)
    self._outputs = warp_data.outputs(
      mjm, private.inner(self._m.opt), view.of(d)
    )
    self._poison = poison.Poison({
      name: ~warp_data.static_columns(mjm, name, mjx_data.get(d, name).size)
      for name in self._outputs if name not in warp_data.CARRIED_OVER
    })  # fmt: skip

  @classmethod
  def devices(cls) -> dict[str, str]:
    return mjx_engine.Backend.devices()

  def _model(self) -> mjx.Model:
    m = mjx_engine.put_model(self.mjm, self.options, self._device, 'warp')
    try:
      extra = self.options.extra.items()
      return m.tree_replace(
        {f'opt.{private.path(m.opt, k)}': int(text) for k, text in extra}
      )
    except ValueError as error:
      raise errors.InputError(f'an option of the backend: {error}') from error

  @contextlib.contextmanager
  def _running(self) -> Iterator[Any]:
    """Selects the device and keeps the engine quiet."""
    title = self.TRAITS.title
    with (
      runtime.running(self._on_warp, private.WARP_PACKAGE) as printed,
      mjx_engine.compilation_cached(),
      private.wide_masks(),
      jax.enable_x64(False),
      jax.default_device(self._device),
      _blaming_another_warp(),
      backend.refusing(title, 'mujoco.mjx'),
    ):
      try:
        yield printed
      except jax.errors.JaxRuntimeError as error:
        # the wrapper runs in a callback, whose frames are missing from the
        # error's traceback
        cause = errors.shortage(error) or errors.one_line(error)
        raise errors.InconclusiveError(f'{title} failed: {cause}') from error

  def _fresh(self, worlds: int) -> mjx.Data:
    sizes = self._room.sizes(worlds)
    taken = inspect.signature(mjx.make_data).parameters
    sizes = {name: size for name, size in sizes.items() if name in taken}
    if sizes != self._made[0]:
      d = mjx.make_data(self.mjm, device=self._device, impl='warp', **sizes)
      self._made = sizes, jax.device_put(d, self._device)
    return self._made[1]

  def _load(self, states: States, masks: batch.Batch) -> mjx.Data:
    """Returns fresh data with a world in each state, and NaN under masks."""
    fresh = self._fresh(len(states))
    known = states.only(mjx_data.present(fresh, states.parts))
    masks = masks or self._poison.none()  # so that one program serves for both
    return mjx_engine.spread(fresh, known, masks, len(states))

  def _varied(self, states: States) -> dict[str, Any]:
    found = mjx_worlds.varied(self.mjm, self._m, states.worlds)
    return jax.device_put(found, self._device)

  def output_names(self) -> list[str]:
    return [*self._outputs, *outputs.STEP, outputs.CONTACTS, outputs.ROWS]

  def evaluate(self, states: States, step: bool) -> Record:
    return self.evaluate_some(states, step, np.arange(len(states)))

  def evaluate_some(
    self, states: States, step: bool, rows: np.ndarray
  ) -> Record:
    # a traced step includes the forward pass, so once there is one, reusing it
    # is cheaper than tracing the forward pass too
    self._stepping |= step
    batches, places = np.divmod(rows, self._worlds)
    parts = []
    for number, some in enumerate(mjx_engine.padded(states, self._worlds)):
      if len(own := places[batches == number]):
        run = functools.partial(self._evaluate, some, own)
        record = self._room.until_it_fits(run, self._running)
        parts.append(room.of_rows(record, own))
    order = np.argsort(np.argsort(batches, kind='stable'))
    record = Record.join(parts).take(order)
    return record if step else record.without_step()

  def _evaluate(self, states: States, rows: np.ndarray) -> Record:
    """Returns the record of some rows, with every world's overflow."""
    together = self._stepping and pipeline.step_keeps_forward(self.mjm)
    varied = self._varied(states)

    def run(masks: batch.Batch) -> tuple[batch.Batch, Any]:
      before = self._load(states, masks)
      d = view.of(_advance(self._flat, varied, before, together))
      return warp_data.arrays(d, self._outputs, rows), d

    dense, d = self._poison.run(run)
    some = warp_data.of_worlds(d, rows)
    record = warp_data.record(self.mjm, some, states.take(rows), dense)
    overflow = self._room.overflow(d)
    if self._stepping and not together:
      d = view.of(_advance(self._flat, varied, self._load(states, {}), True))
      overflow |= self._room.overflow(d)
    stepped = states.only(batch.STEPPED if self._stepping else ())
    for name, values in warp_data.arrays(d, stepped, rows).items():
      record.arrays[f'step.{name}'] = values
    return record.replace(overflow=overflow)

  def start(self, states: States) -> interface.Engine:
    with self._running():
      return _Engine(self, self._load(states, {}), states)

  def rollouts(self, plan: interface.Plan) -> interface.Rollouts:
    return self._room.rollouts(plan, self.start, self._running)


class _Engine(mjx_engine.Engine):
  """MJX's Data on Warp, read through a view that looks like MJWarp's Data."""

  _ALSO_FOLLOWED = ('nefc',)
  _printed = ''
  _viewed: tuple[Any, Any] = None, None

  def _repeat(self, step: bool, count: int) -> None:
    with self._owner._running() as printed:
      # MJWarp sets these flags and never clears them
      if mjx_data.present(self._d, ['overflow']):
        self.write({'overflow': np.zeros(len(self), np.int32)})
      for _ in range(count):
        self._d = _advance(self._owner._flat, self._varied, self._d, step)
      jax.block_until_ready(self._d)
    self._printed = printed.getvalue()

  def _view(self) -> Any:
    if self._viewed[0] is not self._d:
      self._viewed = self._d, view.of(self._d)
    return self._viewed[1]

  def field(self, name: str) -> np.ndarray | None:
    return warp_data.field(self.mjm, self._view(), name)

  def record(self, states: States) -> Record:
    outputs = self._owner._outputs
    return warp_data.last_record(self.mjm, self._view(), states, outputs)

  def mishaps(self) -> interface.Mishaps:
    overflow = self._owner._room.overflow(self._view())
    overflow |= room.announced(self._printed, overflow)
    return interface.Mishaps.of(overflow)
