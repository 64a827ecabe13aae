"""Judges each pose from the backend's own pose of the body that carries it.

MuJoCo computes all poses in one call, which cannot be given the backend's pose
of a parent. Without this, a body that is off would hide every fault below
it, and rounding would add up along a chain.
"""

from collections.abc import Mapping

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import layouts
from mujoco_parity.core import names
from mujoco_parity.judge import dense

_POINTS = ('xpos', 'xipos', 'xanchor', 'geom_xpos', 'site_xpos')
_DIRECTIONS = ('xquat', 'xaxis', 'geom_xmat', 'site_xmat')


def carry(
  mjm: mujoco.MjModel,
  compared: Mapping[str, dense.Dense],
  ours: batch.Batch,
  theirs: batch.Batch,
) -> None:
  """Recomputes each failing pose from the backend's pose of its parent."""
  for name in compared.keys() & {*_POINTS, *_DIRECTIONS}:
    if len(rows := np.flatnonzero(compared[name].failing())):
      carriers = names.bodies(mjm, compared[name].field.kind)
      if name in ('xpos', 'xquat'):
        carriers = mjm.body_parentid
      before, after = (
        _poses(mjm, arrays, rows)[:, carriers]
        for arrays in (ours, {**ours, **theirs})
      )
      own = ours[name][rows].reshape(*before.shape[:2], -1)
      moved = _carried(name, own, before, after)
      compared[name].prefer(rows, moved.reshape(len(rows), -1))


def _poses(
  mjm: mujoco.MjModel, arrays: batch.Batch, rows: np.ndarray
) -> np.ndarray:
  """Returns (states, bodies, 7): a position, then a quaternion."""
  shape = len(rows), mjm.nbody, -1
  return np.dstack([arrays[n][rows].reshape(shape) for n in ('xpos', 'xquat')])


def _carried(
  name: str, own: np.ndarray, before: np.ndarray, after: np.ndarray
) -> np.ndarray:
  """Returns where poses go when their carriers go from `before` to `after`."""
  turn = layouts.product(
    _unit(after[..., 3:]), before[..., 3:] * (1, -1, -1, -1)
  )
  if name in _POINTS:
    return _turned(turn, own - before[..., :3]) + after[..., :3]
  if name == 'xquat':
    return layouts.product(turn * np.sign(turn[..., :1]), own)
  return _turned(turn, own)


def _unit(quats: np.ndarray) -> np.ndarray:
  return quats / np.linalg.norm(quats, axis=-1, keepdims=True)


def _turned(quats: np.ndarray, values: np.ndarray) -> np.ndarray:
  """Rotates vectors or matrices, (states, elements, 3 or 9)."""
  leading = values.shape[:2]
  matrices = layouts.matrices(quats.reshape(len(quats), -1))
  turned = matrices.reshape(*leading, 3, 3) @ values.reshape(*leading, 3, -1)
  return turned.reshape(values.shape)
