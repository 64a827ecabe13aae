"""The report as one page that needs no other file and no network."""

import base64
from collections.abc import Iterable, Iterator, Mapping
import hashlib
from importlib import resources
import json
from typing import Any

from markupsafe import Markup

from mujoco_parity.core import results
from mujoco_parity.report import document
from mujoco_parity.report.html import charts
from mujoco_parity.report.html import error_charts
from mujoco_parity.report.html import layout
from mujoco_parity.report.html import markup
from mujoco_parity.report.html import replay
from mujoco_parity.report.html import scene
from mujoco_parity.report.html.markup import tag

_FRAME_BYTES = 3_500_000  # for all replays; plotly.js takes 4.7 MB more
_LEAST_BYTES = 200_000  # for one of many
_SCRIPTS = (
  'geometry.js',
  'painter.js',
  'contacts.js',
  'view.js',
  'replay.js',
  'plots.js',
  'page.js',
)


def render(
  page: document.Document | layout.Page, versions: Mapping[str, str]
) -> str:
  """Returns a document's page, with the packages' versions at its foot."""
  library = _plotly()
  writer = _Writer(library is not None, _FRAME_BYTES)
  body = [tag('p', page.question, class_='question')]
  if isinstance(page, layout.Page):
    title = 'mujoco-parity'
    body += writer.write(page.top)
    body += [
      tag('section', *writer.write(blocks), class_='result')
      for blocks in page.tabs
    ]
  else:
    title = f'{page.verdict}: {page.subject or "mujoco-parity"}'
    if page.parts:
      body += writer.document(page)
    body += [
      tag('section', *writer.document(part), class_='result')
      for part in page.parts or [page]
    ]
  if library is None:
    text = 'The plots need plotly: pip install plotly'
    body.append(markup.card(text, kind='reason'))
  listed = ', '.join(f'{k} {v}' for k, v in versions.items())
  body.append(tag('footer', listed, class_='muted'))

  scripts = [library] if library and writer.figures else []
  scripts.append('\n'.join(map(_asset, _SCRIPTS)))
  data = {'figures': writer.figures, 'scenes': writer.scenes}
  return _asset('page.tmpl').format(
    policy=_policy(scripts),
    title=tag('title', title),
    style=_asset('page.css') + _asset('replay.css'),
    body='\n'.join(body),
    data=_embedded(data | {'first': page.first}),
    scripts='\n'.join(f'<script>{script}</script>' for script in scripts),
  )


class _Writer:
  """Turns blocks into HTML, and collects the data that the script draws."""

  def __init__(self, plots: bool, budget: int) -> None:
    self._plots = plots
    self._budget = max(budget, _LEAST_BYTES)
    self.figures: list[dict[str, Any]] = []
    self.scenes: list[dict[str, Any]] = []

  def document(self, found: document.Document) -> Iterator[Markup]:
    if found.subject:
      badge = markup.badge(found.verdict, found.word)
      yield tag('h1', badge, ' ', found.subject)
    yield from self.write(found.blocks)

  def write(self, blocks: Iterable[Any]) -> Iterator[Markup]:
    for block in blocks:
      match block:
        case Markup():
          yield block
        case str():
          yield tag('p', block)
        case document.Labelled(label, text):
          yield tag(
            'p', tag('b', f'{label.capitalize()}: '), text, class_=label
          )
        case document.Paste(lead, lines):
          yield tag('p', lead) + markup.code(lines)
        case document.Items(lead, items):
          yield tag('p', lead) + tag('ul', *(tag('li', t) for t in items))
        case document.Table(columns, rows):
          yield markup.table(columns, ([*map(_cell, row)] for row in rows))
        case document.Section(title, inner):
          yield markup.card(tag('h3', title), *self.write(inner))
        case document.Verbose(inner, ''):
          yield from self.write(inner)
        case document.Verbose(inner, folded):
          yield tag('details', tag('summary', folded), *self.write(inner))
        case document.Replay(result) | layout.Replay(result):
          yield from self._replay(result)
        case document.Grid(plots) | layout.Grid(plots):
          yield tag('div', *self.write(plots), class_='grid')
        case document.Chart() if self._plots:
          yield self._chart(block)

  def _replay(self, result: results.Result) -> Iterator[Markup]:
    kept = {}
    if filmed := replay.of(result):
      filmed = scene.fitted(result, filmed, self._budget)
      kept = {clip.kind: clip.index for clip in filmed.clips}
      yield tag(
        'div',
        Markup(_asset('replay.html')),
        *map(markup.muted, filmed.caveats()),
        class_='card replay',
        data_scene=len(self.scenes),
      )
      self.scenes.append(scene.build(result, filmed, self._budget))
    yield from self.write(error_charts.of(result, kept))

  def _chart(self, chart: charts.Chart) -> Markup:
    plot = tag('div', class_='chart', data_figure=len(self.figures))
    caption = tag('figcaption', chart.caption, class_='muted')
    self.figures.append(chart.figure)
    return tag('figure', tag('h3', chart.title), plot, caption, class_='card')


def _cell(cell: str | document.Status | document.Link) -> str:
  if isinstance(cell, document.Link):
    return markup.tab_link(cell.part, cell.text)
  return markup.status(cell.text) if isinstance(cell, document.Status) else cell


def _plotly() -> str | None:
  try:
    from plotly import offline
  except ImportError:
    return None
  return offline.get_plotlyjs()


def _asset(name: str) -> str:
  return (resources.files(__package__) / name).read_text('utf-8')


def _embedded(data: Any) -> str:
  """Returns JSON that no name can make end its script element."""
  text = json.dumps(data, separators=(',', ':'), allow_nan=False)
  return text.replace('<', r'\u003c')


def _policy(scripts: list[str]) -> str:
  """Allows these scripts and no other, and no request at all."""
  digests = (hashlib.sha256(script.encode()).digest() for script in scripts)
  hashes = ' '.join(f"'sha256-{base64.b64encode(d).decode()}'" for d in digests)
  return (
    f"default-src 'none'; script-src {hashes}; style-src 'unsafe-inline'; "
    "img-src data: blob:; base-uri 'none'; form-action 'none'"
  )
