"""Our float32 build of MuJoCo."""

from collections.abc import Set

import mujoco

from mujoco_parity.core import fields
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.record import Record
from mujoco_parity.engines import backend
from mujoco_parity.engines import cpu
from mujoco_parity.engines import outputs
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import legacy
from mujoco_parity.engines.reference import native
from mujoco_parity.engines.reference import pipeline


class Backend(backend.Backend):
  """The float32 build, judged like any other backend."""

  WORLDS = True
  _lacking: Set[str] = frozenset()

  def __init__(
    self, mjm: mujoco.MjModel, options: backend.Options, build: str = 'f32'
  ) -> None:
    super().__init__(mjm, options)
    self._engine = native.engine(build, mjm, options.peak)
    core = evaluator.extension(build)
    if core and core.header_version == legacy.HEADER_VERSION:
      self.own_convex_collider = True
      # the legacy build has no sensors, so it never computes their inputs
      self._lacking = {f.array for f in fields.FIELDS if f.stage == 'sensors'}

  def same_source_in_float64(self, mjm: mujoco.MjModel) -> 'Backend':
    return Backend(mjm, self.options, 'f64')

  def output_names(self) -> list[str]:
    names = [*fields.forward_arrays(self.mjm), *outputs.STEP]
    # a build of another version of MuJoCo has other fields
    names = [n for n in names if self._engine.has(n) and n not in self._lacking]
    return [*names, outputs.CONTACTS, outputs.ROWS]

  def evaluate(self, states: states_lib.States, step: bool) -> Record:
    record = pipeline.whole(self._engine, self.mjm, states, step)
    for name in record.arrays.keys() & self._lacking:
      del record.arrays[name]
    return record

  def start(self, states: states_lib.States) -> cpu.Engine:
    return cpu.Engine(self.mjm, states, self._engine, lacking=self._lacking)
