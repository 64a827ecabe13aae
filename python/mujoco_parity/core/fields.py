"""The stages, and every field that is compared."""

from collections.abc import Container
import dataclasses
from typing import NamedTuple

import mujoco
import numpy as np

from mujoco_parity.core import batch

# each stage, and the function of MuJoCo that computes most of its arrays
_STAGES = {
  'kinematics': 'kinematics',
  'tendons': 'tendon',
  'mass': 'comPos',
  'actuation': 'fwdActuation',
  'passive': 'passive',
  'bias': 'rne',
  'smooth': 'fwdAcceleration',
  'collision': '',
  'constraints': '',
  'solver': 'fwdConstraint',
  'sensors': 'sensorAcc',
  'integrator': '',
  'rollout': '',
}
STAGES = tuple(_STAGES)
# the stages for calls other than a step, which run only if --also names them
ALSO = ('reset', 'set_const', 'batch', 'inverse', 'ray', 'jacobian', 'gradient')


class Fixed(NamedTuple):
  """A row of the table of fixed tolerances."""

  absolute: float
  relative: float

  def around(self, reference: np.ndarray) -> np.ndarray:
    return self.absolute + self.relative * np.abs(reference)


# the tolerances of MuJoCo's parity recipe
POSE = Fixed(1e-5, 1e-4)
MASS = Fixed(1e-8, 1e-5)
FORCE = Fixed(1e-3, 1e-3)
ACCELERATION = Fixed(1e-2, 1e-3)
SOLVER = Fixed(1e-1, 1e-2)
# further tolerances of our own, in the same style
DIRECTION = Fixed(1e-3, 0.0)
PARAMETER = Fixed(1e-8, 1e-4)
VELOCITY = Fixed(1e-4, 1e-3)
EXACT = Fixed(0.0, 0.0)  # of a whole number, which has no rounding


@dataclasses.dataclass(frozen=True, eq=False)
class Field:
  """One compared quantity.

  Attributes:
    stage: where it is computed.
    name: its name in reports, and in a record unless it has a `part`.
    kind: the kind of its elements, such as `body` or `dof`.
    table: its fixed tolerance.
    epsilons: its `rounding` allowance, in float32 epsilons of the value or of
      its `terms`, whichever is larger.
    terms: the method of cc/judge/terms.h that gives the size of the terms
      that are summed into it.
    follows: fields that it is computed from, and whose values MuJoCo is not
      given from the backend. Where one of them fails and is not accepted, a
      failure of this field is blamed on it.
    part: for a field that is part of an array: the array's name, its number of
      columns for each element, and which of those columns to take.
    restates: the names of two fields that together determine this one, if any
      do.
    call: the function of MuJoCo that computes it, if not its stage's usual one.
  """

  stage: str
  name: str
  kind: str
  table: Fixed
  epsilons: float = 8
  terms: str = 'none'
  follows: tuple[str, ...] = ()
  part: tuple[str, int, slice] | None = None
  restates: tuple[str, str] | None = None
  call: str = ''

  @property
  def array(self) -> str:
    return self.part[0] if self.part else self.name

  @property
  def level(self) -> int:
    return {'integrator': 2, 'rollout': 3}.get(self.stage, 1)

  @property
  def moves_qvel(self) -> bool:
    """Whether the next qvel depends on this field, and so shows its effect."""
    if self.stage == 'integrator':
      return self.name == 'step.qvel'
    only_read = self.name.startswith(('site_', 'cam_', 'act_dot'))
    return not (only_read or self.stage in ('sensors', 'rollout', *ALSO))

  @property
  def is_searched(self) -> bool:
    """Whether it comes from a search or a solve, and not from a formula."""
    solved = self.stage in ('solver', 'integrator')
    return solved or self.name in (*PLACEMENT, *_SMOOTH[1:])

  def read(self, arrays: batch.Batch) -> np.ndarray | None:
    """Returns the field's numbers, a row for each state, or None if absent."""
    name, width, columns = self.part or (self.name, 0, None)
    values = arrays.get(name)
    if values is None or not width:
      return values
    by_element = values.reshape(len(values), -1, width)
    return by_element[..., columns].reshape(len(values), -1)


_F = Field
_COM = ('cinert.mass', 'subtree_com')
_SMOOTH = ('qfrc_smooth', 'qacc_smooth', 'qacc_smooth.residual')
# the fields that say where the contacts of a geom pair are
PLACEMENT = tuple(
  f'contact.{name}' for name in ('count', 'dist', 'normal', 'pos', 'frame')
)
_ROWS = ('efc.count', 'efc_pos', 'efc_vel', 'efc_J')
_PROBLEM = (*_SMOOTH, *_ROWS)
_SOLUTION = ('qacc', 'qfrc_constraint', 'qfrc_constraint.given_qacc')
_SENSED = (*_ROWS, 'sensordata')

# fmt: off
FIELDS = (
  _F('kinematics', 'xpos', 'body', POSE, 12, 'reach'),
  _F('kinematics', 'xquat', 'body', POSE, 16, 'one'),
  _F('kinematics', 'xanchor', 'joint', POSE, 12, 'reach'),
  _F('kinematics', 'xaxis', 'joint', POSE, 32, 'one'),
  _F('kinematics', 'geom_xpos', 'geom', POSE, 12, 'reach'),
  _F('kinematics', 'geom_xmat', 'geom', POSE, 32, 'one'),
  _F('kinematics', 'site_xpos', 'site', POSE, 12, 'reach'),
  _F('kinematics', 'site_xmat', 'site', POSE, 32, 'one'),
  _F('kinematics', 'cam_xpos', 'camera', POSE, 12, 'reach', call='camlight'),
  _F('kinematics', 'cam_xmat', 'camera', POSE, 32, 'one', call='camlight'),
  _F('kinematics', 'flexvert_xpos', 'vertex', POSE, 12, 'reach', call='flex'),

  _F('tendons', 'ten_length', 'tendon', POSE, 16),
  _F('tendons', 'ten_J', 'tendon', POSE, 32, 'tendon_lever', ('ten_length',)),
  _F('tendons', 'ten_velocity', 'tendon', VELOCITY, 8, 'tendon_speed',
     call='fwdVelocity'),
  _F('tendons', 'actuator_length', 'actuator', POSE, call='transmission'),
  _F('tendons', 'actuator_moment', 'actuator', POSE, 16, 'actuator_lever',
     ('actuator_length',), call='transmission'),
  _F('tendons', 'actuator_velocity', 'actuator', VELOCITY, 8, 'actuator_speed',
     call='fwdVelocity'),

  _F('mass', 'cinert.mass', 'body', MASS, 4, part=('cinert', 10, slice(9, 10))),
  _F('mass', 'xipos', 'body', POSE, 12, 'reach', _COM[:1], call='kinematics'),
  _F('mass', 'subtree_com', 'body', POSE, 12, 'reach', _COM[:1]),
  _F('mass', 'cinert.moment', 'body', MASS, 16, 'moment', _COM,
     ('cinert', 10, slice(6, 9))),
  _F('mass', 'cinert.inertia', 'body', MASS, 64, 'none', _COM,
     ('cinert', 10, slice(0, 6))),
  _F('mass', 'cdof', 'dof', POSE, 16, 'motion_axis', _COM),
  _F('mass', 'M', 'entry', MASS, 8, 'mass', call='makeM'),

  _F('actuation', 'act_dot', 'activation', FORCE, 8, 'activation_rate'),
  _F('actuation', 'actuator_force', 'actuator', FORCE, 8, 'actuator'),
  _F('actuation', 'qfrc_actuator', 'dof', FORCE, 8, 'joint_actuator',
     ('actuator_force',)),

  _F('passive', 'qfrc_passive', 'dof', FORCE, 16, 'passive'),

  _F('bias', 'cvel', 'body', VELOCITY, 8, 'body_speed',
     call='fwdVelocity'),
  _F('bias', 'cdof_dot', 'dof', VELOCITY, 8, 'axis_rate', ('cvel',),
     call='fwdVelocity'),
  _F('bias', 'qfrc_bias', 'dof', FORCE, 8, 'bias'),

  _F('smooth', 'qfrc_smooth', 'dof', FORCE, 8, 'applied'),
  _F('smooth', 'qacc_smooth', 'dof', ACCELERATION, 8, 'unseen_forces',
     _SMOOTH[:1],
     restates=('qfrc_smooth', 'qacc_smooth.residual')),
  _F('smooth', 'qacc_smooth.residual', 'dof', FORCE, 32, 'smooth_force',
     _SMOOTH[:2]),

  _F('collision', 'contact.count', 'pair', EXACT),
  _F('collision', 'contact.dist', 'pair', POSE, follows=PLACEMENT[:1]),
  _F('collision', 'contact.normal', 'pair', DIRECTION, follows=PLACEMENT[:2]),
  _F('collision', 'contact.pos', 'pair', POSE, follows=PLACEMENT[:3]),
  _F('collision', 'contact.frame', 'pair', DIRECTION, follows=PLACEMENT[:4]),
  _F('collision', 'contact.dim', 'pair', PARAMETER),
  _F('collision', 'contact.includemargin', 'pair', PARAMETER),
  _F('collision', 'contact.friction', 'pair', PARAMETER),
  _F('collision', 'contact.solref', 'pair', PARAMETER),
  _F('collision', 'contact.solreffriction', 'pair', PARAMETER),
  _F('collision', 'contact.solimp', 'pair', PARAMETER),

  _F('constraints', 'efc.count', 'row', EXACT),
  _F('constraints', 'efc_pos', 'row', POSE),
  _F('constraints', 'efc_J', 'row', POSE, 16, follows=_ROWS[:2]),
  _F('constraints', 'efc_vel', 'row', VELOCITY, follows=('efc_J',)),
  _F('constraints', 'efc_frictionloss', 'row', PARAMETER),
  _F('constraints', 'efc_D', 'row', FORCE, 16, follows=_ROWS),
  _F('constraints', 'efc_aref', 'row', ACCELERATION, 16, follows=_ROWS),

  _F('solver', 'qacc', 'dof', SOLVER, 16, 'acceleration', _PROBLEM),
  _F('solver', 'qfrc_constraint', 'dof', SOLVER, 16, 'constraint_force',
     (*_PROBLEM, 'qacc'), restates=('qacc', 'qfrc_constraint.given_qacc')),
  _F('solver', 'qfrc_constraint.given_qacc', 'dof', SOLVER, 16,
     'constraint_force', (*_PROBLEM, *_SOLUTION[:2])),
  _F('solver', 'efc_force', 'row', SOLVER, 16, follows=(*_PROBLEM, *_SOLUTION)),

  # the inputs of the sensors come after sensordata, since that is what a user
  # reads
  _F('sensors', 'sensordata', 'reading', FORCE, 16, 'sensor', _ROWS),
  _F('sensors', 'subtree_linvel', 'body', VELOCITY, 8, 'body_speed', _SENSED,
     call='subtreeVel'),
  _F('sensors', 'subtree_angmom', 'body', VELOCITY, 8, 'momentum',
     (*_SENSED, 'subtree_linvel'), call='subtreeVel'),
  _F('sensors', 'cacc', 'body', ACCELERATION, 8, 'body_acceleration', _SENSED,
     call='rnePostConstraint'),
  _F('sensors', 'cfrc_ext', 'body', FORCE, 16, 'wrench', _SENSED,
     call='rnePostConstraint'),
  _F('sensors', 'cfrc_int', 'body', FORCE, 16, 'wrench',
     (*_SENSED, 'cacc', 'cfrc_ext'), call='rnePostConstraint'),
  _F('sensors', 'energy', 'energy', FORCE, 16, 'energy', _SENSED,
     call='energyVel'),

  _F('integrator', 'step.time', 'clock', POSE, 2),
  _F('integrator', 'step.qvel', 'dof', VELOCITY, 8, 'velocity',
     ('step.time', *_SOLUTION)),
  _F('integrator', 'step.qpos', 'coordinate', POSE, 4, 'position',
     ('step.time', *_SOLUTION, 'step.qvel')),
  _F('integrator', 'step.act', 'activation', POSE, 4, 'activation',
     follows=('step.time',)),
  _F('integrator', 'step.history', 'slot', FORCE, 16, 'history',
     follows=('step.time', 'sensordata')),
  _F('integrator', 'step.plastic', 'slot', POSE,
     follows=('step.time', 'step.qvel', 'step.qpos')),

  _F('rollout', 'rollout.time', 'clock', POSE),
  _F('rollout', 'rollout.tree_asleep', 'tree', EXACT),
  _F('rollout', 'rollout.qvel', 'dof', VELOCITY,
     follows=('rollout.tree_asleep',)),
  _F('rollout', 'rollout.qpos', 'coordinate', POSE,
     follows=('rollout.tree_asleep', 'rollout.qvel')),
  _F('rollout', 'rollout.distance', 'coordinate', POSE,
     follows=('rollout.tree_asleep',)),
  _F('rollout', 'rollout.act', 'activation', POSE),
  _F('rollout', 'rollout.sensordata', 'reading', FORCE,
     follows=('rollout.tree_asleep', 'rollout.qvel', 'rollout.qpos')),
  # these are only checked for being finite
  _F('rollout', 'rollout.qacc_warmstart', 'dof', SOLVER),
  _F('rollout', 'rollout.history', 'slot', FORCE),
  _F('rollout', 'rollout.plastic', 'slot', POSE),
  _F('rollout', 'rollout.plugin_state', 'slot', FORCE),
)
# fmt: on

# What a reset sets, each with the kind of its elements: the state, and the
# results that describe the last solve or that a policy reads.
# fmt: off
RESET = {
  'time': 'clock', 'qpos': 'coordinate', 'qvel': 'dof', 'act': 'activation',
  'history': 'history', 'plastic': 'slot', 'qacc_warmstart': 'dof',
  'plugin_state': 'slot', 'ctrl': 'slot', 'qfrc_applied': 'dof',
  'xfrc_applied': 'body', 'eq_active': 'equality', 'mocap_pos': 'slot',
  'mocap_quat': 'slot', 'userdata': 'slot', 'tree_asleep': 'tree',
  'qacc': 'dof', 'qfrc_constraint': 'dof', 'act_dot': 'activation',
  'sensordata': 'reading', 'ncon': 'world', 'nefc': 'world',
}
_WHOLE_NUMBERS = ('eq_active', 'tree_asleep', 'ncon', 'nefc')


def _copied(prefix: str) -> list[Field]:
  return [
    _F('reset', f'{prefix}.{name}', kind,
       EXACT if name in _WHOLE_NUMBERS else PARAMETER, 4)
    for name, kind in RESET.items()
  ]


def _stepped(stage: str, prefix: str) -> list[Field]:
  qvel = (f'{prefix}.qvel',)
  return [
    _F(stage, f'{prefix}.time', 'clock', POSE, 2),
    _F(stage, f'{prefix}.qvel', 'dof', VELOCITY),
    _F(stage, f'{prefix}.qpos', 'coordinate', POSE, 4, follows=qvel),
    _F(stage, f'{prefix}.act', 'activation', POSE),
    _F(stage, f'{prefix}.qfrc_constraint', 'dof', SOLVER, follows=qvel),
    _F(stage, f'{prefix}.sensordata', 'reading', FORCE, follows=qvel),
  ]


def _constant(name: str, kind: str, table: Fixed, epsilons: float) -> Field:
  return _F('set_const', f'set_const.{name}', kind, table, epsilons)


# the outputs and the inputs of a step's derivatives; each input has the kind of
# its elements
STEP_OUTPUTS = ('qvel', 'qpos', 'act')
STEP_INPUTS = {
  'qpos': 'dof', 'qvel': 'dof', 'act': 'activation', 'ctrl': 'slot',
}


def _derivative(prefix: str, output: str, by: str) -> Field:
  follows = []
  if prefix != 'gradient':
    follows.append(f'gradient.d{output}_d{by}')
  if output == 'qpos':
    follows.append(f'{prefix}.dqvel_d{by}')
  return _F('gradient', f'{prefix}.d{output}_d{by}', STEP_INPUTS[by], VELOCITY,
            64, follows=tuple(follows))


def _derivatives(prefix: str) -> list[Field]:
  return [
    _derivative(prefix, output, by)
    for output in STEP_OUTPUTS
    for by in STEP_INPUTS
  ]


ALSO_FIELDS = (
  *_copied('reset.fresh'),
  *_copied('reset'),
  *_stepped('reset', 'reset.step'),
  *_copied('reset.others'),
  _F('reset', 'reset.others.contact', 'slot', PARAMETER, 4),
  *_stepped('reset', 'reset.others.step'),

  _constant('body_subtreemass', 'body', MASS, 16),
  _constant('geom_rbound', 'geom', POSE, 8),
  _constant('geom_aabb', 'geom', POSE, 8),
  _constant('geom_fluid', 'geom', FORCE, 64),
  _constant('eq_data', 'equality', POSE, 32),
  _constant('tendon_length0', 'tendon', POSE, 32),
  _constant('tendon_lengthspring', 'tendon', POSE, 32),
  _constant('actuator_length0', 'actuator', POSE, 32),
  _constant('flexedge_length0', 'slot', POSE, 32),
  _constant('dof_length', 'dof', POSE, 32),
  _constant('cam_pos0', 'camera', POSE, 32),
  _constant('cam_poscom0', 'camera', POSE, 32),
  _constant('cam_mat0', 'camera', POSE, 64),
  _constant('meaninertia', 'world', MASS, 64),
  _constant('dof_invweight0', 'dof', PARAMETER, 16),
  _constant('body_invweight0.linear', 'body', PARAMETER, 16),
  _constant('body_invweight0.angular', 'body', PARAMETER, 16),
  _constant('tendon_invweight0', 'tendon', PARAMETER, 64),
  _constant('flexedge_invweight0', 'slot', PARAMETER, 64),
  _constant('actuator_acc0', 'actuator', PARAMETER, 64),
  _constant('actuator_biasprm', 'actuator', PARAMETER, 16),

  *_stepped('batch', 'batch'),

  _F('inverse', 'inverse.qfrc_constraint', 'dof', FORCE, 16),
  _F('inverse', 'inverse.qfrc_inverse', 'dof', FORCE, 16),

  _F('ray', 'ray.geom', 'target', EXACT),
  _F('ray', 'ray.dist', 'target', POSE, 16),
  _F('ray', 'ray.normal', 'target', DIRECTION, 32),

  _F('jacobian', 'jacobian.jacp', 'body', POSE, 8),
  _F('jacobian', 'jacobian.jacr', 'body', POSE, 8),

  *_derivatives('gradient'),
  *_derivatives('gradient.reverse'),
)
# fmt: on

BY_NAME = {field.name: field for field in (*FIELDS, *ALSO_FIELDS)}

# Arrays of mjData that a backend may have too, and that are not compared. Most
# are intermediate results, whose faults show in what is computed from them.
NEVER_COMPARED = tuple(
  'qacc_warmstart qfrc_spring qfrc_damper qfrc_gravcomp qfrc_fluid '
  'qfrc_adhesion crb qLD qLDiagInv qLU qH qHDiagInv ximat xiquat light_xpos '
  'light_xdir wrap_xpos ten_Jslip ten_tref cap_beta cap_weight flexedge_length '
  'flexedge_velocity flexedge_J flexedge_hessian flexvert_hessian '
  'flexvert_lambda'.split()
)

# a step makes these calls only for a model with one of these sensors
_ON_DEMAND = {
  'subtreeVel': 'SUBTREELINVEL SUBTREEANGMOM',
  'rnePostConstraint': 'ACCELEROMETER FORCE TORQUE FRAMELINACC FRAMEANGACC',
}


def among(names: Container[str]) -> list[Field]:
  """Returns the fields that have these names, in the order of the table."""
  return [field for name, field in BY_NAME.items() if name in names]


def _is_called(mjm: mujoco.MjModel, call: str) -> bool:
  if call == 'energyVel':
    return bool(mjm.opt.enableflags & mujoco.mjtEnableBit.mjENBL_ENERGY)
  if call not in _ON_DEMAND:
    return bool(call)
  names = _ON_DEMAND[call].split()
  types = [int(getattr(mujoco.mjtSensor, f'mjSENS_{name}')) for name in names]
  enabled = not mjm.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_SENSOR
  # a sensor with a history may be read from it, and then needs no call
  computed = mjm.sensor_type[mjm.sensor_history[:, 0] == 0]
  return enabled and not {*types}.isdisjoint(computed.tolist())


def forward_arrays(mjm: mujoco.MjModel) -> dict[str, str]:
  """Returns each compared array of a forward pass, and MuJoCo's call for it."""
  calls = {
    field.array: field.call or _STAGES[field.stage]
    for field in FIELDS
    if '.' not in field.array and field.kind != 'row'
  }
  return {name: call for name, call in calls.items() if _is_called(mjm, call)}
