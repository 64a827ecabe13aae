"""Pairs of checks, the second with ten times as much of one thing."""

from collections.abc import Callable
import concurrent.futures
import dataclasses
import math
import multiprocessing
import resource
import statistics
import time
from typing import Any

import mujoco
import mujoco_warp as mjw
import numpy as np
import warp as wp

from benchmarks import measurements
import mujoco_parity
from mujoco_parity.engines.warp import runtime

_STATES = 1024  # where something else grows
_TILE = 0.25  # metres across
_SETTLING_STEPS = 20

_EPISODES, _EPISODE_STEPS = 256, 50  # where the other grows


@dataclasses.dataclass(frozen=True)
class Size:
  count: int
  seconds: float
  memory: int  # bytes of the process's peak so far


def _states(count: int, device: str | None, rounds: int) -> float:
  rounds = 1 if count > 50_000 else rounds
  return measurements.ours(measurements.humanoid(), count, device, rounds).total


def _humanoids(count: int, device: str | None, rounds: int) -> float:
  path = measurements.packaged(
    'mujoco', f'mjx/test_data/humanoid/{count:02}_humanoids.xml'
  )
  return measurements.ours(path, _STATES, device, rounds).total


def _terrain(count: int, device: str | None, rounds: int) -> float:
  """Times the humanoid over a square of boxes, each of its own height."""
  spec = mujoco.MjSpec.from_file(measurements.humanoid())
  side = math.ceil(math.sqrt(count))
  heights = np.random.default_rng(0).uniform(0.005, 0.02, count)
  for index, height in enumerate(heights):
    x, y = (np.array(divmod(index, side)) - side / 2) * _TILE
    spec.worldbody.add_geom(
      type=mujoco.mjtGeom.mjGEOM_BOX,
      pos=(x, y, 0),
      size=(_TILE / 2, _TILE / 2, height),
    )
  return measurements.ours(spec.compile(), _STATES, device, rounds).total


def _worlds(count: int, device: str | None, rounds: int) -> float:
  """Times check_simulation on humanoids that each have their own damping."""
  mjm = mujoco.MjModel.from_xml_path(measurements.humanoid())
  scales = np.random.default_rng(0).uniform(0.7, 1.3, (count, mjm.nv))
  found = runtime.find_device(device)
  with runtime.running(found), wp.ScopedDevice(found):
    m, d = mjw.put_model(mjm), mjw.make_data(mjm, nworld=count)
    m.dof_damping = wp.array(mjm.dof_damping * scales, dtype=float)
    for _ in range(_SETTLING_STEPS):
      mjw.step(m, d)

  return _median(
    lambda: mujoco_parity.check_simulation(mjm, m, d, levels=(1, 2)), rounds
  )


def _median(work: Callable[[], object], rounds: int) -> float:
  def timed() -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start

  work()
  return statistics.median(timed() for _ in range(rounds))


def _policy(
  episodes: int, steps: int, device: str | None, rounds: int
) -> float:
  """Times compare_policy on a humanoid whose motors damp its joints."""

  def damp(worlds: Any) -> np.ndarray:
    return -0.01 * worlds.actuator_velocity

  return _median(
    lambda: mujoco_parity.compare_policy(
      measurements.humanoid(),
      damp,
      metrics={'height': lambda worlds: worlds.qpos[:, 2]},
      episodes=episodes,
      steps=steps,
      device=device,
      explain=False,
    ),
    rounds,
  )


def _episodes(count: int, device: str | None, rounds: int) -> float:
  return _policy(count, _EPISODE_STEPS, device, rounds)


def _steps(count: int, device: str | None, rounds: int) -> float:
  return _policy(_EPISODES, count, device, rounds)


# by what grows: the smaller count, and what returns the seconds for a count
_CASES: dict[str, tuple[int, Callable[[int, str | None, int], float]]] = {
  'states': (10_000, _states),
  'worlds': (400, _worlds),
  'episodes': (_EPISODES, _episodes),
  'steps': (_EPISODE_STEPS, _steps),
  'terrain': (100, _terrain),
  'humanoids': (1, _humanoids),
}
NAMES = tuple(_CASES)


def measure(name: str, device: str | None, rounds: int) -> list[Size]:
  """Returns both sizes of a case, from a new process with its own peak."""
  context = multiprocessing.get_context('spawn')
  with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
    return pool.submit(_both, name, device, rounds).result()


def _both(name: str, device: str | None, rounds: int) -> list[Size]:
  few, case = _CASES[name]
  return [
    Size(
      count,
      case(count, device, rounds),
      1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
    )
    for count in (few, 10 * few)
  ]
