"""Captures what compiled code prints."""

from collections.abc import Iterator
import contextlib
import ctypes
import io
import os
import sys
import tempfile


@contextlib.contextmanager
def captured(descriptor: int = 1) -> Iterator[io.StringIO]:
  """Diverts a stream; the yielded buffer has its text when the block ends."""
  text = io.StringIO()
  libc = ctypes.CDLL(None)
  sys.stdout.flush()
  libc.fflush(None)
  original = os.dup(descriptor)
  with tempfile.TemporaryFile() as file:
    os.dup2(file.fileno(), descriptor)
    try:
      with contextlib.redirect_stdout(text):
        yield text
    finally:
      libc.fflush(None)
      os.dup2(original, descriptor)
      os.close(original)
      file.seek(0)
      text.write(file.read(1 << 20).decode(errors='replace'))
