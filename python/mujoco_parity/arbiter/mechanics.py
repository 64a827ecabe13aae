"""The true poses, masses, tendons and forces of a state."""

import mujoco
import numpy as np

from mujoco_parity.arbiter import motion as motion_lib
from mujoco_parity.arbiter.inputs import Inputs
from mujoco_parity.arbiter.inputs import UnknownError
from mujoco_parity.core import layouts

_JOINT, _PULLEY, _SITE = (
  int(getattr(mujoco.mjtWrap, f'mjWRAP_{name}'))
  for name in ('JOINT', 'PULLEY', 'SITE')
)
# the entries of an inertia, in the order of `cinert`
_ENTRIES = (0, 1, 2, 0, 0, 1), (0, 1, 2, 1, 2, 2)


def _follows(mjm: mujoco.MjModel, *modes: str) -> np.ndarray:
  codes = [int(getattr(mujoco.mjtCamLight, f'mjCAMLIGHT_{m}')) for m in modes]
  return np.isin(mjm.cam_mode, codes)[:, None]


def camera_positions(given: Inputs) -> np.ndarray:
  mjm, motion, bodies = given.mjm, given.motion, given.mjm.cam_bodyid
  return np.select(
    [_follows(mjm, 'TRACK'), _follows(mjm, 'TRACKCOM')],
    [
      motion.bodies.pos[0, bodies] + mjm.cam_pos0,
      motion.centers[0, bodies] + mjm.cam_poscom0,
    ],
    motion.of('cam').pos[0],
  )


def camera_axes(given: Inputs) -> np.ndarray:
  """Returns cam_xmat; NaN for a camera that aims at a target."""
  mjm = given.mjm
  return np.select(
    [_follows(mjm, 'FIXED'), _follows(mjm, 'TRACK', 'TRACKCOM')],
    [given.motion.of('cam').mat[0].reshape(-1, 9), mjm.cam_mat0],
    np.nan,
  )


def _levers(given: Inputs) -> np.ndarray:
  """Returns each body's center of mass, from that of its whole tree."""
  motion = given.motion
  return motion.inertial.pos[0] - motion.centers[0, given.mjm.body_rootid]


def moments(given: Inputs) -> np.ndarray:
  return given.mjm.body_mass[:, None] * _levers(given)


def inertias(given: Inputs) -> np.ndarray:
  levers = _levers(given)
  outer = np.einsum('b,bi,bj->bij', given.mjm.body_mass, levers, levers)
  parallel = np.einsum('bii,jk->bjk', outer, np.eye(3)) - outer
  return (given.motion.inertias + parallel)[:, *_ENTRIES]


def _at_tree_centers(given: Inputs, velocities: np.ndarray) -> np.ndarray:
  """Returns velocities of bodies as MuJoCo keeps them: spin, then linear."""
  linear, spin = velocities[..., :3], velocities[..., 3:]
  return np.concatenate([spin, linear - np.cross(spin, _levers(given))], -1)


def motion_axes(given: Inputs) -> np.ndarray:
  axes = _at_tree_centers(given, given.motion.jacobians)
  return axes[np.arange(given.mjm.nv), given.mjm.dof_bodyid]


def body_velocities(given: Inputs) -> np.ndarray:
  return _at_tree_centers(given, given.motion.velocities)


def body_accelerations(given: Inputs) -> np.ndarray:
  """Returns cvel's rate of change, with the world rising against gravity."""
  motion = given.motion
  linear, spin = np.split(motion.velocities, 2, axis=1)
  rates = _at_tree_centers(given, motion.accelerations(given['qacc']))
  rates[:, 3:] -= np.cross(spin, linear) + given.gravity
  return rates


def tendon_lengths(given: Inputs) -> np.ndarray:
  """Returns the lengths in each configuration; NaN for one that wraps."""
  mjm, motion = given.mjm, given.motion
  sites = motion.of('site').pos
  lengths = np.zeros((len(sites), mjm.ntendon))
  for tendon, start in enumerate(mjm.tendon_adr):
    divisor, last = 1.0, None
    for wrap in range(start, start + mjm.tendon_num[tendon]):
      kind, index = mjm.wrap_type[wrap], mjm.wrap_objid[wrap]
      if kind == _JOINT:
        angles = motion.qpos[:, mjm.jnt_qposadr[index]]
        lengths[:, tendon] += mjm.wrap_prm[wrap] * angles
      elif kind == _PULLEY:
        divisor, last = mjm.wrap_prm[wrap], None
      elif kind == _SITE:
        if last is not None:
          span = np.linalg.norm(sites[:, index] - last, axis=1)
          lengths[:, tendon] += span / divisor
        last = sites[:, index]
      else:
        lengths[:, tendon] = np.nan
  return lengths


def agreed_tendon_lengths(given: Inputs) -> np.ndarray:
  """Returns `tendon_lengths`, with MuJoCo's for the tendons that wrap.

  That serves for derivatives, which are judged only where both engines give the
  same lengths.
  """
  mjm, lengths = given.mjm, tendon_lengths(given)
  if (wraps := np.isnan(lengths[0])).any():
    mjd = mujoco.MjData(mjm)
    for name in given.state.keys() & {'mocap_pos', 'mocap_quat'}:
      getattr(mjd, name).flat = given.state[name]
    for qpos, row in zip(given.motion.qpos, lengths, strict=True):
      mjd.qpos = qpos
      for call in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_tendon):
        call(mjm, mjd)
      row[wraps] = mjd.ten_length[wraps]
  return lengths


def tendon_jacobian(given: Inputs) -> np.ndarray:
  given.require_none('ncap')
  return given.motion.slopes(agreed_tendon_lengths(given)).T


def _reflected(given: Inputs, name: str) -> tuple[np.ndarray, np.ndarray]:
  """Returns the armature or damping of each dof, and of each tendon.

  An actuator's own counts at its target, times the square of its gear.
  """
  mjm = given.mjm
  dofs, tendons = (
    getattr(mjm, f'{kind}_{name}').copy() for kind in ('dof', 'tendon')
  )
  own = getattr(mjm, f'actuator_{name}')
  if own.any() and len(own) != len(mjm.actuator_gear):
    raise UnknownError('an actuator with several outputs')
  for actuator in np.flatnonzero(own):
    target = mjm.actuator_trnid[actuator, 0]
    share = own[actuator] * mjm.actuator_gear[actuator, 0] ** 2
    if mjm.actuator_trntype[actuator] == int(mujoco.mjtTrn.mjTRN_TENDON):
      tendons[target] += share
    else:
      dofs[mjm.dof_jntid == target] += share
  return dofs, tendons


def mass_matrix(given: Inputs) -> np.ndarray:
  """Returns the M for which qvel . M qvel / 2 is the kinetic energy."""
  jacobians = given.motion.jacobians
  mass = np.einsum('dbi,ebi->de', jacobians, given.motion.momenta(jacobians))
  dofs, tendons = _reflected(given, 'armature')
  if tendons.any():
    levers = tendon_jacobian(given)
    mass += levers.T * tendons @ levers
  return mass + np.diag(dofs)


def mass_entries(given: Inputs) -> np.ndarray:
  return mass_matrix(given)[layouts.mass_entries(given.mjm)]


def weights(given: Inputs) -> np.ndarray:
  """Returns gravity's force and torque on each body."""
  return np.outer(given.mjm.body_mass, [*given.gravity, 0, 0, 0])


def bias_force(given: Inputs) -> np.ndarray:
  """Returns the force that keeps qvel as it is."""
  motion = given.motion
  needed = motion.momentum_rates(np.zeros(given.mjm.nv)) - weights(given)
  force = motion.on_dofs(needed)
  if (armature := _reflected(given, 'armature')[1]).any():
    lengths = agreed_tendon_lengths(given)
    force += motion.slopes(lengths) @ (armature * motion.curve(lengths))
  return force


def _require_plain_cables(mjm: mujoco.MjModel) -> None:
  """Raises UnknownError for a cable whose tension MuJoCo clamps at zero."""
  slack, taut = mjm.tendon_lengthspring.T
  more = mjm.tendon_damping, mjm.tendon_dampingpoly, mjm.tendon_stiffnesspoly
  is_damped = np.column_stack(more).any(axis=1) | mjm.actuator_damping.any()
  if ((slack == 0) & (taut > 0) & is_damped).any():
    raise UnknownError('a damped or nonlinear cable')


def _stored(given: Inputs, kind: str, stretch: np.ndarray) -> np.ndarray:
  """Returns the energy in the springs of each `jnt` or `tendon`."""
  linear, higher = (
    getattr(given.mjm, f'{kind}_stiffness{end}') for end in ('', 'poly')
  )
  powers = np.arange(higher.shape[1] + 1) + 2
  terms = np.column_stack([linear, higher]) * stretch[..., None] ** powers
  return (terms / powers).sum(axis=(1, 2))


def spring_energy(given: Inputs) -> np.ndarray:
  """Returns the energy in all springs, in each configuration."""
  given.require_none('nflex', 'nplastic', 'ncap')
  mjm, qpos = given.mjm, given.motion.qpos
  _require_plain_cables(mjm)
  travel = qpos - mjm.qpos_spring
  shifts, turns = travel[:, mjm.jnt_qposadr], np.zeros((len(qpos), mjm.njnt))
  for joint in np.flatnonzero(mjm.jnt_type <= motion_lib.BALL):
    start = mjm.jnt_qposadr[joint]
    at = start + 3 * (mjm.jnt_type[joint] == motion_lib.FREE)
    shifts[:, joint] = np.linalg.norm(travel[:, start:at], axis=1)
    rest = motion_lib.inverse(mjm.qpos_spring[at : at + 4])
    turn = layouts.product(rest, qpos[:, at : at + 4])
    turns[:, joint] = np.linalg.norm(motion_lib.rotation_vector(turn), axis=1)
  energy = _stored(given, 'jnt', shifts) + _stored(given, 'jnt', turns)
  if mjm.tendon_stiffness.any() or mjm.tendon_stiffnesspoly.any():
    lengths = agreed_tendon_lengths(given)
    stretch = lengths - lengths.clip(*mjm.tendon_lengthspring.T)
    energy += _stored(given, 'tendon', stretch)
  return energy * given.allows('SPRING')


def damping(
  given: Inputs, qvel: np.ndarray, tendons: bool = True
) -> np.ndarray:
  """Returns the force of the dampers at some velocity."""
  given.require_none('actuator_dampingpoly', 'ncap')
  mjm = given.mjm

  def resisting(linear: np.ndarray, kind: str, speed: np.ndarray) -> np.ndarray:
    terms = np.column_stack([linear, getattr(mjm, f'{kind}_dampingpoly')])
    powers = np.abs(speed)[:, None] ** np.arange(terms.shape[1])
    return -speed * (terms * powers).sum(axis=1)

  of_dofs, of_tendons = _reflected(given, 'damping')
  force = resisting(of_dofs, 'dof', qvel)
  if tendons:
    _require_plain_cables(mjm)
    levers = given.jacobian('ten_J', mjm.ntendon)
    force += resisting(of_tendons, 'tendon', levers @ qvel) @ levers
  return force * given.allows('DAMPER')


def compensation(given: Inputs, by_actuators: bool) -> np.ndarray:
  """Returns the part of gravity compensation that is actuation, or the rest."""
  mjm = given.mjm
  force = given.motion.on_dofs(-mjm.body_gravcomp[:, None] * weights(given))
  chosen = mjm.jnt_actgravcomp[mjm.dof_jntid] == by_actuators
  # disabling both of these disables all passive forces
  return force * chosen * (given.allows('SPRING') or given.allows('DAMPER'))


def _drag(given: Inputs) -> np.ndarray:
  """Returns the fluid's force, on boxes that have the bodies' inertias."""
  mjm, opt, motion = given.mjm, given.mjm.opt, given.motion
  if not (opt.density or opt.viscosity):
    return np.zeros(mjm.nv)
  given.require_none('geom_fluid')
  if not given.allows('SPRING', 'DAMPER'):
    raise UnknownError('a fluid beside disabled springs or dampers')
  mats, has_mass = motion.inertial.mat[0], mjm.body_mass > mujoco.mjMINVAL
  spread = mjm.body_inertia.sum(axis=1, keepdims=True) - 2 * mjm.body_inertia
  masses = np.where(has_mass, mjm.body_mass, np.inf)[:, None]
  sides = np.sqrt(6 * np.fmax(spread, mujoco.mjMINVAL) / masses)
  one, other = (np.roll(sides, by, axis=1) for by in (1, 2))
  diameter = sides.mean(axis=1, keepdims=True)
  relative = motion.velocities.reshape(-1, 2, 3) - [opt.wind, (0, 0, 0)]
  speed, spin = np.einsum('bki,bij->kbj', relative, mats)
  force = 3 * np.pi * diameter * opt.viscosity
  force = force + opt.density * one * other * np.abs(speed) / 2
  torque = np.pi * diameter**3 * opt.viscosity
  torque = torque + opt.density * sides * (one**4 + other**4) * abs(spin) / 64
  wrenches = [
    motion_lib.turned(mats, v) for v in (force * speed, torque * spin)
  ]
  return -motion.on_dofs(np.hstack(wrenches))


def passive_force(given: Inputs) -> np.ndarray:
  given.require_none('nplugin', 'geom_adhesion', 'pair_adhesion')
  springs = -given.motion.slopes(spring_energy(given))
  resisting = damping(given, given.state['qvel']) + _drag(given)
  return springs + resisting + compensation(given, by_actuators=False)


def energies(given: Inputs) -> np.ndarray:
  """Returns the potential energy, and the kinetic."""
  qvel, centers = given.state['qvel'], given.motion.inertial.pos[0]
  height = -np.sum(weights(given)[:, :3] * centers)
  row, column = layouts.mass_entries(given.mjm)
  each = mass_entries(given) * qvel[row] * qvel[column]
  kinetic = each @ np.where(row == column, 0.5, 1)
  return np.array([height + spring_energy(given)[0], kinetic])


def applied_force(given: Inputs) -> np.ndarray:
  wrenches = given.state['xfrc_applied'].reshape(-1, 6)
  return given.state['qfrc_applied'] + given.motion.on_dofs(wrenches)


def smooth_force(given: Inputs) -> np.ndarray:
  own = given['qfrc_passive'] + given['qfrc_actuator'] - given['qfrc_bias']
  return own + applied_force(given)
