"""How exactly a float32 collider can place a contact: cc/judge/collision.h."""

import mujoco
import numpy as np

from mujoco_parity.core import compiled
from mujoco_parity.core import elements
from mujoco_parity.core.record import Record
from mujoco_parity.judge.tolerance import allowances

GEOMETRY = ('dist', 'normal', 'pos', 'frame')

_POSES = frozenset({'geom_xpos', 'geom_xmat', 'flexvert_xpos'})


def iterative(mjm: mujoco.MjModel, geoms: np.ndarray) -> np.ndarray:
  """Returns which geom pairs, shaped (2, pairs), use an iterative collider."""
  pairs = elements.pair_code(mjm, geoms.T)
  found = compiled.rules.iterative(compiled.model(mjm), pairs)
  return found.reshape(np.shape(pairs))


class Pairs:
  """The tolerances of some geom pairs, each in one state.

  Attributes:
    tolerances: the Tolerance of each name in GEOMETRY.
  """

  def __init__(
    self,
    mjm: mujoco.MjModel,
    reference: Record,
    state: np.ndarray,
    pair: np.ndarray,
    dist: np.ndarray,
    turn: float = 0,
  ) -> None:
    """Takes each pair's state, code, and deepest distance in the reference.

    `turn` is the error of the normals, if it is to excuse the other fields.
    """
    poses = reference.arrays.keys() & _POSES
    arrays = {name: reference.arrays[name][state] for name in poses}
    arrays['pair'] = np.column_stack(np.broadcast_arrays(pair, dist, turn))
    edits = compiled.edits(reference.states.take(state))
    found = compiled.rules.placements(compiled.model(mjm), edits, arrays)
    self.tolerances = {
      name: allowances.Tolerance.of(found[column :: len(GEOMETRY)])
      for column, name in enumerate(GEOMETRY)
    }
