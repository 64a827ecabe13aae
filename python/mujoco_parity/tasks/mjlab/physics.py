"""Stands in for MJWarp under mjlab's Simulation.

The environment keeps MJWarp's arrays, and its own views of them. They are
filled after each step, and what it writes to them is taken up before the next.
"""

from collections.abc import Callable, Iterator
import contextlib
import dataclasses
import functools
from typing import Any

import mujoco_warp as mjw
import numpy as np
import torch
import warp as wp

from mujoco_parity.engines.warp import data as warp_data
from mujoco_parity.engines.warp import simulation
from mujoco_parity.engines.warp import worlds as warp_worlds
from mujoco_parity.tasks import swap as swap_lib
from mujoco_parity.tasks.mjlab import snapshot

_REPLACED = ('step', 'forward', 'reset', 'recompute_constants', '_sense_kernel')


class StandIn:
  """Takes MJWarp's place in one environment, from `install` until `remove`.

  Attributes:
    swap: runs the physics.
  """

  def __init__(self, env: Any, physics: swap_lib.Physics) -> None:
    sim = self._sim = env.sim
    self._data, self._arrays = sim.wp_data, vars(sim.wp_data)
    self._reader = simulation.Reader(sim.mj_model, sim.wp_model)
    self.swap = swap_lib.Swap(self._reader.as_it_runs(), 'warp', physics)
    self._parts = [
      n for n in swap_lib.STATE if _has_numbers(self._arrays.get(n))
    ]
    self._exact: dict[str, np.ndarray] = {}
    self._outputs: set[str] = set()  # those that the environment reads
    self._options = self._plain_options()
    self._parameters: torch.Tensor | None = None
    self._is_ours = False  # whether a call of MJWarp's that we allow is running
    self._before = {
      n: vars(sim)[n] for n in (*_REPLACED, 'use_cuda_graph') if n in vars(sim)
    }
    for name in _viewed(env):
      self._on_read(name)

  def install(self) -> None:
    sim, on_read = self._sim, self._on_read

    class Watched(type(self._data)):  # type: ignore[misc]
      def __getattribute__(self, name: str) -> Any:
        on_read(name)
        return object.__getattribute__(self, name)

    self._data.__class__ = Watched
    sim.data.clear_cache()
    sim.use_cuda_graph = False
    sim.step, sim.forward = self._step, functools.partial(self._run, 0)
    sim.reset = self._allowed(sim.reset)
    sim.recompute_constants = self._allowed(sim.recompute_constants)
    sim._sense_kernel = functools.partial(self._sense, sim._sense_kernel)

  def remove(self) -> None:
    self._data.__class__ = type(self._data).__base__
    for name in _REPLACED:
      delattr(self._sim, name)
    vars(self._sim).update(self._before)

  def _on_read(self, name: str) -> None:
    """Starts to fill an array that the environment reads, or refuses it."""
    value = self._arrays.get(name)
    if self._is_ours or name in self._outputs or name in self._parts:
      return
    if name in swap_lib.OUTPUTS and _has_numbers(value):
      self._outputs.add(name)
      if self._exact:
        self._fill([name])
    elif _has_numbers(value) or dataclasses.is_dataclass(value):
      raise swap_lib.UnfilledError.reading(name)

  def _fill(self, names: Any) -> None:
    with np.errstate(over='ignore'):
      for name in names:
        warp_data.assign(self._arrays[name], self.swap.output(name))

  @contextlib.contextmanager
  def _allowing(self) -> Iterator[None]:
    self._is_ours = True
    try:
      yield
    finally:
      self._is_ours = False

  def _allowed(self, method: Callable[..., None]) -> Callable[..., None]:
    """Returns a method that only writes the state or the model, as it is."""
    return self._allowing()(method)

  def _sense(self, cast_rays: Callable[[], None]) -> None:
    """Leaves rays and cameras to MJWarp, which places the geoms for them.

    A terrain has thousands of geoms, too many to copy at every step.
    """
    m, d = self._sim.wp_model, self._data
    with self._allowing():
      for place in (mjw.kinematics, mjw.com_pos, mjw.camlight, mjw.flex):
        place(m, d)
      cast_rays()
    self._fill(self._outputs if self._exact else ())

  def _step(self) -> None:
    with self._sim.nan_guard.watch(self._sim.data):
      self._run(1)

  def _run(self, steps: int) -> None:
    self._take_up_model()
    parts = {name: warp_data.host(self._arrays[name]) for name in self._parts}
    for name, exact in self._exact.items():
      parts[name] = swap_lib.taken_up(exact, parts[name])
    self._exact = self.swap.run(parts, steps)
    with np.errstate(over='ignore'):
      for name, values in self._exact.items():
        warp_data.assign(self._arrays[name], values)
    self._fill(self._outputs)

  def _plain_options(self) -> list[Any]:
    options = vars(self._sim.wp_model.opt).values()
    return [each for each in options if not isinstance(each, wp.array)]

  def _take_up_model(self) -> None:
    """Gives the engine the worlds' parameters, if an event has changed them."""
    if (options := self._plain_options()) != self._options:
      self._options, self._parameters = options, None
      self.swap.set_model(self._reader.as_it_runs())
    arrays = warp_worlds.varying(self._sim.wp_model)
    now = torch.cat([wp.to_torch(each).flatten().float() for each in arrays])
    if self._parameters is None or not torch.equal(now, self._parameters):
      self._parameters, size = now, self._sim.num_envs
      self.swap.set_edits(size, self._reader.edits(size, by_world=True))


def _has_numbers(value: Any) -> bool:
  return isinstance(value, wp.array) and value.size > 0


def _viewed(env: Any) -> Iterator[str]:
  """Yields the arrays of the data to which an environment keeps a view."""
  sim = env.sim
  held = [
    each.data_ptr() if isinstance(each, torch.Tensor) else each.ptr
    for each in snapshot.reachable(env, sim.wp_data, sim.wp_model)
    if isinstance(each, torch.Tensor | wp.array)
  ]
  for name, value in vars(sim.wp_data).items():
    inner = vars(value).values() if dataclasses.is_dataclass(value) else [value]
    for array in filter(_has_numbers, inner):
      if any(p and array.ptr <= p < array.ptr + array.capacity for p in held):
        yield name
