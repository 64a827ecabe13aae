"""What `faults` finds, and its document."""

from collections.abc import Iterator, Sequence
import dataclasses
from typing import NamedTuple, Self

from mujoco_parity.core import results
from mujoco_parity.engines import installs
from mujoco_parity.explain.faults.entries import Fault
from mujoco_parity.report import document
from mujoco_parity.report import words
from mujoco_parity.report.document import Block
from mujoco_parity.report.document import Case
from mujoco_parity.report.document import Document
from mujoco_parity.report.document import Labelled
from mujoco_parity.report.document import Section
from mujoco_parity.report.document import Table

# what became of a fault, beside the last release before this one that we know
NEW, MENDED, LIVE, ABSENT = 'new', 'mended', 'live', 'absent'
SKIPPED, FAILED = 'skipped', 'failed'

_ORDER = (FAILED, NEW, MENDED, LIVE, ABSENT, SKIPPED)
_WRONG = {results.REFERENCE: 'MuJoCo', results.NEITHER: 'neither'}
_QUESTION = 'Faults: which of the known faults does this release have?'
_MOST_NUMBERS = 12


class Seen(NamedTuple):
  """What a script did.

  Attributes:
    shows: whether it showed its fault; None if it could not tell.
    said: the exception, or why it was not run.
    reference: MuJoCo's numbers.
    value: the backend's.
    failed: whether it should have been able to tell.
  """

  shows: bool | None
  said: str | None
  reference: Sequence[float] = ()
  value: Sequence[float] = ()
  failed: bool = False


@dataclasses.dataclass(frozen=True)
class Run:
  """One fault on the installed release.

  Attributes:
    id: the fault's.
    status: one of the six words above.
    since: the earlier release that the status compares with, if we know one.
    unexpected: whether it shows, though by our records this release lacks it.
    counts: whether an engine is wrong, and upstream does not say so.
    said: as in Seen.
    reference: as in Seen.
    value: as in Seen.
  """

  id: str
  status: str
  since: str | None
  unexpected: bool
  counts: bool
  said: str | None
  reference: Sequence[float]
  value: Sequence[float]
  fault: Fault = dataclasses.field(repr=False)

  @classmethod
  def of(cls, fault: Fault, seen: Seen, release: installs.Version) -> Self:
    known = fault.releases
    since = max((each for each in known if each < release), default=None)
    # of a release that was not run, we expect what the one before it did
    expected = known.get(release, known.get(since or (), True))
    if seen.shows is None:
      status = FAILED if seen.failed else SKIPPED
    elif seen.shows:
      status = NEW if not expected or (since and not known[since]) else LIVE
    else:
      status = MENDED if since and known[since] else ABSENT
    return cls(
      fault.id,
      status,
      installs.text(since) if since else None,
      bool(seen.shows and not expected),
      fault.counts,
      seen.said,
      seen.reference,
      seen.value,
      fault,
    )

  @property
  def shows(self) -> bool:
    return self.status in (NEW, LIVE)


@dataclasses.dataclass(frozen=True)
class Engine:
  """The faults of one engine."""

  title: str
  backend: str
  release: installs.Version
  device: str
  runs: tuple[Run, ...]

  @property
  def reason(self) -> str | None:
    failed = [each.id for each in self.runs if each.status == FAILED]
    return f'no answer from {words.some(failed)}' if failed else None

  @property
  def verdict(self) -> str:
    if any(each.unexpected for each in self.runs):
      return results.DIFFERS
    return results.INCONCLUSIVE if self.reason else results.MATCH

  def published(self, notes: Sequence[str]) -> results.Result:
    """Returns the result of the report."""
    return results.Result(
      'known faults',
      self.backend,
      self.verdict,
      reason=self.reason,
      device=self.device,
      notes=tuple(notes),
      extra={'release': installs.text(self.release), 'faults': self.runs},
    )


def who_is_wrong(fault: Fault) -> str:
  return _WRONG.get(fault.wrong, fault.engine.title)


def describe(
  engines: Sequence[Engine], notes: Sequence[str], in_full: bool
) -> Document:
  """Returns a table for each engine; `in_full` adds each fault's entry."""
  return document.combined([_engine(e, notes, in_full) for e in engines])


def _engine(engine: Engine, notes: Sequence[str], in_full: bool) -> Document:
  runs = sorted(engine.runs, key=lambda each: _ORDER.index(each.status))
  faults = [each for each in runs if each.counts]
  apart = [each for each in runs if not each.counts]
  blocks: list[Block] = []
  if faults:
    blocks += [_summary(faults), _table(faults)]
  if apart:
    lead = 'These are documented, or neither engine is wrong in them:'
    blocks += [lead, _table(apart)]
  blocks += (
    Labelled('error', f'{each.id}: {each.said}')
    for each in runs
    if each.status == FAILED
  )
  blocks += (
    Labelled('warning', f'{each.id} shows, and we expected it not to.')
    for each in runs
    if each.unexpected
  )
  details = [_entry(each) for each in runs]
  blocks += details if in_full else [document.Verbose(details)]
  blocks += (Labelled('note', each) for each in notes)
  shown = sum(each.shows for each in faults)
  return Document(
    engine.verdict,
    f'the known faults of {engine.title} {installs.text(engine.release)} on '
    f'{engine.device}; {shown} of {len(faults)} show',
    blocks,
    _QUESTION,
    [_case(each) for each in runs],
    suite=f'known faults of {engine.title}',
    word='as recorded' if engine.verdict == results.MATCH else '',
  )


def _summary(runs: Sequence[Run]) -> str:
  new, mended = ([e.id for e in runs if e.status == s] for s in (NEW, MENDED))
  return (
    f'Mended: {words.some(mended) or "none"}. New: {words.some(new) or "none"}.'
  )


def _table(runs: Sequence[Run]) -> Table:
  def status(run: Run) -> str:
    changed = run.status in (NEW, MENDED) and run.since
    return f'{run.status} since {run.since}' if changed else run.status

  rows = [(each.id, status(each), each.fault.symptom) for each in runs]
  return Table(('id', 'here', 'symptom'), rows)


def _entry(run: Run) -> Section:
  fault = run.fault

  def blocks() -> Iterator[Block]:
    yield f'{fault.symptom} {fault.mechanism}'
    yield Labelled('wrong', f'{who_is_wrong(fault)}; see {fault.source}')
    yield Labelled(
      'here',
      run.said
      or f'{fault.script.read}: {fault.labels[0]} {_numbers(run.reference)}, '
      f'{fault.labels[1]} {_numbers(run.value)}',
    )
    yield Labelled('remedy', fault.remedy)
    if fault.documented:
      yield Labelled('documented', fault.documented)
    yield from (Labelled('upstream', each) for each in fault.upstream)

  return Section(f'{fault.id}: {run.status}', list(blocks()))


def _numbers(values: Sequence[float]) -> str:
  texts = [f'{each + 0.0:.5g}' for each in values]
  return f'[{words.some(texts, most=_MOST_NUMBERS)}]'


def _case(run: Run) -> Case:
  if run.unexpected:
    return Case(run.id, document.FAILED, run.fault.symptom)
  outcomes = {FAILED: document.ERROR, SKIPPED: document.SKIPPED}
  if run.status in outcomes:
    return Case(run.id, outcomes[run.status], run.said or '')
  return Case(run.id)
