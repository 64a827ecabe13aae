"""The measurements of the benchmark: levels 1 and 2 on MJWarp."""

from collections.abc import Callable, Iterator
import contextlib
import dataclasses
import importlib.util
import pathlib
import statistics
import time
from typing import Any
from unittest import mock

import mujoco

from mujoco_parity.commands.check import checking
from mujoco_parity.core import compiled
from mujoco_parity.core import threads
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.warp import engine as warp
from mujoco_parity.engines.warp import runtime
from mujoco_parity.io import models
from mujoco_parity.levels import comparison
from mujoco_parity.levels import verdict


@dataclasses.dataclass(frozen=True)
class Cost:
  """Seconds of levels 1 and 2.

  Attributes:
    total: from making the states to the verdict.
    floor: the engine calls within `total`.
    judging: from the backend's records to the ledger.
    mujoco: the calls of CPU MuJoCo within `judging`.
  """

  total: float = 0
  floor: float = 0
  judging: float = 0
  mujoco: float = 0


def packaged(package: str, path: str) -> str:
  spec = importlib.util.find_spec(package)
  assert spec and spec.submodule_search_locations
  return str(pathlib.Path(spec.submodule_search_locations[0], path))


def humanoid() -> str:
  return packaged('mujoco_warp', 'test_data/humanoid/humanoid.xml')


def hand() -> str:
  return packaged('mujoco', 'mjx/test_data/shadow_hand/scene_right.xml')


def recipe() -> str:
  return packaged('mujoco', 'doc/skills/parity/SKILL.md')


def machine(device: str | None) -> str:
  name = runtime.find_device(device).name
  return (
    f'MuJoCo {mujoco.__version__}, {threads.count()} threads, MJWarp on {name}'
  )


@contextlib.contextmanager
def _engine_time(spent: list[float], on_cpus: list[float]) -> Iterator[None]:
  """Adds up MJWarp's calls, and the CPU engines' as if on all threads."""

  def on_device(call: Callable[..., Any]) -> Any:
    def run(*args: Any, **kwargs: Any) -> Any:
      start = time.perf_counter()
      result = call(*args, **kwargs)
      warp.wp.synchronize()
      spent.append(time.perf_counter() - start)
      return result

    return run

  builds = (evaluator.host(), *map(evaluator.extension, ('f32', 'f64')))

  def in_mujoco(timing: bool) -> float:
    """Returns the seconds within MuJoCo's own functions since the last call."""
    return sum(build.time_calls(timing) for build in builds if build)

  def on_cpu(call: Callable[..., Any]) -> Any:
    def run(*args: Any) -> Any:
      result = call(*args)
      on_cpus.append(in_mujoco(True) / threads.count())
      return result

    return run

  with contextlib.ExitStack() as stack:
    in_mujoco(True)
    stack.callback(in_mujoco, False)
    callers = [(build.Evaluator, 'run') for build in builds if build]
    for owner, name in (*callers, (compiled.rules, 'judge')):
      run = on_cpu(getattr(owner, name))
      stack.enter_context(mock.patch.object(owner, name, run))
    for name in ('put_model', 'make_data', 'step'):
      call = on_device(getattr(warp.mjw, name))
      stack.enter_context(mock.patch.object(warp.mjw, name, call))
    yield


@dataclasses.dataclass
class _Clock:
  """Adds up the time within a method, and CPU MuJoCo's part of it."""

  on_cpus: list[float]  # as `_engine_time` fills it
  seconds: float = 0
  mujoco: float = 0

  def around(self, owner: object, name: str) -> Any:
    method = getattr(owner, name)

    def timed(*args: Any, **kwargs: Any) -> Any:
      start, calls = time.perf_counter(), len(self.on_cpus)
      result = method(*args, **kwargs)
      self.seconds += time.perf_counter() - start
      self.mujoco += sum(self.on_cpus[calls:])
      return result

    return mock.patch.object(owner, name, timed)


def ours(
  model: models.Source, count: int, device: str | None, rounds: int
) -> Cost:
  """Times making the states and judging them.

  The recipe finds no causes, so the experiments that do are left out.
  """

  def run(steps: int) -> Cost:
    request = checking.Request(levels=(1, 2), steps=steps, device=device)
    job = checking.Job(model, request)
    on_device: list[float] = []
    on_cpus: list[float] = []
    judging, backend = _Clock(on_cpus), _Clock(on_cpus)
    with _engine_time(on_device, on_cpus):
      start = time.perf_counter()
      sample = job.sample()
      judge = comparison.Comparison(job.setup('warp', sample.states))
      with judging.around(judge, 'run'), backend.around(judge, 'evaluate'):
        verdict.run(judge, sample, request.levels, job.label)
      return Cost(
        time.perf_counter() - start,
        sum(on_device) + sum(on_cpus),
        judging.seconds - backend.seconds,
        judging.mujoco,
      )

  run(min(count, 10_000))  # compiles or loads the kernels
  costs = [dataclasses.astuple(run(count)) for _ in range(rounds)]
  return Cost(*map(statistics.median, zip(*costs, strict=True)))
