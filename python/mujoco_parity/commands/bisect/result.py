"""What `bisect` finds, and its document."""

from collections.abc import Iterator, Mapping
import dataclasses
import enum
from typing import Any, NamedTuple

from mujoco_parity.core import results
from mujoco_parity.report import checks
from mujoco_parity.report import coverage
from mujoco_parity.report import words
from mujoco_parity.report.document import Block
from mujoco_parity.report.document import Document
from mujoco_parity.report.document import Items
from mujoco_parity.report.document import Section
from mujoco_parity.report.document import Status
from mujoco_parity.report.document import Table


class Checked(NamedTuple):
  """A check in one environment.

  Attributes:
    result: without its private fields.
    findings: the signature, in words, of each one that is not accepted.
    accepted: likewise of the others.
    versions: of that environment's packages.
  """

  result: results.Result
  findings: tuple[str, ...]
  accepted: tuple[str, ...]
  versions: Mapping[str, str]


class Side(enum.StrEnum):
  """What changed, so that a finding came or went."""

  BACKEND = 'backend'
  MUJOCO = 'mujoco'
  BOTH = 'both'
  STATES = 'states'  # neither: the finding is in states that one did not visit
  UNKNOWN = 'unknown'


class Shift(NamedTuple):
  """A finding that came or went."""

  finding: str
  came: bool
  side: Side
  evidence: str


@dataclasses.dataclass(frozen=True)
class Change:
  """Two releases with other findings, and no judged release between them."""

  old: str
  new: str
  verdict: str  # of the new one
  shifts: tuple[Shift, ...]
  skipped: tuple[str, ...]  # the releases between them

  def published(self) -> dict[str, Any]:
    return {
      'from': self.old,
      'to': self.new,
      'verdict': self.verdict,
      'findings': [each._asdict() for each in self.shifts],
      'skipped': self.skipped,
    }


@dataclasses.dataclass(frozen=True)
class Bisection:
  """One model over a backend's releases.

  Attributes:
    model: what reports call it.
    backend: its name.
    package: whose releases these are.
    versions: all that were asked for, the oldest first.
    judged: those that gave `match` or `differs`, in that order.
    skipped: why each one that was tried gave neither.
    changes: the oldest first.
  """

  model: str
  backend: str
  package: str
  versions: tuple[str, ...]
  judged: Mapping[str, Checked]
  skipped: Mapping[str, str]
  changes: tuple[Change, ...]

  @property
  def not_run(self) -> list[str]:
    return [v for v in self.versions if v not in {*self.judged, *self.skipped}]

  def newest(self) -> results.Result:
    """Returns the last judged result; only the last version's is a `match`."""
    if not self.judged:
      reason = f'no release of {self.package} could be judged'
      return results.Result(
        self.model, self.backend, results.INCONCLUSIVE, reason=reason
      )
    *_, last = self.judged
    result = self.judged[last].result
    if last != self.versions[-1]:
      reason = f'{self.versions[-1]} was skipped, so this is {last}'
      result = dataclasses.replace(result, reason=reason)
    return result.with_findings(result.findings)

  def published(self) -> results.Result:
    """Returns the result of the report."""
    changes: dict[str, list[Any]] = {'changes': [], 'finding_changes': []}
    for each in self.changes:
      same = self.judged[each.old].result.verdict == each.verdict
      changes['finding_changes' if same else 'changes'].append(each.published())
    judged = {
      release: {
        'verdict': each.result.verdict,
        'findings': each.findings,
        'versions': each.versions,
      }
      for release, each in self.judged.items()
    }
    extra = {
      'package': self.package,
      **changes,
      'judged': judged,
      'skipped': self.skipped,
      'not_run': self.not_run,
    }
    return dataclasses.replace(self.newest(), extra={'bisect': extra})


_QUESTION = 'Bisect: in which releases did the findings come and go?'
_SIDES = {
  Side.BACKEND: 'the backend changed',
  Side.MUJOCO: 'MuJoCo changed',
  Side.BOTH: 'both changed',
  Side.STATES: 'only the judged states changed',
  Side.UNKNOWN: 'which side changed cannot be told',
}
_MOST_FINDINGS = 3  # in a row of the table


def describe(found: Bisection) -> Document:
  """Returns the newest verdict, the changes, and the releases that ran."""
  result = found.newest()
  subject = f'{checks.subject(result)}, {found.package} {found.versions[-1]}'
  blocks = [*checks.reason(result), *_blocks(found)]
  return checks.headed(result, _QUESTION, blocks, subject=subject)


def _blocks(found: Bisection) -> Iterator[Block]:
  for change in found.changes:
    title = f'{change.old} to {change.new}: {change.verdict}'
    if change.skipped:
      title += f'; the change may be in {", ".join(change.skipped)}'
    yield Section(title, [*map(_shift, change.shifts)])
  if not found.changes and len(found.judged) > 1:
    yield 'There is no change: the judged releases have the same findings.'
  if found.judged:
    rows = [_row(*each) for each in found.judged.items()]
    yield Table(('release', 'MuJoCo', 'verdict', 'findings'), rows)
  for release, why in found.skipped.items():
    yield f'The search skipped {release}: {why}'
  if found.not_run:
    yield (
      f'These were not run: {", ".join(found.not_run)}. A finding that came '
      'and went among them is not seen; --every runs them.'
    )


def _shift(shift: Shift) -> Items:
  lead = f'{"came" if shift.came else "went"}: {shift.finding}'
  return Items(lead, [f'{_SIDES[shift.side]}: {shift.evidence}'])


def _row(release: str, checked: Checked) -> tuple[str, str, Status, str]:
  listed = [
    words.some(checked.findings, '; ', _MOST_FINDINGS),
    *coverage.reservations(checked.result),
  ]
  return (
    release,
    checked.versions['mujoco'],
    Status(checked.result.verdict),
    '; '.join(filter(None, listed)),
  )
