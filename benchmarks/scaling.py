"""Pairs of checks, the second with ten times as much of one thing."""

from collections.abc import Callable, Iterator
import functools
import math
import statistics
import time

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

# takes the device and the rounds, and returns the seconds
Case = Callable[[str | None, int], float]


def cases() -> Iterator[tuple[str, int, Case]]:
  """Yields what grows, how many there are of it, and how to time that."""
  for name, counts, case in (
    ('states', (10_000, 100_000), _states),
    ('humanoids', (1, 10), _humanoids),
    ('worlds', (400, 4000), _worlds),
    ('terrain geoms', (100, 1000), _terrain),
  ):
    for count in counts:
      yield name, count, functools.partial(case, count)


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

  def run() -> float:
    start = time.perf_counter()
    mujoco_parity.check_simulation(mjm, m, d, levels=(1, 2))
    return time.perf_counter() - start

  run()
  return statistics.median(run() for _ in range(rounds))
