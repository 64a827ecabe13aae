"""The results of `align` as plain text."""

from collections.abc import Iterator, Sequence
import shlex

from mujoco_parity import errors
from mujoco_parity.commands.align.result import Aligned
from mujoco_parity.commands.align.result import Alignment
from mujoco_parity.commands.align.result import Remaining
from mujoco_parity.commands.align.result import Shift
from mujoco_parity.commands.align.result import StepTime
from mujoco_parity.core import results
from mujoco_parity.report import quantities
from mujoco_parity.report import terminal

# a sentence, and the lines that are listed under it
_Paragraph = tuple[str, Sequence[str]]


def render(found: Sequence[Aligned]) -> str:
  """Returns each backend's settings, and then a check under them."""
  return '\n\n'.join(map(_render, found))


def _render(aligned: Aligned) -> str:
  result = aligned.confirmation
  lines = [f'align: {result.model} on {result.backend}']
  for sentence, listed in _paragraphs(aligned):
    lines += ['', f'  {sentence}', *(f'    {line}' for line in listed)]
  return '\n'.join(
    [*map(errors.printable, lines), '', terminal.render_results([result])]
  )


def published(aligned: Aligned) -> results.Result:
  """Returns the report's result, with a note for each paragraph."""
  notes = []
  for sentence, listed in _paragraphs(aligned):
    between = '' if listed is aligned.alignment.mjcf else '; '
    notes.append(f'{sentence} {between.join(map(str.strip, listed))}'.strip())
  return aligned.published(notes)


def _paragraphs(aligned: Aligned) -> Iterator[_Paragraph]:
  found = aligned.alignment
  changes = [
    f'{each.name}={each.after}' + f' (was {each.before})' * bool(each.before)
    for each in found.changes
  ]
  yield outcome(aligned) + (':' if changes else '.'), changes
  yield from pastes(found)
  yield from consequences(aligned)


def pastes(found: Alignment) -> Iterator[_Paragraph]:
  """Yields the lines that make the changes, for each place they can go."""
  if found.mjcf:
    yield 'In the MJCF, just before </mujoco>:', found.mjcf
    yield 'Or in Python, on the MjModel that both engines use:', found.python
  if found.backend_python:
    yield 'In Python, for the backend and its model m:', found.backend_python
  if found.changes:
    flags = (shlex.quote(f'--override={each}') for each in found.overrides)
    yield 'As flags of the check command:', [' '.join(flags)]


def consequences(aligned: Aligned) -> Iterator[_Paragraph]:
  """Yields what the settings cost, what they leave, and what was checked."""
  found = aligned.alignment
  if found.step_time:
    yield _step_time(found.step_time), ()
  if found.shift:
    yield _shift(found.shift), ()
  if left := [each for each in found.remaining if not each.accepted]:
    yield 'No setting removes these:', [_remaining(e, found) for e in left]
  if kept := [each for each in found.remaining if each.accepted]:
    yield (
      'These remain, and are accepted:',
      [_remaining(e, found) for e in kept],
    )
  if aligned.confirmation.verdict != results.MATCH and found.tried:
    yield f'The search tried {", ".join(found.tried)}.', ()
  yield _confirmation(aligned), ()


def outcome(aligned: Aligned) -> str:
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
  return sentences.get(aligned.confirmation.verdict, unknown)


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
  return f'{quantities.number(seconds, 1e3)} ms'


def _shift(shift: Shift) -> str:
  if not shift.largest_qvel and shift.distance == 0:
    return f"They leave MuJoCo's own step as it was, in {shift.states} states."
  run = f'One of the two runs of {shift.steps} steps is unstable.'
  if shift.distance is not None:
    run = (
      f'After {shift.steps} steps under the same controls, a body is up to '
      f'{quantities.number(shift.distance, 1e3)} mm from where it would be.'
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
    f'ones from the seeds {seeds[0]} to {seeds[-1]}. The stages shown are '
    f'those of the worst check, with --seed={aligned.seed} '
    f'--steps={aligned.confirmation.states}.'
  )
