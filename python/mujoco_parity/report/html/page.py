"""Renders a document as one page that needs no other file and no network."""

import base64
from collections.abc import Iterable, Iterator, Mapping
import hashlib
from importlib import resources
import json
import re
from typing import Any

from markupsafe import Markup

from mujoco_parity import errors
from mujoco_parity.core import results
from mujoco_parity.report import document
from mujoco_parity.report.html import error_charts
from mujoco_parity.report.html import replay
from mujoco_parity.report.html import scene

_FRAME_BYTES = 3_500_000  # for all 3D views; the libraries take 5.4 MB more
_LEAST_BYTES = 200_000  # for one of many
_SCRIPTS = (
  'geometry.js',
  'painter.js',
  'contacts.js',
  'view.js',
  'replay.js',
  'motion.js',
  'plots.js',
  'page.js',
)


def render(found: document.Document, versions: Mapping[str, str]) -> str:
  """Returns a document's page, with the packages' versions at its foot."""
  views = sum(
    isinstance(block, document.Replay | document.Motion)
    for each in (found, *found.parts)
    for block in document.walk(each.blocks)
  )
  writer = _Writer(max(_FRAME_BYTES // max(views, 1), _LEAST_BYTES))
  body = [_tag('p', found.question, class_='question')]
  if found.parts:
    body += writer.whole(found)
  for part in found.parts or [found]:
    body.append(_tag('section', *writer.whole(part), class_='result'))
  listed = ', '.join(f'{name} {number}' for name, number in versions.items())
  body.append(_tag('footer', listed, class_='muted'))

  scripts = [_plotly()] if writer.figures else []
  scripts += [_three()] if writer.scenes else []
  scripts.append('\n'.join(map(_asset, _SCRIPTS)))
  data = {'figures': writer.figures, 'scenes': writer.scenes}
  return _asset('page.tmpl').format(
    policy=_policy(scripts),
    title=_tag('title', f'{found.verdict}: {found.subject or "mujoco-parity"}'),
    style=_asset('page.css') + _asset('replay.css'),
    body='\n'.join(body),
    data=_embedded(data | {'first': found.first}),
    scripts='\n'.join(f'<script>{script}</script>' for script in scripts),
  )


class _Writer:
  """Turns blocks into HTML, and collects the data that the scripts draw."""

  def __init__(self, budget: int) -> None:
    self._budget = budget  # bytes for the frames of one view
    self._replayed: tuple[results.Finding, ...] = ()
    self.figures: list[dict[str, Any]] = []
    self.scenes: list[Any] = []

  def whole(self, found: document.Document) -> Iterator[Markup]:
    """Yields a document's heading and blocks, without its parts."""
    self._replayed = ()
    for block in document.walk(found.blocks):
      if isinstance(block, document.Replay) and replay.of(block.result):
        self._replayed = block.result.findings
    word = found.word or found.verdict
    badge = _tag('span', word, class_=f'badge {found.verdict}')
    subject = found.subject or f'{len(found.parts)} results'
    yield _tag('h1', badge, ' ', subject)
    if found.caveats:
      yield _tag('p', '; '.join(found.caveats), class_='caveats')
    yield from self._blocks(found.blocks)

  def _blocks(self, blocks: Iterable[document.Block]) -> Iterator[Markup]:
    for block in blocks:
      match block:
        case str():
          yield _tag('p', block)
        case document.Labelled(label, text):
          lead = _tag('b', f'{label.capitalize()}: ')
          yield _tag('p', lead, text, class_=f'labelled {label}')
        case document.Paste(lead, lines):
          yield _tag('p', lead)
          yield _tag('pre', Markup('\n').join(map(_shown, lines)))
        case document.Items(lead, items):
          yield _tag('p', lead)
          yield _tag('ul', *(_tag('li', item) for item in items))
        case document.Table():
          yield _table(block)
        case document.Section():
          yield self._section(block)
        case document.Verbose(inner, ''):
          yield from self._blocks(inner)
        case document.Verbose(inner, folded):
          yield _tag('details', _tag('summary', folded), *self._blocks(inner))
        case document.Replay(result):
          yield from self._replay(result)
        case document.Motion():
          yield self._motion(block)
        case document.Grid(charts):
          yield _tag('div', *map(self._chart, charts), class_='grid')
        case document.Chart():
          yield self._chart(block)

  def _section(self, section: document.Section) -> Markup:
    head, kind = [_tag('h3', section.title)], 'card'
    if finding := section.finding:
      kind += ' finding' if finding.accepted is None else ' finding accepted'
    for number, each in enumerate(self._replayed):
      if each is finding:
        head.append(_tag('button', 'Show in 3D', data_finding=number))
    inner = self._blocks(section.blocks)
    return _tag('div', _tag('header', *head), *inner, class_=kind)

  def _replay(self, result: results.Result) -> Iterator[Markup]:
    kept = {}
    if filmed := replay.of(result):
      filmed = scene.fitted(result, filmed, self._budget)
      kept = {clip.kind: clip.index for clip in filmed.clips}
      yield _tag(
        'div',
        Markup(_asset('replay.html')),
        *(_tag('p', text, class_='muted') for text in filmed.caveats()),
        class_='card replay',
        data_scene=len(self.scenes),
      )
      self.scenes.append(scene.build(result, filmed, self._budget))
    yield from map(self._chart, error_charts.of(result, kept))

  def _motion(self, motion: document.Motion) -> Markup:
    share = self._budget // len(motion.tracks)
    self.scenes.append([scene.of_track(each, share) for each in motion.tracks])
    return _tag(
      'div',
      _tag('h3', motion.title),
      Markup(_asset('motion.html')),
      _tag('p', motion.caption, class_='muted'),
      class_='card motion overlaid' if motion.overlaid else 'card motion',
      data_scene=len(self.scenes) - 1,
    )

  def _chart(self, chart: document.Chart) -> Markup:
    plot = _tag('div', class_='chart', data_figure=len(self.figures))
    caption = _tag('figcaption', chart.caption, class_='muted')
    self.figures.append(chart.figure)
    return _tag('figure', _tag('h3', chart.title), plot, caption, class_='card')


def _table(table: document.Table) -> Markup:
  """Returns a table that scrolls sideways if it is too wide."""
  head = _tag('tr', *(_tag('th', name) for name in table.columns))
  body = (_tag('tr', *map(_cell, row)) for row in table.rows)
  return _tag('div', _tag('table', head, *body), class_='scroll')


def _cell(cell: str | document.Status | document.Link) -> Markup:
  if isinstance(cell, str):
    return _tag('td', cell)
  # the style sheet colours words such as `ok` and `differs`
  word = 'is-' + re.split(r'\W', cell.text.lower())[0]
  if isinstance(cell, document.Status):
    return _tag('td', _tag('span', cell.text, class_=word))
  link = _tag('button', cell.text, class_=f'link {word}', data_result=cell.part)
  return _tag('td', link)


def _tag(name: str, *children: object, **attributes: object) -> Markup:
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


def _plotly() -> str:
  from plotly import offline  # slow to import, and only a page needs it

  return offline.get_plotlyjs()


def _three() -> str:
  """Returns three.js, from the page that trimesh writes for a notebook."""
  import trimesh
  from trimesh.viewer import notebook

  theirs = notebook.scene_to_html(trimesh.Scene(trimesh.creation.box()))
  # the script ends by starting trimesh's own viewer, which is left unused
  script = theirs.partition('<script>')[2].rpartition('init();')[0]
  return f'(() => {{\n{script}\n}})();'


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
