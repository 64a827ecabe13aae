"""What reports call the elements of a model, and how they write numbers."""

import mujoco
import numpy as np

_OBJ = mujoco.mjtObj
KINDS = {
  'body': (_OBJ.mjOBJ_BODY, None),
  'joint': (_OBJ.mjOBJ_JOINT, 'jnt_bodyid'),
  'geom': (_OBJ.mjOBJ_GEOM, 'geom_bodyid'),
  'site': (_OBJ.mjOBJ_SITE, 'site_bodyid'),
  'camera': (_OBJ.mjOBJ_CAMERA, 'cam_bodyid'),
  'flex': (_OBJ.mjOBJ_FLEX, None),
  'tendon': (_OBJ.mjOBJ_TENDON, None),
  'actuator': (_OBJ.mjOBJ_ACTUATOR, None),
  'sensor': (_OBJ.mjOBJ_SENSOR, None),
  'equality': (_OBJ.mjOBJ_EQUALITY, None),
}


def name(mjm: mujoco.MjModel, kind: str, index: int) -> str:
  """Returns an element's name, or else its index and its body's name."""
  obj, owner = KINDS[kind]
  if given := mujoco.mj_id2name(mjm, obj, index):
    return given
  if owner:
    return f'#{index} of {name(mjm, "body", getattr(mjm, owner)[index])}'
  return f'#{index}'


def bodies(mjm: mujoco.MjModel, kind: str) -> np.ndarray | None:
  """Returns the body that carries each element of a kind, if one does."""
  if kind == 'body':
    return np.arange(mjm.nbody)
  owner = KINDS.get(kind, (None, None))[1]
  return getattr(mjm, owner) if owner else None


def pair(mjm: mujoco.MjModel, geom1: int, geom2: int) -> str:
  return f'geoms {name(mjm, "geom", geom1)}|{name(mjm, "geom", geom2)}'


def told_apart(*values: float) -> list[str]:
  """Returns numbers with enough digits to show how far they spread."""
  digits = 3
  if 0 < (spread := max(values) - min(values)) < np.inf:
    scale = max(map(abs, values))
    digits = min(max(int(np.ceil(np.log10(scale / spread))) + 2, 3), 9)
  return [f'{each:.{digits}g}' for each in values]
