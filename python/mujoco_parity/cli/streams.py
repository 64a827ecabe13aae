"""The standard output and error, either of which may be closed or full."""

import contextlib
import os
import shutil
import sys
from typing import TextIO

from mujoco_parity import errors

_WIDEST = 120  # columns; longer lines are hard to read


def open_closed() -> None:
  """Points streams that were closed at the start, as by `>&-`, at nothing.

  Otherwise the next file to be opened would get what is printed.
  """
  for name, mode in (('stdin', 'r'), ('stdout', 'w'), ('stderr', 'w')):
    if getattr(sys, name) is None:
      setattr(sys, name, open(os.devnull, mode))
      os.set_inheritable(getattr(sys, name).fileno(), True)


def width() -> int | None:
  """Returns where to wrap sentences, if a person reads them in a terminal."""
  if not sys.stdout.isatty():
    return None
  return min(shutil.get_terminal_size().columns, _WIDEST)


def is_output(path: str) -> bool:
  """Whether a path leads to the standard output, as /dev/stdout does."""
  try:
    return os.path.samestat(os.stat(path), os.fstat(1))
  except OSError:
    return False


def say_early(line: str) -> str:
  """Prints a text's first line ahead of it; returns what has been printed."""
  try:
    _print(line, sys.stdout)
  except OSError:
    return ''  # `say` will meet the same error
  return f'{line}\n'


def say(text: str, said: str = '') -> None:
  """Prints to the standard output.

  Args:
    text: what to print.
    said: its beginning, if `say_early` has printed that.

  Raises:
    WriteError: if the text is lost, unless its reader chose to leave.
  """
  try:
    if rest := f'{text}\n'.removeprefix(said):
      _print(rest[:-1], sys.stdout)
  except OSError as error:
    message = f'cannot write the standard output: {error.strerror}'
    if not isinstance(error, BrokenPipeError):
      headline = text.partition('\n')[0]
      raise errors.WriteError(f'{message}; it began: {headline}') from error
    if not said:  # a reader such as `head -1` has what it came for
      complain(message)


def complain(text: str) -> None:
  """Prints one line to the standard error, if that can be done."""
  with contextlib.suppress(OSError):
    _print(f'mujoco-parity: {errors.printable(text)}', sys.stderr)


def settle() -> None:
  """Flushes the streams now, since a failure at exit would change the code."""
  for stream in (sys.stdout, sys.stderr):
    try:
      stream.flush()
    except OSError:
      os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _print(text: str, stream: TextIO) -> None:
  encoding = stream.encoding or 'utf-8'
  text = text.encode(encoding, 'backslashreplace').decode(encoding)
  print(text, file=stream, flush=True)
