"""Compares what a deployed network reads with what it would in training."""

from collections.abc import Iterator, Mapping
import dataclasses
from typing import NamedTuple

import mujoco
import numpy as np

from mujoco_parity.commands.diff import geometry
from mujoco_parity.commands.diff import matching
from mujoco_parity.commands.diff import mismatches
from mujoco_parity.commands.diff import recording as recording_lib
from mujoco_parity.commands.diff import relations
from mujoco_parity.commands.diff import replay
from mujoco_parity.commands.diff.mismatches import Mismatch
from mujoco_parity.commands.diff.relations import Fit
from mujoco_parity.core import names

_MOST_FRAMES = 4  # bodies whose frames a vector is tried in
_LONGEST_VECTOR = 6


class Compared(NamedTuple):
  """The observations of a recording.

  Attributes:
    mismatches: how they differ.
    inputs: the entries that do not follow from the robot: commands and clocks.
    loose: those that also hold something which training draws for an episode,
      such as a goal, so that only a large fault would show.
    idle: those that never moved, and so could be anything.
    calls: in how many the task could say what it would have read.
  """

  mismatches: list[Mismatch]
  inputs: np.ndarray
  loose: np.ndarray
  idle: np.ndarray
  calls: int


def compare(
  terms: Mapping[str, slice],
  mjm: mujoco.MjModel,
  recording: recording_lib.Recording,
  replayed: replay.Replayed,
  habits: replay.Habits,
) -> Compared:
  seen = replayed.observations
  size = seen.shape[-1]
  worlds = np.moveaxis(seen, 0, 1).reshape(
    len(replay.KINDS), replay.TWINS, -1, size
  )
  deployed = np.nan_to_num(recording.observations, nan=np.inf, posinf=np.inf)
  endless = habits.endless
  # An entry that adds up all that came before starts from another sum.
  worlds = np.where(endless, np.diff(worlds, axis=2, prepend=np.nan), worlds)
  deployed = np.where(
    endless, np.diff(deployed, axis=0, prepend=np.nan), deployed
  )
  # if the program acts at every step, one step old is a step late
  if recording.substeps() < 2:
    worlds = worlds[: replay.STALE]
  expected = relations.Expected.of(worlds)

  follows = _follows_the_robot(replayed, habits)
  moves = relations.deviation(np.moveaxis(seen, 1, 0).reshape(-1, size)) > 1e-6
  judged, leeway = follows.copy(), np.zeros(size)
  gaps = relations.rms(expected.versions[0] - expected.versions[-1])
  for span in terms.values():
    if len(terms) > 1 and follows[span].any():
      judged[span] |= ~moves[span]
    # a rotation spreads what is old in one entry of a vector over the others
    is_vector = span.stop - span.start <= _LONGEST_VECTOR
    leeway[span] = gaps[span].max() if is_vector else gaps[span]
  # in a log, the state of a step before is only our estimate
  leeway *= 2 if recording.is_sampled else 1
  expected = dataclasses.replace(expected, leeway=leeway)

  vectors = [range(each.start, each.stop) for each in terms.values()]
  turns = list(_turns(mjm, recording, replayed))
  fitter = relations.Fitter(deployed, expected, judged, vectors, turns)
  found = _Naming(terms, fitter.fits(), fitter.nearest(), deployed, habits)
  drawn = np.maximum(expected.noise * ~expected.is_white, expected.slack / 5)
  loose = judged & (
    drawn > 0.2 * relations.deviation(expected.versions[0]) + 1e-4
  )
  return Compared(
    list(found.mismatches(judged)),
    np.flatnonzero(~judged),
    np.flatnonzero(loose),
    np.flatnonzero(judged & ~moves),
    int(np.isfinite(seen[:, 0]).all(axis=1).sum()),
  )


def _follows_the_robot(
  replayed: replay.Replayed, habits: replay.Habits
) -> np.ndarray:
  """Returns which entries depend on the states or on the actions.

  At one age of an episode, a world draws the same commands whatever its states.
  """
  follows = habits.lags >= 0
  for age in np.unique(replayed.ages[replayed.ages >= 0]):
    alike = replayed.observations[replayed.ages == age]
    alike = np.concatenate([alike, habits.idle[age : age + 1]])
    spread = np.fmax.reduce(alike) - np.fmin.reduce(alike)
    follows |= (spread > 1e-6).any(axis=0)
  return follows


def _turns(
  mjm: mujoco.MjModel,
  recording: recording_lib.Recording,
  replayed: replay.Replayed,
) -> Iterator[relations.Turn]:
  """Yields the usual mistakes of frame, for a robot's base and its sensors."""
  floating = [
    mjm.jnt_bodyid[j] for j in range(mjm.njnt) if matching.is_free(mjm, j)
  ]
  sensed = mjm.sensor_objid[mjm.sensor_objtype == int(mujoco.mjtObj.mjOBJ_SITE)]
  frames = [('body', each) for each in floating or mjm.jnt_bodyid[:1]]
  frames += [('site', each) for each in sensed]
  frames = list(dict.fromkeys(frames))[:_MOST_FRAMES]
  shape = len(frames), len(replay.KINDS), len(recording)
  matrices, spins = np.zeros((*shape, 3, 3)), np.zeros((*shape, 3))
  mjd = mujoco.MjData(mjm)
  for old in (0, 1):
    kinds = slice(1, None) if old else slice(1)
    for call, row in enumerate(np.maximum(recording.calls - old, 0)):
      mjd.qpos, mjd.qvel = (replayed.rows[n][row] for n in ('qpos', 'qvel'))
      for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_comVel):
        stage(mjm, mjd)
      for number, (kind, index) in enumerate(frames):
        is_body = kind == 'body'
        matrix = (mjd.xmat if is_body else mjd.site_xmat)[index]
        body = index if is_body else mjm.site_bodyid[index]
        matrices[number, kinds, call] = matrix.reshape(3, 3)
        spins[number, kinds, call] = mjd.cvel[body, :3]
  for (kind, index), turn, spin in zip(frames, matrices, spins, strict=True):
    turn = np.nan_to_num(turn)
    own = f'the frame of {kind} {names.name(mjm, kind, index)}'
    back, same = turn.swapaxes(-1, -2), np.broadcast_to(np.eye(3), turn.shape)
    # the velocity, in the world's frame, of a point that is off by a vector
    swept = np.cross(np.nan_to_num(spin)[..., None, :], back).swapaxes(-1, -2)
    quats = np.array([geometry.quaternion(m) for m in turn.reshape(-1, 3, 3)])

    def of(quats: np.ndarray, like: np.ndarray = turn) -> np.ndarray:
      return geometry.matrices(quats).reshape(like.shape)

    yaw = np.arctan2(turn[..., 1, 0], turn[..., 0, 0]).reshape(-1, 1) / 2
    heading = of(np.hstack([np.cos(yaw), 0 * yaw, 0 * yaw, np.sin(yaw)]))
    misread = 'it is rotated by a quaternion that is read as xyzw for wxyz'
    candidates = [
      (f"it is in the world's frame, and training's is in {own}", turn, swept),
      (f"it is in {own}, and training's is in the world's", back, back @ swept),
      ('', same, back @ swept),
      (f'it is rotated out of {own}, not into it', turn @ turn, swept),
      (
        f"it is turned by the heading alone, and training's is in {own}",
        heading.swapaxes(-1, -2) @ turn,
        heading.swapaxes(-1, -2) @ swept,
      ),
      *(
        (misread, of(np.roll(quats, by, 1)).swapaxes(-1, -2) @ turn, swept)
        for by in (1, -1)
      ),
    ]  # fmt: skip
    yield from (relations.Turn(*each) for each in candidates)


@dataclasses.dataclass(frozen=True)
class _Naming:
  """Gathers the fits of single entries into findings."""

  terms: Mapping[str, slice]
  fits: Mapping[int, Fit]
  trained: np.ndarray
  deployed: np.ndarray
  habits: replay.Habits

  def _term(self, entry: int) -> str:
    return next(name for name, at in self.terms.items() if entry < at.stop)

  def _label(self, entry: int) -> str:
    term = self._term(entry)
    return f'{term}[{entry - self.terms[term].start}]'

  def _made(
    self, stage: str, name: str, relation: str | None, fits: Mapping[int, Fit]
  ) -> Mismatch:
    series = [
      mismatches.Series(
        f'{j}: {self._label(j)}', self.trained[:, j], self.deployed[:, j]
      )
      for j in fits
    ]
    text = mismatches.described(relation, fits, self._label)
    if name == 'history':
      text = f'its steps are in another order: {text}'
    # entries that trade places are put back together
    moved = {
      j: fit
      for j, fit in self.fits.items()
      if relations.PERMUTED in fit.relations
    }
    lines = mismatches.undoing('obs', moved if moved.keys() & fits else fits)
    entries = list(fits)
    return Mismatch(
      stage,
      name,
      name,
      text,
      relation,
      entries,
      series,
      list(lines),
      None,
      entries,
    )

  def mismatches(self, judged: np.ndarray) -> Iterator[Mismatch]:
    lags = self.habits.lags
    for relation, fits in mismatches.by_relation(self.fits).items():
      terms = {self._term(j) for j in fits}
      if relation == relations.DELAY and len(terms) > 1:
        # if most of what is read is late, the cause is not in any one term
        if 2 * len(fits) > judged.sum():
          yield self._made(mismatches.TIMING, 'observation', relation, fits)
          continue
      if relation == relations.PERMUTED:
        ages = [
          (lags[j], lags[f.source])
          for j, f in fits.items()
          if f.source is not None
        ]
        reordered = sum(a != b and min(a, b) >= 0 for a, b in ages)
        if (
          self.habits.memory
          and 2 * reordered > len(fits)
          and self._repeats(fits)
        ):
          yield self._made(mismatches.TIMING, 'history', relation, fits)
          continue
      for term in filter(terms.__contains__, self.terms):
        own = {j: fit for j, fit in fits.items() if self._term(j) == term}
        yield self._made(mismatches.OBSERVATION, term, relation, own)

  def _repeats(self, fits: Mapping[int, Fit]) -> bool:
    """Whether most of some entries are, in training, others at another age."""
    x, lags = self.trained[:, list(fits)], self.habits.lags[list(fits)]
    repeated = np.zeros(len(fits), bool)
    for lag in np.unique(lags - lags.min())[1:]:
      older = relations.lagged(x, lag)
      for column in range(len(fits)):
        gaps = relations.rms(x - older[:, [column]])
        repeated |= gaps < 0.3 * relations.deviation(x)
    return bool(4 * repeated.sum() > len(fits))
