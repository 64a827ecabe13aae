"""Checks many models in a worker process, so that a crash loses only one."""

from collections.abc import Sequence
import concurrent.futures
import enum
import functools
import multiprocessing
import signal
import traceback
from typing import NamedTuple

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.commands.check import checking
from mujoco_parity.core import results
from mujoco_parity.io import models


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
  pool = _new_pool()
  try:
    for index, source in enumerate(sources):
      label = errors.printable(models.label(source))
      for name in backends:
        try:
          with progress.task(
            f'model {index + 1} of {len(sources)}, {name}: {label}'
          ):
            found.append(pool.submit(_check, source, name, request).result())
        except concurrent.futures.BrokenExecutor:
          reason = 'the process that ran this model crashed'
          found.append(_failed(source, name, Failure.CRASH, reason))
          pool = _new_pool()
  except KeyboardInterrupt:
    for child in multiprocessing.active_children():
      child.kill()
    raise
  finally:
    pool.shutdown()
  return found


def _new_pool() -> concurrent.futures.ProcessPoolExecutor:
  # not forked: neither CUDA nor JAX survives that
  context = multiprocessing.get_context('spawn')
  ignore = functools.partial(signal.signal, signal.SIGINT, signal.SIG_IGN)
  return concurrent.futures.ProcessPoolExecutor(1, context, ignore)


def _check(
  source: models.Source, name: str, request: checking.Request
) -> Checked:
  try:
    return Checked(checking.Job(source, request).check(name))
  except errors.InputError as error:
    return _failed(source, name, Failure.BAD_INPUT, str(error))
  except Exception as error:
    if shortage := errors.shortage(error):
      return _failed(source, name, Failure.SHORTAGE, shortage)
    traceback.print_exc()
    return _failed(
      source, name, Failure.OUR_BUG, f'a bug in mujoco-parity: {error!r}'
    )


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
