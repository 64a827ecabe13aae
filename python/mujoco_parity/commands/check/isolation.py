"""Checks many models in a worker process, so that a crash loses only one."""

from collections.abc import Sequence
import enum
import sys
from typing import NamedTuple

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.commands import worker as worker_lib
from mujoco_parity.commands.check import checking
from mujoco_parity.core import results
from mujoco_parity.io import models
from mujoco_parity.tasks import loading


class Failure(enum.StrEnum):
  """What stopped the check of one of many models."""

  BAD_INPUT = 'bad input'
  CRASH = 'crash'
  SHORTAGE = 'shortage'
  OUR_BUG = 'bug'


class Checked(NamedTuple):
  result: results.Result
  failure: Failure | None = None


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
          found.append(_check_in(worker, source, name, request))
  return found


def _check_in(
  worker: worker_lib.Worker,
  source: models.Source,
  name: str,
  request: checking.Request,
) -> Checked:
  try:
    return worker.call(_check, source, name, request)
  except errors.InconclusiveError as error:  # the answer itself did not fit
    return _failed(source, name, Failure.SHORTAGE, str(error))
  except worker_lib.IncidentError as incident:
    reason = f'the process that ran this model crashed ({incident.what})'
    return _failed(source, name, Failure.CRASH, reason)
  except worker_lib.BugError as error:
    print(error, file=sys.stderr)
    raised = str(error).strip().rpartition('\n')[2]
    reason = f'a bug in mujoco-parity: {raised}'
    return _failed(source, name, Failure.OUR_BUG, reason)


def _check(
  source: models.Source, name: str, request: checking.Request
) -> Checked:
  try:
    if loading.is_task(source):
      source = loading.load(source, name, request.device)
      name = source.backend_for(name)
    job = checking.Job(source, request, announce=checking.log_verdict)
    return Checked(job.check(name))
  except errors.InputError as error:
    return _failed(source, name, Failure.BAD_INPUT, str(error))
  except Exception as error:
    if shortage := errors.shortage(error):
      return _failed(source, name, Failure.SHORTAGE, shortage)
    raise


def _failed(
  source: models.Source, name: str, failure: Failure, reason: str
) -> Checked:
  result = results.Result(
    models.label(source),
    name,
    results.INCONCLUSIVE,
    reason=reason,
    extra={'error': failure.value},
  )
  return Checked(result, failure)
