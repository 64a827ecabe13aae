"""MuJoCo's convex problem for qacc, and its exact solution.

The cost of a qacc a is (a - a0) . M (a - a0) / 2 + s(J a - aref), where a0 is
the unconstrained acceleration and s the penalty of the constraints. Its
gradient is M a - qfrc_smooth - J' f, for the constraint forces f = -s'.
"""

import functools

import numpy as np

from mujoco_parity.arbiter import constraints
from mujoco_parity.arbiter.inputs import Inputs
from mujoco_parity.arbiter.inputs import UnknownError
from mujoco_parity.core import batch

_ITERATIONS, _HALVINGS = 100, 40
_BALANCED = 1e-10  # of the largest force


class Problem:
  """The problem that an engine's own M, forces and rows pose.

  Attributes:
    keys: those of the rows.
    jacobian: (rows, dofs).
  """

  def __init__(self, given: Inputs) -> None:
    given.require_none('opt.noslip_iterations')
    self._mass, self._smooth = given.mass, given['qfrc_smooth']
    self._impratio = given.mjm.opt.impratio
    parts = constraints.of(given)

    def joined(name: str) -> np.ndarray:
      return np.concatenate([np.zeros(0), *(getattr(c, name) for c in parts)])

    self.keys = joined('keys')
    self.jacobian = np.vstack([self._mass[:0], *(each.J for each in parts)])
    own = {name: joined(name) for name in ('D', 'aref', 'frictionloss')}
    if given.rows is not None:
      here, there = np.nonzero(self.keys[:, None] == given.rows[:, 0])
      for name, values in own.items():
        values[here] = given.rows[there, batch.ROW.index(name)]
    self._stiffness, self._aref = own['D'], own['aref']

    kinds, loss = batch.split_keys(self.keys)[0], own['frictionloss']
    is_equality = kinds == constraints.EQUALITY
    self._least = np.where(is_equality, -np.inf, -loss)
    self._most = np.where(loss > 0, loss, np.inf)
    ends = np.cumsum([len(each.J) for each in parts])
    self._cones = [
      (slice(end - len(each.J), end), each.friction)
      for each, end in zip(parts, ends, strict=True)
      if each.friction is not None
    ]

  def forces(self, qacc: np.ndarray) -> np.ndarray:
    """Returns each row's force, at one qacc or at several."""
    wanted = self._stiffness * (self._aref - qacc @ self.jacobian.T)
    forces = wanted.clip(self._least, self._most)
    for rows, friction in self._cones:
      forces[..., rows] = self._in_cone(wanted[..., rows], friction)
    return forces

  def _in_cone(self, wanted: np.ndarray, friction: np.ndarray) -> np.ndarray:
    """Returns the nearest force in an elliptic cone, in the metric of 1/D."""
    normal = wanted[..., :1]
    slide = np.linalg.norm(wanted[..., 1:] / friction, axis=-1, keepdims=True)
    weight = friction[0] ** 2 / self._impratio
    edge = np.fmax((normal + weight * slide) / (1 + weight), 0)
    rest = wanted[..., 1:] * edge / np.fmax(slide, 1e-300)
    return np.where(slide <= normal, wanted, np.concatenate([edge, rest], -1))

  def gradient(self, qacc: np.ndarray) -> np.ndarray:
    return qacc @ self._mass - self._smooth - self.forces(qacc) @ self.jacobian

  def cost(self, qacc: np.ndarray) -> float:
    forces, beyond = self.forces(qacc), qacc - self._free
    missed = self._aref - self.jacobian @ qacc
    penalty = forces @ (missed - forces / (2 * self._stiffness))
    return float(beyond @ self._mass @ beyond / 2 + penalty)

  @functools.cached_property
  def _free(self) -> np.ndarray:
    return np.linalg.solve(self._mass, self._smooth)

  @functools.cached_property
  def solution(self) -> np.ndarray:
    """The qacc at which the gradient is zero, by Newton's method."""
    qacc = self._free
    for _ in range(_ITERATIONS):
      gradient = self.gradient(qacc)
      terms = np.abs(qacc) @ np.abs(self._mass) + np.abs(self._smooth)
      terms += np.abs(self.forces(qacc)) @ np.abs(self.jacobian)
      if np.abs(gradient).max() <= _BALANCED * terms.max():
        return qacc
      small = 1e-9 * (1 + np.abs(qacc).max())
      hessian = self.gradient(qacc + small * np.eye(len(qacc))) - gradient
      way = -np.linalg.solve(hessian.T / small, gradient)
      if way @ gradient >= 0:  # the differences straddle a kink
        way = -np.linalg.solve(self._mass, gradient)
      qacc = qacc + self._best_step(qacc, way) * way
    raise UnknownError('a problem that Newton iterations do not solve')

  def _best_step(self, qacc: np.ndarray, way: np.ndarray) -> float:
    low, high = 0.0, 2.0
    for _ in range(_HALVINGS):
      middle = (low + high) / 2
      if self.gradient(qacc + middle * way) @ way < 0:
        low = middle
      else:
        high = middle
    return high
