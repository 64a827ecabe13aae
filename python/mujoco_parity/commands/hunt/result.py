"""What `hunt` finds, and its document."""

from collections.abc import Iterator
import dataclasses
import pathlib
from typing import Any

from mujoco_parity.commands.hunt import coverage as coverage_lib
from mujoco_parity.commands.hunt import steering
from mujoco_parity.commands.hunt import tasks
from mujoco_parity.commands.hunt.coverage import Coverage
from mujoco_parity.commands.hunt.state import Entry
from mujoco_parity.commands.hunt.state import State
from mujoco_parity.commands.hunt.state import Status
from mujoco_parity.commands.reduce import result as reduce_result
from mujoco_parity.core import results
from mujoco_parity.report import checks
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
from mujoco_parity.report.document import Paste
from mujoco_parity.report.document import Section
from mujoco_parity.report.document import Verbose

OUR_BUG = 'a bug in mujoco-parity'
EARLIER = 'listed by --known'

_MOST_REASONS = 5
_STATUSES = {
  Status.PENDING: 'not yet told from the faults; run the hunt again',
  Status.CONFIRMED: 'confirmed by its script',
  Status.NO_SCRIPT: 'reduced; this backend has no script to confirm it',
}
_QUESTION = 'Hunt: which faults does the backend have?'
_MOST_LISTED = 8  # findings in a default report


@dataclasses.dataclass(frozen=True)
class Hunt:
  """All runs in one folder, together."""

  target: tasks.Target
  state: State
  interrupted: bool = False

  def file(self, entry: Entry) -> pathlib.Path | None:
    """Returns a finding's reduced model, if one was written."""
    path = self.target.folder / f'{entry.name}.xml'
    return path if path.exists() else None

  @property
  def known(self) -> dict[str, int]:
    """How many findings were set aside, by their cause."""
    counts = dict(self.state.known)
    for entry in self.state.entries:
      if entry.status == Status.KNOWN:
        counts[entry.note] = counts.get(entry.note, 0) + len(entry.models)
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))

  @property
  def listed(self) -> list[Entry]:
    """The faults, and then the findings that are pending."""
    return sorted(self.state.new, key=lambda e: e.status == Status.PENDING)

  def robots(self, entry: Entry) -> list[str]:
    """Returns the real robots from which models with a finding were made."""
    names = self.state.robots
    found = {steering.robot_of(each, len(names)) for each in entry.models}
    return [name for index, name in enumerate(names) if index in found]

  def _described(self, entry: Entry) -> dict[str, Any]:
    path = self.file(entry)
    return {
      'name': entry.name,
      'title': entry.key.title,
      'status': entry.status.value,
      'note': entry.note or None,
      'models': entry.models,
      'robots': self.robots(entry),
      'symptoms': entry.symptoms,
      'culprit': entry.culprit,
      'file': path and str(path),
      'command': self.target.command(entry.models[0]),
    }

  def published(self) -> results.Result:
    """Returns the result of the report, with a finding for each fault."""
    state = self.state
    described = [self._described(entry) for entry in self.listed]
    figures = {
      'models': state.judged,
      'files': [each['file'] for each in described if each['file']],
      'findings': described,
      'known': self.known,
      'not_judged': state.not_judged,
      'coverage': Coverage.of(state),
      'curve': [each._asdict() for each in coverage_lib.curve(state)],
      'robots': state.robots,
      'seconds': state.seconds,
      'seed': state.settings['--seed'],
      'shard': state.settings['--shard'],
    }
    reason = None
    if not state.judged:
      reason = 'no model was judged'
      if not state.done:
        reason += '; compiling may need a larger --budget'
    result = results.Result(
      str(self.target.folder),
      self.target.backend,
      results.INCONCLUSIVE,
      reason=reason,
      extra={'hunt': figures},
    )
    return result.with_findings(tuple(e.as_finding() for e in self.listed))


def status(entry: Entry) -> str:
  word = _STATUSES.get(entry.status, entry.status.value)
  return f'{word}: {entry.note}' if entry.note else word


def so_far(state: State, seconds_left: float) -> str:
  coverage = Coverage.of(state)
  return (
    f'{words.count(state.judged, "model")} judged, '
    f'{words.count(len(state.faults), "fault")}, '
    f'{coverage.pairs / coverage.of_pairs:.0%} of the pairs of features; '
    f'{max(seconds_left, 0):.0f} s left'
  )


def bugs(hunt: Hunt) -> Iterator[str]:
  """Yields a report of each bug of ours that the hunt ran into."""
  for trace, numbers in hunt.state.bugs.items():
    yield from trace.splitlines()
    model = hunt.target.original(numbers[0])
    yield f'this is {OUR_BUG}; please report it, with {model}'


def describe(hunt: Hunt) -> Document:
  """Returns an index of the findings, with a part for each."""
  result, entries = hunt.published(), hunt.listed
  items = [_item(hunt, entry) for entry in entries]
  cases = [
    Case(entry.name, document.FAILED, '\n'.join(terminal.lines([item])))
    for entry, item in zip(entries, items, strict=True)
  ]
  reason = OUR_BUG if hunt.state.bugs else result.reason
  outcome = document.ERROR if reason else document.PASSED
  cases.append(Case('conclusive', outcome, reason or ''))
  rows = [
    (
      document.Link(each.key.title, number),
      str(len(each.models)),
      findings.RULINGS[each.finding.get('wrong')],
      each.status.value,
    )
    for number, each in enumerate(entries)
  ]
  blocks: list[Block] = [*checks.reason(result), _tally(hunt.state)]
  if entries:
    blocks.append(
      Verbose(
        [document.Table(('finding', 'models', 'arbiter', 'status'), rows)]
      )
    )
  blocks += map(Brief, items[:_MOST_LISTED])
  if more := len(items[_MOST_LISTED:]):
    blocks.append(
      Brief(f'--verbose lists {words.count(more, "more finding")}.')
    )
  return Document(
    result.verdict,
    f'the hunt in {result.model} on {result.backend}',
    [*blocks, *_coverage(hunt), *_curve(hunt.state)],
    _QUESTION,
    cases,
    f'hunt on {result.backend}',
    [_part(hunt, entry) for entry in entries],
  )


def _tally(state: State) -> str:
  confirmed = sum(entry.status == Status.CONFIRMED for entry in state.new)
  text = (
    f'The hunt judged {words.count(state.judged, "model")} in '
    f'{state.seconds:.0f} s, and has '
    f'{words.count(len(state.faults), "fault")}, {confirmed} confirmed'
  )
  if pending := len(state.new) - len(state.faults):
    text += f', and {words.count(pending, "finding")} still to look into'
  return f'{text}.'


def _item(hunt: Hunt, entry: Entry) -> Items:
  where = f'in {hunt.target.folder}: {hunt.target.command(entry.models[0])}'
  if path := hunt.file(entry):
    where = str(path.with_suffix('.md'))
  lines = [f'{_extent(hunt, entry)}; {status(entry)}']
  if entry.finding.get('wrong_evidence'):
    lines.append(f'arbiter: {findings.RULINGS[entry.finding["wrong"]]}')
  if entry.culprit and entry.culprit.written_by:
    lines.append(f'last written by {entry.culprit.written_by}')
  return Items(entry.key.title, [*lines, where])


def _extent(hunt: Hunt, entry: Entry) -> str:
  text = f'in {words.count(len(entry.models), "model")}'
  if robots := hunt.robots(entry):
    text += f' (some made from {words.some(robots)})'
  if len(entry.symptoms) > 1:
    text += f', as {len(entry.symptoms)} symptoms'
  return text


def _coverage(hunt: Hunt) -> Iterator[Block]:
  state, coverage = hunt.state, Coverage.of(hunt.state)
  if known := hunt.known:
    listed = ', '.join(f'{cause} ({count})' for cause, count in known.items())
    yield f'These findings were set aside: {listed}.'
  yield (
    f'It tried {coverage.features} of {coverage.of_features} features, and '
    f'{coverage.pairs} of {coverage.of_pairs} pairs of them.'
  )
  if coverage.of_kernels:
    yield (
      f"It launched {coverage.kernels} of the backend's {coverage.of_kernels} "
      f'kernels, in {coverage.specializations} specializations.'
    )
    rows = [(f, str(n), str(total)) for f, (n, total) in coverage.files.items()]
    table = document.Table(('file', 'kernels launched', 'of'), rows)
    yield Verbose([table], 'Kernels')
  if coverage.left_out:
    yield f'Left out, as refused or unstable: {"; ".join(coverage.left_out)}.'
  reasons = sorted(state.not_judged.items(), key=lambda item: -len(item[1]))
  for reason, numbers in reasons[:_MOST_REASONS]:
    yield f'It could not judge {words.count(len(numbers), "model")}: {reason}'
  if rest := sum(len(numbers) for _, numbers in reasons[_MOST_REASONS:]):
    yield f'It could not judge {words.count(rest, "model")} for other reasons.'
  if hunt.interrupted:
    yield 'The hunt was interrupted; the same command resumes it.'


def _curve(state: State) -> Iterator[Block]:
  """Yields whether the hunt is still finding new faults and new code."""
  *_, last = points = coverage_lib.curve(state)
  latest = [
    f'{next(p.models for p in points if getattr(p, column) == total)} to {aim}'
    for aim, column in (
      ('find these faults', 'faults'),
      ('reach these kernels', 'kernels'),
    )
    if (total := getattr(last, column))
  ]
  if latest:
    models = words.count(last.models, 'model')
    yield f'Of {models}, it took {", and ".join(latest)}.'
    columns = 'models', 'faults', 'known differences', 'kernels'
    rows = [[*map(str, each)] for each in points]
    yield Verbose([document.Table(columns, rows)], 'New faults against models')


def _part(hunt: Hunt, entry: Entry) -> Document:
  finding = entry.as_finding()
  blocks: list[Block] = [
    Section(findings.name(finding), list(findings.cause(finding.cause)))
    if entry.is_incident
    else findings.section(finding),
    *reduce_result.pointers(entry.culprit),
    Labelled('symptoms', '; '.join(entry.symptoms)),
    Labelled('status', status(entry)),
  ]
  if path := hunt.file(entry):
    lead = f'The bug report is {path.with_suffix(".md")}. This is {path.name}:'
    blocks.append(Paste(lead, path.read_text('utf-8').splitlines()))
  lead = f'To see it in the first model, run this in {hunt.target.folder}:'
  blocks.append(Paste(lead, [hunt.target.command(entry.models[0])]))
  return Document(results.DIFFERS, entry.key.title, blocks, minor=True)
