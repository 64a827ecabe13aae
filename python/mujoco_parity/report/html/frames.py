"""Which states and steps a page shows, and where on them the engines part.

A plot has a point for each frame of its clip and no other, so a click on a
point can always open that very state.
"""

from typing import NamedTuple

import numpy as np

from mujoco_parity.core import fields
from mujoco_parity.core import results
from mujoco_parity.report import coverage
from mujoco_parity.report import findings

ROLLOUT, STATES, SUSPECTS = 'rollout', 'states', 'suspects'
_JUST_OVER = 1.01


class Parting(NamedTuple):
  """Where two rollouts part. A step's frame is the state before it."""

  step: int | None
  threshold: float  # in qpos
  text: str


def two_runs(result: results.Result) -> bool:
  """Whether both tracks are the backend's, as in `determinism`."""
  return result.detail is not None and result.detail.runs is not None


def labels(result: results.Result) -> tuple[str, str]:
  """Returns what the two sides are called."""
  runs = result.detail.runs if result.detail else None
  return runs or ('MuJoCo', result.backend)


def parting(result: results.Result) -> Parting:
  """Returns where the rollouts part, as the terminal has it."""
  if rollout := result.rollout:
    step = coverage.parting_step(rollout)
    text = (
      f'qpos is within {rollout.threshold:g} for {rollout.backend_horizon} of '
      f'{rollout.reference_horizon} steps'
    )
    lead = 'do not part' if step is None else f'part in step {step}'
    return Parting(step, rollout.threshold, f'The engines {lead}: {text}.')
  if not result.findings:
    return Parting(None, 0, 'The runs do not part: their states are equal.')
  step = result.findings[0].state
  text = f'The runs part in step {step}: a bit of the state differs after it.'
  return Parting(step, 0, text)


def place(result: results.Result, finding: results.Finding) -> str:
  """Returns the kind of clip in which a finding's `state` is a frame."""
  if two_runs(result) or finding.field == 'rollout.distance':
    return ROLLOUT
  if finding.level < 3:
    return STATES
  # a rollout's finding is about one state, which only one engine visited
  return ROLLOUT if finding.where.samples is None else SUSPECTS


def errors(result: results.Result) -> dict[str, np.ndarray]:
  """Returns each judged stage's error in each state, in a step's order.

  An error is over 1 in exactly those states that the stage's findings count.
  The judge lets a few states pass their tolerance by a little.

  Args:
    result: of a check.
  """
  found, judged = result.detail.errors if result.detail else {}, {}
  for stage in fields.STAGES:
    if stage in found and not np.isnan(found[stage]).all():
      own = [finding for finding in result.findings if finding.stage == stage]
      failing = list(findings.states(own))
      judged[stage] = np.minimum(found[stage], 1)
      judged[stage][failing] = np.fmax(found[stage][failing], _JUST_OVER)
  return judged


def choose(
  result: results.Result, kind: str, among: np.ndarray, most: int
) -> np.ndarray:
  """Returns about `most` of some ascending steps or states, for a clip.

  Args:
    result: whose findings' states are always kept, as is where it parts.
    kind: of the clip.
    among: the steps or states to choose from.
    most: how many to keep besides.
  """
  if len(among) <= most:
    return among
  pinned = [f.state for f in result.findings if place(result, f) == kind]
  if kind == ROLLOUT and (step := parting(result).step) is not None:
    pinned += [step, step + 1]
  if kind == STATES and (judged := errors(result)):
    worst = np.nan_to_num(np.fmax.reduce(list(judged.values())), nan=-1)
    failing = _worst_of_runs(among[worst[among] > 1], worst, most // 2)
    rest = np.setdiff1d(among, failing)
    kept = np.append(failing, _worst_of_runs(rest, worst, most - len(failing)))
  else:
    kept = among[np.linspace(0, len(among) - 1, most).round().astype(int)]
  return np.union1d(kept, among[np.isin(among, pinned)])


def _worst_of_runs(
  states: np.ndarray, error: np.ndarray, count: int
) -> np.ndarray:
  if len(states) <= count:
    return states
  runs = np.array_split(states, count)
  return np.array([run[error[run].argmax()] for run in runs])
