"""The page's text: verdicts, the table of results, and coverage."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
import os

from markupsafe import Markup

from mujoco_parity.core import results
from mujoco_parity.report import terminal
from mujoco_parity.report.html import markup
from mujoco_parity.report.html.markup import tag


def index(found: Sequence[results.Result], words: Mapping[str, str]) -> Markup:
  """Returns the table that chooses among several results."""
  rows = (
    (
      markup.badge(result.verdict, words.get(result.verdict)),
      markup.tab_link(number, result.model),
      result.backend,
      ', '.join(dict.fromkeys(f.stage for f in result.findings)),
      '; '.join(terminal.reservations(result)),
    )
    for number, result in enumerate(found)
  )
  columns = ('verdict', 'model', 'backend', 'findings in', 'not covered')
  return tag('nav', markup.table(columns, rows), class_='card')


def heading(
  result: results.Result,
  facts: Iterable[str] = (),
  *,
  word: str | None = None,
  label: str | None = None,
) -> Iterator[Markup]:
  """Yields a result's title, and why it is inconclusive if it is.

  Args:
    result: whose verdict colours the title.
    facts: for the line under the title.
    word: to say in place of the verdict.
    label: to say in place of the backend's name.
  """
  device = f' ({result.device})' if result.device else ''
  name = os.path.basename(result.model)
  subject = f' {name} on {label or result.backend}{device}'
  yield tag('h1', markup.badge(result.verdict, word), subject)
  yield markup.muted(
    ', '.join([result.model] * (name != result.model) + [*facts])
  )
  if result.reason:
    yield markup.card(
      tag('h3', result.reason), *cause(result.cause), kind='reason'
    )


def verdict(
  result: results.Result, label: str | None = None
) -> Iterator[Markup]:
  """Yields the heading of a check, and what qualifies it."""
  yield from heading(result, sampled(result), label=label)
  yield from reservations(result)
  yield from notes(result.notes)


def sampled(result: results.Result) -> list[str]:
  """Returns what a check judged, and by which tolerance."""
  facts = [f'{result.states} states'] * bool(result.states)
  facts += [f'{result.worlds} worlds'] * bool(result.worlds)
  if result.tolerance:
    facts += [f'{result.tolerance} tolerance', terminal.shadow_text(result)]
  return facts


def reservations(result: results.Result) -> Iterator[Markup]:
  for text in terminal.reservations(result):
    yield tag('p', tag('b', text[0].upper() + text[1:]))


def notes(texts: Iterable[str]) -> Iterator[Markup]:
  return (tag('p', tag('b', 'Note: '), text) for text in texts)


def cause(found: results.Cause | None) -> Iterator[Markup]:
  if found:
    yield tag('p', tag('b', f'Cause: {found.id}. '), found.evidence)
    yield tag('p', tag('b', 'Remedy: '), found.remedy, class_='remedy')


def coverage(result: results.Result) -> Iterator[Markup]:
  """Yields how each stage fared, and what was left out."""
  if not result.stages:
    return
  covered = result.coverage
  gaps = [
    tag('p', tag('b', 'Not compared: '), ', '.join(covered.not_compared))
  ] * bool(covered.not_compared)
  gaps += [tag('p', line) for line in terminal.doubts(covered)]
  text = f'{covered.ambiguous_states} of {result.states} states'
  gaps.append(tag('p', tag('b', 'With an ambiguous contact: '), text))
  for heading, each in covered.never_exercised.items():
    if each.missed:
      more = each.missed - len(each.names)
      gaps.append(
        markup.folded(
          f'Never exercised: {each.missed} of {each.total} {heading}',
          [*each.names, *[f'and {more} more'] * (more > 0)],
        )
      )
    else:
      gaps.append(
        tag('p', f'Exercised: {each.total} of {each.total} {heading}')
      )
  rows = (
    (name, markup.status(word), text)
    for name, word, text in terminal.stage_rows(result)
  )
  stages = markup.table(('stage', 'verdict', 'largest error'), rows)
  yield tag('h2', 'Stages and coverage')
  yield markup.card(stages, tag('div', *gaps), kind='columns')
