"""The page of `sweep`: speed against error, and each row's check."""

from collections.abc import Iterator
import math
import os
from typing import Any

from mujoco_parity.commands.sweep import text
from mujoco_parity.commands.sweep.result import Row
from mujoco_parity.commands.sweep.result import Sweep
from mujoco_parity.engines.native import installed
from mujoco_parity.report import quantities
from mujoco_parity.report.html import charts
from mujoco_parity.report.html import layout
from mujoco_parity.report.html import markup
from mujoco_parity.report.html import sections
from mujoco_parity.report.html.markup import tag

_QUESTION = 'Sweep: which setting is the fastest that is still faithful?'
_MOST_TICKS = 6
# in the order in which their points are given labels
_MARKERS = {
  'fastest faithful': (charts.GREEN, 'star', 15),
  'faithful, and unbeaten': (charts.BLUE, 'circle', 10),
  'faithful, but beaten': (charts.GREY, 'circle-open', 9),
  'not faithful': (charts.RED, 'x', 9),
}


def build(sweep: Sweep) -> layout.Page:
  """Returns the table and the plot, above a tab for each row."""
  table = text.table(sweep.rows)
  rows = (
    [markup.tab_link(number, f'row {number + 1}'), *cells]
    for number, cells in enumerate(table.rows)
  )
  top: list[layout.Block] = [
    tag('h1', f'Sweep of {os.path.basename(sweep.rows[0].parity.model)}'),
    markup.muted(text.subject(sweep)),
    tag('p', text.choice(sweep), class_='answer'),
    *_chart(sweep),
    markup.card(
      markup.table(['', *table.columns], rows),
      *map(markup.muted, text.footnotes(sweep)),
      kind='figures',
    ),
  ]
  tabs = [list(_row(n, row)) for n, row in enumerate(sweep.rows, 1)]
  fastest = (n for n, row in enumerate(sweep.rows) if row is sweep.fastest)
  return layout.Page(_QUESTION, top, tabs, next(fastest, 0))


def _row(number: int, row: Row) -> Iterator[layout.Block]:
  yield tag('h2', f'The check of row {number}')
  if row.parity.backend == installed.NAME and not row.parity.reason:
    yield tag('p', f'{text.label(row)} is the reference, so it has no check.')
    return
  yield from sections.verdict(row.parity, text.label(row))
  yield from layout.evidence(row.parity)


def _kind(sweep: Sweep, row: Row) -> str:
  holds = (row is sweep.fastest, row.best, row.faithful, True)
  return list(_MARKERS)[holds.index(True)]


def _chart(sweep: Sweep) -> Iterator[charts.Chart]:
  points: dict[str, list[dict[str, Any]]] = {kind: [] for kind in _MARKERS}
  for number, row in enumerate(sweep.rows, 1):
    if row.speed and row.error and 0 < row.error.settling.worst < math.inf:
      x, y = row.speed, 1e3 * row.error.settling.worst
      hover = f'row {number}: {charts.text(text.label(row))}'
      points[_kind(sweep, row)].append({
        'x': x,
        'y': y,
        'text': str(number),
        'hover': hover.replace(' ', '<br>').replace('<br>', ' ', 2),
      })  # fmt: skip
  if not (labels := [point for some in points.values() for point in some]):
    return
  traces = [
    {
      'name': kind,
      'x': [point['x'] for point in points[kind]],
      'y': [point['y'] for point in points[kind]],
      'hovertext': [point['hover'] for point in points[kind]],
      'hovertemplate': '%{hovertext}<br>%{x:.3g} world-s/s, %{y:.3g} mm'
      '<extra></extra>',
      'mode': 'markers',
      'marker': {'color': colour, 'symbol': symbol, 'size': size},
    }
    for kind, (colour, symbol, size) in _MARKERS.items()
    if points[kind]
  ]
  bound = 1e3 * sweep.max_error
  plot = text.plot(sweep.rows)
  figure = charts.layout(
    _axis(plot.x, [point['x'] for point in labels]),
    _axis(plot.y, [bound, *(point['y'] for point in labels)]),
    height=420,
    shapes=[charts.rule('--max_error', charts.GREEN, y=bound)],
  )
  caption = (
    'Lower and further right is better. The numbers are the rows of the table. '
    'A faithful row passes its check and is under the line.'
  )
  if missing := len(sweep.rows) - len(labels):
    caption += f' {missing} left out, for an error of zero or none.'
  yield charts.Chart(
    'Speed against error',
    caption,
    {'data': traces, 'layout': figure, 'labels': labels},
  )


def _axis(title: str, values: list[float]) -> dict[str, Any]:
  """Returns a logarithmic axis, with room for labels around the values."""
  low, high = math.log10(min(values)), math.log10(max(values))
  room = 0.12 * (high - low) + 0.05
  low, high = low - room, high + room
  # round numbers, few enough to be written out on a narrow screen
  decades = range(math.floor(low), math.ceil(high))
  for digits in (range(1, 10), (1, 2, 5), (1, 3), (1,)):
    ticks = [digit * 10.0**decade for decade in decades for digit in digits]
    ticks = [tick for tick in ticks if low <= math.log10(tick) <= high]
    if len(ticks) <= _MOST_TICKS:
      break
  ticks = (
    ticks[:: -(-len(ticks) // _MOST_TICKS)] if len(ticks) > 1 else values[:1]
  )
  return charts.axis(
    title,
    type='log',
    range=[low, high],
    tickvals=ticks,
    ticktext=[quantities.number(tick) for tick in ticks],
  )
