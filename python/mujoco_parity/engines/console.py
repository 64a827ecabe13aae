"""Keeps what engines print off the terminal, and sums it up for the report.

Kernels print through C, to the descriptor that all threads share. It is
diverted to a file while an engine runs. The lines that an engine is known to
print are taken out and counted, and all else is passed on.
"""

import collections
from collections.abc import Callable, Iterator
import contextlib
import ctypes
import fcntl
import io
import os
import re
import sys
import tempfile
import threading
import time
from typing import Any, NamedTuple, TextIO

from mujoco_parity.engines import guest

_LIBC = ctypes.CDLL(None)
_FULLY_BUFFERED, _LINE_BUFFERED = 0, 1
_POLL_SECONDS = 0.1  # how late another thread's line may appear
_MOST_KINDS = 3  # the most kinds of warning that a note names


class Vocabulary(NamedTuple):
  """What one engine's compiled code can print.

  Attributes:
    title: what reports call the engine.
    pattern: returns a regex that matches one line. Its group `warning` matches
      if the line begins a warning. It is called only once something was
      printed.
    flush: makes the engine's devices flush what they have printed so far.
  """

  title: str
  pattern: Callable[[], re.Pattern[bytes]]
  flush: Callable[[], None] = lambda: None


class Tally:
  """The warnings and remarks of engines within one `listening` block."""

  def __init__(self) -> None:
    # counted by the engine's title and the warning's words before any advice or
    # number
    self.warnings: collections.Counter[tuple[str, str]] = collections.Counter()
    self.remarks: dict[str, None] = {}

  def notes(self) -> list[str]:
    """Returns a sentence for each engine that warned, and each remark once."""
    titles = dict.fromkeys(title for title, _ in self.warnings)
    return [*map(self._sentence, titles), *self.remarks]

  def _sentence(self, title: str) -> str:
    own = [(w, n) for (t, w), n in self.warnings.most_common() if t == title]
    listed = [f'"{words}" ({count:,})' for words, count in own[:_MOST_KINDS]]
    if len(own) > _MOST_KINDS:
      listed.append('others')
    total = sum(count for _, count in own)
    counted = 'a warning' if total == 1 else f'{total:,} warnings'
    return f'{title} printed {counted} along the way: {", ".join(listed)}'


_vocabularies: list[Vocabulary] = []
_tallies: list[Tally] = []
_buffers: list[tuple[int, io.StringIO]] = []  # each capture's thread and buffer


def expect(vocabulary: Vocabulary) -> None:
  """Makes `captured` take an engine's lines out of the standard output."""
  _vocabularies.append(vocabulary)


def remark(sentence: str) -> None:
  """Adds a sentence about an engine to the report, at most once."""
  for tally in _tallies[:1]:
    tally.remarks[sentence] = None


@contextlib.contextmanager
def listening() -> Iterator[Tally]:
  """Counts the warnings that `captured` takes, and gathers the remarks.

  Yields:
    The tally. In a nested block it stays empty, so that everything is reported
    only once.
  """
  _tallies.append(tally := Tally())
  try:
    yield tally
  finally:
    _tallies.remove(tally)


def checkpoint() -> Callable[[], None]:
  """Returns a function that forgets the warnings which are counted from now."""
  counted = [(tally, tally.warnings.copy()) for tally in _tallies]

  def forget() -> None:
    for tally, warnings in counted:
      tally.warnings = warnings.copy()

  return forget


class _Diversion:
  """Redirects a descriptor to a file, and forwards the lines a filter keeps.

  A pipe would not do, since code that holds the GIL could fill it and deadlock.
  """

  def __init__(self, descriptor: int, keep: Callable[[bytes], bytes]) -> None:
    self._descriptor, self._keep = descriptor, keep
    self._unfinished = b''
    self._lock, self._ended = threading.Lock(), threading.Event()
    _LIBC.fflush(None)
    with tempfile.NamedTemporaryFile('ab') as file:
      self._reader = open(file.name, 'rb', buffering=0)
      # this lock lasts as long as any process can write to the file
      with contextlib.suppress(OSError):
        fcntl.flock(file, fcntl.LOCK_SH)
      self._original = os.dup(descriptor)
      os.dup2(file.fileno(), descriptor)
    self._thread = threading.Thread(target=self._follow, daemon=True)
    self._thread.start()

  def drain(self, whole_lines: bool = True) -> None:
    """Filters what has been printed so far."""
    _LIBC.fflush(None)
    with self._lock:
      if self._reader.closed:
        return
      text = self._unfinished + self._reader.readall()
      end = text.rfind(b'\n') + 1 if whole_lines else len(text)
      kept = self._keep(text[:end]) if end else b''
      self._unfinished = text[end:]
      # This error would have gone to the writer.
      with contextlib.suppress(OSError):
        while kept:
          kept = kept[os.write(self._original, kept) :]

  def _has_writers(self) -> bool:
    """Whether the file is still open for writing, as in a child process."""
    try:
      fcntl.flock(self._reader, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
      return isinstance(error, BlockingIOError)
    return False

  def _follow(self) -> None:
    while not self._ended.wait(_POLL_SECONDS):
      self.drain()
    while self._has_writers():
      self.drain()
      time.sleep(_POLL_SECONDS)
    self.drain(whole_lines=False)
    with self._lock:
      self._reader.close()
      os.close(self._original)

  def end(self) -> None:
    self.drain()
    os.dup2(self._original, self._descriptor)
    self.drain(whole_lines=False)
    is_over = not self._has_writers()
    self._ended.set()
    if is_over:
      self._thread.join()


@contextlib.contextmanager
def filtered(
  descriptor: int, keep: Callable[[bytes], bytes]
) -> Iterator[_Diversion]:
  """Filters every line that is written to a descriptor through `keep`."""
  diversion = _Diversion(descriptor, keep)
  try:
    yield diversion
  finally:
    diversion.end()


def _without_warnings(printed: bytes) -> bytes:
  """Counts and removes the lines that engines printed."""
  # each world of a batch may print the same line, which is then read once
  lines = printed.splitlines(keepends=True)
  left = {
    line: _without_warning(line, count)
    for line, count in collections.Counter(lines).items()
  }
  return b''.join(map(left.__getitem__, lines))


def _without_warning(line: bytes, count: int) -> bytes:
  """Returns what no engine printed of a line that came `count` times."""
  for title, pattern, _ in _vocabularies:
    if not (found := pattern().search(line)):
      continue
    if warning := found['warning']:
      text = warning.decode(errors='replace')
      words = re.split(r' - | ?[:,(=]| \d', text.removeprefix('Warning: '))[0]
      for _, buffer in list(_buffers):
        buffer.write(text + '\n')
      for tally in _tallies[:1]:
        tally.warnings[title, words] += count
    return line[: found.start()]
  return line


def _flush_devices() -> None:
  for vocabulary in _vocabularies:
    vocabulary.flush()


class _ByThread:
  """Replaces sys.stdout, and diverts only the threads that are capturing."""

  def __init__(self, stream: TextIO) -> None:
    self._stream = stream

  def write(self, text: str) -> int:
    thread = threading.get_ident()
    own = [buffer for owner, buffer in list(_buffers) if owner == thread]
    return (own[-1] if own else self._stream).write(text)

  def __getattr__(self, name: str) -> Any:
    return getattr(self._stream, name)


@contextlib.contextmanager
def _whole_lines() -> Iterator[None]:
  """Makes C's stdout line-buffered, so that no other thread splits a line."""
  if not hasattr(_LIBC, '__flbf'):
    yield
    return
  stream = ctypes.c_void_p.in_dll(_LIBC, 'stdout')
  unbuffered = getattr(_LIBC, '__fbufsize')(stream) == 1
  was_full = not (
    unbuffered or getattr(_LIBC, '__flbf')(stream) or os.isatty(1)
  )
  if not unbuffered:
    _LIBC.setvbuf(stream, None, _LINE_BUFFERED, 0)
  try:
    yield
  finally:
    if was_full:
      _LIBC.setvbuf(stream, None, _FULLY_BUFFERED, 0)


@guest.shared
@contextlib.contextmanager
def _diverted() -> Iterator[_Diversion]:
  with (
    guest.attribute(sys, 'stdout', _ByThread(sys.stdout)),
    _whole_lines(),
    filtered(1, _without_warnings) as diversion,
  ):
    yield diversion


@contextlib.contextmanager
def captured() -> Iterator[io.StringIO]:
  """Captures what this thread prints in Python, and the engines' warnings.

  Yields:
    A buffer that holds both when the block has ended. A repeated warning may
    appear in it only once.
  """
  entry = threading.get_ident(), io.StringIO()
  _flush_devices()  # what the user's own kernels printed is for the user
  with _diverted() as diversion:
    _buffers.append(entry)
    try:
      yield entry[1]
    finally:
      try:
        _flush_devices()
        diversion.drain()
      finally:
        _buffers.remove(entry)
