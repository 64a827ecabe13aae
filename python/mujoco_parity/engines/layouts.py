"""Conversions between the ways engines store rotations and sparse matrices."""

import mujoco
import numpy as np

from mujoco_parity.engines import batch


def _quaternion_products() -> np.ndarray:
  """Returns P with matrix = outer(q, q).ravel() @ P, read off MuJoCo."""

  def matrix(quat: np.ndarray) -> np.ndarray:
    result = np.empty(9)
    mujoco.mju_quat2Mat(result, quat)
    return result

  axes = np.eye(4)
  return np.array([
    matrix(a) if a @ b else (matrix(a + b) - matrix(a) - matrix(b)) / 2
    for a in axes
    for b in axes
  ])  # fmt: skip


_PRODUCTS = _quaternion_products()


def matrices(quats: np.ndarray) -> np.ndarray:
  """Converts (states, 4 * k) quaternions to (states, 9 * k) matrices."""
  q = quats.reshape(-1, 4).astype(float)
  outer = (q[:, :, None] * q[:, None, :]).reshape(-1, 16)
  return (outer @ _PRODUCTS).reshape(len(quats), -1)


def quaternions(mats: np.ndarray) -> np.ndarray:
  """Converts (states, 9 * k) matrices to (states, 4 * k) quaternions."""
  # for a rotation this is 4 * outer(q, q); its largest row is the safest
  outer = (mats.reshape(-1, 9) @ _PRODUCTS.T).reshape(-1, 4, 4) + np.eye(4)
  best = np.einsum('kii->ki', outer).argmax(axis=1)
  q = outer[np.arange(len(outer)), best]
  return (q / np.linalg.norm(q, axis=1, keepdims=True)).reshape(len(mats), -1)


def dense(
  values: np.ndarray,
  rownnz: np.ndarray,
  rowadr: np.ndarray,
  colind: np.ndarray,
  columns: int,
) -> np.ndarray:
  """Expands a sparse matrix a state; states may share one pattern."""
  states, rows = len(values), rownnz.shape[-1]
  result = np.zeros((states, rows * columns), values.dtype)
  if rownnz.ndim == 1:
    row, at = batch.expand(rowadr, rownnz)
    result[:, row * columns + colind.ravel()[at]] = values[:, at]
  else:
    line, at = batch.expand(rowadr.ravel(), rownnz.ravel())
    state, row = np.divmod(line, rows)
    result[state, row * columns + colind[state, at]] = values[state, at]
  return result


def mass_entries(mjm: mujoco.MjModel) -> tuple[np.ndarray, np.ndarray]:
  """Returns the row and column of each entry of mjData.M."""
  return np.repeat(np.arange(mjm.nv), mjm.M_rownnz), mjm.M_colind


def mass_times(
  mjm: mujoco.MjModel, mass: np.ndarray, vector: np.ndarray
) -> np.ndarray:
  """Returns M @ vector for each state, with M in the layout of mjData.M."""
  row, column = mass_entries(mjm)
  lower = np.add.reduceat(mass * vector[:, column], mjm.M_rowadr, axis=1)
  order = np.argsort(column, kind='stable')
  mirrored = mass[:, order] * (row != column)[order] * vector[:, row[order]]
  starts = np.searchsorted(column[order], np.arange(mjm.nv))
  return lower + np.add.reduceat(mirrored, starts, axis=1)


def convert_mass(
  mass: np.ndarray, source: mujoco.MjModel, target: mujoco.MjModel
) -> np.ndarray:
  """Moves M between variants: a body that is simple in one stores less."""
  if np.array_equal(source.M_rownnz, target.M_rownnz):
    return mass
  have, want = (
    np.ravel_multi_index(mass_entries(mjm), (mjm.nv, mjm.nv))
    for mjm in (source, target)
  )
  at = np.searchsorted(have, want)
  return np.where(have[at] == want, mass[:, at], 0)
