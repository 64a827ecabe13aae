"""The stage `inverse`: the forces for a given acceleration must be MuJoCo's.

MuJoCo is given the poses, contacts and rows of the backend's forward pass,
which level 1 judges. So a finding here comes from the inverse itself.
"""

from collections.abc import Mapping

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import batch
from mujoco_parity.core import fields
from mujoco_parity.core.record import Record
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.engines.reference import python_evaluator
from mujoco_parity.engines.reference import staged
from mujoco_parity.judge import dense
from mujoco_parity.judge.tolerance import allowances
from mujoco_parity.judge.tolerance import gaps
from mujoco_parity.judge.tolerance import shadows
from mujoco_parity.judge.tolerance import terms
from mujoco_parity.levels.also import scatter
from mujoco_parity.levels.also.trial import Trial

_FORCES = ('qfrc_constraint', 'qfrc_inverse')
_CHANGE = 0.3  # of the forward pass's qacc, so that other rows are active too


def run(trial: Trial) -> None:
  """Compares both forces, at an acceleration near that of the forward pass."""
  mjm, states = trial.mjm, trial.states
  engine = evaluator.installed(mjm)
  qacc = np.nan_to_num(
    pipeline.whole(engine, mjm, states, False).arrays['qacc']
  )
  qacc += _CHANGE * (np.abs(qacc) + 1) * trial.rng.uniform(-1, 1, qacc.shape)
  qacc = qacc.astype(np.float32)
  trial.calls.inverse(states, qacc)  # fails early if there is no such call
  forward = trial.forward()  # this may enlarge the backend's buffers
  theirs = trial.calls.inverse(states, qacc)
  given = forward.replace(arrays=forward.arrays | {'qacc': qacc.astype(float)})
  depth = staged.deepest(engine, mjm, states, False)

  with np.errstate(all='ignore'):
    force = theirs['qfrc_constraint'].astype(float)
    ours = _inverse(mjm, depth, states.parts, given, force)
    sizes = _terms(mjm, ours, given, force)
    compared = {}
    for name in _FORCES:
      field, value = fields.BY_NAME[f'inverse.{name}'], theirs[name]
      compared[name] = each = dense.Dense(
        mjm, field, ours[name], value.astype(float), sizes[name], trial.measured
      )
      if depth < staged.Depth.FULL:
        each.allow(allowances.TABLE, each.table)
    _widen(mjm, depth, given, force, compared)
    # the inverse runs collision again, and may round the contacts differently
    scatter.allow(
      trial,
      {'qfrc_constraint': compared['qfrc_constraint']},
      lambda moved, rows: trial.calls.inverse(moved, qacc[rows]),
    )
    skipped = ~np.isfinite(ours['qfrc_inverse']).all(axis=1)
    skipped |= trial.overflowed(theirs)
    for each in compared.values():
      trial.enter(each.accounts(), np.arange(len(states)), skipped)


def _inverse(
  mjm: mujoco.MjModel,
  depth: staged.Depth,
  state: Mapping[str, np.ndarray],
  given: Record,
  force: np.ndarray,
) -> batch.Batch:
  """Returns MuJoCo's stages, and its inverse at the qacc that is given.

  Args:
    mjm: the model.
    depth: how far to use the backend's results.
    state: the parts of the states.
    given: the backend's results.
    force: the backend's qfrc_constraint, which qfrc_inverse is computed with.
  """
  own, found = python_evaluator.Evaluator(mjm), []
  engine, mjd = evaluator.Engine(mjm, lambda: own), own._mjd
  stage = mujoco.mjtStage
  done = stage.mjSTAGE_VEL if depth > staged.Depth.POSES else stage.mjSTAGE_NONE
  for row in range(len(given)):
    one = slice(row, row + 1)
    stages = staged.run(
      engine, mjm, depth, batch.take(state, one), given.take(one), False,
      collide=False,
    )  # fmt: skip
    mjd.qacc[:] = given.arrays['qacc'][row]
    try:
      mujoco.mj_inverseSkip(mjm, mjd, done, True)
    except mujoco.FatalError as error:
      raise errors.InconclusiveError(
        f'mj_inverse refuses the model: {errors.one_line(error)}'
      ) from error
    other = np.where(np.isfinite(force[row]), force[row], mjd.qfrc_constraint)
    arrays = {
      'qfrc_constraint': mjd.qfrc_constraint.copy(),
      'qfrc_inverse': mjd.qfrc_inverse + mjd.qfrc_constraint - other,
      'row_terms': _row_terms(mjm, mjd),
    }
    if stages.unstable[0]:
      arrays['qfrc_inverse'][:] = np.nan
    found.append(stages.record.arrays | {k: v[None] for k, v in arrays.items()})
  return batch.join(found)


def _row_terms(mjm: mujoco.MjModel, mjd: mujoco.MjData) -> np.ndarray:
  """Returns the size of the terms that are summed into qfrc_constraint.

  With the rows' efc_J, efc_D and efc_aref as J, D and aref, it is |J|' D (|J|
  |qacc| + |aref|), over the rows that have a force.
  """
  jacobian = np.zeros((mjd.nefc, mjm.nv))
  for row, unit in zip(jacobian, np.eye(mjd.nefc), strict=True):
    mujoco.mj_mulJacTVec(mjm, mjd, row, unit)
  jacobian = np.abs(jacobian)
  summed = mjd.efc_D * (jacobian @ np.abs(mjd.qacc) + np.abs(mjd.efc_aref))
  # a row that slips gives its frictionloss, whatever was summed
  limit, force = mjd.efc_frictionloss, np.abs(mjd.efc_force)
  slips = (limit > 0) & (force >= limit)
  return jacobian.T @ np.where(slips | (force == 0), force, summed)


def _terms(
  mjm: mujoco.MjModel, ours: batch.Batch, given: Record, force: np.ndarray
) -> batch.Batch:
  return {
    'qfrc_constraint': terms.pooled_by(ours['row_terms'], mjm.dof_jntid),
    'qfrc_inverse': terms.of('inverse_force', mjm, given, ours)
    + gaps.size(force),
  }


def _widen(
  mjm: mujoco.MjModel,
  depth: staged.Depth,
  given: Record,
  force: np.ndarray,
  compared: dict[str, dense.Dense],
) -> None:
  """Moves every input by one float32 step, in the states that fail."""
  rounded = shadows.rounded(mjm)
  jitter = shadows.Jitter(mjm, given.states.parts, given)
  for index, rows in dense.while_failing(compared.values()):
    state, moved = jitter.sample(index, rows)
    found = _inverse(rounded, depth, state, moved, force[rows])
    sample = Record(moved.states, {f'inverse.{n}': found[n] for n in _FORCES})
    for each in compared.values():
      each.widen(sample, np.arange(len(rows)), rows)
