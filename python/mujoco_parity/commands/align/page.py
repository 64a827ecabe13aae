"""The page of `align`: before and after, and what to paste."""

from collections.abc import Iterator, Sequence

from markupsafe import Markup
import numpy as np

from mujoco_parity.commands.align import text
from mujoco_parity.commands.align.result import Aligned
from mujoco_parity.core import results
from mujoco_parity.report import quantities
from mujoco_parity.report.html import charts
from mujoco_parity.report.html import layout
from mujoco_parity.report.html import markup
from mujoco_parity.report.html import sections
from mujoco_parity.report.html.markup import tag

_QUESTION = 'Align: under which settings does the backend agree with MuJoCo?'


def build(found: Sequence[Aligned]) -> layout.Page:
  tabs = [list(_backend(each)) for each in found]
  return layout.by_result(_QUESTION, [e.confirmation for e in found], tabs)


def _backend(aligned: Aligned) -> Iterator[layout.Block]:
  result, changed = aligned.confirmation, bool(aligned.alignment.changes)
  label = result.backend + ', with the settings' * changed
  yield from sections.heading(result, label=label)
  yield tag('p', f'{text.outcome(aligned)}.', class_='answer')
  if changed:
    table = markup.table(('', 'before', 'after'), _rows(aligned))
    compared = markup.muted(
      'Before is your own check. After is the worst of the checks that '
      'confirmed the settings.'
    )
    yield markup.card(tag('h3', 'Before and after'), table, compared)
    pasted = [
      part
      for sentence, lines in text.pastes(aligned.alignment)
      for part in (tag('p', sentence), markup.code(lines))
    ]
    yield markup.card(tag('h3', 'What to change'), *pasted)
    yield from _chart(aligned.before, result)
  yield markup.card(
    tag('h3', 'What it costs, and what was checked'),
    *(
      part
      for sentence, lines in text.consequences(aligned)
      for part in (
        tag('p', sentence),
        tag('ul', *(tag('li', t) for t in lines)),
      )
    ),
  )
  if result.states:
    yield tag('h2', 'The worst check' + ' under the settings' * changed)
    yield markup.muted(', '.join(sections.sampled(result)))
  yield from sections.reservations(result)
  yield from sections.notes(result.notes)
  yield from layout.evidence(result)


def _rows(aligned: Aligned) -> Iterator[Sequence[str | Markup]]:
  both = aligned.before, aligned.confirmation
  for change in aligned.alignment.changes:
    before = change.before or 'as it was'
    yield tag('code', change.name), before, tag('b', change.after)
  yield 'verdict', *(markup.badge(each.verdict) for each in both)
  yield 'findings', *map(_findings, both)
  if any(each.findings for each in both):
    yield 'their largest effect on the next qvel', *map(_effect, both)
  if time := aligned.alignment.step_time:
    seconds = time.before, time.after
    yield (
      f'ms for a step of {time.worlds} worlds',
      *(quantities.number(each, 1e3) for each in seconds),
    )


def _findings(result: results.Result) -> str:
  if result.reason and not result.findings:
    return result.reason
  listed = (
    f.field + ' (accepted)' * (f.accepted is not None) for f in result.findings
  )
  return ', '.join(dict.fromkeys(listed)) or 'none'


def _effect(result: results.Result) -> str:
  effects = [f.largest_effect for f in result.findings]
  known = [each for each in effects if each is not None]
  return f'{np.max(known):.2g}' if known else quantities.NONE


def _chart(
  before: results.Result, after: results.Result
) -> Iterator[charts.Chart]:
  traces = []
  names: dict[str, None] = {}
  for name, result, marker in (
    (
      'before',
      before,
      {'color': charts.RED, 'symbol': 'circle-open', 'size': 12},
    ),
    ('after', after, {'color': charts.BLUE, 'size': 8}),
  ):
    # one that follows a finding has no error of its own
    stages = [each for each in result.stages if each.status != 'follows']
    names |= dict.fromkeys(each.name for each in result.stages)
    errors = np.nan_to_num([each.error for each in stages], nan=charts.MOST)
    traces.append({
      'name': name,
      'x': charts.numbers(np.clip(errors, charts.LEAST, charts.MOST)),
      'y': [each.name for each in stages],
      'hovertext': [f'{s.name}: {s.error:.3g}, {s.status}' for s in stages],
      'hoverinfo': 'text+name',
      'mode': 'markers',
      'marker': marker,
    })  # fmt: skip
  if not names:
    return
  figure = charts.layout(
    charts.axis('largest error over tolerance', **charts.LOG),
    charts.axis(autorange='reversed', categoryarray=list(names), dtick=1),
    height=110 + 22 * len(names),
    shapes=[charts.rule('tolerance', charts.GREEN, x=1)],
  )
  yield charts.Chart(
    'Each stage, before and after',
    f'Errors are drawn between {charts.LEAST:g} and {charts.MOST:g}. A stage '
    'has no point where it was not judged, or follows from another finding.',
    {'data': traces, 'layout': figure},
  )
