"""What `sweep` finds, and its document."""

from collections.abc import Iterator, Mapping, Sequence
import dataclasses
import math
from typing import Any

from mujoco_parity.commands import timing
from mujoco_parity.commands.sweep import accuracy
from mujoco_parity.core import results
from mujoco_parity.engines.native import installed
from mujoco_parity.report import checks
from mujoco_parity.report import document
from mujoco_parity.report import words
from mujoco_parity.report.document import Block
from mujoco_parity.report.document import Document
from mujoco_parity.report.html import charts


@dataclasses.dataclass(frozen=True)
class Table:
  columns: list[str]
  rows: list[list[str]]


@dataclasses.dataclass(frozen=True)
class Point:
  label: str
  x: float | None
  y: float | None
  best: bool  # whether no other point beats it


@dataclasses.dataclass(frozen=True)
class Plot:
  x: str  # the titles of the axes
  y: str
  points: list[Point]


@dataclasses.dataclass(frozen=True)
class Row:
  """One backend under one setting.

  Attributes:
    parity: of its check; the `reason` says why a row is incomplete.
    settings: the value of each option that is varied.
    costs: for each number of worlds that could be timed, the least first.
    speed: simulated world-seconds a second, at the most worlds.
    peak_rows: the most constraint rows along its rollout.
    error: against the fine run.
    best: whether it is faithful, and no other such row is as fast and as
      accurate.
    faithful: whether its check matches, and it ends near the fine run.
  """

  parity: results.Result
  settings: Mapping[str, str]
  costs: list[timing.Cost]
  speed: float | None
  peak_rows: int | None
  error: accuracy.Accuracy | None
  best: bool
  faithful: bool = False


@dataclasses.dataclass(frozen=True)
class Sweep:
  """Every row, and the fine run that they are measured against."""

  rows: list[Row]
  fine_timestep: float
  duration: float
  fine_error: accuracy.Accuracy
  notes: tuple[str, ...] = ()  # of all rows
  max_error: float = 0.0  # the metres of settling error in a faithful row

  @property
  def fastest(self) -> Row | None:
    """The fastest faithful row, if there is one."""
    faithful = (row for row in self.rows if row.faithful)
    return max(faithful, key=lambda row: row.speed or 0, default=None)

  def published(self) -> list[results.Result]:
    """Returns the results of the report; the first has the table and plot."""
    fine = {
      'timestep': self.fine_timestep,
      'duration': self.duration,
      'error': self.fine_error,
    }
    shared = {'table': _table(self.rows), 'plot': _plot(self.rows)}
    return [
      dataclasses.replace(
        row.parity,
        notes=(*self.notes, _choice(self), *row.parity.notes),
        extra={
          'settings': row.settings,
          'costs': row.costs,
          'world_seconds_per_second': row.speed,
          'peak_rows': row.peak_rows,
          'error': row.error,
          'best': row.best,
          'faithful': row.faithful,
          'fastest_faithful': row is self.fastest,
          'max_error': self.max_error,
          'fine': fine,
          **(shared if row is self.rows[0] else {}),
        },
      )
      for row in self.rows
    ]


_SPEED = 'world-s/s'
_QUESTION = 'Sweep: which setting is the fastest that is still faithful?'
_MOST_TICKS = 6
# in the order in which their points are given labels
_MARKERS = {
  'fastest faithful': (charts.GREEN, 'star', 15),
  'faithful, and unbeaten': (charts.BLUE, 'circle', 10),
  'faithful, but beaten': (charts.GREY, 'circle-open', 9),
  'not faithful': (charts.RED, 'x', 9),
}


def describe(sweep: Sweep) -> Document:
  """Returns the choice, the table and the plot, with a part for each row."""
  found = [row.parity for row in sweep.rows]
  devices = ', '.join(dict.fromkeys(r.device for r in found if r.device))
  subject = f'a sweep of {found[0].model}'
  listed = _table(sweep.rows)
  rows: list[list[str | document.Link]] = [
    [document.Link(str(number + 1), number), *cells]
    for number, cells in enumerate(listed.rows)
  ]
  blocks = [
    _choice(sweep),
    *_chart(sweep),
    document.Table(['row', *listed.columns], rows),
    *_footnotes(sweep),
  ]
  fastest = (n for n, row in enumerate(sweep.rows) if row is sweep.fastest)
  return Document(
    document.worst(result.verdict for result in found),
    f'{subject} ({devices})' if devices else subject,
    blocks,
    _QUESTION,
    parts=[_part(number, row) for number, row in enumerate(sweep.rows, 1)],
    first=next(fastest, 0),
  )


def _part(number: int, row: Row) -> Document:
  """Returns the check of one row."""
  part = checks.of(row.parity)
  if row.parity.backend == installed.NAME and not row.parity.reason:
    blocks = ['This is MuJoCo itself, so it has no check.']
    part = dataclasses.replace(part, blocks=blocks, word='reference')
  subject = f'row {number}, {_label(row)}'
  suite = f'{row.parity.model} on {_label(row)}'
  return dataclasses.replace(part, subject=subject, suite=suite, minor=True)


def _choice(sweep: Sweep) -> str:
  """Names the fastest faithful row and its error, or says why there is none."""
  limit = f'{words.number(sweep.max_error, 1e3)} mm'
  if (row := sweep.fastest) and row.error:
    checked = (
      '' if row.parity.backend == installed.NAME else 'passes `check` and '
    )
    return (
      f'The fastest faithful setting is {_label(row)}: it {checked}ends '
      f'{words.number(row.error.settling.worst, 1e3)} mm from the fine run, '
      f'where --max_error allows {limit}.'
    )
  passing = [
    row.error.settling.worst
    for row in sweep.rows
    if row.error and row.parity.verdict == results.MATCH
  ]
  if not passing:
    return 'No setting is faithful: none passes `check`; try `align`.'
  return (
    'No setting is faithful: the nearest that passes `check` ends '
    f'{words.number(min(passing), 1e3)} mm from the fine run, where '
    f'--max_error allows {limit}.'
  )


def _footnotes(sweep: Sweep) -> Iterator[Block]:
  """Yields what the table's columns and gaps mean."""
  yield (
    'A row with * is faithful, and no other such row is as fast and as '
    'accurate. ms@N is a step of N worlds.'
  )
  yield (
    f'Errors are median / worst after {sweep.duration:g} s, against the fine '
    f'run: CPU MuJoCo at a timestep of {sweep.fine_timestep:g}.'
  )
  if floor := [
    f'{name} {text}'
    for name, text in _errors(sweep.fine_error).items()
    if text != words.NONE and not name.startswith('settling')
  ]:
    yield f'That run itself has {", ".join(floor)}.'
  for row in sweep.rows:
    if row.parity.reason:
      yield f'{_label(row)}: {row.parity.reason}'
  yield from map(checks.labelled, sweep.notes)


def _label(row: Row) -> str:
  settings = (f'{name}={value}' for name, value in row.settings.items())
  return ' '.join([row.parity.backend, *settings])


def _table(rows: Sequence[Row]) -> Table:
  names = dict.fromkeys(name for row in rows for name in row.settings)
  first: dict[int, float] = {}
  for cost in (cost for row in rows for cost in row.costs):
    first.setdefault(cost.worlds, cost.seconds)

  cells = []
  for row in rows:
    times = {
      cost.worlds: words.milliseconds(cost.seconds, first[cost.worlds])
      for cost in row.costs
    }
    cells.append({
      '': '*' if row.best else '',
      'backend': row.parity.backend,
      **{k: row.settings.get(k, words.NONE) for k in names},
      **{f'ms@{n}': times.get(n, words.NONE) for n in sorted(first)},
      _SPEED: words.number(row.speed),
      'MiB': words.mebibytes(row.costs[-1].memory if row.costs else None),
      'rows': words.number(row.peak_rows),
      **_errors(row.error),
      'parity': _parity(row.parity),
    })  # fmt: skip
  columns = [k for k in cells[0] if any(c[k] != words.NONE for c in cells)]
  return Table(columns, [[each[k] for k in columns] for each in cells])


def _errors(error: accuracy.Accuracy | None) -> dict[str, str]:
  def both(spread: accuracy.Spread | None) -> str:
    if spread is None:
      return words.NONE
    values = (spread.median, spread.worst)
    return ' / '.join(words.number(each, 1e3) for each in values)

  return {
    'settling mm': both(error.settling if error else None),
    'penetration mm': both(error.penetration if error else None),
    'overshoot deg': words.number(error.overshoot_degrees if error else None),
    'overshoot mm': words.number(
      error.overshoot_metres if error else None, 1e3
    ),
  }


def _parity(result: results.Result) -> str:
  if result.backend == installed.NAME and not result.reason:
    return 'reference'
  failed = (each.stage for each in result.findings if each.accepted is None)
  if stages := dict.fromkeys(failed):
    return f'{result.verdict} ({", ".join(stages)})'
  steps = sum(s.states for s in result.stages if s.name == 'integrator')
  gaps = [f'{steps} of {result.states} steps'] if steps < result.states else []
  if undecided := sum(result.coverage.undecided.values()):
    gaps.append(f'{undecided} undecided')
  if result.findings:
    gaps.append(f'{len(result.findings)} accepted')
  if result.verdict == results.MATCH and gaps:
    return f'{result.verdict} ({", ".join(gaps)})'
  return result.verdict


def _plot(rows: Sequence[Row]) -> Plot:
  points = [
    Point(_label(row), row.speed, 1e3 * row.error.settling.worst, row.best)
    for row in rows
    if row.costs and row.error
  ]
  return Plot(
    'simulated world-seconds a second', 'worst settling error, mm', points
  )


def _kind(sweep: Sweep, row: Row) -> str:
  holds = (row is sweep.fastest, row.best, row.faithful, True)
  return list(_MARKERS)[holds.index(True)]


def _chart(sweep: Sweep) -> Iterator[document.Chart]:
  points: dict[str, list[dict[str, Any]]] = {kind: [] for kind in _MARKERS}
  for number, row in enumerate(sweep.rows, 1):
    if row.speed and row.error and 0 < row.error.settling.worst < math.inf:
      x, y = row.speed, 1e3 * row.error.settling.worst
      hover = f'row {number}: {charts.text(_label(row))}'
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
  plot = _plot(sweep.rows)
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
  yield document.Chart(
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
    ticktext=[words.number(tick) for tick in ticks],
  )
