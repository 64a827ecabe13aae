"""A linear walking policy for walker.xml, and what to measure of it."""

import pathlib

import numpy as np

FOLDER = pathlib.Path(__file__).parent
DECIMATION = 4
INPUTS, CONTROLS = 27, 8

_STRIDE = 20  # calls of the policy


class Policy:
  """Keeps its last controls. Each run gets a new instance of the class."""

  def __init__(self, weights=None):
    """Takes (controls, inputs) weights, or such a matrix for each world."""
    if weights is None:
      weights = np.loadtxt(FOLDER / 'weights.txt')
    self._weights = weights
    self._last = 0.0

  def __call__(self, worlds):
    phase = 2 * np.pi * worlds.step / _STRIDE
    clock = np.tile([1, np.sin(phase), np.cos(phase)], (len(worlds.qpos), 1))
    inputs = np.hstack([
      clock,
      worlds.qpos[:, 4:],  # the torso's rotation, and the joints
      0.05 * worlds.qvel[:, 1:],
    ])  # fmt: skip
    target = 0.7 * np.tanh((self._weights @ inputs[:, :, None])[:, :, 0])
    self._last = 0.5 * self._last + 0.5 * target
    return self._last


def speed(worlds):
  return worlds.qvel[:, 0]


def power(worlds):
  return np.abs(worlds.actuator_force * worlds.qvel[:, 6:]).sum(axis=1)


def fell(worlds):
  upright = 1 - 2 * (worlds.qpos[:, 4:6] ** 2).sum(axis=1)
  return (upright < 0.7) | (worlds.qpos[:, 2] < 0.12)


METRICS = {'speed': speed, 'power': power}
