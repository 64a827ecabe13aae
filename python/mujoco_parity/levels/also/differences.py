"""Finite differences of MuJoCo's step, and a backend's Jacobian in that layout.

A block such as `dqvel_dctrl` has a row for each state. The row holds all
outputs for the first input, then all for the second, and so on. Positions
change along dofs, as in mjd_transitionFD. That function is not used, because it
supports neither RK4 nor delays.
"""

import copy
from typing import NamedTuple

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import fields
from mujoco_parity.core.states import States
from mujoco_parity.judge.tolerance import gaps

_STEP = 1e-6
_WIDER = 10  # times _STEP, which is more than float32's rounding of a pose
_STATE = mujoco.mjtState.mjSTATE_INTEGRATION


class Differences(NamedTuple):
  """The finite differences of MuJoCo's step in each state.

  Attributes:
    after: the step from each state itself.
    slopes: the central differences, by block.
    bends: how far the one-sided differences, at both step sizes, are from those
      of a parabola. This measures noise, or a kink.
    failed: the states in which MuJoCo gave up.
    sizes: the number of each input's elements.
  """

  after: batch.Batch
  slopes: batch.Batch
  bends: batch.Batch
  failed: np.ndarray
  sizes: dict[str, int]

  def inputs(self, block: str) -> int:
    return self.sizes[block.rpartition('_d')[2]]

  def terms(self, block: str) -> np.ndarray:
    """Returns the largest derivative in each state."""
    return gaps.size(self.slopes[block]).max(axis=1, keepdims=True)


def _sizes(mjm: mujoco.MjModel, states: States) -> dict[str, int]:
  widths = {k: v.shape[1] for k, v in states.only(fields.STEP_INPUTS).items()}
  return widths | {'qpos': mjm.nv}


def _split(sizes: dict[str, int], matrix: np.ndarray) -> batch.Batch:
  """Cuts (states, inputs, outputs) into blocks."""

  def parts(names: list[str]) -> dict[str, slice]:
    ends = np.cumsum([sizes[name] for name in names])
    return {n: slice(e - sizes[n], e) for n, e in zip(names, ends, strict=True)}

  outputs = parts([name for name in fields.STEP_OUTPUTS if name in sizes])
  return {
    f'd{output}_d{by}': matrix[:, rows, columns].reshape(len(matrix), -1)
    for output, columns in outputs.items()
    for by, rows in parts(list(sizes)).items()
  }


def of(mjm: mujoco.MjModel, states: States) -> Differences:
  """Steps each state with each input moved up and down, by two amounts."""
  mjm, sizes = copy.copy(mjm), _sizes(mjm, states)
  mjm.opt.tolerance = 0  # stopping at different iterations would add noise
  after, slopes, bends = [], [], []
  for row in range(len(states)):
    stepper = _Stepper(mjm, states.to_data(mjm, row))
    after.append({k: v[None] for k, v in stepper.after.items()})
    up, down, far_up, far_down = (
      np.array([
        stepper.change(name, index, step) / step
        for name, size in sizes.items()
        for index in range(size)
      ])
      for step in (_STEP, -_STEP, _WIDER * _STEP, -_WIDER * _STEP)
    )  # fmt: skip
    slopes.append((up + down) / 2)
    bend = np.abs(up - down - (far_up - far_down) / _WIDER)
    bends.append(np.maximum(bend, np.abs(far_up + far_down - up - down)))
  return Differences(
    batch.join(after),
    _split(sizes, np.array(slopes)),
    _split(sizes, np.array(bends)),
    np.asarray(~np.isfinite(bends).all(axis=(1, 2))),
    sizes,
  )


class _Stepper:
  """Takes a step repeatedly from the same state."""

  def __init__(self, mjm: mujoco.MjModel, mjd: mujoco.MjData) -> None:
    self._mjm, self._mjd = mjm, mjd
    self._state = np.zeros(mujoco.mj_stateSize(mjm, _STATE))
    mujoco.mj_getState(mjm, mjd, self._state, _STATE)
    self.after = self._step()

  def _step(self) -> batch.Batch:
    mjm, mjd = self._mjm, self._mjd
    try:
      mujoco.mj_step(mjm, mjd)
      failed = mjd.warning.number.any()
    except mujoco.FatalError:
      failed = True
    found = {
      name: getattr(mjd, name) * (np.nan if failed else 1)
      for name in fields.STEP_OUTPUTS
    }
    if failed:
      mujoco.mj_resetData(mjm, mjd)
    mujoco.mj_setState(mjm, mjd, self._state, _STATE)
    return found

  def change(self, name: str, index: int, step: float) -> np.ndarray:
    """Returns how far the outputs move when one input moves by `step`."""
    mjm, mjd = self._mjm, self._mjd
    if name == 'qpos':
      mujoco.mj_integratePos(mjm, mjd.qpos, np.eye(1, mjm.nv, index)[0], step)
    else:
      getattr(mjd, name)[index] += step
    found = self._step()
    changes = {k: values - self.after[k] for k, values in found.items()}
    changes['qpos'] = np.zeros(mjm.nv)
    mujoco.mj_differentiatePos(
      mjm, changes['qpos'], 1, self.after['qpos'], found['qpos']
    )
    return np.concatenate(list(changes.values()))


def blocks(
  mjm: mujoco.MjModel, states: States, after: batch.Batch, jacobian: np.ndarray
) -> batch.Batch:
  """Cuts what Calls.derivatives gave into blocks, with qpos along dofs."""
  nq, nv, found = mjm.nq, mjm.nv, []
  for row, matrix in enumerate(jacobian.astype(float)):
    by_dof = _along_dofs(mjm, states['qpos'][row], matrix.T[:nq], 0.5)
    matrix = np.vstack([by_dof, matrix.T[nq:]]).T
    of_dof = _along_dofs(mjm, after['qpos'][row], matrix[nv : nv + nq], 2)
    found.append(np.vstack([matrix[:nv], of_dof, matrix[nv + nq :]]).T)
  return _split(_sizes(mjm, states), np.array(found))


def _along_dofs(
  mjm: mujoco.MjModel, qpos: np.ndarray, rows: np.ndarray, factor: float
) -> np.ndarray:
  """Converts rows for the coordinates of qpos into rows for the dofs.

  Args:
    mjm: the model.
    qpos: the position at which the derivatives are taken.
    rows: derivatives with respect to qpos, or derivatives of qpos.
    factor: 0.5 for the former and 2 for the latter, since a quaternion turns by
      half the angle.
  """
  result = []
  ends = np.append(mjm.jnt_qposadr[1:], mjm.nq)
  for start, end in zip(mjm.jnt_qposadr, ends, strict=True):
    if end - start < 4:
      result.append(rows[start:end])
      continue
    w, x, y, z = qpos[end - 4 : end]
    turns = np.array([[-x, w, z, -y], [-y, -z, w, x], [-z, y, -x, w]], float)
    result += [rows[start : end - 4], factor * turns @ rows[end - 4 : end]]
  return np.vstack(result)
