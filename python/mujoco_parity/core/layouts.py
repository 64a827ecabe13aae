"""Conversions between the ways engines store rotations and sparse matrices."""

import mujoco
import numpy as np

from mujoco_parity.core import batch


def matrices(quats: np.ndarray) -> np.ndarray:
  """Converts (states, 4 * k) quaternions to (states, 9 * k) matrices."""
  # not written as a matrix product: BLAS's threads would spin on the cores that
  # we need
  w, x, y, z = np.ascontiguousarray(quats.reshape(-1, 4).T, float)
  ww, xx, yy, zz = w * w, x * x, y * y, z * z
  entries = [
    ww + xx - yy - zz, 2 * (x * y - w * z), 2 * (x * z + w * y),
    2 * (x * y + w * z), ww - xx + yy - zz, 2 * (y * z - w * x),
    2 * (x * z - w * y), 2 * (y * z + w * x), ww - xx - yy + zz,
  ]  # fmt: skip
  return np.stack(entries, axis=1).reshape(len(quats), -1)


def quaternions(mats: np.ndarray) -> np.ndarray:
  """Converts (states, 9 * k) matrices to (states, 4 * k) quaternions."""
  xx, xy, xz, yx, yy, yz, zx, zy, zz = mats.reshape(-1, 9).T.astype(float)
  # for a rotation this is 4 * outer(q, q); its largest row gives q most
  # accurately
  outer = np.array([
    [1 + xx + yy + zz, zy - yz, xz - zx, yx - xy],
    [zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx],
    [xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy],
    [yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz],
  ])  # fmt: skip
  best = np.einsum('iik->ki', outer).argmax(axis=1)
  q = outer[best, :, np.arange(len(best))]
  return (q / np.linalg.norm(q, axis=1, keepdims=True)).reshape(len(mats), -1)


def product(one: np.ndarray, other: np.ndarray) -> np.ndarray:
  """Multiplies quaternions, which lie along the last axis."""
  (a, b, c, d), (w, x, y, z) = (np.moveaxis(q, -1, 0) for q in (one, other))
  parts = [
    a * w - b * x - c * y - d * z,
    a * x + b * w + c * z - d * y,
    a * y - b * z + c * w + d * x,
    a * z + b * y - c * x + d * w,
  ]
  return np.stack(parts, axis=-1)


def dense(
  values: np.ndarray,
  rownnz: np.ndarray,
  rowadr: np.ndarray,
  colind: np.ndarray,
  columns: int,
) -> np.ndarray:
  """Makes each state's sparse matrix dense. States may share one pattern."""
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


def mass_solve(
  mjm: mujoco.MjModel, mass: np.ndarray, forces: np.ndarray
) -> np.ndarray:
  """Returns M^-1 forces in each state, from rows of mjData.M."""
  mjd, result = mujoco.MjData(mjm), np.array(forces, float, order='C')
  for values, row in zip(mass, result[:, None], strict=True):
    mjd.M[:] = values
    mujoco.mj_factorM(mjm, mjd)
    mujoco.mj_solveM(mjm, mjd, row, row.copy())
  return result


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
  """Converts M to another model's layout; a simple body has fewer entries."""
  if np.array_equal(source.M_rownnz, target.M_rownnz):
    return mass
  have, want = (
    np.ravel_multi_index(mass_entries(mjm), (mjm.nv, mjm.nv))
    for mjm in (source, target)
  )
  at = np.searchsorted(have, want)
  return np.where(have[at] == want, mass[:, at], 0)
