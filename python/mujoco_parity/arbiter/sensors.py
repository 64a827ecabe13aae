"""The true readings of the sensors that follow from poses and momentum."""

import mujoco
import numpy as np

from mujoco_parity.arbiter import constraints
from mujoco_parity.arbiter import mechanics
from mujoco_parity.arbiter import motion as motion_lib
from mujoco_parity.arbiter import shapes
from mujoco_parity.arbiter.inputs import Inputs
from mujoco_parity.arbiter.inputs import UnknownError
from mujoco_parity.arbiter.motion import Frames
from mujoco_parity.core import batch
from mujoco_parity.core import layouts

_OBJ = mujoco.mjtObj
_CARRIED = {
  int(_OBJ.mjOBJ_GEOM): 'geom',
  int(_OBJ.mjOBJ_SITE): 'site',
}
# the sensors that copy part of an array, and the model's addresses in it
_COPIES = {
  'JOINTPOS': ('qpos', 'jnt_qposadr'),
  'JOINTVEL': ('qvel', 'jnt_dofadr'),
  'BALLANGVEL': ('qvel', 'jnt_dofadr'),
  'JOINTACTFRC': ('qfrc_actuator', 'jnt_dofadr'),
  'TENDONPOS': ('ten_length', ''),
  'TENDONVEL': ('ten_velocity', ''),
  'ACTUATORPOS': ('actuator_length', 'actuator_outadr'),
  'ACTUATORVEL': ('actuator_velocity', 'actuator_outadr'),
  'ACTUATORFRC': ('actuator_force', 'actuator_outadr'),
}


def kind(mjm: mujoco.MjModel, sensor: int) -> str:
  """Returns a sensor's type, such as GYRO."""
  return mujoco.mjtSensor(mjm.sensor_type[sensor]).name.partition('_')[2]


def subtree_velocities(given: Inputs) -> np.ndarray:
  return given.motion.rate(given.motion.centers)


def _about(given: Inputs, each: np.ndarray, points: np.ndarray) -> np.ndarray:
  """Sums momenta or wrenches over each subtree, about a point for each."""
  motion = given.motion
  moments = each[:, 3:] + np.cross(motion.inertial.pos[0], each[:, :3])
  linear = motion.subtrees @ each[:, :3]
  angular = motion.subtrees @ moments - np.cross(points, linear)
  return np.hstack([linear, angular])


def subtree_momenta(given: Inputs) -> np.ndarray:
  motion = given.motion
  each = motion.momenta(motion.velocities)
  return _about(given, each, motion.centers[0])[:, 3:]


def _outer_wrenches(given: Inputs) -> np.ndarray:
  """Returns what is applied to each body, and what its contacts exert."""
  mjm = given.mjm
  if given.rows is None or given.contacts is None:
    raise UnknownError('a record without constraint rows')
  if (mjm.eq_type <= int(mujoco.mjtEq.mjEQ_WELD)).any():
    raise UnknownError('the forces of connects and welds on bodies')
  given.require_none('nflex', 'geom_adhesion', 'pair_adhesion')
  wrenches = given.state['xfrc_applied'].reshape(-1, 6).copy()
  kinds, ids, _ = batch.split_keys(given.rows[:, 0])
  for index, row in enumerate(given.contacts):
    own = np.isin(kinds, batch.CONTACT_ROWS) & (ids == index)
    force = given.rows[own, batch.ROW.index('force')]
    if constraints.PYRAMIDAL in kinds[own]:
      sides = force[::2] - force[1::2]
      friction = row[batch.CONTACT['friction']][: len(sides)]
      force = np.append(force.sum(), sides * friction)
    local = np.pad(force, (0, 6 - len(force))).reshape(2, 3)
    push, twist = local @ row[batch.CONTACT['frame']].reshape(3, 3)
    bodies = mjm.geom_bodyid[row[:2].astype(int)]
    for sign, body in zip((-1, 1), bodies, strict=True):
      lever = row[batch.CONTACT['pos']] - given.motion.inertial.pos[0, body]
      wrenches[body] += sign * np.append(push, twist + np.cross(lever, push))
  return wrenches


def _held_by_parent(given: Inputs, site: int) -> np.ndarray:
  """Returns the wrench without which a subtree would not move as it does."""
  given.require_none('ntendon')
  needed = given.motion.momentum_rates(given['qacc'])
  needed -= mechanics.weights(given) + _outer_wrenches(given)
  point = given.motion.of('site').pos[0, site]
  return _about(given, needed, point)[given.mjm.site_bodyid[site]]


def _frame(given: Inputs, objtype: int, index: int) -> Frames:
  motion = given.motion
  if objtype == int(_OBJ.mjOBJ_BODY):
    return motion.inertial.take(index)
  if objtype == int(_OBJ.mjOBJ_XBODY):
    return motion.bodies.take(index)
  if objtype not in _CARRIED:
    raise UnknownError('a sensor on a camera')
  return motion.of(_CARRIED[objtype]).take(index)


def _of_frame(given: Inputs, sensor: int, name: str) -> np.ndarray:
  """Returns the reading of a sensor that is fixed to a frame."""
  mjm, motion, index = given.mjm, given.motion, given.mjm.sensor_objid[sensor]
  frame = _frame(given, mjm.sensor_objtype[sensor], index)
  if (other := mjm.sensor_refid[sensor]) >= 0:
    base = _frame(given, mjm.sensor_reftype[sensor], other)
    frame = Frames(
      motion_lib.turned(base.mat.swapaxes(1, 2), frame.pos - base.pos),
      layouts.product(motion_lib.inverse(base.quat), frame.quat),
    )
  pos, mat = frame.pos, frame.mat
  match name:
    case 'FRAMEPOS':
      return pos[0]
    case 'FRAMEQUAT':
      return frame.quat[0]
    case 'FRAMEXAXIS' | 'FRAMEYAXIS' | 'FRAMEZAXIS':
      return mat[0, :, 'XYZ'.index(name[5])]
    case 'FRAMELINVEL' | 'VELOCIMETER':
      found = motion.rate(pos)
    case 'FRAMEANGVEL' | 'GYRO':
      found = motion.turn_rate(mat)
    case 'FRAMELINACC' | 'ACCELEROMETER':
      if not motion.slopes(mat).any() and not motion.slopes(pos).any():
        raise UnknownError('the acceleration of a frame that cannot move')
      found = given['qacc'] @ motion.slopes(pos) + motion.curve(pos)
      found -= given.gravity
    case 'FRAMEANGACC':
      found = given['qacc'] @ motion.turn_slopes(mat) + motion.turn_curve(mat)
    case 'MAGNETOMETER':
      found = mjm.opt.magnetic
    case _:
      found = _held_by_parent(given, index).reshape(2, 3)[int(name == 'TORQUE')]
  return found if name.startswith('FRAME') else found @ mat[0]


def _distance(given: Inputs, sensor: int) -> np.ndarray:
  mjm, poses = given.mjm, given.motion.of('geom')
  sides = []
  for side in ('obj', 'ref'):
    index = getattr(mjm, f'sensor_{side}id')[sensor]
    is_geom = getattr(mjm, f'sensor_{side}type')[sensor] == int(_OBJ.mjOBJ_GEOM)
    geoms = [index] if is_geom else np.flatnonzero(mjm.geom_bodyid == index)
    sides.append(
      [
        shapes.Shape(mjm, int(g), poses.pos[0, g], poses.mat[0, g])
        for g in geoms
      ]
    )
  found = [shapes.between(a, b).dist for a in sides[0] for b in sides[1]]
  return np.array([min(mjm.sensor_cutoff[sensor], *found)])


def _raw(given: Inputs, sensor: int) -> np.ndarray:
  mjm = given.mjm
  name, index = kind(mjm, sensor), mjm.sensor_objid[sensor]
  if name in _COPIES:
    array, addresses = _COPIES[name]
    at = getattr(mjm, addresses)[index] if hasattr(mjm, addresses) else index
    values = given.state[array] if array in given.state else given[array]
    return values[at : at + mjm.sensor_dim[sensor]]
  on_site = 'GYRO VELOCIMETER ACCELEROMETER MAGNETOMETER FORCE TORQUE'.split()
  if name.startswith('FRAME') or name in on_site:
    return _of_frame(given, sensor, name)
  match name:
    case 'SUBTREECOM':
      return given.motion.centers[0, index]
    case 'SUBTREELINVEL':
      return subtree_velocities(given)[index]
    case 'SUBTREEANGMOM':
      return subtree_momenta(given)[index]
    case 'E_POTENTIAL' | 'E_KINETIC':
      return mechanics.energies(given)[[int(name == 'E_KINETIC')]]
    case 'GEOMDIST':
      return _distance(given, sensor)
    case 'CLOCK':
      return given.state['time']
  raise UnknownError(f'{name.lower()} sensors')


def readings(given: Inputs, sensor: int) -> list[np.ndarray]:
  """Returns the valid readings of one sensor; a quaternion has two."""
  mjm = given.mjm
  if mjm.sensor_history[sensor, 0] or not given.allows('SENSOR'):
    raise UnknownError('a sensor that is delayed, sampled or disabled')
  values = _raw(given, sensor)
  is_real = mjm.sensor_datatype[sensor] == int(
    mujoco.mjtDataType.mjDATATYPE_REAL
  )
  if is_real and (cutoff := mjm.sensor_cutoff[sensor]) > 0:
    values = values.clip(-cutoff, cutoff)
  return [values, -values] if kind(mjm, sensor) == 'FRAMEQUAT' else [values]
