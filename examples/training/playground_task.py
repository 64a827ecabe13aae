"""Checks a stock MuJoCo Playground task under a randomizing function.

Usage: python playground_task.py [jax|warp] [WORLDS] [TASK]
The lines marked `parity` are all that a training script needs.
"""

import sys
from typing import Any

import jax
from mujoco import mjx
from mujoco_playground import registry
from mujoco_playground import wrapper

import mujoco_parity  # parity


def randomize(model: mjx.Model, worlds: int) -> tuple[mjx.Model, Any]:
  """Scales masses and frictions by up to 30%, in Playground's own way."""
  fields = {}
  for seed, name in enumerate(('body_mass', 'geom_friction')):
    usual = getattr(model, name)
    fields[name] = usual * jax.random.uniform(
      jax.random.key(seed), (worlds, *usual.shape), minval=0.7, maxval=1.3
    )
  axes = jax.tree.map(lambda _: None, model)
  return model.tree_replace(fields), axes.tree_replace(dict.fromkeys(fields, 0))


def main(
  impl: str = 'warp', worlds: str = '256', task: str = 'FingerSpin'
) -> None:
  env = registry.load(task, config_overrides={'impl': impl})
  model, axes = randomize(env.mjx_model, int(worlds))
  batch = wrapper.BraxDomainRandomizationVmapWrapper(
    env, lambda _: (model, axes)
  )
  keys = jax.random.split(jax.random.key(0), int(worlds))
  state, step = jax.jit(batch.reset)(keys), jax.jit(batch.step)

  recorder = mujoco_parity.Recorder(env.mj_model, model)  # parity
  for key in jax.random.split(jax.random.key(1), 16):
    shape = int(worlds), env.action_size
    state = step(state, jax.random.uniform(key, shape, minval=-1))
    recorder.record(state.data)  # parity
  print(mujoco_parity.check_simulation(env.mj_model, model, recorder))  # parity


if __name__ == '__main__':
  main(*sys.argv[1:])
