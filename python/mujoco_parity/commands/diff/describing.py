"""The document of `diff`."""

import collections
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from mujoco_parity.commands.diff import closed_loop
from mujoco_parity.commands.diff import effects
from mujoco_parity.commands.diff import frames
from mujoco_parity.commands.diff import mismatches
from mujoco_parity.commands.diff import result
from mujoco_parity.commands.diff.differences import Difference
from mujoco_parity.commands.diff.mismatches import Mismatch
from mujoco_parity.commands.policy import episodes
from mujoco_parity.core import results
from mujoco_parity.core.states import States
from mujoco_parity.report import checks
from mujoco_parity.report import document
from mujoco_parity.report import words
from mujoco_parity.report.document import Block
from mujoco_parity.report.document import Brief
from mujoco_parity.report.document import Labelled
from mujoco_parity.report.document import Verbose
from mujoco_parity.report.html import charts

_QUESTION = 'What differs between training and deployment?'
_MOST_GROUPS, _MOST_LINES = 10, 16  # in the terminal, without --verbose
_MOST_CHARTS = 120
_FRAME_SECONDS = 0.4  # for which the page shows each state


def describe(found: result.Diff) -> document.Document:
  published = found.published()
  blocks = [
    *([words.sentence(found.reason)] if found.reason else []),
    *_answer(found, published),
    *checks.warnings(published),
    *_program(found),
    *_loss(found),
    *_models(found),
    *checks.notes(published),
    *_overlay(found),
  ]
  return document.Document(
    published.verdict,
    f'{found.deployed} against {found.trained}',
    blocks,
    _QUESTION,
    list(_cases(found, published)),
    caveats=found.caveats,
  )


def listed(entries: Mapping[str, Sequence[int]]) -> str:
  """Returns some entries of the observation, with their terms."""
  return ', '.join(f'{k} ({mismatches.spans(v)})' for k, v in entries.items())


def _cases(
  found: result.Diff, published: results.Result
) -> Iterator[document.Case]:
  for stage in mismatches.STAGES if found.program else [mismatches.MODEL]:
    lines = [
      f'{each.field} of {each.element}: {each.description}'
      for each in checks.standing(published)
      if each.stage == stage and isinstance(each, result.Finding)
    ]
    if lines:
      yield document.Case(stage, document.FAILED, '\n'.join(lines))
    elif found.reason and stage != mismatches.MODEL:
      yield document.Case(stage, document.ERROR, found.reason)
    else:
      yield document.Case(stage)


def _answer(found: result.Diff, published: results.Result) -> Iterator[Block]:
  program = found.program
  if published.verdict == results.MATCH:
    if program and program.calls:
      yield (
        f'In {words.count(program.calls, "call")} of the network, it reads '
        'what it would in training, at the same rate, and its actions have '
        'the same effect.'
      )
    elif not found.differences:
      yield 'The two models have the same physics.'
  if program and program.as_is and program.mended:
    yield (
      f"With the task's own commands, the script {program.as_is}. With what "
      f'follows mended, it {program.mended}.'
    )


def _program(found: result.Diff) -> Iterator[Block]:
  if (program := found.program) is None:
    return
  room, pasted = _MOST_CHARTS, set[str]()
  for each in program.mismatches:
    blocks: list[Block] = [words.sentence(each.text)]
    if score := program.alone.get(each):
      blocks.append(f'With all but this mended, the script {score}.')
    if program.confirmed.get(each):
      blocks.append('A run with it mended, through other states, confirms it.')
    elif each in program.confirmed:
      blocks.append(
        'A second run, through other states, did not show it again.'
      )
    if lines := [line for line in each.lines if line not in pasted]:
      pasted.update(lines)
      lead = 'Mend it with:'
      if each.observed:
        place = f' ({program.place})' if program.place else ''
        lead = f'Mend it where the term is built, or before the call{place}:'
      blocks.append(document.Paste(lead, lines))
    if shown := each.series[:room]:
      room -= len(shown)
      blocks.append(document.Grid([_chart(one, program) for one in shown]))
    yield document.Section(_title(each), blocks)
  if program.inputs:
    text = 'these are taken for commands or clocks, and are not compared: '
    text += listed(program.inputs)
    yield Labelled('note', text)


def _title(each: Mismatch) -> str:
  title = f'{each.stage}: {each.field}'
  if each.element != each.field:
    more = max(len(each.series), len(each.entries)) - 1
    title += f' of {each.element}' + (f' and {more} more' if more > 0 else '')
  if each.entries:
    noun = 'entries' if len(each.entries) > 1 else 'entry'
    title += f', {noun} {mismatches.spans(each.entries)}'
  return f'{title} ({each.relation})' if each.relation else title


def _chart(
  series: mismatches.Series, program: result.Program
) -> document.Chart:
  data = [
    {
      'type': 'scatter',
      'mode': 'lines',
      'name': name,
      'x': charts.numbers(program.times[: len(values)], 4),
      'y': charts.numbers(values),
      'line': {'color': colour, 'width': 1.5},
    }
    for name, values, colour in (
      ('training', series.trained, charts.BLUE),
      ('deployed', series.deployed, charts.RED),
    )
  ]
  shapes = []
  if program.untouched < len(series.trained):
    start = float(program.times[program.untouched])
    shapes.append(charts.rule('probed from here', charts.GREY, x=start))
  layout = charts.layout(
    charts.axis('seconds'), charts.axis(), 220, shapes=shapes
  )
  return document.Chart(series.label, '', {'data': data, 'layout': layout})


def _fared(means: Mapping[str, float]) -> str:
  return (
    f'{means[episodes.RETURN]:.3g}, with {means[episodes.TERMINATED]:.0%} of '
    'the episodes terminated'
  )


def _loss(found: result.Diff) -> Iterator[Block]:
  loss: closed_loop.Loss | None = found.loss
  if loss is None:
    return
  yield (
    f"In {loss.episodes} episodes of up to {loss.steps} steps, the policy's "
    f'return is {_fared(loss.trained)}, on the trained model. On the deployed '
    f'one it is {_fared(loss.deployed)}.'
  )
  if not loss.is_shown:
    low, high = loss.interval
    yield (
      f'That shows no loss: the change is between {low:.2g} and {high:.2g}. If '
      'the policy fails in your program, give that script as DEPLOYED.'
    )
    return
  if loss.culprits and loss.mended:
    how_much = 'accounts' if loss.is_explained else 'accounts in part'
    fewest = (
      '' if loss.is_fewest else ' (--time_limit ended the search for fewer)'
    )
    named = '; '.join(_heading(each) for each in _grouped(loss.culprits))
    yield (
      f'This {how_much} for the loss{fewest}: {named}. With it mended, the '
      f'return is {_fared(loss.mended)}.'
    )
    yield document.Paste(
      'After you load the deployed model:', found.paste(loss.culprits)
    )
  if not loss.is_explained:
    fixed = [each for each in found.differences if not each.mends]
    rest = words.some([_heading(each) for each in _grouped(fixed)], '; ')
    yield (
      'Mending all that a line can mend does not give the whole return back.'
      + (f' What is left is in the model file: {rest}.' if fixed else '')
    )


def _grouped(found: Sequence[Difference]) -> list[list[Difference]]:
  groups = collections.defaultdict(list)
  for each in found:
    groups[each.field, each.relation].append(each)
  return list(groups.values())


def _heading(group: Sequence[Difference]) -> str:
  first = group[0]
  elements = words.some([each.element for each in group], most=2)
  if first.field.startswith(('opt.', 'flag.')):
    return first.field
  if '_' not in first.field and first.relation:
    return f'{first.relation} {first.field} {elements}'
  return f'{first.field} of {elements}'


def _effect(found: result.Diff, each: Difference) -> str:
  effect = found.effects.get(each)
  return words.NONE if effect is None else f'{effect:.2g}'


def _paste(lead: str, lines: Sequence[str]) -> Iterator[Block]:
  if len(lines) > _MOST_LINES:
    yield Brief(f'--verbose prints the {len(lines)} lines that mend the model.')
    yield Verbose([document.Paste(lead, lines)], f'{len(lines)} lines to paste')
  elif lines:
    yield document.Paste(lead, lines)


def _models(found: result.Diff) -> Iterator[Block]:
  if found.models is None:
    return
  covered = [each for each in found.differences if found.is_covered(each)]
  standing = [each for each in found.differences if each not in covered]
  harmless = [each for each in standing if found.is_harmless(each)]
  groups = _grouped([each for each in standing if each not in harmless])
  if groups:
    yield (
      'The models differ in these ways. The effect is how far the velocities '
      f'move within {1000 * effects.SECONDS:g} ms, in m/s or rad/s.'
    )
    rows = [(_effect(found, g[0]), _heading(g), g[0].text) for g in groups]
    columns = 'effect', 'what', 'the first of them'
    yield Brief(document.Table(columns, rows[:_MOST_GROUPS]))
    if rest := [_heading(group) for group in groups[_MOST_GROUPS:]]:
      yield Brief(f'Also: {words.some(rest, "; ")}. --verbose lists all.')
  if harmless:
    named = words.some([_heading(each) for each in _grouped(harmless)], '; ')
    text = f'{named}. Each has an effect below {effects.HARMLESS:g}'
    yield Labelled('harmless', text)
  if covered:
    said = [
      f'{_heading(group)} (training draws {found.covered[group[0]]})'
      for group in _grouped(covered)
    ]
    yield Labelled('covered', words.some(said, '; '))
  if found.differences:
    every = [
      (_effect(found, each), each.field, each.element, each.text)
      for each in found.differences
    ]
    yield Verbose(
      [document.Table(('effect', 'field', 'element', 'values'), every)]
    )
  if not (found.loss and found.loss.culprits):
    mendable = [each for each in standing if each.mends]
    yield from _paste(
      "To give the deployed model training's values:", found.paste(mendable)
    )
  for side, kinds in found.models.unmatched().items():
    if kinds:
      counts = [f'{k} {words.some(v, most=2)}' for k, v in kinds.items()]
      lead = f'Only in the {side} model'
      yield Brief(f'{lead}: {"; ".join(counts)}.')
      items = [f'{kind}: {", ".join(names)}' for kind, names in kinds.items()]
      yield Verbose([document.Items(f'{lead}:', items)], lead)


def _overlay(found: result.Diff) -> Iterator[Block]:
  if found.models is None or not found.states:
    return
  models = found.models
  rest = frames.resting(models.trained)
  ours: dict[str, np.ndarray] = {
    name: np.concatenate([rest[name], found.states[name]])
    for name in ('qpos', 'mocap_pos', 'mocap_quat')
    if name in rest
  }
  ours['time'] = (
    _FRAME_SECONDS * np.arange(len(found.states['qpos']) + 1)[:, None]
  )
  theirs = models.carrier.reversed()(ours, frames.resting(models.deployed))
  tracks = [
    document.Track('trained', models.trained, States.of(ours)),
    document.Track('deployed', models.deployed, States.of(theirs)),
  ]
  caption = (
    'Both are in the same states, so whatever does not coincide differs.'
  )
  yield document.Motion('The two models', caption, tracks, overlaid=True)
