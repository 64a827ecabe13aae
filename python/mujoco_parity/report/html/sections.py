"""The page's text: verdicts, findings, tables and coverage."""

from collections.abc import Iterable, Iterator, Sequence
import itertools
import os

from markupsafe import Markup

from mujoco_parity import errors
from mujoco_parity.core import results
from mujoco_parity.report import ranking
from mujoco_parity.report import terminal


def tag(name: str, *children: object, **attributes: object) -> Markup:
  """Returns an element, in which all that is not `Markup` is escaped.

  Args:
    name: of the element.
    *children: its content.
    **attributes: `class_` is `class`, and `data_x` is `data-x`.
  """
  listed = Markup().join(
    Markup(' {}="{}"').format(key.rstrip('_').replace('_', '-'), _shown(value))
    for key, value in attributes.items()
  )
  inner = Markup().join(map(_shown, children))
  return Markup('<{0}{1}>{2}</{0}>').format(name, listed, inner)


def _shown(value: object) -> str:
  return value if isinstance(value, Markup) else errors.printable(str(value))


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
  """Returns a table that scrolls if it is too wide."""
  head = tag('tr', *(tag('th', name) for name in columns))
  body = (tag('tr', *(tag('td', cell) for cell in row)) for row in rows)
  return tag('div', tag('table', head, *body), class_='scroll')


def badge(verdict: str) -> Markup:
  """Returns a verdict in its colour."""
  return tag('span', verdict, class_=f'badge {verdict}')


def index(found: Sequence[results.Result], labels: Sequence[str]) -> Markup:
  """Returns the table that chooses among several results."""
  rows = (
    (
      badge(result.verdict),
      tag('button', result.model, class_='link', data_result=number),
      labels[number],
      ', '.join(dict.fromkeys(f.stage for f in result.findings)),
      '; '.join(terminal.reservations(result)),
    )
    for number, result in enumerate(found)
  )
  columns = ('verdict', 'model', 'backend', 'findings in', 'not covered')
  listed = table(columns, rows)
  return tag('nav', listed, class_='card')


def verdict(result: results.Result, label: str) -> Iterator[Markup]:
  """Yields the heading, and what qualifies it."""
  device = f' ({result.device})' if result.device else ''
  name = os.path.basename(result.model)
  yield tag('h1', badge(result.verdict), f' {name} on {label}{device}')
  facts = [result.model] * (name != result.model)
  facts += [f'{result.states} states'] * bool(result.states)
  facts += [f'{result.worlds} worlds'] * bool(result.worlds)
  if result.tolerance:
    facts += [f'{result.tolerance} tolerance', terminal.shadow_text(result)]
  yield tag('p', ', '.join(facts), class_='muted')
  for reservation in terminal.reservations(result):
    yield tag('p', tag('b', reservation.capitalize()))
  if result.reason:
    cause = _cause(result.cause) if result.cause else ()
    yield tag('div', tag('h3', result.reason), *cause, class_='card reason')
  for note in result.notes:
    yield tag('p', tag('b', 'Note: '), note)


def findings(result: results.Result, replayed: bool) -> Iterator[Markup]:
  """Yields a card for each finding, those that matter most first."""
  numbers = {id(each): number for number, each in enumerate(result.findings)}
  for each in itertools.chain(*ranking.groups(result.findings)):
    number = numbers[id(each)]
    title, *lines = (line.strip() for line in terminal.finding_lines(each))
    cause: Iterable[Markup] = ()
    if each.cause and each.accepted is None:
      lines, cause = lines[:-2], _cause(each.cause)
    show = tag('button', 'Show in the replay', data_finding=number)
    yield tag(
      'div',
      show if replayed else '',
      tag('h3', title),
      *(tag('p', line) for line in lines),
      *cause,
      class_='card finding' + ' accepted' * (each.accepted is not None),
    )
  if differences := result.model_differences:
    yield _folded(f'The models differ in {len(differences)} ways', differences)


def _cause(cause: results.Cause) -> Iterator[Markup]:
  yield tag('p', tag('b', f'Cause: {cause.id}. '), cause.evidence)
  yield tag('p', tag('b', 'Remedy: '), cause.remedy, class_='remedy')


def _folded(summary: str, items: Iterable[str]) -> Markup:
  listed = tag('ul', *(tag('li', item) for item in items))
  return tag('details', tag('summary', summary), listed)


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
        _folded(
          f'Never exercised: {each.missed} of {each.total} {heading}',
          [*each.names, *[f'and {more} more'] * (more > 0)],
        )
      )
    else:
      gaps.append(
        tag('p', f'Exercised: {each.total} of {each.total} {heading}')
      )
  rows = (
    (name, tag('span', word, class_=word.lower()), text)
    for name, word, text in terminal.stage_rows(result)
  )
  stages = table(('stage', 'verdict', 'largest error'), rows)
  yield tag('h2', 'Stages and coverage')
  yield tag('div', stages, tag('div', *gaps), class_='card columns')
