"""The results of `sweep` as a table, a plot and plain text."""

from collections.abc import Sequence

from mujoco_parity import errors
from mujoco_parity.commands.sweep import accuracy
from mujoco_parity.commands.sweep.result import Plot
from mujoco_parity.commands.sweep.result import Point
from mujoco_parity.commands.sweep.result import Row
from mujoco_parity.commands.sweep.result import Sweep
from mujoco_parity.commands.sweep.result import Table
from mujoco_parity.core import results
from mujoco_parity.engines.native import installed
from mujoco_parity.report import quantities
from mujoco_parity.report import terminal

_SPEED = 'world-s/s'


def render(sweep: Sweep) -> str:
  """Returns the table, with what its columns and gaps mean."""
  listed = table(sweep.rows)
  lines = [
    f'sweep: {subject(sweep)}',
    '',
    *terminal.table([listed.columns, *listed.rows]),
    '',
    choice(sweep),
    *footnotes(sweep),
  ]
  return '\n'.join(map(errors.printable, lines))


def subject(sweep: Sweep) -> str:
  found = [row.parity for row in sweep.rows]
  devices = ', '.join(dict.fromkeys(r.device for r in found if r.device))
  return found[0].model + f' ({devices})' * bool(devices)


def footnotes(sweep: Sweep) -> list[str]:
  """Returns what the table's columns and gaps mean."""
  floor = [
    f'{name} {text}'
    for name, text in _errors(sweep.fine_error).items()
    if text != quantities.NONE and not name.startswith('settling')
  ]
  return [
    '* faithful, and no other such row is as fast and as accurate.',
    'ms@N: a step of N worlds.',
    f'Errors are median / worst after {sweep.duration:g} s, against CPU '
    f'MuJoCo at a timestep of {sweep.fine_timestep:g}.',
    *[f'That run itself has {", ".join(floor)}.'] * bool(floor),
    *(f'{label(r)}: {r.parity.reason}' for r in sweep.rows if r.parity.reason),
    *(f'note: {note}' for note in sweep.notes),
  ]


def choice(sweep: Sweep) -> str:
  """Names the fastest faithful row, or says why there is none."""
  near = f'within {quantities.number(sweep.max_error, 1e3)} mm of the fine run'
  if row := sweep.fastest:
    checked = 'passes `check` and ' * (row.parity.backend != installed.NAME)
    return (
      f'The fastest faithful setting is {label(row)}: it {checked}ends {near}.'
    )
  passing = [
    row.error.settling.worst
    for row in sweep.rows
    if row.error and row.parity.verdict == results.MATCH
  ]
  if not passing:
    return 'No setting is faithful: none passes `check`; try `align`.'
  return (
    f'No setting is faithful: none that passes `check` ends {near} '
    f'(--max_error); the nearest is {quantities.number(min(passing), 1e3)} mm '
    'off.'
  )


def label(row: Row) -> str:
  settings = (f'{name}={value}' for name, value in row.settings.items())
  return ' '.join([row.parity.backend, *settings])


def table(rows: Sequence[Row]) -> Table:
  names = dict.fromkeys(name for row in rows for name in row.settings)
  first: dict[int, float] = {}
  for cost in (cost for row in rows for cost in row.costs):
    first.setdefault(cost.worlds, cost.seconds)

  cells = []
  for row in rows:
    times = {
      cost.worlds: quantities.milliseconds(cost.seconds, first[cost.worlds])
      for cost in row.costs
    }
    cells.append({
      '': '*' * row.best,
      'backend': row.parity.backend,
      **{k: row.settings.get(k, quantities.NONE) for k in names},
      **{f'ms@{n}': times.get(n, quantities.NONE) for n in sorted(first)},
      _SPEED: quantities.number(row.speed),
      'MiB': quantities.mebibytes(row.costs[-1].memory if row.costs else None),
      'rows': quantities.number(row.peak_rows),
      **_errors(row.error),
      'parity': _parity(row.parity),
    })  # fmt: skip
  columns = [k for k in cells[0] if any(c[k] != quantities.NONE for c in cells)]
  return Table(columns, [[each[k] for k in columns] for each in cells])


def _errors(error: accuracy.Accuracy | None) -> dict[str, str]:
  def both(spread: accuracy.Spread | None) -> str:
    if spread is None:
      return quantities.NONE
    values = (spread.median, spread.worst)
    return ' / '.join(quantities.number(each, 1e3) for each in values)

  return {
    'settling mm': both(error.settling if error else None),
    'penetration mm': both(error.penetration if error else None),
    'overshoot deg': quantities.number(
      error.overshoot_degrees if error else None
    ),
    'overshoot mm': quantities.number(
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
  gaps = [f'{steps} of {result.states} steps'] * (steps < result.states)
  if undecided := sum(result.coverage.undecided.values()):
    gaps.append(f'{undecided} undecided')
  if result.findings:
    gaps.append(f'{len(result.findings)} accepted')
  partial = result.verdict == results.MATCH and bool(gaps)
  return result.verdict + f' ({", ".join(gaps)})' * partial


def plot(rows: Sequence[Row]) -> Plot:
  points = [
    Point(label(row), row.speed, 1e3 * row.error.settling.worst, row.best)
    for row in rows
    if row.costs and row.error
  ]
  return Plot(
    'simulated world-seconds a second', 'worst settling error, mm', points
  )
