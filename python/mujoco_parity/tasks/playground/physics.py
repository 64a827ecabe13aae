"""Stands in for MJX while an environment's `reset` and `step` are traced.

A step of the physics becomes one callback for the whole batch. The callback is
pure: the engine's float64 state travels inside the environment's data, so jit,
vmap, scan and the wrappers that reset by `where` all work as before.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
import contextlib
import contextvars
import dataclasses
import functools
import math
import threading
from typing import Any, Self

import jax
import jax.numpy as jnp
from mujoco import mjx
from mujoco_playground import wrapper
import numpy as np

from mujoco_parity.core import states as states_lib
from mujoco_parity.engines import guest
from mujoco_parity.engines.mjx import data as mjx_data
from mujoco_parity.engines.mjx import private
from mujoco_parity.engines.mjx import simulation
from mujoco_parity.tasks import swap as swap_lib

# The stand-in of this thread's trace. JAX keys its caches by it, so no trace of
# the user's own is taken for ours, nor ours for theirs.
_STAND_IN = jax.make_user_context(None)


class Host:
  """The physics of one batch, which a traced step calls back."""

  def __init__(self, reader: simulation.Reader, swap: swap_lib.Swap) -> None:
    self._reader, self._swap = reader, swap
    self._lock = threading.Lock()
    self._size, self._own = 0, dict[str, np.ndarray]()

  @contextlib.contextmanager
  def with_worlds(
    self, size: int, own: Mapping[str, np.ndarray]
  ) -> Iterator[swap_lib.Swap]:
    """Yields the swap, having told it the worlds' values if they are new."""
    with self._lock:
      if not (
        (self._size, self._own.keys()) == (size, own.keys())
        and all(np.array_equal(own[name], self._own[name]) for name in own)
      ):
        edits = self._reader.edits_in(own.items(), size, True)
        self._swap.set_edits(size, edits)
        self._size, self._own = size, {k: v.copy() for k, v in own.items()}
      yield self._swap


class StandIn:
  """Takes MJX's place for one environment.

  Attributes:
    reads: the arrays that the environment's code has read so far.
    made: the shapes of the first mjx.Data that it has made, for one world.
  """

  def __init__(
    self,
    reader: simulation.Reader,
    host: Host | None = None,
    outputs: Collection[str] = swap_lib.OUTPUTS,
  ) -> None:
    """Takes the reader of the model, the usual physics, and what to fill."""
    self.reads = set[str]()
    self.made: mjx.Data | None = None
    self._reader, self._outputs = reader, outputs
    self._host = contextvars.ContextVar('host', default=host)

  @contextlib.contextmanager
  def on(self, host: Host) -> Iterator[None]:
    """Sends this thread's callbacks to other physics than the usual."""
    token = self._host.set(host)
    try:
      yield
    finally:
      self._host.reset(token)

  def wrap(self, method: Callable[..., Any]) -> Callable[..., Any]:
    """Returns an environment's `reset` or `step`, on this physics."""

    @functools.wraps(method)
    def swapped(*arguments: Any, **options: Any) -> Any:
      with installed(), _STAND_IN(self):
        return self.adopt(method(*self.adopt(arguments), **self.adopt(options)))

    return swapped

  def adopt(self, tree: Any) -> Any:
    """Replaces each mjx.Data in a pytree by ours."""

    def is_data(node: Any) -> bool:
      return isinstance(node, mjx.Data)

    if not any(map(is_data, jax.tree.leaves(tree, is_data))):
      return tree
    return jax.tree.map(
      lambda node: self._data(node) if is_data(node) else node,
      tree,
      is_leaf=is_data,
    )

  def _data(self, d: mjx.Data) -> 'Data':
    if self.made is None:
      self.made = jax.eval_shape(lambda: d)
    names = [n for n in (*swap_lib.STATE, *self._outputs) if private.path(d, n)]
    arrays = {name: jnp.asarray(mjx_data.get(d, name)) for name in names}
    exact = {
      name: jnp.zeros((*arrays[name].shape, 2), np.uint32)
      for name in states_lib.EVOLVING
      if name in arrays and arrays[name].size
    }
    known = {*d.__dataclass_fields__, *private.inner(d).__dataclass_fields__}
    # MJX flattens MJWarp's `contact` and `efc` into contact__dist and so on
    known |= {name.partition('__')[0] for name in known}
    return Data(arrays, exact, self, frozenset(known))

  def run(self, m: mjx.Model, d: 'Data', steps: int) -> 'Data':
    """Traces some steps, or with none, the forward pass."""
    arrays = {name: a for name, a in d.arrays.items() if a.size}
    state = {name: a for name, a in arrays.items() if name in swap_lib.STATE}
    shapes = jax.tree.map(
      lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype),
      (
        {n: a for n, a in arrays.items() if n not in states_lib.DRIVING},
        d.exact,
      ),
    )
    own = self._reader.changed(m)
    arrays, exact = jax.pure_callback(
      functools.partial(self._on_the_host, steps, shapes),
      shapes,
      state,
      d.exact,
      own,
      vmap_method='expand_dims',
    )
    return dataclasses.replace(d, arrays=d.arrays | arrays, exact=exact)

  def _on_the_host(self, steps: int, shapes: Any, *operands: Any) -> Any:
    """Runs the whole batch. Each vmap has given every operand one more axis."""
    operands = jax.device_get(operands)
    axes = operands[0]['time'].ndim
    leading = np.broadcast_shapes(
      *(each.shape[:axes] for each in jax.tree.leaves(operands))
    )
    size = math.prod(leading)

    def rows(array: np.ndarray) -> np.ndarray:
      whole = np.broadcast_to(array, leading + array.shape[axes:])
      return np.ascontiguousarray(whole).reshape(size, -1)

    state, exact = jax.tree.map(rows, operands[:2])
    for name, bits in exact.items():
      state[name] = swap_lib.taken_up(bits.view(np.float64), state[name])
    own = {
      name: array if math.prod(array.shape[:axes]) == 1 else rows(array)
      for name, array in operands[2].items()
    }
    host = self._host.get()
    assert host is not None
    with host.with_worlds(size, own) as swap:
      after = swap.run(state, steps)
      arrays = {
        n: after[n] if n in after else swap.output(n) for n in shapes[0]
      }
    bits = {
      name: np.ascontiguousarray(after[name], np.float64).view(np.uint32)
      for name in shapes[1]
    }
    with np.errstate(over='ignore'):
      return jax.tree.map(
        lambda like, a: a.astype(like.dtype).reshape(leading + like.shape),
        shapes,
        (arrays, bits),
      )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Data:
  """What an environment has in place of mjx.Data, with only what is filled.

  Attributes:
    arrays: by their names in mjx.Data.
    exact: the evolving parts of the state in float64, each number as two words.
    stand_in: fills them.
    known: the names of all that mjx.Data would have.
  """

  arrays: dict[str, Any]
  exact: dict[str, Any]
  stand_in: StandIn = dataclasses.field(metadata={'static': True})
  known: frozenset[str] = dataclasses.field(metadata={'static': True})

  def __getattr__(self, name: str) -> Any:
    if name not in vars(self).get('known', ()):
      raise AttributeError(f'the data has no attribute {name!r}')
    if name == '_impl':
      return self
    self._require([name])
    return self.arrays[name]

  def __getitem__(self, key: Any) -> Self:
    return jax.tree.map(lambda array: array[key], self)

  @property
  def impl(self) -> Any:
    raise swap_lib.UnfilledError(
      "the environment gives its data to a function of MJX's that needs MJX's "
      'own; only calls of mjx.step, mjx.forward and mjx_env.step are swapped'
    )

  def _require(self, names: Collection[str]) -> None:
    self.stand_in.reads.update(names)
    for name in names:
      if name not in self.arrays:
        raise swap_lib.UnfilledError.reading(name)

  def replace(self, **arrays: Any) -> Self:
    self._require(arrays)
    changed = {name: jnp.asarray(array) for name, array in arrays.items()}
    return dataclasses.replace(self, arrays=self.arrays | changed)

  def tree_replace(self, arrays: Mapping[str, Any]) -> Self:
    return self.replace(
      **{k.removeprefix('_impl.'): v for k, v in arrays.items()}
    )

  def where(self, done: Any, other: Self) -> Self:
    return jax.tree.map(lambda a, b: jnp.where(done, a, b), other, self)

  def bind(self, *arguments: Any) -> Any:
    return mjx.Data.bind(self, *arguments)


def _stand_in_for(d: Any) -> StandIn | None:
  return d.stand_in if isinstance(d, Data) else _STAND_IN.value


def _advance(original: Callable[..., Any], steps: int, m: Any, d: Any) -> Any:
  if stand_in := _stand_in_for(d):
    return stand_in.run(m, stand_in.adopt(d), steps)
  return original(m, d)


def _substeps(
  original: Callable[..., Any],
  model: Any,
  data: Any,
  action: Any,
  n_substeps: int = 1,
) -> Any:
  """Takes all of an action's steps in one callback, where Playground scans."""
  if (stand_in := _stand_in_for(data)) and n_substeps:
    data = stand_in.adopt(data).replace(ctrl=action)
    return stand_in.run(model, data, int(n_substeps))
  return original(model, data, action, n_substeps)


def _make_data(
  original: Callable[..., Any], *arguments: Any, **options: Any
) -> Any:
  d = original(*arguments, **options)
  return _STAND_IN.value.adopt(d) if _STAND_IN.value else d


@guest.shared
@contextlib.contextmanager
def installed() -> Iterator[None]:
  """Replaces MJX's functions by ones that pass on the calls of others."""
  with contextlib.ExitStack() as stack:
    for module, name, ours, *fixed in (
      (mjx, 'step', _advance, 1),
      (mjx, 'forward', _advance, 0),
      (mjx, 'make_data', _make_data),
      (wrapper.mjx_env, 'step', _substeps),
    ):
      replacement = functools.partial(ours, getattr(module, name), *fixed)
      stack.enter_context(guest.attribute(module, name, replacement))
    yield
