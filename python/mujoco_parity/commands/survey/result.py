"""The table of a survey, from the reports in its folder."""

import collections
from collections.abc import Iterator, Mapping, Sequence
import dataclasses
from typing import Any, Self

from mujoco_parity.commands.check import isolation
from mujoco_parity.commands.survey import rows
from mujoco_parity.core import results
from mujoco_parity.report import document
from mujoco_parity.report import envelope
from mujoco_parity.report import findings
from mujoco_parity.report import words
from mujoco_parity.report.document import Block
from mujoco_parity.report.document import Document
from mujoco_parity.report.document import Labelled

_QUESTION = 'On which tasks do the engines differ, why, and who is wrong?'
_COLUMNS = (
  'task',
  'verdict',
  'largest cause',
  'in states',
  'who is wrong',
  'from converged',
  'setting that helps',
)
_KEPT = 'model', 'backend', 'verdict', 'reason', 'device', 'notes'
_COMMON = 0.01  # of the states; a difference in more deserves an explanation


@dataclasses.dataclass(frozen=True)
class Entry:
  """One task's stored report, which another environment may have written."""

  model: str
  backend: str
  verdict: str
  reason: str | None
  device: str | None
  notes: Sequence[str]
  failure: str | None  # an isolation.Failure
  row: rows.Row
  flags: str  # those of the check that are not at their defaults
  versions: Mapping[str, str]
  findings: Sequence[Mapping[str, Any]]  # as they are stored

  @classmethod
  def of(cls, report: Mapping[str, Any]) -> Self:
    if report['schema'] != envelope.SCHEMA:
      raise ValueError(f'its schema is {report["schema"]}')
    (result,) = report['results']
    row = dict(result['extra'].get(rows.KEY, {}))
    row['differences'] = tuple(
      rows.Difference(**each) for each in row.get('differences', ())
    )
    return cls(
      **{name: result[name] for name in _KEPT},
      failure=result['extra'].get('error'),
      row=rows.Row(**row),
      flags=result['extra'][rows.FLAGS],
      versions=report['versions'],
      findings=result['findings'],
    )

  def stands_for(self, flags: str, versions: Mapping[str, str]) -> bool:
    """Whether a run with these would end in the same way."""
    finished = self.failure in (None, isolation.Failure.BAD_INPUT)
    return finished and (self.flags, self.versions) == (flags, versions)

  def published(self) -> results.Result:
    extra = {
      rows.KEY: self.row,
      rows.FLAGS: self.flags,
      'versions': self.versions,
    }
    return results.Result(
      self.model,
      self.backend,
      self.verdict,
      reason=self.reason,
      device=self.device,
      notes=tuple(self.notes),
      extra=extra | ({'error': self.failure} if self.failure else {}),
    )


def describe(entries: Sequence[Entry]) -> Document:
  verdicts = collections.Counter(each.verdict for each in entries)
  counted = ', '.join(f'{n} {verdict}' for verdict, n in verdicts.most_common())
  table = document.Table(
    _COLUMNS, [_cells(number, each) for number, each in enumerate(entries)]
  )
  return Document(
    document.worst(verdicts),
    f'{words.count(len(entries), "task")}: {counted}',
    [table, *_open_questions(entries), *_engines(entries)],
    _QUESTION,
    suite='survey',
    parts=[_part(each) for each in entries],
  )


def _percent(share: float | None) -> str:
  return words.NONE if share is None else f'{words.number(share, 100)}%'


def _distance(share: float | None) -> str:
  return '<0.01%' if share is not None and share < 1e-4 else _percent(share)


def _cause(difference: rows.Difference) -> str:
  return difference.cause or f'unknown, in {difference.finding}'


def _setting(differences: Sequence[rows.Difference]) -> str:
  """Returns the overrides of the largest difference that has any."""
  for each in differences:
    if text := ' '.join(each.overrides):
      return text if each is differences[0] else f'{text}, for {each.cause}'
  return 'none found'


def _unanswered(entry: Entry) -> Iterator[str]:
  for each in entry.findings:
    cause, share, wrong = each['cause'], each['share'], each['wrong']
    if (share or 0) > _COMMON and not (cause and wrong):
      yield (
        f'{entry.model}: {each["field"]} of {each["element"]}, in '
        f'{_percent(share)} of the states; '
        f'{cause["id"] if cause else "no known cause"}; '
        f'{findings.RULINGS[wrong]}'
      )


def _cells(number: int, entry: Entry) -> list[Any]:
  cause = share = wrong = setting = words.NONE
  if differences := entry.row.differences:
    largest = differences[0]
    cause = _cause(largest)
    share = 'a rollout' if largest.share is None else _percent(largest.share)
    wrong = findings.RULINGS[largest.wrong]
    setting = _setting(differences)
  return [
    document.Link(entry.model, number),
    document.Status(entry.verdict),
    cause,
    share,
    wrong,
    _distance(entry.row.unconverged),
    setting,
  ]


def _open_questions(entries: Sequence[Entry]) -> Iterator[Block]:
  """Yields the tasks with no verdict, and common findings with no answer."""
  if reasons := [
    f'{each.model}: {str(each.reason).removeprefix(f"{each.model} ")}'
    for each in entries
    if each.verdict == results.INCONCLUSIVE
  ]:
    yield document.Items('These have no verdict:', reasons)
  if unanswered := [text for each in entries for text in _unanswered(each)]:
    lead = (
      f'These are in more than {_COMMON:.0%} of the states, and lack a cause '
      "or the arbiter's answer:"
    )
    yield document.Items(lead, unanswered)


def _ran_on(entry: Entry) -> str:
  release = entry.versions['mujoco']
  text = f'{entry.backend} ({entry.device}) beside MuJoCo {release}'
  return f'{text}, with {entry.flags}' if entry.flags else text


def _engines(entries: Sequence[Entry]) -> Iterator[Block]:
  ran = collections.Counter(_ran_on(each) for each in entries if each.device)
  for text, count in ran.items():
    yield Labelled('note', f'{words.count(count, "task")} ran on {text}')
  yield Labelled(
    'note',
    '"from converged" is how far MuJoCo\'s qacc is from the optimum under the '
    "task's own solver settings, as a share of that optimum",
  )


def _part(entry: Entry) -> Document:
  blocks: list[Block] = [words.sentence(entry.reason)] if entry.reason else []
  for each in entry.row.differences:
    said: list[Block] = [Labelled('arbiter', findings.RULINGS[each.wrong])]
    if each.remedy:
      said.append(Labelled('remedy', each.remedy))
    title = f'{each.cause}, in {each.finding}' if each.cause else _cause(each)
    if each.share is not None:
      title += f', in {_percent(each.share)} of the states'
    blocks.append(document.Section(title, said))
  blocks += [Labelled('note', note) for note in entry.notes]
  return Document(
    entry.verdict,
    f'{entry.model} on {_ran_on(entry)}' if entry.device else entry.model,
    blocks,
    _QUESTION,
    suite=entry.model,
    minor=True,
  )
