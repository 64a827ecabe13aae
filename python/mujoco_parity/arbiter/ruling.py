"""Says which engine is wrong in a finding. docs/arbiter.md has the rules."""

import collections
from collections.abc import Sequence
import dataclasses

import numpy as np

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.arbiter import hearing
from mujoco_parity.arbiter import votes
from mujoco_parity.arbiter.votes import Outcome
from mujoco_parity.arbiter.votes import Ruling
from mujoco_parity.core import fields
from mujoco_parity.core import names
from mujoco_parity.core import results
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.levels import comparison as comparison_lib

# Under these causes, experiments have shown that the solver stops where the
# model tells it to, and that the engines agree once it goes on.
_CUT_SHORT = (
  'warm_start iteration_limit line_search_limit unbalanced_step noslip_limit '
  'mean_inertia tolerance_clamp'
).split()
_KEPT = 'The backend keeps a value that this call must set.'
# the causes whose own prediction holds an engine to a law
_BY_CAUSE = {
  'contact_order': Ruling(
    results.NEITHER,
    "Each of the backend's readings is MuJoCo's reading of a real contact, and "
    'the order of contacts is not specified.',
  ),
  'stale_reference': Ruling(
    results.REFERENCE,
    "A step must follow from its state alone, and MuJoCo's rollout is not its "
    'own step from that state.',
  ),
  'not_cleared': Ruling(results.BACKEND, _KEPT),
  'stale_constant': Ruling(results.BACKEND, _KEPT),
}
# the fields in which a backend is compared with itself
_OF_ITSELF = {
  'batch.': 'A world must not depend on the others in its batch.',
  'reset.others.': 'A reset must leave the other worlds alone.',
  'reset.step.': 'After a reset, a world must step as on fresh data.',
}


def add(
  comparison: comparison_lib.Comparison, finding: results.Finding
) -> results.Finding:
  """Returns the finding with `wrong` and `wrong_evidence`.

  Give it the finding's cause first, if one is sought.
  """
  tape, comparison.tape = comparison.tape, None
  try:
    with (
      progress.task(f'deciding who is wrong in {finding.field}'),
      np.errstate(all='ignore'),
    ):
      wrong, evidence = _ruling(comparison, finding)
  except errors.InconclusiveError as error:
    wrong, evidence = None, f'The backend could not be run again: {error}.'
  finally:
    comparison.tape = tape
  setup = comparison.setup
  if wrong == results.BACKEND and setup.variant is not setup.mjm:
    evidence += ' The backend runs a variant; the truth is that of the model.'
  return dataclasses.replace(finding, wrong=wrong, wrong_evidence=evidence)


def _ruling(
  comparison: comparison_lib.Comparison, finding: results.Finding
) -> Ruling:
  cause = finding.cause.id if finding.cause else None
  if cause in _BY_CAUSE:
    return _BY_CAUSE[cause]
  if finding.stage in (*fields.ALSO, 'rollout'):
    return _outside_a_step(comparison.narrowed(), finding)
  # a finding may need the user's whole batch
  for where in dict.fromkeys((comparison.narrowed(), comparison)):
    heard, found = _hear(where, finding)
    if found:
      break
  else:
    return Ruling(None, 'The difference does not show again in those states.')
  ruling = votes.counted(found)
  if cause in _CUT_SHORT:
    # a variant may have other limits than the model's own
    is_variant = comparison.setup.variant is not comparison.setup.mjm
    return ruling if ruling.wrong or is_variant else _both_cut_short(found)
  if all(each.outcome == Outcome.UNKNOWN for each in found):
    return votes.counted(heard.votes_by_symmetry() or found)
  return ruling


def _hear(
  comparison: comparison_lib.Comparison, finding: results.Finding
) -> tuple[hearing.Hearing, list[votes.Vote]]:
  """Takes votes in more and more states, until an engine is blamed.

  Args:
    comparison: the backend and its judge.
    finding: one of levels 1 and 2.

  Returns:
    The hearing of the first states, and the votes of all.
  """
  first, *further = hearing.rounds(finding)
  heard = hearing.Hearing(comparison, finding, first)
  found = heard.votes()
  for rows in further:
    is_testable = any(each.outcome != Outcome.UNKNOWN for each in found)
    if not is_testable or votes.blamed(found):
      break
    found += hearing.Hearing(comparison, finding, rows).votes()
  return heard, found


def _both_cut_short(found: Sequence[votes.Vote]) -> Ruling:
  text = (
    "Each engine stops where the model's own limits let it, and they agree "
    'once both go on.'
  )
  if known := [each for each in found if each.outcome != Outcome.UNKNOWN]:
    counts = collections.Counter(each.outcome for each in known)
    ours, theirs = (
      counts[Outcome.NEITHER] + counts[other]
      for other in (Outcome.BACKEND, Outcome.REFERENCE)
    )
    text += f' {known[0].evidence}'
    if len(known) > 1:
      text += (
        f' Of {len(known)} states tried, MuJoCo has the exact value in {ours} '
        f'and the backend in {theirs}.'
      )
  return Ruling(results.NEITHER, text)


def _outside_a_step(
  comparison: comparison_lib.Comparison, finding: results.Finding
) -> Ruling:
  if np.isfinite(finding.reference) and not np.isfinite(finding.value):
    text = f'It is {finding.value} in the backend, and finite in MuJoCo.'
    return Ruling(results.BACKEND, text)
  for prefix, law in _OF_ITSELF.items():
    if finding.field.startswith(prefix):
      return Ruling(results.BACKEND, f"{law} Both numbers are the backend's.")
  if finding.stage == 'rollout':
    if (own := _own_step(comparison, finding)) is not None:
      gap = abs(finding.value - finding.reference)
      if abs(own - finding.reference) <= votes.NEAR * gap:
        fresh, rolled = names.told_apart(own, finding.value)
        return Ruling(
          results.BACKEND,
          'A step must follow from its state alone. From that state the '
          f'backend gives {fresh} on fresh data, and {rolled} in its rollout.',
        )
  return Ruling(None, f'The arbiter has no test for {finding.field}.')


def _own_step(
  comparison: comparison_lib.Comparison, finding: results.Finding
) -> float | None:
  """Returns the backend's number for a step of its rollout, on fresh data."""
  mjm, states = comparison.mjm, finding.where.samples
  if states is None or pipeline.sleeps(mjm):  # sleep is no part of a state
    return None
  name = finding.field.removeprefix('rollout.')
  arrays = comparison.evaluate(states.take([0]), step=True).arrays
  (values,) = arrays.get(f'step.{name}', arrays.get(name, np.zeros((1, 0))))
  index = finding.where.index
  return float(values[index]) if index < len(values) else None
