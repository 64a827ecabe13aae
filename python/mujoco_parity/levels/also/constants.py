"""The stage `set_const`: an edited model's constants must be mj_setConst's."""

import copy
from typing import NamedTuple

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import batch
from mujoco_parity.core import fields
from mujoco_parity.core import results
from mujoco_parity.core.record import Record
from mujoco_parity.core.states import States
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.judge import dense
from mujoco_parity.judge.tolerance import allowances
from mujoco_parity.levels.also.trial import Trial
from mujoco_parity.tasks import edits as edits_lib

_LEAST_WORLDS = 8
_FIELDS = [each for each in fields.ALSO_FIELDS if each.stage == 'set_const']
_CONSTANTS = tuple(dict.fromkeys(each.name.split('.')[1] for each in _FIELDS))
# parts of the names of the constants that are differences of positions, and of
# those that are computed from M
_PLACED = ('eq_data', 'length', 'cam_pos')
_INERTIAL = ('invweight0', 'acc0', 'biasprm', 'meaninertia')
_STALE = results.Cause(
  'stale_constant',
  'set_const left it exactly as it was before the call',
  "copy it from mj_setConst's model of each world, or do not randomize what "
  'it is computed from',
)


class _Derived(NamedTuple):
  """The results of mj_setConst. Every array has a row for each world.

  Attributes:
    before: the constants after the edits, and before the call.
    after: the constants after the call.
    reach: the largest coordinate of a body at qpos0.
    condition: the condition number c of allowances.INVERSE_INERTIA.
  """

  before: batch.Batch
  after: batch.Batch
  reach: np.ndarray
  condition: np.ndarray


def run(trial: Trial) -> None:
  """Gives each world other values, and compares what both engines derive."""
  editable = trial.calls.per_world()
  origins = np.arange(max(len(trial.states), _LEAST_WORLDS)) % len(trial.states)
  worlds = trial.states.take(origins)
  edits = edits_lib.randomized(trial.mjm, len(worlds), trial.rng)
  edits = {name: values for name, values in edits.items() if name in editable}
  theirs = _by_field(trial.calls.set_const(edits, worlds, _CONSTANTS))
  ours = _derive(trial.mjm, edits, worlds)

  with np.errstate(all='ignore'):
    compared = [
      _compare(trial, field, ours, theirs[field.name].astype(float))
      for field in _FIELDS
      if field.name in theirs and field.name in ours.after
    ]
    _widen(trial, compared, edits, worlds, ours.reach)
    for each in compared:
      trial.enter(each.accounts(), origins)
      name = each.field.name
      if np.array_equal(theirs[name], np.float32(ours.before[name])):
        trial.causes[name] = _STALE


def _by_field(constants: batch.Batch) -> batch.Batch:
  found = {f'set_const.{name}': values for name, values in constants.items()}
  if (both := found.pop('set_const.body_invweight0', None)) is not None:
    found['set_const.body_invweight0.linear'] = both[:, 0::2]
    found['set_const.body_invweight0.angular'] = both[:, 1::2]
  return found


def _constants(mjm: mujoco.MjModel) -> batch.Batch:
  found = {name: getattr(mjm, name, ()) for name in _CONSTANTS}
  found['meaninertia'] = mjm.stat.meaninertia
  if not pipeline.sleeps(mjm):  # only sleep reads dof_length
    del found['dof_length']
  rows = {k: np.array(v, float).reshape(1, -1) for k, v in found.items()}
  return _by_field({name: row for name, row in rows.items() if row.size})


def _derive(
  nominal: mujoco.MjModel, edits: batch.Batch, worlds: States
) -> _Derived:
  before, after, sizes = [], [], []
  for world in range(len(worlds)):
    mjm = copy.copy(nominal)
    for name, values in edits.items():
      getattr(mjm, name).flat = values[world]
    # with these shortcuts of the compiler, MuJoCo would ignore body_ipos
    moved = (mjm.body_simple == 0) & (mjm.body_weldid > 0)
    mjm.body_sameframe[moved] = 0
    mjm.geom_sameframe[moved[mjm.geom_bodyid]] = 0
    mjm.site_sameframe[moved[mjm.site_bodyid]] = 0
    before.append(_constants(mjm))
    try:
      mujoco.mj_setConst(mjm, worlds.to_data(mjm, world))
    except mujoco.FatalError as error:
      raise errors.InconclusiveError(
        f'mj_setConst refuses the edited model: {errors.one_line(error)}'
      ) from error
    after.append(_constants(mjm))
    sizes.append(_sizes(mjm))
  reach, condition = np.array(sizes).T[..., None]
  return _Derived(batch.join(before), batch.join(after), reach, condition)


def _sizes(mjm: mujoco.MjModel) -> tuple[float, float]:
  """Returns the reach and the condition of _Derived for one world."""
  mjd = mujoco.MjData(mjm)
  for call in ('kinematics', 'comPos', 'tendon', 'makeM', 'factorM'):
    getattr(mujoco, f'mj_{call}')(mjm, mjd)
  inverse = np.zeros((mjm.nv, mjm.nv))
  mujoco.mj_solveM(mjm, mjd, inverse, np.eye(mjm.nv))
  # an entry of M sums inertias about the tree's center of mass, which cancel
  composite, axes = mjd.crb[mjm.dof_bodyid], mjd.cdof**2
  summed = composite[:, :3].max(axis=1) * axes[:, :3].sum(axis=1)
  summed += composite[:, 9] * axes[:, 3:].sum(axis=1) + mjm.dof_armature
  reach = max(np.abs(mjd.xpos).max(), np.abs(mjd.site_xpos).max(initial=0))
  # and its lever arms are differences of positions, whose rounding grows with
  # their distance from the origin
  turning = axes[:, :3].sum(axis=1)
  summed += reach * turning * np.sqrt(composite[:, 9] * mjm.dof_M0)
  return reach, max((summed * inverse.diagonal()).max(), 1)


def _compare(
  trial: Trial, field: fields.Field, ours: _Derived, value: np.ndarray
) -> dense.Dense:
  name, reference = field.name, ours.after[field.name]
  terms: np.ndarray | float = 0
  if any(word in name for word in _PLACED):
    terms = ours.reach
  elif name.endswith('.linear'):
    # a lever arm is a difference of positions, and this constant holds its
    # square
    angular = ours.after[name.replace('.linear', '.angular')]
    least = field.epsilons * allowances.EPSILON * ours.reach * angular
    terms = ours.reach * (np.sqrt(np.abs(reference * angular)) + least)
  each = dense.Dense(trial.mjm, field, reference, value, terms, trial.measured)
  if any(word in name for word in _INERTIAL):
    width = reference.shape[1] // each.table.shape[1]
    size = np.abs(reference).reshape(len(reference), -1, width).max(axis=2)
    noise = allowances.EPSILON * ours.condition * size
    each.allow_for_noise(
      allowances.INVERSE_INERTIA, noise, allowances.MOST_NOISE * size
    )
  return each


def _widen(
  trial: Trial,
  compared: list[dense.Dense],
  edits: batch.Batch,
  worlds: States,
  reach: np.ndarray,
) -> None:
  """Moves the edited fields by one float32 step, in the worlds that fail."""
  sizes = {name: np.abs(values, dtype=float) for name, values in edits.items()}
  if 'body_pos' in sizes:  # a pose is rounded in the world's coordinates
    sizes['body_pos'][:, 3:] = reach
  for _, rows in dense.while_failing(compared):
    moved = batch.take(edits, rows)
    for name, size in sizes.items():
      step = allowances.EPSILON * size[rows]
      moved[name] = moved[name] + trial.rng.uniform(-step, step)
    some = worlds.take(rows)
    sample = Record(some, _derive(trial.mjm, moved, some).after)
    for each in compared:
      each.widen(sample, np.arange(len(rows)), rows)
