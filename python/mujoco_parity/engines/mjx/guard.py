"""A ring of the last steps of every world, for MJX of either implementation.

A ring is a pytree of one world's rows, so it can be carried through jit, vmap
and scan like the data. The host is called only in a step in which a world
trips. A traced loop that carries no ring has each step sent to the host.
"""

import collections
from collections.abc import Mapping
import functools
import math
import threading
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core.record import Overflow
from mujoco_parity.engines import watching
from mujoco_parity.engines.mjx import private
from mujoco_parity.engines.mjx import simulation

Tree = dict[str, Any]

_BITS = 1 << np.arange(len(watching.KINDS), dtype=np.int32)
_CONTACTS = watching.KINDS.index('contacts')


def _over_worlds(function: Any) -> Any:
  """Makes a function of a batch see each vmap as more worlds in one call."""
  whole = jax.custom_batching.custom_vmap(function)

  @whole.def_vmap
  def _(size: int, batched: Any, *arguments: Any) -> tuple[Any, Any]:
    def merged(is_batched: bool, array: Any) -> Any:
      if not is_batched:
        array = jnp.broadcast_to(array, (size, *array.shape))
      return array.reshape(size * array.shape[1], *array.shape[2:])

    whole(*jax.tree.map(merged, list(batched), list(arguments)))
    return (), ()

  return whole


class Watcher(watching.Watcher):
  """Watches data of one model, whose worlds are in the order of the model's."""

  reader: simulation.Reader

  def __init__(
    self,
    mjm: mujoco.MjModel,
    reader: simulation.Reader,
    settings: watching.Settings,
  ) -> None:
    super().__init__(mjm, reader, settings)
    self._widths = watching.widths(mjm)
    self._own = jax.device_get(reader.changed(reader.model))
    self._lock = threading.Lock()
    self._counts = np.zeros(len(_BITS), int)
    self._caught: list[watching.Catch] = []
    self._saved: dict[str, set[int]] = collections.defaultdict(set)
    self._room: dict[str, int] = {}
    self._errors: list[Exception] = []  # of callbacks, which must not raise
    self._ring: Tree | None = None  # for data that is not being traced
    self._on_host: Tree | None = None  # for a traced loop that carries none
    self._advance_own = jax.jit(
      self._of_batch, static_argnums=2, donate_argnums=0
    )

  def _read(self, d: Any) -> Tree:
    """Returns what the ring and the rule need, with one flat row a world."""
    if not hasattr(d, 'impl'):
      raise errors.InputError(f'd is not an mjx.Data but a {type(d).__name__}')
    worlds, inner = d.qpos.shape[:-1], private.inner(d)

    def flat(name: str) -> Any:
      array = getattr(d, name, None)
      array = getattr(inner, name, None) if array is None else array
      if array is None or not array.size:
        return None
      return jax.lax.stop_gradient(array).reshape(*worlds, -1)

    found = {name: flat(name) for name in (*self._widths, *watching.OUTPUTS)}
    found = {name: each for name, each in found.items() if each is not None}
    self._widths = {k: v for k, v in self._widths.items() if k in found}
    for name, width in self._widths.items():
      if found[name].shape[-1] != width:
        raise errors.InputError(
          f'the data is of another model: its {name} has '
          f'{found[name].shape[-1]} numbers a world, not {width}'
        )
    if hasattr(inner, 'naconmax'):
      self._room = {'njmax': inner.njmax, 'naconmax': inner.naconmax}
      nacon = jnp.maximum(inner.nacon.max(), inner.ncollision.max())
      flags = getattr(inner, 'overflow', 0 * inner.nefc)
      found['nacon'] = jnp.broadcast_to(nacon, worlds)
      found['nefc'] = inner.nefc.reshape(worlds)
      found['flags'] = flags.reshape(worlds)
    return found

  def ring(self, data: Any, depth: int | None = None) -> Tree:
    return self._empty(self._read(data), depth, jnp)

  def _empty(self, arrays: Tree, depth: int | None, xp: Any) -> Tree:
    qpos, width = arrays['qpos'], sum(self._widths.values())
    worlds = qpos.shape[:-1]
    fits = self.settings.memory // (math.prod(worlds) * width * qpos.itemsize)
    depth = max(min(depth or watching.MOST_STEPS, fits - 1), 2)
    ring = {
      name: xp.zeros(worlds, np.int32)
      for name in ('calls', 'step', 'held', 'flags')
    }
    # the last row has a calm state, from before a slow runaway
    ring['rows'] = xp.zeros((*worlds, depth + 1, width), qpos.dtype)
    ring['steps'] = xp.full((*worlds, depth + 1), -1, np.int32)
    ring['written'] = xp.zeros((*worlds, depth + 1), bool)
    return ring

  def watch(self, data: Any, ring: Any, steps: int, model: Any = None) -> Any:
    """Takes, in `model`, the one that is stepped under the same trace."""
    arrays = self._read(data)
    if ring is not None:
      own = {} if model is None else self.reader.changed(model)
      return self._of_batch(ring, arrays, steps, own)
    if any(isinstance(each, jax.core.Tracer) for each in arrays.values()):
      self._send(arrays, steps)
      return None
    if self._ring is None:
      self._ring = self._empty(arrays, None, jnp)
    self._ring = self._advance_own(self._ring, arrays, steps)
    return None

  def _of_batch(
    self, ring: Tree, arrays: Tree, steps: int, own: Tree | None = None
  ) -> Tree:
    if arrays['qpos'].shape[:-1] != ring['step'].shape:
      raise errors.InputError(
        f'the batch had the shape {ring["step"].shape}, and now has '
        f'{arrays["qpos"].shape[:-1]}'
      )
    advance = functools.partial(self._of_world, steps, own or {})
    for _ in ring['step'].shape:
      advance = jax.vmap(advance)
    return advance(ring, arrays)

  def _of_world(self, steps: int, own: Tree, ring: Tree, arrays: Tree) -> Tree:
    row, depth = self._row(arrays, jnp), len(ring['steps']) - 1
    kinds, marks, is_fast = self._decide(ring, arrays, steps, jnp)
    place = ring['calls'] % depth
    # a look after the last steps has left their result in this place
    motion = slice(1, 1 + self.mjm.nq + self.mjm.nv)
    written = (ring['steps'][place] == ring['step']) & (
      ring['rows'][place, motion] != row[motion]
    ).any()
    oldest = jnp.where(ring['calls'] < depth, 0, (place + 1) % depth)
    is_stale = ring['steps'][oldest] - ring['steps'][
      depth
    ] > watching.MOST_CALM_AGE * (ring['step'] - ring['steps'][oldest])
    keeps = is_fast & (is_stale | (ring['steps'][depth] < 0))
    places = jnp.stack([place, depth])
    new = {'rows': row, 'steps': ring['step'], 'written': written}
    kept = {
      name: ring[name]
      .at[places]
      .set(
        jnp.stack([value, ring[name][jnp.where(keeps, oldest, depth)]]),
        unique_indices=True,
        mode='promise_in_bounds',
      )
      for name, value in new.items()
    }
    told = {'kinds': kinds, 'step': ring['step'], 'own': own, **kept}
    told |= {name: arrays[name] for name in ('nefc', 'nacon') if name in arrays}
    told['before'] = (ring['calls'] - (ring['calls'] > 0)) % depth
    _over_worlds(self._tell)(jax.tree.map(lambda x: jnp.asarray(x)[None], told))
    return kept | marks

  def _row(self, arrays: Tree, xp: Any) -> Any:
    parts = [arrays[n].astype(arrays['qpos'].dtype) for n in self._widths]
    return xp.concatenate(parts, axis=-1)

  def _decide(
    self, ring: Tree, arrays: Tree, steps: int, xp: Any
  ) -> tuple[Any, Tree, Any]:
    """Returns the kinds that trip, the new counters, and who became fast."""
    step, held = ring['step'], ring['held']
    now = self.rule.bits(arrays, xp)
    now = xp.where(step > 0, now, now & ~watching.OUTPUT)
    flags = arrays['flags'] if self._room else ring['flags']
    if self._room:
      # MJWarp only ever adds to its flags
      fresh = xp.where(step > 0, flags & ~ring['flags'], 0)
      of_rows, of_pool, of_colliders = _flags()
      rows = (arrays['nefc'] > self._room['njmax']) | (fresh & of_rows != 0)
      pool = (arrays['nacon'] > self._room['naconmax']) | (fresh & of_pool != 0)
      now |= watching.ROWS * rows | watching.CONTACTS * pool
      now |= watching.COLLIDER * (fresh & of_colliders != 0)
    kinds, holds = watching.tripped(now, held, xp)
    if (every := self.settings.sample_every) and steps:
      is_due = (step > 0) & (step % every < steps) & (now == 0)
      kinds |= watching.SAMPLE * is_due
    marks = {
      'calls': ring['calls'] + min(steps, 1),
      'step': step + steps,
      'held': holds.astype(np.int32),
      'flags': flags.astype(np.int32),
    }
    return kinds, marks, now & ~held & watching.FAST != 0

  def _tell(self, told: Tree) -> tuple[()]:
    """Calls the host with a few worlds of each kind, if any has tripped."""

    def call(told: Tree) -> None:
      hits = told['kinds'] & _BITS[:, None] != 0
      turn = told['step'][0] // max(self.settings.sample_every, 1)
      worlds = jnp.arange(hits.shape[1])
      hits = hits.at[-1].set(hits[-1] & (worlds == turn % len(worlds)))
      first = jax.vmap(
        lambda row: jnp.flatnonzero(row, size=watching.PER_KIND, fill_value=0)
      )(hits)
      some = jax.tree.map(lambda array: array[first], told)
      crowd = jax.tree.map(
        lambda array: array[worlds, told['before']],
        {name: told[name] for name in ('rows', 'steps') if self._room},
      )
      receive = functools.partial(self._receive, len(worlds))
      jax.debug.callback(receive, hits.sum(axis=1), first, some, crowd)

    jax.lax.cond(told['kinds'].any(), call, lambda _: None, told)
    return ()

  def _receive(
    self, size: int, counts: Any, first: Any, some: Tree, crowd: Tree
  ) -> None:
    try:
      counts, first, some, crowd = jax.device_get((counts, first, some, crowd))
      for kind in np.flatnonzero(counts):
        caught = [
          (int(world), jax.tree.map(lambda x, at=(kind, n): x[at], some))
          for n, world in enumerate(first[kind, : counts[kind]])
        ]
        self._take(int(kind), counts[kind], size, caught, crowd)
    except Exception as error:
      self._errors[:] = [error]

  def _take(
    self,
    kind: int,
    count: int,
    size: int,
    caught: list[tuple[int, Tree]],
    crowd: Tree,
  ) -> None:
    """Counts the incidents of a kind, and keeps those of its first worlds."""
    name = watching.KINDS[kind]
    most = 1 if kind == _CONTACTS else watching.PER_KIND
    with self._lock:
      self._counts[kind] += 1 if kind == _CONTACTS else count
      for world, told in caught:
        saved = set() if name == 'sample' else self._saved[name]
        if world not in saved and len(saved) < most:
          saved.add(world)
          self._caught.append(self._catch(name, world, size, told, crowd))

  def _catch(
    self, kind: str, world: int, size: int, told: Tree, crowd: Tree
  ) -> watching.Catch:
    if kind == 'contacts':
      rows, written = crowd['rows'], None
      steps = np.full(size, crowd['steps'][world])
    else:
      steps, places = np.unique(told['steps'], return_index=True)
      steps, places = steps[steps >= 0], places[steps >= 0]
      rows, written = told['rows'][places], told['written'][places]
    asked = {n: int(told[n]) for n in ('nefc', 'nacon') if n in told}
    return watching.Catch(
      kind,
      world,
      size,
      int(told['step']),
      steps,
      watching.split(rows.astype(np.float32), self._widths),
      self._edits(told.get('own', {}), world),
      self._room | asked,
      written,
    )

  def _edits(self, own: Mapping[str, np.ndarray], world: int) -> Any:
    if own:
      return self.reader.edits_in(own.items(), 1, by_world=True)
    size = max(
      (len(each) for each in self._own.values() if each.ndim), default=1
    )
    edits = self.reader.edits_in(self._own.items(), max(size, world + 1), True)
    return {
      name: edit._replace(values=edit.of(np.array([world])))
      for name, edit in edits.items()
    }

  def _send(self, arrays: Tree, steps: int) -> None:
    """Has the host keep the ring, with one call for the whole batch."""

    def call(arrays: Tree) -> tuple[()]:
      keep = functools.partial(self._keep_on_host, steps)
      jax.debug.callback(keep, arrays, ordered=True)
      return ()

    axes = arrays['qpos'].ndim - 1
    flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[axes:]), arrays)
    _over_worlds(call)(flat)

  def _keep_on_host(self, steps: int, arrays: Tree) -> None:
    try:
      with np.errstate(all='ignore'):
        self._advance_on_host(steps, jax.device_get(arrays))
    except Exception as error:
      self._errors[:] = [error]

  def _advance_on_host(self, steps: int, arrays: Tree) -> None:
    size = len(arrays['qpos'])
    if self._on_host is None or len(self._on_host['step']) != size:
      self._on_host = self._empty(arrays, None, np)
    ring = self._on_host
    calls, depth = ring['calls'][0], ring['steps'].shape[1] - 1
    kinds, marks, is_fast = self._decide(ring, arrays, steps, np)
    oldest = 0 if calls < depth else (calls + 1) % depth
    calm = ring['steps'][:, depth]
    is_stale = ring['steps'][:, oldest] - calm > watching.MOST_CALM_AGE * depth
    keeps = is_fast & (is_stale | (calm < 0))
    for name, new in (('rows', self._row(arrays, np)), ('steps', ring['step'])):
      ring[name][keeps, depth] = ring[name][keeps, oldest]
      ring[name][:, calls % depth] = new
    told = ring | {n: arrays[n] for n in ('nefc', 'nacon') if n in arrays}
    before = max(calls - 1, 0) % depth
    crowd = {name: ring[name][:, before] for name in ('rows', 'steps')}
    turn = ring['step'][0] // max(self.settings.sample_every, 1) % size
    kinds[np.arange(size) != turn] &= ~watching.SAMPLE
    for kind, bit in enumerate(_BITS):
      if len(worlds := np.flatnonzero(kinds & bit)):
        caught = [
          (int(world), {name: each[world] for name, each in told.items()})
          for world in worlds[: watching.PER_KIND]
        ]
        self._take(kind, len(worlds), size, caught, crowd)
    ring |= marks

  def catches(self) -> list[watching.Catch]:
    if self._errors and not self._caught:
      raise self._errors.pop()
    with self._lock:
      found, self._caught = self._caught, []
    return found

  def counts(self) -> np.ndarray:
    return self._counts.copy()

  def finish(self) -> None:
    jax.effects_barrier()
    self._ring = self._on_host = None


@functools.cache
def _flags() -> tuple[int, int, int]:
  """Returns MJWarp's flags of full rows, a full pool, and a full collider."""
  from mujoco_parity.engines.warp import room  # Warp is optional

  flags = 1 << np.arange(31)
  bits = room.reported(private.warp_types(), flags)
  kinds = Overflow.ROWS, Overflow.CONTACTS, Overflow.HEIGHT_FIELD
  rows, pool, colliders = (int(flags[bits & k != 0].sum()) for k in kinds)
  return rows, pool, colliders
