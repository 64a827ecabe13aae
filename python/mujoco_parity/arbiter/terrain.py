"""The surface of a height field. Everything is in the height field's frame."""

import itertools

import numpy as np

from mujoco_parity.arbiter import separation
from mujoco_parity.arbiter import shapes
from mujoco_parity.arbiter.inputs import UnknownError
from mujoco_parity.arbiter.shapes import Shape

# the rows and columns of a cell's two triangles
_TRIANGLES = np.array([[(1, 0), (0, 0), (1, 1)], [(0, 0), (1, 1), (0, 1)]])


def size(field: Shape) -> np.ndarray:
  """Returns the half widths, the greatest height, and the base's depth."""
  return field.mjm.hfield_size[field.mjm.geom_dataid[field.geom]]


def triangles(field: Shape, low: np.ndarray, high: np.ndarray) -> np.ndarray:
  """Returns the triangles over a box's cells, as (triangles, 3, 3)."""
  heights = field.mjm.hfield(field.mjm.geom_dataid[field.geom]).data
  half, top = size(field)[:2], size(field)[2]
  cells = np.array(heights.shape[::-1]) - 1
  step = 2 * half / cells
  first = np.floor((low[:2] + half) / step).clip(0, cells).astype(int)
  last = np.ceil((high[:2] + half) / step).clip(0, cells).astype(int)
  corners = list(itertools.product(*map(range, first, last)))
  places = np.array(corners, int).reshape(-1, 1, 1, 2)[..., ::-1] + _TRIANGLES
  places = places.reshape(-1, 3, 2)
  levels = heights[places[..., 0], places[..., 1]].astype(float) * top
  return np.dstack([places[..., ::-1] * step - half, levels])


def upward(triangle: np.ndarray) -> np.ndarray:
  normal = shapes.unit(np.cross(*(triangle[1:] - triangle[0])))
  return normal * np.sign(normal[2])


def from_point(
  field: Shape, point: np.ndarray, room: float
) -> list[tuple[float, np.ndarray]]:
  """Returns a point's distance to each triangle near it, and their normals."""
  return [
    (float(np.linalg.norm(separation.nearest(each - point)[0])), upward(each))
    for each in triangles(field, point - room, point + room)
  ]


def _is_under(field: Shape, point: np.ndarray) -> bool:
  for each in triangles(field, point - 1e-9, point + 1e-9):
    sides = each[1:] - each[0]
    shares = np.linalg.solve(sides[:, :2].T, (point - each[0])[:2])
    if min(*shares, 1 - shares.sum()) > -1e-9:
      return bool(point[2] < (each[0] + shares @ sides)[2])
  return False


def distance(field: Shape, geom: Shape, margin: float) -> tuple[float, float]:
  """Returns the least and the most that a geom's signed distance can be.

  It is exact for a sphere or a capsule whose axis is over the surface. Ground
  is not convex, so any other overlap has no one depth.

  Args:
    field: the height field.
    geom: a convex geom.
    margin: distances beyond this are not told apart.
  """
  low, high = geom.bounds()
  *half, _, base = size(field)
  if (np.fmax(-low, high)[:2] + margin > half).any() or high[2] < -base:
    raise UnknownError("a geom at a height field's rim, or under its base")
  least = margin
  for each in triangles(field, low - margin, high + margin):
    if each[:, 2].max() >= low[2] - least:
      least = min(least, separation.between(separation.Hull(each), geom).dist)
  if _is_under(field, geom.pos):
    return -np.inf, -geom.skin
  if least <= 1e-8 - geom.skin:
    return -np.inf, -geom.skin
  return least, least if least < margin else np.inf
