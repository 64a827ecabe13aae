"""Translates a compiled model into the fields of MuJoCo 2.2.2.

With cc/legacy.h this is all that knows about that version. What 2.2.2 cannot
express is dropped; the float64 build then disagrees with the reference, and the
float32 build is not used there.
"""

import re
from typing import Any

import mujoco
import numpy as np

from mujoco_parity.core import parameters

HEADER_VERSION = 222

# what the dynamics never read, or what is laid out differently now
_DROPPED = re.compile(
  r'n?(cam|light|skin|tex|mat|sensor|numeric|text|tuple|key|name|user)'
  r'|.*_(user|rgba|sameframe)$|mesh_(normal|texcoord|face|graph)|nbuffer'
  r'|nmesh(texvert|face|graph)'
)
_DISABLE_BITS = (
  'CONSTRAINT EQUALITY FRICTIONLOSS LIMIT CONTACT SPRING GRAVITY CLAMPCTRL '
  'WARMSTART FILTERPARENT ACTUATION REFSAFE SENSOR'
).split()
_EULERDAMP = 1 << 15  # for cc/legacy.h
_ACTUATOR_TYPES = {
  'actuator_dyntype': (mujoco.mjtDyn, 'DYN', 'NONE INTEGRATOR FILTER MUSCLE'),
  'actuator_gaintype': (mujoco.mjtGain, 'GAIN', 'FIXED AFFINE MUSCLE'),
  'actuator_biastype': (mujoco.mjtBias, 'BIAS', 'NONE AFFINE MUSCLE'),
  'actuator_trntype': (
    mujoco.mjtTrn,
    'TRN',
    'JOINT JOINTINPARENT SLIDERCRANK TENDON SITE BODY',
  ),
}


class Fields:
  """Gives each field of a 2.2.2 model by name, or None if it is unknown."""

  def __init__(self, mjm: mujoco.MjModel, ncon: int, nefc: int) -> None:
    self._mjm = mjm
    disabled = [
      bool(mjm.opt.disableflags & getattr(mujoco.mjtDisableBit, f'mjDSBL_{n}'))
      for n in _DISABLE_BITS
    ]
    eulerdamp = mjm.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_EULERDAMP
    rigid = mjm.geom_type <= int(mujoco.mjtGeom.mjGEOM_MESH)
    self._changed: dict[str, Any] = {
      # memory grows with the square of njmax, so few rows are spare
      'njmax': nefc + nefc // 4 + 64,
      'nconmax': 2 * ncon + 64,
      'nstack': 10**6 + 8 * (mjm.nv * (mjm.nv + 4 * nefc) + mjm.ngeom**2),
      'opt.disableflags': sum(on << i for i, on in enumerate(disabled))
      | (_EULERDAMP if eulerdamp else 0),
      'opt.enableflags': 0,
      # options that are gone, at their defaults
      'opt.apirate': 100,
      'opt.collision': 0,  # all pairs
      'opt.mpr_iterations': 50,
      'opt.mpr_tolerance': 1e-6,
      'opt.integrator': min(mjm.opt.integrator, 2),  # implicit
      'geom_type': np.where(rigid, mjm.geom_type, 2),  # sphere
      'geom_solmix': getattr(mjm, 'geom_solmix', np.ones(mjm.ngeom)),
      'mesh_graphadr': np.full(mjm.nmesh, -1),
      'pair_signature': mjm.pair_signature + 0x10001,
      'exclude_signature': mjm.exclude_signature + 0x10001,
      'tendon_lengthspring': mjm.tendon_lengthspring[:, 0],
      **_equalities(mjm),
      **_actuators(mjm),
    }

  def __call__(self, name: str, count: int) -> Any:
    if name in self._changed:
      return self._changed[name]
    if _DROPPED.match(name):
      return np.zeros(count)
    return parameters.get(self._mjm, name)


def _equalities(mjm: mujoco.MjModel) -> dict[str, Any]:
  kind, data = mjm.eq_type, mjm.eq_data[:, :11].copy()
  ids = np.array([mjm.eq_obj1id, mjm.eq_obj2id])
  known = kind <= int(mujoco.mjtEq.mjEQ_TENDON)
  # a connect between two sites is one between their bodies
  for i in np.flatnonzero(mjm.eq_objtype == int(mujoco.mjtObj.mjOBJ_SITE)):
    known[i] = kind[i] == int(mujoco.mjtEq.mjEQ_CONNECT)
    data[i, :6] = mjm.site_pos[ids[:, i]].ravel()
    ids[:, i] = mjm.site_bodyid[ids[:, i]]
  return {
    'eq_type': np.where(known, kind, 0),
    'eq_active': mjm.eq_active0 * known,
    'eq_obj1id': ids[0],
    'eq_obj2id': ids[1],
    'eq_data': data,
  }


def _actuators(mjm: mujoco.MjModel) -> dict[str, Any]:
  """Returns the renumbered types, or no actuators if any is too new."""
  fields = {}
  for field, (enum, prefix, words) in _ACTUATOR_TYPES.items():
    old = [int(getattr(enum, f'mj{prefix}_{word}')) for word in words.split()]
    if not set(getattr(mjm, field)) <= set(old):
      return {'nu': 0, 'na': 0}
    fields[field] = [old.index(kind) for kind in getattr(mjm, field)]
  # in 2.2.2, actuators with a state come last, with one activation each
  stateful = np.arange(mjm.nu) >= mjm.nu - mjm.na
  if not np.array_equal(mjm.actuator_actnum, stateful):
    return {'nu': 0, 'na': 0}
  return fields
