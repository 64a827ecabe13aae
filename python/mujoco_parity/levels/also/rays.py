"""The stage `ray`: rays end where mj_ray's do, given the backend's poses."""

import collections

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import ledger
from mujoco_parity.core import results
from mujoco_parity.engines import calls
from mujoco_parity.judge import comparand
from mujoco_parity.levels.also import aiming
from mujoco_parity.levels.also import hits
from mujoco_parity.levels.also.trial import Trial


def run(trial: Trial) -> None:
  """Casts rays at every type of geom, under each kind of filter."""
  mjm, count = trial.mjm, len(trial.states)
  if not mjm.ngeom:
    raise calls.UnsupportedError('the model has no geom for a ray to hit')
  datas = [trial.states.to_data(mjm, row) for row in range(count)]
  for mjd in datas:
    mujoco.mj_kinematics(mjm, mjd)
  casts = aiming.casts(mjm, datas, trial.rng)
  poses, found = trial.calls.rays(trial.states, casts)
  if 'normal' not in found[0]:
    trial.gaps.append('ray.normal')

  numbers = collections.defaultdict(list)
  for row, mjd in enumerate(datas):
    _place(mjd, batch.take(poses, np.array(row)))
    rays = [
      (hits.Ray(mjm, mjd, pnt, vec, cast.filter, trial.measured), theirs, index)
      for cast, theirs in zip(casts, found, strict=True)
      for index, (pnt, vec) in enumerate(
        zip(cast.pnt[row], cast.vec[row], strict=True)
      )
    ]
    for column, (ray, theirs, index) in enumerate(rays):
      own = {name: values[row, index] for name, values in theirs.items()}
      hit = hits.Hit(int(own['geom']), float(own['dist']), own.get('normal'))
      for name, number in ray.judge(hit, trial.rng).items():
        numbers[name].append((row, column, *number))
  accounts = {name: _account(count, each) for name, each in numbers.items()}
  trial.enter(accounts, np.arange(count))
  _explain(trial, np.concatenate([each['geom'] for each in found], axis=1))


def _explain(trial: Trial, theirs: np.ndarray) -> None:
  """Adds a cause for each type of geom that only MuJoCo's rays ever hit."""
  types = trial.mjm.geom_type
  hit = set(types[np.intersect1d(theirs, np.arange(len(types)))])
  if account := trial.accounts.get('ray.geom'):
    for each in set(types[account.excess['element']]) - hit:
      name = mujoco.mjtGeom(each).name.removeprefix('mjGEOM_').lower()
      trial.causes['ray.geom', int(each)] = results.Cause(
        'never_hit',
        f"none of the backend's rays ended on a geom of type {name}",
        f'give rays a geom of another type to hit in place of each {name}',
      )


def _place(mjd: mujoco.MjData, poses: batch.Batch) -> None:
  """Gives MuJoCo the backend's poses of geoms, in each form that it keeps."""
  for name, values in poses.items():
    if hasattr(mjd, name):
      np.copyto(getattr(mjd, name).ravel(), values, where=np.isfinite(values))
  if hasattr(mjd, 'geom_xquat'):
    for quat, matrix in zip(mjd.geom_xquat, mjd.geom_xmat, strict=True):
      if 'geom_xquat' in poses:
        mujoco.mju_quat2Mat(matrix, quat)
      else:
        mujoco.mju_mat2Quat(quat, matrix)


def _account(count: int, numbers: list[tuple]) -> ledger.Account:
  names = ('state', 'column', *hits.Number._fields)
  each = ledger.excesses(**dict(zip(names, np.array(numbers).T, strict=True)))
  account = comparand.account(
    count,
    each['state'],
    each['error'],
    each['allowance'],
    each[each['error'] > 1],
  )
  return account.without(~np.isin(np.arange(count), each['state']))
