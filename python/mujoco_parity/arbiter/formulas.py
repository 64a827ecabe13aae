"""The true value of one number of a field, and the law that gives it."""

from collections.abc import Callable, Iterator, Mapping
import functools
from typing import Any, NamedTuple

import mujoco
import numpy as np

from mujoco_parity.arbiter import actuators
from mujoco_parity.arbiter import constraints
from mujoco_parity.arbiter import mechanics
from mujoco_parity.arbiter import optimum
from mujoco_parity.arbiter import sensors
from mujoco_parity.arbiter import steps
from mujoco_parity.arbiter.inputs import Inputs
from mujoco_parity.arbiter.inputs import UnknownError
from mujoco_parity.core import batch
from mujoco_parity.core import elements
from mujoco_parity.core import fields
from mujoco_parity.core.record import Record
from mujoco_parity.engines.reference import pipeline


class Formula(NamedTuple):
  """How to work out a field.

  Attributes:
    law: what gives the value; it fits "By ..., it is 3".
    values: returns the field's numbers, or a list of such if several are valid.
  """

  law: str
  values: Callable[[Inputs], np.ndarray | list[np.ndarray]]


def _at_optimum(given: Inputs) -> np.ndarray:
  problem = optimum.Problem(given)
  return problem.forces(problem.solution) @ problem.jacobian


def _own_forces(given: Inputs) -> tuple[optimum.Problem, np.ndarray]:
  """Returns the problem, and the rows' forces at the engine's qacc."""
  if given.mjm.opt.solver == mujoco.mjtSolver.mjSOL_PGS:
    raise UnknownError('the forces of PGS, which do not follow from its qacc')
  problem = optimum.Problem(given)
  return problem, problem.forces(given['qacc'])


def _at_own_qacc(given: Inputs) -> np.ndarray:
  problem, forces = _own_forces(given)
  return forces @ problem.jacobian


def _speeds(given: Inputs, name: str) -> np.ndarray:
  return given[name].reshape(-1, given.mjm.nv) @ given.state['qvel']


def _if_actuated(given: Inputs) -> float:
  """Returns NaN without actuation, where an engine need not compute a speed."""
  return 1 if given.allows('ACTUATION') else np.nan


_F = Formula
_CHAIN = "the model's chain of frames"
_MASSES = "the model's masses"
_POSES = 'finite differences of the poses'
_LENGTHS = 'finite differences of the length'
_ACTUATOR = "the actuator's documented equation"
_STEP = "the integrator's documented equation"
_BEST = "the exact solution of MuJoCo's convex problem"
_SOFT = "MuJoCo's documented model of soft constraints"
_FORCE = "the constraint forces that belong to the engine's qacc"
_SPEED = 'its Jacobian times qvel'
# fmt: off
TABLE = {
  'xpos': _F(_CHAIN, lambda g: g.motion.bodies.pos[0]),
  'xquat': _F(_CHAIN, lambda g: [s * g.motion.bodies.quat[0] for s in (1, -1)]),
  'xanchor': _F(_CHAIN, lambda g: g.motion.anchors[0]),
  'xaxis': _F(_CHAIN, lambda g: g.motion.axes[0]),
  'geom_xpos': _F(_CHAIN, lambda g: g.motion.of('geom').pos[0]),
  'geom_xmat': _F(_CHAIN, lambda g: g.motion.of('geom').mat[0]),
  'site_xpos': _F(_CHAIN, lambda g: g.motion.of('site').pos[0]),
  'site_xmat': _F(_CHAIN, lambda g: g.motion.of('site').mat[0]),
  'cam_xpos': _F(_CHAIN, mechanics.camera_positions),
  'cam_xmat': _F(_CHAIN, mechanics.camera_axes),

  'ten_length': _F("the tendon's path",
                   lambda g: mechanics.tendon_lengths(g)[0]),
  'ten_J': _F(_LENGTHS, mechanics.tendon_jacobian),
  'ten_velocity': _F(_SPEED, lambda g: _speeds(g, 'ten_J')),
  'actuator_length': _F("the model's gear",
                        lambda g: actuators.transmissions(g)[0]),
  'actuator_moment': _F(_LENGTHS, lambda g: actuators.transmissions(g)[1]),
  'actuator_velocity': _F(
      _SPEED,
      lambda g: _speeds(g, 'actuator_moment') * _if_actuated(g)),

  'cinert.mass': _F(_MASSES, lambda g: g.mjm.body_mass),
  'xipos': _F(_CHAIN, lambda g: g.motion.inertial.pos[0]),
  'subtree_com': _F(_MASSES, lambda g: g.motion.centers[0]),
  'cinert.moment': _F(_MASSES, mechanics.moments),
  'cinert.inertia': _F(_MASSES, mechanics.inertias),
  'cdof': _F(_POSES, mechanics.motion_axes),
  'M': _F('the kinetic energy', mechanics.mass_entries),

  'act_dot': _F(_ACTUATOR, actuators.activation_rates),
  'actuator_force': _F(_ACTUATOR, actuators.forces),
  'qfrc_actuator': _F("the actuators' forces and moments",
                      actuators.joint_forces),
  'qfrc_passive': _F("the springs' energy and the damping",
                     mechanics.passive_force),
  'cvel': _F(_POSES, mechanics.body_velocities),
  'qfrc_bias': _F("the bodies' weight and change of momentum",
                  mechanics.bias_force),
  'qfrc_smooth': _F('the sum of the forces', mechanics.smooth_force),
  'qacc_smooth': _F('M qacc_smooth = qfrc_smooth',
                    lambda g: np.linalg.solve(g.mass, g['qfrc_smooth'])),
  'qacc_smooth.residual': _F('M qacc_smooth = qfrc_smooth',
                             lambda g: np.zeros(g.mjm.nv)),

  'qacc': _F(_BEST, lambda g: optimum.Problem(g).solution),
  'qfrc_constraint': _F(_BEST, _at_optimum),
  'qfrc_constraint.given_qacc': _F(_FORCE, _at_own_qacc),

  'subtree_linvel': _F(_POSES, sensors.subtree_velocities),
  'subtree_angmom': _F("the bodies' momentum", sensors.subtree_momenta),
  'cacc': _F(_POSES, mechanics.body_accelerations),
  'energy': _F("the bodies' heights and speeds", mechanics.energies),

  'step.time': _F("the model's timestep",
                  lambda g: g.state['time'] + g.mjm.opt.timestep),
  'step.qvel': _F(_STEP, steps.velocities),
  'step.qpos': _F(_STEP, steps.positions),
  'step.act': _F(_STEP, steps.activations),
}
# fmt: on
_LAWS = {
  'sensordata': "the sensor's definition",
  'efc_J': _POSES,
  'efc_vel': _POSES,
  'efc_force': _FORCE,
}
_FROM_SOLVER = fields.STAGES[fields.STAGES.index('smooth') :]


def law(field: fields.Field) -> str:
  if field.name in TABLE:
    return TABLE[field.name].law
  usual = "the model's parameters" if field.kind == 'pair' else _SOFT
  return _LAWS.get(field.name, usual)


def _work_out(given: Inputs, name: str) -> np.ndarray:
  found = TABLE[name].values(given)
  if isinstance(found, list) or fields.BY_NAME[name].stage == 'solver':
    raise UnknownError(f'a backend that gives no {name}')  # it has a choice
  return found.ravel()


def inputs(mjm: mujoco.MjModel, record: Record, row: int) -> Inputs:
  """Returns one state of an engine's record; `mjm` is its world's model."""

  def arrays(parts: Mapping[str, np.ndarray]) -> batch.Batch:
    return {name: values[row].astype(float) for name, values in parts.items()}

  def table(values: np.ndarray | None) -> np.ndarray | None:
    if values is None:
      return None
    return values[row][~np.isnan(values[row, :, 0])].astype(float)

  return Inputs(
    mjm,
    arrays(record.states.parts),
    arrays(record.arrays),
    table(record.contacts),
    table(record.rows),
    _work_out,
  )


def _element(given: Inputs, kind: int, index: int) -> int:
  """Returns a constraint's code in a ledger."""
  code = np.array(index)
  if kind in batch.CONTACT_ROWS:
    assert given.contacts is not None
    code = elements.pair_code(given.mjm, given.contacts[index, :2])
  return int(elements.row_code(np.array(kind), code))


def _of_rows(given: Inputs, name: str) -> Iterator[tuple[int, int, float]]:
  """Yields each constraint row's element, column and true value."""
  mjm, found = given.mjm, constraints.of(given)
  if name == 'efc_force':
    problem, own = _own_forces(given)
    forces = dict(zip(problem.keys, own, strict=True))
  for each in found:
    match name:
      case 'efc.count':
        if not each.J.any():  # an engine may keep such rows, or drop them
          raise UnknownError('a constraint that nothing moves')
        values = np.ones(len(each.J))
      case 'efc_J':
        values = each.J @ batch.probe(mjm.nv)
      case 'efc_vel':
        values = each.J @ given.state['qvel']
      case 'efc_force':
        values = np.array([forces[key] for key in each.keys])
      case _:
        values = getattr(each, name.removeprefix('efc_'))
    element = _element(given, each.kind, each.id)
    yield from ((element, *pair) for pair in enumerate(values))


class Truth:
  """The true numbers of one field, given one engine's earlier results."""

  def __init__(self, given: Inputs, field: fields.Field) -> None:
    self._given, self._field = given, field

  def at(self, element: int, column: int) -> np.ndarray:
    """Returns the valid values of one number, placed as in a ledger.

    Raises:
      UnknownError: if no formula covers that number.
    """
    given, field = self._given, self._field
    if field.stage != 'kinematics':
      given.require_none('SLEEP')
    if field.stage in _FROM_SOLVER and field.name != 'step.time':
      if pipeline.is_discrete(given.mjm) and field.stage != 'collision':
        raise UnknownError('the discrete integrator')
    try:
      with np.errstate(all='ignore'):
        values = np.array(self._valid(element, column), float)
    except np.linalg.LinAlgError as error:
      raise UnknownError('a singular M') from error
    if not (len(values) and np.isfinite(values).all()):
      raise UnknownError(f'{field.name} of this kind of element')
    return values

  @functools.cached_property
  def own(self) -> list[tuple[int, int, float]]:
    """The engine's own numbers: the element, column and value of each."""
    given, field = self._given, self._field
    if field.kind == 'row':
      return [] if given.rows is None else list(self._own_rows(given.rows))
    if field.kind == 'pair':
      columns = batch.CONTACT[field.name.removeprefix('contact.')]
      return [
        (int(elements.pair_code(given.mjm, row[:2])), *each)
        for row in (() if given.contacts is None else given.contacts)
        for each in enumerate(row[columns])
      ]
    values = field.read({k: v[None] for k, v in given.arrays.items()})
    if values is None or not values.size:
      return []
    count = elements.count(given.mjm, field.kind, values.size)
    return [(*at, v) for at, v in np.ndenumerate(values.reshape(count, -1))]  # type: ignore[misc]

  def _own_rows(self, rows: np.ndarray) -> Iterator[tuple[int, int, float]]:
    columns = dict(zip((*batch.ROW, 'J'), rows.T, strict=False))
    columns['pos'] = columns['pos'] - columns['margin']
    columns['efc.count'] = np.ones(len(rows))
    values = columns.get(self._field.name.removeprefix('efc_'), ())
    places = zip(*batch.split_keys(rows[:, 0]), values, strict=False)
    for kind, index, column, value in places:
      yield _element(self._given, kind, index), int(column), value

  def miss(self, element: int, column: int) -> float:
    """Returns how far the engine's own number is from any valid value."""
    own = [value for *at, value in self.own if at == [element, column]]
    own = own or [0] * (self._field.name == 'efc.count')
    if not own:
      raise UnknownError('a contact that only one engine has')
    gaps = np.abs(self.at(element, column) - np.array(own)[:, None])
    return float(np.nan_to_num(gaps, nan=np.inf).min(axis=1).max())

  def _valid(self, element: int, column: int) -> list[float]:
    given, field = self._given, self._field
    mjm = given.mjm
    if field.kind == 'row':
      # each contact of a pair has a row of that name
      found = [v for *at, v in self._whole() if at == [element, column]]
      return found or [0] * (field.name == 'efc.count')
    if field.kind == 'pair':
      geoms = elements.pair_of(mjm, np.array(element))
      name = field.name.removeprefix('contact.')
      return [constraints.parameters(given, geoms)[name][column]]
    if field.kind == 'reading':
      sensor = np.repeat(np.arange(mjm.nsensor), mjm.sensor_dim)[element]
      place = element - mjm.sensor_adr[sensor]
      return [each[place] for each in sensors.readings(given, sensor)]
    return [
      each.reshape(elements.count(mjm, field.kind, each.size), -1)[
        element, column
      ]
      for each in self._whole()
    ]

  @functools.cached_property
  def _worked_out(self) -> list[Any] | UnknownError:
    """The rows or the arrays, or why there are none; either may take long."""
    name = self._field.name
    try:
      if self._field.kind == 'row':
        return list(_of_rows(self._given, name))
      if name not in TABLE:
        raise UnknownError(name)
      found = TABLE[name].values(self._given)
      return found if isinstance(found, list) else [found]
    except UnknownError as error:
      return error

  def _whole(self) -> list[Any]:
    if isinstance(self._worked_out, UnknownError):
      raise self._worked_out
    return self._worked_out
