"""Which contacts of a frame are drawn."""

from collections.abc import Collection

import numpy as np

from mujoco_parity.core import batch

MOST = 300  # for one engine in one frame, beside those of the findings' pairs
NONE = np.zeros((0, 12), np.float32)


def listed(table: np.ndarray) -> np.ndarray:
  """Returns a row a contact: geoms, dist, pos, normal and first tangent."""
  table = table[~np.isnan(table[:, 0])]
  parts = [table[:, batch.CONTACT[name]] for name in ('geom', 'dist', 'pos')]
  rows = np.hstack([*parts, table[:, batch.CONTACT['frame']][:, :6]])
  # an engine that names the geoms the other way round has the opposite frame
  rows[rows[:, 0] > rows[:, 1], 6:] *= -1
  rows[:, :2].sort(axis=1)
  with np.errstate(over='ignore'):
    return rows.astype(np.float32)


def drawn(
  ours: np.ndarray, theirs: np.ndarray, wanted: Collection[tuple[int, int]]
) -> tuple[np.ndarray, np.ndarray]:
  """Leaves out whole pairs, the same for both engines, if there are too many.

  To cut each engine's list by itself would show differences that are not there.

  Args:
    ours: the contacts of one engine, as `listed` gives them.
    theirs: those of the other.
    wanted: the pairs to keep in any case.

  Returns:
    What is kept of each: first the pairs whose counts differ, then the deepest.
  """
  if max(len(ours), len(theirs)) <= MOST:
    return ours, theirs
  both = np.concatenate([ours, theirs])
  pairs, pair = np.unique(both[:, :2].astype(int), axis=0, return_inverse=True)
  sides = np.split(pair.ravel(), [len(ours)])
  counts = np.array([np.bincount(s, minlength=len(pairs)) for s in sides]).T
  depth = np.full(len(pairs), np.inf)
  np.fmin.at(depth, pair.ravel(), both[:, 2])
  kept = np.array([tuple(each) in wanted for each in pairs.tolist()])
  room = np.full(2, MOST)
  for each in np.lexsort((depth, counts[:, 0] == counts[:, 1])):
    if not kept[each] and (counts[each] <= room).all():
      kept[each], room = True, room - counts[each]
  return ours[kept[sides[0]]], theirs[kept[sides[1]]]
