"""The installed float64 MuJoCo as a backend, to be repeated or timed."""

import mujoco

from mujoco_parity.engines import backend
from mujoco_parity.engines import registry
from mujoco_parity.engines.native import engine as native
from mujoco_parity.engines.reference import evaluator

NAME = 'mujoco'


class Backend(native.Backend):
  """The installed MuJoCo, run in the same way as our native builds."""

  def __init__(self, mjm: mujoco.MjModel, options: backend.Options) -> None:
    backend.Backend.__init__(self, mjm, options)
    self._engine = evaluator.installed(mjm)

  def same_source_in_float64(self, mjm: mujoco.MjModel) -> 'Backend':
    return Backend(mjm, self.options)


def find(name: str) -> type[backend.Backend]:
  """Returns a backend's class. Unlike registry.find, it knows `mujoco` too."""
  return Backend if name == NAME else registry.find(name)
