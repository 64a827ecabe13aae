"""A reduction as a Markdown bug report."""

from collections.abc import Iterator, Mapping, Sequence
import pathlib
import platform
import re
import shlex

from mujoco_parity import errors
from mujoco_parity.commands.reduce import result as result_lib
from mujoco_parity.commands.reduce import script
from mujoco_parity.commands.reduce.culprit import Culprit
from mujoco_parity.core import results
from mujoco_parity.engines import registry
from mujoco_parity.report import terminal

_LONGEST_MODEL = 20_000  # characters; an issue tracker takes about 65,000
_HEADLINES = {
  results.BACKEND: '{field} is wrong in {backend}',
  results.REFERENCE: '{field} is wrong in MuJoCo, and not in {backend}',
}
_METHODS = (
  'MuJoCo ran on the CPU in float64, given the inputs that the backend had for '
  'this stage.',
  'MuJoCo ran on the CPU in float64. No single step on new data shows this.',
)


def block(text: str, language: str = 'text') -> str:
  """Returns a code block that nothing in the text can close."""
  longest = max(map(len, re.findall('`+', text)), default=0)
  fence = '`' * max(3, longest + 1)
  lines = map(errors.printable, text.rstrip('\n').split('\n'))
  return '\n'.join([fence + language, *lines, fence])


def _title(
  finding: results.Finding, backend: str, culprit: Culprit | None
) -> str:
  """Returns an issue's title. It has MJCF's words, and no name of the model."""
  field = f'`{finding.field}`'
  if types := finding.signature.types:
    field += f' ({" with ".join(types)})'
  text = _HEADLINES.get(
    finding.wrong or '', '{field} differs between MuJoCo and {backend}'
  ).format(field=field, backend=backend)
  if culprit and culprit.triggers:
    text += ', with ' + ', '.join(f'`{each}`' for each in culprit.triggers)
  return text


def _where_to_look(culprit: Culprit | None) -> Iterator[str]:
  if not (culprit and (culprit.triggers or culprit.written_by)):
    return
  yield '## Where to look'
  if culprit.triggers:
    yield 'The difference goes away without any one of these:'
    yield block('\n'.join(culprit.triggers))
  if culprit.written_by:
    yield (
      'The number that differs was last written by this function, which may '
      'only pass on a wrong input:'
    )
    yield block(culprit.written_by)
  if culprit.triggered:
    yield 'These kernels run only while the model has all of those features:'
    yield block('\n'.join(culprit.triggered))


def markdown(
  result: results.Result,
  figures: result_lib.Figures,
  versions: Mapping[str, str],
  texts: Sequence[str],
  printed: str | None,
) -> str:
  """Returns the bug report. Any name from the model is in a code block.

  Args:
    result: the reduced model's result, with the kept finding first.
    figures: of the search.
    versions: of the packages.
    texts: the MJCF of the model, and of the backend's variant if any.
    printed: the script's output, if it was run.
  """
  finding = result.findings[0]
  names = [pathlib.Path(path).name for path in figures.files]
  lines = terminal.lines([result_lib.section(finding)], verbose=True)
  engine = registry.find(result.backend).TRAITS.title
  place = 'In one state' if figures.steps == 1 else f'In {figures.steps} steps'
  commands = [f'python {shlex.quote(n)}' for n in names if n.endswith('.py')]
  needs = ''
  if commands:
    needs = 'The script needs only MuJoCo, NumPy and the backend. '
  parts = [
    f'# {_title(finding, engine, figures.culprit)}',
    f'{place} of a model with '
    f'{result_lib.counted(figures.after)}, the first '
    f'stage to show this difference is `{finding.stage}`.',
    block('\n'.join(map(errors.printable, lines))),
    _METHODS[finding.stage == 'rollout'],
    *_where_to_look(figures.culprit),
    '## To reproduce',
    f'The state is the keyframe of the model. {needs}Each command exits with 1 '
    'while the difference shows.',
    block('\n'.join([*commands, figures.command]), 'sh'),
  ]
  if printed:
    parts += ['The script prints:', block(printed)]
  if notes := list(result_lib.notes(result, figures)):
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
