"""The measurements of the benchmark: levels 1 and 2 on MJWarp."""

from collections.abc import Callable, Iterator
import contextlib
import dataclasses
import importlib.util
import pathlib
import re
import resource
import statistics
import time
from typing import Any
from unittest import mock

import mujoco
import numpy as np

from mujoco_parity.commands.check import checking
from mujoco_parity.core import states
from mujoco_parity.core import threads
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.warp import engine as warp
from mujoco_parity.engines.warp import runtime
from mujoco_parity.io import models
from mujoco_parity.levels import comparison
from mujoco_parity.levels import verdict
from mujoco_parity.tasks import seeded


@dataclasses.dataclass(frozen=True)
class Cost:
  total: float
  floor: float  # the engine calls within `total`


def packaged(package: str, path: str) -> str:
  spec = importlib.util.find_spec(package)
  assert spec and spec.submodule_search_locations
  return str(pathlib.Path(spec.submodule_search_locations[0], path))


def humanoid() -> str:
  return packaged('mujoco_warp', 'test_data/humanoid/humanoid.xml')


def hand() -> str:
  return packaged('mujoco', 'mjx/test_data/shadow_hand/scene_right.xml')


def machine(device: str | None) -> str:
  name = runtime.find_device(device).name
  return (
    f'MuJoCo {mujoco.__version__}, {threads.count()} threads, MJWarp on {name}'
  )


def _peak_memory() -> int:
  return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


_IMPORTS = _peak_memory()


def memory() -> int:
  """Returns the bytes of the process's peak, over that after the imports."""
  return _peak_memory() - _IMPORTS


@contextlib.contextmanager
def _engine_time(spent: list[float]) -> Iterator[None]:
  """Adds up MJWarp's calls, and the CPU engines' as if on all threads."""

  def on_device(call: Callable[..., Any]) -> Any:
    def run(*args: Any, **kwargs: Any) -> Any:
      start = time.perf_counter()
      result = call(*args, **kwargs)
      warp.wp.synchronize()
      spent.append(time.perf_counter() - start)
      return result

    return run

  def on_cpu(call: Callable[..., Any]) -> Any:
    def run(
      engine: Any, program: Any, count: int, used: int, edits: Any
    ) -> Any:
      # this thread does one of `used` equal parts; waiting for the GIL is not
      # in its time, and so counts against us
      start = time.thread_time()
      result = call(engine, program, count, used, edits)
      spent.append((time.thread_time() - start) * used / threads.count())
      return result

    return run

  with contextlib.ExitStack() as stack:
    builds = (evaluator.host(), *map(evaluator.extension, ('f32', 'f64')))
    for build in filter(None, builds):
      run = on_cpu(build.Evaluator.run)
      stack.enter_context(mock.patch.object(build.Evaluator, 'run', run))
    for name in ('put_model', 'make_data', 'step'):
      call = on_device(getattr(warp.mjw, name))
      stack.enter_context(mock.patch.object(warp.mjw, name, call))
    yield


def ours(
  model: models.Source, count: int, device: str | None, rounds: int
) -> Cost:
  """Times making the states and judging them.

  The recipe finds no causes, so the experiments that do are left out.
  """

  def run(steps: int) -> tuple[float, float]:
    request = checking.Request(levels=(1, 2), steps=steps, device=device)
    job = checking.Job(model, request)
    spent: list[float] = []
    with _engine_time(spent):
      start = time.perf_counter()
      sample = job.sample()
      judge = comparison.Comparison(job.setup('warp', sample.states))
      verdict.run(judge, sample, request.levels, job.label)
      return time.perf_counter() - start, sum(spent)

  run(min(count, 10_000))  # compiles or loads the kernels
  totals, floors = zip(*(run(count) for _ in range(rounds)), strict=True)
  return Cost(statistics.median(totals), statistics.median(floors))


def recipe(path: str, count: int, device: str | None) -> float:
  """Returns the recipe's seconds a state, run from MuJoCo's own document."""
  text = pathlib.Path(
    packaged('mujoco', 'doc/skills/parity/SKILL.md')
  ).read_text()
  functions: dict[str, Any] = {}
  for block in re.findall(r'```python\n(.*?)```', text, re.DOTALL):
    exec(block, functions)

  mjm = models.load(path)
  start = states.initial(mjm, 0 if mjm.nkey else None)
  plan = seeded.controls(mjm, start, count, np.random.default_rng(0))
  controls = plan.parts.get('ctrl', np.zeros((count, 0)))

  def run() -> float:
    begin, mjd, visited = time.perf_counter(), start.to_data(mjm), []
    for ctrl in controls:
      mjd.ctrl = ctrl
      visited.append(functions['copy_data'](mjm, mjd))
      mujoco.mj_step(mjm, mjd)
    functions['forward_errors'](mjm, visited)
    functions['step_errors'](mjm, start.to_data(mjm), controls)
    return (time.perf_counter() - begin) / count

  found = runtime.find_device(device)
  with runtime.running(found), warp.wp.ScopedDevice(found):
    run()  # compiles for the recipe's own capacities
    return run()
