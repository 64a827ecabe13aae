"""How exactly a float32 collider can place a contact."""

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import elements
from mujoco_parity.core.record import Record
from mujoco_parity.judge.tolerance import allowances
from mujoco_parity.judge.tolerance import gaps
from mujoco_parity.judge.tolerance.allowances import EPSILON

GEOMETRY = ('dist', 'normal', 'pos', 'frame')

_GEOM = mujoco.mjtGeom
_PLANE, _SPHERE, _CAPSULE, _BOX, _CYLINDER = (
  int(getattr(_GEOM, f'mjGEOM_{name}'))
  for name in ('PLANE', 'SPHERE', 'CAPSULE', 'BOX', 'CYLINDER')
)
_NORMAL = int(mujoco.mjtSensor.mjSENS_GEOMNORMAL)
_FROMTO = int(mujoco.mjtSensor.mjSENS_GEOMFROMTO)
_STOP = 4  # a search may stop short by this many times ccd_tolerance
_MOST_TURN = 0.1  # the most that any allowance lets a normal turn
_FRAME = 4  # a tangent may turn this many times as far as its normal


def iterative(mjm: mujoco.MjModel, geoms: np.ndarray) -> np.ndarray:
  """Returns which geom pairs, shaped (2, pairs), use an iterative collider."""
  low, high = np.sort(elements.collider_types(mjm)[geoms], axis=0)
  closed = (low == _PLANE) | (
    np.isin(low, (_SPHERE, _CAPSULE)) & np.isin(high, (_SPHERE, _CAPSULE, _BOX))
  )
  return ~(closed | ((low == _SPHERE) & (high == _CYLINDER)))


def _turn(short: np.ndarray | float, radius: np.ndarray) -> np.ndarray:
  """Returns how far the normal turns if a search stops `short` of a surface.

  `radius` is the surface's radius of curvature.
  """
  return np.fmin(np.sqrt(2 * short / radius), _MOST_TURN)


def in_sensors(mjm: mujoco.MjModel) -> np.ndarray:
  """Returns how far a convex search may move each number of sensordata."""
  room = np.zeros(mjm.nsensor)
  for sensor in np.flatnonzero(np.isin(mjm.sensor_type, (_NORMAL, _FROMTO))):
    sides = (
      _geoms_of(mjm, mjm.sensor_objtype[sensor], mjm.sensor_objid[sensor]),
      _geoms_of(mjm, mjm.sensor_reftype[sensor], mjm.sensor_refid[sensor]),
    )
    geoms = np.reshape(np.meshgrid(*sides), (2, -1))
    radii = mjm.geom_rbound[geoms[:, iterative(mjm, geoms)]]
    size = _turn(_STOP * mjm.opt.ccd_tolerance, radii.min(axis=0))
    if mjm.sensor_type[sensor] == _FROMTO:
      size *= 2 * radii.max(axis=0)
    room[sensor] = size.max(initial=0)
  return np.repeat(room, mjm.sensor_dim)


def _geoms_of(mjm: mujoco.MjModel, kind: int, index: int) -> np.ndarray:
  if kind == int(mujoco.mjtObj.mjOBJ_GEOM):
    return np.array([index])
  return np.flatnonzero(mjm.geom_bodyid == index)


class Pairs:
  """The tolerances of some geom pairs, each in one state.

  Attributes:
    tolerances: the Tolerance of each name in GEOMETRY.
    scales: the scale of each of those fields. A change of more than MOST_NOISE
      times the scale is no longer rounding.
  """

  def __init__(
    self,
    mjm: mujoco.MjModel,
    reference: Record,
    state: np.ndarray,
    pair: np.ndarray,
    dist: np.ndarray,
  ) -> None:
    """Takes each pair's state, code, and deepest distance in the reference."""
    geoms = elements.pair_of(mjm, pair)
    poses = reference.arrays

    def of_pairs(by_geom: np.ndarray) -> np.ndarray:
      flexes = np.tile(mjm.flex_radius, (len(by_geom), 1))
      return np.hstack([by_geom, flexes])[state % len(by_geom), geoms]

    radii = of_pairs(reference.states.parameter(mjm, 'geom_rbound'))
    reach = (_farthest(mjm, poses)[state, geoms] + radii).max(axis=0)
    self._size = np.where(radii > 0, radii, np.inf).min(axis=0)
    self._size = size = np.where(np.isinf(self._size), 1, self._size)
    self._largest = radii.max(axis=0)
    self.scales = self._room(size, np.ones_like(size))

    depth = 8 * EPSILON * reach
    self.tolerances = {
      name: allowances.Tolerance(room)
      for name, room in self._room(depth, 4 * depth / size).items()
    }

    searched = iterative(mjm, geoms)
    short = (depth + _STOP * mjm.opt.ccd_tolerance) * searched
    room = self._room(short, _turn(short, size))
    # in float32, the search stalls with an error of a small share of a deep
    # overlap
    room['dist'] = short + 1e-3 * searched * np.fmax(-dist, 0)
    self._allow(allowances.CONVEX_SEARCH, room)

    types = elements.collider_types(mjm)[geoms]
    rounded = np.isin(types, (_SPHERE, _CAPSULE)) & (types != _PLANE).all(0)
    thickness = of_pairs(reference.states.parameter(mjm, 'geom_size')[..., 0])
    apart = np.abs(dist + (thickness * rounded).sum(axis=0))
    turn = np.fmin(4 * depth / apart, _MOST_TURN) * rounded.any(axis=0)
    self._allow(allowances.NEAR_CENTERS, self._room(0 * depth, turn))

    # the nearest points of two capsules slide as their axes become parallel
    capsules = (types == _CAPSULE).all(axis=0)
    if capsules.any():
      axes = poses['geom_xmat'].reshape(-1, mjm.ngeom, 9)[..., 2::3]
      axes = axes[state, geoms * capsules]
      sine = np.linalg.norm(np.cross(*axes), axis=1).clip(1e-9)
      slide = np.fmin(depth / sine**2, self._largest)
      room = self._room(depth, (4 * depth + slide * sine) / size)
      room['pos'] += slide
      room = {name: values * capsules for name, values in room.items()}
      self._allow(allowances.PARALLEL_CAPSULES, room)

  def _room(self, depth: np.ndarray, turn: np.ndarray) -> batch.Batch:
    """Returns what an error in depth and one in direction do to a contact."""
    return {
      'dist': depth,
      'normal': turn,
      'pos': 2 * depth + self._size * turn,
      'frame': _FRAME * turn,
    }

  def _allow(self, allowance: allowances.Allowance, room: batch.Batch) -> None:
    for name, size in room.items():
      self.tolerances[name].allow(allowance, size)

  def allow_for_normal(self, turn: np.ndarray) -> None:
    """Allows for the errors in depth, position and frame that `turn` causes.

    `turn` is the error of each pair's normal.
    """
    room = {
      'dist': self._largest * turn**2,
      'pos': 2 * self._largest * turn,
      'frame': _FRAME * turn,
    }
    self._allow(allowances.TURNED_NORMAL, room)


def _farthest(mjm: mujoco.MjModel, poses: batch.Batch) -> np.ndarray:
  """Returns each geom's and each flex's largest coordinate, in each state."""
  parts = [np.zeros((len(poses['xpos']), 0))]
  if mjm.ngeom:
    parts.append(gaps.size(poses['geom_xpos'], 3))
  if mjm.nflex:
    vertices = gaps.size(poses['flexvert_xpos'], 3)
    parts.append(np.maximum.reduceat(vertices, mjm.flex_vertadr, axis=1))
  return np.hstack(parts)
