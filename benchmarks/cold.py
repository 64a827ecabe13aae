"""Times a first verdict, in new processes that start from an empty cache."""

from collections.abc import Callable
import concurrent.futures
import dataclasses
import multiprocessing
import os
import tempfile
import time
from typing import Any, TypeVar
from unittest import mock

import mujoco_warp as mjw
import warp as wp

import mujoco_parity
from mujoco_parity.engines.warp import runtime
from mujoco_parity.io import models

_Out = TypeVar('_Out')


@dataclasses.dataclass(frozen=True)
class Waits:
  """Seconds of a default `check`, from the start of its process."""

  verdict: str
  cold: float
  slowest_kernel: float  # within `cold`
  plain_step: float  # not a check: one mjw.step, from an empty cache
  after_step: float  # in the cache that this step left
  warm: float


def measure(path: str, device: str | None) -> Waits:
  with tempfile.TemporaryDirectory() as cache:
    cold, (verdict, slowest) = _timed(_check, cache, path, device)
  with tempfile.TemporaryDirectory() as cache:
    waits = [
      _timed(each, cache, path, device)[0] for each in (_step, _check, _check)
    ]
  return Waits(verdict, cold, slowest, *waits)


def _timed(
  work: Callable[[str, str | None], _Out], cache: str, *arguments: Any
) -> tuple[float, _Out]:
  start = time.perf_counter()
  with (
    mock.patch.dict(os.environ, WARP_CACHE_PATH=cache, CUDA_CACHE_PATH=cache),
    concurrent.futures.ProcessPoolExecutor(
      1, multiprocessing.get_context('spawn')
    ) as pool,
  ):
    result = pool.submit(work, *arguments).result()
  return time.perf_counter() - start, result


def _step(path: str, device: str | None) -> None:
  mjm = models.load(path)
  found = runtime.find_device(device)
  with runtime.running(found), wp.ScopedDevice(found):
    mjw.step(mjw.put_model(mjm), mjw.make_data(mjm))


def _check(path: str, device: str | None) -> tuple[str, float]:
  """Returns the verdict, and the longest that one module took to load."""
  load, slowest = wp.Module.load, 0.0

  def timed(*args: Any, **kwargs: Any) -> Any:
    nonlocal slowest
    start = time.perf_counter()
    result = load(*args, **kwargs)
    slowest = max(slowest, time.perf_counter() - start)
    return result

  with mock.patch.object(wp.Module, 'load', timed):
    (result,) = mujoco_parity.check(path, device=device).results
  return result.verdict, slowest
