"""Names the element, and the component, that a compared number belongs to."""

from typing import NamedTuple

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import layouts
from mujoco_parity.core import names

_ROW = mujoco.mjtConstraint
_ROW_KINDS = {
  int(_ROW.mjCNSTR_EQUALITY): ('equality', ''),
  int(_ROW.mjCNSTR_FRICTION_DOF): ('dof', 'friction of '),
  int(_ROW.mjCNSTR_FRICTION_TENDON): ('tendon', 'friction of '),
  int(_ROW.mjCNSTR_LIMIT_JOINT): ('joint', 'limit of '),
  int(_ROW.mjCNSTR_LIMIT_TENDON): ('tendon', 'limit of '),
}
_TYPES = 1000  # more than any mjtGeom that collides
_VECTORS = tuple('xpos xipos anchor axis com .pos normal linvel angmom'.split())
_SPATIAL = ('cvel', 'cdof_dot', 'cacc', 'cfrc_')  # rotation, then translation
_FREE = [f'{kind} {axis}' for kind in ('linear', 'angular') for axis in 'xyz']


class Element(NamedTuple):
  """An element as a report names it, and as the model numbers it."""

  text: str
  kind: str = ''  # a key of names.KINDS, if the element is of such a kind
  ids: tuple[int, ...] = ()


def count(mjm: mujoco.MjModel, kind: str, columns: int) -> int:
  """Returns how many elements share the columns of a dense field."""
  sizes = {
    'body': mjm.nbody,
    'joint': mjm.njnt,
    'geom': mjm.ngeom,
    'site': mjm.nsite,
    'camera': mjm.ncam,
    'vertex': mjm.nflexvert,
    'tendon': mjm.ntendon,
    'actuator': getattr(mjm, 'nout', mjm.nu),
    'dof': mjm.nv,
    'equality': mjm.neq,
    'world': 1,
  }
  return sizes.get(kind, columns)


def pair_code(mjm: mujoco.MjModel, geoms: np.ndarray) -> np.ndarray:
  """Returns one number for each pair of geom ids, whatever their order."""
  geom1, geom2 = geoms[..., 0].astype(np.int64), geoms[..., 1].astype(np.int64)
  return np.minimum(geom1, geom2) * colliders(mjm) + np.maximum(geom1, geom2)


def unknown_pair(mjm: mujoco.MjModel) -> int:
  """Returns the pair code for a row whose contact the record does not list."""
  return colliders(mjm) ** 2


def pair_of(mjm: mujoco.MjModel, codes: np.ndarray) -> np.ndarray:
  """Undoes pair_code; the first axis of the result has the two ids."""
  return np.array(np.divmod(codes, colliders(mjm)))


def colliders(mjm: mujoco.MjModel) -> int:
  """Returns how many ids a contact can name: the geoms, then the flexes."""
  return max(mjm.ngeom + mjm.nflex, 1)


def collider_types(mjm: mujoco.MjModel) -> np.ndarray:
  """Returns the mjtGeom of each geom, and then of each flex."""
  flexes = np.full(mjm.nflex, int(mujoco.mjtGeom.mjGEOM_FLEX))
  return np.concatenate([mjm.geom_type, flexes])


def variety(mjm: mujoco.MjModel, kind: str, codes: np.ndarray) -> np.ndarray:
  """Returns the type of each element, which decides what code computes it.

  Elements of different types get separate findings, as their causes differ.

  Args:
    mjm: the model.
    kind: the `kind` of a field.
    codes: the indices or codes of elements of that kind.

  Returns:
    A number for each element: the two types of a geom pair, or the type of a
    constraint, a sensor or a ray's target. It is 0 for other kinds.
  """
  if kind == 'pair':
    low, high = np.sort(collider_types(mjm)[pair_of(mjm, codes)], 0)
    return _TYPES * low + high
  if kind == 'reading':
    return np.repeat(mjm.sensor_type, mjm.sensor_dim)[codes]
  if kind == 'target':  # the geom that a ray hits
    return mjm.geom_type[codes]
  return codes >> 48


def geom_types(pair_variety: int) -> set[int]:
  return set(divmod(pair_variety, _TYPES))


def row_code(kind: np.ndarray, ids: np.ndarray) -> np.ndarray:
  """Returns one number for each constraint; a contact's id is its pair code."""
  return (kind.astype(np.int64) << 48) + ids


def describe(mjm: mujoco.MjModel, kind: str, index: int) -> Element:
  """Names an element, given a field's `kind` and its own index or code."""
  if kind == 'pair' and index == unknown_pair(mjm):
    return Element('a contact')
  if kind == 'pair':
    return _pair(mjm, *divmod(index, colliders(mjm)))
  if kind == 'row':
    row_type, index = divmod(index, 1 << 48)
    if row_type in batch.CONTACT_ROWS:
      return describe(mjm, 'pair', index)
    kind, prefix = _ROW_KINDS[row_type]
    inner = describe(mjm, kind, index)
    return inner._replace(text=prefix + inner.text)
  if kind in ('clock', 'slot'):
    return Element('time' if kind == 'clock' else f'slot {index}')

  if kind == 'target':
    return describe(mjm, 'geom', index)
  if kind == 'energy':
    return Element(('potential energy', 'kinetic energy')[index])
  if kind == 'world':
    return Element('the world')
  if kind == 'history':  # the actuators' buffers come first, then the sensors'
    starts = np.concatenate([mjm.actuator_historyadr, mjm.sensor_historyadr])
    owner = int(np.where(starts <= index, starts, -1).argmax())
    sensor = owner - len(mjm.actuator_historyadr)
    kind, index = ('actuator', owner) if sensor < 0 else ('sensor', sensor)
    return Element(f'{kind} {names.name(mjm, kind, index)}', kind, (index,))

  word = 'dof' if kind in ('dof', 'entry') else None
  if owners := _owners(mjm, kind):
    kind, index = owners[0], int(owners[1][index])
  return Element(
    f'{word or kind} {names.name(mjm, kind, index)}', kind, (index,)
  )


def _pair(mjm: mujoco.MjModel, low: int, high: int) -> Element:
  if high < mjm.ngeom:
    return Element(names.pair(mjm, low, high), 'geom', (low, high))
  flex = describe(mjm, 'flex', high - mjm.ngeom)
  other = ('geom', low) if low < mjm.ngeom else ('flex', low - mjm.ngeom)
  return flex._replace(text=f'{describe(mjm, *other).text}|{flex.text}')


def members(mjm: mujoco.MjModel, element: Element) -> list[tuple[str, int]]:
  """Returns the kind and id of each part of the model that an element names.

  A pair with a flex holds only that flex's id, so its partner is looked up.

  Args:
    mjm: the model.
    element: as `describe` returned it.
  """
  own = [(element.kind, index) for index in element.ids]
  high = mjm.ngeom + element.ids[0] if element.kind == 'flex' else -1
  for low in range(high + 1):
    if _pair(mjm, low, high) == element:
      other = ('geom', low) if low < mjm.ngeom else ('flex', low - mjm.ngeom)
      return [other, *own]
  return own


def _owners(mjm: mujoco.MjModel, kind: str) -> tuple[str, np.ndarray] | None:
  """Returns the kind and ids of the named owners of elements such as dofs."""

  def each(sizes: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(sizes)), sizes)

  match kind:
    case 'dof':
      return 'joint', mjm.dof_jntid
    case 'entry':
      return 'joint', mjm.dof_jntid[layouts.mass_entries(mjm)[0]]
    case 'coordinate':
      return 'joint', each(np.diff(mjm.jnt_qposadr, append=mjm.nq))
    case 'activation':
      return 'actuator', each(mjm.actuator_actnum)
    case 'actuator' if hasattr(mjm, 'actuator_outnum'):
      return 'actuator', each(mjm.actuator_outnum)
    case 'reading':
      return 'sensor', each(mjm.sensor_dim)
    case 'tree':
      return 'body', mjm.tree_bodyadr
    case 'vertex':
      return 'flex', each(mjm.flex_vertnum)
  return None


def component(
  mjm: mujoco.MjModel, field: str, kind: str, index: int, column: int
) -> str | None:
  """Names one of an element's numbers, if the element has several."""
  if field in ('ten_J', 'actuator_moment'):
    return describe(mjm, 'dof', column).text
  if field.startswith('jacobian.'):
    return f'{"xyz"[column % 3]} by {_dof(mjm, column // 3)}'
  if field.startswith('gradient.'):
    return _derivative(mjm, field, kind, index, column)
  if kind == 'target':
    return f'ray {column}'
  if kind == 'entry':
    return describe(mjm, 'dof', int(mjm.M_colind[index])).text
  if kind == 'row':
    return f'row {column}'
  if field.endswith(_VECTORS):
    return 'xyz'[column]
  if field.startswith(_SPATIAL):
    return _FREE[column - 3]
  if field.endswith(('quat', 'mat', 'inertia', 'moment', 'cdof', 'friction')):
    return f'[{column}]'
  if field.endswith(('frame', 'solref', 'solimp', 'eq_data', 'prm', 'aabb')):
    return f'[{column}]'
  if owners := _owners(mjm, kind):
    siblings = np.flatnonzero(owners[1] == owners[1][index])
    place = index - siblings[0]
    if len(siblings) > 1:
      return _FREE[place - len(siblings)] if kind == 'dof' else f'[{place}]'
  return None


def speed_unit(mjm: mujoco.MjModel, dof: int) -> str:
  joint = mjm.dof_jntid[dof]
  linear = {
    int(mujoco.mjtJoint.mjJNT_FREE): 3,
    int(mujoco.mjtJoint.mjJNT_SLIDE): 1,
  }.get(mjm.jnt_type[joint], 0)
  return 'm/s' if dof - mjm.jnt_dofadr[joint] < linear else 'rad/s'


def _dof(mjm: mujoco.MjModel, index: int) -> str:
  own = component(mjm, '', 'dof', index, 0)
  text = describe(mjm, 'dof', index).text
  return f'{text} ({own})' if own else text


def _derivative(
  mjm: mujoco.MjModel, field: str, kind: str, index: int, column: int
) -> str:
  """Names a derivative by its input's component, if any, and by its output."""
  of_act = '.dact_' in field
  output = (
    describe(mjm, 'activation', column).text if of_act else _dof(mjm, column)
  )
  own = component(mjm, '', kind, index, 0)
  return f'{own}, on {output}' if own else f'on {output}'
