"""A process that runs calls, and whose crash or hang is only their outcome."""

from collections.abc import Callable
import ctypes
import faulthandler
import logging
import math
import multiprocessing
from multiprocessing import connection
import os
import pathlib
import pickle
import re
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from typing import Any, IO, NamedTuple, Self, TypeVar

from mujoco_parity import errors
from mujoco_parity import progress

_Out = TypeVar('_Out')

CRASH, HANG, ERROR = 'crash', 'hang', 'error'

_POLL_SECONDS = 0.1
_MOST_CALLS = 60  # of one process, since backends keep all that they compile
_FRAME = re.compile(r'File "(.*)\.py", line \d+ in (\S+)')
_PR_SET_PDEATHSIG = 1
_PACKAGE = pathlib.Path(errors.__file__).absolute().with_name('__init__.py')
# The package is imported by its file. If its folder were on the path of another
# environment's Python, the MuJoCo that is installed beside it would come too.
_START = """
import importlib.util, signal, sys
from multiprocessing import connection
signal.signal(signal.SIGINT, signal.SIG_IGN)
descriptor, package, *path = sys.argv[1:]
sys.path[:] = path or sys.path
spec = importlib.util.spec_from_file_location('mujoco_parity', package)
sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
spec.loader.exec_module(module)
pipe = connection.Connection(int(descriptor))
serve, *arguments = pipe.recv()
serve(pipe, *arguments)
"""


class IncidentError(Exception):
  """An engine gave no answer.

  Attributes:
    kind: CRASH, HANG or ERROR.
    what: the signal, the exit code or the exception.
    place: the function in which it happened.
    details: the Python stack, or else the last that was said of it.
  """

  def __init__(self, kind: str, what: str, place: str, details: str) -> None:
    super().__init__(kind, what, place, details)
    self.kind, self.what, self.place, self.details = kind, what, place, details


class BugError(Exception):
  """Our own code raised; the text is the traceback."""


class StoppedError(Exception):
  """The call was given up, since its caller no longer wants the answer."""


class _Question(NamedTuple):
  value: Any


_to_parent: list[connection.Connection] = []  # in a worker's process


def ask(question: Any) -> Any:
  """In a call that a worker runs, returns what the caller's `answer` gives."""
  (pipe,) = _to_parent
  pipe.send(_Question(question))
  return pipe.recv()


class Worker:
  """Starts its process at the first call, and again after each incident.

  The process is not forked, since neither CUDA nor JAX survives that. It never
  outlives the thread that started it, however that ends.
  """

  def __init__(
    self,
    patience: float = math.inf,
    threads: int | None = None,
    package: str | None = None,
    python: pathlib.Path | None = None,
    quiet: bool = True,
    most_calls: float = _MOST_CALLS,
  ) -> None:
    """Describes the process.

    Args:
      patience: seconds without the end of a task, after which a call counts
        as a hang.
      threads: how many it may use; by default, as many as we may.
      package: the engine's, whose frames say most about where it crashed.
      python: that of another environment, in which to run our own sources.
      quiet: whether what it prints is kept from the user.
      most_calls: after which the process is replaced by a new one.
    """
    self._patience, self._threads, self._package = patience, threads, package
    self._python, self._quiet = python, quiet
    self._most_calls = most_calls
    self._process: subprocess.Popen[bytes] | None = None
    self._calls = 0

  def __enter__(self) -> Self:
    return self

  def __exit__(self, *_: object) -> None:
    self.close()

  def _start(self) -> subprocess.Popen[bytes]:
    self._pipe, theirs = multiprocessing.Pipe()
    # the process writes its stack here, and touches it whenever a task ends
    self._stack = tempfile.TemporaryFile()
    self._said = tempfile.TemporaryFile()
    start = ['-c', _START, str(theirs.fileno()), str(_PACKAGE)]
    command = [sys.executable, '-P', *start, *map(str, sys.path)]
    with theirs:
      process = subprocess.Popen(
        [str(self._python), '-I', *start] if self._python else command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL if self._quiet else None,
        stderr=self._said if self._quiet else None,
        pass_fds=(theirs.fileno(), self._stack.fileno()),
      )
    self._calls = 0
    return process

  def close(self) -> None:
    """Ends the process, so that the next call has a new one."""
    if self._process is not None:
      self._process.kill()
      self._process.wait()
      self._process = None
      for each in (self._pipe, self._stack, self._said):
        each.close()

  def call(
    self,
    function: Callable[..., _Out],
    *arguments: Any,
    is_over: Callable[[], bool] = lambda: False,
    extra_seconds: float = 0,
    answer: Callable[[Any], Any] = lambda _: None,
  ) -> _Out:
    """Returns what a function returns in the process.

    Args:
      function: one that can be pickled.
      *arguments: its arguments.
      is_over: says when to give the call up.
      extra_seconds: that it may take on top of the patience.
      answer: is given what the function asks. The patience then starts anew.

    Raises:
      IncidentError: if the process crashed or hung, or the engine raised.
      StoppedError: if the call was given up.
      BugError: if our code raised.
      InputError: as the function did.
      InconclusiveError: if memory or disk space ran out.
    """
    if self._calls >= self._most_calls:
      self.close()
    messages: list[Any] = [(function, arguments)]
    if self._process is None:
      self._process = self._start()
      messages.insert(
        0, (serve, self._stack.fileno(), self._threads, os.getpid())
      )
    process = self._process
    self._calls += 1
    try:
      for message in messages:
        self._pipe.send(message)
      while True:
        self._wait(process, self._patience + extra_seconds, is_over)
        if not isinstance(received := self._pipe.recv(), _Question):
          break
        self._pipe.send(answer(received.value))
      value, error = received
    except (EOFError, ConnectionError):
      code = _exit_code(process, 5) or 0
      incident = self._incident(
        CRASH, signal.Signals(-code).name if code < 0 else f'exit {code}'
      )
      # Ctrl-C also reaches a process that has not yet come to ignore it
      raise StoppedError if is_over() else incident from None
    except BaseException:
      self.close()  # its answer would be taken for that of the next call
      raise
    if error is not None:
      raise error
    return value

  def _wait(
    self,
    process: subprocess.Popen[bytes],
    patience: float,
    is_over: Callable[[], bool],
  ) -> None:
    """Returns when there is an answer, or the process has ended."""
    touched, since = None, time.monotonic()
    while not self._pipe.poll(_POLL_SECONDS):
      if is_over():
        raise StoppedError
      if (now := os.fstat(self._stack.fileno()).st_mtime_ns) != touched:
        touched, since = now, time.monotonic()
      if time.monotonic() > since + patience:
        process.send_signal(signal.SIGUSR1)
        _exit_code(process, 1)  # while it writes its stack
        raise self._incident(HANG, 'no answer')

  def _incident(self, kind: str, what: str) -> IncidentError:
    stack, said = _text(self._stack), _text(self._said)
    self.close()
    frames = [
      (path.split('/'), function) for path, function in _FRAME.findall(stack)
    ]
    package = (self._package or '').rpartition('.')[2]
    frames = [each for each in frames if package in each[0]] or frames
    place = f'{frames[0][0][-1]}.{frames[0][1]}' if frames else 'no known place'
    last_words = said.strip().rpartition('\n')[2]
    return IncidentError(kind, what, place, stack or last_words)


def _exit_code(process: subprocess.Popen[bytes], seconds: float) -> int | None:
  try:
    return process.wait(seconds)
  except subprocess.TimeoutExpired:
    return None


def _text(file: IO[bytes]) -> str:
  file.seek(0)
  return file.read().decode(errors='replace')


class _Heartbeat(logging.Handler):
  """Touches a file whenever a task ends."""

  def __init__(self, descriptor: int) -> None:
    super().__init__()
    self._descriptor = descriptor

  def emit(self, record: logging.LogRecord) -> None:
    # a task that never ends goes on reporting, at INFO
    if record.levelno == logging.DEBUG:
      os.utime(self._descriptor)


def serve(
  pipe: connection.Connection, stack: int, threads: int | None, parent: int
) -> None:
  """Is the process: answers calls until its parent is gone."""
  _end_with(parent)
  _to_parent.append(pipe)
  os.set_inheritable(pipe.fileno(), False)
  progress.LOGGER.setLevel(logging.DEBUG)
  progress.LOGGER.addHandler(_Heartbeat(stack))
  progress.LOGGER.propagate = False
  resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
  if threads:
    os.environ['MUJOCO_PARITY_THREADS'] = str(threads)
  faulthandler.enable(stack, all_threads=False)
  faulthandler.register(signal.SIGUSR1, stack, all_threads=False)
  while True:
    try:
      call = pipe.recv_bytes()
    except (EOFError, ConnectionError):
      return
    try:
      # here, so that a module which does not import is no engine's crash
      function, arguments = pickle.loads(call)
      answer = function(*arguments), None
      sys.stdout.flush()  # since the process ends by being killed
      pipe.send(answer)
    except (errors.InputError, IncidentError) as error:
      pipe.send((None, error))
    except Exception as error:
      if shortage := errors.shortage(error):
        pipe.send((None, errors.InconclusiveError(shortage)))
      else:
        pipe.send((None, BugError(traceback.format_exc())))


def _end_with(parent: int) -> None:
  # Linux does it even if this process hangs while it holds the GIL
  if prctl := getattr(ctypes.CDLL(None), 'prctl', None):
    prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))

  def watch() -> None:
    while os.getppid() == parent:
      time.sleep(_POLL_SECONDS)
    os._exit(1)

  threading.Thread(target=watch, daemon=True).start()
