"""Says what a slow step is doing. Quick steps stay silent."""

from collections.abc import Iterator
import contextlib
import dataclasses
import logging
import os
import threading
import time
from typing import TextIO

from mujoco_parity import errors

LOGGER = logging.getLogger('mujoco_parity')

# seconds before a task's first report, and between its later ones
_LOG_PACE = (3.0, 15.0)
_TERMINAL_PACE = (1.0, 0.2)
_BAR_WIDTH = 20
_ERASE = '\r\x1b[K'


@dataclasses.dataclass
class Task:
  """What is going on; the owner may change it as it advances."""

  text: str
  total: int = 0  # parts, if they are counted
  unit: str = ''  # what the parts are
  done: int = 0

  def __str__(self) -> str:
    if not self.total:
      return self.text
    return f'{self.text}: {self.done} of {self.total} {self.unit}'


class Terminal(logging.StreamHandler[TextIO]):
  """Keeps the running task on one line, with a bar if its parts are counted."""

  def emit(self, record: logging.LogRecord) -> None:
    line = errors.printable(record.getMessage())
    with contextlib.suppress(OSError):
      if (shown := getattr(record, 'task', None)) is None:
        line = f'... {line}\n'
      else:
        columns = os.get_terminal_size(self.stream.fileno()).columns or 80
        line = f'{_bar(shown)} {line}'[: columns - 1]
      self.stream.write(_ERASE + line)
      self.stream.flush()

  def erase(self) -> None:
    with contextlib.suppress(OSError):
      self.stream.write(_ERASE)
      self.stream.flush()


def _bar(shown: Task) -> str:
  if not shown.total:
    return '...'
  return f'[{"#" * (_BAR_WIDTH * shown.done // shown.total):<{_BAR_WIDTH}}]'


def say(text: str, **extra: object) -> None:
  """Logs at INFO, as a line that stays, what a run has found so far."""
  LOGGER.info('%s', errors.printable(text), extra=extra)


_running: list[Task] = []


@contextlib.contextmanager
def task(text: str, total: int = 0, unit: str = '') -> Iterator[Task]:
  """Logs the innermost task at INFO while it takes long; its end at DEBUG."""
  current = Task(text, total, unit)
  done = threading.Event()
  start = time.monotonic()
  terminals = [each for each in LOGGER.handlers if isinstance(each, Terminal)]

  def report() -> None:
    wait, later = _TERMINAL_PACE if terminals else _LOG_PACE
    while not done.wait(wait):
      if _running and _running[-1] is current:
        seconds = time.monotonic() - start
        LOGGER.info('%s (%.0f s)', current, seconds, extra={'task': current})
      wait = later

  _running.append(current)
  reporter = threading.Thread(target=report, daemon=True)
  reporter.start()
  try:
    yield current
  finally:
    done.set()
    reporter.join()
    _running[:] = [each for each in _running if each is not current]
    for terminal in () if _running else terminals:
      terminal.erase()
    LOGGER.debug('%s: ended after %.1f s', current, time.monotonic() - start)
