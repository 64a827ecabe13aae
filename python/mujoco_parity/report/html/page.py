"""The report as one page that needs no other file and no network."""

import base64
from collections.abc import Iterator
import hashlib
from importlib import resources
import json
from typing import Any

from markupsafe import Markup

from mujoco_parity.core import results
from mujoco_parity.report import envelope
from mujoco_parity.report.html import charts
from mujoco_parity.report.html import scene as scene_lib
from mujoco_parity.report.html import sections
from mujoco_parity.report.html.sections import tag
from mujoco_parity.report.overview import Overview

_FRAME_BYTES = 3_500_000  # for all replays; plotly.js takes 4.7 MB more
_LEAST_BYTES = 200_000  # for one of many
_SCRIPTS = ('geometry.js', 'replay.js', 'page.js')


def render(report: envelope.Report, overview: Overview | None = None) -> str:
  """Returns the page. Without plotly it has the text alone, and says so."""
  library = _plotly()
  found = report.results
  replays = sum(bool(r._detail and r._detail.replay) for r in found)
  page = _Page(library is not None, _FRAME_BYTES // max(replays, 1))

  labels = overview.labels if overview else [r.backend for r in found]
  compared = list(page.overview(overview)) if overview else []
  body = []
  if len(found) != 1:
    count = f' {len(found)} results'
    body.append(tag('h1', sections.badge(report.verdict), count))
    body += [*compared, sections.index(found, labels)]
    compared = []
  body += [
    tag('section', *page.result(result, label, compared), class_='result')
    for result, label in zip(found, labels, strict=True)
  ]
  if library is None:
    text = 'The plots and the replay need plotly: pip install plotly'
    body.append(tag('p', text, class_='card reason'))
  versions = ', '.join(f'{k} {v}' for k, v in report.versions.items())
  body.append(tag('footer', versions, class_='muted'))

  scripts = [library or '', '\n'.join(map(_asset, _SCRIPTS))]
  subject = found[0].model if len(found) == 1 else 'mujoco-parity'
  return _asset('page.tmpl').format(
    policy=_policy(scripts),
    title=tag('title', f'{report.verdict}: {subject}'),
    style=_asset('page.css'),
    body='\n'.join(body),
    data=_embedded({'figures': page.figures, 'scenes': page.scenes}),
    scripts='\n'.join(f'<script>{script}</script>' for script in scripts),
  )


class _Page:
  """Lays out results, and collects the data that the script draws."""

  def __init__(self, drawn: bool, budget: int) -> None:
    self._drawn = drawn
    self._budget = max(budget, _LEAST_BYTES)
    self.figures: list[dict[str, Any]] = []
    self.scenes: list[dict[str, Any]] = []

  def result(
    self, result: results.Result, label: str, compared: list[Markup]
  ) -> Iterator[Markup]:
    scene = scene_lib.build(result, self._budget) if self._drawn else None
    yield from sections.verdict(result, label)
    yield from sections.findings(result, scene is not None)
    yield from compared
    if scene is not None and result._detail is not None:
      yield tag('h2', 'Replay')
      player = Markup(_asset('replay.html'))
      yield tag(
        'div', player, class_='card replay', data_scene=len(self.scenes)
      )
      self.scenes.append(scene | {'labels': charts.labels(result)})
      if not result._detail.replay.own_poses:
        text = "The backend gave no poses, so these are MuJoCo's for its qpos."
        yield tag('p', text, class_='muted')
      if (world := result._detail.replay.world) is not None:
        text = (
          "Each frame has its own world's poses and contacts, but the geoms "
          f'are drawn with the sizes and meshes of world {world}.'
        )
        yield tag('p', text, class_='muted')
      if result._detail.mjm.nflex:
        yield tag('p', 'Flexes are not drawn.', class_='muted')
    for chart in charts.of(result):
      yield from self._chart(chart)
    yield from sections.coverage(result)

  def overview(self, overview: Overview) -> Iterator[Markup]:
    listed = sections.table(overview.table.columns, overview.table.rows)
    remarks = (tag('p', text) for text in overview.remarks)
    yield tag('div', listed, *remarks, class_='card')
    if overview.plot:
      yield from self._chart(charts.sweep(overview.plot))

  def _chart(self, chart: charts.Chart) -> Iterator[Markup]:
    if not self._drawn:
      return
    if chart.title:
      yield tag('h2', chart.title)
    plot = tag('div', class_='chart', data_figure=len(self.figures))
    caption = tag('figcaption', chart.caption, class_='muted')
    yield tag('figure', plot, caption, class_='card')
    self.figures.append(chart.figure)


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
