"""The page of `policy`: each metric's distributions, and why they differ."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mujoco_parity.commands.policy import text
from mujoco_parity.commands.policy.result import Comparison
from mujoco_parity.commands.policy.result import Metric
from mujoco_parity.commands.policy.result import Samples
from mujoco_parity.report.html import charts
from mujoco_parity.report.html import layout
from mujoco_parity.report.html import markup
from mujoco_parity.report.html import sections
from mujoco_parity.report.html.markup import tag

_QUESTION = 'Policy: does it achieve on the backend what it does on MuJoCo?'
_MOST_BINS = 30


def build(found: Sequence[Comparison]) -> layout.Page:
  tabs = [list(_backend(each)) for each in found]
  return layout.by_result(_QUESTION, [each.result for each in found], tabs)


def _backend(found: Comparison) -> Iterator[layout.Block]:
  result, figures = found.result, found.figures
  yield from sections.heading(result)
  if figures is None:
    return
  yield from (tag('p', line) for line in text.heading(figures))
  # the verdict stands beside the name, where a narrow screen shows it
  rows = (
    [name, markup.status(word), *cells]
    for name, *cells, word in text.rows(figures)
  )
  first, *between, last = text.COLUMNS
  yield markup.card(markup.table([first, last, *between], rows), kind='figures')
  yield from sections.notes(result.notes)
  if lines := list(text.explanation(found)):
    listed = (
      markup.muted(line.strip()) if line.startswith(' ') else tag('p', line)
      for line in lines
    )
    yield markup.card(tag('h3', 'What accounts for the gap'), *listed)

  yield tag('h2', 'Each metric, episode by episode')
  yield markup.muted(
    'Above: how many episodes had each value. Below: the interval of the mean '
    "minus MuJoCo's. It matches if all of it is within the margin, and differs "
    'if none of it is.'
  )
  yield layout.Grid([
    _chart(name, metric, found.samples[name], result.backend)
    for name, metric in figures.metrics.items()
  ])  # fmt: skip
  if result.states:
    yield tag('h2', 'A check of the states that the episodes came through')
    yield markup.muted(', '.join(sections.sampled(result)))
    yield from sections.reservations(result)
  yield from layout.evidence(result)


def _chart(
  name: str, metric: Metric, samples: Samples, backend: str
) -> charts.Chart:
  series = {
    'MuJoCo': (samples.reference, charts.GREY),
    'shadow': (samples.shadow, charts.GREEN),
    'backend': (samples.backend, charts.BLUE),
  }
  margin = {
    'type': 'rect',
    'xref': 'x2',
    'yref': 'y2 domain',
    'x0': -metric.margin,
    'x1': metric.margin,
    'y0': 0,
    'y1': 1,
    'fillcolor': charts.BAND,
    'line': {'width': 1, 'color': charts.GREEN},
    'layer': 'below',
  }
  ends = np.abs([metric.margin, *metric.interval, *metric.shadow_interval])
  reach = 1.15 * ends[np.isfinite(ends)].max(initial=0) or 1
  figure = charts.layout(
    charts.axis(),
    charts.axis('episodes', domain=[0.4, 1], rangemode='tozero'),
    height=330,
    xaxis2=charts.axis(
      "mean minus MuJoCo's, and the margin",
      anchor='y2',
      range=[-reach, reach],
      exponentformat='e',
    ),
    yaxis2=charts.axis(
      domain=[0, 0.22], anchor='x2', range=[-0.7, 1.7], showgrid=False
    ),
    shapes=[margin] if np.isfinite(metric.margin) else [],
  )
  traces = [
    *_histograms(series, backend),
    _interval('shadow', metric.shadow_interval, charts.GREEN),
    _interval('backend', metric.interval, charts.BLUE),
  ]
  return charts.Chart(
    f'{name}: {metric.verdict}',
    text.metric_line(name, metric) + '.',
    {'data': traces, 'layout': figure},
  )


def _histograms(
  series: Mapping[str, tuple[np.ndarray, str]], backend: str
) -> Iterator[dict[str, Any]]:
  """Yields each engine's outline, over the same bins."""
  every = np.concatenate([values for values, _ in series.values()])
  every = every[np.isfinite(every)]
  low, high = (every.min(), every.max()) if len(every) else (0, 0)
  # bins that are narrower than rounding would show a difference in equal values
  room = 1e-3 * max(abs(low), abs(high)) or 0.5
  bins = int(np.clip(np.sqrt(len(every)), 5, _MOST_BINS))
  edges = np.linspace(low - room, high + room, bins + 1)
  styles: dict[str, dict[str, Any]] = {
    'MuJoCo': {'width': 1},
    'shadow': {'width': 1.5, 'dash': 'dot'},
    'backend': {'width': 2},
  }
  for role, (values, colour) in series.items():
    counts = np.histogram(values, edges)[0]
    yield {
      'name': charts.text(backend if role == 'backend' else role),
      'x': charts.numbers(np.repeat(edges, 2), 7),
      'y': [0, *np.repeat(counts, 2).tolist(), 0],
      'mode': 'lines',
      'line': {'color': colour, **styles[role]},
      'fill': 'tozeroy' if role == 'MuJoCo' else 'none',
      'fillcolor': charts.SHADE,
    }


def _interval(
  name: str, interval: tuple[float, float], colour: str
) -> dict[str, Any]:
  return {
    'name': name,
    'x': charts.numbers(interval, 4),
    'y': [name, name],
    'xaxis': 'x2',
    'yaxis': 'y2',
    'mode': 'lines+markers',
    'line': {'color': colour, 'width': 4},
    'marker': {'color': colour, 'size': 7},
    'hoverinfo': 'x+name',
    'showlegend': False,
  }
