"""Causes in the contacts of a capsule with a sphere, a capsule or a box."""

import itertools

import numpy as np

from mujoco_parity.arbiter import shapes
from mujoco_parity.arbiter.contacts import Contact
from mujoco_parity.arbiter.contacts import deepest
from mujoco_parity.arbiter.contacts import Pair
from mujoco_parity.arbiter.shapes import Shape
from mujoco_parity.core.results import Cause
from mujoco_parity.engines.colliders import Way
from mujoco_parity.explain.contacts import pairs
from mujoco_parity.explain.experiments import Experiments
from mujoco_parity.judge.tolerance.allowances import EPSILON

_GUARD = 1e-6  # an engine adds this to a divisor, so that it is never 0
# below this sine between two axes, its square is lost in the rounding of 1 -
# cosine**2
_PARALLEL = np.sqrt(16 * EPSILON)
_FACING = 0.99  # the cosine above which an edge's normal counts as a face's


def _between(
  one: np.ndarray, radius: float, other: np.ndarray, other_radius: float
) -> Contact:
  """Returns the contact of two spheres."""
  normal = shapes.unit(other - one)
  dist = (other - one) @ normal - radius - other_radius
  return Contact(dist, one + normal * (radius + dist / 2), normal)


def _of_axes(pair: Pair, one: np.ndarray, other: np.ndarray) -> Contact:
  return _between(one, pair.first.size[0], other, pair.second.size[0])


def _guarded_nearest(one: np.ndarray, other: np.ndarray) -> list[np.ndarray]:
  """Returns two estimates of two segments' nearest points, using _GUARD.

  Each estimate takes the nearest point of one line, clamped to its segment, and
  projects it onto the other segment. An engine keeps the closer estimate, or
  either in a tie.

  Args:
    one: (2, 3) the ends of a segment.
    other: (2, 3) the ends of the other segment.
  """
  (u, v), offset = (
    [shapes.unit(ends[1] - ends[0]) for ends in (one, other)],
    other.mean(axis=0) - one.mean(axis=0),
  )
  along = offset @ (u - (u @ v) * v) / (1 - (u @ v) ** 2 + _GUARD)
  on_line = one.mean(axis=0) + along * u
  start, end = (shapes.nearest_on(ends, on_line) for ends in (one, other))
  return [
    np.array([start, shapes.nearest_on(other, start, _GUARD)]),
    np.array([shapes.nearest_on(one, end, _GUARD), end]),
  ]


def _length(points: np.ndarray) -> float:
  return float(np.linalg.norm(points[1] - points[0]))


def _closest(estimates: list[np.ndarray], room: float) -> list[np.ndarray]:
  least = min(map(_length, estimates))
  return [each for each in estimates if _length(each) <= least + room]


def _falls_short(pair: Pair) -> bool:
  first, second = pair.first, pair.second
  if first.type == shapes.SPHERE:
    on_axis = shapes.nearest_on(second.ends, first.pos, _GUARD)
    return pair.are([_of_axes(pair, first.pos, on_axis)])
  estimates = _guarded_nearest(first.ends, second.ends)
  return any(
    pair.are([_of_axes(pair, *points)])
    for points in _closest(estimates, pair.room.dist)
  )


def short_projection(trial: Experiments) -> Cause | None:
  way = Way.SHORT_CAPSULE_PROJECTION
  if pairs.is_between(trial, shapes.CAPSULE, shapes.SPHERE):
    way = Way.SHORT_SPHERE_PROJECTION
  if not (
    way in trial.traits.colliders
    and pairs.is_between(trial, shapes.CAPSULE, shapes.SPHERE, shapes.CAPSULE)
    and pairs.confirms(trial, _falls_short)
  ):
    return None
  return Cause(
    'short_projection',
    f'{trial.traits.title} adds 1e-6 to a divisor when it looks for the '
    "nearest point of a capsule's axis. That moves the contact by up to 1e-6 "
    'square metres over the length of the axis, which shows on a short '
    'capsule.',
    pairs.remedy(trial, way, 'make a very short capsule a sphere'),
  )


def _sine(pair: Pair) -> float:
  return float(np.linalg.norm(np.cross(pair.first.axis, pair.second.axis)))


def _on_axes(pair: Pair, contact: Contact) -> np.ndarray:
  """Returns the points of the two axes that a contact lies between."""
  return np.array([
    shapes.nearest_on(
      each.ends,
      contact.pos + sign * contact.normal * (each.size[0] + contact.dist / 2),
    )
    for each, sign in ((pair.first, -1), (pair.second, 1))
  ])  # fmt: skip


def _lies_along(guard: float, pair: Pair) -> bool:
  """Whether the axes are parallel, and each contact is at right angles."""
  first, second = pair.first, pair.second
  if _sine(pair) > _PARALLEL or not (pair.ours and 1 <= len(pair.theirs) <= 2):
    return False
  rise = 2 * _sine(pair) * min(first.size[1], second.size[1])
  lost = deepest(pair.theirs) - deepest(pair.ours)

  def is_square(contact: Contact) -> bool:
    one, other = _on_axes(pair, contact)
    return any(
      pair.is_like(contact, _of_axes(pair, *points))
      for points in (
        (one, shapes.nearest_on(second.ends, one, guard)),
        (shapes.nearest_on(first.ends, other, guard), other),
      )
    )

  return lost <= rise + pair.room.dist and all(map(is_square, pair.theirs))


def _has_slid(pair: Pair) -> bool:
  """Whether the contact has only slid along nearly parallel axes.

  It may slide by a position's rounding error, divided by the squared sine of
  the angle between the axes.
  """
  if not len(pair.ours) == len(pair.theirs) == 1:
    return False
  ours, theirs = (_on_axes(pair, c) for c in (*pair.ours, *pair.theirs))
  rounding = 8 * EPSILON * (pair.first.size[1] + pair.second.size[1])
  slide = np.linalg.norm(theirs - ours, axis=1).max()
  return slide * _sine(pair) ** 2 <= rounding and pair.are(
    [_of_axes(pair, *theirs)]
  )


def parallel(trial: Experiments) -> Cause | None:
  ways = trial.traits.colliders
  guard = _GUARD if Way.SHORT_CAPSULE_PROJECTION in ways else 0

  def rule(pair: Pair) -> bool:
    return _lies_along(guard, pair) or (not guard and _has_slid(pair))

  if not (
    Way.PARALLEL_CAPSULES in ways
    and pairs.is_between(trial, shapes.CAPSULE, shapes.CAPSULE)
    and pairs.confirms(trial, rule)
  ):
    return None
  return Cause(
    'parallel_capsules',
    'The capsules are so nearly parallel that float32 cannot find the nearest '
    f'points of their axes. {trial.traits.title} joins other points, and one '
    'engine may make a contact at each end where the other makes a single one.',
    pairs.remedy(
      trial,
      Way.PARALLEL_CAPSULES,
      'turn one capsule by some degrees, exclude the pair',
    ),
  )


def _on_face(
  capsule: Shape, size: np.ndarray
) -> tuple[np.ndarray, list[Contact]]:
  """Returns the face of least overlap, and the contacts of the axis over it.

  Args:
    capsule: the capsule, in the frame of the box.
    size: the half sizes of the box.
  """
  ends, radius = capsule.ends, capsule.size[0]
  faces = np.vstack([np.eye(3), -np.eye(3)])
  gaps = (ends @ faces.T).min(axis=0) - radius - np.tile(size, 2)
  face, along = faces[gaps.argmax()], ends[1] - ends[0]
  sides = face == 0
  crossings = np.sort(
    [(sign * size - ends[0])[sides] / along[sides] for sign in (-1, 1)], axis=0
  )
  start, stop = max(*crossings[0], 0), min(*crossings[1], 1)
  if gaps.max() >= 0 or start > stop:
    return face, []
  points = [ends[0] + share * along - face * radius for share in (start, stop)]
  heights = [point @ face - size @ np.abs(face) for point in points]
  return face, [
    Contact(height, point - face * height / 2, -face)
    for point, height in zip(points, heights, strict=True)
  ]


def _face_or_edge(pair: Pair) -> bool:
  """Whether the contacts are those of one face, or of the nearest edge."""
  box = pair.second
  capsule = pair.first.seen_from(box)
  face, on_face = _on_face(capsule, box.size)
  shallowest = max((each.dist for each in on_face), default=0)
  edges = {
    (one, two): np.array([one, two]) * box.size
    for one, two in itertools.combinations(map(tuple, shapes.CORNERS), 2)
    if np.dot(one, two) == 1
  }
  estimates = [
    (np.add(*corners) / 2, points)
    for corners, ends in edges.items()
    for points in _guarded_nearest(ends, capsule.ends)
  ]
  least = min(_length(points) for _, points in estimates)
  for outward, points in estimates:
    if _length(points) > least + pair.room.dist:
      continue
    edge = _between(points[1], capsule.size[0], points[0], 0)
    prefers_edge = (
      (edge.normal * outward < 0).sum() == 2
      and _length(points) ** 2 >= _GUARD
      and abs(edge.normal @ face) <= _FACING
      and (shallowest if shallowest < 0 else -np.inf) < edge.dist < 0
    )
    expected = [
      Contact(each.dist, box.pos + box.mat @ each.pos, box.mat @ each.normal)
      for each in ([edge] if prefers_edge else on_face)
    ]
    if pair.are(expected):
      return True
  return False


def on_box(trial: Experiments) -> Cause | None:
  if not (
    Way.CAPSULE_ON_FACE in trial.traits.colliders
    and pairs.is_between(trial, shapes.CAPSULE, shapes.BOX)
    and pairs.confirms(trial, _face_or_edge)
  ):
    return None
  return Cause(
    'capsule_on_box',
    f'{trial.traits.title} collides a capsule with one face of a box, or else '
    'with its nearest edge. MuJoCo points each contact to the nearest part of '
    'the box, so the two differ near the edges.',
    'Use a plane for level ground, keep capsules away from the edges of boxes, '
    'or accept the difference.',
  )
