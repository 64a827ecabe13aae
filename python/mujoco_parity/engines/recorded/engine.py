"""A trace as a backend."""

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core.record import Record
from mujoco_parity.core.states import States
from mujoco_parity.engines import backend
from mujoco_parity.engines import interface
from mujoco_parity.io import trace as trace_lib


class Backend(backend.Backend):
  """Answers with a trace's outputs, for the states that it holds."""

  LIVE = False

  def __init__(
    self, mjm: mujoco.MjModel, options: backend.Options, trace: trace_lib.Trace
  ) -> None:
    super().__init__(mjm, options)
    self._trace = trace
    self.device = str(trace.header.get('device', 'recorded'))
    self._next = 0
    self._keys = trace_lib.keys(trace.record.states)
    self._rows = {
      key: row for row, key in reversed(list(enumerate(self._keys)))
    }

  def output_names(self) -> tuple[str, ...]:
    return ()  # the file's own declaration was checked when it was read

  def can_run(self, states: States) -> np.ndarray:
    return np.array([key in self._rows for key in trace_lib.keys(states)], bool)

  def evaluate(self, states: States, step: bool) -> Record:
    keys = trace_lib.keys(states)
    # in the recorded order, since equal states may have had unequal results
    if keys == self._keys[self._next : self._next + len(keys)]:
      rows = np.arange(self._next, self._next + len(keys))
      self._next += len(keys)
    elif all(key in self._rows for key in keys):
      rows = np.array([self._rows[key] for key in keys])
    else:
      raise backend.NotRecordedError(
        'the trace does not hold the states asked for'
      )
    record = self._trace.record.take(rows)
    return record if step else record.without_step()

  def rollouts(self, plan: interface.Plan) -> interface.Rollouts:
    if len(plan.starts) != 1:
      raise backend.NotRecordedError('a trace holds the rollout of one world')
    held = self._trace.rollout.first(plan.steps)
    after = {name: values[:, None] for name, values in held.after.items()}
    return interface.Rollouts.of(after, held.overflow[:, None])

  def start(self, states: States) -> interface.Engine:
    raise errors.InputError('a trace cannot be run; only `check` takes one')
