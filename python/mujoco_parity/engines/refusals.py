"""Names the elements that an engine's refusal of a model is about.

An engine says which type or feature it lacks, but not where the model has it.
"""

from collections.abc import Callable, Iterator
import re

import mujoco
import numpy as np

from mujoco_parity.core import names

# for the prefix of each enum of MuJoCo: the enum, the model's array of it, and
# the kind of that array's elements
_TYPES = {
  'TRN': ('mjtTrn', 'actuator_trntype', 'actuator'),
  'DYN': ('mjtDyn', 'actuator_dyntype', 'actuator'),
  'GAIN': ('mjtGain', 'actuator_gaintype', 'actuator'),
  'BIAS': ('mjtBias', 'actuator_biastype', 'actuator'),
  'EQ': ('mjtEq', 'eq_type', 'equality'),
  'GEOM': ('mjtGeom', 'geom_type', 'geom'),
  'JNT': ('mjtJoint', 'jnt_type', 'joint'),
  'SENS': ('mjtSensor', 'sensor_type', 'sensor'),
  'TENDON': ('mjtTendon', 'tendon_type', 'tendon'),
  'PROJ': ('mjtProjection', 'cam_projection', 'camera'),
}
_MOST_NAMES = 4
_OBJ = mujoco.mjtObj
_NET_FORCE = 3  # a contact sensor's reduction


def _colliding(mjm: mujoco.MjModel) -> np.ndarray:
  paired = np.isin(np.arange(mjm.ngeom), [mjm.pair_geom1, mjm.pair_geom2])
  return paired | (mjm.geom_contype | mjm.geom_conaffinity != 0)


def _geoms_with(
  mjm: mujoco.MjModel, own: np.ndarray, of_pairs: np.ndarray
) -> np.ndarray:
  """Returns the colliding geoms in `own`, and those of the masked pairs."""
  paired = [mjm.pair_geom1[of_pairs], mjm.pair_geom2[of_pairs]]
  own = own & (mjm.geom_contype | mjm.geom_conaffinity != 0)
  return own | np.isin(np.arange(mjm.ngeom), paired)


def _sensors(
  mjm: mujoco.MjModel, types: str, target: int | None = None
) -> np.ndarray:
  """Returns the sensors of these types, if they refer to a `target` object."""
  values = [
    int(getattr(mujoco.mjtSensor, f'mjSENS_{t}')) for t in types.split()
  ]
  mask = np.isin(mjm.sensor_type, values)
  if target is None:
    return mask
  ends = np.array([mjm.sensor_objtype, mjm.sensor_reftype])
  return mask & (ends == int(target)).any(axis=0)


_Mask = Callable[[mujoco.MjModel], np.ndarray]
# features without an enum: a regex for the refusal, our phrase, the kind of
# element, and a mask of those that have it
# fmt: off
_FEATURES: tuple[tuple[str, str, str, _Mask], ...] = (
  ('margin', 'with a margin', 'geom',
   lambda m: _geoms_with(m, m.geom_margin != 0, m.pair_margin != 0)),
  ('condim=1', 'with condim 1', 'geom',
   lambda m: _geoms_with(m, m.geom_condim == 1, m.pair_dim == 1)),
  ('flex-sdf', 'of type mjGEOM_SDF', 'geom',
   lambda m: m.geom_type == mujoco.mjtGeom.mjGEOM_SDF),
  ('flex-hfield', 'of type mjGEOM_HFIELD', 'geom',
   lambda m: m.geom_type == mujoco.mjtGeom.mjGEOM_HFIELD),
  ('contact sensor with site', 'that match a site', 'sensor',
   lambda m: _sensors(m, 'CONTACT', _OBJ.mjOBJ_SITE)),
  ('contact sensor with body', 'that match a body', 'sensor',
   lambda m: _sensors(m, 'CONTACT', _OBJ.mjOBJ_BODY)),
  ('contact sensor with subtree', 'that match a subtree', 'sensor',
   lambda m: _sensors(m, 'CONTACT', _OBJ.mjOBJ_XBODY)),
  ('contact sensor with netforce', 'with that reduction', 'sensor',
   lambda m: _sensors(m, 'CONTACT') & (m.sensor_intprm[:, 1] == _NET_FORCE)),
  ('contact sensor (?!with)', 'of type mjSENS_CONTACT', 'sensor',
   lambda m: _sensors(m, 'CONTACT')),
  ('sites .* collision sensors', 'with a site', 'sensor',
   lambda m: _sensors(m, 'GEOMDIST GEOMNORMAL GEOMFROMTO', _OBJ.mjOBJ_SITE)),
  ('sensor .* fisheye', 'with a camera', 'sensor',
   lambda m: _sensors(m, 'RANGEFINDER CAMPROJECTION', _OBJ.mjOBJ_CAMERA)),
  ('lens distortion', 'with distortion', 'camera',
   lambda m: m.cam_distortion.any(axis=1)),
  ('capstan|frictional bends', 'with capstan friction', 'tendon',
   lambda m: m.tendon_capnum > 0),
  (r'\bflex(es)?\b|neo-hookean', 'in this model', 'flex',
   lambda m: np.ones(m.nflex, bool)),
)
# fmt: on


def with_elements(mjm: mujoco.MjModel, reason: str) -> str:
  """Returns the reason, followed by the elements that it refers to."""
  if 'refuses the model' not in reason:
    return reason
  found = [
    f'{what}: {_listed(mjm, kind, np.flatnonzero(mask))}'
    for what, kind, mask in _mentioned(mjm, reason)
    if mask.any()
  ]
  return f'{reason} ({"; ".join(found)})' if found else reason


def _mentioned(
  mjm: mujoco.MjModel, reason: str
) -> Iterator[tuple[str, str, np.ndarray]]:
  """Yields each feature that a refusal names, a kind of element and a mask."""
  for word, prefix in dict(re.findall(r'\b(mj([A-Z]+)_\w+)', reason)).items():
    enum, array, kind = _TYPES.get(prefix, ('', '', ''))
    value = getattr(getattr(mujoco, enum, None), word, None)
    if value is not None and hasattr(mjm, array):
      mask = getattr(mjm, array) == int(value)
      if kind == 'geom' and re.search('collision|margin', reason):
        mask &= _colliding(mjm)
      yield f'of type {word}', kind, mask
  for kind in ('body', 'geom', 'actuator', 'sensor'):
    if f'{kind} plugin' in reason.lower():
      yield 'with a plugin', kind, getattr(mjm, f'{kind}_plugin') >= 0
  for words, what, kind, find in _FEATURES:
    if re.search(words, reason, re.IGNORECASE):
      yield what, kind, find(mjm)


def _listed(mjm: mujoco.MjModel, kind: str, ids: np.ndarray) -> str:
  some = [f'{kind} {names.name(mjm, kind, i)}' for i in ids[:_MOST_NAMES]]
  more = len(ids) - len(some)
  listed = ', '.join(some)
  return f'{listed} and {more} more' if more else listed
