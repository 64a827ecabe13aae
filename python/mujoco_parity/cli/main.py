"""Picks a command, parses its flags, and turns errors into exit codes.

A command is a module with a docstring, `USAGE`, `define(values)` and
`run(values, arguments) -> int`. It imports MuJoCo only inside `run`, so that
--help is quick.
"""

from collections.abc import Sequence
import contextlib
import gc
import importlib
import logging
import os
import re
import sys
import textwrap
import traceback
from types import ModuleType
from typing import NoReturn

from absl import flags

from mujoco_parity import _version
from mujoco_parity import errors
from mujoco_parity.cli import common
from mujoco_parity.cli import streams
from mujoco_parity.engines import console
from mujoco_parity.engines import table

_COMMANDS = (
  'check',
  'align',
  'policy',
  'diff',
  'reduce',
  'hunt',
  'survey',
  'faults',
  'bisect',
  'determinism',
  'sweep',
  'baseline',
  'info',
)
_HELP = ('-h', '--help', '--helpshort', '--helpfull')
# Warp and JAX make millions of objects that last. With Python's usual 700,
# collecting takes a quarter of the time in which a backend loads.
_OBJECTS_A_COLLECTION = 50_000
_NO_MUJOCO = (
  'MuJoCo is not installed; install mujoco-parity beside the MuJoCo that you '
  f'use, or for the newest run: pip install {table.DEFAULT_PACKAGE}'
)


def _module(name: str) -> ModuleType:
  return importlib.import_module(f'mujoco_parity.cli.{name}')


def _overview() -> str:
  commands = (f'  {name:12} {_module(name).__doc__}' for name in _COMMANDS)
  return '\n'.join([
    'Finds where, and why, a backend differs from CPU MuJoCo.',
    '',
    'usage: mujoco-parity COMMAND [--help] ...',
    '',
    *commands,
    '',
    'exit: 0 match, 1 differs, 2 bad input, 3 inconclusive, 4 our own bug',
  ])  # fmt: skip


def _help(name: str, command: ModuleType, values: flags.FlagValues) -> str:
  lines = [
    f'usage: mujoco-parity {name} {command.USAGE}',
    '',
    f'{command.__doc__}',
  ]
  for flag in (values[each] for each in values):
    default = f' Default: {flag.default_unparsed}.' if flag.default else ''
    text = textwrap.fill(
      flag.help.replace(
        ';\n    repeat this option to specify a list of values', ''
      )
      + default,
      80,
      initial_indent=' ' * 6,
      subsequent_indent=' ' * 6,
    )
    lines += [f'  --{flag.name}', text]
  return '\n'.join(lines)


def _parse(values: flags.FlagValues, arguments: Sequence[str]) -> list[str]:
  def underscored(match: re.Match[str]) -> str:
    return '--' + match[1].replace('-', '_')

  arguments = [re.sub(r'^--([\w-]+)', underscored, each) for each in arguments]
  try:
    return values(['mujoco-parity', *arguments])[1:]
  except flags.UnrecognizedFlagError as error:
    valid = (f'--{name}' for name in values)
    raise errors.unknown('flag', f'--{error.flagname}', valid) from None
  except flags.Error as error:
    raise errors.InputError(errors.one_line(error)) from None


def _dispatch(arguments: Sequence[str]) -> int:
  if not arguments:
    raise errors.InputError(
      f'give a command: {", ".join(_COMMANDS)}; see --help'
    )
  name, *rest = arguments
  if name in (*_HELP, 'help', '--version'):
    streams.say(_version.__version__ if name == '--version' else _overview())
    return 0
  if name not in _COMMANDS:
    raise errors.unknown('command', name, _COMMANDS)
  command, values = _module(name), flags.FlagValues()
  command.define(values)
  text = 'Print every detail: all findings, the stages and the coverage.'
  flags.DEFINE_bool('verbose', False, text, flag_values=values)
  if set(rest) & set(_HELP):
    streams.say(_help(name, command, values))
    return 0
  if name in ('check', 'policy'):  # each of their results has its own note
    return command.run(values, _parse(values, rest))
  with console.listening() as heard:
    code = command.run(values, _parse(values, rest))
  for note in heard.notes():
    streams.complain(f'note: {note}')
  return code


def run(arguments: Sequence[str]) -> int:
  """Runs a command line, without the program's name; returns the exit code."""
  try:
    return _dispatch(arguments)
  except errors.InputError as error:
    streams.complain(f'error: {error}')
    return common.BAD_INPUT
  except errors.InconclusiveError as error:
    streams.complain(f'inconclusive: {error}')
    return common.EXIT_CODES['inconclusive']
  except KeyboardInterrupt:
    streams.complain('interrupted')
    return 130
  except Exception as error:
    return _unexpected(error)


def _unexpected(error: Exception) -> int:
  """Tells what the machine lacks from a bug of ours; returns the exit code."""
  if isinstance(error, ModuleNotFoundError) and error.name == 'mujoco':
    streams.complain(f'error: {_NO_MUJOCO}')
    return common.BAD_INPUT
  if shortage := errors.shortage(error):
    streams.complain(f'inconclusive: {shortage}')
    return common.EXIT_CODES['inconclusive']
  with contextlib.suppress(OSError):
    traceback.print_exception(error)
  streams.complain('this is a bug in mujoco-parity; please report it')
  return common.OUR_BUG


def main() -> NoReturn:
  # `bazel run` starts in the runfiles, and the user's paths are not there
  if folder := os.environ.get('BUILD_WORKING_DIRECTORY'):
    os.chdir(folder)
  streams.open_closed()
  common.show_progress()
  gc.set_threshold(_OBJECTS_A_COLLECTION)
  code = run(sys.argv[1:])
  streams.settle()
  gc.freeze()  # or Python searches all of them for cycles, only to exit
  if code == 130:
    # do not wait for a compiler's threads
    logging.shutdown()
    os._exit(code)
  sys.exit(code)
