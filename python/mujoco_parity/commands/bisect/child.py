"""Runs one check under another environment's Python, with our own sources."""

import contextlib
import dataclasses
import pathlib
from typing import NamedTuple, TypeVar

from mujoco_parity import errors
from mujoco_parity.commands import worker as worker_lib
from mujoco_parity.commands.bisect import result as result_lib
from mujoco_parity.commands.check import checking
from mujoco_parity.core import results
from mujoco_parity.engines import registry

_Part = TypeVar('_Part', results.Result, results.Finding)


class Failure(NamedTuple):
  """Why a check gave no result."""

  reason: str
  bad_input: bool = False


def check(
  python: pathlib.Path, model: str, backend: str, request: checking.Request
) -> result_lib.Checked | Failure:
  """Returns what a check gave there. A crash of the engine loses only that."""
  try:
    with worker_lib.Worker(python=python) as worker:
      return worker.call(_checked, model, backend, request)
  except errors.InputError as error:
    return Failure(str(error), bad_input=True)
  except worker_lib.IncidentError as incident:
    if incident.what.startswith('SIG'):
      return Failure(f'the check crashed: {incident.what}')
    return Failure(f'the check failed: {incident.details or incident.what}')
  except (worker_lib.BugError, errors.InconclusiveError) as error:
    return Failure(f'the check failed: {str(error).strip().splitlines()[-1]}')


def _checked(
  model: str, backend: str, request: checking.Request
) -> result_lib.Checked:
  """Runs in the other environment."""
  result = _check(checking.Job(model, request), backend)
  standing = [f.signature for f in result.findings if f.accepted is None]
  accepted = [f.signature for f in result.findings if f.accepted is not None]
  findings = tuple(map(_public, result.findings))
  return result_lib.Checked(
    dataclasses.replace(_public(result), findings=findings),
    tuple(dict.fromkeys(map(str, standing))),
    tuple(map(str, accepted)),
    registry.versions(),
  )


def _check(job: checking.Job, backend: str) -> results.Result:
  """Saves the trace that was asked for only where one can hold the check."""
  if job.request.save_trace is not None:
    with contextlib.suppress(errors.InconclusiveError):  # the check reports it
      if job.sample().batch is not None:
        job.request = dataclasses.replace(job.request, save_trace=None)
  return job.check(backend)


def _public(value: _Part) -> _Part:
  """Drops the unwritten fields, which hold objects of this version's MuJoCo."""
  listed = dataclasses.fields(value)
  private = {f.name: f.default for f in listed if not f.repr}
  return dataclasses.replace(value, **private)  # type: ignore[arg-type]
