"""A reduction as a Markdown bug report, and as a few lines for the terminal."""

from collections.abc import Iterator, Mapping, Sequence
import dataclasses
import pathlib
import platform
import re
import shlex

from mujoco_parity import errors
from mujoco_parity.commands.reduce import script
from mujoco_parity.commands.reduce.result import Figures
from mujoco_parity.commands.reduce.result import Reduction
from mujoco_parity.commands.reduce.result import Stopped
from mujoco_parity.core import results
from mujoco_parity.engines import registry
from mujoco_parity.report import terminal

_LONGEST_MODEL = 20_000  # characters; an issue tracker takes about 65,000
_PLURALS = {'body': 'bodies', 'equality': 'equalities', 'mesh': 'meshes'}
_STOPPED = {
  Stopped.RUNNING: 'the search had not ended',
  Stopped.BUDGET: (
    'the budget ran out; a larger --budget may find a smaller model'
  ),
  Stopped.INTERRUPTED: (
    'the search was interrupted; this is the best model so far'
  ),
}


def counted(sizes: Mapping[str, int]) -> str:
  """Returns sizes as words, such as "1 body, 2 geoms"."""
  return ', '.join(
    f'{count} {kind if count == 1 else _PLURALS.get(kind, kind + "s")}'
    for kind, count in sizes.items()
    if count
  )


def _notes(result: results.Result, figures: Figures) -> Iterator[str]:
  yield from result.notes
  if figures.stopped in _STOPPED:
    yield _STOPPED[figures.stopped]
  if parts := figures.beyond_keyframe:
    yield (
      f'the finding needs {" and ".join(parts)}, which a keyframe cannot hold: '
      'the script and check take it from the custom numerics'
    )
  if not registry.script(result.backend):
    yield f'there is no script for {result.backend}'
  if figures.script_exit == 0:
    yield 'the script, which runs each engine whole, does not show the finding'


def _finding_lines(finding: results.Finding) -> list[str]:
  """Describes the finding of a reduced model, which is in no batch."""
  return list(terminal.finding_lines(dataclasses.replace(finding, world=None)))


def summary(reduction: Reduction) -> str:
  """Returns what the command prints."""
  result, figures = reduction.result, reduction.figures
  if figures is None:
    why = {
      results.MATCH: 'nothing to reduce: there is no finding',
      results.INCONCLUSIVE: 'nothing to reduce: the check is inconclusive',
      results.DIFFERS: 'not reduced: no saved state shows the finding',
    }[result.verdict]
    return f'{terminal.render_results([result])}\n\n{why}; no model was written'
  lines = [
    *_finding_lines(result.findings[0]),
    '',
    f'from {counted(figures.before)}',
    f'to   {counted(figures.after)}',
    f'in {figures.trials} trials and {figures.seconds:.0f} s',
    *(f'note: {note}' for note in _notes(result, figures)),
    '',
    f'wrote {", ".join(figures.files)}',
    f'in that folder: {figures.command}',
  ]
  lines = [f'  {line}'.rstrip() for line in lines]
  head = f'{result.verdict}: {result.model} on {result.backend}'
  return '\n'.join(map(errors.printable, [head, *lines]))


def block(text: str, language: str = 'text') -> str:
  """Returns a code block that nothing in the text can close."""
  longest = max(map(len, re.findall('`+', text)), default=0)
  fence = '`' * max(3, longest + 1)
  lines = map(errors.printable, text.rstrip('\n').split('\n'))
  return '\n'.join([fence + language, *lines, fence])


def markdown(
  result: results.Result,
  figures: Figures,
  versions: Mapping[str, str],
  texts: Sequence[str],
  printed: str | None,
) -> str:
  """Returns the bug report. Whatever holds a name is inside a code block.

  Args:
    result: of the reduced model, with the kept finding first.
    figures: of the search.
    versions: of the packages.
    texts: the MJCF of the model, and of the backend's variant if any.
    printed: the script's output, if it was run.
  """
  finding = result.findings[0]
  names = [pathlib.Path(path).name for path in figures.files]
  lines = _finding_lines(finding)
  lines = [line for line in lines if not line.startswith('  in 1 state')]
  commands = [f'python {shlex.quote(n)}' for n in names if n.endswith('.py')]
  parts = [
    f'# `{finding.field}` differs between MuJoCo and {result.backend}',
    f'In one state of a model with {counted(figures.after)}, the first '
    f'stage to show this difference is `{finding.stage}`.',
    block('\n'.join(map(errors.printable, lines))),
    '`reference` is CPU MuJoCo in float64, given the inputs that the backend '
    'had for this stage.',
    '## To reproduce',
    'The state is the keyframe of the model. '
    + 'The script needs only MuJoCo, NumPy and the backend. ' * bool(commands)
    + 'Each command exits with 1 while the difference shows.',
    block('\n'.join([*commands, figures.command]), 'sh'),
  ]
  if printed:
    parts += ['The script prints:', block(printed)]
  if notes := list(_notes(result, figures)):
    parts += ['Notes:', block('\n'.join(map(errors.printable, notes)))]
  for title, text in zip(('Model', "Backend's model"), texts, strict=False):
    short = len(text) <= _LONGEST_MODEL
    parts += [f'## {title}', block(text, 'xml') if short else 'Attached.']
  machine = {
    'python': platform.python_version(),
    'system': f'{platform.system()} {platform.machine()}',
    'device': result.device or 'cpu',
  }
  listed = terminal.table([*versions.items(), *machine.items()])
  parts += ['## Versions', block('\n'.join(listed)), f'{script.MARK}.']
  return '\n\n'.join(parts) + '\n'
