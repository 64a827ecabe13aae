"""Decides in which states each field's score counts."""

import numpy as np

from mujoco_parity.compare import fields
from mujoco_parity.compare import scores
from mujoco_parity.engines import batch

_ORDER = {stage: index for index, stage in enumerate(fields.STAGES)}


def root_causes(
  found: dict[str, scores.Score], notes: batch.Batch, unconditioned: set[str]
) -> tuple[dict[str, scores.Score], np.ndarray]:
  """Leaves each field unjudged in the states where its inputs were wrong.

  Args:
    found: the scores of some states.
    notes: what else is known of each state.
    unconditioned: the stages that were not given the backend's inputs.

  Returns:
    The scores that count, and the undecided states: those where a field failed
    but a contact or limit at its very threshold may be why.
  """
  nothing = np.zeros_like(notes['unstable'])
  poisoned, undecided = nothing, nothing
  failed: dict[str, np.ndarray] = {}
  result = {}
  for field in (each for each in fields.FIELDS if each.name in found):
    score, order = found[field.name], _ORDER[field.stage]
    clock = field.name == 'step.time'  # which depends on nothing
    whole = field.stage in unconditioned and not clock
    inputs = failed.keys() - {'sensordata'} if whole else field.follows
    skip = np.any(
      [poisoned, *(failed.get(name, nothing) for name in inputs)], 0
    )
    if order >= _ORDER['smooth']:
      skip |= notes['unstable']
    if order >= _ORDER['collision']:
      skip |= notes['overflow'] > 0

    if order >= _ORDER['solver'] and not clock:
      finite = score.worst < np.inf  # nothing excuses a NaN
      skip |= notes['foreign'] & finite
      unsure = notes['uneven'] | notes['ambiguous'] & whole
      unsure &= finite & (score.worst > 1) & ~skip
      skip, undecided = skip | unsure, undecided | unsure

    failed[field.name] = (score.worst > 1) & ~skip
    poisoned = poisoned | (failed[field.name] & (score.worst == np.inf))
    result[field.name] = score.without(skip)
  return result, undecided
