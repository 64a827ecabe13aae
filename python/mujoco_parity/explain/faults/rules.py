"""The tests of the entries in which a backend makes another valid choice.

Nothing predicts which of many right answers an engine gives. So each of these
tests holds if the backend's answer is one of them. An entry names its test as
`test.rule`.
"""

from collections.abc import Callable

import mujoco
import numpy as np

from mujoco_parity.arbiter import shapes
from mujoco_parity.arbiter.contacts import Contact
from mujoco_parity.arbiter.contacts import deepest
from mujoco_parity.arbiter.contacts import Pair
from mujoco_parity.core import batch
from mujoco_parity.core.states import States
from mujoco_parity.explain.contacts import order
from mujoco_parity.explain.contacts import pairs
from mujoco_parity.explain.experiments import Experiments

_SDF = int(mujoco.mjtGeom.mjGEOM_SDF)
_ON_SURFACE = (
  1e-3  # of the smaller geom's radius; nearer points are one contact
)
_CELLS = 16  # along each side of an octree, at the depth at which it is sampled
_INSET = 1e-4  # how far within its box an octree is read, for a point outside
_LEAST_COSINE = 0.99  # between a contact's normal and a field's gradient
_CORNERS = (np.arange(8)[:, None] >> np.arange(3)) & 1  # of a cell, as x, y, z


def _octree_root(shape: shapes.Shape) -> int:
  return int(shape.mjm.mesh_octadr[shape.mjm.geom_dataid[shape.geom]])


def _distance(shape: shapes.Shape, point: np.ndarray) -> float:
  """Returns a point's signed distance; for an SDF, the value of its octree."""
  if shape.type != _SDF:
    return shape.outside(point)
  mjm, own = shape.mjm, (point - shape.pos) @ shape.mat
  node = root = _octree_root(shape)
  center, half = mjm.oct_aabb[root].reshape(2, 3)
  beyond = own - own.clip(center - half, center + half)
  inside = own - beyond - _INSET * np.sign(beyond)
  while (mjm.oct_child[node] >= 0).any():
    node = root + mjm.oct_child[node, (inside >= center) @ [1, 2, 4]]
    center, half = mjm.oct_aabb[node].reshape(2, 3)
  place = (inside - center + half) / (2 * half)
  weights = np.where(_CORNERS, place, 1 - place).prod(axis=1)
  return float(weights @ mjm.oct_coeff[node] + np.linalg.norm(beyond))


def _is_sample(pair: Pair, contact: Contact) -> bool:
  """Whether a contact is a point of one surface, measured by the other geom."""
  geoms = pair.first, pair.second
  slack = _ON_SURFACE * min(each.radius or np.inf for each in geoms)

  def is_from(own: shapes.Shape, other: shapes.Shape, out: np.ndarray) -> bool:
    """`out` is the normal that points out of the other geom."""
    point = contact.pos + out * contact.dist / 2
    if abs(_distance(own, point)) > slack:
      return False
    depth = _distance(other, point)
    is_as_deep = abs(depth - contact.dist) <= slack
    if other.type != _SDF:
      foot = point - out * contact.dist
      return is_as_deep or abs(_distance(other, foot)) <= slack
    steps = 1e-3 * slack * np.eye(3)
    slope = np.array([_distance(other, point + each) - depth for each in steps])
    return is_as_deep and shapes.unit(slope) @ out >= _LEAST_COSINE

  return pair.has_tangents(contact) and (
    is_from(pair.first, pair.second, -contact.normal)
    or is_from(pair.second, pair.first, contact.normal)
  )


def _is_sampled(pair: Pair) -> bool:
  """Whether all contacts are true, and the deepest is lost by under a cell."""
  mjm = pair.first.mjm
  fields = [each for each in (pair.first, pair.second) if each.type == _SDF]
  if any(mjm.geom_plugin[each.geom] >= 0 for each in fields):
    return False
  halves = mjm.oct_aabb[[_octree_root(each) for each in fields], 3:]
  cell = 2 * np.linalg.norm(halves, axis=1).max() / _CELLS
  lost = min(deepest(pair.theirs), pair.margin) - deepest(pair.ours)
  return lost <= cell and all(_is_sample(pair, each) for each in pair.theirs)


def _sdf_samples(trial: Experiments) -> bool:
  is_own = pairs.is_between(trial, _SDF, _SDF, *shapes.CONVEX)
  return is_own and pairs.confirms(trial, _is_sampled)


def _plane_sdf_samples(trial: Experiments) -> bool:
  is_own = pairs.is_between(trial, _SDF, shapes.PLANE)
  return is_own and pairs.confirms(trial, _is_sampled)


def _sensor_ties(trial: Experiments) -> bool:
  """Whether each slot holds what MuJoCo puts there for some contact order."""
  mjm = trial.mjm
  sensors = np.flatnonzero(mjm.sensor_type == mujoco.mjtSensor.mjSENS_CONTACT)

  def holds(states: States) -> np.ndarray:
    given = trial.record(states)
    if given.contacts is None or given.rows is None:
      return np.zeros(len(states), bool)
    orders = range(max(batch.counts(given.contacts).max(), 1))
    runs = [trial.staged(order.rotated(given, by)).record for by in orders]
    found = np.ones(len(states), bool)
    for sensor in sensors.tolist():
      theirs, *ours = (order.slots(mjm, r, sensor) for r in (given, *runs))
      alike = np.isclose(theirs, np.array(ours), rtol=1e-4, atol=1e-5)
      found &= alike.all(axis=3).any(axis=0).all(axis=1)
    return found

  return trial.finding.signature.types == ('contact',) and trial.confirms(holds)


RULES: dict[str, Callable[[Experiments], bool]] = {
  'sdf_samples': _sdf_samples,
  'plane_sdf_samples': _plane_sdf_samples,
  'sensor_ties': _sensor_ties,
}
