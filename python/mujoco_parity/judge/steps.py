"""Judges each step of a rollout from the state that the rollout had reached.

However far two rollouts have parted, each step of a rollout must still equal a
single step from the same state. Chaos is no excuse for a wrong step.
"""

from collections.abc import Callable, Mapping, Sequence
import enum
import itertools

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import fields
from mujoco_parity.core import ledger
from mujoco_parity.core.record import Record
from mujoco_parity.core.states import States
from mujoco_parity.judge import bias
from mujoco_parity.judge import dense
from mujoco_parity.judge.tolerance import allowances
from mujoco_parity.judge.tolerance import shadows
from mujoco_parity.judge.tolerance import solver
from mujoco_parity.judge.tolerance import terms

# for each field of a rollout, the array of a record that it is compared with
_SOURCES = {
  'rollout.time': 'step.time',
  'rollout.qvel': 'step.qvel',
  'rollout.qpos': 'step.qpos',
  'rollout.act': 'step.act',
  'rollout.sensordata': 'sensordata',
}

# takes one step from each state on fresh data; None if it cannot
Step = Callable[[States], Record | None]


class Tolerance(enum.Enum):
  """How closely a rollout's steps must match the same steps on fresh data."""

  TABLE = enum.auto()  # every field has the table's tolerance
  ONE_STEP = enum.auto()  # all but time and qpos, whose errors would add up
  ROUNDING = enum.auto()  # no field has; only a bias counts (see bias.py)


def _renamed(record: Record) -> Record:
  return record.replace(
    arrays={
      name: record.arrays[source].astype(float)
      for name, source in _SOURCES.items()
      if source in record.arrays
    }
  )


def compare(
  mjm: mujoco.MjModel,
  after: batch.Batch,
  fresh: Record,
  constrained: np.ndarray,
  step: Step | None = None,
  others: Sequence[batch.Batch] = (),
  tolerance: Tolerance = Tolerance.ONE_STEP,
) -> dict[str, dense.Dense]:
  """Compares the steps of a rollout with the same steps on fresh data.

  Args:
    mjm: the model.
    after: what the rollout read after each step.
    fresh: the same steps, from the states before them.
    constrained: the steps in which the two solves may stop at other places.
    step: the function that made `fresh`. It measures how far rounding the state
      moves the results.
    others: other valid results, named as in `after`; NaN where there is none.
    tolerance: how closely they must match.

  Returns:
    The comparison of each field that both have.
  """
  names, measured = {*_SOURCES}, {'rollout.time', 'rollout.qpos'}
  if tolerance == Tolerance.TABLE:
    measured = set()
  elif tolerance == Tolerance.ROUNDING:
    names = measured = {*bias.FIELDS}
  with np.errstate(all='ignore'):
    size = terms.of('position', mjm, Record(fresh.states, {}), {})
    compared = {}
    for name, ours in _renamed(fresh).arrays.items():
      theirs = after.get(name.removeprefix('rollout.'))
      if theirs is not None and name in names:
        summed = size if name == 'rollout.qpos' else 0
        field, theirs = fields.BY_NAME[name], theirs.astype(float)
        compared[name] = dense.Dense(
          mjm, field, ours, theirs, summed, name in measured
        )
    _allow_for_solve(mjm, compared, fresh.states, constrained)
    for other, (name, each) in itertools.product(others, compared.items()):
      if (values := other.get(name.removeprefix('rollout.'))) is not None:
        each.prefer(np.arange(len(values)), values)
    if step:
      _widen(mjm, compared, fresh.states, step)
    return compared


def accounts(compared: Mapping[str, dense.Dense]) -> dict[str, ledger.Account]:
  with np.errstate(all='ignore'):
    return {name: each.accounts()[name] for name, each in compared.items()}


def _allow_for_solve(
  mjm: mujoco.MjModel,
  compared: Mapping[str, dense.Dense],
  states: States,
  constrained: np.ndarray,
) -> None:
  qvel, qpos = compared['rollout.qvel'], compared['rollout.qpos']
  qacc = np.nan_to_num(qvel.reference - states['qvel']) / mjm.opt.timestep
  room = solver.unseen_in_step(mjm, qacc, constrained)
  solver.allow_in_step(mjm, allowances.UNSEEN_SOLVE, room, qvel, qpos)
  speed = qvel.tolerance.size.max(axis=1, keepdims=True)
  qpos.allow(allowances.TABLE, mjm.opt.timestep * speed)
  if sensors := compared.get('rollout.sensordata'):
    room = solver.unseen_in_sensors(mjm, sensors.reference, constrained)
    sensors.allow(allowances.UNSEEN_SOLVE, room)


def _widen(
  mjm: mujoco.MjModel,
  compared: Mapping[str, dense.Dense],
  states: States,
  step: Step,
) -> None:
  jitter = shadows.Jitter(mjm, states.parts, Record(states, {}))
  for index, rows in dense.while_failing(compared.values()):
    if (
      again := step(states.take(rows).replace(jitter.sample(index, rows)[0]))
    ) is None:
      return
    for each in compared.values():
      each.widen(_renamed(again), np.arange(len(rows)), rows)
