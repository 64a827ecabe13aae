"""The page of `bisect`: the changes, and then the releases that were judged."""

from collections.abc import Iterator

from mujoco_parity.commands.bisect import text
from mujoco_parity.commands.bisect.result import Bisection
from mujoco_parity.report.html import layout
from mujoco_parity.report.html import markup
from mujoco_parity.report.html import sections
from mujoco_parity.report.html.markup import tag

_QUESTION = 'Bisect: in which releases did the findings come and go?'


def build(found: Bisection) -> layout.Page:
  return layout.Page(_QUESTION, list(_blocks(found)), [])


def _blocks(found: Bisection) -> Iterator[layout.Block]:
  newest = found.newest()
  label = f'{found.package} {found.versions[-1]}'
  yield from sections.heading(newest, label=label)
  yield from sections.reservations(newest)
  for title, *lines in text.changes(found):
    yield markup.card(tag('h3', title), *(tag('p', e.strip()) for e in lines))
  if found.judged:
    rows = (
      (release, mujoco, markup.badge(verdict), findings)
      for release, mujoco, verdict, findings in text.rows(found)
    )
    yield markup.card(markup.table(text.COLUMNS, rows))
  yield from map(markup.muted, text.gaps(found))
