"""Our float32 build of MuJoCo."""

from collections.abc import Mapping

import mujoco
import numpy as np

from mujoco_parity.backends import backend
from mujoco_parity.core import batch
from mujoco_parity.core import fields
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.record import Record
from mujoco_parity.core.record import Trajectory
from mujoco_parity.reference import evaluator
from mujoco_parity.reference import legacy
from mujoco_parity.reference import native
from mujoco_parity.reference import pipeline


class Backend(backend.Backend):
  """The float32 build, judged like any other backend."""

  WORLDS = True
  _legacy = False

  def __init__(
    self, mjm: mujoco.MjModel, options: backend.Options, build: str = 'f32'
  ) -> None:
    super().__init__(mjm, options)
    self._engine = native.engine(build, mjm, options.peak)
    core = evaluator.extension(build)
    self._legacy = self.own_convex_collider = bool(
      core and core.header_version == legacy.HEADER_VERSION
    )

  def same_source_in_float64(self, mjm: mujoco.MjModel) -> 'Backend':
    return Backend(mjm, self.options, 'f64')

  def evaluate(self, states: states_lib.States, step: bool) -> Record:
    record = pipeline.whole(self._engine, self.mjm, states, step)
    # without sensors, it never computes what they read
    lacking = {f.array for f in fields.FIELDS if f.stage == 'sensors'}
    for name in record.arrays.keys() & lacking if self._legacy else ():
      del record.arrays[name]
    return record

  def rollout(self, states: states_lib.States) -> Trajectory:
    return pipeline.rollout(self._engine, states, pipeline.observed(self.mjm))[
      0
    ]

  def start(self, states: states_lib.States) -> backend.Run:
    return _Run(self._engine, states)


class _Run(backend.Run):
  """Worlds take turns on one mjData, which the state fully determines."""

  def __init__(
    self, engine: evaluator.Engine, states: states_lib.States
  ) -> None:
    self._engine = engine
    self._parts, self._worlds = dict(states.parts), states.worlds
    self._last: batch.Batch = {}

  def write(self, parts: Mapping[str, np.ndarray]) -> None:
    self._parts.update(parts)

  def step(self, count: int = 1) -> None:
    program = evaluator.sets(self._parts) + evaluator.calls(*['step'] * count)
    program += evaluator.gets(*states_lib.EVOLVING, 'nefc', 'warning')
    result = self._engine.run(
      program, len(self._parts['time']), worlds=self._worlds
    )
    overflow = pipeline.Trouble.take_from(result).overflow()
    self._last = {'nefc': result.pop('nefc'), 'overflow': overflow}
    self._parts.update(result)

  def read(self) -> batch.Batch:
    names = self._parts.keys() & states_lib.EVOLVING
    return {name: self._parts[name] for name in names} | self._last
