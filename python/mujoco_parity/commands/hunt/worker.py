"""A process that runs calls, and whose crash or hang is only their outcome."""

from collections.abc import Callable
import faulthandler
import logging
import multiprocessing
from multiprocessing import connection
import os
import pathlib
import pickle
import re
import resource
import signal
import tempfile
import threading
import time
import traceback
from typing import Any, TypeVar

from mujoco_parity import errors
from mujoco_parity import progress

_Out = TypeVar('_Out')

CRASH, HANG, ERROR = 'crash', 'hang', 'error'

_POLL_SECONDS = 0.1
_MOST_CALLS = 60  # of one process, since backends keep all that they compile
_FRAME = re.compile(r'File "(.*)\.py", line \d+ in (\S+)')


class IncidentError(Exception):
  """An engine gave no answer.

  Attributes:
    kind: CRASH, HANG or ERROR.
    what: the signal, the exit code or the exception.
    place: the function in which it happened.
    details: the Python stack, or the exception's message.
  """

  def __init__(self, kind: str, what: str, place: str, details: str) -> None:
    super().__init__(kind, what, place, details)
    self.kind, self.what, self.place, self.details = kind, what, place, details


class BugError(Exception):
  """Our own code raised; the text is the traceback."""


class StoppedError(Exception):
  """The call was given up, since the hunt is over."""


class Worker:
  """Starts its process at the first call, and again after each incident."""

  def __init__(self, patience: float, threads: int, package: str | None):
    """Describes the process.

    Args:
      patience: seconds without the end of a task, after which a call counts
        as a hang.
      threads: how many it may use.
      package: the engine's, whose frames say most about where it crashed.
    """
    self._patience, self._threads, self._package = patience, threads, package
    self._process: Any = None
    self._calls = 0

  def _start(self) -> None:
    # not forked: neither CUDA nor JAX survives that
    context = multiprocessing.get_context('spawn')
    self._pipe, theirs = context.Pipe()
    self._stack = tempfile.NamedTemporaryFile(prefix='mujoco-parity-stack-')
    self._last_progress = context.RawValue('d')
    arguments = theirs, self._stack.name, self._threads, self._last_progress
    process = context.Process(target=serve, args=arguments, daemon=True)
    process.start()
    self._process, self._calls = process, 0
    theirs.close()

  def close(self) -> None:
    """Ends the process, so that the next call has a new one."""
    if self._process is not None:
      self._process.kill()
      self._process.join()
      self._pipe.close()
      self._stack.close()
      self._process = None

  def call(
    self,
    function: Callable[..., _Out],
    *arguments: Any,
    is_over: Callable[[], bool],
    extra_seconds: float = 0,
  ) -> _Out:
    """Returns what a function returns in the process.

    Args:
      function: one that can be pickled.
      *arguments: its arguments.
      is_over: says when to give the call up.
      extra_seconds: that it may take on top of the patience.

    Raises:
      IncidentError: if the process crashed or hung, or the engine raised.
      StoppedError: if the call was given up.
      BugError: if our code raised.
      InputError: as the function did.
    """
    if self._calls >= _MOST_CALLS:
      self.close()
    if self._process is None:
      self._start()
    self._calls += 1
    self._last_progress.value = time.monotonic()
    patience = self._patience + extra_seconds
    try:
      self._pipe.send((function, arguments))
      while not self._pipe.poll(_POLL_SECONDS):
        if is_over():
          self.close()
          raise StoppedError
        if time.monotonic() > self._last_progress.value + patience:
          os.kill(self._process.pid, signal.SIGUSR1)
          self._process.join(1)  # while it writes its stack
          raise self._incident(HANG, 'no answer')
      value, error = self._pipe.recv()
    except (EOFError, ConnectionError):
      self._process.join(5)
      code = self._process.exitcode or 0
      incident = self._incident(
        CRASH, signal.Signals(-code).name if code < 0 else f'exit {code}'
      )
      # Ctrl-C also reaches a process that has not yet come to ignore it
      raise StoppedError if is_over() else incident from None
    if error is not None:
      raise error
    return value

  def _incident(self, kind: str, what: str) -> IncidentError:
    stack = pathlib.Path(self._stack.name).read_text(errors='replace')
    self.close()
    frames = [
      (path.split('/'), function) for path, function in _FRAME.findall(stack)
    ]
    package = (self._package or '').rpartition('.')[2]
    frames = [each for each in frames if package in each[0]] or frames
    place = f'{frames[0][0][-1]}.{frames[0][1]}' if frames else 'no known place'
    return IncidentError(kind, what, place, stack)


class _Heartbeat(logging.Handler):
  """Notes the time at which each task ends, in memory that the hunt reads."""

  def __init__(self, last_progress: Any) -> None:
    super().__init__()
    self._last_progress = last_progress

  def emit(self, record: logging.LogRecord) -> None:
    # a task that never ends goes on reporting, at INFO
    if record.levelno == logging.DEBUG:
      self._last_progress.value = time.monotonic()


def serve(
  pipe: connection.Connection, stack: str, threads: int, last_progress: Any
) -> None:
  """Answers calls until the hunt's process is gone."""
  progress.LOGGER.setLevel(logging.DEBUG)
  progress.LOGGER.addHandler(_Heartbeat(last_progress))
  signal.signal(signal.SIGINT, signal.SIG_IGN)
  resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
  os.environ['MUJOCO_PARITY_THREADS'] = str(threads)
  threading.Thread(target=_end_with_parent, daemon=True).start()
  with open(stack, 'w') as file, open(os.devnull, 'w') as nowhere:
    os.dup2(nowhere.fileno(), 1)
    os.dup2(nowhere.fileno(), 2)
    faulthandler.enable(file, all_threads=False)
    faulthandler.register(signal.SIGUSR1, file, all_threads=False)
    while True:
      call = pipe.recv_bytes()
      try:
        # here, so that a module which does not import is no engine's crash
        function, arguments = pickle.loads(call)
        pipe.send((function(*arguments), None))
      except (errors.InputError, IncidentError) as error:
        pipe.send((None, error))
      except Exception as error:
        if shortage := errors.shortage(error):
          pipe.send((None, errors.InconclusiveError(shortage)))
        else:
          pipe.send((None, BugError(traceback.format_exc())))


def _end_with_parent() -> None:
  parent = multiprocessing.parent_process()
  assert parent is not None
  parent.join()
  os._exit(1)
