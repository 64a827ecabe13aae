"""Checks mjlab's stock G1 environment, with its own randomization.

Usage: python mjlab_g1.py [Flat|Rough] [WORLDS] [DEVICE]
The lines marked `parity` are all that a training script needs.
"""

import sys

from mjlab.envs import ManagerBasedRlEnv
import mjlab.tasks  # noqa: F401
from mjlab.tasks.registry import load_env_cfg
import torch

import mujoco_parity  # parity


def main(
  ground: str = 'Flat', worlds: str = '4096', device: str = 'cuda:0'
) -> None:
  config = load_env_cfg(f'Mjlab-Velocity-{ground}-Unitree-G1')
  config.scene.num_envs, config.seed = int(worlds), 0
  env = ManagerBasedRlEnv(config, device=device)
  env.reset()
  for _ in range(20):
    env.step(0.3 * torch.randn(env.action_space.shape, device=device))

  sim = env.sim  # parity
  print(
    mujoco_parity.check_simulation(sim.mj_model, sim.wp_model, sim.wp_data)
  )  # parity


if __name__ == '__main__':
  main(*sys.argv[1:])
