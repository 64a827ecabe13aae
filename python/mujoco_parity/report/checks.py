"""The document of a check, and the parts of it that other commands use."""

from collections.abc import Iterator, Sequence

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
WARNING = 'warning: '


def describe(found: Sequence[results.Result]) -> Document:
  """Returns the document of a check of any number of models and backends."""
  return document.combined([of(result) for result in found])


def of(result: results.Result) -> Document:
  """Returns the document of one model on one backend."""
  blocks = [*reason(result), *answer(result), *warnings(result)]
  blocks += evidence(result)
  headline = '; '.join([subject(result), *coverage.reservations(result)])
  return Document(
    result.verdict, headline, blocks, _QUESTION, cases(result), suite(result)
  )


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


def warnings(result: results.Result) -> Iterator[Block]:
  for note in result.notes:
    if note.startswith(WARNING):
      yield Labelled('warning', note.removeprefix(WARNING))


def notes(result: results.Result) -> Iterator[Block]:
  """Yields the notes that are not warnings, and how the two models differ."""
  for note in result.notes:
    if not note.startswith(WARNING):
      yield Labelled('note', note)
  if differences := result.model_differences:
    yield Brief(f'The models differ in {words.some(differences, "; ")}.')
    ways = f'The models differ in {words.count(len(differences), "way")}'
    yield Verbose([Items('The models differ in:', differences)], ways)


def answer(result: results.Result) -> Iterator[Block]:
  """Yields whether the engines agree, and how much any difference matters."""
  if not result.stages:
    return
  states = words.count(result.states, 'state')
  if result.worlds:
    states += f' of {words.count(result.worlds, "world")}'
  if result.verdict == results.MATCH:
    yield f'The backend agrees with MuJoCo in {states}.'
  elif result.verdict == results.DIFFERS:
    yield f'The backend differs from MuJoCo in some of {states}.'


def evidence(result: results.Result) -> Iterator[Block]:
  """Yields a check's findings, notes, replay, plots and coverage."""
  yield from findings.sections(result.findings)
  yield from notes(result)
  if result.verdict != results.DIFFERS:
    yield from map(Brief, coverage.gaps(result))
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
    if standing := [
      findings.section(finding)
      for finding in result.findings
      if finding.stage == stage and finding.accepted is None
    ]:
      text = '\n'.join(terminal.lines(standing, verbose=True))
      found.append(Case(stage, document.FAILED, text))
    elif word == coverage.OK:
      found.append(Case(stage))
    else:
      text = f'{word}: {text}' if text else word
      found.append(Case(stage, document.SKIPPED, text))
  if result.reason:
    found.append(Case('conclusive', document.ERROR, result.reason))
  return found
