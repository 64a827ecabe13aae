"""Checks mjlab's stock G1 environment, with its own randomization.

Usage: python mjlab_g1.py [Flat|Rough] [WORLDS] [DEVICE]
The lines marked `parity` are all that a training script needs.
"""

import sys

from mjlab.envs import ManagerBasedRlEnv
from mjlab.tasks.registry import load_env_cfg
import torch

import mujoco_parity  # parity


def mean_reward(env: ManagerBasedRlEnv, steps: int = 20) -> float:
  """Takes random actions; your own evaluation would stand here."""
  env.reset(seed=0)
  total = 0.0
  for _ in range(steps):
    actions = 0.3 * torch.randn(env.action_space.shape, device=env.device)
    total += float(env.step(actions)[1].mean())
  return total / steps


def main(
  ground: str = 'Flat', worlds: str = '4096', device: str = 'cuda:0'
) -> None:
  config = load_env_cfg(f'Mjlab-Velocity-{ground}-Unitree-G1')
  config.scene.num_envs, config.seed = int(worlds), 0
  env = ManagerBasedRlEnv(config, device=device)

  with mujoco_parity.on_mujoco(env) as on_cpu:  # parity
    print('mean reward on CPU MuJoCo:', mean_reward(on_cpu))
  print('mean reward on MJWarp:', mean_reward(env))
  print(mujoco_parity.check_simulation(env))  # parity


if __name__ == '__main__':
  main(*sys.argv[1:])
