"""Flags and output that the commands share."""

from collections.abc import Collection, Sequence
import logging
import os
import sys
from typing import Any, TYPE_CHECKING

from absl import flags

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity import progress
from mujoco_parity.cli import streams
from mujoco_parity.engines import table

if TYPE_CHECKING:
  from mujoco_parity.commands import runs
  from mujoco_parity.report import envelope

EXIT_CODES = {'match': 0, 'differs': 1, 'inconclusive': 3}
BAD_INPUT, OUR_BUG = 2, 4

_TEXT, _NUMBER = flags.DEFINE_string, flags.DEFINE_integer

# the fields of checking.Request
# fmt: off
_REQUEST: dict[str, tuple[Any, Any, str]] = {
  'levels': (flags.DEFINE_list, '1,2,3',
             '1 is the forward pass, 2 single steps, 3 a rollout.'),
  'steps': (_NUMBER, None,
            'How many states to judge: 200, or all that are given.'),
  'keyframe': (_TEXT, None, 'Start from the keyframe of this name or index.'),
  'seed': (_NUMBER, 0, 'Of the generated states and controls.'),
  'device': (_TEXT, None, 'cpu or cuda:N. Default: a GPU, if there is one.'),
  'states': (_TEXT, None, 'Your own states: .npz or CSV.'),
  'ctrl': (_TEXT, None, 'Your own controls, a row a step: CSV, .npy or .npz.'),
  'override': (flags.DEFINE_multi_string, [],
               'NAME=VALUE for both sides, such as opt.iterations=100 or '
               'flag.nativeccd=disable; backend.NAME for an option that only '
               'the backend has. Repeatable.'),
  'backend_model': (_TEXT, None, 'A variant of the model for the backend.'),
  'nconmax': (_NUMBER, None, 'Room for contacts a world; else twice the peak.'),
  'njmax': (_NUMBER, None, 'Room for rows a world; else twice the peak.'),
  'tolerance': (_TEXT, 'measured', 'measured, from the shadows, or table.'),
  'shadow': (_TEXT, 'auto', 'auto, native or emulated.'),
  'accept': (_TEXT, None, 'A file of accepted differences.'),
  'max_effect': (flags.DEFINE_float, None,
                 'Accept findings that move the next qvel by less than this, '
                 'unless they add up from step to step.'),
}
# fmt: on
_OUTPUTS = {
  'json': 'Write the report as JSON.',
  'html': 'Write the report as one self-contained page.',
  'junit': 'Write the report as JUnit XML.',
}
# the flags that name a report's files, the quickest to write first
_KINDS = {
  'json': '.json',
  'junit': '.xml',
  'write_accept': '.toml',
  'html': '.html',
}


def define_backend(values: flags.FlagValues, other: str) -> None:
  """Defines --backend; `other` is what it takes besides the table's names."""
  text = f'{", ".join(table.ROWS)} or {other}.'
  flags.DEFINE_list('backend', table.DEFAULT, text, flag_values=values)


def define_request(
  values: flags.FlagValues, without: Collection[str] = ()
) -> None:
  """Defines --backend and the flags that `run_of` reads."""
  if 'backend' not in without:
    define_backend(values, 'trace:FILE')
  for name, (define, default, text) in _REQUEST.items():
    if name not in without:
      define(name, default, text, flag_values=values)


def define_outputs(
  values: flags.FlagValues, without: Collection[str] = ()
) -> None:
  for name, text in _OUTPUTS.items():
    if name not in without:
      flags.DEFINE_string(name, None, text, flag_values=values)


def run_of(
  values: flags.FlagValues,
  sources: Sequence[Any],
  *outputs: str,
  others: Sequence[object] = (),
) -> 'runs.Run':
  """Returns what the flags ask for, having checked that it is safe to write.

  Args:
    values: the parsed flags.
    sources: the models that the command will load.
    *outputs: the command's own flags that name a file to write.
    others: further files that it will read.
  """
  from mujoco_parity.commands import runs
  from mujoco_parity.commands.check import checking
  from mujoco_parity.io import protection

  names = [name for name in (*_REQUEST, 'also', 'save_trace') if name in values]
  given = {name: getattr(values, name) for name in names}
  if 'levels' in given:
    given['levels'] = [int(n) if n.isdecimal() else n for n in given['levels']]
  replay = getattr(values, 'html', None) is not None
  backends = dict.fromkeys(map(str.strip, getattr(values, 'backend', ())))
  made = runs.Run(
    sources,
    list(backends),
    checking.Request(**given, replay=replay),
    others,
    in_shell=True,
    chose_backends='backend' in values and bool(values['backend'].present),
  )
  written = (*_KINDS, 'save_trace', *outputs)
  made.require_safe([getattr(values, name, None) for name in written])
  if made.request.save_trace is not None:
    protection.require_own_kind(made.request.save_trace, '.npz')
  report_paths(values)
  return made


def report_paths(values: flags.FlagValues) -> list[str]:
  """Returns the reports' paths, having checked that none holds another file."""
  from mujoco_parity.report import envelope

  paths = []
  for name, kind in _KINDS.items():
    if (path := getattr(values, name, None)) is not None:
      envelope.require_replaceable(path, kind)
      paths.append(path)
  return paths


def one_model(arguments: Sequence[str]) -> str:
  if len(arguments) != 1:
    raise errors.InputError(f'give one model, not {len(arguments)}')
  return arguments[0]


def publish(
  values: flags.FlagValues,
  report: 'envelope.Report',
  unwritten: Sequence[errors.WriteError] = (),
  said: str = '',
) -> int:
  """Writes every output that can be written, and returns the exit code.

  Args:
    values: the parsed flags.
    report: what the command found.
    unwritten: why outputs of the run itself were not written.
    said: the beginning of the report's text, if that is printed already.
  """
  failures = list(unwritten)
  try:
    for name, kind in _KINDS.items():
      if (path := getattr(values, name, None)) is not None:
        with files.attempt(path, failures):
          _save(report, path, kind)
  finally:
    with files.attempt('the standard output', failures):
      streams.say(report.to_text(values.verbose, streams.width()), said)
    for failure in failures:
      streams.complain(f'error: {failure}')
  return BAD_INPUT if failures else EXIT_CODES[report.verdict]


def _save(report: 'envelope.Report', path: str, kind: str) -> None:
  """Saves a report; a path that became unsafe during the run only loses it."""
  try:
    report.save(path, kind)
  except errors.InputError as error:
    raise errors.WriteError(str(error)) from error


def show_progress() -> None:
  redraws = sys.stderr.isatty() and os.environ.get('TERM') != 'dumb'
  handler = progress.Terminal() if redraws else logging.StreamHandler()
  handler.setFormatter(logging.Formatter('... %(message)s'))
  progress.LOGGER.addHandler(handler)
  handler.setLevel(logging.INFO)
  progress.LOGGER.setLevel(progress.LOGGER.level or logging.INFO)
  progress.LOGGER.propagate = False
