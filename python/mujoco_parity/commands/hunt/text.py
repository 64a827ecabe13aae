"""What a hunt prints, and its JUnit file."""

from collections.abc import Iterator
from xml.etree import ElementTree

from mujoco_parity import errors
from mujoco_parity.commands.hunt.result import Coverage
from mujoco_parity.commands.hunt.result import Hunt
from mujoco_parity.commands.hunt.state import Entry
from mujoco_parity.commands.hunt.state import State
from mujoco_parity.commands.hunt.state import Status
from mujoco_parity.report import junit as junit_lib

OUR_BUG = 'a bug in mujoco-parity'
EARLIER = 'listed by --known'

_MOST_REASONS = 5
_STATUSES = {
  Status.PENDING: 'its reduction is not finished; run the hunt again',
  Status.CONFIRMED: 'confirmed by its script',
  Status.NO_SCRIPT: 'reduced; this backend has no script to confirm it',
  Status.MERGED: 'the same as',
}


def _count(number: int, thing: str) -> str:
  return f'{number} {thing}{"s" * (number != 1)}'


def status(entry: Entry) -> str:
  word = _STATUSES.get(entry.status, entry.status.value)
  return f'{word}: {entry.note}' if entry.note else word


def so_far(state: State, seconds_left: float) -> str:
  coverage = Coverage.of(state)
  return (
    f'{_count(state.judged, "model")} judged, '
    f'{_count(len(state.new), "distinct finding")}, '
    f'{coverage.pairs / coverage.of_pairs:.0%} of the pairs of features; '
    f'{max(seconds_left, 0):.0f} s left'
  )


def _entry_lines(hunt: Hunt, entry: Entry) -> Iterator[str]:
  yield entry.title
  yield f'  in {_count(len(entry.models), "model")}; {status(entry)}'
  if path := hunt.file(entry):
    yield f'  {path.with_suffix(".md")}'
  else:
    yield f'  in {hunt.target.folder}: {hunt.target.command(entry.models[0])}'


def totals(hunt: Hunt) -> Iterator[str]:
  """Yields how many models and findings there are, and then the coverage."""
  state, coverage = hunt.state, Coverage.of(hunt.state)
  confirmed = sum(entry.status == Status.CONFIRMED for entry in state.new)
  yield (
    f'{_count(state.judged, "model")} judged in {state.seconds:.0f} s: '
    f'{_count(len(state.new), "distinct finding")}, {confirmed} confirmed'
  )
  if known := hunt.known:
    listed = ', '.join(f'{cause} ({count})' for cause, count in known.items())
    yield f'known differences, set aside: {listed}'
  yield (
    f'tried {coverage.features} of {coverage.of_features} features, and '
    f'{coverage.pairs} of {coverage.of_pairs} pairs of them'
  )
  if coverage.left_out:
    yield f'left out, as refused or unstable: {"; ".join(coverage.left_out)}'
  reasons = sorted(state.not_judged.items(), key=lambda item: -len(item[1]))
  for reason, numbers in reasons[:_MOST_REASONS]:
    yield f'{_count(len(numbers), "model")} not judged: {reason}'
  if rest := sum(len(numbers) for _, numbers in reasons[_MOST_REASONS:]):
    yield f'{_count(rest, "model")} not judged for other reasons'
  if hunt.interrupted:
    yield 'interrupted; the same command resumes the hunt'


def summary(hunt: Hunt) -> str:
  """Returns what the command prints."""
  result = hunt.published()
  head = f'{result.verdict}: the hunt in {result.model} on {result.backend}'
  lines = [result.reason] if result.reason else []
  for entry in hunt.state.new:
    lines += [*_entry_lines(hunt, entry), '']
  lines += totals(hunt)
  lines = [head, *(f'  {line}'.rstrip() for line in lines)]
  return '\n'.join(map(errors.printable, lines))


def bugs(hunt: Hunt) -> Iterator[str]:
  """Yields a report of each bug of ours that the hunt ran into."""
  for trace, numbers in hunt.state.bugs.items():
    yield from trace.splitlines()
    model = hunt.target.original(numbers[0])
    yield f'this is {OUR_BUG}; please report it, with {model}'


def junit(hunt: Hunt) -> str:
  """Returns a failing case for each distinct finding, and one for the hunt."""
  name = f'hunt on {hunt.target.backend}'
  suite = ElementTree.Element('testsuite', name=name)

  def case(title: str) -> ElementTree.Element:
    return ElementTree.SubElement(suite, 'testcase', name=title, classname=name)

  for entry in hunt.state.new:
    lines = [errors.printable(each) for each in _entry_lines(hunt, entry)]
    failure = ElementTree.SubElement(case(entry.key.name), 'failure')
    failure.set('message', lines[0])
    failure.text = '\n'.join(lines)
  whole = case('conclusive')
  if reason := OUR_BUG if hunt.state.bugs else hunt.published().reason:
    ElementTree.SubElement(whole, 'error', message=reason)
  ElementTree.SubElement(suite, 'system-out').text = summary(hunt)
  return junit_lib.document([suite])
