"""Checks many models in a worker process, so that a crash loses only one."""

from collections.abc import Callable, Sequence
import enum
import sys
from typing import Any, NamedTuple

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.commands import worker as worker_lib
from mujoco_parity.commands.check import checking
from mujoco_parity.core import results
from mujoco_parity.engines import table
from mujoco_parity.io import models
from mujoco_parity.tasks import loading


class Failure(enum.StrEnum):
  """What stopped the check of one of many models."""

  BAD_INPUT = 'bad input'
  CRASH = 'crash'
  SHORTAGE = 'shortage'
  OUR_BUG = 'bug'
  TIME = 'time'


class Checked(NamedTuple):
  result: results.Result
  failure: Failure | None = None


# checks a loaded model or task on the backend of some name
Runner = Callable[[models.Source, str, checking.Request], results.Result]


def _logged(
  source: models.Source, name: str, request: checking.Request
) -> results.Result:
  job = checking.Job(source, request, announce=checking.log_verdict)
  return job.check(name)


def check_each(
  sources: Sequence[models.Source],
  backends: Sequence[str],
  request: checking.Request,
) -> list[Checked]:
  """Returns a result for each model and backend, whatever became of it."""
  found = []
  with worker_lib.Worker(quiet=False) as worker:
    for index, source in enumerate(sources):
      label = errors.printable(models.label(source))
      for name in backends:
        text = f'model {index + 1} of {len(sources)}, {name}: {label}'
        with progress.task(text):
          found.append(check_in(worker, source, name, request))
  return found


def check_in(
  worker: worker_lib.Worker,
  source: models.Source,
  name: str | None,
  request: checking.Request,
  run: Runner = _logged,
  **waiting: Any,
) -> Checked:
  """Returns one result from a worker, whatever became of it.

  Args:
    worker: the process.
    source: the model or the task.
    name: of the backend; by default a task's own, or else the usual one.
    request: the options.
    run: makes the result, in the worker.
    **waiting: further arguments of `Worker.call`.
  """
  try:
    return worker.call(_check, source, name, request, run, **waiting)
  except errors.InconclusiveError as error:  # the answer itself did not fit
    return failed(source, name, Failure.SHORTAGE, str(error))
  except worker_lib.IncidentError as incident:
    reason = f'the process that ran this model crashed ({incident.what})'
    return failed(source, name, Failure.CRASH, reason)
  except worker_lib.BugError as error:
    print(error, file=sys.stderr)
    raised = str(error).strip().rpartition('\n')[2]
    reason = f'a bug in mujoco-parity: {raised}'
    return failed(source, name, Failure.OUR_BUG, reason)


def _check(
  source: models.Source,
  name: str | None,
  request: checking.Request,
  run: Runner = _logged,
) -> Checked:
  try:
    if loading.is_task(source):
      source = loading.load(source, name, request.device)
      name = source.backend_for(name or source.backend)
    return Checked(run(source, name or table.DEFAULT, request))
  except errors.InputError as error:
    return failed(source, name, Failure.BAD_INPUT, str(error))
  except Exception as error:
    if shortage := errors.shortage(error):
      return failed(source, name, Failure.SHORTAGE, shortage)
    raise


def failed(
  source: models.Source, name: str | None, failure: Failure, reason: str
) -> Checked:
  result = results.Result(
    models.label(source),
    name or table.DEFAULT,
    results.INCONCLUSIVE,
    reason=reason,
    extra={'error': failure.value},
  )
  return Checked(result, failure)
