"""Puts a guard around each step of mjlab's Simulation."""

from collections.abc import Callable
from typing import Any

import mujoco

from mujoco_parity.engines import watching


def _bare(env: Any) -> Any:
  while 'sim' not in vars(env):
    env = env.env
  return env


def models(env: Any) -> tuple[mujoco.MjModel, Any]:
  sim = _bare(env).sim
  return sim.mj_model, sim.wp_model


def attach(env: Any, harmless: Callable[..., Any]) -> Callable[[], None]:
  """Watches an environment, and returns the function that ends that.

  Args:
    env: wrapped or not.
    harmless: calls a function with the guard's watcher. If that fails, it
      returns its second argument.
  """
  env = _bare(env)
  sim = env.sim
  step, earlier = sim.step, vars(sim).get('step')

  def before(watcher: watching.Watcher) -> None:
    watcher.watch(sim.wp_data, None, 1)

  def after(watcher: watching.Watcher) -> None:
    # only the last step of an action can be followed by a reset
    if not getattr(env, '_sim_step_counter', 0) % env.cfg.decimation:
      watcher.watch(sim.wp_data, None, 0)

  def guarded() -> None:
    harmless(before, None)
    step()
    harmless(after, None)

  def detach() -> None:
    if vars(sim).get('step') is guarded:
      del sim.step
      if earlier:
        sim.step = earlier

  sim.step = guarded
  return detach
