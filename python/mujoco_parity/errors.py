"""The ways a run can end without a comparison."""

from collections.abc import Iterable, Iterator
import contextlib
import difflib
import errno
import re
from typing import Any

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# how MuJoCo, Warp, XLA, threads and the dynamic loader say it, in plain errors
_NO_MEMORY = re.compile(
  r'(could not|failed to|cannot) allocate|out of memory|RESOURCE_EXHAUSTED'
  r"|bad_alloc|can't start new thread|failed to map segment",
  re.IGNORECASE,
)


class InputError(ValueError):
  """A model, file or option that cannot be used. The message names why."""


class WriteError(InputError):
  """An output that could not be written.

  Attributes:
    report: the verdict, if the run had reached one.
  """

  report: Any = None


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


def shortage(error: BaseException | None) -> str | None:
  """Describes an error that is due to a full disk or to too little memory."""
  if error is None:
    return None
  number, text = getattr(error, 'errno', None), one_line(error)
  # tempfile hides why it could write nowhere
  if number in _NO_SPACE or 'No usable temporary directory' in text:
    return f'out of disk space: {text}'
  if isinstance(error, MemoryError) or _NO_MEMORY.search(text):
    return f'out of memory: {text}; try fewer states or worlds'
  return shortage(error.__cause__)


@contextlib.contextmanager
def noted(notes: list[str], lead: str) -> Iterator[None]:
  """Turns what would end a run as inconclusive into a note.

  This is for the work that follows a verdict, which must not take it back.

  Args:
    notes: where to add the note.
    lead: what the note says was left undone.
  """
  try:
    yield
  except InconclusiveError as error:
    notes.append(f'{lead}: {error}')
  except Exception as error:
    if not (lacking := shortage(error)):
      raise
    notes.append(f'{lead}: {lacking}')


def one_line(error: BaseException) -> str:
  return ' '.join(str(error).split()) or type(error).__name__


def printable(text: str) -> str:
  """Escapes what a terminal would obey; names come from the user's files."""
  return ''.join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
