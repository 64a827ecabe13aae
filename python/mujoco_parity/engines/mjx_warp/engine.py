"""MJX with impl='warp', through MJX's own wrapper under vmap and jit."""

from collections.abc import Iterator, Mapping
import contextlib
import functools
from typing import Any

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import batch
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.record import Record
from mujoco_parity.core.record import Trajectory
from mujoco_parity.core.states import States
from mujoco_parity.engines import backend
from mujoco_parity.engines import colliders
from mujoco_parity.engines import console
from mujoco_parity.engines import poison
from mujoco_parity.engines import stepping
from mujoco_parity.engines.mjx import engine as mjx_engine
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
from mujoco_parity.io import models

_PACKAGE = 'mujoco.mjx.third_party.mujoco_warp'
# each size of batch is traced anew, so states are padded to this many
_CPU_WORLDS = 64


@jax.jit
def _spread(fresh: mjx.Data, parts: Mapping[str, jax.Array]) -> mjx.Data:
  return jax.vmap(functools.partial(mjx_engine.load, fresh))(parts)


@functools.partial(jax.jit, static_argnames='step')
def _advance(
  m: mjx.Model, varied: Mapping[str, jax.Array], d: mjx.Data, step: bool
) -> mjx.Data:
  call = mjx.step if step else mjx.forward
  return jax.vmap(lambda own, d: call(m.tree_replace(own), d))(varied, d)


class Backend(backend.Backend):
  """The MJWarp within MJX, with one world a state."""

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
    on_warp = runtime.find_device(
      'cpu' if self.device == 'cpu' else options.device
    )
    self._worlds = options.worlds or room.large_batch(on_warp) or _CPU_WORLDS
    self._room = room.Room(options, mjx.warp.mjwp_types)
    self._stepping = False
    with self._running():
      self._m = self._model()
      d = self._fresh(1)
    self._outputs = warp_data.outputs(mjm, self._m.opt._impl, view.of(d))
    self._poison = poison.Poison({
      name: ~warp_data.static_columns(mjm, name, mjx_data.get(d, name).size)
      for name in self._outputs if name not in warp_data.CARRIED_OVER
    })  # fmt: skip

  @classmethod
  def devices(cls) -> dict[str, str]:
    return mjx_engine.Backend.devices()

  def _model(self) -> mjx.Model:
    m = mjx.put_model(self.mjm, device=self._device, impl='warp')
    if (theirs := self.options.simulation) and theirs.mjm is self.mjm:
      m = mjx_worlds.first_world(theirs.model, m)
    try:
      extra = self.options.extra.items()
      return m.tree_replace({f'opt._impl.{k}': int(text) for k, text in extra})
    except ValueError as error:
      raise errors.InputError(f'an option of the backend: {error}') from error

  @contextlib.contextmanager
  def _running(self) -> Iterator[Any]:
    """Selects the device and keeps the engine quiet."""
    title = self.TRAITS.title
    with (
      models.quiet(),
      jax.enable_x64(False),
      jax.default_device(self._device),
      runtime.own_colliders(_PACKAGE),
      backend.refusing(title, 'mujoco.mjx'),
      console.captured() as printed,
    ):
      try:
        yield printed
      except jax.errors.JaxRuntimeError as error:
        # the wrapper runs in a callback, whose frames the error has lost
        cause = errors.shortage(error) or errors.one_line(error)
        raise errors.InconclusiveError(f'{title} failed: {cause}') from error

  def _fresh(self, worlds: int) -> mjx.Data:
    sizes = {'naconmax': self._room.nconmax * worlds, 'njmax': self._room.njmax}
    if (theirs := self._room.their_data) is not None:
      names = ('naconmax', 'naccdmax', 'njmax')
      sizes = {name: getattr(theirs._impl, name) for name in names}
    return mjx.make_data(self.mjm, device=self._device, impl='warp', **sizes)

  def _load(self, states: States, masks: batch.Batch) -> mjx.Data:
    """Returns fresh data with a world in each state, and NaN under masks."""
    fresh = self._fresh(len(states))
    fresh = mjx_engine.load(fresh, {
      name: np.where(mask, np.nan, mjx_data.get(fresh, name).ravel())
      for name, mask in masks.items()
    })  # fmt: skip
    known = mjx_data.present(fresh, states.parts)
    return _spread(jax.device_put(fresh, self._device), states.only(known))

  def _varied(self, states: States) -> dict[str, Any]:
    return mjx_worlds.varied(self.mjm, self._m, states.worlds)

  def evaluate(self, states: States, step: bool) -> Record:
    # a step holds the forward pass, and costs less than tracing that too
    self._stepping |= step
    parts = [
      self._room.until_it_fits(
        functools.partial(self._evaluate, some), self._running
      )
      for some in mjx_engine.padded(states, self._worlds)
    ]
    record = Record.join(parts).take(slice(len(states)))
    return record if step else record.without_step()

  def _evaluate(self, states: States) -> Record:
    together = self._stepping and pipeline.step_keeps_forward(self.mjm)
    varied = self._varied(states)

    def run(masks: batch.Batch) -> tuple[batch.Batch, Any]:
      before = self._load(states, masks)
      d = view.of(_advance(self._m, varied, before, together))
      return {n: warp_data.host(getattr(d, n)) for n in self._outputs}, d

    dense, d = self._poison.run(run)
    record = warp_data.record(self.mjm, d, states, dense)
    overflow = self._room.overflow(d)
    if self._stepping and not together:
      d = view.of(_advance(self._m, varied, self._load(states, {}), True))
      overflow |= self._room.overflow(d)
    for name in states.only(batch.STEPPED) if self._stepping else ():
      record.arrays[f'step.{name}'] = warp_data.host(getattr(d, name))
    return record.replace(overflow=overflow)

  def rollout(self, states: States) -> Trajectory:
    run = functools.partial(stepping.rollout, self, states)
    return self._room.until_it_fits(run, self._running)

  def hold(self, states: States, steps: int) -> Trajectory:
    run = functools.partial(super().hold, states, steps)
    return self._room.until_it_fits(run, self._running)

  def start(self, states: States) -> backend.Run:
    return _Run(self, states)


class _Run(backend.Run):
  """A batched Data, stepped by one jitted call."""

  def __init__(self, owner: Backend, states: States) -> None:
    self._owner = owner
    self._printed = ''
    with owner._running():
      self._d = owner._load(states, {})
      self._varied = jax.device_put(owner._varied(states))

  def write(self, parts: Mapping[str, np.ndarray]) -> None:
    known = {n: parts[n] for n in mjx_data.present(self._d, parts)}
    with self._owner._running():
      self._d = mjx_engine.load(
        self._d, jax.device_put(known, self._owner._device)
      )

  def step(self, count: int = 1) -> None:
    with self._owner._running() as printed:
      for _ in range(count):
        self._d = _advance(self._owner._m, self._varied, self._d, True)
      jax.block_until_ready(self._d)
    self._printed = printed.getvalue()

  def _arrays(self, names: tuple[str, ...]) -> batch.Batch:
    d = self._d
    return {
      name: np.asarray(mjx_data.get(d, name)).reshape(len(d.qpos), -1)
      for name in mjx_data.present(d, names)
    }

  def read(self) -> batch.Batch:
    overflow = self._owner._room.overflow(view.of(self._d))
    overflow |= room.announced(self._printed, overflow)
    return self._arrays((*states_lib.EVOLVING, 'nefc')) | {'overflow': overflow}

  def sensed(self) -> batch.Batch:
    names = {*pipeline.observed(self._owner.mjm)} & {*Trajectory.OBSERVED}
    return self._arrays(tuple(names))

  def field(self, name: str) -> np.ndarray | None:
    return self._arrays((name,)).get(name)

  def memory(self) -> int:
    return sum(leaf.nbytes for leaf in jax.tree.leaves(self._d))
