"""The ways a run can end without a comparison."""

from collections.abc import Iterable
import difflib


class InputError(ValueError):
  """A model, file or option that cannot be used. The message names why."""


class InconclusiveError(Exception):
  """Nothing can be judged: a refused model or an unstable reference."""


def unknown(kind: str, name: object, valid: Iterable[str]) -> InputError:
  """Returns an error that lists the valid names, or the nearest of many."""
  names = list(valid)
  label = 'valid'
  if len(names) > 40:
    names = difflib.get_close_matches(str(name), names, n=8, cutoff=0.3)
    label = 'nearest'
  listed = ', '.join(names) or 'none'
  return InputError(f'unknown {kind} {name!r}; {label}: {listed}')


def one_line(error: BaseException) -> str:
  return ' '.join(str(error).split()) or type(error).__name__


def printable(text: str) -> str:
  """Escapes what a terminal would obey; names come from the user's files."""
  return ''.join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
