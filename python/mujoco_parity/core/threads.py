"""Spreads work that releases the GIL over the cores."""

from collections.abc import Callable, Iterable
import concurrent.futures
import os
from typing import TypeVar

# on 16 cores, judging took 1.6 times as long on 16 Python threads as on 4
_MOST_PYTHON = 4
_FEWEST_STATES = 16  # the fewest states that are worth a thread

_In = TypeVar('_In')
_Out = TypeVar('_Out')


def count() -> int:
  """Returns $MUJOCO_PARITY_THREADS, or else the cores this process may use."""
  given = os.environ.get('MUJOCO_PARITY_THREADS', '')
  if given.isdecimal() and int(given):
    return int(given)
  if hasattr(os, 'sched_getaffinity'):
    return len(os.sched_getaffinity(0))
  return os.cpu_count() or 1


def python_count() -> int:
  """Returns how many threads run NumPy; more only fight over the GIL."""
  return min(count(), _MOST_PYTHON)


def each(states: int) -> int:
  """Returns how many threads an engine may use within one Python thread."""
  return max(min(count() // python_count(), states // _FEWEST_STATES), 1)


def run(function: Callable[[_In], _Out], items: Iterable[_In]) -> list[_Out]:
  """Returns the results in order. An interrupt drops what has not begun."""
  pool = concurrent.futures.ThreadPoolExecutor(python_count())
  try:
    return list(pool.map(function, items))
  finally:
    pool.shutdown(cancel_futures=True)


def shares(total: int, size: int) -> list[slice]:
  """Returns slices of about `size` items, equally many for each thread."""
  rounds = max(round(total / size / python_count()), 1)
  return slices(total, -(-total // (rounds * python_count())))


def slices(total: int, size: int) -> list[slice]:
  return [slice(i, min(i + size, total)) for i in range(0, total, size)]
