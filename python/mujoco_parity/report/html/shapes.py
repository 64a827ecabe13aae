"""Geoms as triangles, few enough to keep a page small."""

import mujoco
import numpy as np

_GEOM = mujoco.mjtGeom
_ROUND = (_GEOM.mjGEOM_SPHERE, _GEOM.mjGEOM_ELLIPSOID, _GEOM.mjGEOM_CAPSULE)
_FEWEST = 24  # triangles that a geom may always have
_MOST_CELLS = 256  # along a side of a height field
_CLOSE_SIDES, _CLOSE_TRIANGLES = 48, 4000

Shape = tuple[np.ndarray, np.ndarray]  # vertices and triangles


def is_ground(mjm: mujoco.MjModel, geom: int) -> bool:
  """Whether the page makes the triangles itself, for the part in view."""
  return _GEOM(mjm.geom_type[geom]) in (_GEOM.mjGEOM_PLANE, _GEOM.mjGEOM_HFIELD)


def heights(mjm: mujoco.MjModel, field: int) -> np.ndarray:
  """Returns a height field in metres, resampled if it is large."""
  rows, columns = mjm.hfield_nrow[field], mjm.hfield_ncol[field]
  start = mjm.hfield_adr[field]
  data = mjm.hfield_data[start : start + rows * columns].reshape(rows, columns)
  picks = (
    np.linspace(0, n - 1, min(n, _MOST_CELLS)).round().astype(int)
    for n in data.shape
  )
  return data[np.ix_(*picks)] * mjm.hfield_size[field, 2]


def solids(
  mjm: mujoco.MjModel, geoms: np.ndarray, triangles: int
) -> dict[int, Shape]:
  """Returns each geom's shape, with about that many triangles in all."""
  ids = [int(geom) for geom in geoms if not is_ground(mjm, geom)]
  share = triangles / max(len(ids), 1)
  sides = int(np.clip(np.sqrt(share) // 4 * 4, 8, 24 if len(ids) > 8 else 32))
  shapes = {geom: _shape(mjm, geom, sides) for geom in ids}

  # meshes share what is left by their size, and pass on what they do not need
  meshes = {g: _size(shapes[g][0]) for g in ids if _mesh(mjm, g) is not None}
  left = triangles - sum(len(shapes[g][1]) for g in ids if g not in meshes)
  weight = sum(meshes.values())
  for geom in sorted(meshes, key=lambda g: len(shapes[g][1]) / meshes[g]):
    most = max(left * meshes[geom] / max(weight, meshes[geom]), _FEWEST)
    shapes[geom] = _simplified(*shapes[geom], most)
    left -= len(shapes[geom][1])
    weight -= meshes[geom]
  return shapes


def bones(ends: np.ndarray, radius: float) -> Shape:
  """Returns rods from the origin to each of some points."""
  import trimesh

  rods = [
    trimesh.creation.cylinder(radius, segment=[(0, 0, 0), end], sections=8)
    for end in ends
  ]
  joint = trimesh.creation.icosphere(1, 1.6 * radius)
  mesh = trimesh.util.concatenate([joint, *rods])
  return np.array(mesh.vertices), np.array(mesh.faces)


def is_mesh(mjm: mujoco.MjModel, geom: int) -> bool:
  return _mesh(mjm, geom) is not None


def collider(mjm: mujoco.MjModel, geom: int) -> Shape:
  """Returns a solid for a close view; a mesh collides by its convex hull."""
  mesh = _mesh(mjm, geom)
  if mesh is None or not has_hull(mjm, geom):
    return _simplified(*_shape(mjm, geom, _CLOSE_SIDES), _CLOSE_TRIANGLES)
  # two counts, three numbers a vertex and three a face; then the faces
  graph = mjm.mesh_graph[mjm.mesh_graphadr[mesh] :]
  corners = graph[2 + 3 * graph[0] + 3 * graph[1] :][: 3 * graph[1]]
  used, faces = np.unique(corners, return_inverse=True)
  vertices = mjm.mesh_vert[mjm.mesh_vertadr[mesh] + used].astype(float)
  return _simplified(vertices, faces.reshape(-1, 3), _CLOSE_TRIANGLES)


def has_hull(mjm: mujoco.MjModel, geom: int) -> bool:
  mesh = _mesh(mjm, geom)
  convex = _GEOM(mjm.geom_type[geom]) == _GEOM.mjGEOM_MESH
  return convex and mesh is not None and bool(mjm.mesh_graphadr[mesh] >= 0)


def _size(vertices: np.ndarray) -> float:
  return float(np.linalg.norm(np.ptp(vertices, axis=0))) or 1e-9


def _mesh(mjm: mujoco.MjModel, geom: int) -> int | None:
  # a primitive that was fitted to a mesh keeps the mesh's id
  meshed = _GEOM(mjm.geom_type[geom]) in (_GEOM.mjGEOM_MESH, _GEOM.mjGEOM_SDF)
  index = int(mjm.geom_dataid[geom])
  return index if meshed and index >= 0 else None


def _shape(mjm: mujoco.MjModel, geom: int, sides: int) -> Shape:
  kind, size = _GEOM(mjm.geom_type[geom]), mjm.geom_size[geom]
  if (mesh := _mesh(mjm, geom)) is not None:
    vertices = mjm.mesh_vert[mjm.mesh_vertadr[mesh] :][: mjm.mesh_vertnum[mesh]]
    faces = mjm.mesh_face[mjm.mesh_faceadr[mesh] :][: mjm.mesh_facenum[mesh]]
    return vertices.astype(float), faces
  return _primitive(kind, size, sides)


def _primitive(kind: mujoco.mjtGeom, size: np.ndarray, sides: int) -> Shape:
  # it is slow to import, and only a page needs it
  from trimesh import creation

  # made at unit size and then scaled, since trimesh drops tiny triangles
  scale = size if kind == _GEOM.mjGEOM_ELLIPSOID else size[0]
  if kind in _ROUND:
    # uv_sphere has no ring at its equator, and so falls short of its radius
    length = 2 * size[1] / size[0] if kind == _GEOM.mjGEOM_CAPSULE else 0
    mesh = creation.capsule(length, count=[sides // 2, sides])
  elif kind == _GEOM.mjGEOM_CYLINDER:
    # the rim is there twice, which keeps its edge sharp
    outline = [(0, -1), (1, -1), (1, -1), (1, 1), (1, 1), (0, 1)]
    mesh = creation.revolve(outline, sections=sides, process=False)
    scale = size[[0, 0, 1]]
  else:
    mesh, scale = creation.box((2, 2, 2)), size
    mesh.unmerge_vertices()  # so that each side is shaded flat
  return np.array(mesh.vertices) * scale, np.array(mesh.faces)


def _simplified(vertices: np.ndarray, faces: np.ndarray, most: float) -> Shape:
  """Merges vertices on the finest grid that leaves at most so many faces."""
  shape = vertices, faces
  cells = 2 * np.sqrt(most)
  while len(shape[1]) > most and cells > 1.5:
    coarser = _merged(vertices, faces, cells)
    if not len(coarser[1]):
      break
    shape = coarser
    cells *= np.clip(np.sqrt(most / len(shape[1])), 0.6, 0.92)
  return shape


def _merged(vertices: np.ndarray, faces: np.ndarray, cells: float) -> Shape:
  low, span = vertices.min(axis=0), np.ptp(vertices, axis=0) + 1e-12
  # two cells or more each way, so that a thin part keeps its thickness
  counts = np.maximum(np.round(cells * span / span.max()), 2).astype(int)
  cell = np.minimum(((vertices - low) / span * counts).astype(int), counts - 1)
  _, group = np.unique(
    np.ravel_multi_index(cell.T, counts), return_inverse=True
  )
  # the vertex furthest out stands for its cell, since the mean would shrink
  reach = np.linalg.norm((vertices - low) / span - 0.5, axis=1)
  order = np.lexsort((-reach, group))
  kept = order[np.searchsorted(group[order], np.arange(group.max() + 1))]

  faces = group[faces]
  faces = faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]
  _, first = np.unique(np.sort(faces, axis=1), axis=0, return_index=True)
  used, faces = np.unique(faces[first], return_inverse=True)
  return vertices[kept[used]], faces.reshape(-1, 3)
