"""What `determinism` finds, and its document."""

from collections.abc import Iterator, Sequence
import dataclasses

from mujoco_parity.commands import timing
from mujoco_parity.core import results
from mujoco_parity.core.states import States
from mujoco_parity.engines import backend
from mujoco_parity.engines.native import installed
from mujoco_parity.report import checks
from mujoco_parity.report import document
from mujoco_parity.report import findings
from mujoco_parity.report import terminal
from mujoco_parity.report import words
from mujoco_parity.report.document import Block
from mujoco_parity.report.document import Case
from mujoco_parity.report.document import Document
from mujoco_parity.report.document import Labelled
from mujoco_parity.report.document import Section
from mujoco_parity.report.document import Table

RUNS = ('run A', 'run B')


@dataclasses.dataclass(frozen=True)
class Scatter:
  """How far apart worlds that should be equal are."""

  first_step: int | None  # the step that first leaves them unequal, from 0
  qpos: float  # the largest difference at the end
  qvel: float


@dataclasses.dataclass(frozen=True)
class Outcome:
  """Two runs of one engine."""

  runs: Scatter  # each world of run B against the same world of run A
  worlds: Scatter  # each world of run A against its first
  finding: results.Finding | None
  contact_order_varies: bool
  reason: str | None  # why equal runs would prove nothing

  _tracks: tuple[States, States] = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True)
class Mode:
  """A backend with or without its option to be deterministic."""

  mode: str
  outcome: Outcome
  cost: timing.Cost | str  # or why it could not be timed


@dataclasses.dataclass(frozen=True)
class Determinism:
  """One backend. It has no modes if it could not be run."""

  result: results.Result  # with a finding for each mode that parts
  worlds: int = 0
  modes: tuple[Mode, ...] = ()

  def published(self) -> results.Result:
    """Returns the result of the report."""
    if not self.modes:
      return self.result
    extra = {
      'worlds': self.worlds,
      'modes': self.modes,
      'labels': {'reference': RUNS[0], 'backend': RUNS[1]},
    }
    return dataclasses.replace(self.result, extra=extra)


_QUESTION = 'Determinism: does the backend repeat itself, bit for bit?'
_COLUMNS = 'mode', 'run to run', 'world to world', 'ms a step', 'MiB'


def describe(found: Sequence[Determinism]) -> Document:
  """Returns each backend's modes, and where they part."""
  return document.combined([_backend(each) for each in found])


def _backend(found: Determinism) -> Document:
  result = found.result
  word = {results.DIFFERS: 'does not repeat', results.MATCH: 'repeats'}
  if _may_differ_on_cuda(result):
    word[results.MATCH] = 'repeats on the CPU'
  parted = [mode for mode in found.modes if mode.outcome.finding]
  sections = {
    mode.mode: _parting(mode, finding)
    for mode, finding in zip(parted, result.findings, strict=True)
  }
  cases = [_case(mode.mode, sections.get(mode.mode)) for mode in found.modes]
  if result.reason:
    cases.append(Case('conclusive', document.ERROR, result.reason))
  blocks = list(checks.reason(result))
  if found.modes:
    blocks += [*_answer(found), Table(_COLUMNS, list(_rows(found)))]
    blocks += [*sections.values(), *checks.notes(result)]
    blocks.append(document.Replay(result))
  return checks.headed(
    result, _QUESTION, blocks, cases=cases, word=word.get(result.verdict, '')
  )


def _may_differ_on_cuda(result: results.Result) -> bool:
  """Whether a CPU ran a backend that has other devices too."""
  if result.device != 'cpu':
    return False
  # only a backend that can use a GPU lists its own devices
  owners = installed.find(result.backend).__mro__
  return next(c for c in owners if 'devices' in vars(c)) is not backend.Backend


def _answer(found: Determinism) -> Iterator[Block]:
  result = found.result
  runs = (
    f'two runs of {words.count(found.worlds, "world")} and '
    f'{words.count(result.states, "step")}'
  )
  if result.verdict == results.MATCH:
    yield f'In {runs}, the backend gave the same bits.'
    if _may_differ_on_cuda(result):
      yield Labelled(
        'warning',
        'This ran on the CPU. On CUDA, threads add in a varying order, so the '
        'same model may not repeat there. Run it with --device=cuda:0.',
      )
  elif result.verdict == results.DIFFERS:
    yield f'In {runs}, the same inputs gave different results.'
  yield (
    f'This compares {result.backend} with itself. Whether it agrees with '
    'MuJoCo is a question for `check`.'
  )


def _rows(found: Determinism) -> Iterator[list[str]]:
  first = found.modes[0]
  for each in found.modes:
    yield [
      each.mode,
      _scatter(each.outcome.runs),
      words.NONE if found.worlds == 1 else _scatter(each.outcome.worlds),
      *_cost(each.cost, None if each is first else first.cost),
    ]


def _scatter(scatter: Scatter) -> str:
  if scatter.first_step is None:
    return 'bitwise identical'
  return f'part at step {scatter.first_step}, end {scatter.qpos:.2g} apart'


def _cost(
  cost: timing.Cost | str, first: timing.Cost | str | None
) -> tuple[str, str]:
  if isinstance(cost, str):
    return words.NONE, words.NONE
  base = first if isinstance(first, timing.Cost) else None
  return (
    words.milliseconds(cost.seconds, base.seconds if base else None),
    words.mebibytes(cost.memory, base.memory if base else None),
  )


def _parting(mode: Mode, finding: results.Finding) -> Section:
  blocks: list[Block] = [
    f'This is the first output that differs: it is {finding.reference:.9g} in '
    f'one run and {finding.value:.9g} in another.'
  ]
  if finding.stage == 'rollout':
    blocks.append(
      'That step did not part again on fresh data, so its stage is unknown.'
    )
  if mode.outcome.contact_order_varies:
    blocks.append(
      'The order of the contacts varies too, and with it that of sums.'
    )
  title = f'{mode.mode}: step {finding.state}, {findings.name(finding)}'
  return Section(title, [*blocks, *findings.cause(finding.cause)], finding)


def _case(name: str, parting: Section | None) -> Case:
  if parting is None:
    return Case(name)
  return Case(name, document.FAILED, '\n'.join(terminal.lines([parting])))
