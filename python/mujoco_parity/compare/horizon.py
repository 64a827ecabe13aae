"""Level 3: open-loop rollouts, and whether a divergence is chaos or a fault."""

import dataclasses

import numpy as np

from mujoco_parity import progress
from mujoco_parity.compare import comparison as comparison_lib
from mujoco_parity.compare import judge
from mujoco_parity.compare import results
from mujoco_parity.compare import sampling
from mujoco_parity.compare import scores
from mujoco_parity.compare import tally
from mujoco_parity.engines import backend
from mujoco_parity.engines import batch
from mujoco_parity.engines import pipeline
from mujoco_parity.inputs.states import States
from mujoco_parity.noise import gaps
from mujoco_parity.noise import rollouts
from mujoco_parity.noise import shadows
from mujoco_parity.noise import table

THRESHOLD = 1e-3  # in qpos: a millimetre or a milliradian

# a wrong suspicion costs only time, since levels 1 and 2 then clear it
_SUSPECT = 10
_PASSED_DOWN = 256


@dataclasses.dataclass(frozen=True)
class Outcome:
  rollout: results.Rollout
  tracks: dict[str, States]
  findings: list[results.Finding]
  overflow: int  # bits
  stable: bool  # whether the reference got to the end


def run(comparison: comparison_lib.Comparison, plan: States) -> Outcome | None:
  """Rolls out the reference, the shadow and the backend from plan's first row.

  Returns None if the reference cannot take even one step.
  """
  setup, judging = comparison.setup, comparison.judge
  reference = pipeline.rollout(judging.reference, plan)
  steps = sampling.stable_steps(reference)
  if not steps:
    return None
  stable = steps == len(plan)
  plan, reference = plan.take(slice(steps)), batch.take(reference, slice(steps))
  kind, shadow = rollouts.shadow(setup.mjm, judging.shadows, plan, reference)
  with progress.task(f'rolling out {steps} steps on {setup.backend}'):
    theirs = comparison.rollout(plan)
  overflow = theirs.get('overflow', np.zeros(steps, int))

  def away(run: batch.Batch, name: str = 'qpos') -> np.ndarray:
    return rollouts.distance(run[name], reference[name])

  suspect = np.zeros(steps, bool)
  for name in ('qpos', 'qvel'):
    floor = table.EPSILON * np.abs(reference[name]).max(axis=1)
    band = np.maximum.accumulate(np.maximum(away(shadow, name), floor))
    suspect |= away(theirs, name) > _SUSPECT * band
  # what follows an overflow says nothing about the physics
  suspect &= np.cumsum(overflow) == 0

  runs = {'reference': reference, 'backend': theirs, 'shadow': shadow}
  tracks = {name: sampling.visited(plan, run) for name, run in runs.items()}
  first = int(suspect.argmax()) if suspect.any() else None
  horizon, shadow_horizon = _horizon(away(theirs)), _horizon(away(shadow))
  findings: list[results.Finding] = []
  outcome = 'agrees' if horizon == steps else 'chaos'
  try:
    if first is not None:
      findings, foreign = _pass_down(
        comparison, tracks['backend'], theirs, first
      )
      outcome = 'another model' if foreign and horizon < steps else outcome
  except backend.NotRecordedError:
    outcome = 'unjudged' if horizon < shadow_horizon else outcome
  rollout = results.Rollout(
    outcome='fault' if findings else outcome,
    threshold=THRESHOLD,
    reference_horizon=steps,
    backend_horizon=horizon,
    shadow_horizon=shadow_horizon,
    shadow=kind,
    backend_distance=float(away(theirs)[-1]),
    shadow_distance=float(away(shadow)[-1]),
    suspect_step=first,
  )
  return Outcome(
    rollout, tracks, findings, int(np.bitwise_or.reduce(overflow)), stable
  )


def _horizon(distance: np.ndarray) -> int:
  over = distance > THRESHOLD
  return int(over.argmax()) if over.any() else len(over)


def _pass_down(
  comparison: comparison_lib.Comparison,
  visited: States,
  after: batch.Batch,
  suspect: int,
) -> tuple[list[results.Finding], bool]:
  """Judges the backend's own steps; also tells if any was foreign."""
  count = len(visited)
  around = np.arange(max(suspect + 1 - _PASSED_DOWN // 2, 0), suspect + 1)
  spaced = np.linspace(0, count - 1, min(count, _PASSED_DOWN // 2)).astype(int)
  steps = np.union1d(around, spaced)
  steps = steps[visited.finite()[steps]]
  states = visited.take(steps)

  judged = comparison.run(states, step=True)
  findings = judged.findings()
  stateless = pipeline.can_stage(comparison.setup.mjm)
  if not findings and stateless and judged.judged['step.qvel']:
    findings = _memory(comparison, judged, after['qvel'][steps])
  findings = [
    dataclasses.replace(f, level=3, state=int(steps[f.state])) for f in findings
  ]
  return findings, bool(judged.notes['foreign'].any())


def _memory(
  comparison: comparison_lib.Comparison, judged: tally.Tally, rolled: np.ndarray
) -> list[results.Finding]:
  """Finds steps that differ in a rollout from the same steps on fresh data."""
  mjm, states, notes = comparison.setup.mjm, judged.states, judged.notes
  unsure = notes['ambiguous'] | notes['unstable'] | notes['foreign']
  unsure |= notes['overflow'] > 0
  fresh = comparison.evaluate(states, True)['step.qvel']
  change = np.abs(fresh - states['qvel']).max(axis=1, keepdims=True)
  floor = table.VELOCITY.around(fresh) + table.SOLVER.relative * change
  floor += mjm.opt.timestep * table.SOLVER.absolute
  floor = np.nan_to_num(floor, nan=1)
  gap = gaps.difference(rolled, fresh)
  error = gap / floor
  # A rollout rounds in another order than single steps, as do two runs on a
  # GPU, and rounding can decide at which point a float32 solver stops.
  jitter = shadows.Jitter(mjm, states.parts, {})
  for sample in range(shadows.MOST_SAMPLES):
    if not (error[~unsure] > 1).any():
      break
    moved, _ = jitter.sample(sample, np.arange(len(states)))
    try:
      again = comparison.evaluate(States.of(moved), True)['step.qvel']
    except backend.NotRecordedError:
      break
    room = floor + table.SAFETY * gaps.spread(again, fresh)
    error = np.minimum(error, gap / room)
  state, dof = np.nonzero(error > 1)
  failures = scores.failures(
    state=state,
    element=dof,
    error=error[state, dof],
    reference=fresh[state, dof],
    value=rolled[state, dof],
  )
  score = scores.Score(error.max(axis=1), failures).without(unsure)
  total = tally.Tally(mjm, states)
  total.add(
    slice(0, len(states)), judge.Judgement({'rollout.qvel': score}, {}, {})
  )
  return total.findings()
