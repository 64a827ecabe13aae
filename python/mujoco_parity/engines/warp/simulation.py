"""Reads a user's mjw.Model."""

from collections.abc import Collection, Iterator
from typing import Any

import mujoco
import mujoco_warp as mjw
import numpy as np
import warp as wp

from mujoco_parity.core.record import Record
from mujoco_parity.core.states import States
from mujoco_parity.engines import simulation
from mujoco_parity.engines.warp import engine
from mujoco_parity.engines.warp import worlds as warp_worlds


class Reader(simulation.Reader):
  backend, in_place = 'warp', True

  def __init__(self, mjm: mujoco.MjModel, model: mjw.Model) -> None:
    self.device = model.qpos0.device.alias
    super().__init__(mjm, model)

  def _put_model(self) -> mjw.Model:
    with wp.ScopedDevice('cpu'):
      return mjw.put_model(self._mjm)

  def _fields(
    self, model: Any, by_world: bool
  ) -> Iterator[tuple[str, np.ndarray]]:
    return warp_worlds.fields(self._mjm, model, by_world)

  def last_pass(
    self, data: Any, states: States, rows: np.ndarray, names: Collection[str]
  ) -> Record:
    return warp_worlds.last_pass(self._mjm, data, states, rows, names)

  def options(self) -> dict[str, str]:
    return {
      name: str(int(value))
      for name in engine.Backend.EXTRA
      if not isinstance(value := getattr(self.model.opt, name), wp.array)
      and value != getattr(self._fresh.opt, name)
    }

  def capacities(self, data: mjw.Data, worlds: int) -> simulation.Capacities:
    return simulation.Capacities(-(-data.naconmax // worlds), data.njmax)
