"""The page of `hunt`: an index of its findings, and a tab for each."""

from collections.abc import Iterator

from mujoco_parity.commands.hunt import text
from mujoco_parity.commands.hunt.result import Hunt
from mujoco_parity.commands.hunt.state import Entry
from mujoco_parity.report import terminal
from mujoco_parity.report.html import layout
from mujoco_parity.report.html import markup
from mujoco_parity.report.html import sections
from mujoco_parity.report.html.markup import tag

_QUESTION = 'Hunt: in which generated models does the backend differ?'
_COLUMNS = ('finding', 'models', 'status')


def build(hunt: Hunt) -> layout.Page:
  entries = hunt.state.new
  tally, *coverage = text.totals(hunt)
  top: list[layout.Block] = [
    *sections.heading(hunt.published()),
    tag('p', tally, class_='answer'),
    *map(markup.muted, coverage),
  ]
  if entries:
    rows = (
      (markup.tab_link(number, each.title), len(each.models), each.status)
      for number, each in enumerate(entries)
    )
    top.append(tag('nav', markup.table(_COLUMNS, rows), class_='card'))
  tabs = [list(_finding(hunt, each)) for each in entries]
  return layout.Page(_QUESTION, top, tabs)


def _finding(hunt: Hunt, entry: Entry) -> Iterator[layout.Block]:
  finding = entry.as_finding()
  yield tag('h2', entry.title)
  figures = terminal.figures(finding) if not entry.is_incident else ()
  yield markup.card(
    tag('h3', terminal.title(finding)),
    *(tag('p', line.strip()) for line in figures),
    *sections.cause(finding.cause),
    tag('p', tag('b', 'Status: '), text.status(entry)),
    kind='group',
  )
  if path := hunt.file(entry):
    report = path.with_suffix('.md').name
    yield markup.card(
      tag('h3', path.name),
      markup.muted(f'The bug report is {report}, beside this model.'),
      markup.code(path.read_text('utf-8').splitlines()),
    )
  yield markup.card(
    tag('h3', 'The first model that showed it'),
    markup.muted(f'In {hunt.target.folder}:'),
    markup.code([hunt.target.command(entry.models[0])]),
  )
