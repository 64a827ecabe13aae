"""Writes meshes and height fields into the tree, and makes them smaller."""

import mujoco
import numpy as np

from mujoco_parity.commands.reduce import compiled
from mujoco_parity.commands.reduce import tree
from mujoco_parity.commands.reduce.tree import Node

_KEPT = ('_id', '_kind', 'name', 'inertia', 'maxhullvert')


def inline(root: Node, mjm: mujoco.MjModel) -> None:
  """Replaces each asset's file by its compiled data."""
  for node in tree.of_kind(root, 'mesh', 'hfield'):
    # an asset without a name has that of its file
    stem = node.get('file', '').replace('\\', '/').split('/')[-1]
    name = node.get('name', stem.rpartition('.')[0])
    node.attrib = {k: v for k, v in node.items() if k in _KEPT}
    node.attrib |= {'name': name, '_id': tree.key(node.tag, name)}
    if node.tag == 'hfield':
      field = mjm.hfield(name)
      node.set('size', tree.text(field.size))
      _set_heights(node, field.data)
    elif not len(node):  # else a plugin makes it
      i = mjm.mesh(name).id
      node.set('vertex', tree.text(compiled.vertices(mjm, i)))
      node.set('face', tree.text(compiled.faces(mjm, i)))
      if (hull := compiled.hull(mjm, i)) is not None:
        node.set('_hull', tree.text(hull))


def _set_heights(node: Node, heights: np.ndarray) -> None:
  node.set('nrow', str(heights.shape[0]))
  node.set('ncol', str(heights.shape[1]))
  node.attrib.pop('elevation', None)
  if heights.any():
    # MJCF lists the rows from the top
    node.set('elevation', tree.text(heights[::-1].astype(np.float32)))


def _users(root: Node, asset: Node) -> list[Node]:
  geoms = tree.of_kind(root, 'geom')
  return [geom for geom in geoms if geom.get(asset.tag) == asset.get('name')]


def _shift(geom: Node, offset: np.ndarray) -> None:
  turned = np.empty(3)
  mujoco.mju_rotVecQuat(turned, offset, tree.numbers(geom, 'quat', '1 0 0 0'))
  geom.set('pos', tree.text(tree.numbers(geom, 'pos', '0 0 0') + turned))


def vertices(node: Node) -> np.ndarray:
  """Returns a row for each vertex of a mesh; none if a plugin makes it."""
  return tree.numbers(node, 'vertex').reshape(-1, 3)


def to_box(root: Node, mesh: str) -> None:
  """Replaces a mesh by its bounding box."""
  node = tree.index(root)[mesh]
  low, high = vertices(node).min(axis=0), vertices(node).max(axis=0)
  for geom in _users(root, node):
    del geom.attrib['mesh']
    geom.attrib |= {'type': 'box', 'size': tree.text((high - low) / 2)}
    _shift(geom, (high + low) / 2)
  tree.remove(root, ())


def to_hull(root: Node, mesh: str) -> None:
  """Keeps only the vertices of a mesh's convex hull, which is what collides."""
  node = tree.index(root)[mesh]
  points = vertices(node)
  if '_hull' in node.attrib:
    points = points[np.array(node.attrib.pop('_hull').split(), int)]
  node.attrib.pop('face', None)
  node.set('vertex', tree.text(points.astype(np.float32)))


def thin(root: Node, mesh: str, part: int, parts: int) -> None:
  """Cuts a hull's vertices into `parts` slices along it, and drops one."""
  node = tree.index(root)[mesh]
  points = vertices(node)
  order = np.argsort(points[:, np.ptp(points, axis=0).argmax()], kind='stable')
  kept = np.delete(points, np.array_split(order, parts)[part], axis=0)
  node.set('vertex', tree.text(kept))


def crop(root: Node, hfield: str, axis: int, place: float) -> None:
  """Keeps half of a height field's cells along x or y, where they were.

  Args:
    root: the model.
    hfield: the asset's id.
    axis: 0 for x, 1 for y.
    place: 0 for the first half, 1 for the last, 0.5 for the middle.
  """
  node = tree.index(root)[hfield]
  shape = int(node.attrib['nrow']), int(node.attrib['ncol'])
  heights = np.resize(tree.numbers(node, 'elevation', '0'), shape)[::-1]
  heights = (heights - heights.min()) / (np.ptp(heights) or 1)
  size = tree.numbers(node, 'size')
  cells = shape[1 - axis] - 1
  if cells < 2:
    return
  kept = (cells + 1) // 2
  first = int(place * (cells - kept))
  heights = heights.take(range(first, first + kept + 1), 1 - axis)

  # the compiler stretches the heights to fill 0 to 1
  offset = np.array([0, 0, heights.min() * size[2]])
  offset[axis] = size[axis] * ((2 * first + kept) / cells - 1)
  span = np.ptp(heights) or 1
  size[axis] *= kept / cells
  size[2:] = size[2] * span, size[3] + offset[2]
  node.set('size', tree.text(size))
  _set_heights(node, (heights - heights.min()) / span)
  for geom in _users(root, node):
    _shift(geom, offset)
