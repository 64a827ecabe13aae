"""Plots one metric: its values on each engine, and the intervals of its gap."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mujoco_parity.commands.policy.result import Metric
from mujoco_parity.commands.policy.result import Samples
from mujoco_parity.report import document
from mujoco_parity.report.html import charts

_MOST_BINS = 30


def of(
  name: str, metric: Metric, samples: Samples, backend: str
) -> document.Chart:
  series = {
    'MuJoCo': (samples.reference, charts.GREY),
    'shadow': (samples.shadow, charts.GREEN),
    'converged': (samples.converged, charts.AMBER),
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
  return document.Chart(
    f'{name}: {metric.verdict}',
    'Above is how many episodes had each value. Below are the intervals of the '
    "means minus MuJoCo's.",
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
    'converged': {'width': 1.5, 'dash': 'dash'},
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
