"""Both engines' poses and contacts, in the states that the page replays."""

from collections.abc import Callable, Iterable
import dataclasses
from typing import NamedTuple, Self

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.core import batch
from mujoco_parity.core import layouts
from mujoco_parity.core import results
from mujoco_parity.core import threads
from mujoco_parity.core.record import Record
from mujoco_parity.core.states import States
from mujoco_parity.reference import evaluator
from mujoco_parity.reference import pipeline
from mujoco_parity.report.html import visible

ROLLOUT, STATES, SUSPECTS = 'rollout', 'states', 'suspects'
MOST_CONTACTS = 100  # drawn for one engine in one frame

_MOST_FRAMES = 1000
_MOST_BESIDE_ROLLOUT = 250  # frames of judged states; most are in the rollout
_MOST_POSES = 200_000  # frames times geoms
_CHUNK = 128
_LOST = 1e6  # an engine may hang on a state beyond this, so gets none
_SHAPES = {'geom_size', 'geom_dataid', 'hfield_size', 'hfield_data'}
_POSES = ('geom_xpos', 'geom_xmat')

Evaluate = Callable[[States, bool], Record]


class Side(NamedTuple):
  """One engine's results, a row a frame; NaN where it has none."""

  pos: np.ndarray  # (frames, geoms, 3)
  mat: np.ndarray  # (frames, geoms, 3, 3)
  contacts: np.ndarray  # (frames, most, 9): two geoms, dist, pos, normal
  ncon: np.ndarray  # -1 if the engine does not report contacts


@dataclasses.dataclass(frozen=True, eq=False)
class Clip:
  """Frames that one scrubber runs through."""

  kind: str
  index: np.ndarray  # each frame's step or state, ascending
  total: int  # how many there were to choose from
  sides: tuple[Side, Side]  # the reference, and the backend
  pinned: frozenset[int]  # of `index`: where findings are
  worlds: np.ndarray | None = None  # each frame's, in a batch of the user's

  def thinned(self, most: int) -> Self:
    rows = np.union1d(
      _spaced(len(self.index), most),
      np.flatnonzero(np.isin(self.index, list(self.pinned))),
    )
    one, other = (Side(*(a[rows] for a in side)) for side in self.sides)
    worlds = None if self.worlds is None else self.worlds[rows]
    return dataclasses.replace(
      self, index=self.index[rows], sides=(one, other), worlds=worlds
    )


@dataclasses.dataclass(frozen=True, eq=False)
class Replay:
  """What `Detail.replay` holds."""

  geoms: np.ndarray  # the ids of those that have poses
  clips: tuple[Clip, ...]
  own_poses: bool  # whether the backend's are its own, not MuJoCo's of its qpos
  mjm: mujoco.MjModel  # whose shapes are drawn
  world: int | None  # which has those, if other worlds of the batch do not


def place(result: results.Result, finding: results.Finding) -> str:
  """Returns the kind of clip in which a finding's `state` is a frame."""
  if finding.level < 3 and not _two_runs(result):
    return STATES
  # a rollout's finding is about one state, which only the backend visited
  apart = finding._samples is not None and not _two_runs(result)
  return SUSPECTS if apart else ROLLOUT


def attach(result: results.Result, evaluate: Evaluate) -> results.Result:
  """Returns the result with its replay, given the backend's `evaluate`."""
  if (detail := result._detail) is None:
    return result
  camera = _Camera(result, detail, evaluate)
  most = min(max(_MOST_POSES // max(len(camera.geoms), 1), 20), _MOST_FRAMES)
  found = {
    kind: {f.state: f for f in result.findings if place(result, f) == kind}
    for kind in (ROLLOUT, STATES, SUSPECTS)
  }

  def clip(kind: str, ours: States, theirs: States, most: int) -> Clip:
    total = min(len(ours), len(theirs))
    pinned = [state for state in found[kind] if 0 <= state < total]
    index = np.union1d(_spaced(total, most), pinned).astype(int)
    sides = camera.film(ours.take(index), theirs.take(index))
    worlds = _worlds(ours.take(index))
    return Clip(kind, index, total, sides, frozenset(pinned), worlds)

  clips, tracks = [], detail.tracks
  with progress.task('posing both engines for the page'):
    if 'backend' in tracks:
      clips.append(clip(ROLLOUT, tracks['reference'], tracks['backend'], most))
      most = min(most, _MOST_BESIDE_ROLLOUT)
    if not _two_runs(result):
      clips.append(clip(STATES, detail.states, detail.states, most))
    if steps := sorted(found[SUSPECTS]):
      samples = (found[SUSPECTS][step]._samples for step in steps)
      states = States.join([s.take([0]) for s in samples if s is not None])
      sides, index = camera.film(states, states), np.array(steps)
      pinned, worlds = frozenset(steps), _worlds(states)
      clips.append(Clip(SUSPECTS, index, len(steps), sides, pinned, worlds))
  drawn = _shapes(result, detail)
  replay = Replay(camera.geoms, tuple(clips), camera.own_poses, *drawn)
  detail = dataclasses.replace(detail, replay=replay)
  return dataclasses.replace(result, _detail=detail)


def _worlds(states: States) -> np.ndarray | None:
  return states.worlds.number if states.worlds else None


def _shapes(
  result: results.Result, detail: results.Detail
) -> tuple[mujoco.MjModel, int | None]:
  """Returns the model of the first finding's world, or else the rollout's."""
  choices = [finding._samples for finding in result.findings]
  choices += [detail.tracks.get('reference'), detail.states]
  states = next(each for each in choices if each is not None)
  edits = states.worlds.edits if states.worlds else {}
  shaped = [edits[name] for name in edits.keys() & _SHAPES]
  if not (states.worlds and shaped):
    return detail.mjm, None
  vary = any(len(edit.values) > 1 for edit in shaped)
  return states.model(detail.mjm), int(
    states.worlds.number[0]
  ) if vary else None


def _two_runs(result: results.Result) -> bool:
  """Whether both tracks are the backend's, as in `determinism`."""
  return result._detail is not None and result._detail.runs is not None


def _spaced(count: int, most: int) -> np.ndarray:
  return np.linspace(0, count - 1, min(count, most)).round().astype(int)


class _Camera:
  """Runs both engines, and keeps what is drawn."""

  def __init__(
    self, result: results.Result, detail: results.Detail, evaluate: Evaluate
  ) -> None:
    mjm = detail.mjm
    self._marked = _marked(mjm, result.findings)
    self.geoms = np.union1d(visible.shown(mjm), self._marked).astype(int)
    self.own_poses = True
    self._engine = evaluator.installed(mjm)
    self._evaluate = evaluate
    self._two_runs = _two_runs(result)
    # the same call as in the check, or a backend may compile another
    self._step = 'integrator' in detail.errors

  def film(self, ours: States, theirs: States) -> tuple[Side, Side]:
    first = self._backend if self._two_runs else self._reference
    return self._side(first, ours), self._side(self._backend, theirs)

  def _reference(self, states: States) -> batch.Batch:
    return pipeline.constraints(self._engine, states, *_POSES, 'contact')

  def _backend(self, states: States) -> batch.Batch:
    try:
      record = self._evaluate(states, self._step)
    except errors.InconclusiveError:
      record = Record(states, {})
    theirs = dict(record.arrays)
    if record.contacts is not None:
      theirs['contact'] = record.contacts
    if 'geom_xquat' in theirs:
      theirs = {'geom_xmat': layouts.matrices(theirs['geom_xquat'])} | theirs
    if all(name in theirs for name in _POSES):
      return theirs
    self.own_poses = False
    ours = self._reference(states)
    return theirs | {name: ours[name] for name in _POSES if name in ours}

  def _side(self, run: Callable[[States], batch.Batch], states: States) -> Side:
    frames, geoms = len(states), self.geoms
    side = Side(
      np.full((frames, len(geoms), 3), np.nan, np.float32),
      np.full((frames, len(geoms), 3, 3), np.nan, np.float32),
      np.full((frames, MOST_CONTACTS, 9), np.nan, np.float32),
      np.full(frames, -1),
    )
    moving = states.only(('qpos', 'qvel', 'act')).values()
    sound = np.flatnonzero(
      np.all([(np.abs(part) < _LOST).all(axis=1) for part in moving], axis=0)
    )
    for part in threads.slices(len(sound), _CHUNK):
      rows = sound[part]
      found = run(states.take(rows))
      if len(geoms):
        side.pos[rows] = found['geom_xpos'].reshape(len(rows), -1, 3)[:, geoms]
        mat = found['geom_xmat'].reshape(len(rows), -1, 3, 3)
        side.mat[rows] = mat[:, geoms]
      if 'contact' in found:
        chosen = self._contacts(found['contact'])
        side.contacts[rows, : chosen.shape[1]] = chosen
        side.ncon[rows] = batch.counts(found['contact'])
    return side._replace(contacts=side.contacts[:, : max(side.ncon.max(), 0)])

  def _contacts(self, table: np.ndarray) -> np.ndarray:
    """Keeps the contacts of the findings' geoms first, and then the deepest."""
    columns = np.arange(table.shape[2])
    geom, pos, frame = (
      columns[batch.CONTACT[name]] for name in ('geom', 'pos', 'frame')
    )
    marked = np.isin(table[:, :, geom], self._marked).sum(axis=2)
    padding = np.isnan(table[:, :, 0])
    order = np.lexsort((table[:, :, batch.DIST], -marked, padding))
    table = table[:, :, [*geom, batch.DIST, *pos, *frame[:3]]]
    return np.take_along_axis(table, order[:, :MOST_CONTACTS, None], axis=1)


def _marked(
  mjm: mujoco.MjModel, findings: Iterable[results.Finding]
) -> list[int]:
  return sorted({g for f in findings for g in visible.of(mjm, f._locus)})
