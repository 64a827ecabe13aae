"""Features that a backend may accept and then ignore."""

from collections.abc import Callable
import functools
from typing import NamedTuple

import mujoco
import numpy as np

from mujoco_parity.core.results import Cause
from mujoco_parity.explain.experiments import Experiments
from mujoco_parity.io import models

_DISABLE = mujoco.mjtDisableBit


class _Feature(NamedTuple):
  name: str
  stages: str  # where its absence shows
  # the parameters that switch it on, and their values when it is off
  off: dict[str, float | Callable[[np.ndarray], int]]
  # or else what switches it off, and returns whether it was on
  remove: Callable[[mujoco.MjModel], bool] | None = None


def _zero(name: str, stages: str, parameters: str) -> _Feature:
  return _Feature(name, stages, dict.fromkeys(parameters.split(), 0))


def _flag(name: str, stages: str, bit: int) -> _Feature:
  return _Feature(
    name, stages, {'opt.disableflags': lambda now: int(now) | bit}
  )


def _unplug(mjm: mujoco.MjModel) -> bool:
  # a plugin finds its bodies through this array at every call
  had = bool((mjm.body_plugin >= 0).any())
  mjm.body_plugin[:] = -1
  return had


def _hide_height_fields(mjm: mujoco.MjModel) -> bool:
  # a ray passes through a geom that is invisible
  fields = mjm.geom_type == mujoco.mjtGeom.mjGEOM_HFIELD
  had = bool((mjm.geom_rgba[fields, 3] > 0).any())
  mjm.geom_rgba[fields, 3], mjm.geom_matid[fields] = 0, -1
  return had


def _without_midpoint(mjm: mujoco.MjModel) -> bool:
  # this flag switches it off, in the versions that have it
  mjm.opt.enableflags |= int(mujoco.mjtEnableBit.mjENBL_INVDISCRETE)
  return bool(mjm.opt.integrator == mujoco.mjtIntegrator.mjINT_IMPLICITFAST)


# fmt: off
FEATURES = (
  _zero('the ellipsoid fluid model', 'passive', 'geom_fluid'),
  _zero('fluid forces', 'passive', 'opt.density opt.viscosity'),
  _zero('wind', 'passive', 'opt.wind'),
  _zero('gravity compensation', 'passive actuation', 'body_gravcomp'),
  _zero('polynomial springs and dampers', 'passive integrator',
        'jnt_stiffnesspoly dof_dampingpoly tendon_stiffnesspoly '
        'tendon_dampingpoly'),
  _zero('the springs and dampers of flex edges', 'passive',
        'flex_edgestiffness flex_edgedamping'),
  _zero('actuator damping', 'passive integrator',
        'actuator_damping actuator_dampingpoly'),
  _zero('actuator armature', 'mass', 'actuator_armature'),
  _zero('tendon armature', 'mass bias', 'tendon_armature'),
  _zero('disabled actuator groups', 'actuation', 'opt.disableactuator'),
  _zero('actearly', 'actuation', 'actuator_actearly'),
  _zero('actuator delays', 'actuation', 'actuator_delay'),
  _zero('force limits of tendons', 'actuation', 'tendon_actfrclimited'),
  _zero('sensor delays', 'sensors', 'sensor_delay sensor_interval'),
  _zero('sensor cutoffs', 'sensors', 'sensor_cutoff'),
  _zero('the noslip solver', 'solver', 'opt.noslip_iterations'),
  _zero('contact adhesion', 'passive constraints solver',
        'geom_adhesion pair_adhesion'),
  _zero('surface velocities', 'constraints solver', 'geom_surfacevel'),
  _zero('the enabled flags', 'collision constraints solver', 'opt.enableflags'),
  _flag('multiple contacts between convex geoms', 'collision',
        int(getattr(_DISABLE, 'mjDSBL_MULTICCD', 0))),
  _Feature('midpoint integration of free bodies', 'integrator', {},
           _without_midpoint),
  _Feature('plugins', 'passive actuation sensors', {}, _unplug),
  _Feature('rays that hit a height field', 'sensors', {}, _hide_height_fields),
)
# fmt: on


def _remove(feature: _Feature, mjm: mujoco.MjModel) -> bool:
  """Switches the feature off; returns whether it was on."""
  if feature.remove:
    return feature.remove(mjm)
  had = False
  for name, off in feature.off.items():
    if (now := models.get(mjm, name)) is not None:
      value = off(now) if callable(off) else off
      had |= bool(np.any(now != value))
      models.put(mjm, name, value)
  return had


def feature(trial: Experiments) -> Cause | None:
  """Confirms a feature if the backend agrees with a reference that lacks it."""
  for each in FEATURES:
    if trial.finding.stage not in each.stages.split():
      continue
    # a variant that lacks the feature is not ignoring it
    if not _remove(each, models.load(trial.setup.variant)):
      continue
    if trial.vanishes(reference=functools.partial(_remove, each)):
      return Cause(
        'ignored_feature',
        f'the backend agrees with MuJoCo run without {each.name}, so it '
        'accepts the model and ignores that',
        f'do without {each.name}, or use another backend',
      )
  return None
