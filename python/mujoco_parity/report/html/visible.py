"""Which geoms stand for a model, and for one of its elements."""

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


def of(mjm: mujoco.MjModel, element: elements.Element | None) -> list[int]:
  """Returns an element's geoms: itself, or those of the bodies it acts on."""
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
      bodies.add(_with_geoms(mjm, body, owners))
  return geoms[np.isin(owners, list(bodies - {0}))].tolist()


def pair(
  mjm: mujoco.MjModel, element: elements.Element | None
) -> tuple[int, int] | None:
  """Returns the two ids of a colliding pair, with flexes after the geoms."""
  if element is None or element.kind not in ('geom', 'flex'):
    return None
  members = elements.members(mjm, element)
  ids = sorted(int(i) + mjm.ngeom * (kind == 'flex') for kind, i in members)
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
