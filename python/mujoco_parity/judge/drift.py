"""Compares a rollout's drift from MuJoCo's with the drift of the shadows."""

import numpy as np

from mujoco_parity.core import ledger
from mujoco_parity.core.record import Trajectory
from mujoco_parity.judge import sleep
from mujoco_parity.judge.tolerance import allowances
from mujoco_parity.judge.tolerance import rollouts

THRESHOLD = 1e-3  # in qpos: a millimetre or a milliradian

_OUTRUNS = 10  # a drift of this many times the shadows' is suspect


class Drift:
  """The backend's open-loop rollout beside the reference's.

  Attributes:
    suspect_step: the first step in which the backend drifts far more than the
      first shadow. A wrong suspicion costs only time, since levels 1 and 2 then
      clear it.
  """

  def __init__(
    self,
    reference: Trajectory,
    theirs: Trajectory,
    shadow: Trajectory,
  ) -> None:
    self._reference, self._theirs = reference, theirs
    # what follows an overflow says nothing about the physics
    self._sound = np.cumsum(theirs.overflow) == 0
    self._sleeps = all(
      'tree_asleep' in run.after for run in (reference, theirs)
    )
    self._runs = [reference, shadow]
    suspect = np.zeros(len(reference), bool)
    for name in ('qpos', 'qvel'):
      floor = allowances.EPSILON * np.abs(reference[name]).max(axis=1)
      band = np.maximum(self.distance(shadow, name), floor)
      band = np.maximum.accumulate(band)
      suspect |= self.distance(theirs, name) > _OUTRUNS * band
    suspect &= self._sound
    self.suspect_step = int(suspect.argmax()) if suspect.any() else None

  def add(self, shadow: Trajectory) -> None:
    self._runs.append(shadow)

  def distance(self, run: Trajectory, name: str = 'qpos') -> np.ndarray:
    return rollouts.distance(run[name], self._reference[name])

  def horizon(self, run: Trajectory) -> int:
    """Returns the number of steps within the threshold."""
    return int(np.append(self.distance(run) > THRESHOLD, True).argmax())

  def jump(self) -> int:
    """Returns the step in which the backend's error in qvel grows fastest."""
    away = self.distance(self._theirs, 'qvel')[: self.horizon(self._theirs) + 1]
    away = np.nan_to_num(away, posinf=0) + allowances.EPSILON
    return int((away / np.maximum.accumulate([away[0], *away[:-1]])).argmax())

  def is_explained(self) -> bool:
    """Whether the shadows so far leave nothing to report."""
    return not any(len(each.excess) for each in self.accounts().values())

  def accounts(self) -> dict[str, ledger.Account]:
    found = {'rollout.distance': self._parting()}
    if self._sleeps:
      found['rollout.tree_asleep'] = self._sleep()
    return found

  def _parting(self) -> ledger.Account:
    """Fails the steps that drift past the threshold, and far past the shadows.

    Once a shadow itself passes the threshold, any finite drift is allowed.
    """
    shadows = max(self.distance(run).max() for run in self._runs)
    tolerance = max(THRESHOLD, _OUTRUNS * shadows)
    tolerance = np.inf if shadows > THRESHOLD else tolerance
    ours, theirs = self._reference['qpos'], self._theirs['qpos']
    distance = self.distance(self._theirs)
    with np.errstate(invalid='ignore'):
      error = np.where(distance < np.inf, distance / tolerance, np.inf)
    error[~self._sound] = np.nan
    step = np.flatnonzero(error > 1)
    element = np.nan_to_num(np.abs(ours - theirs)[step], nan=np.inf).argmax(1)
    return self._account(error, step, element, ours, theirs, tolerance)

  def _sleep(self) -> ledger.Account:
    """Fails a tree whose sleep is unlike MuJoCo's and every shadow's.

    It may fall asleep or wake a few steps earlier or later than they do.
    """
    theirs = self._theirs['tree_asleep'] >= 0
    seen = np.zeros(theirs.shape, bool)
    for run in self._runs:
      edges = (sleep.SLOW_STEPS, sleep.SLOW_STEPS), (0, 0)
      padded = np.pad(run['tree_asleep'] >= 0, edges, 'edge')
      near = np.lib.stride_tricks.sliding_window_view(
        padded, 2 * sleep.SLOW_STEPS + 1, axis=0
      )
      seen |= (near == theirs[..., None]).any(axis=2)
    # once the shadows have parted, any order of falling asleep can be right
    parted = min(self.horizon(run) for run in self._runs)
    error = np.where(seen.all(axis=1), 0.0, 2.0)
    error[parted:] = error[~self._sound] = np.nan
    step, tree = np.nonzero(~seen & (error > 1)[:, None])
    ours = self._reference['tree_asleep'] >= 0
    return self._account(error, step, tree, ours, theirs, 0.5)

  def _account(
    self,
    error: np.ndarray,
    step: np.ndarray,
    element: np.ndarray,
    ours: np.ndarray,
    theirs: np.ndarray,
    tolerance: float,
  ) -> ledger.Account:
    code = allowances.CHAOS.code
    excess = ledger.excesses(
      state=step,
      element=element,
      reference=ours[step, element],
      value=theirs[step, element],
      error=error[step],
      tolerance=tolerance,
      allowance=code,
    )
    return ledger.Account(error, np.full(len(error), code, np.int8), excess)
