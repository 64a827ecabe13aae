"""Reads a user's mjx.Model, of either implementation."""

from collections.abc import Iterator
from typing import Any

import jax
import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.engines import simulation
from mujoco_parity.engines.mjx import engine
from mujoco_parity.engines.mjx import worlds as mjx_worlds

_BACKENDS = {'jax': 'mjx', 'warp': 'mjx_warp'}


class Reader(simulation.Reader):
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
    """Returns the fields of a model under a trace that may not be the usual.

    Args:
      model: this reader's, but for the fields that can differ by world.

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

  def capacities(self, data: Any, worlds: int) -> simulation.Capacities:
    if not hasattr(data._impl, 'naconmax'):
      return simulation.Capacities()
    pool = data._impl.naconmax
    return simulation.Capacities(-(-pool // worlds), data._impl.njmax)


def _same(leaf: Any, values: Any) -> bool:
  if isinstance(leaf, jax.core.Tracer):
    return False
  return leaf is values or np.array_equal(
    np.ravel(np.asarray(leaf)), np.ravel(values)
  )
