"""The stages, and every field that is compared."""

from collections.abc import Callable
import dataclasses

import numpy as np

from mujoco_parity.noise import table
from mujoco_parity.noise.bounds import Terms

STAGES = (
  'kinematics',
  'tendons',
  'mass',
  'actuation',
  'passive',
  'bias',
  'smooth',
  'collision',
  'constraints',
  'solver',
  'sensors',
  'integrator',
  'rollout',
)


@dataclasses.dataclass(frozen=True)
class Field:
  """One compared quantity.

  Attributes:
    stage: where it is computed.
    name: its name in reports, and in a batch unless it has a `part`.
    kind: what its elements are.
    tolerance: under --tolerance=table.
    floor: the least measured tolerance, in float32 epsilons of the value or
      of its `terms`, whichever is larger.
    terms: the size of what is summed into it.
    follows: fields that it is computed from but not conditioned on. It is not
      judged in states where one of them fails.
    part: (field, columns an element, which of them) to take from a batch.
  """

  stage: str
  name: str
  kind: str
  tolerance: table.Tolerance
  floor: float = 8
  terms: Callable[[Terms, str], np.ndarray | float] = Terms.none
  follows: tuple[str, ...] = ()
  part: tuple[str, int, slice] | None = None

  @property
  def level(self) -> int:
    return {'integrator': 2, 'rollout': 3}.get(self.stage, 1)


_F, _T = Field, Terms
_POSE, _MASS, _FORCE = table.POSE, table.MASS, table.FORCE
_VELOCITY, _PARAMETER = table.VELOCITY, table.PARAMETER
_COM = ('cinert.mass', 'subtree_com')
_SMOOTH = ('qfrc_smooth', 'qacc_smooth', 'qacc_smooth.residual')
_ROWS = ('efc.count', 'efc_pos', 'efc_vel')

# fmt: off
FIELDS = (
  _F('kinematics', 'xpos', 'body', _POSE, 12, _T.reach),
  _F('kinematics', 'xquat', 'body', _POSE, 16, _T.one),
  _F('kinematics', 'xanchor', 'joint', _POSE, 12, _T.reach),
  _F('kinematics', 'xaxis', 'joint', _POSE, 32, _T.one),
  _F('kinematics', 'geom_xpos', 'geom', _POSE, 12, _T.reach),
  _F('kinematics', 'geom_xmat', 'geom', _POSE, 32, _T.one),
  _F('kinematics', 'site_xpos', 'site', _POSE, 12, _T.reach),
  _F('kinematics', 'site_xmat', 'site', _POSE, 32, _T.one),
  _F('kinematics', 'cam_xpos', 'camera', _POSE, 12, _T.reach),
  _F('kinematics', 'cam_xmat', 'camera', _POSE, 32, _T.one),
  _F('kinematics', 'flexvert_xpos', 'vertex', _POSE, 12, _T.reach),

  _F('tendons', 'ten_length', 'tendon', _POSE, 16),
  _F('tendons', 'ten_J', 'tendon', _POSE, 32, _T.tendon_lever,
     ('ten_length',)),
  _F('tendons', 'ten_velocity', 'tendon', _VELOCITY, 8, _T.tendon_speed),
  _F('tendons', 'actuator_length', 'actuator', _POSE),
  _F('tendons', 'actuator_moment', 'actuator', _POSE, 16, _T.actuator_lever,
     ('actuator_length',)),
  _F('tendons', 'actuator_velocity', 'actuator', _VELOCITY, 8,
     _T.actuator_speed),

  _F('mass', 'cinert.mass', 'body', _MASS, 4,
     part=('cinert', 10, slice(9, 10))),
  _F('mass', 'xipos', 'body', _POSE, 12, _T.reach, _COM[:1]),
  _F('mass', 'subtree_com', 'body', _POSE, 12, _T.reach, _COM[:1]),
  _F('mass', 'cinert.moment', 'body', _MASS, 16, _T.moment, _COM,
     ('cinert', 10, slice(6, 9))),
  _F('mass', 'cinert.inertia', 'body', _MASS, 64, _T.none, _COM,
     ('cinert', 10, slice(0, 6))),
  _F('mass', 'cdof', 'dof', _POSE, 16, _T.motion_axis, _COM),
  _F('mass', 'M', 'entry', _MASS, 8, _T.mass),

  _F('actuation', 'act_dot', 'activation', _FORCE),
  _F('actuation', 'actuator_force', 'actuator', _FORCE, 8, _T.actuator),
  _F('actuation', 'qfrc_actuator', 'dof', _FORCE, 8, _T.joint_actuator,
     ('actuator_force',)),

  _F('passive', 'qfrc_passive', 'dof', _FORCE, 16, _T.passive,
     ('ten_velocity',)),

  _F('bias', 'qfrc_bias', 'dof', _FORCE, 8, _T.bias),

  _F('smooth', 'qfrc_smooth', 'dof', _FORCE, 8, _T.applied),
  _F('smooth', 'qacc_smooth', 'dof', table.ACCELERATION, follows=_SMOOTH[:1]),
  _F('smooth', 'qacc_smooth.residual', 'dof', _FORCE, 32, _T.smooth_force,
     _SMOOTH[:2]),

  _F('collision', 'contact.count', 'pair', _POSE),
  _F('collision', 'contact.dist', 'pair', _POSE),
  _F('collision', 'contact.normal', 'pair', table.DIRECTION),
  _F('collision', 'contact.pos', 'pair', _POSE),
  _F('collision', 'contact.frame', 'pair', table.DIRECTION),
  _F('collision', 'contact.dim', 'pair', _PARAMETER),
  _F('collision', 'contact.includemargin', 'pair', _PARAMETER),
  _F('collision', 'contact.friction', 'pair', _PARAMETER),
  _F('collision', 'contact.solref', 'pair', _PARAMETER),
  _F('collision', 'contact.solreffriction', 'pair', _PARAMETER),
  _F('collision', 'contact.solimp', 'pair', _PARAMETER),

  _F('constraints', 'efc.count', 'row', _POSE),
  _F('constraints', 'efc_pos', 'row', _POSE),
  _F('constraints', 'efc_vel', 'row', _VELOCITY),
  _F('constraints', 'efc_frictionloss', 'row', _PARAMETER),
  _F('constraints', 'efc_D', 'row', _FORCE, 16, follows=_ROWS),
  _F('constraints', 'efc_aref', 'row', table.ACCELERATION, 16, follows=_ROWS),

  _F('solver', 'qacc', 'dof', table.SOLVER, 16, _T.acceleration,
     (*_SMOOTH, *_ROWS, 'efc_frictionloss')),
  _F('solver', 'qfrc_constraint', 'dof', table.SOLVER, 16, _T.constraint_force,
     (*_SMOOTH, *_ROWS, 'efc_frictionloss', 'qacc')),
  _F('solver', 'qfrc_constraint.given_qacc', 'dof', table.SOLVER, 16,
     _T.constraint_force,
     (*_SMOOTH, *_ROWS, 'efc_frictionloss', 'qacc', 'qfrc_constraint')),

  _F('sensors', 'sensordata', 'reading', _FORCE, 16, _T.sensor, _ROWS),

  _F('integrator', 'step.time', 'clock', _POSE, 2),
  _F('integrator', 'step.qvel', 'dof', _VELOCITY, 8, _T.velocity,
     ('step.time',)),
  _F('integrator', 'step.qpos', 'coordinate', _POSE, 4, _T.position,
     ('step.time', 'step.qvel')),
  _F('integrator', 'step.act', 'activation', _POSE, 4, follows=('step.time',)),
  _F('integrator', 'step.history', 'slot', _FORCE, 16,
     follows=('step.time', 'sensordata')),
  _F('integrator', 'step.plastic', 'slot', _POSE, follows=('step.time',)),

  _F('rollout', 'rollout.qvel', 'dof', _VELOCITY),
)
# fmt: on

BY_NAME = {field.name: field for field in FIELDS}
