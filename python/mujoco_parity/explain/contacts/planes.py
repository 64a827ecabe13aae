"""Causes in the contacts of a plane."""

import itertools

import mujoco
import numpy as np

from mujoco_parity.arbiter import shapes
from mujoco_parity.arbiter.contacts import Contact
from mujoco_parity.arbiter.contacts import Pair
from mujoco_parity.arbiter.contacts import world_axis
from mujoco_parity.core.change import Change
from mujoco_parity.core.results import Cause
from mujoco_parity.engines.colliders import Way
from mujoco_parity.explain.contacts import pairs
from mujoco_parity.explain.experiments import Experiments
from mujoco_parity.judge.tolerance.allowances import EPSILON

_SKIN = 1e-3  # how far above the deepest vertex another still gets a contact
_MOST_VERTICES = 4
_UPRIGHT = 0.5  # the sine of a capsule's tilt, under which it stands upright


def _at(pair: Pair, points: np.ndarray) -> list[Contact]:
  """Returns the contact that each point would have with the plane."""
  normal = pair.first.axis
  heights = (points - pair.first.pos) @ normal
  return [
    Contact(height, point - normal * height / 2, normal)
    for point, height in zip(points, heights, strict=True)
  ]


def _has_all_corners(pair: Pair) -> bool:
  return pair.are(_at(pair, pair.second.vertices()))


def box_corners(trial: Experiments) -> Cause | None:
  if not (
    Way.ALL_BOX_CORNERS in trial.traits.colliders
    and pairs.is_between(trial, shapes.PLANE, shapes.BOX)
    and pairs.confirms(trial, _has_all_corners)
  ):
    return None
  return Cause(
    'box_corners',
    'The box has sunk past its center into the plane. '
    f'{trial.traits.title} makes a contact at every corner that is under the '
    'plane, and MuJoCo leaves out the corners that are higher than the center.',
    'Keep the center of the box above the plane, with better starting poses, a '
    'thicker box or a stiffer contact. Otherwise accept the difference.',
  )


def _spans_the_skin(pair: Pair) -> bool:
  """Whether the contacts are the vertices that span the deepest layer.

  That layer holds the vertices within _SKIN of the deepest.
  """
  points, room = pair.second.vertices(), pair.room.dist
  heights = (points - pair.first.pos) @ pair.first.axis
  top = heights.min() + _SKIN
  near = heights <= top + room
  places = pair.are_among(_at(pair, points[near]))
  if places is None or len(places) > _MOST_VERTICES:
    return False
  flat = points @ pair.first.mat[:, :2]
  sure = flat[heights < min(top, 0) - room]
  return not _leaves_out(flat[near][places], sure, pair.room.pos)


def _leaves_out(chosen: np.ndarray, points: np.ndarray, room: float) -> bool:
  """Whether the collider would have chosen another of the 2D `points`.

  It chooses the second point farthest from the first, and the third farthest
  from their line. The fourth makes the largest triangles with the two sides
  that meet in the third.

  Args:
    chosen: (up to 4, 2) the points that it chose, in any order.
    points: (n, 2), all that could be chosen.
    room: the tolerance of their positions.
  """
  if not len(points) or len(chosen) == _MOST_VERTICES:
    return False
  if not len(chosen):
    return True
  extent = np.linalg.norm(points - chosen[0], axis=1).max()
  if len(chosen) == 1:
    return extent > room

  def areas(start: np.ndarray, end: np.ndarray, tips: np.ndarray) -> np.ndarray:
    return np.abs((tips - start) @ ((end - start)[::-1] * (1, -1)))

  if len(chosen) == 2:
    return areas(chosen[0], chosen[1], points).max() > room * extent
  return all(
    (areas(one, third, points) + areas(two, third, points)).max()
    > areas(one, third, two) + room * extent
    for one, two, third in itertools.permutations(chosen)
  )


def vertex_skin(trial: Experiments) -> Cause | None:
  is_box = pairs.is_between(trial, shapes.PLANE, shapes.BOX)
  way, kind = (Way.BOX_SKIN, 'box') if is_box else (Way.MESH_SKIN, 'mesh')
  if not (
    way in trial.traits.colliders
    and pairs.is_between(trial, shapes.PLANE, shapes.BOX, shapes.MESH)
    and pairs.confirms(trial, _spans_the_skin)
  ):
    return None
  return Cause(
    'vertex_skin',
    f'The engines rest the {kind} on different vertices. {trial.traits.title} '
    f'takes up to {_MOST_VERTICES} within 1 mm of the deepest, and MuJoCo '
    'chooses among all that are under the plane.',
    pairs.remedy(
      trial,
      way,
      f'let spheres or capsules touch the plane in place of the {kind}',
    ),
  )


def _has_world_tangent(pair: Pair) -> bool:
  normal, capsule = pair.first.axis, pair.second
  if (
    np.linalg.norm(np.cross(normal, capsule.axis)) > _UPRIGHT + pair.room.frame
  ):
    return False
  axis = world_axis(normal)  # this axis is not projected onto the plane
  tangents = np.array([axis, np.cross(normal, axis)])
  lowest = _at(pair, capsule.ends - normal * capsule.size[0])
  return pair.are([each._replace(tangents=tangents) for each in lowest])


def _tangents_lie_in_planes(trial: Experiments) -> bool:
  """Whether the world axis that becomes a tangent lies in every plane.

  If it does not, the contact frame is skewed, and even an elliptic cone
  differs.
  """
  mjm = trial.states.model(trial.mjm)
  mjd = trial.states.to_data(mjm)
  mujoco.mj_kinematics(mjm, mjd)
  normals = mjd.geom_xmat[mjm.geom_type == shapes.PLANE, 2::3]
  return all(abs(n @ world_axis(n)) <= EPSILON for n in normals)


def capsule_tangent(trial: Experiments) -> Cause | None:
  if not (
    Way.WORLD_TANGENT in trial.traits.colliders
    and pairs.is_between(trial, shapes.PLANE, shapes.CAPSULE)
    and pairs.confirms(trial, _has_world_tangent)
  ):
    return None
  cure: tuple[str, ...] = ()
  if _tangents_lie_in_planes(trial):
    cure = trial.curing(Change.of('opt.cone=elliptic'))
  workaround = 'set <option cone="elliptic"/>' if cure else 'use spheres there'
  return Cause(
    'capsule_tangent',
    'The friction pyramid of an upright capsule is turned differently. Within '
    f"30 degrees of the plane's normal, {trial.traits.title} takes an axis of "
    "the world as the first tangent, and MuJoCo takes the capsule's own axis.",
    pairs.remedy(trial, Way.WORLD_TANGENT, workaround),
    cure,
  )
