"""Faults of 0.01% or 10 micrometres, planted in a random element."""

import mujoco
import numpy as np

from mujoco_parity.commands.check import checking
from mujoco_parity.core import batch
from mujoco_parity.reference import pipeline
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
  'radius': 'collision',
  'friction': 'collision',
  'solref': 'collision',
  'timestep': 'integrator',
}


def touching(mjm):
  """Returns the contacts of states that the checks themselves do not see."""
  job = checking.Job(mjm, checking.Request(seed=1000))
  table = pipeline.constraints(job.reference, job.sample().states, 'contact')[
    'contact'
  ]
  table = table.reshape(-1, table.shape[-1])
  return table[table[:, batch.DIST] < table[:, batch.MARGIN]]


def _deciding(mjm, contacts, field, column):
  """Returns the geoms whose parameter is the one that a contact uses."""
  geoms = contacts[:, :2].astype(int)
  used = contacts[:, batch.CONTACT[column]][:, :1]
  return np.unique(geoms[getattr(mjm, field)[geoms, 0] == used])


def plant(mjm, kind, rng, contacts):
  """Returns a variant with the fault, or None if there is no such element."""
  if kind == 'timestep':
    return fixture.variant(mjm, 'opt.timestep', scale=SCALE)
  if kind == 'gravity':
    if not mjm.opt.gravity[2]:
      return None
    return fixture.variant(mjm, 'opt.gravity', 2, SCALE)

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
