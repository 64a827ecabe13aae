"""Checks each task in a process of its own, and keeps a report of each."""

from collections.abc import Sequence
import dataclasses
import hashlib
import json
import os
import pathlib
import re
import threading
import time
from typing import Any

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.commands import worker as worker_lib
from mujoco_parity.commands.check import checking
from mujoco_parity.commands.check import isolation
from mujoco_parity.commands.survey import result as result_lib
from mujoco_parity.commands.survey import rows
from mujoco_parity.core import results
from mujoco_parity.core import threads
from mujoco_parity.engines import registry
from mujoco_parity.report import envelope
from mujoco_parity.tasks import loading

_ENDING = '.survey.json'
_LONGEST_STEM = 80


@dataclasses.dataclass(frozen=True)
class Options:
  """How the tasks are run.

  Attributes:
    backend: its name; by default each task's own.
    flags: the user's flags that bear on a result, for the table to name.
    workers: how many run at once.
    time_limit: seconds for each, after which it is reported as far as it got.
    resume: whether to skip those that the folder has a finished report of,
      from the same flags and packages.
  """

  backend: str | None = None
  flags: str = ''
  workers: int = 1
  time_limit: float = 900
  resume: bool = False

  def __post_init__(self) -> None:
    for name in ('workers', 'time_limit'):
      if not (value := getattr(self, name)) > 0:
        raise errors.InputError(f'{name} must be more than 0, not {value}')


def survey(
  sources: Sequence[str],
  folder: pathlib.Path,
  request: checking.Request,
  options: Options,
) -> list[result_lib.Entry]:
  """Returns an entry for each report that the folder then holds.

  Args:
    sources: tasks or models; by default, all stock tasks.
    folder: gets a report of each. Those of other tasks stay in it.
    request: the options of each check.
    options: the rest.
  """
  try:
    folder.mkdir(parents=True, exist_ok=True)
  except OSError as error:
    raise errors.InputError(
      f'cannot make {folder}: {error.strerror}'
    ) from error
  flags, versions = options.flags, registry.versions()
  finished = {
    e.model for e in _entries(folder) if e.stands_for(flags, versions)
  }
  sources = sources or _stock()
  due = [s for s in sources if not (options.resume and s in finished)]
  abandoned = threading.Event()
  with progress.task('checking', len(due), 'tasks') as shown:

    def check(source: str) -> None:
      found = _checked(source, request, options, abandoned)
      if not abandoned.is_set():
        extra = {**found.extra, rows.FLAGS: flags}
        found = dataclasses.replace(found, extra=extra)
        report = envelope.Report(versions, (found,))
        report.save(folder / _file_name(source))
        progress.say(f'{source}: {found.verdict}')
        shown.done += 1

    threads.run(check, dict.fromkeys(due), options.workers, abandoned)
  return _entries(folder)


def _file_name(source: str) -> str:
  """Returns a name that any file system takes, and that no other source has."""
  stem = re.sub(r'[^A-Za-z0-9-]', '_', source)[-_LONGEST_STEM:]
  digest = hashlib.sha256(os.fsencode(source)).hexdigest()
  return f'{stem}-{digest[:8]}{_ENDING}'


def _stock() -> list[str]:
  with progress.task('listing the tasks'), worker_lib.Worker() as worker:
    if found := worker.call(loading.stock):
      return found
  raise errors.InputError(
    'neither playground nor mjlab is installed; install one, or name your own '
    'tasks or models'
  )


def _checked(
  source: str,
  request: checking.Request,
  options: Options,
  abandoned: threading.Event,
) -> results.Result:
  deadline, early = time.monotonic() + options.time_limit, list[Any]()
  try:
    share = max(threads.count() // options.workers, 1)
    with worker_lib.Worker(threads=share) as worker:
      return isolation.check_in(
        worker,
        source,
        options.backend,
        request,
        rows.check,
        is_over=lambda: abandoned.is_set() or time.monotonic() > deadline,
        answer=early.append,
      ).result
  except worker_lib.StoppedError:
    limit = f'the time limit of {options.time_limit:g} s'
    stopped = isolation.failed(
      source,
      options.backend,
      isolation.Failure.TIME,
      f'there was no verdict in {limit}',
    ).result
    if not early:
      return stopped
    return dataclasses.replace(
      early[0],
      notes=(f'{limit} ended the search for causes', *early[0].notes),
      extra={**early[0].extra, **stopped.extra},
    )


def _entries(folder: pathlib.Path) -> list[result_lib.Entry]:
  entries = []
  for path in sorted(folder.glob(f'*{_ENDING}')):
    try:
      entries.append(result_lib.Entry.of(json.loads(path.read_bytes())))
    except (OSError, ValueError, LookupError, TypeError) as error:
      raise errors.InputError(
        f'{path} is not a report of a survey ({errors.one_line(error)}); '
        'delete it, or choose another folder'
      ) from error
  return entries
