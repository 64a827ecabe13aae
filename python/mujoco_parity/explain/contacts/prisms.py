"""A height field as triangular prisms, each collided alone with a geom.

Everything is in the frame of the height field.
"""

import itertools

import numpy as np

from mujoco_parity.arbiter import separation
from mujoco_parity.arbiter import shapes
from mujoco_parity.arbiter import terrain
from mujoco_parity.arbiter.contacts import Contact
from mujoco_parity.arbiter.shapes import Shape

_MOST_CORNERS = 16  # `unfinished` tries every three of this many corners


def under(field: Shape, geom: Shape, lift: float) -> list[np.ndarray]:
  """Returns the prisms that reach into the box around a geom.

  Args:
    field: the height field.
    geom: the geom, in the height field's frame.
    lift: how far to raise the height field's surface.

  Returns:
    For each, (6, 3): the vertices of its top, and then of its bottom.
  """
  low, high = geom.bounds()
  tops = terrain.triangles(field, low, high) + (0, 0, lift)
  bottoms = tops * (1, 1, 0) - (0, 0, terrain.size(field)[3])
  return list(np.hstack([tops, bottoms])[tops[..., 2].max(axis=1) >= low[2]])


def contacts(
  prisms: list[np.ndarray], geom: Shape, skin: float
) -> list[Contact]:
  """Returns the nearest or deepest point of each prism and a geom.

  Args:
    prisms: as `under` returns them.
    geom: the geom, in the prisms' frame.
    skin: by how much to inflate the geom.
  """
  found = []
  for vertices in prisms:
    apart = separation.between(separation.Hull(vertices), geom)
    normal = apart.normal
    middle = apart.on_first + normal * (apart.dist - skin) / 2
    found.append(Contact(apart.dist - skin, middle, normal))
  return found


def holds(prism: np.ndarray, point: np.ndarray, room: float) -> bool:
  """Whether a point is in a prism, or no farther outside than `room`."""
  center = prism.mean(axis=0)
  for face in ([0, 1, 2], [3, 4, 5], [0, 1, 3], [1, 2, 4], [2, 0, 5]):
    corner, *others = prism[face]
    normal = shapes.unit(np.cross(*(others - corner)))
    if (point - corner) @ normal * np.sign((corner - center) @ normal) > room:
      return False
  return True


def plumb(prism: np.ndarray, point: np.ndarray, room: float) -> list[Contact]:
  """Returns contacts from a point to a prism's top, along an axis of the field.

  If the point is not over the top, the height of each of the top's corners is
  used instead.

  Args:
    prism: as `under` returns it.
    point: a point of a geom.
    room: the tolerance of its position.
  """
  top = prism[:3]
  sides = top[1:] - top[0]
  kept = np.arange(3) != np.abs(np.cross(*sides)).argmax()
  shares = np.linalg.solve(sides[:, kept].T, (point - top[0])[kept])
  inside = min(*shares, 1 - shares.sum()) * np.linalg.norm(sides, axis=1).min()
  ends = [top[0] + shares @ sides] if inside > -room else []
  if inside < room:
    ends += [np.append(point[:2], z) for z in top[:, 2]]
  return [
    Contact(
      -float(np.linalg.norm(end - point)),
      (end + point) / 2,
      shapes.unit(end - point),
    )
    for end in ends
  ]


def unfinished(
  prism: np.ndarray, vertices: np.ndarray, near: Contact, room: float
) -> list[Contact]:
  """Returns the contacts at which a search for the depth can stop early.

  The search grows a polytope. Each of its corners is a vertex of the prism
  minus a vertex of the geom. The search's answer is the face that is nearest to
  the origin.

  Args:
    prism: as `under` returns it.
    vertices: the vertices of a box or a mesh.
    near: only faces in the plane of this contact are wanted.
    room: the tolerance of that contact's depth.
  """
  corners = (prism[:, None] - vertices).reshape(-1, 3)
  middles = (prism[:, None] + vertices).reshape(-1, 3) / 2
  off = np.abs(corners @ near.normal + near.dist)
  nearest = np.argsort(off / np.linalg.norm(corners, axis=1))[:_MOST_CORNERS]
  faces = np.array(list(itertools.combinations(nearest, 3)))
  # by Cramer's rule, these give the weight of each corner in a point
  duals = np.cross(corners[faces[:, [1, 2, 0]]], corners[faces[:, [2, 0, 1]]])
  normals = duals.sum(axis=1)
  normals /= np.linalg.norm(normals, axis=1, keepdims=True)
  normals *= np.sign(normals @ near.normal)[:, None]
  dists = -np.einsum('fi,fi->f', normals, corners[faces[:, 0]])
  weights = np.einsum('fki,fi->fk', duals, normals)
  weights /= weights.sum(axis=1, keepdims=True)
  return [
    Contact(dists[face], weights[face] @ middles[faces[face]], normals[face])
    for face in np.flatnonzero(np.abs(dists - near.dist) <= room)
  ]
