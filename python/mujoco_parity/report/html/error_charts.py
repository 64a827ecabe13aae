"""The plots of a check: each state's errors, and the rollout's distance."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mujoco_parity.core import results
from mujoco_parity.judge.tolerance import rollouts
from mujoco_parity.report import document
from mujoco_parity.report import findings
from mujoco_parity.report import ranking
from mujoco_parity.report import words
from mujoco_parity.report.html import charts
from mujoco_parity.report.html import frames

_MOST_POINTS = 1000  # of a result that has no replay
_HEAT = 3  # decades of colour on either side of the tolerance
_LEAST_DISTANCE = 1e-9
_POINTS_A_DECADE = 3
_MOST_ROWS = 12


def of(
  result: results.Result, kept: Mapping[str, np.ndarray]
) -> Iterator[document.Chart]:
  """Yields the plots that a result has data for.

  Args:
    result: of a check, or of two runs.
    kept: by kind of clip, the steps or states that its replay has.
  """
  if (detail := result.detail) is None:
    return

  def points(kind: str, total: int) -> np.ndarray:
    if kind in kept:
      return kept[kind]
    return frames.choose(result, kind, np.arange(total), _MOST_POINTS)

  def linked(chart: document.Chart, kind: str, more: str) -> document.Chart:
    click = ' Click a point to see it in 3D.' if kind in kept else ''
    caption = chart.caption + more + click
    return document.Chart(chart.title, caption, chart.figure | {'clip': kind})

  if errors := frames.errors(result):
    total = len(detail.ambiguous)
    states = points(frames.STATES, total)
    some = ''
    if len(states) < total:
      some = (
        f' The worst {len(states)} of {total} states are drawn, run by run.'
      )
    errors = {stage: each[states] for stage, each in errors.items()}
    differing = _counted(findings.states(result.findings), states)
    for chart in (
      _states(states, errors, detail.ambiguous[states], differing),
      *_findings(result, states),
      _stages(states, errors),
    ):
      yield linked(chart, frames.STATES, some)
  same_bits = frames.two_runs(result) and not result.findings
  if 'backend' in detail.tracks and not same_bits:
    total = len(detail.tracks['backend'])
    steps = points(frames.ROLLOUT, total)
    some = (
      f' {len(steps)} of {total} steps are drawn.' if len(steps) < total else ''
    )
    yield linked(_rollout(result, detail, steps), frames.ROLLOUT, some)


def _counted(failing: set[int], drawn: np.ndarray) -> str:
  """Returns how many states are marked, and of how many if that is more."""
  marked = len(failing.intersection(drawn.tolist()))
  text = words.count(len(failing), 'state')
  return text if marked == len(failing) else f'{marked} of {text}'


def _findings(
  result: results.Result, states: np.ndarray
) -> Iterator[document.Chart]:
  """Yields a plot of each finding's own states, if there are several."""
  ranked = [f for group in ranking.groups(result.findings) for f in group]
  rows = [(f, own) for f in ranked if (own := findings.states([f]))]
  if len(rows := rows[:_MOST_ROWS]) < 2:
    return
  traces, labels = [], []
  for row, (finding, own) in enumerate(rows):
    marked = sorted(own.intersection(states.tolist()))
    labels.append(f'{charts.text(finding.field)}<br>{_counted(own, states)}')
    colour = charts.RED if finding.accepted is None else charts.GREY
    traces.append({
      'x': marked,
      'y': [row] * len(marked),
      'mode': 'markers',
      'marker': {'color': colour, 'size': 6},
      'hovertemplate': 'state %{x}<extra></extra>',
    })  # fmt: skip
  span = [len(rows) - 0.5, -0.5]
  layout = charts.layout(
    charts.axis('state'),
    charts.axis(tickvals=list(range(len(rows))), ticktext=labels, range=span),
    height=70 + 36 * len(rows),
    showlegend=False,
  )
  caption = 'A row has the states that its card counts.'
  figure = {'data': traces, 'layout': layout}
  yield document.Chart('Where each finding arises', caption, figure)


def _said(error: float) -> str:
  return f'{error:.3g} times the tolerance' if error > 1 else 'no finding'


def _drawn(errors: np.ndarray) -> np.ndarray:
  return np.clip(errors, charts.LEAST, charts.MOST)


def _states(
  states: np.ndarray,
  errors: Mapping[str, np.ndarray],
  ambiguous: np.ndarray,
  differing: str,
) -> document.Chart:
  def worst(stages: list[str]) -> tuple[np.ndarray, list[str]]:
    table = np.array([errors[stage] for stage in stages])
    largest = np.fmax.reduce(table)
    rows = np.nan_to_num(table, nan=-1).argmax(axis=0)
    return _drawn(largest), [
      f'state {state}<br>{stages[row]}: {_said(error)}'
      + ('<br>it has an ambiguous contact' if unsure else '')
      for state, row, error, unsure in zip(
        states, rows, largest, ambiguous, strict=True
      )
    ]

  def trace(name: str, stages: list[str]) -> dict[str, Any]:
    heights, texts = worst(stages)
    rows = np.flatnonzero(heights > 0)
    return {
      'name': name,
      'x': states[rows].tolist(),
      'y': charts.numbers(heights[rows]),
      'hovertext': [texts[row] for row in rows],
      'hoverinfo': 'text',
    }

  traces = list(_stems(states, worst(list(errors))[0], differing))
  forward = [stage for stage in errors if stage != 'integrator']
  for name, stages, colour in (
    ('forward pass', forward, charts.GREY),
    ('step', [s for s in errors if s == 'integrator'], charts.BLUE),
  ):
    if stages:
      dots = {'mode': 'markers', 'marker': {'color': colour, 'size': 5}}
      traces.append(trace(name, stages) | dots)
  if ambiguous.any():
    traces.append({
      'name': 'ambiguous contact',
      'x': states[ambiguous].tolist(),
      'y': [charts.LEAST / 3] * int(ambiguous.sum()),
      'mode': 'markers',
      'marker': {'symbol': 'triangle-up', 'size': 7, 'color': charts.AMBER},
      'hoverinfo': 'skip',
    })  # fmt: skip
  top = np.log10(np.nanmax(_drawn(np.array([*errors.values()])), initial=3))
  span = [np.log10(charts.LEAST) - 0.8, top + 0.4]
  layout = charts.layout(
    charts.axis('state'),
    charts.axis('error over tolerance', **charts.LOG, range=span),
    height=320,
    hoverdistance=8,
    shapes=[charts.rule('tolerance', charts.GREEN, y=1)],
  )
  return document.Chart(
    'One step at a time' if 'integrator' in errors else 'The forward pass',
    'Both engines start from the same state each time. Errors are drawn '
    f'between {charts.LEAST:g} and {charts.MOST:g}; a NaN is at the top.',
    {'data': traces, 'layout': layout},
  )


def _stems(
  states: np.ndarray, heights: np.ndarray, differing: str
) -> Iterator[dict[str, Any]]:
  """Yields the trace of a line from the tolerance up to each error above it."""
  x, y = [], []
  for row in np.flatnonzero(heights > 1):
    # only the points of a line take a click, so it has some all along
    count = 2 + int(_POINTS_A_DECADE * np.log10(heights[row]))
    x += [int(states[row])] * count + [None]
    y += charts.numbers(np.geomspace(1, heights[row], count)) + [None]
  if x:
    yield {
      'name': f'differs: {differing}',
      'x': x,
      'y': y,
      'mode': 'lines',
      'line': {'color': charts.RED, 'width': 1.5},
      'opacity': 0.55,
      'hovertemplate': 'state %{x}<extra></extra>',
    }


def _stages(
  states: np.ndarray, errors: Mapping[str, np.ndarray]
) -> document.Chart:
  trace = {
    'type': 'heatmap',
    'x': states.tolist(),
    'y': list(errors),
    'z': [charts.numbers(np.log10(_drawn(row))) for row in errors.values()],
    'customdata': [[*map(_said, row)] for row in errors.values()],
    'zmin': -_HEAT,
    'zmax': _HEAT,
    'ygap': 2,
    'colorscale': [
      (0, 'var(--least)'),
      (0.5002, '#4fa970'),  # an error of just 1 is green
      (0.5002, '#f5a25d'),
      (1, '#d02b20'),
    ],
    'colorbar': {
      'orientation': 'h',
      'y': 1.02,
      'tickvals': [-_HEAT, 0, _HEAT],
      'ticktext': [f'{10**-_HEAT:g}', '1', f'{10**_HEAT:g}'],
      'thickness': 8,
      'lenmode': 'pixels',
      'len': 180,
      'ypad': 0,
      'outlinewidth': 0,
    },
    'hoverongaps': False,
    'hovertemplate': 'state %{x}<br>%{y}: %{customdata}<extra></extra>',
  }
  layout = charts.layout(
    charts.axis('state', showgrid=False),
    charts.axis(autorange='reversed', showgrid=False, dtick=1),
    height=110 + 20 * len(errors),
    showlegend=False,
  )
  return document.Chart(
    'Error by stage',
    'The largest error over the tolerance: green is within it. Blank was not '
    'judged, or follows from another finding.',
    {'data': [trace], 'layout': layout},
  )


def _rollout(
  result: results.Result, detail: results.Detail, steps: np.ndarray
) -> document.Chart:
  solid, ghost = frames.labels(result)
  parting, ours = frames.parting(result), detail.tracks['reference']['qpos']

  def line(track: str, name: str, colour: str) -> dict[str, Any]:
    away = rollouts.distance(detail.tracks[track]['qpos'], ours)[steps]
    return {
      'name': charts.text(name),
      'x': steps.tolist(),
      'y': charts.numbers(np.clip(away, _LEAST_DISTANCE, charts.MOST)),
      'hovertext': [f'{charts.text(name)}: {each:.3g}' for each in away],
      'hoverinfo': 'x+text',
      'mode': 'lines' if len(steps) > 30 else 'lines+markers',
      'line': {'color': colour, 'width': 2},
    }

  traces, rules = [line('backend', ghost, charts.BLUE)], []
  caption = f'{parting.text} This is the largest difference in qpos from '
  caption += f'{solid} before each step, drawn from {_LEAST_DISTANCE:g} up.'
  if 'shadow' in detail.tracks:
    shadow = line('shadow', 'float32 shadow', charts.GREEN)
    traces.insert(0, shadow | {'fill': 'tozeroy', 'fillcolor': charts.BAND})
    caption += ' The shadow shows what rounding alone does.'
  if parting.threshold:
    name = f'threshold {parting.threshold:g}'
    rules.append(charts.rule(name, charts.GREY, y=parting.threshold))
  if parting.step is not None:
    name = f'they part in step {parting.step}'
    rules.append(charts.rule(name, charts.RED, x=parting.step))
  layout = charts.layout(
    charts.axis('step'),
    charts.axis('difference in qpos', **charts.LOG),
    height=320,
    hovermode='x',
    shapes=rules,
  )
  title = 'The rollout' if result.rollout else 'How far apart the runs get'
  return document.Chart(title, caption, {'data': traces, 'layout': layout})
