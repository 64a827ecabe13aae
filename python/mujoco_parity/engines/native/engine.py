"""Our float32 build of MuJoCo."""

from collections.abc import Collection, Mapping, Set

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import fields
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.record import Record
from mujoco_parity.core.record import Trajectory
from mujoco_parity.engines import backend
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
      # without sensors, it never computes what they read
      self._lacking = {f.array for f in fields.FIELDS if f.stage == 'sensors'}

  def same_source_in_float64(self, mjm: mujoco.MjModel) -> 'Backend':
    return Backend(mjm, self.options, 'f64')

  def evaluate(self, states: states_lib.States, step: bool) -> Record:
    record = pipeline.whole(self._engine, self.mjm, states, step)
    for name in record.arrays.keys() & self._lacking:
      del record.arrays[name]
    return record

  def rollout(self, states: states_lib.States) -> Trajectory:
    return pipeline.rollout(self._engine, states, pipeline.observed(self.mjm))[
      0
    ]

  def start(self, states: states_lib.States) -> backend.Run:
    return Run(self._engine, states, self._lacking)


class Run(backend.Run):
  """Worlds take turns on one mjData, which the state fully determines."""

  def __init__(
    self,
    engine: evaluator.Engine,
    states: states_lib.States,
    lacking: Collection[str] = (),
    threads: int = 1,
  ) -> None:
    """Takes, in `lacking`, the arrays that the engine never computes."""
    self._engine, self._lacking, self._threads = engine, lacking, threads
    self._parts, self._worlds = dict(states.parts), states.worlds
    self._last: batch.Batch = {}
    self._steps: list[evaluator.Op] = []  # the last ones, from their start
    self._fields: dict[str, np.ndarray | None] = {}  # all that were asked for
    self._unstable = np.zeros(len(states), bool)

  def write(self, parts: Mapping[str, np.ndarray]) -> None:
    self._parts.update(parts)

  def _after_steps(self, *names: str) -> batch.Batch:
    program = self._steps + evaluator.gets(*dict.fromkeys(names))
    count = len(self._unstable)
    return self._engine.run(program, count, (), self._threads, self._worlds)

  def step(self, count: int = 1) -> None:
    steps = evaluator.calls(*['step'] * count)
    self._steps = evaluator.sets(self._parts) + steps
    result = self._after_steps(
      *states_lib.EVOLVING, *self._fields, 'nefc', 'warning'
    )
    trouble = pipeline.Trouble.take_from(result)
    self._unstable = trouble.unstable
    self._last = {'nefc': result['nefc'], 'overflow': trouble.overflow()}
    self._fields = {name: result.get(name) for name in self._fields}
    self._parts |= {n: result[n] for n in states_lib.EVOLVING if n in result}

  def advance(self, count: int) -> backend.Mishaps:
    self.step(count)
    return backend.Mishaps(int(self._last['overflow'].max()), self._unstable)

  def read(self) -> batch.Batch:
    names = self._parts.keys() & states_lib.EVOLVING
    return {name: self._parts[name] for name in names} | self._last

  def field(self, name: str) -> np.ndarray | None:
    if name in self._lacking:
      return None
    if name not in self._fields:
      # no mjData is left of those steps, so they are taken again
      self._fields[name] = self._after_steps(name, 'warning').get(name)
    return self._fields[name]
