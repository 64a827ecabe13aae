"""The page's plots, as plotly figures."""

from collections.abc import Iterator, Mapping
import math
from typing import Any, NamedTuple

import markupsafe
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import fields
from mujoco_parity.core import results
from mujoco_parity.report import overview
from mujoco_parity.report.html import replay
from mujoco_parity.tolerance import rollouts

_BLUE, _GREY = '#1f6fd0', '#66707c'
_BAND, _AMBER = 'rgba(46,160,90,0.16)', '#d99100'
_MOST_POINTS = 1000
_LEAST, _MOST = 1e-4, 1e6  # of an error, as drawn
_HEAT = 3  # decades of colour on either side of the tolerance


class Chart(NamedTuple):
  """A figure, and the text around it."""

  title: str
  caption: str
  figure: dict[str, Any]  # `clip` in it names the clip that a click seeks in


def labels(result: results.Result) -> tuple[str, str]:
  """Returns what the solid and the ghost are called."""
  runs = result._detail.runs if result._detail else None
  return runs or ('MuJoCo', result.backend)


def of(result: results.Result) -> Iterator[Chart]:
  """Yields the plots that a result has data for."""
  if (detail := result._detail) is None:
    return
  judged = {
    stage: detail.errors[stage]
    for stage in fields.STAGES
    if stage in detail.errors and not np.isnan(detail.errors[stage]).all()
  }
  if judged:
    yield _stages(judged)
    yield _steps(judged, detail.ambiguous)
  if 'backend' in detail.tracks:
    yield _rollout(detail, *labels(result))


def sweep(plot: overview.Plot) -> Chart:
  """Returns the plot of a sweep's rows."""
  traces: list[dict[str, Any]] = []
  for best, name, colour in (
    (False, 'beaten, or not faithful', _GREY),
    (True, 'nothing beats it', _BLUE),
  ):
    points = [p for p in plot.points if p.best == best]
    points = [p for p in points if _positive(p.x) and _positive(p.y)]
    traces.append(
      {
        'x': [p.x for p in points],
        'y': [p.y for p in points],
        'text': [_text(p.label) for p in points],
        'name': name,
        'mode': 'markers+text' if best or len(points) < 12 else 'markers',
        'textposition': 'top center',
        'textfont': {'color': colour, 'size': 11},
        'cliponaxis': False,
        'marker': {'color': colour, 'size': 12 if best else 8},
        'hoverinfo': 'x+y+text',
      }
    )
  caption = 'Both axes are logarithmic.'
  if missing := len(plot.points) - sum(len(t['x']) for t in traces):
    caption += f' {missing} left out, for a value of zero or none.'
  layout = _layout(_text(plot.x), _text(plot.y), 420)
  layout['xaxis'] |= {'type': 'log', 'exponentformat': 'power'}
  layout['hovermode'] = 'closest'
  return Chart('', caption, {'data': traces, 'layout': layout})


def _positive(value: float | None) -> bool:
  return value is not None and 0 < float(value) < math.inf


def _text(text: str) -> str:
  """Escapes a label, since plotly reads tags in it."""
  return str(markupsafe.escape(errors.printable(str(text))))


def _layout(x: str, y: str, height: int = 270) -> dict[str, Any]:
  axis = {'automargin': True, 'gridcolor': '#e9ecf0', 'zeroline': False}
  log = {'type': 'log', 'exponentformat': 'power'}
  return {
    'height': height,
    'margin': {'l': 90, 'r': 90, 't': 30, 'b': 45},
    'font': {'family': 'system-ui, sans-serif', 'color': '#39424e'},
    'legend': {'orientation': 'h', 'x': 0, 'y': 1, 'yanchor': 'bottom'},
    'showlegend': True,
    'hovermode': 'x unified',
    'xaxis': {**axis, 'title': {'text': x, 'standoff': 6}},
    'yaxis': {**axis, **log, 'title': {'text': y}},
  }


def _starts(count: int) -> np.ndarray:
  return np.arange(0, count, -(-count // _MOST_POINTS))


def _worst(values: np.ndarray) -> np.ndarray:
  """Thins a long series to the largest of each run, which keeps its spikes."""
  return np.fmax.reduceat(values, _starts(len(values)))


def _numbers(values: np.ndarray) -> list[float | None]:
  return [None if math.isnan(v) else float(f'{v:.3g}') for v in values.tolist()]


def _line(values: np.ndarray, name: str, colour: str) -> dict[str, Any]:
  return {
    'x': _starts(len(values)).tolist(),
    'y': _numbers(_worst(values)),
    'name': name,
    'mode': 'lines' if len(values) > 30 else 'lines+markers',
    'line': {'color': colour, 'width': 1.5},
  }


def _band(values: np.ndarray, name: str) -> dict[str, Any]:
  return _line(values, name, '#2ea05a') | {
    'mode': 'lines',
    'fill': 'tozeroy',
    'fillcolor': _BAND,
  }


def _marks(ambiguous: np.ndarray, height: float) -> list[dict[str, Any]]:
  if not ambiguous.any():
    return []
  steps = _starts(len(ambiguous))[_worst(ambiguous.astype(float)) > 0]
  marker = {'symbol': 'triangle-up', 'size': 8, 'color': _AMBER}
  return [
    {
      'x': steps.tolist(),
      'y': [height] * len(steps),
      'name': 'ambiguous contact',
      'mode': 'markers',
      'marker': marker,
      'hovertemplate': 'ambiguous contact<extra></extra>',
    }
  ]


def _stages(judged: Mapping[str, np.ndarray]) -> Chart:
  count = len(next(iter(judged.values())))
  rows = [_worst(np.clip(each, _LEAST, _MOST)) for each in judged.values()]
  ticks = list(range(-_HEAT, _HEAT + 1))
  trace = {
    'type': 'heatmap',
    'x': _starts(count).tolist(),
    'y': list(judged),
    'z': [_numbers(np.log10(row)) for row in rows],
    'zmin': -_HEAT,
    'zmax': _HEAT,
    'ygap': 2,
    'colorscale': [
      (0, '#eaf3ec'),
      (0.5, '#5fb37c'),
      (0.5, '#f5a25d'),
      (1, '#b01e17'),
    ],
    'colorbar': {
      'tickvals': ticks,
      'ticktext': [f'{10**tick:g}' for tick in ticks],
      'thickness': 10,
      'outlinewidth': 0,
    },
    'hoverongaps': False,
    'hovertemplate': '%{y}, state %{x}: 10<sup>%{z:.1f}</sup><extra></extra>',
  }
  layout = _layout('state', '', max(80 + 20 * len(rows), 220))
  layout |= {'hovermode': 'closest', 'showlegend': False}
  layout['yaxis'] = {'autorange': 'reversed', 'showgrid': False}
  layout['xaxis']['showgrid'] = False
  return Chart(
    'Error by stage',
    'The largest error over the tolerance: green is within it. Blank was not '
    'judged, or follows from another finding. Click a state to see it in the '
    'replay.',
    {'data': [trace], 'layout': layout, 'clip': replay.STATES},
  )


def _steps(judged: Mapping[str, np.ndarray], ambiguous: np.ndarray) -> Chart:
  drawn = {k: np.clip(v, _LEAST, _MOST) for k, v in judged.items()}
  step = drawn.pop('integrator', None)
  traces = []
  if drawn:
    forward = np.fmax.reduce(list(drawn.values()))
    traces.append(_line(forward, 'forward pass (level 1)', _GREY))
  if step is not None:
    traces.append(_line(step, 'step (level 2)', _BLUE))
  ends = [-0.5, len(next(iter(judged.values()))) - 0.5]
  band = _band(np.ones(2), 'tolerance') | {'x': ends, 'hoverinfo': 'skip'}
  return Chart(
    'One step at a time' if step is not None else 'The forward pass',
    'Both engines start from the same state each time. Errors are drawn '
    f'between {_LEAST:g} and {_MOST:g}; a NaN is at the top.',
    {
      'data': [band, *traces, *_marks(ambiguous, _LEAST)],
      'layout': _layout('state', 'error over tolerance'),
      'clip': replay.STATES,
    },
  )


def _rollout(detail: results.Detail, solid: str, ghost: str) -> Chart:
  least = 1e-9
  away = {
    name: np.clip(
      rollouts.distance(track['qpos'], detail.tracks['reference']['qpos']),
      least,
      _MOST,
    )
    for name, track in detail.tracks.items()
  }
  traces = [_line(away['backend'], _text(ghost), _BLUE)]
  caption = f'The largest difference in qpos from {solid}. '
  caption += f'Less than {least:g}, and zero, is drawn at {least:g}.'
  if 'shadow' in away:
    band = np.maximum.accumulate(away['shadow'])
    traces.insert(0, _band(band, "the float32 shadow's band"))
    caption += ' Rounding alone took the shadow to the top of the band.'
  traces += _marks(detail.ambiguous[: len(away['backend'])], least)
  layout = _layout('step', 'distance in qpos')
  return Chart(
    'Rollout (level 3)' if 'shadow' in away else 'Rollout',
    caption,
    {'data': traces, 'layout': layout, 'clip': replay.ROLLOUT},
  )
