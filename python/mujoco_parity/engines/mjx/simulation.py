"""Reads a user's mjx.Model, of either implementation."""

from collections.abc import Collection, Iterator
from typing import Any

import jax
import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core.record import Record
from mujoco_parity.core.states import States
from mujoco_parity.engines import console
from mujoco_parity.engines import simulation
from mujoco_parity.engines.mjx import data as mjx_data
from mujoco_parity.engines.mjx import engine
from mujoco_parity.engines.mjx import private
from mujoco_parity.engines.mjx import worlds as mjx_worlds

_BACKENDS = {'jax': 'mjx', 'warp': 'mjx_warp'}


class Reader(simulation.Reader):
  in_place = False

  def __init__(self, mjm: mujoco.MjModel, model: Any) -> None:
    if (impl := model.impl.value) not in _BACKENDS:
      raise errors.unknown('implementation of MJX', impl, _BACKENDS)
    if isinstance(model.body_mass, jax.core.Tracer):
      raise errors.InputError('m is being traced; call this outside jax.jit')
    wide = model.body_mass.dtype == np.float64
    self.backend = 'mjx64' if wide else _BACKENDS[impl]
    device, *_ = jax.numpy.asarray(model.body_mass).devices()
    self.device = 'cpu' if device.platform == 'cpu' else f'cuda:{device.id}'
    super().__init__(mjm, model)

  def _put_model(self) -> Any:
    with console.captured():
      return engine.mjx.put_model(self._mjm, impl=self.model.impl)

  def _leaves(self, model: Any, by_world: bool) -> Iterator[tuple[str, Any]]:
    for name, path in mjx_worlds.paths(self._mjm, self._fresh).items():
      if isinstance(mjx_worlds.get(self._fresh, path), jax.Array) == by_world:
        yield name, mjx_worlds.get(model, path)

  def _fields(
    self, model: Any, by_world: bool
  ) -> Iterator[tuple[str, np.ndarray]]:
    for name, leaf in self._leaves(model, by_world):
      yield name, np.asarray(leaf)

  def changed(self, model: Any) -> dict[str, Any]:
    """Returns the fields of a traced model that may differ from the defaults.

    Args:
      model: it must equal this reader's model, except in the fields that can
        differ by world.

    Raises:
      InputError: if it differs in another field too.
    """
    ours = dict(self._leaves(self.model, by_world=False))
    for name, leaf in self._leaves(model, by_world=False):
      if not _same(leaf, ours[name]):
        raise errors.InputError(
          f'the environment steps a model whose {name} is not that of its '
          'mjx_model'
        )
    return {
      name: leaf
      for name, leaf in self._leaves(model, by_world=True)
      if leaf.size and not _same(leaf, self._usual[name])
    }

  def last_pass(
    self, data: Any, states: States, rows: np.ndarray, names: Collection[str]
  ) -> Record | None:
    if data.qpos.ndim != 2:
      return None
    if self.backend == 'mjx_warp':
      from mujoco_parity.engines.mjx_warp import view  # Warp is optional
      from mujoco_parity.engines.warp import worlds as warp_worlds

      return warp_worlds.last_pass(
        self._mjm, view.of(data), states, rows, names
      )
    some = jax.tree.map(lambda leaf: np.asarray(leaf)[rows], data)
    names = mjx_data.present(some, names)
    collect = jax.jit(jax.vmap(lambda d: mjx_data.collect(d, d.qvel, names)))
    first = jax.tree.map(lambda leaf: leaf[0], some)
    found = jax.device_get(collect(some))
    return mjx_data.record(self._mjm, first, found, states.take(rows))

  def capacities(self, data: Any, worlds: int) -> simulation.Capacities:
    if not hasattr(inner := private.inner(data), 'naconmax'):
      return simulation.Capacities()
    return simulation.Capacities(-(-inner.naconmax // worlds), inner.njmax)


def _same(leaf: Any, values: Any) -> bool:
  if isinstance(leaf, jax.core.Tracer):
    return False
  return leaf is values or np.array_equal(
    np.ravel(np.asarray(leaf)), np.ravel(values)
  )
