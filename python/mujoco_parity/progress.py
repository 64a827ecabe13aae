"""Says what a slow step is doing. Quick steps stay silent."""

from collections.abc import Iterator
import contextlib
import dataclasses
import logging
import threading
import time

LOGGER = logging.getLogger('mujoco_parity')

_FIRST_SECONDS = 3.0
_REPEAT_SECONDS = 15.0


@dataclasses.dataclass
class Task:
  """What is going on; the owner may change `text` as it advances."""

  text: str


_running: list[Task] = []


@contextlib.contextmanager
def task(text: str) -> Iterator[Task]:
  """Logs the innermost running task, at INFO, while the block takes long."""
  current = Task(text)
  done = threading.Event()
  start = time.monotonic()

  def report() -> None:
    wait = _FIRST_SECONDS
    while not done.wait(wait):
      if _running[-1:] == [current]:
        LOGGER.info('%s (%.0f s)', current.text, time.monotonic() - start)
      wait = _REPEAT_SECONDS

  _running.append(current)
  threading.Thread(target=report, daemon=True).start()
  try:
    yield current
  finally:
    done.set()
    _running.remove(current)
