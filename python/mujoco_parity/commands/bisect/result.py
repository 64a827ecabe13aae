"""What `bisect` finds."""

from collections.abc import Mapping
import dataclasses
import enum
from typing import Any, NamedTuple

from mujoco_parity.core import results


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
