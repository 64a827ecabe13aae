"""MJX's make_data, inverse, ray, jac and derivatives. It has no reset."""

from collections.abc import Callable, Mapping, Sequence
import functools
from typing import Any

import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import fields
from mujoco_parity.core.states import States
from mujoco_parity.engines import calls
from mujoco_parity.engines import interface
from mujoco_parity.engines.mjx import data as mjx_data
from mujoco_parity.engines.mjx import engine as mjx_engine
from mujoco_parity.engines.mjx.engine import jax
from mujoco_parity.engines.mjx.engine import jnp
from mujoco_parity.engines.mjx.engine import mjx

_Arrays = Mapping[str, jax.Array]
_MOST_SEEDS = 32  # directions in one call; each takes the memory of a step


@jax.jit
def _inverse(m: mjx.Model, d: mjx.Data, qacc: jax.Array) -> _Arrays:
  d = mjx.inverse(m, d.replace(qacc=qacc.astype(d.qacc.dtype)))
  return {'qfrc_inverse': d.qfrc_inverse, 'qfrc_constraint': d.qfrc_constraint}


@functools.partial(jax.jit, static_argnames='filters')
def _rays(
  m: mjx.Model,
  d: mjx.Data,
  *casts: tuple[jax.Array, jax.Array],
  filters: tuple[calls.Filter, ...],
) -> tuple[_Arrays, list[_Arrays]]:
  d = mjx.kinematics(m, d)

  def cast(only: calls.Filter, ray: tuple[jax.Array, jax.Array]) -> _Arrays:
    dist, geom = mjx.ray(m, d, *ray, only.geomgroup or (), *only[1:])
    return {'dist': dist, 'geom': geom}

  # one after another, since each ray takes memory for every face of a mesh
  hits = [
    jax.lax.map(functools.partial(cast, only), rays)
    for only, rays in zip(filters, casts, strict=True)
  ]
  poses = {'geom_xpos': d.geom_xpos.ravel(), 'geom_xmat': d.geom_xmat.ravel()}
  return poses, hits


@jax.jit
def _jacobians(m: mjx.Model, d: mjx.Data, points: jax.Array) -> _Arrays:
  d = mjx.com_pos(m, mjx.kinematics(m, d))
  of_body = functools.partial(mjx.jac, m, d)
  jacp, jacr = jax.vmap(of_body)(points, jnp.arange(m.nbody))
  inputs = {n: mjx_data.get(d, n).ravel() for n in ('cdof', 'subtree_com')}
  return {'jacp': jacp, 'jacr': jacr, **inputs}


@functools.partial(jax.jit, static_argnames='reverse')
def _products(
  m: mjx.Model, d: mjx.Data, seeds: jax.Array, reverse: bool
) -> tuple[_Arrays, jax.Array]:
  """Returns a step, and its Jacobian's product with each row of `seeds`."""
  inputs = {name: getattr(d, name) for name in fields.STEP_INPUTS}
  cuts = np.cumsum([each.size for each in inputs.values()])[:-1]

  def step(flat: jax.Array) -> tuple[jax.Array, _Arrays]:
    parts = dict(zip(inputs, jnp.split(flat, cuts), strict=True))
    after = mjx.step(m, d.replace(**parts))
    outputs = {name: getattr(after, name) for name in fields.STEP_OUTPUTS}
    return jnp.concatenate(list(outputs.values())), outputs

  flat = jnp.concatenate(list(inputs.values()))
  seeds = seeds.astype(flat.dtype)
  if reverse:
    _, pull, outputs = jax.vjp(step, flat, has_aux=True)
    return outputs, jax.vmap(pull)(seeds)[0]
  push = lambda seed: jax.jvp(step, (flat,), (seed,), has_aux=True)[:0:-1]
  return jax.vmap(push, out_axes=(None, 0))(seeds)


class Calls(calls.Calls):
  """MJX's data, under vmap."""

  engine: mjx_engine.Backend

  def read(self, run: interface.Engine) -> batch.Batch:
    return run.read(*fields.RESET)

  def fresh(self, worlds: int) -> interface.Engine:
    time = np.full(worlds, self.engine._d.time)
    return self.start(States.of({'time': time}))

  def _in_each(
    self, function: Callable[..., Any], states: States, *arguments: Any
  ) -> Any:
    """Stacks function(m, d, its row of each argument) over the states."""
    engine, found = self.engine, []
    parts = engine._known(states).parts
    with engine._running():
      for row in range(len(states)):
        own, rest = jax.tree.map(lambda x, i=row: x[i], (parts, arguments))
        d = mjx_engine.load(engine._d, jax.device_put(own, engine._device))
        found.append(function(engine._m, d, *rest))
      return jax.tree.map(lambda *rows: np.stack(rows), *found)

  def inverse(self, states: States, qacc: np.ndarray) -> batch.Batch:
    return self._in_each(_inverse, states, qacc)

  def rays(
    self, states: States, casts: Sequence[calls.Rays]
  ) -> tuple[batch.Batch, list[batch.Batch]]:
    cast = functools.partial(_rays, filters=tuple(c.filter for c in casts))
    return self._in_each(cast, states, *((c.pnt, c.vec) for c in casts))

  def jacobians(self, states: States, points: np.ndarray) -> batch.Batch:
    return self._in_each(_jacobians, states, points)

  def derivatives(
    self, states: States, reverse: bool
  ) -> tuple[batch.Batch, np.ndarray]:
    # MJX solves constraints in a while_loop, which has no reverse mode, unless
    # it takes one iteration
    loops = self.engine.mjm.opt.iterations != 1
    if reverse and loops and mjx_data.present(self.engine._d, ['efc_J']):
      raise self._lacks(
        'reverse mode through its solver unless opt.iterations is 1'
      )
    names = fields.STEP_OUTPUTS if reverse else fields.STEP_INPUTS
    count = sum(values.shape[1] for values in states.only(names).values())
    size = min(count, _MOST_SEEDS)

    def whole(m: mjx.Model, d: mjx.Data) -> tuple[_Arrays, np.ndarray]:
      found = [
        _products(m, d, np.eye(size, count, first, np.float32), reverse)
        for first in range(0, count, size)
      ]
      products = np.concatenate([each for _, each in found])[:count]
      return found[0][0], products if reverse else products.T

    after, jacobian = self._in_each(whole, states)
    return {k: v for k, v in after.items() if v.size}, jacobian
