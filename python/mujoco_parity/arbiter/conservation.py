"""The balances of momentum and energy that an engine's qacc_smooth must keep.

Neither needs a formula for the forces within a robot.
"""

from collections.abc import Iterator
from typing import NamedTuple

import mujoco
import numpy as np

from mujoco_parity.arbiter import mechanics
from mujoco_parity.arbiter import motion
from mujoco_parity.arbiter.inputs import Inputs
from mujoco_parity.core import elements

_TRN = mujoco.mjtTrn


class Balance(NamedTuple):
  """A rate of change that must be zero, and the size of the terms in it."""

  text: str
  left_over: float
  scale: float


def _needed(given: Inputs) -> np.ndarray:
  """Returns the two parts of the joint forces that the acceleration needs."""
  inertial = mechanics.mass_matrix(given) @ given['qacc_smooth']
  return np.array([inertial, mechanics.bias_force(given)])


def _floats(mjm: mujoco.MjModel, joint: int) -> bool:
  """Whether only gravity and applied forces reach a free joint's tree."""
  tree, at = mjm.body_treeid[mjm.jnt_bodyid[joint]], mjm.jnt_dofadr[joint]
  on_joint = mjm.actuator_trntype <= int(_TRN.mjTRN_JOINTINPARENT)
  on_tendon = mjm.actuator_trntype == int(_TRN.mjTRN_TENDON)
  paths = mjm.wrap_objid[mjm.wrap_type == int(mujoco.mjtWrap.mjWRAP_SITE)]
  wraps = mjm.wrap_objid[mjm.wrap_type > int(mujoco.mjtWrap.mjWRAP_SITE)]
  carriers = np.append(mjm.site_bodyid[paths], mjm.geom_bodyid[wraps])
  return not (
    mjm.jnt_stiffness[joint]
    or mjm.jnt_stiffnesspoly[joint].any()
    or mjm.dof_damping[at : at + 6].any()
    or mjm.dof_dampingpoly[at : at + 6].any()
    or mjm.body_gravcomp[mjm.body_treeid == tree].any()
    or (~(on_joint | on_tendon)).any()
    or joint in mjm.actuator_trnid[on_joint, 0]
    or len(set(mjm.body_treeid[carriers] == tree)) > 1
  )


def momenta(given: Inputs) -> Iterator[Balance]:
  """Yields, for each floating tree, the momentum that comes from nowhere."""
  mjm = given.mjm
  given.require_none(
    *'opt.density opt.viscosity nflex nplugin SLEEP'.split(),
    *'geom_adhesion pair_adhesion'.split(),
  )
  terms = np.vstack([_needed(given), -mechanics.applied_force(given)])
  for joint in np.flatnonzero(mjm.jnt_type == motion.FREE).tolist():
    if _floats(mjm, joint):
      body = elements.describe(mjm, 'body', mjm.jnt_bodyid[joint]).text
      for start, kind in ((0, 'linear'), (3, 'angular')):
        own = terms[:, mjm.jnt_dofadr[joint] + start :][:, :3]
        text = f'the {kind} momentum of {body} and all that it carries'
        yield Balance(text, np.abs(own.sum(axis=0)).max(), np.abs(own).max())


def energy(given: Inputs) -> Iterator[Balance]:
  """Yields the power that no actuator, damper or applied force accounts for."""
  given.require_none('SLEEP')
  terms = np.vstack([
    _needed(given),
    -mechanics.passive_force(given),
    -mechanics.applied_force(given),
    -given['qfrc_actuator'],
  ]) * given.state['qvel']  # fmt: skip
  yield Balance('the energy', abs(terms.sum()), np.abs(terms).max())
