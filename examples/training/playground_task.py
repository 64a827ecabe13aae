"""Checks a stock MuJoCo Playground task, wrapped as its trainer wraps it.

Usage: python playground_task.py [jax|warp] [WORLDS] [TASK]
The lines marked `parity` are all that a training script needs.
"""

import functools
import sys
from typing import Any

import jax
from mujoco_playground import registry
from mujoco_playground import wrapper

import mujoco_parity  # parity


def evaluate(env: Any, keys: jax.Array, steps: int = 20) -> tuple[float, Any]:
  """Returns the mean reward under random actions, and the last state."""
  state, step, total = jax.jit(env.reset)(keys), jax.jit(env.step), 0.0
  for key in jax.random.split(jax.random.PRNGKey(1), steps):
    actions = 0.3 * jax.random.normal(key, (len(keys), env.action_size))
    state = step(state, actions)
    total += float(state.reward.mean())
  return total / steps, state


def main(
  impl: str = 'jax', worlds: str = '256', task: str = 'Go1JoystickFlatTerrain'
) -> None:
  keys = jax.random.split(jax.random.PRNGKey(0), int(worlds))
  randomize = registry.get_domain_randomizer(task)
  env = wrapper.wrap_for_brax_training(
    registry.load(task, config_overrides={'impl': impl}),
    randomization_fn=randomize and functools.partial(randomize, rng=keys),
  )

  with mujoco_parity.on_mujoco(env) as on_cpu:  # parity
    print('mean reward on CPU MuJoCo:', evaluate(on_cpu, keys)[0])
  reward, state = evaluate(env, keys)
  print('mean reward on MJX:', reward)
  print(mujoco_parity.check_simulation(env, state))  # parity


if __name__ == '__main__':
  main(*sys.argv[1:])
