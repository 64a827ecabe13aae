"""The stage `gradient`: a step's derivatives against finite differences."""

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import fields
from mujoco_parity.core import ledger
from mujoco_parity.core.record import Record
from mujoco_parity.core.states import States
from mujoco_parity.engines import calls
from mujoco_parity.judge import dense
from mujoco_parity.judge.tolerance import allowances
from mujoco_parity.judge.tolerance import gaps
from mujoco_parity.judge.tolerance import shadows
from mujoco_parity.levels.also import differences
from mujoco_parity.levels.also import scatter
from mujoco_parity.levels.also.trial import Trial

_MODES = {'gradient': False, 'gradient.reverse': True}


def run(trial: Trial) -> None:
  """Judges forward mode, and reverse mode if the backend has it here."""
  ours = None
  for prefix, reverse in _MODES.items():
    try:
      after, jacobian = trial.calls.derivatives(trial.states, reverse)
    except calls.UnsupportedError as error:
      if not reverse:
        raise
      trial.gaps.append(prefix)
      trial.notes.append(f'gradient is judged in forward mode only: {error}')
      return
    ours = ours or differences.of(trial.mjm, trial.states)
    with np.errstate(all='ignore'):
      _judge(trial, prefix, ours, after, jacobian)


def _judge(
  trial: Trial,
  prefix: str,
  ours: differences.Differences,
  after: batch.Batch,
  jacobian: np.ndarray,
) -> None:
  mjm, states = trial.mjm, trial.states

  def call(some: States, rows: np.ndarray) -> batch.Batch:
    del rows
    found = trial.calls.derivatives(some, _MODES[prefix])
    return differences.blocks(mjm, some, *found)

  theirs = differences.blocks(mjm, states, after, jacobian)
  compared, kinks = {}, {}
  for name, value in theirs.items():
    field = fields.BY_NAME[f'{prefix}.{name}']
    compared[name], kinks[name] = _compare(trial, field, ours, value)
  _widen(mjm, states, compared)
  scatter.allow(trial, compared, call)

  doubts = np.where(_other_step(ours, after), ledger.Doubt.OTHER_STEP, 0)
  doubts[np.any([k.any(axis=1) for k in kinks.values()], 0)] = ledger.Doubt.KINK
  for name, each in compared.items():
    account = _with_doubts(each, doubts, kinks[name])
    trial.enter({each.field.name: account}, np.arange(len(states)), ours.failed)


def _compare(
  trial: Trial,
  field: fields.Field,
  ours: differences.Differences,
  value: np.ndarray,
) -> tuple[dense.Dense, np.ndarray]:
  """Returns the comparison, and the inputs along which the step has a kink."""
  name = field.name.rpartition('.')[2]
  reference, inputs = ours.slopes[name], ours.inputs(name)
  each = dense.Dense(
    trial.mjm, field, reference, value, ours.terms(name), trial.measured
  )
  outputs = reference.shape[1] // inputs
  size = gaps.size(reference, outputs)
  bend = gaps.size(ours.bends[name], outputs)
  cap = field.table.around(size) + allowances.MOST_NOISE * size
  room = np.minimum(2 * bend, cap)
  each.allow(
    allowances.FINITE_DIFFERENCE,
    np.repeat(room, each.table.shape[1] // inputs, axis=1),
  )
  return each, bend > cap


def _widen(
  mjm: mujoco.MjModel, states: States, compared: dict[str, dense.Dense]
) -> None:
  """Repeats the differences with rounded poses, in the states that fail."""
  for index, failing in dense.while_failing(compared.values()):
    for rows in failing[:, None]:  # each state has a model of its own
      one = states.take(rows)
      mjd = one.to_data(mjm)
      mujoco.mj_kinematics(mjm, mjd)
      moved = shadows.displaced(mjm, mjd.xipos, index)
      slopes = differences.of(moved, one).slopes
      arrays = {each.field.name: slopes[k] for k, each in compared.items()}
      for each in compared.values():
        each.widen(Record(one, arrays), np.arange(1), rows)


def _other_step(
  ours: differences.Differences, after: batch.Batch
) -> np.ndarray:
  """Returns the states whose next velocities differ by more than the table."""
  qvel = ours.after['qvel']
  gap = np.abs(after['qvel'] - qvel)
  return (gap > fields.VELOCITY.around(qvel)).any(axis=1)


def _with_doubts(
  each: dense.Dense, doubts: np.ndarray, kinks: np.ndarray
) -> ledger.Account:
  """Returns the account, with each kink undecided even if the numbers agree."""
  (account,) = each.accounts().values()
  state, element = np.nonzero(kinks)
  at_kinks = ledger.excesses(state=state, element=element, error=1.0)
  excess = np.concatenate([account.excess, at_kinks])
  finite = np.isfinite(excess['value'])  # nothing excuses a NaN
  excess['doubt'] = finite * np.maximum(
    excess['doubt'], doubts[excess['state']]
  )
  return ledger.Account(account.error, account.allowance, excess)
