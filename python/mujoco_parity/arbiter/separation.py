"""The signed distance of two convex shapes, from their support points alone.

The search works on the set of differences of their points. The shapes are as
far apart as that set is from the origin, and overlap by as much as the origin
is inside it. A point of the set has six numbers: the difference, and then the
first shape's point.
"""

from collections.abc import Callable
import itertools
from typing import NamedTuple, Protocol

import numpy as np

from mujoco_parity.arbiter.inputs import UnknownError

_EXACT = 1e-9  # metres between the bounds at which a search ends
_ITERATIONS = 200
_TETRAHEDRON = ((0, 1, 2), (0, 3, 1), (0, 2, 3), (1, 3, 2))

_Support = Callable[[np.ndarray], np.ndarray]


class Convex(Protocol):
  """All points within `skin` of a convex core."""

  @property
  def skin(self) -> float: ...

  def support(self, direction: np.ndarray) -> np.ndarray:
    """Returns the point of the core that is farthest along a direction."""


class Hull(NamedTuple):
  """The convex hull of some points."""

  points: np.ndarray
  skin: float = 0.0

  def support(self, direction: np.ndarray) -> np.ndarray:
    return self.points[(self.points @ direction).argmax()]


class Separation(NamedTuple):
  """How two shapes lie.

  Attributes:
    dist: the gap along `normal`; negative where they overlap.
    normal: the direction of the widest gap, from the first to the second.
    on_first: the first shape's nearest or deepest point.
    doubt: by how much the true distance may exceed `dist`.
  """

  dist: float
  normal: np.ndarray
  on_first: np.ndarray
  doubt: float = 0.0


def _foot(face: np.ndarray) -> tuple[np.ndarray, bool]:
  """Returns the origin's foot in a face's span, and whether the face has it."""
  sides = face[1:] - face[0]
  shares = np.linalg.lstsq(sides[:, :3].T, -face[0, :3], rcond=1e-12)[0]
  is_inside = shares.min(initial=0) >= 0 and shares.sum() <= 1
  return face[0] + shares @ sides, bool(is_inside)


def nearest(simplex: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
  """Returns a simplex's nearest point to the origin, and the face it is in."""
  point, is_inside = _foot(simplex)
  if is_inside:
    return point, simplex
  found = [
    (foot[0], face)
    for size in range(1, len(simplex))
    for face in map(np.array, itertools.combinations(simplex, size))
    if (foot := _foot(face) if size > 1 else (face[0], True))[1]
  ]
  return min(found, key=lambda each: each[0][:3] @ each[0][:3])


def _apart(support: _Support) -> Separation | None:
  """Closes in on the origin from outside; None if the set reaches it."""
  point = support(np.ones(3))
  simplex, widest, best = point[None], -np.inf, point[:3]
  for _ in range(_ITERATIONS):
    if (size := float(np.linalg.norm(point[:3]))) < _EXACT:
      return None
    normal = -point[:3] / size
    new = support(normal)
    if (gap := float(-new[:3] @ normal)) > widest:
      widest, best = gap, normal
    if size - widest < _EXACT or (simplex == new).all(axis=1).any():
      break
    point, simplex = nearest(np.vstack([new, simplex]))
  if widest <= 0:
    return None
  return Separation(widest, best, point[3:], size - widest)


def _overlap(support: _Support) -> Separation:
  """Grows a polytope in the set, until its nearest face is the set's own."""
  points = support(np.array([0.6, 0.5, 0.7]))[None]
  while len(points) < 4:
    across = np.linalg.svd(points[:, :3] - points[0, :3])[2][len(points) - 1 :]
    normal = max(
      (*across, *-across), key=lambda way: (support(way) - points[0])[:3] @ way
    )
    new = support(normal)
    if (new - points[0])[:3] @ normal < _EXACT:  # the set is flat
      return Separation(-new[:3] @ normal, normal, _foot(points)[0][3:])
    points = np.vstack([points, new])
  if np.linalg.det(points[1:, :3] - points[0, :3]) > 0:
    points = points[[1, 0, 2, 3]]

  faces, widest, best = np.array(_TETRAHEDRON), -np.inf, normal
  for _ in range(_ITERATIONS):
    a, b, c = points[faces.T, :3]
    normals = np.cross(b - a, c - a)
    if not (areas := np.linalg.norm(normals, axis=1, keepdims=True)).all():
      raise UnknownError('shapes whose overlap is degenerate')
    normals /= areas
    offsets = np.sum(normals * a, axis=1)
    inner, least = faces[offsets.argmin()], offsets.min()
    normal = normals[offsets.argmin()]
    new = support(normal)
    if (gap := float(-new[:3] @ normal)) > widest:
      widest, best = gap, normal
    if -least - widest < _EXACT:
      break
    seen = normals @ new[:3] - offsets > _EXACT / 1000
    edges = {(f[at - 1], f[at]) for f in faces[seen] for at in range(3)}
    added = [(p, q, len(points)) for p, q in edges if (q, p) not in edges]
    points, faces = np.vstack([points, new]), np.vstack([faces[~seen], *added])
  on_first = _foot(points[inner])[0][3:]
  return Separation(widest, best, on_first, max(-least - widest, 0))


def between(first: Convex, second: Convex) -> Separation:
  """Returns the signed distance of two bounded shapes."""

  def support(direction: np.ndarray) -> np.ndarray:
    own = first.support(direction)
    return np.concatenate([own - second.support(-direction), own])

  found = _apart(support) or _overlap(support)
  return found._replace(
    dist=float(found.dist) - first.skin - second.skin,
    on_first=found.on_first + first.skin * found.normal,
  )
