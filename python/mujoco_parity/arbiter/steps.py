"""The true next state of the integrators that take one forward pass."""

import mujoco
import numpy as np

from mujoco_parity.arbiter import actuators
from mujoco_parity.arbiter import mechanics
from mujoco_parity.arbiter import motion as motion_lib
from mujoco_parity.arbiter.inputs import Inputs
from mujoco_parity.arbiter.inputs import UnknownError
from mujoco_parity.core import layouts

_INTEGRATOR = mujoco.mjtIntegrator
_FASTER = 1e-6  # the step of a difference in velocity
_GYROSCOPIC_SINCE = 3011000  # before, a lone body took a midpoint step


def _of_lone_bodies(mjm: mujoco.MjModel) -> np.ndarray:
  """Returns the dofs of the free bodies that carry no further joint."""
  is_free = mjm.jnt_type[mjm.dof_jntid] == motion_lib.FREE
  return np.flatnonzero(is_free & (mjm.tree_dofnum[mjm.dof_treeid] == 6))


def _require_one_pass(given: Inputs) -> None:
  mjm = given.mjm
  if mjm.opt.integrator == _INTEGRATOR.mjINT_RK4:
    raise UnknownError('the steps of RK4')
  is_fast = mjm.opt.integrator == _INTEGRATOR.mjINT_IMPLICITFAST
  is_old = mujoco.mj_version() < _GYROSCOPIC_SINCE
  if is_fast and is_old and len(_of_lone_bodies(mjm)):
    raise UnknownError('the midpoint steps of free bodies')


def _force_slopes(given: Inputs) -> np.ndarray:
  """Returns the derivative by qvel of the forces that are taken implicitly."""
  mjm, qvel = given.mjm, given.state['qvel']
  is_euler = mjm.opt.integrator == _INTEGRATOR.mjINT_EULER
  faster, slower = (
    np.array([mechanics.damping(given, v, not is_euler) for v in qvel + step])
    for step in (_FASTER * np.eye(mjm.nv), -_FASTER * np.eye(mjm.nv))
  )
  slopes = (faster - slower).T / (2 * _FASTER)
  if is_euler:
    return slopes * given.allows('EULERDAMP')

  given.require_none('opt.density', 'opt.viscosity', 'nflex')
  if mjm.nu:
    faster, slower = (actuators.forces(given, s * _FASTER) for s in (1, -1))
    moments = given.jacobian('actuator_moment', mjm.nu)
    slopes += moments.T * (faster - slower) / (2 * _FASTER) @ moments
  related = np.zeros_like(slopes, bool)
  related[layouts.mass_entries(mjm)] = True
  # releases differ in how much of such a force they leave explicit
  if (np.abs(slopes) > 1e-7 * np.abs(slopes).max())[
    ~(related | related.T)
  ].any():
    raise UnknownError('implicit damping between dofs that M does not couple')

  dofs = np.arange(mjm.nv)
  if mjm.opt.integrator == _INTEGRATOR.mjINT_IMPLICITFAST:
    dofs = _of_lone_bodies(mjm)
  if len(dofs):
    given.require_none('tendon_armature')
    # the bias force is quadratic in qvel, so a step of 1 is exact
    motion, steps = given.motion, np.eye(mjm.nv)[dofs]
    faster, slower = (
      motion.on_dofs(motion.momentum_rates(0 * qvel, qvel + sign * steps))
      for sign in (1, -1)
    )
    slopes[:, dofs] -= (faster - slower).T / 2
  return slopes


def velocities(given: Inputs) -> list[np.ndarray]:
  """Returns the next qvel from the solver's forces, and from its qacc.

  Both are the documented step. They differ by what a solve leaves unbalanced.
  """
  _require_one_pass(given)
  timestep = given.mjm.opt.timestep
  mass = given.mass - timestep * _force_slopes(given)
  if not np.isfinite(mass).all():
    raise UnknownError('the implicit step of these actuators')
  forces = given['qfrc_smooth'] + given['qfrc_constraint']
  return [
    given.state['qvel'] + timestep * np.linalg.solve(mass, force)
    for force in (forces, given.mass @ given['qacc'])
  ]


def positions(given: Inputs) -> np.ndarray:
  _require_one_pass(given)
  move = given.mjm.opt.timestep * given['step.qvel']
  return motion_lib.advanced(given.mjm, given.state['qpos'], move[None])[0]


def activations(given: Inputs) -> np.ndarray:
  _require_one_pass(given)
  return actuators.next_activations(given)
