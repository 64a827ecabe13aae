"""The document of a check, and the parts of it that other commands use."""

from collections.abc import Callable, Iterable, Iterator, Sequence
import dataclasses
import math
from typing import Any

from mujoco_parity.core import fields
from mujoco_parity.core import results
from mujoco_parity.report import coverage
from mujoco_parity.report import document
from mujoco_parity.report import findings
from mujoco_parity.report import terminal
from mujoco_parity.report import words
from mujoco_parity.report.document import Block
from mujoco_parity.report.document import Brief
from mujoco_parity.report.document import Case
from mujoco_parity.report.document import Document
from mujoco_parity.report.document import Items
from mujoco_parity.report.document import Labelled
from mujoco_parity.report.document import Verbose

_QUESTION = 'Does the backend compute what MuJoCo does?'
# a note that starts with this stands under the verdict
WARNING = results.WARNING


def describe(
  found: Sequence[results.Result],
  advice: Callable[[results.Result], Iterable[Block]] = lambda _: (),
) -> Document:
  """Returns the document of a check of any number of models and backends.

  Args:
    found: a result for each model and backend.
    advice: gives what to run next. It is left out if there are many models.
  """
  if len(found) == 1:
    return of(found[0], advice(found[0]))
  models = list(dict.fromkeys(result.model for result in found))
  shared: list[str] = []
  if len(models) == 1:
    parts = [of(result, advice(result)) for result in found]
  else:
    # a note that several matches share is said once, under the table
    said = [n for r in found if r.verdict == results.MATCH for n in r.notes]
    shared = [note for note in dict.fromkeys(said) if said.count(note) > 1]
    parts = [_one_of_many(result, shared) for result in found]
  backends = list(dict.fromkeys(result.backend for result in found))
  cells = {
    (result.model, result.backend): document.Link(_summary(result), number)
    for number, result in enumerate(found)
  }
  rows = [[m, *(cells.get((m, b), '') for b in backends)] for m in models]
  blocks: list[Block] = [
    document.Table(['model', *backends], rows),
    *map(labelled, shared),
  ]
  return dataclasses.replace(document.combined(parts), blocks=blocks)


def _one_of_many(result: results.Result, shared: Sequence[str]) -> Document:
  plain = result.verdict == results.MATCH and {*result.notes} <= {*shared}
  return dataclasses.replace(of(result), minor=plain)


def _summary(result: results.Result) -> str:
  stages = dict.fromkeys(f.stage for f in standing(result))
  listed = ', '.join(stages) or '; '.join(coverage.reservations(result))
  return f'{result.verdict} ({listed})' if listed else result.verdict


def of(result: results.Result, advice: Iterable[Block] = ()) -> Document:
  """Returns the document of one model on one backend."""
  blocks = [*reason(result), *answer(result), *warnings(result)]
  return headed(result, _QUESTION, [*blocks, *evidence(result, advice)])


def headed(
  result: results.Result, question: str, blocks: Iterable[Block], **more: Any
) -> Document:
  """Returns a document with a result's first line and cases, unless given."""
  usual = Document(
    result.verdict,
    subject(result),
    list(blocks),
    question,
    cases(result),
    suite(result),
    caveats=list(coverage.reservations(result)),
  )
  return dataclasses.replace(usual, **more)


def headline(result: results.Result) -> str:
  """Returns the first line of a result's text, which needs no cause."""
  caveats = list(coverage.reservations(result))
  return terminal.headline(
    Document(result.verdict, subject(result), [], caveats=caveats)
  )


def standing(result: results.Result) -> list[results.Finding]:
  """Returns the findings that are not accepted."""
  return [finding for finding in result.findings if finding.accepted is None]


def subject(result: results.Result) -> str:
  """Returns what follows the verdict in the first line."""
  device = f' ({result.device})' if result.device else ''
  return f'{result.model} on {result.backend}{device}'


def suite(result: results.Result) -> str:
  return f'{result.model} on {result.backend}'


def reason(result: results.Result) -> Iterator[Block]:
  """Yields why a result is inconclusive, if it is."""
  if result.reason:
    yield result.reason
  yield from findings.cause(result.cause)


def labelled(note: str) -> Labelled:
  """Returns one of a result's notes, as a note or as a warning."""
  label = 'warning' if note.startswith(WARNING) else 'note'
  return Labelled(label, note.removeprefix(WARNING))


def warnings(result: results.Result) -> Iterator[Block]:
  return (labelled(note) for note in result.notes if note.startswith(WARNING))


def notes(result: results.Result) -> Iterator[Block]:
  """Yields the notes that are not warnings, and how the two models differ."""
  yield from (labelled(n) for n in result.notes if not n.startswith(WARNING))
  if differences := result.model_differences:
    yield Brief(f'The models differ in {words.some(differences, "; ")}.')
    ways = f'The models differ in {words.count(len(differences), "way")}'
    yield Verbose([Items('The models differ in:', differences)], ways)


def answer(result: results.Result) -> Iterator[Block]:
  """Yields whether the engines agree, and how much any difference matters."""
  if not result.stages:
    return
  if result.verdict == results.MATCH:
    yield _agreement(result)
  elif result.verdict == results.DIFFERS:
    yield _disagreement(result)
  yield from _effect(standing(result) or result.findings)
  if result.rollout and result.verdict != results.INCONCLUSIVE:
    yield _drift(result.rollout)


def _states(result: results.Result) -> str:
  states = words.count(result.states, 'state')
  if result.worlds:
    return f'{states} from {words.count(result.worlds, "world")}'
  return states


def _allowed(result: results.Result) -> str:
  return (
    'the fixed tolerances'
    if result.tolerance == 'table'
    else 'float32 rounding'
  )


def _agreement(result: results.Result) -> str:
  text = f'In {_states(result)}, the backend agrees with CPU MuJoCo to within '
  text += _allowed(result)
  if result.findings:
    count = words.count(len(result.findings), 'accepted difference')
    text += f', apart from {count}'
  if result.coverage.undecided or result.coverage.stages_not_judged:
    text += ', as far as the check could tell'
  return f'{text}.'


def _disagreement(result: results.Result) -> str:
  if states := findings.states(standing(result)):
    where = f'in {len(states):,} of {_states(result)}'
  else:
    stages = dict.fromkeys(finding.stage for finding in standing(result))
    where = f'in {", ".join(stages)}'
  return (
    f'The backend differs from CPU MuJoCo {where}, by more than '
    f'{_allowed(result)} can explain.'
  )


def _effect(found: Sequence[results.Finding]) -> Iterator[str]:
  """Yields what the largest of some findings does to the next velocities."""
  effects = {f.largest_effect: f for f in found if f.largest_effect is not None}
  if any(not math.isfinite(each) for each in effects):
    yield 'After one step from the same state, qvel is not finite.'
  elif effects:
    text = (
      'After one step from the same state, the velocities (qvel) differ by up '
      f'to {findings.largest_effect(effects[max(effects)])}'
    )
    if (states := effects[max(effects)].where.samples) is not None:
      text += f'; qvel itself reaches {abs(states["qvel"][0]).max():.2g}'
      text += ' in that state'
    yield f'{text}.'
  elif {finding.stage for finding in found} == {'sensors'}:
    yield 'Only sensors differ, which matters if your policy observes them.'


def _drift(rollout: results.Rollout) -> str:
  """Says for how long the engines stay together, and rounding alone would."""
  steps = words.count(rollout.reference_horizon, 'step')
  close = f'within {rollout.threshold:g} m or rad'
  text = f'In a rollout of {steps}, the positions (qpos) stay {close}'
  if coverage.parting_step(rollout) is None:
    return f'{text}.'
  text += f' for only {words.count(rollout.backend_horizon, "step")}'
  if rollout.outcome == 'chaos':
    return (
      f'{text}. That is chaos: float32 rounding alone parts them after '
      f'{rollout.shadow_horizon}.'
    )
  if rollout.shadow_horizon >= rollout.reference_horizon:
    return f'{text}; with rounding alone they would stay that close throughout.'
  return f'{text}; with rounding alone it would be {rollout.shadow_horizon}.'


def evidence(
  result: results.Result, advice: Iterable[Block] = ()
) -> Iterator[Block]:
  """Yields a check's findings, notes, any advice, replay and coverage."""
  yield from findings.sections(result.findings)
  yield from notes(result)
  if result.verdict != results.DIFFERS:
    yield from map(Brief, coverage.gaps(result))
  else:
    yield from map(Brief, coverage.doubts(result))
  yield from advice
  yield document.Replay(result)
  if result.stages:
    yield Verbose([coverage.section(result)])


def cases(result: results.Result) -> list[Case]:
  """Returns a case for each stage, and one if the result is inconclusive."""
  rows = {
    name: (word, text) for name, word, text in coverage.stage_rows(result)
  }
  listed = {*rows, *result.coverage.stages_not_judged}
  listed |= {finding.stage for finding in result.findings}
  found = []
  for stage in filter(listed.__contains__, fields.STAGES + fields.ALSO):
    word, text = rows.get(stage, ('not judged', ''))
    if failed := [
      findings.section(finding)
      for finding in standing(result)
      if finding.stage == stage
    ]:
      text = '\n'.join(terminal.lines(failed, verbose=True))
      found.append(Case(stage, document.FAILED, text))
    elif word == coverage.OK:
      found.append(Case(stage))
    else:
      text = f'{word}: {text}' if text else word
      found.append(Case(stage, document.SKIPPED, text))
  if result.reason:
    found.append(Case('conclusive', document.ERROR, result.reason))
  return found
