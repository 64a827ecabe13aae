"""The results of `sweep` as a table, a plot and plain text."""

from collections.abc import Sequence
import dataclasses
from typing import Any

from mujoco_parity import errors
from mujoco_parity.backends.native import installed
from mujoco_parity.commands.sweep import accuracy
from mujoco_parity.core import results
from mujoco_parity.report import quantities
from mujoco_parity.report import terminal

_SPEED = 'world-s/s'


def illustrated(found: Sequence[results.Result]) -> list[results.Result]:
  """Returns the results, the first with the table and the plot of all."""
  extra = {**found[0].extra, 'table': _table(found), 'plot': _plot(found)}
  return [dataclasses.replace(found[0], extra=extra), *found[1:]]


def render(found: Sequence[results.Result]) -> str:
  """Returns the table, with what its columns and gaps mean."""
  table, fine = _table(found), found[0].extra['fine']
  devices = ', '.join(dict.fromkeys(r.device for r in found if r.device))
  own = _errors(fine['error'])
  floor = [
    f'{name} {text}'
    for name, text in own.items()
    if text != quantities.NONE and not name.startswith('settling')
  ]
  lines = [
    f'sweep: {found[0].model}' + f' ({devices})' * bool(devices),
    '',
    *terminal.table([table['columns'], *table['rows']]),
    '',
    '* no other row is as fast and as accurate. ms@N: a step of N worlds.',
    f'Errors are median / worst after {fine["duration"]:g} s, against CPU '
    f'MuJoCo at a timestep of {fine["timestep"]:g}.',
    *[f'That run itself has {", ".join(floor)}.'] * bool(floor),
    *(f'{_label(r)}: {r.reason}' for r in found if r.reason),
  ]
  return '\n'.join(map(errors.printable, lines))


def _label(result: results.Result) -> str:
  settings = (f'{k}={v}' for k, v in result.extra['settings'].items())
  return ' '.join([result.backend, *settings])


def _table(found: Sequence[results.Result]) -> dict[str, Any]:
  names = dict.fromkeys(k for r in found for k in r.extra['settings'])
  first: dict[int, float] = {}
  for cost in (cost for result in found for cost in result.extra['costs']):
    first.setdefault(cost.worlds, cost.seconds)

  rows = []
  for result in found:
    extra, costs = result.extra, result.extra['costs']
    times = {
      cost.worlds: quantities.milliseconds(cost.seconds, first[cost.worlds])
      for cost in costs
    }
    rows.append({
      '': '*' * extra['best'],
      'backend': result.backend,
      **{k: extra['settings'].get(k, quantities.NONE) for k in names},
      **{f'ms@{n}': times.get(n, quantities.NONE) for n in sorted(first)},
      _SPEED: quantities.number(extra['world_seconds_per_second']),
      'MiB': quantities.mebibytes(costs[-1].memory if costs else None),
      'rows': quantities.number(extra['peak_rows']),
      **_errors(extra['error']),
      'parity': _parity(result),
    })  # fmt: skip
  columns = [k for k in rows[0] if any(r[k] != quantities.NONE for r in rows)]
  return {'columns': columns, 'rows': [[r[k] for k in columns] for r in rows]}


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
  if stages := dict.fromkeys(finding.stage for finding in result.findings):
    return f'{result.verdict} ({", ".join(stages)})'
  steps = sum(s.states for s in result.stages if s.name == 'integrator')
  partial = result.verdict == results.MATCH and steps < result.states
  return result.verdict + f' ({steps} of {result.states} steps)' * partial


def _plot(found: Sequence[results.Result]) -> dict[str, Any]:
  return {
    'x': 'simulated world-seconds a second',
    'y': 'worst settling error, mm',
    'points': [
      {
        'label': _label(result),
        'x': result.extra['world_seconds_per_second'],
        'y': 1e3 * result.extra['error'].settling.worst,
        'best': result.extra['best'],
      }
      for result in found
      if result.extra['costs']
    ],
  }
