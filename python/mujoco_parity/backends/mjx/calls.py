"""MJX's make_data. It has neither a reset nor a set_const."""

import numpy as np

from mujoco_parity.backends import backend
from mujoco_parity.backends import calls
from mujoco_parity.backends.mjx import data as mjx_data
from mujoco_parity.backends.mjx import engine as mjx_engine
from mujoco_parity.core import batch
from mujoco_parity.core import fields
from mujoco_parity.core.states import States


class _Run(mjx_engine._Run):
  """A run that reads more than the state."""

  def read(self) -> batch.Batch:
    # these two count MJX's slots, whether they are in use or not
    names = fields.RESET.keys() - {'ncon', 'nefc'}
    arrays = {
      name: np.asarray(mjx_data.get(self._d, name))
      for name in mjx_data.present(self._d, names)
    }
    return {k: values.reshape(len(values), -1) for k, values in arrays.items()}


class Calls(calls.Calls):
  """MJX's data, under vmap."""

  engine: mjx_engine.Backend

  def start(self, states: States) -> backend.Run:
    return _Run(self.engine, states)

  def fresh(self, worlds: int) -> backend.Run:
    time = np.full(worlds, self.engine._d.time)
    return self.start(States.of({'time': time}))
