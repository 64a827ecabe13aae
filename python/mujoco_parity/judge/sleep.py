"""Judges a rollout's sleep by the states that the rollout itself went through.

MuJoCo takes one step from each of those states in turn, and keeps its own count
of slow steps. So the test holds however far the rollouts have parted, and
whatever difference has been accepted.
"""

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import ledger
from mujoco_parity.core.record import Trajectory
from mujoco_parity.core.states import States
from mujoco_parity.judge.tolerance import allowances

# a tree falls asleep after this many slow steps
SLOW_STEPS = 10
# the steps by which two engines' counts may differ, since one may count at the
# start of a step and the other at its end
_APART = 2
_SPEED_ROUNDING = 1.001


def _within(flags: np.ndarray, back: int, ahead: int, pad: bool) -> np.ndarray:
  """Returns whether any flag is set from `back` steps before to `ahead` after.

  Flags past either end have the value `pad`.
  """
  padded = np.pad(flags, ((back, ahead), (0, 0)), constant_values=pad)
  windows = np.lib.stride_tricks.sliding_window_view(
    padded, back + ahead + 1, axis=0
  )
  return np.asarray(windows.any(axis=2))


def _before(values: np.ndarray, steps: int = 1) -> np.ndarray:
  return np.pad(values, ((steps, 0), (0, 0)))[: len(values)]


class Sleep:
  """The sleep of a backend's trees. Arrays are (steps, trees).

  Attributes:
    falls: where a tree falls asleep.
  """

  def __init__(
    self,
    mjm: mujoco.MjModel,
    visited: States,
    theirs: Trajectory,
    led: Trajectory | None,
  ) -> None:
    """`led` holds MuJoCo's steps from `visited`, or None if sleep is off."""
    self._mjm, self._visited = mjm, visited
    self._theirs, self._led = theirs, led
    self._ours = np.zeros((len(theirs), mjm.ntree), bool)
    if led is not None:
      self._ours = led['tree_asleep'] >= 0
    if 'tree_asleep' in theirs.after:
      self._asleep = theirs['tree_asleep'] >= 0
    else:
      self._asleep = self._speed(theirs['qvel']) == 0
    self._unfounded = self._asleep & ~self._may_sleep()
    self._resting = self._asleep & ~self._unfounded & (led is not None)
    self.falls = self._resting & ~_before(self._asleep)

  def _speed(self, qvel: np.ndarray) -> np.ndarray:
    """Returns what MuJoCo compares with opt.sleep_tolerance."""
    speeds = np.abs(qvel) * self._mjm.dof_length
    return np.maximum.reduceat(speeds, self._mjm.tree_dofadr, axis=1)

  def _may_sleep(self) -> np.ndarray:
    most = _SPEED_ROUNDING * self._mjm.opt.sleep_tolerance
    fast = ~(self._speed(self._visited['qvel']) <= most)
    slow = ~_within(fast, SLOW_STEPS - _APART - 1, 0, pad=True)
    # once a tree rests, MuJoCo puts it to sleep too, unless something keeps it
    # awake
    follows = _within(self._ours, 0, SLOW_STEPS + _APART, self._led is not None)
    return self._ours | ((slow | _before(self._asleep)) & follows)

  def _must_sleep(self) -> np.ndarray:
    """Returns where a tree has slept a while in MuJoCo, but only there."""
    earlier = _before(self._ours, SLOW_STEPS - _APART)
    again = self._ours & _within(earlier, 2 * _APART, 0, pad=False)
    return again & ~_within(self._asleep, SLOW_STEPS + _APART, 0, pad=False)

  def accounts(self) -> dict[str, ledger.Account]:
    """Returns the account of tree_asleep, if the backend reports that."""
    if (flags := self._theirs.after.get('tree_asleep')) is None:
      return {}
    errors = 2.0 * (self._unfounded | self._must_sleep())
    errors[np.isnan(flags)] = np.inf
    step, tree = np.nonzero(errors)
    code = allowances.CHAOS.code
    excess = ledger.excesses(
      state=step,
      element=tree,
      reference=~self._asleep[step, tree],
      value=np.where(np.isnan(flags), np.nan, self._asleep)[step, tree],
      error=errors[step, tree],
      tolerance=0.5,
      allowance=code,
    )
    source = np.full(len(errors), code, np.int8)
    account = ledger.Account(errors.max(axis=1), source, excess)
    return {'rollout.tree_asleep': account}

  def stilled(self) -> States:
    """Returns the states, with zero qvel for each tree as it falls asleep."""
    falling = self.falls[:, self._mjm.dof_treeid]
    qvel = np.where(falling, 0, self._visited['qvel'])
    return self._visited.replace({'qvel': qvel})

  def outcomes(self) -> list[batch.Batch]:
    """Returns the other valid results of a step while a tree sleeps, else NaN.

    Fresh data has every tree awake, so a step on it cannot give these results.
    """
    if self._led is None:
      return []
    mjm, resting = self._mjm, self._resting
    sizes = np.diff(mjm.jnt_qposadr, append=mjm.nq)
    coordinates = np.repeat(mjm.dof_treeid[mjm.jnt_dofadr], sizes)
    at_rest = {
      'qvel': np.where(resting[:, mjm.dof_treeid], 0, np.nan),
      'qpos': np.where(resting[:, coordinates], self._visited['qpos'], np.nan),
    }
    some = resting.any(axis=1, keepdims=True)
    if 'sensordata' in self._theirs.after and mjm.nsensordata:
      # a sensor that sleeps keeps its reading, as it does in MuJoCo
      ours, theirs = self._led['sensordata'], self._theirs['sensordata']
      # the rollout may end before MuJoCo has put that tree to sleep too
      pending = (resting & ~(self._ours & _before(self._ours)))[-1].any()
      kept = _within(ours == _before(ours), 0, SLOW_STEPS + _APART, pending)
      at_rest['sensordata'] = np.where(kept & some, _before(theirs), np.nan)
    some = some | _before(some)
    led = {k: np.where(some, v, np.nan) for k, v in self._led.after.items()}
    return [at_rest, led]
