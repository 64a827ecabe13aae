"""Runs both engines on the same physics in another form.

The scene is moved or turned, its bodies or worlds come in another order, or its
Jacobian is stored the other way. None of that may change a result.
"""

from collections.abc import Callable
import dataclasses
import functools
from typing import NamedTuple
from xml.etree import ElementTree

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.arbiter import motion
from mujoco_parity.arbiter import sensors
from mujoco_parity.arbiter.inputs import UnknownError
from mujoco_parity.core import batch
from mujoco_parity.core import layouts
from mujoco_parity.core.change import Change
from mujoco_parity.core.record import Record
from mujoco_parity.core.states import States
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.levels import comparison as comparison_lib

_SHIFT = np.array([0.75, -0.5, 0.25])  # metres
_TURN = motion.quaternion(np.array([0.4, -0.7, 1.1]))
_OF_DOFS = (
  'qfrc_actuator qfrc_passive qfrc_bias qfrc_smooth qacc_smooth qacc '
  'qfrc_constraint step.qvel'
).split()
_SCALARS = 'ten_length ten_velocity actuator_force act_dot'.split()
# these read the same in any frame of the world, and from any list of contacts
_SENSORS = (
  'ACCELEROMETER VELOCIMETER GYRO MAGNETOMETER RANGEFINDER JOINTPOS JOINTVEL '
  'TENDONPOS TENDONVEL JOINTACTFRC TENDONACTFRC ACTUATORFRC BALLANGVEL '
  'JOINTLIMITPOS JOINTLIMITVEL TENDONLIMITPOS TENDONLIMITVEL INSIDESITE '
  'GEOMDIST E_KINETIC CLOCK'
).split()
_PLACED = ('body', 'geom', 'site', 'cam')


class Runs(NamedTuple):
  """Both engines' whole results, laid out as for the model that is checked."""

  reference: Record
  backend: Record


class Symmetry(NamedTuple):
  """One change that must not matter.

  Attributes:
    text: it follows "must stay the same".
    run: takes states and whether to step. It may raise UnknownError.
    keeps_contacts: whether both forms have the same contact frames. A collider
      may choose its points and tangents by the world's axes and the geoms' ids.
  """

  text: str
  run: Callable[[comparison_lib.Comparison, States, bool], Runs]
  keeps_contacts: bool = True

  def has_same_contacts(self, before: Record, after: Record) -> np.ndarray:
    """Returns the states in which what follows the contacts must be kept."""
    if before.contacts is None or after.contacts is None:
      return np.zeros(len(before), bool)
    old, new = batch.counts(before.contacts), batch.counts(after.contacts)
    return (old == new) & (self.keeps_contacts | (old == 0))


def runs(
  comparison: comparison_lib.Comparison, states: States, step: bool
) -> Runs:
  ours = pipeline.whole(comparison.reference, comparison.mjm, states, step)
  return Runs(ours, comparison.evaluate(states, step))


def invariants(mjm: mujoco.MjModel, record: Record) -> batch.Batch:
  """Returns the results that a symmetry keeps; NaN stands for the others."""
  kept = [name for name in (*_OF_DOFS, *_SCALARS) if name in record.arrays]
  found = {name: record.arrays[name].astype(float) for name in kept}
  if 'sensordata' in record.arrays:
    same = [sensors.kind(mjm, each) in _SENSORS for each in range(mjm.nsensor)]
    # a camera that tracks or aims is placed by the world's own axes
    aimed = mjm.cam_mode != int(mujoco.mjtCamLight.mjCAMLIGHT_FIXED)
    of_aimed = mjm.sensor_objtype == int(mujoco.mjtObj.mjOBJ_CAMERA)
    of_aimed &= np.isin(mjm.sensor_objid, np.flatnonzero(aimed))
    mask = np.repeat(np.array(same, bool) & ~of_aimed, mjm.sensor_dim)
    found['sensordata'] = np.where(mask, record.arrays['sensordata'], np.nan)
  return found


def depths(record: Record, count: int) -> np.ndarray:
  """Returns the depths of each state's deepest pairs, the deepest first."""
  assert record.contacts is not None
  found = np.zeros((len(record), count))
  for row, table in zip(found, record.contacts, strict=True):
    pairs: dict[frozenset[float], float] = {}
    for contact in table[table[:, batch.DIST] < 0]:
      key = frozenset(contact[:2])
      pairs[key] = min(pairs.get(key, 0), contact[batch.DIST])
    deepest = sorted(pairs.values())[:count]
    row[: len(deepest)] = deepest
  return found


def changes(
  mjm: mujoco.MjModel, usual: Runs, again: Runs, name: str
) -> list[np.ndarray]:
  """Returns how far an invariant moves in MuJoCo, and in the backend."""
  return [
    invariants(mjm, after).get(name, np.nan) - invariants(mjm, before)[name]
    for before, after in zip(usual, again, strict=True)
  ]


def _under(
  comparison: comparison_lib.Comparison,
  change: Change,
  states: States,
  step: bool,
) -> Runs:
  try:
    return runs(comparison.under(change), states, step)
  except errors.InconclusiveError as error:
    raise UnknownError(f'a backend that cannot run {change}') from error


def _with_arrays(found: Runs, convert: Callable[[Record], batch.Batch]) -> Runs:
  return Runs(*(each.replace(arrays=convert(each)) for each in found))


def _in_reverse(
  comparison: comparison_lib.Comparison, states: States, step: bool
) -> Runs:
  back = np.arange(len(states))[::-1]
  try:
    found = runs(comparison, states.take(back), step)
  except errors.InconclusiveError as error:
    raise UnknownError('a backend that cannot run again') from error
  return Runs(*(each.take(back) for each in found))


class _Move:
  """Turns a whole scene about the origin, and then shifts it."""

  def __init__(self, quat: np.ndarray, shift: np.ndarray) -> None:
    self._quat, self._mat, self._shift = quat, motion.matrix(quat), shift

  def _place(self, pos: np.ndarray, quat: np.ndarray, at: np.ndarray) -> None:
    pos[at] = pos[at] @ self._mat.T + self._shift
    quat[at] = layouts.product(self._quat, quat[at])

  def _qpos(self, mjm: mujoco.MjModel, qpos: np.ndarray) -> np.ndarray:
    qpos = np.array(qpos, float, ndmin=2)
    for at in mjm.jnt_qposadr[mjm.jnt_type == motion.FREE]:
      own = qpos[:, at : at + 7]
      self._place(own[:, :3], own[:, 3:], np.arange(len(qpos)))
    return qpos

  def dofs(
    self, mjm: mujoco.MjModel, values: np.ndarray, back: bool = False
  ) -> np.ndarray:
    values = values.astype(float)
    for at in mjm.jnt_dofadr[mjm.jnt_type == motion.FREE]:
      own = values[:, at : at + 3]
      own[:] = own @ (self._mat if back else self._mat.T)
    return values

  def model(self, mjm: mujoco.MjModel) -> None:
    for kind in _PLACED:
      carriers = getattr(mjm, f'{kind}_bodyid', mjm.body_parentid)
      at = np.flatnonzero(carriers == 0)[int(kind == 'body') :]
      self._place(getattr(mjm, f'{kind}_pos'), getattr(mjm, f'{kind}_quat'), at)
      if kind in ('geom', 'site'):
        getattr(mjm, f'{kind}_sameframe')[at] = 0
    mjm.qpos0, mjm.qpos_spring = self._qpos(
      mjm, np.array([mjm.qpos0, mjm.qpos_spring])
    )
    for name in ('gravity', 'wind', 'magnetic'):
      setattr(mjm.opt, name, self._mat @ getattr(mjm.opt, name))
    # the world's tree of bounding boxes has not moved
    start, count = mjm.body_bvhadr[0], mjm.body_bvhnum[0]
    mjm.bvh_aabb[start : start + count, 3:] = mujoco.mjMAXVAL

  def states(self, mjm: mujoco.MjModel, states: States) -> States:
    parts = {'qpos': self._qpos(mjm, states['qpos'])}
    for name in ('qvel', 'qacc_warmstart', 'qfrc_applied'):
      parts[name] = self.dofs(mjm, states[name])
    vectors = states['xfrc_applied'].reshape(len(states), -1, 3)
    parts['xfrc_applied'] = vectors @ self._mat.T
    if mjm.nmocap:
      for name in ('mocap_pos', 'mocap_quat'):
        parts[name] = states[name].reshape(len(states), mjm.nmocap, -1).copy()
      self._place(
        parts['mocap_pos'], parts['mocap_quat'], np.arange(len(states))
      )
    return states.replace(parts)


def _require_movable(mjm: mujoco.MjModel, states: States) -> None:
  """Raises UnknownError if numbers in the world's frame would stay behind."""
  attaches = mjm.eq_type <= int(mujoco.mjtEq.mjEQ_WELD)
  attaches &= mjm.eq_objtype == int(mujoco.mjtObj.mjOBJ_BODY)
  free = np.flatnonzero(mjm.jnt_type == motion.FREE)
  on_joint = mjm.actuator_trntype <= int(mujoco.mjtTrn.mjTRN_JOINTINPARENT)
  moved = {f'{kind}_{part}' for kind in _PLACED for part in ('pos', 'quat')}
  moved |= {'qpos_spring', 'opt.gravity', 'opt.wind', 'opt.magnetic'}
  if (
    mjm.nflex
    or mjm.nhistory
    or pipeline.sleeps(mjm)
    or (attaches & (mjm.eq_obj1id * mjm.eq_obj2id == 0)).any()
    or (on_joint & np.isin(mjm.actuator_trnid[:, 0], free)).any()
    or (states.worlds and moved & states.worlds.edits.keys())
  ):
    raise UnknownError("a model with more numbers in the world's frame")


def _moved(
  move: _Move, comparison: comparison_lib.Comparison, states: States, step: bool
) -> Runs:
  mjm = comparison.mjm
  _require_movable(mjm, states)
  change = Change.editing('the scene moved', move.model)
  found = _under(comparison, change, move.states(mjm, states), step)
  return _with_arrays(
    found,
    lambda record: {
      name: move.dofs(mjm, values, back=True) if name in _OF_DOFS else values
      for name, values in record.arrays.items()
    },
  )


def _turned(
  comparison: comparison_lib.Comparison, states: States, step: bool
) -> Runs:
  mjm = comparison.mjm
  linear = mjm.jnt_dofadr[mjm.jnt_type == motion.FREE, None] + np.arange(3)
  if mjm.dof_frictionloss[linear].any() or mjm.dof_dampingpoly[linear].any():
    raise UnknownError("friction along the world's axes")
  if np.ptp([mjm.dof_damping[linear], mjm.dof_armature[linear]], axis=2).any():
    raise UnknownError("damping along the world's axes")
  return _moved(_Move(_TURN, np.zeros(3)), comparison, states, step)


def _other_jacobian(
  comparison: comparison_lib.Comparison, states: States, step: bool
) -> Runs:
  """Runs both forms, and gives each engine the one farther from its usual."""
  usual = runs(comparison, states, step)
  forms = [
    _under(comparison, Change.of(f'opt.jacobian={form}'), states, step)
    for form in ('dense', 'sparse')
  ]

  def moves(record: Record, before: Record) -> float:
    gaps = np.abs(record.arrays['qacc'] - before.arrays['qacc'])
    return float(np.nan_to_num(gaps, nan=np.inf).max())

  if 'qacc' not in usual.backend.arrays:
    raise UnknownError('a record without qacc')
  return Runs(*(
    max(both, key=functools.partial(moves, before=before))
    for before, *both in zip(usual, *forms, strict=True)
  ))  # fmt: skip


def _in_other_order(
  spec: mujoco.MjSpec,
) -> tuple[mujoco.MjModel, mujoco.MjModel]:
  """Returns a model with every name filled in, and with siblings reversed."""
  spec = spec.copy()
  for index, each in enumerate([*spec.bodies, *spec.joints]):
    each.name = each.name or f'unnamed {index}'
  usual = spec.compile()
  root = ElementTree.fromstring(spec.to_xml())
  for keys in root.findall('keyframe'):
    root.remove(keys)
  for parent in list(root.iter()):
    if parent.tag in ('worldbody', 'body', 'frame'):
      rest = [each for each in parent if each.tag not in ('body', 'frame')]
      parent[:] = rest + [each for each in parent if each not in rest][::-1]
  other = mujoco.MjSpec.from_string(
    ElementTree.tostring(root, 'unicode'), assets=dict(spec.assets)
  )
  other.modelfiledir = spec.modelfiledir
  return usual, other.compile()


def _reordered(
  spec: mujoco.MjSpec | None,
  comparison: comparison_lib.Comparison,
  states: States,
  step: bool,
) -> Runs:
  if spec is None:
    raise UnknownError('the order of bodies without an MJCF file')
  try:
    usual, other = _in_other_order(spec)
  except ValueError as error:
    raise UnknownError('a model that does not compile from its XML') from error
  setup = comparison.setup
  if usual.nflex or pipeline.sleeps(usual) or states.worlds:
    raise UnknownError('reordered flexes, sleepers or randomized worlds')
  if setup.variant is not setup.mjm:
    raise UnknownError('the order of bodies in a variant')
  # of each element of the other model, the index in the usual one
  bodies = np.array(
    [usual.body(other.body(b).name).id for b in range(other.nbody)]
  )
  joints = [usual.joint(other.joint(j).name).id for j in range(other.njnt)]
  dofs, coordinates = (
    batch.expand(starts[joints], np.diff(starts, append=size)[joints])[1]
    for starts, size in (
      (usual.jnt_dofadr, usual.nv),
      (usual.jnt_qposadr, usual.nq),
    )
  )
  mocaps = usual.body_mocapid[bodies[other.body_mocapid >= 0]]
  orders = dict.fromkeys(('qvel', 'qacc_warmstart', 'qfrc_applied'), dofs)
  orders |= {'qpos': coordinates, 'xfrc_applied': bodies}
  orders |= dict.fromkeys(states.only(('mocap_pos', 'mocap_quat')), mocaps)
  moved = states.replace({
    name: states[name].reshape(len(states), len(order), -1)[:, order]
    for name, order in orders.items()
  })  # fmt: skip
  options = dataclasses.replace(setup.options, simulation=None)
  try:
    elsewhere = comparison_lib.Comparison(
      dataclasses.replace(setup, mjm=other, variant=other, options=options)
    )
    found = runs(elsewhere, moved, step)
  except errors.InconclusiveError as error:
    raise UnknownError('a backend that refuses the reordered model') from error
  return _with_arrays(
    found,
    lambda record: {
      name: values[:, np.argsort(dofs)] if name in _OF_DOFS else values
      for name, values in record.arrays.items()
    },
  )


# these keep every size and option of the model
WITHOUT_COMPILING = (
  Symmetry('when the worlds come in reverse order', _in_reverse),
  Symmetry(
    'when the whole scene is moved',
    functools.partial(_moved, _Move(motion.quaternion(np.zeros(3)), _SHIFT)),
  ),
  Symmetry('when the whole scene is turned', _turned, keeps_contacts=False),
)
JACOBIAN = Symmetry('under a dense and a sparse Jacobian', _other_jacobian)


def of_bodies(spec: mujoco.MjSpec | None) -> Symmetry:
  """Returns the symmetry that reverses the order of sibling bodies."""
  run = functools.partial(_reordered, spec)
  return Symmetry('when the bodies come in another order', run, False)
