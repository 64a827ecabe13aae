"""What `align` finds, and its document."""

from collections.abc import Iterator, Sequence
import dataclasses
import shlex

import numpy as np

from mujoco_parity.core import results
from mujoco_parity.report import checks
from mujoco_parity.report import coverage
from mujoco_parity.report import document
from mujoco_parity.report import words
from mujoco_parity.report.document import Block
from mujoco_parity.report.document import Document
from mujoco_parity.report.document import Items
from mujoco_parity.report.document import Labelled
from mujoco_parity.report.document import Paste
from mujoco_parity.report.document import Section
from mujoco_parity.report.document import Status
from mujoco_parity.report.document import Verbose
from mujoco_parity.report.html import charts


@dataclasses.dataclass(frozen=True)
class Change:
  """One setting, with the texts of --override."""

  name: str
  before: str | None  # None for an array, or an option of the backend alone
  after: str


@dataclasses.dataclass(frozen=True)
class StepTime:
  """Seconds for a step of all worlds; None where the backend could not run."""

  worlds: int
  before: float | None
  after: float | None


@dataclasses.dataclass(frozen=True)
class Shift:
  """How far MuJoCo with the settings is from MuJoCo without them.

  Attributes:
    states: from how many a step was taken.
    median_qvel: over those, of the largest difference in the next velocities.
    largest_qvel: the same in the worst state.
    steps: of one run under the same controls.
    distance: the metres between the two places of the body that is furthest
      off at its end. None if either run is unstable.
    from_converged_before: the mean of the largest difference in the next
      velocities from MuJoCo with its solver converged, without the settings.
    from_converged_after: the same with them.
  """

  states: int
  median_qvel: float
  largest_qvel: float
  steps: int
  distance: float | None
  from_converged_before: float | None = None
  from_converged_after: float | None = None


@dataclasses.dataclass(frozen=True)
class Remaining:
  """A difference that is still there under the settings."""

  stage: str
  field: str
  element: str
  cause: str | None
  largest_effect: float | None
  failing_states: int
  accepted: bool


@dataclasses.dataclass(frozen=True)
class Alignment:
  """One backend's settings. The fields are the keys of `extra.alignment`.

  Attributes:
    overrides: values for --override: the user's own, and then the changes.
    changes: what the search adds.
    mjcf: the lines that make the changes in a model file.
    python: those that make them in a compiled `model`.
    backend_python: those that set options of the backend alone.
    verdict_before: of the user's check, without the changes.
    fresh_seeds: those of the last confirmation.
    states: in how many the settings were checked, the search's included.
    step_time: of the backend; None without changes.
    shift: likewise.
    remaining: what no setting that was tried removes.
    tried: the names of those settings.
    checks: how many checks it all took.
    framework: the lines that make the changes in a task's own configuration.
    moves_away: whether they take MuJoCo away from its converged solution.
    rejected: overrides that were passed over because they do.
  """

  overrides: tuple[str, ...]
  changes: tuple[Change, ...]
  mjcf: tuple[str, ...]
  python: tuple[str, ...]
  backend_python: tuple[str, ...]
  verdict_before: str
  fresh_seeds: tuple[int, ...]
  states: int
  step_time: StepTime | None
  shift: Shift | None
  remaining: tuple[Remaining, ...]
  tried: tuple[str, ...]
  checks: int
  framework: tuple[str, ...] = ()
  moves_away: bool = False
  rejected: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Aligned:
  """The settings, and the worst check of their confirmation."""

  alignment: Alignment
  confirmation: results.Result
  seed: int  # of that check
  before: results.Result  # the user's own check, without the settings

  def published(self) -> results.Result:
    """Returns the report's result, with a note for each paragraph."""
    result = self.confirmation
    paragraphs = _outcome(self), *_pastes(self.alignment), *_consequences(self)
    notes = [_note(each, self.alignment) for each in paragraphs]
    return dataclasses.replace(
      result,
      notes=(*notes, *result.notes),
      extra={**result.extra, 'alignment': dataclasses.asdict(self.alignment)},
    )


_QUESTION = 'Align: under which settings does the backend agree with MuJoCo?'
_Paragraph = str | Items | Labelled | Paste


def describe(found: Sequence[Aligned]) -> Document:
  """Returns each backend's settings, their cost, and the check under them."""
  return document.combined([_backend(each) for each in found])


def _backend(aligned: Aligned) -> Document:
  result, found = aligned.confirmation, aligned.alignment
  blocks: list[Block] = [_outcome(aligned), *checks.reason(result)]
  blocks += [*checks.warnings(result), *_consequences(aligned)]
  if found.changes:
    compared: list[Block] = [
      document.Table(('', 'before', 'after'), list(_rows(aligned))),
      'Before is your own check. After is the worst of the checks that '
      'confirmed the settings.',
    ]
    blocks += [
      Section('What to change', list(_pastes(found))),
      Verbose([Section('Before and after', compared)]),
      *_chart(aligned.before, result),
    ]
  blocks += map(document.Brief, checks.notes(result))
  if result.verdict == results.MATCH:
    blocks += map(document.Brief, coverage.gaps(result))
  worst = 'The rest is of the worst check that confirmed this.'
  blocks.append(
    Verbose([worst, *checks.answer(result), *checks.evidence(result)])
  )
  caveats = ['with the settings below'] if found.changes else []
  caveats += coverage.reservations(result)
  return checks.headed(result, _QUESTION, blocks, caveats=caveats)


def _note(paragraph: _Paragraph, found: Alignment) -> str:
  if isinstance(paragraph, str):
    return paragraph
  if isinstance(paragraph, Labelled):
    return ': '.join(paragraph)
  lead, lines = paragraph
  between = '' if lines is found.mjcf else '; '
  return f'{lead} {between.join(map(str.strip, lines))}'


def _pastes(found: Alignment) -> Iterator[Paste]:
  """Yields the lines that make the changes, for each place they can go."""
  if found.framework:
    yield Paste("In your task's configuration:", found.framework)
  if found.mjcf:
    yield Paste('In the MJCF, just before </mujoco>:', found.mjcf)
    lead = 'Or in Python, on the MjModel that both engines use:'
    yield Paste(lead, found.python)
  if found.backend_python:
    lead = 'In Python, for the backend and its model m:'
    yield Paste(lead, found.backend_python)
  if found.changes:
    flags = shlex.join(f'--override={each}' for each in found.overrides)
    yield Paste('As flags of the check command:', [flags])


def _consequences(aligned: Aligned) -> Iterator[_Paragraph]:
  """Yields what the settings cost, what they leave, and what was checked."""
  found = aligned.alignment
  if found.moves_away:
    yield Labelled(
      'warning',
      'These settings take MuJoCo further from its converged solution, so the '
      'engines agree on worse physics. No other setting served.',
    )
  if found.step_time:
    yield _step_time(found.step_time)
  if found.shift:
    yield _shift(found.shift)
    yield from _convergence(found.shift)
  if found.rejected:
    yield (
      f'The search passed over {", ".join(found.rejected)}, which removes '
      'a difference but leaves MuJoCo further from its converged solution.'
    )
  for lead, accepted in (
    ('No setting removes these:', False),
    ('These remain, and are accepted:', True),
  ):
    if left := [e for e in found.remaining if e.accepted == accepted]:
      yield Items(lead, [_remaining(each, found) for each in left])
  if aligned.confirmation.verdict != results.MATCH and found.tried:
    yield f'The search tried {", ".join(found.tried)}.'
  yield _confirmation(aligned)


def _convergence(shift: Shift) -> Iterator[str]:
  before, after = shift.from_converged_before, shift.from_converged_after
  if before is not None and after is not None and before != after:
    way = 'nearer to' if after < before else 'further from'
    yield (
      f'They take MuJoCo {way} its converged solution: the next qvel is '
      f'{after:.2g} from it on average, and was {before:.2g}.'
    )


def _outcome(aligned: Aligned) -> _Paragraph:
  agree, differ, unknown = (
    (
      'The engines agree under these settings',
      'These settings bring the engines closer, but they still differ',
      'These settings help, but the check under them is inconclusive',
    )
    if aligned.alignment.changes
    else (
      'The engines agree as the model is, so nothing needs to change',
      'The engines differ, and no setting that was tried brings them closer',
      'The check is inconclusive, and no setting that was tried changes that',
    )
  )
  sentences = {results.MATCH: agree, results.DIFFERS: differ}
  text = sentences.get(aligned.confirmation.verdict, unknown)
  changes = [
    f'{each.name}={each.after}'
    + (f' (was {each.before})' if each.before else '')
    for each in aligned.alignment.changes
  ]
  return Items(f'{text}:', changes) if changes else f'{text}.'


def _step_time(time: StepTime) -> str:
  if time.after is None:
    return 'A step could not be timed under the settings.'
  after = f'A step of {time.worlds} worlds takes {_milliseconds(time.after)}'
  if time.before is None:
    return f'{after}; the backend does not run without the settings.'
  return (
    f'{after}, against {_milliseconds(time.before)} without the settings '
    f'({time.after / time.before:.2f} times).'
  )


def _milliseconds(seconds: float) -> str:
  return f'{words.number(seconds, 1e3)} ms'


def _shift(shift: Shift) -> str:
  if not shift.largest_qvel and shift.distance == 0:
    return f"They leave MuJoCo's own step as it was, in {shift.states} states."
  run = f'One of the two runs of {shift.steps} steps is unstable.'
  if shift.distance is not None:
    run = (
      f'After {shift.steps} steps under the same controls, a body is up to '
      f'{words.number(shift.distance, 1e3)} mm from where it would be.'
    )
  return (
    f"They move MuJoCo's own next qvel by {shift.median_qvel:.2g} at the "
    f'median of {shift.states} states, and by {shift.largest_qvel:.2g} at '
    f'most. {run}'
  )


def _remaining(left: Remaining, found: Alignment) -> str:
  effect, cause = '', left.cause or 'unexplained'
  if left.largest_effect is not None:
    effect = f', where the next qvel is off by up to {left.largest_effect:.2g}'
  return (
    f'{left.stage}: {left.field} of {left.element} ({cause}), in '
    f'{left.failing_states} of {found.states} states{effect}'
  )


def _confirmation(aligned: Aligned) -> str:
  found = aligned.alignment
  if not found.states:
    return 'No state could be judged.'
  if not (seeds := found.fresh_seeds):
    return (
      f'The verdict is of your own {found.states} states, on which the search '
      'ran too; no fresh ones were checked.'
    )
  return (
    f'The verdict is of {found.states} states: those of the search, and fresh '
    f'ones from the seeds {seeds[0]} to {seeds[-1]}. The worst of these '
    f'checks has --seed={aligned.seed} '
    f'--steps={aligned.confirmation.states}.'
  )


def _rows(aligned: Aligned) -> Iterator[Sequence[str | Status]]:
  both = aligned.before, aligned.confirmation
  for change in aligned.alignment.changes:
    before = change.before or 'as it was'
    yield change.name, before, change.after
  yield 'verdict', *(Status(each.verdict) for each in both)
  yield 'findings', *map(_findings, both)
  if any(each.findings for each in both):
    yield 'their largest effect on the next qvel', *map(_effect, both)
  if time := aligned.alignment.step_time:
    seconds = time.before, time.after
    yield (
      f'ms for a step of {time.worlds} worlds',
      *(words.number(each, 1e3) for each in seconds),
    )


def _findings(result: results.Result) -> str:
  if result.reason and not result.findings:
    return result.reason
  listed = (
    f.field if f.accepted is None else f'{f.field} (accepted)'
    for f in result.findings
  )
  return ', '.join(dict.fromkeys(listed)) or 'none'


def _effect(result: results.Result) -> str:
  effects = [f.largest_effect for f in result.findings]
  known = [each for each in effects if each is not None]
  return f'{np.max(known):.2g}' if known else words.NONE


def _chart(
  before: results.Result, after: results.Result
) -> Iterator[document.Chart]:
  traces = []
  names: dict[str, None] = {}
  for name, result, marker in (
    (
      'before',
      before,
      {'color': charts.RED, 'symbol': 'circle-open', 'size': 12},
    ),
    ('after', after, {'color': charts.BLUE, 'size': 8}),
  ):
    # one that follows a finding has no error of its own
    stages = [each for each in result.stages if each.status != 'follows']
    names |= dict.fromkeys(each.name for each in result.stages)
    errors = np.nan_to_num([each.error for each in stages], nan=charts.MOST)
    traces.append({
      'name': name,
      'x': charts.numbers(np.clip(errors, charts.LEAST, charts.MOST)),
      'y': [each.name for each in stages],
      'hovertext': [f'{s.name}: {s.error:.3g}, {s.status}' for s in stages],
      'hoverinfo': 'text+name',
      'mode': 'markers',
      'marker': marker,
    })  # fmt: skip
  if not names:
    return
  figure = charts.layout(
    charts.axis('largest error over tolerance', **charts.LOG),
    charts.axis(autorange='reversed', categoryarray=list(names), dtick=1),
    height=110 + 22 * len(names),
    shapes=[charts.rule('tolerance', charts.GREEN, x=1)],
  )
  yield document.Chart(
    'Each stage, before and after',
    f'Errors are drawn between {charts.LEAST:g} and {charts.MOST:g}. A stage '
    'has no point where it was not judged, or follows from another finding.',
    {'data': traces, 'layout': figure},
  )
