"""MJX's JAX implementation, in float32 or float64."""

import abc
from collections.abc import Callable, Iterator, Mapping, Sequence
import contextlib
import functools
import logging
from typing import Any, Self

import jax
from jax.experimental.compilation_cache import compilation_cache
import jax.numpy as jnp
import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.core import batch
from mujoco_parity.core import fields
from mujoco_parity.core import states as states_lib
from mujoco_parity.core import threads
from mujoco_parity.core.record import Record
from mujoco_parity.core.worlds import Worlds
from mujoco_parity.engines import backend
from mujoco_parity.engines import console
from mujoco_parity.engines import guest
from mujoco_parity.engines import interface
from mujoco_parity.engines import merging
from mujoco_parity.engines import outputs
from mujoco_parity.engines import poison
from mujoco_parity.engines.mjx import colliders
from mujoco_parity.engines.mjx import private
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.io import models


@guest.shared
@contextlib.contextmanager
def _starting() -> Iterator[None]:
  """Quiets JAX and stops its preallocation while it may start its devices."""
  logger = logging.getLogger(private.DEVICE_LOGGER)
  level = logger.level
  logger.setLevel(logging.ERROR)  # it warns where there is no GPU
  try:
    # by default JAX takes most of the GPU, which MJWarp may need as well
    with guest.default_variable('XLA_PYTHON_CLIENT_PREALLOCATE', 'false'):
      yield
  finally:
    logger.setLevel(level)


with _starting(), console.captured():  # it prints if Warp is not installed
  from mujoco import mjx

  from mujoco_parity.engines.mjx import data as mjx_data
  from mujoco_parity.engines.mjx import worlds as mjx_worlds

# JAX compiles for each size of batch, so states and rollouts are padded to one.
# A CPU pays for every world, even where a rollout needs only one.
_WORLDS = {'cpu': 4, 'gpu': 256}
_MOST_CPU_WORLDS = 64  # at once, of a user's batch
_STEPS = 32  # of a rollout, between two waits for the device
_CPU_OPERATIONS = 2.5e10  # by XLA's count; about a minute on one core
_FEWEST_STATES = 16
_PRECISIONS = (
  None,
  *'default high highest bfloat16 tensorfloat32 float32'.split(),
)


_ARRAYS = merging.Arrays(
  (jax.Array, np.ndarray),
  np.asarray,
  lambda like, values: (
    jax.device_put(values, like.device)
    if isinstance(like, jax.Array)
    else values
  ),
)


@guest.shared
@contextlib.contextmanager
def compilation_cached() -> Iterator[None]:
  """Keeps what JAX compiles in our cache, unless the user has named one."""
  if before := jax.config.jax_compilation_cache_dir:
    yield
    return

  def use(folder: str | None, least_seconds: float) -> None:
    # a task is built by hundreds of programs that JAX finds too quick to keep
    jax.config.update(
      'jax_persistent_cache_min_compile_time_secs', least_seconds
    )
    jax.config.update('jax_compilation_cache_dir', folder)
    compilation_cache.reset_cache()  # it would keep its first folder for good

  least = jax.config.jax_persistent_cache_min_compile_time_secs
  use(_cache_folder(), 0)
  try:
    yield
  finally:
    use(before, least)


@functools.cache
def _cache_folder() -> str:
  return files.cache_folder('jax')


@functools.cache
def _compiler_options(platform: str) -> dict[str, bool] | None:
  """Returns the options that keep XLA's CPU code from being very slow.

  With XLA's fusion emitters, a step with cylinders takes 45 times as long.

  Args:
    platform: JAX's name for the kind of device.
  """
  options = {'xla_cpu_use_fusion_emitters': False}
  if platform != 'cpu':
    return None
  try:
    jax.jit(jnp.negative, compiler_options=options)(0)
  except jax.errors.JaxRuntimeError:  # this version has no such option
    return None
  return options


@functools.cache
def _jitted(
  function: Callable[..., Any], platform: str, *static: str
) -> jax.stages.Wrapped:
  options = _compiler_options(platform)
  return jax.jit(function, static_argnames=static, compiler_options=options)


def devices() -> dict[str, Any]:
  """Returns JAX's devices, by what --device calls them."""
  with _starting():
    found = {'cpu': jax.devices('cpu')[0]}
  gpus = [device for device in jax.devices() if device.platform == 'gpu']
  return found | {f'cuda:{i}': device for i, device in enumerate(gpus)}


def put_model(
  mjm: mujoco.MjModel, options: backend.Options, device: Any, impl: str
) -> mjx.Model:
  """Converts `mjm`, or applies its changes to the user's own Model if any."""
  convert = functools.partial(mjx.put_model, device=device, impl=impl)
  if not ((theirs := options.simulation) and theirs.mjm):
    return convert(mjm)
  before = theirs.converted(convert)
  own = mjx_worlds.first_world(theirs.model, before)
  if theirs.mjm is mjm:
    return own
  return merging.merged(own, before, convert(mjm), _ARRAYS)


@jax.tree_util.register_pytree_node_class
class Flat:
  """A Model that was taken apart once, as an argument of a jitted function.

  JAX takes a Model apart at every call, and MJX then hashes all of its meshes.
  """

  def __init__(self, leaves: Sequence[Any], structure: Any) -> None:
    self._leaves, self._structure = leaves, structure

  @classmethod
  def of(cls, m: mjx.Model) -> Self:
    return cls(*jax.tree.flatten(m))

  def model(self) -> mjx.Model:
    return self._structure.unflatten(self._leaves)

  def tree_flatten(self) -> tuple[Sequence[Any], Any]:
    return self._leaves, self._structure

  @classmethod
  def tree_unflatten(cls, structure: Any, leaves: Sequence[Any]) -> Self:
    return cls(leaves, structure)


def load(d: mjx.Data, parts: Mapping[str, jax.Array]) -> mjx.Data:
  changes = {}
  for name, values in parts.items():
    now = mjx_data.get(d, name)
    changes[private.path(d, name)] = values.reshape(now.shape).astype(now.dtype)
  return d.tree_replace(changes)


@functools.partial(jax.jit, static_argnames='worlds')
def spread(
  fresh: mjx.Data,
  parts: Mapping[str, jax.Array],
  masks: Mapping[str, jax.Array],
  worlds: int,
) -> mjx.Data:
  """Returns a batch with a world in each state, and NaN under some masks."""
  poisoned = load(fresh, {
    name: jnp.where(mask, jnp.nan, mjx_data.get(fresh, name).ravel())
    for name, mask in masks.items()
  })  # fmt: skip
  return jax.vmap(functools.partial(load, poisoned), axis_size=worlds)(parts)


def _advance(
  flat: Flat, varied: Mapping[str, jax.Array], d: mjx.Data, step: bool
) -> mjx.Data:
  """Steps a batch of worlds, or runs their forward pass.

  This is the only program that takes long to compile. Single steps and rollouts
  share it, and so do models that differ only in what JAX takes as an argument.

  Args:
    flat: the model.
    varied: its fields that have a row for each world.
    d: the batch.
    step: whether to integrate too.
  """
  m, call = flat.model(), mjx.step if step else mjx.forward
  after = jax.vmap(lambda own, d: call(m.tree_replace(own), d))(varied, d)
  # under x64 a step widens some integers, and the next would compile again
  return jax.tree.map(lambda a, b: a.astype(b.dtype), after, d)


def _collect(
  d: mjx.Data, qvel: jax.Array, names: tuple[str, ...]
) -> mjx_data.Forward:
  return jax.vmap(functools.partial(mjx_data.collect, names=names))(d, qvel)


def padded(states: states_lib.States, size: int) -> Iterator[states_lib.States]:
  for start in range(0, len(states), size):
    yield states.take(np.arange(start, start + size).clip(max=len(states) - 1))


def _joined(parts: list[Any], count: int) -> Any:
  return jax.tree.map(lambda *x: np.concatenate(x)[:count], *parts)


class Backend(backend.Backend):
  """MJX under vmap, with JAX's own default precision of matrix products."""

  TRAITS = backend.Traits(
    'MJX',
    in_float64='mjx64',
    float64_remedy='set JAX_ENABLE_X64=1',
    full_precision={'matmul_precision': 'highest'},
    full_precision_remedy='set JAX_DEFAULT_MATMUL_PRECISION=highest',
    sums_masses=True,
    ignores_bounds=True,
    colliders=colliders.WAYS,
  )
  WORLDS = True
  TRACES = True
  EXTRA = ('matmul_precision',)
  _X64 = False

  def __init__(self, mjm: mujoco.MjModel, options: backend.Options) -> None:
    super().__init__(mjm, options)
    self._device = backend.pick_device(options.device, devices())
    self.device = self._device.device_kind
    self._worlds = options.worlds or _WORLDS[self._device.platform]
    if self._device.platform == 'cpu':
      self._worlds = min(self._worlds, _MOST_CPU_WORLDS)
    self._stepping = options.steps
    if (precision := options.extra.get('matmul_precision')) not in _PRECISIONS:
      raise errors.unknown(
        'matmul_precision', precision, filter(None, _PRECISIONS)
      )
    with self._running():
      self._m = put_model(mjm, options, self._device, 'jax')
      self._d = mjx.make_data(mjm, device=self._device, impl='jax')
    self._flat = Flat.of(self._m)
    self._poison = poison.Poison({
      name: np.ones(mjx_data.get(self._d, name).size, bool)
      for name in mjx_data.present(self._d, fields.forward_arrays(mjm))
    })  # fmt: skip

  @classmethod
  def option_line(cls, name: str, text: str) -> str:
    return f"jax.config.update('jax_default_{name}', {text!r})"

  @classmethod
  def devices(cls) -> dict[str, str]:
    return {alias: device.device_kind for alias, device in devices().items()}

  @contextlib.contextmanager
  def _running(self) -> Iterator[None]:
    """Selects the device and the precision."""
    precision = self.options.extra.get(
      'matmul_precision', jax.config.jax_default_matmul_precision
    )
    with (
      models.quiet(),
      jax.enable_x64(self._X64),
      compilation_cached(),
      private.copied_constants(),
      jax.default_device(self._device),
      jax.default_matmul_precision(precision),
      backend.refusing(self.TRAITS.title, 'mujoco.mjx'),
    ):
      yield

  def _jitted(
    self, function: Callable[..., Any], *static: str
  ) -> jax.stages.Wrapped:
    return _jitted(function, self._device.platform, *static)

  def _known(self, states: states_lib.States) -> states_lib.States:
    names = [name for name in states.parts if private.path(self._d, name)]
    return states_lib.States(states.only(names), states.worlds)

  def _varied(self, states: states_lib.States) -> dict[str, jax.Array]:
    found = mjx_worlds.varied(self.mjm, self._m, states.worlds)
    return jax.device_put(found, self._device)

  def _load(self, states: states_lib.States, masks: batch.Batch) -> mjx.Data:
    masks = masks or self._poison.none()  # so that one program serves for both
    d = spread(self._d, self._known(states).parts, masks, len(states))
    # placed as a step's outputs are, or the second step would compile again
    return jax.device_put(d, self._device)

  def _advanced(self, varied: Any, d: mjx.Data, step: bool) -> mjx.Data:
    return self._jitted(_advance, 'step')(self._flat, varied, d, step)

  def _collected(self, d: mjx.Data, qvel: np.ndarray) -> mjx_data.Forward:
    collect = self._jitted(_collect, 'names')
    return jax.device_get(collect(d, qvel, tuple(self._poison.columns)))

  def _traced(self, states: states_lib.States, step: bool) -> jax.stages.Traced:
    self._stepping |= step
    some = next(padded(states, self._worlds))
    with self._running():
      d = self._load(some, self._poison.columns)
      # JAX keeps what it traces here for the call that follows
      return self._jitted(_advance, 'step').trace(
        self._flat, self._varied(some), d, self._stepping
      )

  def trace(self, states: states_lib.States) -> None:
    self._traced(states, step=True)

  def affordable(self, states: states_lib.States, step: bool) -> int | None:
    if self._device.platform != 'cpu':
      return None
    with self._running():
      lowered = self._traced(states, step).lower()
    batches = _CPU_OPERATIONS // max(lowered.cost_analysis()['flops'], 1)
    return max(self._worlds * int(batches), _FEWEST_STATES)

  def output_names(self) -> list[str]:
    stepped = mjx_data.present(self._d, batch.STEPPED)
    names = [*self._poison.columns, *(f'step.{name}' for name in stepped)]
    if mjx_data.has_constraints(self._d):
      names += outputs.CONTACTS, outputs.ROWS
    return names

  def evaluate(self, states: states_lib.States, step: bool) -> Record:
    # a compiled step includes the forward pass, so once there is one, reusing
    # it is cheaper than compiling the forward pass too
    self._stepping |= step
    together = self._stepping and pipeline.step_keeps_forward(self.mjm)

    def one(some: states_lib.States, masks: batch.Batch) -> Any:
      varied = self._varied(some)
      d = self._advanced(varied, self._load(some, masks), together)
      forward = self._collected(d, some['qvel'])
      if step and not together:
        d = self._advanced(varied, self._load(some, {}), True)
      names = mjx_data.present(d, some.only(batch.STEPPED)) if step else ()
      return forward, {
        f'step.{n}': np.asarray(getattr(d, n)).reshape(len(some), -1)
        for n in names
      }

    def run(masks: batch.Batch) -> tuple[batch.Batch, Any]:
      with self._running():
        parts = [one(some, masks) for some in padded(states, self._worlds)]
      forward, stepped = _joined(parts, len(states))
      return forward.arrays, (forward, stepped)

    _, (forward, stepped) = self._poison.run(run)
    record = mjx_data.record(self.mjm, self._d, forward, states)
    return record.replace(arrays=record.arrays | stepped) if step else record

  def start(self, states: states_lib.States) -> interface.Engine:
    with self._running():
      return _JaxEngine(self, self._load(states, {}), states)

  def rollouts(self, plan: interface.Plan) -> interface.Rollouts:
    count, parts = len(plan.starts), []
    for first in range(0, count, self._worlds):
      rows = np.arange(first, first + self._worlds).clip(max=count - 1)
      driving = {
        name: values[:, rows] if values.shape[1] > 1 else values
        for name, values in plan.driving.items()
      }
      some = interface.Plan(plan.starts.take(rows), plan.steps, driving)
      after = self.start(some.starts).follow(some).after
      parts.append({k: v[:, : count - first].copy() for k, v in after.items()})
    after = jax.tree.map(lambda *each: np.concatenate(each, axis=1), *parts)
    return interface.Rollouts.of(after, np.zeros((plan.steps, count), int))


class Engine(interface.Engine):
  """A batched Data of either implementation, which one jitted call steps."""

  def __init__(
    self, owner: Any, d: mjx.Data, states: states_lib.States
  ) -> None:
    """Takes the backend that made the data, and the states that it is for."""
    super().__init__(owner.mjm, len(states))
    self._owner, self._d, self._states = owner, d, states
    self.set_worlds(states.worlds)

  def write(self, parts: Mapping[str, np.ndarray]) -> None:
    with self._owner._running():
      self._write(parts)

  def _write(self, parts: Mapping[str, np.ndarray]) -> None:
    # shaped on the host, where JAX would compile each conversion
    arrays = {}
    for name in mjx_data.present(self._d, parts):
      now = mjx_data.get(self._d, name)
      arrays[name] = np.asarray(parts[name], now.dtype).reshape(now.shape)
    self._d = load(self._d, jax.device_put(arrays, self._owner._device))

  def set_worlds(self, worlds: Worlds | None) -> None:
    self._states = states_lib.States(self._states.parts, worlds)
    with self._owner._running():
      self._varied = jax.device_put(self._owner._varied(self._states))

  @abc.abstractmethod
  def _repeat(self, step: bool, count: int) -> None:
    """Takes `count` steps, or `count` forward passes if not `step`."""

  def step(self, count: int = 1) -> None:
    self._repeat(True, count)

  def forward(self) -> None:
    self._repeat(False, 1)

  def memory(self) -> int:
    return sum(leaf.nbytes for leaf in jax.tree.leaves(self._d))


class _JaxEngine(Engine):
  """MJX's own physics, which has room for every contact."""

  def _repeat(self, step: bool, count: int) -> None:
    with self._owner._running():
      for _ in range(count):
        self._d = self._owner._advanced(self._varied, self._d, step)
      jax.block_until_ready(self._d)

  def field(self, name: str) -> np.ndarray | None:
    if name == 'contact':
      if not mjx_data.has_constraints(self._d):
        return None
      slots = mjx_data.get(self._d, name)
      columns = {n: np.asarray(getattr(slots, n)) for n in batch.CONTACT}
      # `dim` is static, so it has no axis of worlds
      columns['dim'] = np.broadcast_to(slots.dim, slots.dist.shape)
      return mjx_data.contact_table(self.mjm, columns, self._states)[0]
    # these count MJX's slots, whether they are in use or not
    if name in ('ncon', 'nefc') or not mjx_data.present(self._d, [name]):
      return None
    return np.asarray(mjx_data.get(self._d, name)).reshape(len(self), -1)

  def record(self, states: states_lib.States) -> Record:
    owner = self._owner
    with owner._running():
      found = owner._collected(self._d, states['qvel'])
    return mjx_data.record(self.mjm, owner._d, found, states)

  def follow(self, plan: interface.Plan) -> interface.Rollouts:
    names = mjx_data.present(self._d, (*states_lib.EVOLVING, 'sensordata'))
    parts = []
    with self._owner._running():
      for steps in threads.slices(plan.steps, _STEPS):
        taped = []
        for step in range(steps.start, steps.stop):
          self._write(plan.at(step))
          self._d = self._owner._advanced(self._varied, self._d, True)
          taped.append({name: getattr(self._d, name) for name in names})
        parts.append(jax.tree.map(lambda *each: np.stack(each), *taped))
    shape = plan.steps, len(self)
    after = _joined(parts, plan.steps)
    after = {name: values.reshape(*shape, -1) for name, values in after.items()}
    return interface.Rollouts.of(after, np.zeros(shape, int))


class Backend64(Backend):
  """MJX in float64: what still differs is the algorithm, not rounding."""

  TRAITS = backend.Traits(
    'MJX', sums_masses=True, ignores_bounds=True, colliders=colliders.WAYS
  )
  _X64 = True
