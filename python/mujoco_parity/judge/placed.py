"""Runs MuJoCo with its contacts where the backend has put them.

Where a stage is judged whole, MuJoCo finds its own contacts. The collision
stage lets the backend's contacts differ from MuJoCo's, since a convex search
may stop anywhere within its tolerance. A difference that follows from that
alone is no fault of a later stage.
"""

import copy
import functools
import threading

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core.states import States

# all of a forward pass that depends on the contacts
_AFTER_COLLISION = (
  mujoco.mj_makeConstraint,
  mujoco.mj_island,
  mujoco.mj_projectConstraint,
  mujoco.mj_transmission,
)


class Placed:
  """Runs the states of one record. Threads may share it."""

  def __init__(
    self,
    mjm: mujoco.MjModel,
    states: States,
    contacts: np.ndarray | None,
    names: list[str],
  ) -> None:
    """Takes the backend's contacts, and the names of the arrays to read."""
    self._shared, self._states = mjm, states
    self._contacts, self._names = contacts, names
    self._lock = threading.Lock()

  @functools.cached_property
  def _mjm(self) -> mujoco.MjModel:
    """The model, or one copy that takes on each world in turn."""
    return copy.copy(self._shared) if self._states.worlds else self._shared

  def __call__(self, row: int) -> batch.Batch:
    """Returns the arrays of one state; `step.NAME` is read after a step."""
    with self._lock, np.errstate(all='ignore'):
      return self._run(self._mjm, row)

  def _run(self, mjm: mujoco.MjModel, row: int) -> batch.Batch:
    assert self._contacts is not None
    if self._states.worlds:
      self._states.worlds.apply(mjm, row)
    mjd = self._states.to_data(mjm, row)
    mujoco.mj_fwdPosition(mjm, mjd)
    _move_contacts(mjm, mjd, self._contacts[row].astype(float))
    for function in _AFTER_COLLISION:
      function(mjm, mjd)
    mujoco.mj_sensorPos(mjm, mjd)
    mujoco.mj_forwardSkip(mjm, mjd, mujoco.mjtStage.mjSTAGE_POS, 0)
    found = _read(mjd, [name for name in self._names if '.' not in name])
    if mjm.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4:
      mujoco.mj_RungeKutta(mjm, mjd, 4)
    else:
      mujoco.mj_step2(mjm, mjd)
    return found | _read(mjd, [name for name in self._names if '.' in name])


def _read(mjd: mujoco.MjData, names: list[str]) -> batch.Batch:
  return {
    name: np.array(getattr(mjd, name.removeprefix('step.'))) for name in names
  }


def _move_contacts(
  mjm: mujoco.MjModel, mjd: mujoco.MjData, theirs: np.ndarray
) -> None:
  """Moves each MuJoCo contact to the backend's nearest in the same pair."""
  ours, columns = mjd.contact, batch.CONTACT
  their_pairs = np.sort(theirs[:, columns['geom']])
  for at, pair in enumerate(batch.colliders(mjm, ours.geom, ours.flex)):
    if not len(alike := theirs[(their_pairs == np.sort(pair)).all(axis=1)]):
      continue
    apart = np.linalg.norm(alike[:, columns['pos']] - ours.pos[at], axis=1)
    nearest = alike[apart.argmin()]
    frame = nearest[columns['frame']].reshape(3, 3)
    if nearest[0] != pair[0]:  # the normal points from the first geom
      frame = frame * [[-1], [1], [-1]]
    ours.dist[at] = nearest[batch.DIST]
    ours.pos[at] = nearest[columns['pos']]
    ours.frame[at] = frame.ravel()
