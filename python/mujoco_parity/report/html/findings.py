"""The cards of the findings: what matters, why, and what to change."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from markupsafe import Markup

from mujoco_parity.core import results
from mujoco_parity.report import ranking
from mujoco_parity.report import terminal
from mujoco_parity.report.html import markup
from mujoco_parity.report.html import replay
from mujoco_parity.report.html import sections
from mujoco_parity.report.html.markup import tag


class Words(NamedTuple):
  """What is said of a finding, but for its cause."""

  title: str
  gist: str
  details: Sequence[str]  # these stand in place of the gist beside the view


def _of_check(finding: results.Finding) -> Words:
  gist = f'Differs {terminal.extent(finding)}.'
  if finding.largest_effect is not None:
    gist += f' The next qvel is off by up to {finding.largest_effect:.2g}.'
  details = list(terminal.figures(finding))
  if finding.accepted is not None:
    details.append(f'Accepted: {finding.accepted}')
  elif not finding.cause:
    details.append('Its cause is unexplained.')
  if finding.accepted is not None or not finding.cause:
    gist += f' {details[-1]}'
  return Words(terminal.title(finding), gist, details)


def cards(
  result: results.Result,
  describe: Callable[[results.Finding], Words] = _of_check,
) -> Iterator[Markup]:
  """Yields a card for each cause, those that matter most first."""
  for lead, *others in ranking.groups(result.findings):
    parts = [_finding(result, lead, describe(lead), leads=True)]
    if others:
      parts.append(markup.muted('With this cause too:'))
      parts += [_finding(result, f, describe(f), leads=False) for f in others]
    kind = 'group' + ' accepted' * (lead.accepted is not None)
    yield markup.card(*parts, kind=kind)


def _finding(
  result: results.Result, finding: results.Finding, words: Words, leads: bool
) -> Markup:
  number = [each is finding for each in result.findings].index(True)
  show = tag('button', 'Show in 3D', data_finding=number)
  cause = list(sections.cause(finding.cause))
  details = [tag('p', line.strip()) for line in words.details]
  details += [] if leads else cause
  return tag(
    'div',
    tag('header', tag('h3', words.title), show if replay.of(result) else ''),
    tag('p', words.gist, class_='gist'),
    *(cause if leads else ()),
    tag('details', tag('summary', 'Numbers'), *details),
    class_='finding',
  )
