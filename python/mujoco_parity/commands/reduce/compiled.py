"""Finds the elements of a tree in the arrays of a compiled model."""

from typing import NamedTuple

import mujoco
import numpy as np

from mujoco_parity.commands.reduce import tree
from mujoco_parity.commands.reduce.tree import Node
from mujoco_parity.core import names

_OBJ = mujoco.mjtObj


class Kind(NamedTuple):
  listed: str  # MjSpec's list of them
  prefix: str  # of their arrays in MjModel
  obj: mujoco.mjtObj


KINDS = {
  'body': Kind('bodies', 'body', _OBJ.mjOBJ_BODY),
  'joint': Kind('joints', 'jnt', _OBJ.mjOBJ_JOINT),
  'geom': Kind('geoms', 'geom', _OBJ.mjOBJ_GEOM),
  'site': Kind('sites', 'site', _OBJ.mjOBJ_SITE),
  'camera': Kind('cameras', 'cam', _OBJ.mjOBJ_CAMERA),
  'flex': Kind('flexes', 'flex', _OBJ.mjOBJ_FLEX),
  'tendon': Kind('tendons', 'tendon', _OBJ.mjOBJ_TENDON),
  'actuator': Kind('actuators', 'actuator', _OBJ.mjOBJ_ACTUATOR),
  'sensor': Kind('sensors', 'sensor', _OBJ.mjOBJ_SENSOR),
  'equality': Kind('equalities', 'eq', _OBJ.mjOBJ_EQUALITY),
  'pair': Kind('pairs', 'pair', _OBJ.mjOBJ_PAIR),
  'mesh': Kind('meshes', 'mesh', _OBJ.mjOBJ_MESH),
  'hfield': Kind('hfields', 'hfield', _OBJ.mjOBJ_HFIELD),
}
# where an element's first row is, in the arrays that may have several for it
_ADDRESSES = {
  'dof_': 'jnt_dofadr',
  'qpos': 'jnt_qposadr',
  'actuator_ctrlrange': 'actuator_ctrladr',
  'actuator_ctrllimited': 'actuator_ctrladr',
  'actuator_gear': 'actuator_outadr',
  'actuator_lengthrange': 'actuator_outadr',
}


def count(mjm: mujoco.MjModel, kind: str) -> int:
  """Returns how many elements of a kind a model has."""
  return len(getattr(mjm, f'name_{KINDS[kind].prefix}adr'))


def name(mjm: mujoco.MjModel, kind: str, index: int) -> str:
  """Returns an element's name in the tree, which is what reports call it."""
  if kind in names.KINDS:
    return names.name(mjm, kind, index)
  return mujoco.mj_id2name(mjm, KINDS[kind].obj, index) or f'#{index}'


def indices(root: Node, mjm: mujoco.MjModel, kind: str) -> dict[Node, int]:
  """Returns the index in `mjm` of each element of a kind."""
  nodes = tree.of_kind(root, kind)
  if kind == 'pair':  # saved in their compiled order, and seldom named
    return {node: i for i, node in enumerate(nodes)}
  by_name = {name(mjm, kind, i): i for i in range(count(mjm, kind))}
  return {node: by_name[node.attrib['name']] for node in nodes}


def row(mjm: mujoco.MjModel, array: str, index: int) -> np.ndarray:
  """Returns an element's row of an array; for a joint, its first dof's."""
  for start, address in _ADDRESSES.items():
    if array.startswith(start) and hasattr(mjm, address):
      index = getattr(mjm, address)[index]
  return getattr(mjm, array)[index]


def vertices(mjm: mujoco.MjModel, mesh: int) -> np.ndarray:
  """Returns a row for each vertex of a mesh."""
  return mjm.mesh_vert[mjm.mesh_vertadr[mesh] :][: mjm.mesh_vertnum[mesh]]


def faces(mjm: mujoco.MjModel, mesh: int) -> np.ndarray:
  """Returns the three vertices of each face of a mesh."""
  return mjm.mesh_face[mjm.mesh_faceadr[mesh] :][: mjm.mesh_facenum[mesh]]


def hull(mjm: mujoco.MjModel, mesh: int) -> np.ndarray | None:
  """Returns which vertices make a mesh's convex hull, if it has one."""
  if (start := mjm.mesh_graphadr[mesh]) < 0:
    return None
  size = mjm.mesh_graph[start]
  return np.sort(mjm.mesh_graph[start + 2 + size :][:size])
