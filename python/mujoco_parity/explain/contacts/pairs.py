"""Tests a rule on each geom pair in which a finding shows.

A rule says whether one known mechanism explains all of the backend's contacts
of a pair. It works from the reference's geoms in the backend's poses, and to
the judge's own tolerances. So a fault on top of the mechanism breaks the rule.
"""

from collections.abc import Callable, Iterator

import numpy as np

from mujoco_parity.arbiter import contacts
from mujoco_parity.arbiter.contacts import Pair
from mujoco_parity.core import elements
from mujoco_parity.core import fields
from mujoco_parity.core.change import Change
from mujoco_parity.core.states import States
from mujoco_parity.engines.colliders import Way
from mujoco_parity.engines.reference import staged
from mujoco_parity.explain.experiments import Experiments

Rule = Callable[[Pair], bool]


def is_between(trial: Experiments, first: int, *seconds: int) -> bool:
  """Whether a finding is about where geoms of these types touch."""
  kinds = elements.geom_types(trial.finding.where.variety)
  return trial.finding.field in fields.PLACEMENT and any(
    kinds == {first, second} for second in seconds
  )


def remedy(trial: Experiments, way: Way, workaround: str) -> str:
  """Returns the remedy for a known difference, with any release that mends it.

  Args:
    trial: the experiments on a backend that has the difference.
    way: the difference.
    workaround: what to change in the model, as an imperative in lower case.
  """
  if release := trial.traits.colliders[way]:
    return (
      f'Move to {trial.traits.title} {release} or later, which mends this. '
      f'Otherwise {workaround}, or accept the difference.'
    )
  return f'{workaround[0].upper()}{workaround[1:]}, or accept the difference.'


def confirms(
  trial: Experiments, rule: Rule, under: Change | None = None
) -> bool:
  """Whether a rule holds for every pair that fails, in nearly every state."""

  def holds(states: States) -> np.ndarray:
    return np.array([
      pairs is not None and all(map(rule, pairs))
      for pairs in _failing(trial, states)
    ])  # fmt: skip

  return trial.confirms(holds, under=under)


def _failing(trial: Experiments, states: States) -> Iterator[list[Pair] | None]:
  """Yields each state's failing pairs; None where it could not be judged."""
  comparison, excess = trial.comparison, trial.excess(states)
  mjm, theirs = comparison.mjm, trial.record(states)
  ours = staged.run(
    comparison.reference, mjm, staged.Depth.POSES, states.parts, theirs, False
  ).record
  for state, model in enumerate(states.models(mjm)):
    if (codes := excess[state]) is None:
      yield None
    else:
      yield [contacts.pair(model, ours, theirs, state, code) for code in codes]
