"""Names the elements that an engine's refusal of a model is about.

An engine says which type or feature it lacks, but not where the model has it.
"""

from collections.abc import Iterator
import re

import mujoco
import numpy as np

from mujoco_parity.core import names

# by the prefix of one of MuJoCo's enums: it, its array and that one's elements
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


def with_elements(mjm: mujoco.MjModel, reason: str) -> str:
  """Returns a reason, and the elements of each type that it refuses."""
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
  """Yields each feature in a text, the kind of its elements, and which."""
  text = re.sub('(?i)contact sensor', 'mjSENS_CONTACT', reason)
  for word, prefix in dict(re.findall(r'\b(mj([A-Z]+)_\w+)', text)).items():
    enum, array, kind = _TYPES.get(prefix, ('', '', ''))
    value = getattr(getattr(mujoco, enum, None), word, None)
    if value is not None and hasattr(mjm, array):
      mask = getattr(mjm, array) == int(value)
      if kind == 'geom' and 'collision' in reason:
        paired = np.isin(np.arange(mjm.ngeom), [mjm.pair_geom1, mjm.pair_geom2])
        mask &= paired | (mjm.geom_contype | mjm.geom_conaffinity != 0)
      yield f'of type {word}', kind, mask
  for kind in ('body', 'geom', 'actuator', 'sensor'):
    if f'{kind} plugin' in reason.lower():
      yield 'with a plugin', kind, getattr(mjm, f'{kind}_plugin') >= 0
  if re.search(r'(?i)\bflex\b', reason):
    yield 'in this model', 'flex', np.ones(mjm.nflex, bool)


def _listed(mjm: mujoco.MjModel, kind: str, ids: np.ndarray) -> str:
  some = [f'{kind} {names.name(mjm, kind, i)}' for i in ids[:_MOST_NAMES]]
  more = len(ids) - len(some)
  return ', '.join(some) + f' and {more} more' * (more > 0)
