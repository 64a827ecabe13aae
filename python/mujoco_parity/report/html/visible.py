"""What is drawn of a model, and which of it stands for one of its elements."""

from collections.abc import Collection, Mapping
import dataclasses

import mujoco
import numpy as np

from mujoco_parity.core import elements
from mujoco_parity.core import names

_OBJ, _TRN, _WRAP = mujoco.mjtObj, mujoco.mjtTrn, mujoco.mjtWrap
_GROUPS = 3  # the viewer shows groups 0 to 2
_OBJECTS = {int(obj): kind for kind, (obj, _) in names.KINDS.items()} | {
  int(_OBJ.mjOBJ_XBODY): 'body'
}
_TARGETS = {
  int(_TRN.mjTRN_JOINT): 'joint',
  int(_TRN.mjTRN_JOINTINPARENT): 'joint',
  int(_TRN.mjTRN_SLIDERCRANK): 'site',
  int(_TRN.mjTRN_TENDON): 'tendon',
  int(_TRN.mjTRN_SITE): 'site',
  int(_TRN.mjTRN_BODY): 'body',
}
_WRAPPED = {
  int(_WRAP.mjWRAP_JOINT): 'joint',
  int(_WRAP.mjWRAP_SITE): 'site',
  int(_WRAP.mjWRAP_SPHERE): 'geom',
  int(_WRAP.mjWRAP_CYLINDER): 'geom',
}


def colours(mjm: mujoco.MjModel) -> np.ndarray:
  """Returns each geom's rgba."""
  rgba = mjm.geom_rgba.copy()
  # a geom's own colour wins, unless it is the default
  plain = (rgba == (0.5, 0.5, 0.5, 1)).all(axis=1) & (mjm.geom_matid >= 0)
  rgba[plain] = mjm.mat_rgba[mjm.geom_matid[plain]]
  return rgba


def shown(mjm: mujoco.MjModel) -> np.ndarray:
  """Returns the geoms that the viewer shows, or else all of their body's."""
  seen = (mjm.geom_group < _GROUPS) & (colours(mjm)[:, 3] > 0)
  return np.flatnonzero(seen | ~np.isin(mjm.geom_bodyid, mjm.geom_bodyid[seen]))


@dataclasses.dataclass(frozen=True, eq=False)
class Drawing:
  """The rigid parts that are drawn: some geoms, and then each body's bones.

  A model for training often has only the geoms that collide, such as four feet.
  Bones join those up to a robot.

  Attributes:
    geoms: their ids.
    bones: by body, the points in its frame that a bone from its origin ends in.
  """

  geoms: np.ndarray
  bones: Mapping[int, np.ndarray]

  def __len__(self) -> int:
    return len(self.geoms) + len(self.bones)

  @property
  def fields(self) -> tuple[str, ...]:
    """Those of mjData that `poses` reads."""
    return ('geom_xpos', 'geom_xmat', *(('xpos', 'xmat') if self.bones else ()))

  def owners(self, mjm: mujoco.MjModel) -> np.ndarray:
    """Returns each part's body."""
    return np.array([*mjm.geom_bodyid[self.geoms], *self.bones], int)

  def poses(
    self, found: Mapping[str, np.ndarray], count: int
  ) -> tuple[np.ndarray, np.ndarray]:
    """Returns each part's position and orientation in `count` states."""
    pos, mat = [np.zeros((count, 0, 3))], [np.zeros((count, 0, 3, 3))]
    for prefix, ids in (('geom_', self.geoms), ('', list(self.bones))):
      if len(ids):
        pos.append(found[f'{prefix}xpos'].reshape(count, -1, 3)[:, ids])
        mat.append(found[f'{prefix}xmat'].reshape(count, -1, 3, 3)[:, ids])
    return np.hstack(pos), np.hstack(mat)


def drawing(mjm: mujoco.MjModel, also: Collection[int] = ()) -> Drawing:
  """Returns what is drawn of a model, with some geoms whatever their group."""
  geoms, bones = shown(mjm), {}
  for body in np.flatnonzero(mjm.body_weldid).tolist():
    own = geoms[mjm.geom_bodyid[geoms] == body]
    children = mjm.body_parentid == body
    ends = np.vstack([mjm.body_pos[children], mjm.geom_pos[own]])
    if not len(ends) and mjm.body_mass[body]:
      ends = 2 * mjm.body_ipos[[body]]
    # no bone is needed where the body's own geoms reach
    away = np.linalg.norm(ends[:, None] / 2 - mjm.geom_pos[own], axis=2)
    bare = (away > mjm.geom_rbound[own]).all(axis=1) & ends.any(axis=1)
    if bare.any():
      bones[body] = ends[bare]
  return Drawing(np.union1d(geoms, list(also)).astype(int), bones)


def of(
  mjm: mujoco.MjModel,
  element: elements.Element | None,
  boned: Collection[int] = (),
) -> list[int]:
  """Returns an element's geoms: itself, or those of the bodies it acts on.

  Args:
    mjm: the model.
    element: of a finding.
    boned: the bodies that have bones. Those stand for minus the body's id.
  """
  if element is None:
    return []
  if element.kind in ('geom', 'flex'):  # flexes are not drawn
    members = elements.members(mjm, element)
    return [int(index) for kind, index in members if kind == 'geom']
  geoms = shown(mjm)
  owners = mjm.geom_bodyid[geoms]
  bodies = set()
  for index in element.ids:
    for body in _bodies(mjm, element.kind, index):
      bodies.add(body if body in boned else _with_geoms(mjm, body, owners))
  bones = [-body for body in boned if body in bodies]
  return geoms[np.isin(owners, list(bodies - {0}))].tolist() + bones


def pair(
  mjm: mujoco.MjModel, element: elements.Element | None
) -> tuple[int, int] | None:
  """Returns the two ids of a colliding pair, with flexes after the geoms."""
  if element is None or element.kind not in ('geom', 'flex'):
    return None
  members = elements.members(mjm, element)
  ids = sorted(
    int(i) + (mjm.ngeom if kind == 'flex' else 0) for kind, i in members
  )
  return (ids[0], ids[1]) if len(ids) == 2 else None


def _with_geoms(mjm: mujoco.MjModel, body: int, owners: np.ndarray) -> int:
  """Returns the body, or else its first descendant or ancestor with a geom."""
  below = {body}
  for other in range(body, mjm.nbody) if body else ():
    if other == body or mjm.body_parentid[other] in below:
      below.add(other)
      if other in owners:
        return other
  while body and body not in owners:
    body = int(mjm.body_parentid[body])
  return body


def _bodies(mjm: mujoco.MjModel, kind: str | None, index: int) -> list[int]:
  if not kind or index < 0:
    return []
  if (owners := names.bodies(mjm, kind)) is not None:
    return [int(owners[index])]
  parts = []
  if kind == 'actuator':
    target = _TARGETS.get(mjm.actuator_trntype[index])
    parts = [(target, mjm.actuator_trnid[index, 0])]
  elif kind == 'sensor':
    target = _OBJECTS.get(mjm.sensor_objtype[index])
    parts = [(target, mjm.sensor_objid[index])]
  elif kind == 'tendon':
    path = mjm.tendon_adr[index] + np.arange(mjm.tendon_num[index])
    parts = [(_WRAPPED.get(mjm.wrap_type[i]), mjm.wrap_objid[i]) for i in path]
  elif kind == 'equality':
    target = {
      int(mujoco.mjtEq.mjEQ_JOINT): 'joint',
      int(mujoco.mjtEq.mjEQ_TENDON): 'tendon',
    }.get(mjm.eq_type[index], _OBJECTS.get(mjm.eq_objtype[index]))
    parts = [(target, mjm.eq_obj1id[index]), (target, mjm.eq_obj2id[index])]
  return [body for each, i in parts for body in _bodies(mjm, each, int(i))]
