"""Small faults, each planted in a random element, for every stage.

A fault is 0.01% or 10 micrometres, unless SIZES says otherwise. It is planted
in the backend's model or, where no parameter belongs to a stage, in its output.
"""

import dataclasses
from unittest import mock

import mujoco
import numpy as np

from mujoco_parity.commands.check import checking
from mujoco_parity.core import batch
from mujoco_parity.engines import backend as backend_lib
from mujoco_parity.engines import registry
from mujoco_parity.engines.reference import pipeline
from tests import fixture

SCALE, SHIFT = 1.0001, 1e-5

# the stage that each fault belongs to
STAGES = {
  'offset': 'kinematics',
  'gear': 'tendons',
  'mass': 'mass',
  'gain': 'actuation',
  'damping': 'passive',
  'gravity': 'bias',
  'smooth_force': 'smooth',
  'radius': 'collision',
  'friction': 'collision',
  'solref': 'collision',
  'limit': 'constraints',
  'constraint_force': 'solver',
  'reading': 'sensors',
  'timestep': 'integrator',
  'jump': 'rollout',
}
# the least round sizes that are found where a solver may stop short
SIZES = {'constraint_force': 1e-3, 'jump': 1e-4}

_OUTPUTS = {
  'smooth_force': 'qfrc_smooth',
  'constraint_force': 'qfrc_constraint',
  'reading': 'sensordata',
}
IN_MODEL = STAGES.keys() - {*_OUTPUTS, 'jump'}


def survey(mjm):
  """Returns MuJoCo's record of states that the checks themselves do not see."""
  job = checking.Job(mjm, checking.Request(seed=1000))
  return pipeline.whole(job.reference, mjm, job.sample().states, step=False)


def _touching(seen):
  table = seen.contacts.reshape(-1, seen.contacts.shape[-1])
  return table[table[:, batch.DIST] < table[:, batch.MARGIN]]


def _deciding(mjm, contacts, field, column):
  """Returns the geoms whose parameter is the one that a contact uses."""
  geoms = contacts[:, :2].astype(int)
  used = contacts[:, batch.CONTACT[column]][:, :1]
  return np.unique(geoms[getattr(mjm, field)[geoms, 0] == used])


def _at_a_limit(seen):
  keys = seen.rows[..., 0]
  kind, ids, _ = batch.split_keys(keys[~np.isnan(keys)])
  return np.unique(ids[kind == int(mujoco.mjtConstraint.mjCNSTR_LIMIT_JOINT)])


def check(mjm, kind, rng, seen, backend='warp', **options):
  """Returns the result with a fault, or None if there is no such element."""
  options = {'backend': backend, 'levels': (1, 2), **options}
  engine = registry.find(backend)
  if kind == 'jump':
    with _jumping(engine, rng.integers(mjm.nq), SIZES[kind]):
      return fixture.check(mjm, **{**options, 'levels': (1, 2, 3)})
  if name := _OUTPUTS.get(kind):
    sizes = np.abs(seen.arrays.get(name, np.zeros((1, 0)))).max(axis=0)
    # a column that holds nothing but rounding has no fault to show
    if not len(used := np.flatnonzero(sizes > 1e-3 * sizes.max(initial=0))):
      return None
    scale = 1 + SIZES[kind] if kind in SIZES else SCALE
    with _scaling(engine, name, rng.choice(used), scale):
      return fixture.check(mjm, **options)
  if (variant := plant(mjm, kind, rng, seen)) is None:
    return None
  return fixture.check(mjm, backend_model=variant, **options)


def _scaling(engine, name, column, scale):
  """Patches a backend's class, so that one number of its output is scaled."""
  evaluate = engine.evaluate

  def patched(self, states, step):
    record = evaluate(self, states, step)
    values = record.arrays[name].copy()
    values[:, column] *= scale
    return record.replace(arrays={**record.arrays, name: values})

  some = backend_lib.Backend.evaluate_some  # which goes through `evaluate`
  return mock.patch.multiple(engine, evaluate=patched, evaluate_some=some)


def _jumping(engine, column, size):
  """Patches a backend's class, so that its rollout jumps every tenth step."""
  rollouts = engine.rollouts

  def patched(self, plan):
    found = rollouts(self, plan)
    qpos = found.after['qpos'].copy()
    qpos[::10, :, column] += size
    return dataclasses.replace(found, after={**found.after, 'qpos': qpos})

  return mock.patch.object(engine, 'rollouts', patched)


def plant(mjm, kind, rng, seen):
  """Returns a variant with the fault, or None if there is no such element."""
  if kind == 'timestep':
    return fixture.variant(mjm, 'opt.timestep', scale=SCALE)
  if kind == 'gravity':
    if not mjm.opt.gravity[2]:
      return None
    return fixture.variant(mjm, 'opt.gravity', 2, SCALE)

  contacts = _touching(seen)
  moving = mjm.body_weldid > 0
  free = np.zeros(mjm.nbody, bool)
  free[mjm.jnt_bodyid[mjm.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE)]] = True
  geoms = np.unique(contacts[:, :2]).astype(int)
  rounded = [
    int(mujoco.mjtGeom.mjGEOM_SPHERE),
    int(mujoco.mjtGeom.mjGEOM_CAPSULE),
  ]
  muscle = mjm.actuator_gaintype == int(mujoco.mjtGain.mjGAIN_MUSCLE)
  field, choices = {
    'offset': ('body_pos', np.flatnonzero(moving & ~free)),
    'gear': ('actuator_gear', np.arange(mjm.nu)),
    'mass': ('body_mass', np.flatnonzero(moving & (mjm.body_mass > 0))),
    'gain': ('actuator_gainprm', np.arange(mjm.nu)),
    'damping': ('dof_damping', np.flatnonzero(mjm.dof_damping)),
    'radius': ('geom_size', geoms[np.isin(mjm.geom_type[geoms], rounded)]),
    'friction': (
      'geom_friction',
      _deciding(mjm, contacts, 'geom_friction', 'friction'),
    ),
    'solref': (
      'geom_solref',
      _deciding(mjm, contacts, 'geom_solref', 'solref'),
    ),
    'limit': ('jnt_solref', _at_a_limit(seen)),
  }[kind]
  if not len(choices):
    return None
  index = rng.choice(choices)
  if kind == 'offset':
    return fixture.variant(mjm, field, (index, rng.integers(3)), shift=SHIFT)
  if kind == 'radius':
    return fixture.variant(mjm, field, (index, 0), shift=SHIFT)
  if kind == 'gain' and muscle[index]:
    return fixture.variant(
      mjm, field, (index, slice(2, 4)), SCALE
    )  # peak force
  return fixture.variant(
    mjm, field, index if kind in ('mass', 'damping') else (index, 0), SCALE
  )
