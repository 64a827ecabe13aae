"""Writes a compiled model's own numbers into a tree, and checks the outcome.

A model's source does not hold overrides, the values of one world, or edits of
an MjModel.
"""

from collections.abc import Iterator
import itertools
import re

import mujoco
import numpy as np

from mujoco_parity.commands.reduce import assets
from mujoco_parity.commands.reduce import compiled
from mujoco_parity.commands.reduce import tree
from mujoco_parity.commands.reduce.tree import Node
from mujoco_parity.core import parameters
from mujoco_parity.engines.reference import constants
from mujoco_parity.levels import variants

# By kind, each attribute and the arrays that hold its numbers. Without `=`, the
# array has the attribute's name. One that this MuJoCo lacks is passed over.
_ATTRIBUTES = {
  'body': 'gravcomp',
  'joint': (
    'limited range margin springyield stiffness=stiffness+stiffnesspoly '
    'solreflimit=solref solimplimit=solimp actuatorgravcomp=actgravcomp '
    'actuatorfrclimited=actfrclimited actuatorfrcrange=actfrcrange '
    'armature=dof_armature frictionloss=dof_frictionloss '
    'damping=dof_damping+dof_dampingpoly ref=qpos0 springref=qpos_spring '
    'solreffriction=dof_solref solimpfriction=dof_solimp'
  ),
  'geom': (
    'contype conaffinity condim priority friction solmix solref solimp margin '
    'gap adhesion surfacevel'
  ),
  'camera': 'fovy ipd distortion',
  'pair': (
    'condim=dim friction solref solreffriction solimp margin gap adhesion'
  ),
  'tendon': (
    'limited range margin frictionloss armature springyield tensionref '
    'stiffness=stiffness+stiffnesspoly damping=damping+dampingpoly '
    'springlength=lengthspring solreflimit=solref_lim solimplimit=solimp_lim '
    'solreffriction=solref_fri solimpfriction=solimp_fri '
    'actuatorfrclimited=actfrclimited actuatorfrcrange=actfrcrange'
  ),
  'actuator': (
    'gainprm biasprm dynprm gear cranklength lengthrange actearly group delay '
    'ctrllimited ctrlrange forcelimited forcerange actlimited actrange '
    'armature damping=damping+dampingpoly'
  ),
  'sensor': 'cutoff',
  'equality': 'solref solimp',
}
# where each attribute of an equality is in eq_data; connect derives the rest
_EQUALITY_DATA = {
  'connect': {'anchor': slice(3)},
  'weld': {
    'anchor': slice(3),
    'relpose': slice(3, 10),
    'torquescale': slice(10, 11),
  },
  'joint': {'polycoef': slice(5)},
  'tendon': {'polycoef': slice(5)},
}
# cosmetic fields, the compiler's shortcuts and indices, and what `_misshapen`
# compares
_NOT_COMPARED = re.compile(
  r'mesh_|numeric_|text_|tuple_|oct_|.*(matid|dataid|pathadr|bvh\w+|texcoord\w*)'
  r'|body_(simple|margin|contype|conaffinity)|dof_(simplenum|Madr)|eq_active0'
  r'|sensor_noise|tendon_width|geom_castshadow'
)
# by their names these look derived or cosmetic, but they can be set and have an
# effect
_SETTABLE = 'qpos0 actuator_group actuator_lengthrange tendon_lengthspring'
_DIRECTIONS = np.array(list(itertools.product((-1, -0.4, 0.4, 1), repeat=3)))
_CLOSE = 1e-6  # of an element's largest number; a backend's are float32
_CLOSE_SHAPE = 1e-4  # of a mesh's reach; it is centred again, in float32
_STALE = 1e-3  # of a constant; a backend's own float32 update is nearer


def write(root: Node, mjm: mujoco.MjModel, flat: mujoco.MjModel) -> bool:
  """Makes a tree's attributes match the model; returns whether any changed.

  Args:
    root: the tree.
    mjm: the model that it should be.
    flat: the tree, compiled as it is now.
  """
  changes = list(_changes(root, mjm, flat))
  for node, attribute, values in changes:
    words = (
      str(values[0]).lower() if values.dtype == bool else tree.text(values)
    )
    node.set(attribute, words)
  # a hull that maxhullvert has cut short would be cut elsewhere next time
  cut = set(mjm.geom_dataid[_misshapen(mjm, flat)])
  for node, i in compiled.indices(root, mjm, 'mesh').items():
    if i in cut and '_hull' in node.attrib:
      node.attrib.pop('maxhullvert', None)
      assets.to_hull(root, node.attrib['_id'])
  return bool(changes or cut)


def _changes(
  root: Node, mjm: mujoco.MjModel, flat: mujoco.MjModel
) -> Iterator[tuple[Node, str, np.ndarray]]:
  for kind in _ATTRIBUTES:
    table = dict(_arrays(mjm, kind))
    for node, i in compiled.indices(root, mjm, kind).items():
      ours, theirs = (_numbers(m, node, i, table) for m in (mjm, flat))
      wrong = [a for a in ours if not np.array_equal(ours[a], theirs[a])]
      # autolimits would make a limit of a range that the model ignores
      wrong += [a.replace('range', 'limited') for a in wrong if 'range' in a]
      yield from ((node, a, ours[a]) for a in wrong if a in ours)
  for node, i in compiled.indices(root, mjm, 'tendon').items():
    for at, joint in enumerate(node.findall('joint'), mjm.tendon_adr[i]):
      if mjm.wrap_prm[at] != flat.wrap_prm[at]:
        yield joint, 'coef', mjm.wrap_prm[at : at + 1]


def _arrays(mjm: mujoco.MjModel, kind: str) -> Iterator[tuple[str, list[str]]]:
  """Yields each attribute of a kind that this MuJoCo has, and its arrays."""
  for entry in _ATTRIBUTES[kind].split():
    attribute, _, listed = entry.partition('=')
    arrays = [
      a
      if a.startswith(('dof_', 'qpos'))
      else f'{compiled.KINDS[kind].prefix}_{a}'
      for a in (listed or attribute).split('+')
    ]
    if arrays := [array for array in arrays if hasattr(mjm, array)]:
      yield attribute, arrays


def _numbers(
  mjm: mujoco.MjModel, node: Node, i: int, table: dict[str, list[str]]
) -> dict[str, np.ndarray]:
  """Returns the numbers of each attribute of one element."""
  found: dict[str, np.ndarray] = {}
  for attribute, arrays in table.items():
    first, *rest = (np.ravel(compiled.row(mjm, a, i)) for a in arrays)
    found[attribute] = np.concatenate([first, *filter(np.any, rest)])
  if node.tag == 'joint' and node.get('type') in ('free', 'ball'):
    del found['ref'], found['springref']
  if node.get('_kind') == 'equality':
    for attribute, part in _EQUALITY_DATA.get(node.tag, {}).items():
      if 'site1' not in node.attrib or attribute == 'torquescale':
        found[attribute] = mjm.eq_data[i, part]
  return found


def differing(mjm: mujoco.MjModel, other: mujoco.MjModel) -> dict[str, str]:
  """Returns the physical parameters that differ, and an entry of each."""
  ours, theirs, found = _physical(mjm), _physical(other), {}
  for name, values in ours.items():
    if values.shape != theirs[name].shape:
      found[name] = name
    elif (apart := _apart(values, theirs[name], _CLOSE)).any():
      found[name] = variants.entry(mjm, name, int(apart.argmax()))
  if mjm.ngeom == other.ngeom:
    for geom in _misshapen(mjm, other)[:1]:
      found['mesh_vert'] = f'the mesh of {compiled.name(mjm, "geom", geom)}'
  return found


def stale(mjm: mujoco.MjModel, flat: mujoco.MjModel) -> list[str]:
  """Returns the derived constants that differ from the compiler's values."""
  pairs = {n: (getattr(mjm, n), getattr(flat, n)) for n in constants.KEPT}
  return [
    name
    for name, (ours, theirs) in pairs.items()
    if ours.shape == theirs.shape and _apart(ours, theirs, _STALE).any()
  ]


def _apart(ours: np.ndarray, theirs: np.ndarray, share: float) -> np.ndarray:
  """Returns which numbers differ by over `share` of their row's largest."""
  axes = tuple(range(1, ours.ndim))
  size = np.abs(ours).max(axes, initial=0, keepdims=True)
  near = np.abs(ours - theirs) <= share * size + mujoco.mjMINVAL
  return ~(near | (ours == theirs))


def _physical(mjm: mujoco.MjModel) -> dict[str, np.ndarray]:
  """Returns the parameters that a user chooses, with 0 where none is read."""
  found = {
    name: np.array(values, float, ndmin=1)
    for name, values in parameters.of(mjm).items()
    if name in _SETTABLE.split()
    or (variants.is_chosen(name) and not _NOT_COMPARED.match(name))
  }
  for name in ('geom_pos', 'geom_quat', 'geom_size'):
    found[name][_meshed(mjm)] = 0
  found['geom_size'][mjm.geom_type == int(mujoco.mjtGeom.mjGEOM_HFIELD)] = 0
  connects = mjm.eq_type == int(mujoco.mjtEq.mjEQ_CONNECT)
  found['eq_data'][connects, 3:] = 0
  found['eq_data'][:, 11:] = 0  # whether the compiler chose a weld's pose
  for joint in np.flatnonzero(mjm.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE)):
    pose = mjm.jnt_qposadr[joint] + np.arange(7)
    found['qpos0'][pose] = 0  # the keyframe has the pose
    found['qpos_spring'][pose] *= bool(mjm.jnt_stiffness[joint])
  for name in found:
    if name.startswith('body_'):
      found[name][0] = 0  # the world
    # the compiler has scaled each of these to length 1
    if name.endswith(('quat', '_axis')):
      length = np.linalg.norm(found[name], axis=-1, keepdims=True)
      found[name] /= np.where(length, length, 1)
  return found


def _meshed(mjm: mujoco.MjModel) -> np.ndarray:
  kinds = mujoco.mjtGeom.mjGEOM_MESH, mujoco.mjtGeom.mjGEOM_SDF
  return np.flatnonzero(np.isin(mjm.geom_type, list(map(int, kinds))))


def _misshapen(mjm: mujoco.MjModel, other: mujoco.MjModel) -> np.ndarray:
  """Returns the geoms whose mesh has another hull, or is in another place."""
  apart = _apart(_reach(mjm), _reach(other), _CLOSE_SHAPE)
  return np.flatnonzero(apart.any(axis=1))


def _reach(mjm: mujoco.MjModel) -> np.ndarray:
  """Returns how far each geom's mesh reaches in some directions of its body."""
  reach, turn = np.zeros((mjm.ngeom, len(_DIRECTIONS))), np.empty(9)
  for geom in _meshed(mjm):
    points = compiled.vertices(mjm, mesh := mjm.geom_dataid[geom])
    if (hull := compiled.hull(mjm, mesh)) is not None:
      points = points[hull]
    mujoco.mju_quat2Mat(turn, mjm.geom_quat[geom])
    points = points @ turn.reshape(3, 3).T + mjm.geom_pos[geom]
    reach[geom] = (points @ _DIRECTIONS.T).max(axis=0)
  return reach
