"""Puts a guard around the physics of a Playground environment.

The ring travels in `state.info`, where the wrappers' resets leave it alone. An
action's steps all have the same controls, so one row an action is enough to
replay them, and their loop is compiled just as it is without a guard.
"""

from collections.abc import Callable, Iterator
import contextlib
import functools
import threading
from typing import Any

import jax.extend
import mujoco
from mujoco_playground import wrapper

from mujoco_parity.core import states as states_lib
from mujoco_parity.engines import guest
from mujoco_parity.engines import watching
from mujoco_parity.engines.mjx import guard as mjx_guard
from mujoco_parity.tasks.playground import wrappers

_KEY = 'mujoco_parity_guard'
_MOST_ACTIONS = 12  # in the ring; the size of the batch is not known to a world
_THREAD = threading.local()


def models(env: Any) -> tuple[mujoco.MjModel, Any]:
  bare = wrappers.layers(env)[-1]
  return bare.mj_model, bare.mjx_model


def _noted_step(
  original: Callable[..., Any],
  model: Any,
  data: Any,
  action: Any,
  n_substeps: int = 1,
) -> Any:
  after = original(model, data, action, n_substeps)
  # what is made within a loop of the environment's own cannot leave that
  if (
    getattr(_THREAD, 'trace', None) == jax.extend.core.get_opaque_trace_state()
  ):
    start = data.replace(ctrl=action)
    _THREAD.calls.append((model, start, int(n_substeps), after))
  return after


@guest.shared
@contextlib.contextmanager
def _installed() -> Iterator[None]:
  ours = functools.partial(_noted_step, wrapper.mjx_env.step)
  with guest.attribute(wrapper.mjx_env, 'step', ours):
    yield


@contextlib.contextmanager
def _noting() -> Iterator[list[Any]]:
  """Yields a list that gains the calls of mjx_env.step in this thread."""
  _THREAD.trace, _THREAD.calls = jax.extend.core.get_opaque_trace_state(), []
  try:
    with _installed():
      yield _THREAD.calls
  finally:
    vars(_THREAD).clear()


def attach(env: Any, harmless: Callable[..., Any]) -> Callable[[], None]:
  """Watches an environment, and returns the function that ends that.

  Args:
    env: wrapped or not.
    harmless: calls a function with the guard's watcher. If that fails, it
      returns its second argument.
  """
  bare = wrappers.layers(env)[-1]
  usual: Any = type(bare)
  depth = min(-(-watching.MOST_STEPS // bare.n_substeps) + 1, _MOST_ACTIONS)

  def reset(self: Any, *arguments: Any, **options: Any) -> Any:
    state = usual.reset(self, *arguments, **options)
    if self is not bare:  # a copy is not watched
      return state
    ring = harmless(lambda watcher: watcher.ring(state.data, depth), None)
    return _with_ring(state, ring)

  def step(self: Any, state: Any, *arguments: Any, **options: Any) -> Any:
    if self is not bare:
      return usual.step(self, state, *arguments, **options)
    info = dict(state.info)
    carried = info.pop(_KEY, None)
    with _noting() as calls:
      after = usual.step(self, state.replace(info=info), *arguments, **options)

    def watch(watcher: mjx_guard.Watcher) -> Any:
      # a state from before the guard has no ring, and cannot be given one
      ring = carried or watcher.ring(state.data, 2)
      for model, start, steps, end in calls or [_whole(bare, state, after)]:
        ring = watcher.watch(start, ring, steps, model)
        ring = watcher.watch(end, ring, 0, model)
      return carried and ring

    return _with_ring(after, harmless(watch, carried))

  def detach() -> None:
    if type(bare).step is step:
      bare.__class__ = usual

  members = {'reset': reset, 'step': step, '__module__': usual.__module__}
  bare.__class__ = type(usual.__name__, (usual,), members)
  return detach


def _with_ring(state: Any, ring: Any) -> Any:
  return state.replace(info={**state.info, _KEY: ring}) if ring else state


def _whole(env: Any, before: Any, after: Any) -> tuple[Any, Any, int, Any]:
  """Returns a step of an environment that calls MJX itself, as one call."""
  driving = {name: getattr(after.data, name) for name in states_lib.DRIVING}
  start = before.data.replace(**driving)
  return env.mjx_model, start, env.n_substeps, after.data
