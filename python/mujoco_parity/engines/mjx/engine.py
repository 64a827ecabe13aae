"""MJX's JAX implementation, in float32 or float64."""

from collections.abc import Callable, Iterator, Mapping
import contextlib
import functools
import logging
import os
import sys
from typing import Any

# by default JAX takes most of the GPU, which MJWarp may need in the same run
os.environ.setdefault('XLA_PYTHON_CLIENT_PREALLOCATE', 'false')

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.core import batch
from mujoco_parity.core import fields
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.record import Record
from mujoco_parity.core.record import Trajectory
from mujoco_parity.engines import backend
from mujoco_parity.engines import console
from mujoco_parity.engines import poison
from mujoco_parity.engines.mjx import colliders
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.io import models

with console.captured():  # it prints if Warp is not installed
  from mujoco import mjx

  from mujoco_parity.engines.mjx import data as mjx_data
  from mujoco_parity.engines.mjx import worlds as mjx_worlds

# JAX compiles for each shape, so states and steps are padded to these
_WORLDS = {'cpu': 16, 'gpu': 256}
_STEPS = 32
_CPU_OPERATIONS = 2.5e10  # as XLA counts them, about a minute's on one core
_PRECISIONS = (
  None,
  *'default high highest bfloat16 tensorfloat32 float32'.split(),
)


@functools.cache
def _initialize() -> None:
  logging.getLogger('jax._src.xla_bridge').setLevel(logging.ERROR)
  if not jax.config.jax_compilation_cache_dir:
    jax.config.update('jax_compilation_cache_dir', files.cache_folder('jax'))


@functools.cache
def _compiler_options(platform: str) -> dict[str, bool] | None:
  """Returns those that keep XLA's CPU code from being far slower than need be.

  With its fusion emitters, a step with cylinders runs 45 times as long.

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


@contextlib.contextmanager
def _copied_constants() -> Iterator[None]:
  """Lends MJX copies of the NumPy arrays in its integrators, such as RK4's.

  JAX keeps an array in the precision that it was first traced in, so a process
  could not trace the same one in both.
  """
  names = vars(sys.modules[mjx.step.__module__])
  arrays = {k: v for k, v in names.items() if isinstance(v, np.ndarray)}
  names.update({name: array.copy() for name, array in arrays.items()})
  try:
    yield
  finally:
    names.update(arrays)


def devices() -> dict[str, Any]:
  _initialize()
  found = {'cpu': jax.devices('cpu')[0]}
  gpus = [device for device in jax.devices() if device.platform == 'gpu']
  return found | {f'cuda:{i}': device for i, device in enumerate(gpus)}


def load(d: mjx.Data, parts: Mapping[str, jax.Array]) -> mjx.Data:
  changes = {}
  for name, values in parts.items():
    now = mjx_data.get(d, name)
    changes[mjx_data.path(d, name)] = values.reshape(now.shape).astype(
      now.dtype
    )
  return d.tree_replace(changes)


def _evaluate(
  m: mjx.Model,
  fresh: mjx.Data,
  parts: Mapping[str, jax.Array],
  varied: Mapping[str, jax.Array],
  masks: Mapping[str, jax.Array],
  step: bool,
  together: bool,
) -> tuple[mjx_data.Forward, dict[str, jax.Array]]:
  poisoned = load(fresh, {
    name: jnp.where(mask, jnp.nan, mjx_data.get(fresh, name).ravel())
    for name, mask in masks.items()
  })  # fmt: skip

  def world(state: Mapping[str, jax.Array], own: Any) -> Any:
    before, own = load(poisoned, state), m.tree_replace(own)
    d = (mjx.step if together else mjx.forward)(own, before)
    forward = mjx_data.collect(d, before.qvel, masks)
    if step and not together:
      d = mjx.step(own, load(fresh, state))
    stepped = [name for name in batch.STEPPED if step and name in state]
    return forward, {f'step.{n}': getattr(d, n).ravel() for n in stepped}

  return jax.vmap(world)(parts, varied)


def _step(m: mjx.Model, d: mjx.Data) -> mjx.Data:
  # under x64 a step widens some integers, and the next would compile again
  return jax.tree.map(lambda a, b: a.astype(b.dtype), mjx.step(m, d), d)


def _step_worlds(
  m: mjx.Model, varied: Mapping[str, jax.Array], d: mjx.Data
) -> mjx.Data:
  return jax.vmap(lambda own, d: _step(m.tree_replace(own), d))(varied, d)


def _scan(
  m: mjx.Model, d: mjx.Data, driving: Mapping[str, jax.Array]
) -> tuple[mjx.Data, dict[str, jax.Array]]:
  def step(
    before: mjx.Data, inputs: Mapping[str, jax.Array]
  ) -> tuple[mjx.Data, dict[str, jax.Array]]:
    after = _step(m, load(before, inputs))
    names = mjx_data.present(after, (*states_lib.EVOLVING, 'sensordata'))
    return after, {name: getattr(after, name).ravel() for name in names}

  return jax.lax.scan(step, d, driving, length=_STEPS)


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
    self._stepping = False
    if (precision := options.extra.get('matmul_precision')) not in _PRECISIONS:
      raise errors.unknown(
        'matmul_precision', precision, filter(None, _PRECISIONS)
      )
    with self._running():
      self._m = mjx.put_model(mjm, device=self._device, impl='jax')
      if (theirs := options.simulation) and theirs.mjm is mjm:
        self._m = mjx_worlds.first_world(theirs.model, self._m)
      self._d = mjx.make_data(mjm, device=self._device, impl='jax')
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
      _copied_constants(),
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
    names = [name for name in states.parts if mjx_data.path(self._d, name)]
    return states_lib.States(states.only(names), states.worlds)

  def _varied(self, states: states_lib.States) -> dict[str, np.ndarray]:
    return mjx_worlds.varied(self.mjm, self._m, states.worlds)

  def _arguments(
    self, some: states_lib.States, masks: batch.Batch
  ) -> tuple[Any, ...]:
    """Returns those of `_evaluate`, for one batch of states."""
    together = self._stepping and pipeline.step_keeps_forward(self.mjm)
    data = self._d, some.parts, self._varied(some), masks
    return self._m, *data, self._stepping, together

  def _traced(self, states: states_lib.States, step: bool) -> jax.stages.Traced:
    self._stepping |= step
    some = next(padded(self._known(states), self._worlds))
    with self._running():
      # JAX keeps what it traces here for the call that follows
      return self._jitted(_evaluate, 'step', 'together').trace(
        *self._arguments(some, self._poison.columns)
      )

  def trace(self, states: states_lib.States) -> None:
    self._traced(states, step=True)

  def affordable(self, states: states_lib.States, step: bool) -> int | None:
    if self._device.platform != 'cpu':
      return None
    with self._running():
      lowered = self._traced(states, step).lower()
    batches = _CPU_OPERATIONS // max(lowered.cost_analysis()['flops'], 1)
    return self._worlds * max(int(batches), 1)

  def evaluate(self, states: states_lib.States, step: bool) -> Record:
    # a step holds the forward pass, and costs less than compiling that alone
    self._stepping |= step
    known = self._known(states)

    def run(masks: batch.Batch) -> tuple[batch.Batch, Any]:
      compiled = self._jitted(_evaluate, 'step', 'together')
      with self._running():
        parts = [
          compiled(*self._arguments(some, masks))
          for some in padded(known, self._worlds)
        ]
        forward, stepped = _joined(parts, len(states))
      return forward.arrays, (forward, stepped)

    _, (forward, stepped) = self._poison.run(run)
    record = mjx_data.record(self.mjm, self._d, forward, states)
    return record.replace(arrays=record.arrays | stepped) if step else record

  def rollout(self, states: states_lib.States) -> Trajectory:
    states = self._known(states)
    parts = []
    with self._running():
      d = load(self._d, {k: jnp.asarray(v[0]) for k, v in states.parts.items()})
      d = jax.tree.map(lambda x: jax.device_put(np.asarray(x), self._device), d)
      own = self._varied(states.take([0]))
      m = self._m.tree_replace({k: jnp.asarray(v[0]) for k, v in own.items()})
      for rows in padded(states, _STEPS):
        d, part = self._jitted(_scan)(m, d, rows.only(states_lib.DRIVING))
        parts.append(part)
      return Trajectory(_joined(parts, len(states)), np.zeros(len(states), int))

  def start(self, states: states_lib.States) -> backend.Run:
    return _Run(self, states)


class _Run(backend.Run):
  """A batched Data, stepped by one jitted call."""

  def __init__(self, owner: Backend, states: states_lib.States) -> None:
    self._owner = owner
    self._names = list(owner._known(states).only(states_lib.EVOLVING))
    with owner._running():
      self._varied = jax.device_put(owner._varied(states))
      # placed as a step's outputs are, or the second step would compile again
      spread = jax.tree.map(
        lambda x: np.broadcast_to(x, (len(states), *np.shape(x))), owner._d
      )
      self._d = jax.device_put(spread, owner._device)
    self.write(states.parts)

  def write(self, parts: Mapping[str, np.ndarray]) -> None:
    known = {k: v for k, v in parts.items() if mjx_data.path(self._d, k)}
    with self._owner._running():
      self._d = load(self._d, jax.device_put(known, self._owner._device))

  def step(self, count: int = 1) -> None:
    with self._owner._running():
      step = self._owner._jitted(_step_worlds)
      for _ in range(count):
        self._d = step(self._owner._m, self._varied, self._d)
      jax.block_until_ready(self._d)

  def read(self) -> batch.Batch:
    arrays = {name: np.asarray(getattr(self._d, name)) for name in self._names}
    return {
      name: values.reshape(len(values), -1) for name, values in arrays.items()
    }

  def sensed(self) -> batch.Batch:
    readings = np.asarray(self._d.sensordata)
    return {'sensordata': readings} if readings.size else {}

  def field(self, name: str) -> np.ndarray | None:
    if not mjx_data.present(self._d, [name]):
      return None
    return np.asarray(mjx_data.get(self._d, name))

  def memory(self) -> int:
    return sum(leaf.nbytes for leaf in jax.tree.leaves(self._d))


class Backend64(Backend):
  """MJX in float64: what still differs is the algorithm, not rounding."""

  TRAITS = backend.Traits('MJX', sums_masses=True, colliders=colliders.WAYS)
  _X64 = True
