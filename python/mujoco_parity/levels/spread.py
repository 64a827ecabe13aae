"""Level 3 of a batch: many worlds roll out at once, each under its controls."""

import dataclasses

import numpy as np

from mujoco_parity import progress
from mujoco_parity.core import results
from mujoco_parity.core import states as states_lib
from mujoco_parity.core import threads
from mujoco_parity.core.ledger import Status
from mujoco_parity.core.record import Trajectory
from mujoco_parity.core.states import States
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.judge import drift
from mujoco_parity.judge.tolerance import allowances
from mujoco_parity.judge.tolerance import rollouts
from mujoco_parity.levels import comparison as comparison_lib
from mujoco_parity.levels import horizon

_MEASURED = 64  # worlds whose horizons are measured
_JUDGED = 4  # of those, the ones that are judged step by step


def run(
  comparison: comparison_lib.Comparison,
  starts: States,
  steps: int,
  explained: bool,
) -> horizon.Outcome | None:
  """Returns the outcome of the worst world, with the spread of all.

  Args:
    comparison: the backend and its judge.
    starts: a state for each world.
    steps: how many to take.
    explained: whether levels 1 and 2 have a finding that moves the state.
  """
  if not comparison.fills_batches:
    starts = starts.spaced(_MEASURED)
  name = comparison.setup.backend
  with progress.task(f'rolling out {len(starts)} worlds on {name}'):
    held = comparison.backend.hold(starts, steps)
  # Nothing ends an episode here, so a robot may fall into more contacts than
  # the user has room for. That says nothing about their own states.
  full = int(np.append(held.overflow.any(axis=1), True).argmax())
  steps = full or steps

  def theirs(world: int) -> Trajectory:
    after = {k: values[:steps, world] for k, values in held.after.items()}
    return Trajectory(after, held.overflow[:steps, world])

  def plan(world: int) -> States:
    return starts.take([world]).repeat(steps)

  lost = ~np.isfinite(held['qpos'][steps - 1]).all(axis=1)
  worlds = np.union1d(
    states_lib.spaced(len(starts), _MEASURED), np.flatnonzero(lost)[:_JUDGED]
  )
  with progress.task(f'rolling out {len(worlds)} worlds on MuJoCo'):
    backend, shadow, excess = np.transpose(
      threads.run(lambda w: _measure(comparison, plan(w), theirs(w)), worlds)
    )
  judged = worlds[np.argsort(-excess, kind='stable')[:_JUDGED]]
  outcomes = [
    horizon.run(comparison, plan(world), explained, theirs(world))
    for world in judged
  ]
  worst = max(outcomes, key=_gravity)
  if worst is None:
    return None
  assert starts.worlds is not None
  spread = results.Spread(
    len(worlds),
    _quantiles(backend),
    _quantiles(shadow),
    tuple(starts.worlds.number[judged].tolist()),
    overflow_step=full if full < len(held) else None,
  )
  rollout = dataclasses.replace(worst.rollout, spread=spread)
  return dataclasses.replace(worst, rollout=rollout)


def _measure(
  comparison: comparison_lib.Comparison, plan: States, theirs: Trajectory
) -> tuple[int, int, float]:
  """Returns both horizons, and by what factor the backend outruns a shadow."""
  mjm = comparison.mjm
  reference, _ = pipeline.rollout(
    comparison.reference, plan, pipeline.observed(mjm)
  )
  _, shadow = rollouts.shadow(mjm, comparison.shadows, plan, reference)
  both = drift.Drift(reference, theirs, shadow)
  band = np.maximum.accumulate(both.distance(shadow)) + allowances.EPSILON
  with np.errstate(invalid='ignore'):
    ratio = np.nan_to_num(both.distance(theirs) / band, nan=np.inf)
  return both.horizon(theirs), both.horizon(shadow), float(ratio.max())


def _gravity(outcome: horizon.Outcome | None) -> tuple[bool, bool, int]:
  """Ranks a failure over a rollout that could not be judged, over the rest."""
  if outcome is None:
    return False, True, 0
  ledgers = filter(None, (outcome.ledger, outcome.passed_down, outcome.stale))
  status = max(
    account.excess['status'].max(initial=Status.PASSED)
    for ledger in ledgers
    for account in ledger.accounts.values()
  )
  unjudged = bool(outcome.overflow) or not outcome.stable
  return status == Status.FAILED, unjudged, status


def _quantiles(horizons: np.ndarray) -> tuple[int, ...]:
  found = np.quantile(horizons, (0, 0.1, 0.5, 0.9, 1), method='nearest')
  return tuple(found.astype(int).tolist())
