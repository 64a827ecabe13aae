"""Runs the checks from which a file of accepted differences is drafted."""

from collections.abc import Sequence
import dataclasses

from mujoco_parity.commands.check import checking
from mujoco_parity.commands.check import isolation
from mujoco_parity.core import results
from mujoco_parity.io import drafts
from mujoco_parity.io import models
from mujoco_parity.io import trace

# a rare cause must be in the draft, or that fails at the first other seed
_SEARCHED_STATES = 4000


def draft(
  sources: Sequence[models.Source],
  backends: Sequence[str],
  request: checking.Request,
) -> str:
  """Returns a file that accepts what is found, in these states and others."""
  request = dataclasses.replace(
    request, every_cause=True, save_trace=None, replay=False
  )
  runs = [(backends, request)]
  choosers = (request.states, request.ctrl, request.policy, request.keyframe)
  if all(each is None for each in choosers):
    steps = max(request.steps or 0, _SEARCHED_STATES)
    live = [name for name in backends if not name.startswith(trace.PREFIX)]
    wider = dataclasses.replace(request, steps=steps, seed=request.seed + 1000)
    runs.append((live, dataclasses.replace(wider, also=())))
  found: list[results.Result] = []
  for names, each in runs:
    if len(sources) == 1:
      found += map(checking.Job(sources[0], each).check, names)
    else:
      found += [c.result for c in isolation.check_each(sources, names, each)]
  return drafts.draft(found)
