"""Remembers all that an environment holds, to put it back as it was."""

import collections
from collections.abc import Iterator
import copy
import types
from typing import Any

from mjlab import managers
from mjlab.sim import sim_data
import numpy as np
import torch
import warp as wp

# What these hold is no state of the environment. A recorder's is the user's.
_SKIPPED = (
  type,
  types.ModuleType,
  types.FunctionType,
  managers.RecorderManager,
  sim_data.WarpBridge,
)
_SKIPPED_PACKAGES = ('warp', 'mujoco', 'logging', 'threading')
_ARRAYS = (torch.Tensor, np.ndarray, wp.array)


def reachable(root: Any, *without: Any) -> Iterator[Any]:
  """Yields each array, list and dict within an object, its attributes too."""
  seen, waiting = {id(each) for each in without}, [root]
  while waiting:
    if id(found := waiting.pop()) in seen:
      continue
    seen.add(id(found))
    if isinstance(found, (*_ARRAYS, list, collections.deque, dict)):
      yield found
    if isinstance(found, dict):
      waiting += found.values()
    elif isinstance(found, list | tuple | collections.deque):
      waiting += found
    elif _has_state(found):
      waiting.append(vars(found))


def _has_state(found: Any) -> bool:
  package = type(found).__module__.partition('.')[0]
  return (
    not isinstance(found, _SKIPPED + _ARRAYS)
    and package not in _SKIPPED_PACKAGES
    and hasattr(found, '__dict__')
  )


class Snapshot:
  """A copy, on the host, of an environment's arrays and attributes."""

  def __init__(self, env: Any) -> None:
    self._sim = env.sim
    self._saved = [(each, _copy(each)) for each in reachable(env)]

  def restore(self) -> None:
    """Puts the old values into the same arrays, which views may share."""
    # tensors that a trainer has made in this mode cannot be written outside it
    with torch.inference_mode():
      for live, saved in self._saved:
        _put_back(live, saved)
    self._sim.model.clear_cache()


def _copy(found: Any) -> Any:
  if isinstance(found, torch.Tensor):
    return found.detach().to('cpu', copy=True)
  if isinstance(found, wp.array):
    return found.numpy().copy() if found.size else None
  return copy.copy(found)


def _put_back(live: Any, saved: Any) -> None:
  # an unchanged array is left alone, since it may be read-only or broadcast
  if isinstance(live, torch.Tensor):
    if not _same(live.detach().cpu().numpy(), saved.numpy()):
      live.copy_(saved)
  elif isinstance(live, wp.array):
    if live.size and not _same(live.numpy(), saved):
      live.assign(saved)
  elif isinstance(live, np.ndarray):
    if not _same(live, saved):
      live[...] = saved
  elif isinstance(live, dict):
    if list(live) != list(saved):
      live.clear()
    live.update(saved)
  elif isinstance(live, list):
    live[:] = saved
  else:
    live.clear()
    live.extend(saved)


def _same(one: np.ndarray, other: np.ndarray) -> bool:
  return one.tobytes() == other.tobytes()
