"""Flags and output that the commands share."""

from collections.abc import Callable, Collection, Mapping, Sequence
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
  from mujoco_parity.commands.check import checking
  from mujoco_parity.core import results
  from mujoco_parity.report import envelope
  from mujoco_parity.report.html import layout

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
                 'Accept findings that move the next qvel by less than this.'),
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
  """Defines --backend and the flags that `request` reads."""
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


def request(
  values: flags.FlagValues, sources: Sequence[Any], *outputs: str
) -> 'checking.Request':
  """Returns the request, having checked that every output is safe to write.

  Args:
    values: the parsed flags.
    sources: the models that the command will load.
    *outputs: the command's own flags that name a file to write.
  """
  from mujoco_parity.commands.check import api
  from mujoco_parity.commands.check import checking
  from mujoco_parity.report import envelope

  given = {name: getattr(values, name) for name in _REQUEST if name in values}
  if 'levels' in given:
    given['levels'] = [int(n) if n.isdecimal() else n for n in given['levels']]
  replay = 'html' in values and values.html is not None
  made = checking.Request(**given, replay=replay)
  paths = [getattr(values, name, None) for name in (*_OUTPUTS, *outputs)]
  api.require_safe(paths, sources, getattr(values, 'backend', ()), made)
  for name, kind in _KINDS.items():
    if (path := getattr(values, name, None)) is not None:
      envelope.require_replaceable(path, kind)
  return made


def one_model(arguments: Sequence[str]) -> str:
  if len(arguments) != 1:
    raise errors.InputError(f'give one model, not {len(arguments)}')
  return arguments[0]


def finish(
  values: flags.FlagValues,
  found: Sequence['results.Result'],
  text: str | None = None,
  more: Mapping[str, Callable[[], str]] | None = None,
  unwritten: Sequence[errors.WriteError] = (),
  page: 'Callable[[], layout.Page] | None' = None,
) -> int:
  """Writes every output that can be written, and returns the exit code.

  Args:
    values: the parsed flags.
    found: the results.
    text: what to print in place of the usual report.
    more: by the command's own flags, what makes the text of each one's file.
    unwritten: why outputs of the run itself were not written.
    page: what makes the command's page, if it is not that of `check`.
  """
  from mujoco_parity.engines import registry
  from mujoco_parity.report import checks
  from mujoco_parity.report import envelope
  from mujoco_parity.report import junit
  from mujoco_parity.report.html import layout
  from mujoco_parity.report.html import page as html

  report = envelope.Report(registry.versions(), tuple(found))
  writers = {
    'json': report.to_json,
    'junit': lambda: junit.render(checks.describe(found)),
    **(more or {}),
    'html': lambda: html.render(
      page() if page else layout.of_check(found), report.versions
    ),
  }
  failures = list(unwritten)
  try:
    for name, render in writers.items():
      if (path := getattr(values, name, None)) is not None:
        with files.attempt(path, failures):
          files.write_text(path, render())
  finally:
    with files.attempt('the standard output', failures):
      streams.say(str(report) if text is None else text)
    for failure in failures:
      streams.complain(f'error: {failure}')
  return BAD_INPUT if failures else EXIT_CODES[report.verdict]


def publish(
  values: flags.FlagValues,
  report: 'envelope.Report',
  unwritten: Sequence[errors.WriteError] = (),
) -> int:
  """Writes every output that can be written, and returns the exit code.

  Args:
    values: the parsed flags.
    report: what the command found.
    unwritten: why outputs of the run itself were not written.
  """
  failures = list(unwritten)
  try:
    for name, kind in _KINDS.items():
      if (path := getattr(values, name, None)) is not None:
        with files.attempt(path, failures):
          _save(report, path, kind)
  finally:
    with files.attempt('the standard output', failures):
      streams.say(report.to_text(values.verbose, streams.width()))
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
  progress.LOGGER.setLevel(logging.INFO)
  progress.LOGGER.propagate = False
