"""What a report says of a finding: what differs, how much, and why."""

from collections.abc import Iterable, Iterator, Sequence
import math

from mujoco_parity.core import fields
from mujoco_parity.core import names
from mujoco_parity.core import results
from mujoco_parity.report import ranking
from mujoco_parity.report import words
from mujoco_parity.report.document import Block
from mujoco_parity.report.document import Brief
from mujoco_parity.report.document import Labelled
from mujoco_parity.report.document import Section
from mujoco_parity.report.document import Verbose

_UNEXPLAINED = 'unexplained'
_IN_FULL = 3  # causes in a default report
_IN_BRIEF = 5  # and the further ones that get a line each
_SAME_COST = 2.0**-23  # one step of a float32
# what reports say for each value of a finding's `wrong`
RULINGS = {
  results.BACKEND: 'the backend is wrong',
  results.REFERENCE: 'MuJoCo is wrong',
  results.NEITHER: 'both are valid',
  None: 'not decided',
}


def name(finding: results.Finding) -> str:
  """Returns a finding's stage, field and element."""
  component = f', {finding.component}' if finding.component else ''
  return f'{finding.stage}: {finding.field} of {finding.element}{component}'


def states(findings: Iterable[results.Finding]) -> set[int]:
  """Returns the judged states in which any of some findings arises."""
  return {
    state
    for finding in findings
    if finding.level < 3 and finding.stage in fields.STAGES
    for state in finding.where.failing.tolist()
  }


def _place(finding: results.Finding) -> str:
  return 'step' if finding.level == 3 else 'state'


def extent(finding: results.Finding) -> str:
  """Returns in how many states or steps a finding arises."""
  text = f'in {words.count(finding.failing_states, _place(finding))}'
  return f'{text} ({100 * finding.share:.3g}%)' if finding.share else text


def largest_effect(finding: results.Finding) -> str:
  """Returns it with its dof's unit, which a stored finding no longer knows."""
  return f'{finding.largest_effect:.2g} {finding.effect_unit or ""}'.rstrip()


def title(finding: results.Finding) -> str:
  subject = f'{finding.stage}: {finding.field} of {finding.element}'
  if (others := len(finding.elements) - 1) > 0:
    subject += f' (and {others} more)'
  mark = '' if finding.accepted is None else ' (accepted)'
  return f'{subject} differs {extent(finding)}{mark}'


def sections(
  findings: Sequence[results.Finding], in_full: int = _IN_FULL
) -> Iterator[Block]:
  """Yields a section for each cause, the one that matters most first.

  Args:
    findings: those of one result.
    in_full: how many causes the terminal explains without --verbose.
  """
  groups = ranking.groups(findings)
  standing = [group for group in groups if group[0].accepted is None]
  shown = standing[:in_full]
  yield from (section(*group) for group in shown)
  if rest := groups[len(shown) :]:
    yield Verbose([section(*group) for group in rest])
    yield from (Brief(_in_brief(lead)) for lead, *_ in rest[:_IN_BRIEF])
  if more := sum(map(len, rest[_IN_BRIEF:])):
    yield Brief(f'--verbose lists {words.count(more, "more finding")}.')


def _in_brief(finding: results.Finding) -> str:
  text = title(finding)
  if finding.largest_effect is not None:
    text += f'; the next qvel is off by up to {largest_effect(finding)}'
  if finding.accepted is not None:
    return f'{text}; the reason given is: {finding.accepted}'
  text += (
    f'; cause: {finding.cause.id if finding.cause else _no_cause(finding)}'
  )
  return f'{text}; {RULINGS[finding.wrong]}' if finding.wrong else text


def section(finding: results.Finding, *others: results.Finding) -> Section:
  """Describes a finding, and names the others that have its cause."""
  blocks: list[Block] = [*_gist(finding), *_why(finding), *ruling(finding)]
  blocks.append(Verbose(list(details(finding)), 'Details'))
  if others:
    named = list(dict.fromkeys(each.field for each in others))
    blocks.append(Brief(f'The same cause also changes {words.some(named)}.'))
    blocks.append(Verbose([_of_same_cause(each) for each in others]))
  return Section(title(finding), blocks, finding)


def _of_same_cause(finding: results.Finding) -> Section:
  blocks = [*_gist(finding), *ruling(finding), *details(finding)]
  text = f'With the same cause, {title(finding)}'
  return Section(text, [Verbose(blocks, 'Details')], finding)


def _gist(finding: results.Finding) -> Iterator[str]:
  """Yields the two values, and what follows from their difference."""
  where = f'{_place(finding)} {finding.state}'
  if finding.world is not None:
    where += f' (world {finding.world})'
  part = finding.field
  if component := finding.component:
    part += component if component.startswith('[') else f' ({component})'
  ours, theirs = names.told_apart(finding.reference, finding.value)
  text = f'In {where}, {part} is {ours} in MuJoCo and {theirs} in the backend'
  if finding.largest_effect is not None:
    text += f'; the next qvel is off by up to {largest_effect(finding)}'
  yield f'{text}.'
  if readings := [
    f'{sensor} reads {each.reference:.4g} in MuJoCo and {each.value:.4g} in '
    'the backend'
    for sensor, each in finding.sensors.items()
  ]:
    yield f'Sensors differ there too: {words.some(readings, "; ", most=2)}.'
  if finding.world is not None:
    text = f'It arises in {words.count(finding.failing_worlds or 1, "world")}'
    if finding.world_values:
      text += f', where {"; ".join(finding.world_values)}'
    yield f'{text}.'
  if not finding.reached:
    yield (
      "It arose only from random poses, not along the model's own trajectory."
    )


def _no_cause(finding: results.Finding) -> str:
  # every search for a cause names what the finding needs
  was_left = finding.stage in fields.STAGES and not finding.needs
  return 'not sought' if was_left else _UNEXPLAINED


def _why(finding: results.Finding) -> Iterator[Block]:
  if finding.accepted is not None:
    yield Labelled('accepted', finding.accepted)
  elif finding.cause:
    yield from cause(finding.cause)
  else:
    text = _no_cause(finding)
    if text == _UNEXPLAINED:
      text += ': No known difference accounts for it.'
    yield Labelled('cause', text)
    yield from _leads(finding)


def cause(found: results.Cause | None) -> Iterator[Block]:
  if found:
    yield Labelled('cause', f'{found.id}: {found.evidence}')
    yield Labelled('remedy', found.remedy)


def ruling(finding: results.Finding) -> Iterator[Block]:
  """Yields which engine is wrong, if the arbiter was asked."""
  if finding.wrong_evidence:
    text = f'{RULINGS[finding.wrong]}: {finding.wrong_evidence}'
    yield Labelled('arbiter', text)


def _leads(finding: results.Finding) -> Iterator[Block]:
  """Yields what narrows down the search for a cause."""
  if finding.needs:
    yield Labelled('needs', '; '.join(finding.needs))
  if finding.stage == 'solver' and (text := _solve(finding)):
    yield text


def details(finding: results.Finding) -> Iterator[Block]:
  """Yields the rest of a finding's numbers."""
  text = (
    f'MuJoCo gives {finding.reference:.8g} and the backend {finding.value:.8g}'
  )
  if math.isfinite(finding.error):
    text += f'; they are {finding.error:.3g} times the tolerance apart'
  yield f'{text}.'
  if finding.effect is not None:
    yield (
      f'In that {_place(finding)} the next qvel is off by {finding.effect:.2g}.'
    )
  if others := [each for each in finding.elements if each != finding.element]:
    yield f'It also differs in {words.some(others)}.'
  if finding.accepted is not None:
    yield from cause(finding.cause)
  if finding.cause or finding.accepted is not None:
    yield from _leads(finding)


def _solve(finding: results.Finding) -> str | None:
  """Reads the float64 cost and gradient of the backend's solution."""
  measures = finding.measures
  cost, best = measures.get('backend_cost'), measures.get('reference_cost')
  if cost is None or best is None or not math.isfinite(finding.error):
    return None
  # a solver that stopped early sees the imbalance that we see
  if math.isclose(cost, best, rel_tol=_SAME_COST):
    verdict = 'float32 cannot tell the two apart'
  elif cost < best:
    verdict = 'MuJoCo stopped earlier'
  elif 'backend_imbalance' not in measures:
    verdict = 'the backend did not reach the optimum'
  elif measures['backend_imbalance'] > measures['backend_gradient'] / 10:
    verdict = 'the backend stopped early'
  else:
    verdict = 'the backend solved another problem'
  return (
    f"The solver's cost is {cost:.8g} for the backend's solution and "
    f"{best:.8g} for MuJoCo's: {verdict}."
  )
