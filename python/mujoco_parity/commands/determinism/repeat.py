"""Runs the same inputs twice, and as equal worlds, and compares the bits."""

from collections.abc import Iterator
import dataclasses

import numpy as np

from mujoco_parity import progress
from mujoco_parity.commands.determinism import parting
from mujoco_parity.commands.determinism.result import Outcome
from mujoco_parity.commands.determinism.result import Scatter
from mujoco_parity.core import batch
from mujoco_parity.core import fields
from mujoco_parity.core import results
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.record import Trajectory
from mujoco_parity.core.states import States
from mujoco_parity.engines import backend
from mujoco_parity.engines import interface

# the kind of element of each part of a state, in the order in which a
# difference is looked for
_KINDS = {
  'qvel': 'dof',
  'qpos': 'coordinate',
  'act': 'activation',
  'qacc_warmstart': 'dof',
}


def repeat(engine: backend.Backend, plan: States, worlds: int) -> Outcome:
  """Steps two runs side by side from plan's first row, under its controls."""
  pair = [_steps(engine, interface.Plan.of(plan, worlds)) for _ in range(2)]
  first: dict[str, int] = {}
  history: list[batch.Batch] = []
  fallback, reason = None, None
  # the world that the page draws beside the first one
  ghost = worlds
  with progress.task('stepping two runs') as task:
    for step, both in enumerate(zip(*pair, strict=True)):
      task.text = f'stepping two runs: {step} of {len(plan)} steps done'
      now = batch.join(both)
      reason = reason or _trouble(now, step)
      now = {k: v for k, v in now.items() if k in states_lib.EVOLVING}
      for name, (one, other) in _pairs(worlds).items():
        parted = [parting.unequal(v[one], v[other]) for v in now.values()]
        if (which := np.hstack(parted).any(axis=1)).any():
          if not first:
            rows = [one[which.argmax()], other[which.argmax()]]
            fallback = _in_state(engine, batch.take(now, np.array(rows)), step)
            ghost = rows[1]
          first.setdefault(name, step)
      history.append(batch.take(now, np.array([0, ghost])))

  tracks = [
    Trajectory(
      batch.take(batch.join(history), slice(i, None, 2)),
      np.zeros(len(plan), int),
    ).visited(plan)
    for i in range(2)
  ]
  finding, reordered = None, False
  if fallback:
    at = fallback.state
    finding, reordered = parting.locate(
      engine.mjm, engine.evaluate, tracks[0].take([at]), at
    )
  scatter = {
    name: Scatter(
      first.get(name), *(_distance(now[k], *rows) for k in ('qpos', 'qvel'))
    )
    for name, rows in _pairs(worlds).items()
  }
  return Outcome(
    scatter['runs'],
    scatter['worlds'],
    finding or fallback,
    reordered,
    reason,
    (tracks[0], tracks[1]),
  )


def _steps(
  engine: backend.Backend, plan: interface.Plan
) -> Iterator[batch.Batch]:
  """Yields what each step leaves, since all steps may not fit in memory."""
  run = engine.start(plan.starts)
  for step in range(plan.steps):
    if plan.driving:
      run.write(plan.at(step))
    run.step()
    yield run.read() | {'overflow': run.mishaps().overflow}


def _pairs(worlds: int) -> dict[str, tuple[np.ndarray, np.ndarray]]:
  """Returns the rows to compare, of run A's worlds followed by run B's."""
  each = np.arange(worlds)
  return {'runs': (each, each + worlds), 'worlds': (0 * each, each)}


def _distance(values: np.ndarray, one: np.ndarray, other: np.ndarray) -> float:
  with np.errstate(invalid='ignore'):
    return float(np.abs(values[one].astype(float) - values[other]).max())


def _trouble(now: batch.Batch, step: int) -> str | None:
  if np.any(now.get('overflow', 0)):
    return f'a buffer overflowed at step {step}; raise --nconmax and --njmax'
  if not (np.isfinite(now['qpos']).all() and np.isfinite(now['qvel']).all()):
    return f'the state is not finite after step {step}'
  return None


def _in_state(
  engine: backend.Backend, two: batch.Batch, step: int
) -> results.Finding:
  """Names the difference from the states alone, in case it does not recur."""
  for name in (*_KINDS, *states_lib.EVOLVING):
    field = dataclasses.replace(
      fields.BY_NAME['rollout.qvel'],
      name=f'rollout.{name}',
      kind=_KINDS.get(name, 'slot'),
    )
    if found := parting.in_array(engine.mjm, field, two.get(name), step):
      return found
  raise AssertionError('the states are equal')
