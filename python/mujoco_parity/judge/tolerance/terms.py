"""The size of the terms that are summed into each field.

A float32 sum is off by a few epsilons of its largest term, however small the
result. These sizes set the `rounding` allowance.
"""

from collections.abc import Mapping
import functools

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import layouts
from mujoco_parity.core import names
from mujoco_parity.core.record import Record
from mujoco_parity.judge.tolerance import activations
from mujoco_parity.judge.tolerance import gaps
from mujoco_parity.judge.tolerance.allowances import EPSILON

_SENSOR = mujoco.mjtSensor


def pooled_by(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
  """Gives each column the largest value in its run of equal `groups`."""
  first = batch.places(groups) == 0
  largest = np.maximum.reduceat(values, np.flatnonzero(first), axis=1)
  return largest[:, np.cumsum(first) - 1]


class Terms:
  """Each method gives a size that broadcasts to (states, elements)."""

  def __init__(
    self,
    mjm: mujoco.MjModel,
    state: Mapping[str, np.ndarray],
    reference: batch.Batch,
    given: Record,
  ) -> None:
    self._mjm = mjm
    self._state = state
    self._ref = reference
    self._given = given.arrays
    self._own = functools.partial(given.states.parameter, mjm)

  def none(self, kind: str) -> float:
    return 0.0

  def one(self, kind: str) -> float:
    return 1.0

  @functools.cached_property
  def _reach(self) -> np.ndarray:
    """The largest coordinate in each body's tree."""
    sizes = (gaps.size(self._ref[name], 3) for name in ('xpos', 'xipos'))
    return pooled_by(np.maximum(*sizes), self._mjm.body_rootid)

  def reach(self, kind: str) -> np.ndarray:
    owners = names.bodies(self._mjm, kind)
    if owners is None:
      return self._reach.max(axis=1, keepdims=True)
    return self._reach[:, owners]

  def motion_axis(self, kind: str) -> np.ndarray:
    return np.maximum(self._reach[:, self._mjm.dof_bodyid], 1)

  def moment(self, kind: str) -> np.ndarray:
    return self._reach * self._own('body_mass')

  def mass(self, kind: str) -> np.ndarray:
    """The parallel-axis terms of M, as MuJoCo's parity recipe bounds them.

    Entry (i, j) gets the geometric mean of the sizes at (i, i) and (j, j).
    """
    mjm, count = self._mjm, len(self._ref['cinert'])
    crb = np.abs(self._ref['cinert']).reshape(count, -1, 10).T.copy()
    for body in range(mjm.nbody - 1, 0, -1):
      crb[:, mjm.body_parentid[body]] += crb[:, body]
    xx, yy, zz, xy, xz, yz, hx, hy, hz, mass = crb[:, mjm.dof_bodyid]
    a, b, c, x, y, z = np.abs(self._ref['cdof']).reshape(count, -1, 6).T
    cross = xy * a * b + xz * a * c + yz * b * c
    cross += hx * (b * z + c * y) + hy * (a * z + c * x) + hz * (a * y + b * x)
    diagonal = xx * a * a + yy * b * b + zz * c * c + 2 * cross
    diagonal += mass * (x * x + y * y + z * z) + self._own('dof_armature').T
    # MuJoCo takes a simple body's entries from the model, so no shadow sees the
    # rounding of its inertia
    root = np.sqrt(diagonal.T * np.where(mjm.dof_simplenum, 8, 1))
    row, column = layouts.mass_entries(mjm)
    return root[:, row] * root[:, column]

  def actuator(self, kind: str) -> np.ndarray | float:
    """The terms of a stiff affine actuator, as in MuJoCo's parity recipe."""
    mjm, ref = self._mjm, self._ref
    if (
      not len(mjm.actuator_gainprm) == mjm.nu == ref['actuator_force'].shape[1]
    ):
      return 0.0
    low, high = mjm.actuator_ctrlrange.T
    ctrl = self._state['ctrl']
    ctrl = np.where(mjm.actuator_ctrllimited, ctrl.clip(low, high), ctrl)
    stateful = mjm.actuator_actnum > 0
    if stateful.any():
      last = (mjm.actuator_actadr + mjm.actuator_actnum - 1)[stateful]
      early = self.activation(kind)[:, last] * mjm.actuator_actearly[stateful]
      ctrl[:, stateful] = np.abs(self._state['act'][:, last]) + early

    def terms(prm: np.ndarray, kinds: np.ndarray) -> np.ndarray:
      length = np.abs(prm[..., 1] * ref['actuator_length'])
      velocity = np.abs(prm[..., 2] * ref['actuator_velocity'])
      return np.abs(prm[..., 0]) + (kinds == 1) * (length + velocity)

    # of the types of gain and bias, 0 is fixed or none, and 1 is affine
    gain, bias = mjm.actuator_gaintype, mjm.actuator_biastype
    size = terms(self._own('actuator_gainprm'), gain) * np.abs(ctrl)
    size += terms(self._own('actuator_biasprm'), bias) * (bias == 1)
    return size * ((gain <= 1) & (bias <= 1)) + self._muscle()

  def _muscle(self) -> np.ndarray:
    """The terms of a muscle's force.

    Its curves begin as peak * x², where x is a difference of two lengths.
    """
    mjm = self._mjm
    force, scale = np.moveaxis(self._own('actuator_biasprm')[..., 2:4], 2, 0)
    acceleration = np.maximum(self._own('actuator_acc0'), mujoco.mjMINVAL)
    peak = np.abs(np.where(force < 0, scale / acceleration, force))
    is_muscle = mjm.actuator_biastype == int(mujoco.mjtBias.mjBIAS_MUSCLE)
    return np.sqrt(peak * np.abs(self._ref['actuator_force'])) * is_muscle

  @functools.cached_property
  def _unstored(self) -> np.ndarray | float:
    """The largest entry of a tendon's Jacobian where MuJoCo stores none.

    An engine with dense Jacobians has rounding errors in those entries. MuJoCo
    cannot be given them, so whatever is computed from the Jacobian must allow
    for them.
    """
    mjm, jacobian = self._mjm, self._given.get('ten_J')
    if jacobian is None:
      return 0.0
    pattern = mjm.ten_J_rownnz, mjm.ten_J_rowadr, mjm.ten_J_colind
    stored = layouts.dense(np.ones((1, mjm.nJten)), *pattern, mjm.nv)[0] > 0
    unstored = np.abs(jacobian[:, ~stored]).max(
      axis=1, initial=0, keepdims=True
    )
    return np.fmin(unstored / EPSILON, 32 * self.reach('tendon'))

  def tendon_lever(self, kind: str) -> np.ndarray:
    mjm = self._mjm
    spatial = mjm.wrap_type[mjm.tendon_adr] != int(mujoco.mjtWrap.mjWRAP_JOINT)
    return self.reach(kind) * spatial / 2

  def tendon_speed(self, kind: str) -> np.ndarray:
    return self._unstored * np.abs(self._state['qvel']).sum(
      axis=1, keepdims=True
    )

  def _lever_gear(self) -> np.ndarray | float:
    """The gear of each actuator whose moment is a difference of Jacobians."""
    mjm = self._mjm
    if len(mjm.actuator_trntype) != self._ref['actuator_force'].shape[1]:
      return 0.0
    joint = mjm.actuator_trntype <= int(mujoco.mjtTrn.mjTRN_JOINTINPARENT)
    return np.abs(mjm.actuator_gear).max(axis=1) * ~joint

  def actuator_lever(self, kind: str) -> np.ndarray:
    return self._lever_gear() * self.reach(kind) / 2

  def actuator_speed(self, kind: str) -> np.ndarray:
    return self._lever_gear() * self.tendon_speed(kind)

  def joint_actuator(self, kind: str) -> np.ndarray | float:
    if 'actuator_moment' not in self._ref:
      return 0.0
    force = np.maximum(self.actuator(kind), np.abs(self._ref['actuator_force']))
    moment = np.abs(self._ref['actuator_moment']).reshape(*force.shape, -1)
    unstored = self._unstored * self._active_tension()
    return np.einsum('sa,sad->sd', force, moment) + unstored

  def activation_rate(self, kind: str) -> np.ndarray:
    act, act_dot = self._state['act'], self._ref['act_dot']
    return activations.in_rates(self._mjm, self._own, act, act_dot) / 4

  def activation(self, kind: str) -> np.ndarray:
    return activations.in_steps(self._mjm, self._own, self._ref['act_dot']) / 2

  def passive(self, kind: str) -> np.ndarray:
    """A ball or free joint's force is rotated as a whole."""
    size = pooled_by(np.abs(self._ref['qfrc_passive']), self._mjm.dof_jntid)
    return size + self._unstored * self._passive_tension()

  def _passive_tension(self) -> np.ndarray | float:
    mjm, ref = self._mjm, self._ref
    if not mjm.ntendon:
      return 0.0
    stretch = ref['ten_length'] - mjm.tendon_lengthspring[:, 0]
    tension = np.abs(mjm.tendon_stiffness * stretch)
    tension += np.abs(mjm.tendon_damping * ref['ten_velocity'])
    return tension.sum(axis=1, keepdims=True)

  def _active_tension(self) -> np.ndarray | float:
    if 'actuator_force' not in self._ref:
      return 0.0
    tension = np.abs(self._ref['actuator_force']) * self._lever_gear()
    return tension.sum(axis=1, keepdims=True)

  @functools.cached_property
  def _gravity(self) -> np.ndarray:
    return np.abs(self._own('opt.gravity')).max(axis=1, keepdims=True)

  def bias(self, kind: str) -> np.ndarray:
    """The terms of qfrc_bias: gravity, and products of velocities.

    Gravity counts even at zero torque, since its lever arm is rounded.
    """
    mjm, speed = self._mjm, np.abs(self._state['qvel'])
    place = np.arange(mjm.nv) - mjm.jnt_dofadr[mjm.dof_jntid]
    joint, types = mjm.jnt_type[mjm.dof_jntid], mujoco.mjtJoint
    linear = (joint == int(types.mjJNT_SLIDE)) | (
      joint == int(types.mjJNT_FREE)
    ) & (place < 3)
    fall = self._gravity * self._reach[:, mjm.dof_bodyid]
    fall += pooled_by(speed * linear, mjm.dof_treeid) ** 2
    spin = self._inertial(speed) * pooled_by(speed, mjm.dof_treeid)
    return (self._own('body_subtreemass')[:, mjm.dof_bodyid] * fall + spin) / 4

  @functools.cached_property
  def _lacking(self) -> np.ndarray:
    """The terms of the forces that the record lacks, which MuJoCo supplies."""
    size = np.zeros_like(self._ref['qfrc_smooth'])
    for name, terms in (
      ('qfrc_bias', self.bias),
      ('qfrc_passive', self.passive),
      ('qfrc_actuator', self.joint_actuator),
    ):
      if name not in self._given:
        size += terms('dof')
    return size

  def applied(self, kind: str) -> np.ndarray:
    parts = ('qfrc_passive', 'qfrc_bias', 'qfrc_smooth')
    largest = np.abs([self._ref[name] for name in parts]).max(axis=0)
    return pooled_by(largest, self._mjm.dof_jntid) + self._lacking

  def _inertial(self, acceleration: np.ndarray) -> np.ndarray:
    """The backward error of a Cholesky solve, within each tree."""
    mjm = self._mjm
    root = np.sqrt(np.abs(self._ref['M'][:, mjm.M_rowadr + mjm.M_rownnz - 1]))
    return root * pooled_by(root * np.abs(acceleration), mjm.dof_treeid)

  def smooth_force(self, kind: str) -> np.ndarray:
    return self._inertial(self._ref['qacc_smooth'])

  def unseen_forces(self, kind: str) -> np.ndarray:
    """What the forces that a record lacks do to an acceleration."""
    # an entry (i, j) of M's inverse is at most the geometric mean of its
    # entries (i, i) and (j, j)
    root = np.sqrt(self._mjm.dof_invweight0)
    return root * pooled_by(root * self._lacking, self._mjm.dof_treeid)

  def acceleration(self, kind: str) -> np.ndarray:
    """The solver starts from the warm start or qacc_smooth, so both count."""
    ref, start = self._ref, self._state['qacc_warmstart']
    sizes = np.abs([ref['qacc'], ref['qacc_smooth'], start])
    return np.maximum(sizes.max(axis=0), self.unseen_forces(kind))

  def constraint_force(self, kind: str) -> np.ndarray:
    return self._inertial(self.acceleration(kind))

  def velocity(self, kind: str) -> np.ndarray:
    change = self._mjm.opt.timestep * self.acceleration(kind)
    return np.maximum(np.abs(self._state['qvel']), change)

  def position(self, kind: str) -> np.ndarray:
    mjm = self._mjm
    size = np.abs(self._state['qpos']).astype(float)
    for joint in np.flatnonzero(
      mjm.jnt_type <= int(mujoco.mjtJoint.mjJNT_BALL)
    ):
      free = mjm.jnt_type[joint] == int(mujoco.mjtJoint.mjJNT_FREE)
      size[:, mjm.jnt_qposadr[joint] + 3 * free :][:, :4] = 1
    return size

  def _over_tree(self, by_dof: np.ndarray) -> np.ndarray:
    """Sums over the dofs that move with each body's root; (states, bodies)."""
    mjm = self._mjm
    roots = mjm.body_rootid[mjm.dof_bodyid]
    first = np.flatnonzero(batch.places(roots) == 0)
    sums = np.zeros((len(by_dof), mjm.nbody))
    sums[:, roots[first]] = np.add.reduceat(by_dof, first, axis=1)
    sums[:, 0] = sums.max(axis=1)  # the world's subtree is everything
    return sums[:, mjm.body_rootid]

  @functools.cached_property
  def _axes(self) -> np.ndarray:
    return gaps.size(self._ref['cdof'], 6)

  @functools.cached_property
  def _speed(self) -> np.ndarray:
    return self._over_tree(self._axes * np.abs(self._state['qvel']))

  def body_speed(self, kind: str) -> np.ndarray:
    return self._speed

  def axis_rate(self, kind: str) -> np.ndarray:
    return self._speed[:, self._mjm.dof_bodyid] * self._axes

  def momentum(self, kind: str) -> np.ndarray:
    """Angular momenta are summed about a distant point, and then translated."""
    reach = np.where(self._mjm.body_rootid, self._reach, self.reach('world'))
    return self._speed * reach * self._own('body_subtreemass')

  def body_acceleration(self, kind: str) -> np.ndarray:
    driven = self._over_tree(self._axes * np.abs(self._ref['qacc']))
    return driven + self._speed**2 + self._gravity

  def wrench(self, kind: str) -> np.ndarray:
    """A body's wrench sums those of its subtree, on levers up to the reach."""
    sizes = (gaps.size(self._ref[name], 6) for name in ('cfrc_ext', 'cfrc_int'))
    largest = np.maximum(*sizes)
    within = pooled_by(largest, self._mjm.body_rootid)
    within[:, 0] = largest.max(axis=1)
    tension = self._passive_tension() + self._active_tension()
    return (within + 16 * tension) * np.maximum(self._reach, 1)

  def energy(self, kind: str) -> np.ndarray:
    """The terms of the potential energy, and of the kinetic."""
    speed = np.abs(self._state['qvel'])
    weight = self._gravity * self._own('body_mass')
    kinetic = (self._inertial(speed) * speed).sum(axis=1)
    return np.column_stack([(self._reach * weight).sum(axis=1), kinetic])

  def sensor(self, kind: str) -> np.ndarray:
    readings = self._ref['sensordata']
    return self._sensed(readings, np.arange(readings.shape[1]))

  def history(self, kind: str) -> np.ndarray:
    """A sample in a sensor's history has the same terms as its reading."""
    stored = self._ref['step.history']
    size, (slots, columns) = (
      np.zeros_like(stored),
      layouts.sampled_readings(self._mjm),
    )
    if len(slots):
      size[:, slots] = self._sensed(stored[:, slots], columns)
    return size

  def _sensed(self, readings: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Each sensor's largest component, and far more if it runs a search."""
    mjm = self._mjm
    owner = np.repeat(np.arange(mjm.nsensor), mjm.sensor_dim)[columns]
    size = pooled_by(np.abs(readings), owner)
    # a reading of zero may be a difference of the state's largest numbers
    by_stage = np.hstack([
      self.reach('sensor'),
      np.abs(self._state['qvel']).max(axis=1, keepdims=True),
      np.abs(self._ref['qacc']).max(axis=1, keepdims=True),
    ])  # fmt: skip
    size += by_stage[:, mjm.sensor_needstage[owner].clip(1) - 1] / 8
    # moments are summed about a distant point, and then translated
    reach, speed, _ = by_stage.T[:, :, None]
    kind_of = mjm.sensor_type[owner]
    force = np.abs(self._ref['qfrc_constraint']).max(axis=1, keepdims=True)
    torques = [int(_SENSOR.mjSENS_CONTACT), int(_SENSOR.mjSENS_TORQUE)]
    size += reach * force / 4 * np.isin(kind_of, torques)
    spins = kind_of == int(_SENSOR.mjSENS_SUBTREEANGMOM)
    size += reach * speed * mjm.body_subtreemass[0] / 4 * spins
    if mjm.nwrap:
      # a tendon's direction is a difference of nearby points, whose rounding no
      # shadow sees
      wrenches = [int(_SENSOR.mjSENS_FORCE), int(_SENSOR.mjSENS_TORQUE)]
      tension = self._passive_tension() + self._active_tension()
      size += 16 * tension * np.isin(kind_of, wrenches)
    searches = (
      'RANGEFINDER',
      'GEOMDIST',
      'GEOMNORMAL',
      'GEOMFROMTO',
      'TACTILE',
    )
    types = [int(getattr(_SENSOR, f'mjSENS_{name}')) for name in searches]
    return np.where(np.isin(kind_of, types), 32 * (size + 1), size)
