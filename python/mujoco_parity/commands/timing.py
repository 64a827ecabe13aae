"""Times runs against each other."""

from collections.abc import Sequence
import dataclasses
import statistics
import time

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.core.states import States
from mujoco_parity.engines import backend
from mujoco_parity.engines import interface

# a round lasts about this long, so that the clock and the last wait are small
_ROUND_SECONDS = 0.05
_MOST_STEPS = 20


@dataclasses.dataclass(frozen=True)
class Cost:
  """Of one step of all worlds."""

  worlds: int
  seconds: float  # the median over the rounds
  spread: float  # the slowest round minus the fastest, over the median
  setup_seconds: float  # allocating, compiling and capturing
  memory: int | None  # bytes
  overflow: bool  # whether a buffer was too small, which makes steps cheaper


def measure(
  engines: Sequence[backend.Backend], state: States, worlds: int, rounds: int
) -> list[Cost | str]:
  """Returns each engine's cost, or why it could not run.

  Rounds take turns among the engines, so a machine that warms up or is shared
  slows all alike. Every round starts from `state` and takes as many steps.
  """
  states = state.repeat(worlds)
  found: list[Cost | str] = [''] * len(engines)
  runs, setups, slowest = {}, {}, 0.0
  with progress.task(f'compiling for {worlds} worlds') as task:
    for index, engine in enumerate(engines):
      began = time.perf_counter()
      try:
        engine.silence()
        run = engine.start(states)
        run.step()
      except errors.InconclusiveError as error:
        found[index] = str(error)
        continue
      runs[index], setups[index] = run, time.perf_counter() - began
      slowest = max(slowest, _seconds(run, 1))

    task.text = f'timing {worlds} worlds'
    steps = min(int(_ROUND_SECONDS / (slowest or 1)) + 1, _MOST_STEPS)
    times: dict[int, list[float]] = {index: [] for index in runs}
    for _ in range(rounds):
      for index, run in runs.items():
        run.write(states.parts)
        times[index].append(_seconds(run, steps))

  for index, run in runs.items():
    median = statistics.median(times[index])
    spread = (max(times[index]) - min(times[index])) / median
    full = bool(run.mishaps().overflow.any())
    found[index] = Cost(
      worlds, median, spread, setups[index], run.memory(), full
    )
  return found


def _seconds(run: interface.Engine, steps: int) -> float:
  began = time.perf_counter()
  run.step(steps)
  return (time.perf_counter() - began) / steps
