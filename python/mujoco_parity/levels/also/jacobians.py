"""The stage `jacobian`: the Jacobians of a point on each body are mj_jac's."""

import mujoco
import numpy as np

from mujoco_parity.core import fields
from mujoco_parity.judge import dense
from mujoco_parity.levels.also.trial import Trial


def run(trial: Trial) -> None:
  """Compares with mj_jac, which gets the backend's axes and centers of mass."""
  mjm, count = trial.mjm, len(trial.states)
  datas = [trial.states.to_data(mjm, row) for row in range(count)]
  for mjd in datas:
    mujoco.mj_kinematics(mjm, mjd)
  offsets = trial.rng.normal(size=(count, mjm.nbody, 3)) * mjm.stat.meansize
  points = (offsets + [mjd.xpos for mjd in datas]).astype(np.float32)
  theirs = trial.calls.jacobians(trial.states, points)

  ours = np.zeros((2, count, mjm.nbody, 3, mjm.nv))
  levers = np.zeros((count, mjm.nbody))
  for row, mjd in enumerate(datas):
    mujoco.mj_comPos(mjm, mjd)
    for name in ('cdof', 'subtree_com'):
      given = theirs[name][row]
      np.copyto(getattr(mjd, name).ravel(), given, where=np.isfinite(given))
    for body, point in enumerate(points[row].astype(float)):
      mujoco.mj_jac(mjm, mjd, *ours[:, row, body], point, body)
    # a column sums cdof's linear part and the cross product of its axis with
    # the point's lever arm
    lever = points[row] - mjd.subtree_com[mjm.body_rootid]
    turns = np.abs(ours[1, row]).max(axis=(1, 2))
    levers[row] = 2 * turns * np.linalg.norm(lever, axis=1)

  for name, own, terms in (('jacp', ours[0], levers), ('jacr', ours[1], 0.0)):
    with np.errstate(all='ignore'):
      each = dense.Dense(
        mjm,
        fields.BY_NAME[f'jacobian.{name}'],
        own.swapaxes(2, 3).reshape(count, -1),
        theirs[name].reshape(count, -1).astype(float),
        terms,
        trial.measured,
      )
      trial.enter(each.accounts(), np.arange(count))
