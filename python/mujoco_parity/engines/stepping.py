"""Rolls a run out, for engines that have no faster way."""

from collections.abc import Iterator

import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.record import Trajectory
from mujoco_parity.engines import backend


def follow(
  run: backend.Run,
  plan: states_lib.States,
  worlds: int = 1,
  sensed: bool = False,
) -> Iterator[batch.Batch]:
  """Steps every world under each row's driving parts, and reads the run."""
  driving = plan.only(states_lib.DRIVING)
  changing = {k: v for k, v in driving.items() if (v != v[0]).any()}
  for step in range(len(plan)):
    if changing:
      run.write({k: np.tile(v[step], (worlds, 1)) for k, v in changing.items()})
    run.step()
    left = run.read() | (run.sensed() if sensed else {})
    # on a CPU, what is read may be a view of the engine's own memory
    yield {name: values.copy() for name, values in left.items()}


def rollout(engine: backend.Backend, plan: states_lib.States) -> Trajectory:
  """Runs Backend.rollout through Backend.start."""
  run = engine.start(plan.take(slice(1)))
  after = batch.join(list(follow(run, plan, sensed=True)))
  overflow = after.pop('overflow', np.zeros(len(plan), int))
  kept = after.keys() & {*states_lib.EVOLVING, *Trajectory.OBSERVED}
  return Trajectory({name: after[name] for name in kept}, overflow)
