"""Trains the policy of walker.py by random search on CPU MuJoCo.

Usage: python examples/policy/train.py
"""

import types

import mujoco
from mujoco import rollout
import numpy as np
import walker

_ROUNDS, _DIRECTIONS, _BEST = 150, 32, 12
_STEPS = 100
_EXPLORATION, _RATE = 0.025, 0.02


def returns(model, weights, starts):
  """Runs an episode for each matrix of weights, and returns its mean reward."""
  data, policy = mujoco.MjData(model), walker.Policy(weights)
  state, total, alive = starts, 0.0, np.ones(len(starts), bool)
  for step in range(_STEPS):
    qpos, qvel = state[:, 1 : 1 + model.nq], state[:, 1 + model.nq :]
    worlds = types.SimpleNamespace(step=step, qpos=qpos, qvel=qvel)
    alive &= ~walker.fell(worlds)
    turned = (qpos[:, 4:7] ** 2).sum(axis=1)
    cost = 20 * turned + 2 * qvel[:, 2] ** 2 + 0.001 * (qvel[:, 6:] ** 2).sum(1)
    total += alive * (1 + walker.speed(worlds) - cost)
    ctrl = np.repeat(policy(worlds)[:, None], walker.DECIMATION, axis=1)
    state = rollout.rollout(model, data, state, ctrl)[0][:, -1]
  return total / _STEPS


def main():
  model = mujoco.MjModel.from_xml_path(str(walker.FOLDER / 'walker.xml'))
  rng = np.random.default_rng(0)
  weights = np.zeros((walker.CONTROLS, walker.INPUTS))
  # it starts from a trot on the spot: diagonal legs bend together
  weights[1::2, 1] = 0.4 * np.array([1, -1, -1, 1])
  home = np.concatenate([[0], model.qpos0, np.zeros(model.nv)])
  for number in range(_ROUNDS):
    directions = rng.normal(size=(_DIRECTIONS, *weights.shape))
    starts = np.tile(home, (_DIRECTIONS, 1))
    starts[:, 8:] += rng.uniform(-0.1, 0.1, starts[:, 8:].shape)
    tried = weights + _EXPLORATION * np.concatenate([directions, -directions])
    rewards = returns(model, tried, np.tile(starts, (2, 1))).reshape(2, -1)
    best = np.argsort(-rewards.max(axis=0))[:_BEST]
    gains = (rewards[0] - rewards[1])[best] / rewards[:, best].std()
    weights += _RATE * np.tensordot(gains, directions[best], 1) / _BEST
    print(f'round {number}: mean reward {rewards.mean():.3f}', flush=True)
  np.savetxt(walker.FOLDER / 'weights.txt', weights, '%.4f')


if __name__ == '__main__':
  main()
