"""Both engines' poses and contacts, in the states that the page replays."""

from collections.abc import Callable, Iterator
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
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.io import models
from mujoco_parity.levels import comparison as comparison_lib
from mujoco_parity.report.html import contacts
from mujoco_parity.report.html import frames
from mujoco_parity.report.html import visible

_MOST_FRAMES = 1000
_MOST_BESIDE_ROLLOUT = 250  # frames of judged states; most are in the rollout
_MOST_POSES = 200_000  # frames times parts
_CHUNK = 128
_LOST = 1e6  # an engine may hang on a state beyond this, so gets none
_SHAPES = {'geom_size', 'geom_dataid', 'hfield_size', 'hfield_data'}

Evaluate = Callable[[States, bool], Record]


class Side(NamedTuple):
  """One engine's results, a row a frame; NaN where it has none."""

  pos: np.ndarray  # (frames, parts, 3)
  mat: np.ndarray  # (frames, parts, 3, 3)
  contacts: list[np.ndarray]  # those that are drawn; see contacts.listed
  ncon: np.ndarray  # of all; -1 if the engine does not report contacts

  def take(self, rows: np.ndarray) -> 'Side':
    listed = [self.contacts[row] for row in rows]
    return Side(self.pos[rows], self.mat[rows], listed, self.ncon[rows])


@dataclasses.dataclass(frozen=True, eq=False)
class Clip:
  """Frames that one scrubber runs through."""

  kind: str
  index: np.ndarray  # each frame's step or state, ascending
  total: int  # how many there were to choose from
  sides: tuple[Side, Side]  # the reference, and the backend
  worlds: np.ndarray | None = None  # each frame's, in a batch of the user's

  def only(self, index: np.ndarray) -> Self:
    """Returns the frames of some of its steps or states."""
    rows = np.searchsorted(self.index, index)
    one, other = (side.take(rows) for side in self.sides)
    worlds = None if self.worlds is None else self.worlds[rows]
    return dataclasses.replace(
      self, index=index, sides=(one, other), worlds=worlds
    )


@dataclasses.dataclass(frozen=True, eq=False)
class Replay:
  """What `Detail.replay` holds."""

  drawing: visible.Drawing
  clips: tuple[Clip, ...]
  own_poses: bool  # whether the backend's are its own, not MuJoCo's of its qpos
  mjm: mujoco.MjModel  # whose shapes are drawn
  world: int | None  # which has those, if other worlds of the batch do not

  def caveats(self) -> Iterator[str]:
    """Yields how the picture falls short of the model."""
    if not self.own_poses:
      yield "The backend gave no poses, so these are MuJoCo's for its qpos."
    if self.world is not None:
      yield (
        "Each frame has its own world's poses and contacts, but the geoms are "
        f'drawn with the sizes and meshes of world {self.world}.'
      )
    if self.mjm.nflex:
      yield 'Flexes are not drawn.'


class _Later:
  """Films a result when its page is first asked for."""

  def __init__(self, load: Callable[[], Evaluate]) -> None:
    self._load = load
    self._filmed: Replay | None = None

  def film(self, result: results.Result) -> Replay | None:
    if self._filmed is None:
      try:
        with models.quiet():
          self._filmed = of(attach(result, self._load()))
      except errors.InconclusiveError:
        return None
    return self._filmed

  def __reduce__(self) -> tuple[type[None], tuple[()]]:
    return type(None), ()  # an engine cannot go to another process


def of(result: results.Result) -> Replay | None:
  """Returns a result's replay, which this films if that was left for later."""
  found = result.detail.replay if result.detail else None
  return found.film(result) if isinstance(found, _Later) else found


def add(
  result: results.Result, comparison: comparison_lib.Comparison, now: bool
) -> results.Result:
  """Returns the result with a replay, which is filmed now or when it is shown.

  A report must not hold a device's memory or the user's simulation, so a later
  film loads the backend again.

  Args:
    result: of a check.
    comparison: that gave it.
    now: whether a page will certainly be written.
  """
  if now or result.detail is None:
    return attach(result, comparison.evaluate)
  if comparison.backend.LIVE:
    options = dataclasses.replace(comparison.setup.options, simulation=None)
    setup = dataclasses.replace(comparison.setup, options=options)
    later = _Later(lambda: comparison_lib.Comparison(setup).evaluate)
  else:
    evaluate = comparison.evaluate
    later = _Later(lambda: evaluate)
  detail = dataclasses.replace(result.detail, replay=later)
  return dataclasses.replace(result, detail=detail)


def attach(result: results.Result, evaluate: Evaluate) -> results.Result:
  """Returns the result with its replay, given the backend's `evaluate`."""
  if (detail := result.detail) is None:
    return result
  camera = _Camera(result, detail, evaluate)
  most = min(max(_MOST_POSES // max(len(camera.drawing), 1), 20), _MOST_FRAMES)

  def clip(kind: str, ours: States, theirs: States, most: int) -> Clip:
    total = min(len(ours), len(theirs))
    index = frames.choose(result, kind, np.arange(total), most)
    sides = camera.film(ours.take(index), theirs.take(index))
    return Clip(kind, index, total, sides, _worlds(ours.take(index)))

  suspects = {
    finding.state: finding.where.samples.take([0])
    for finding in result.findings
    if finding.where.samples
    and frames.place(result, finding) == frames.SUSPECTS
  }
  clips, tracks = [], detail.tracks
  with progress.task('posing both engines for the page'):
    if 'backend' in tracks:
      ours, theirs = tracks['reference'], tracks['backend']
      clips.append(clip(frames.ROLLOUT, ours, theirs, most))
      most = min(most, _MOST_BESIDE_ROLLOUT)
    if not frames.two_runs(result):
      clips.append(clip(frames.STATES, detail.states, detail.states, most))
    if steps := sorted(suspects):
      states = States.join([suspects[step] for step in steps])
      sides, index = camera.film(states, states), np.array(steps)
      worlds = _worlds(states)
      clips.append(Clip(frames.SUSPECTS, index, len(steps), sides, worlds))
  drawn = _shapes(result, detail)
  replay = Replay(camera.drawing, tuple(clips), camera.own_poses, *drawn)
  detail = dataclasses.replace(detail, replay=replay)
  return dataclasses.replace(result, detail=detail)


def is_sound(states: States) -> np.ndarray:
  """Returns which states can be given to an engine."""
  moving = states.only(('qpos', 'qvel', 'act')).values()
  return np.all([(np.abs(part) < _LOST).all(axis=1) for part in moving], axis=0)


def _worlds(states: States) -> np.ndarray | None:
  return states.worlds.number if states.worlds else None


def _shapes(
  result: results.Result, detail: results.Detail
) -> tuple[mujoco.MjModel, int | None]:
  """Returns the model of the first finding's world, or else the rollout's."""
  choices = [finding.where.samples for finding in result.findings]
  choices += [detail.tracks.get('reference'), detail.states]
  states = next(each for each in choices if each is not None)
  edits = states.worlds.edits if states.worlds else {}
  shaped = [edits[name] for name in edits.keys() & _SHAPES]
  if not (states.worlds and shaped):
    return detail.mjm, None
  vary = any(len(edit.values) > 1 for edit in shaped)
  world = int(states.worlds.number[0]) if vary else None
  return states.model(detail.mjm), world


class _Camera:
  """Runs both engines, and keeps what is drawn."""

  def __init__(
    self, result: results.Result, detail: results.Detail, evaluate: Evaluate
  ) -> None:
    mjm = detail.mjm
    loci = [finding.where.locus for finding in result.findings]
    marked = [geom for locus in loci for geom in visible.of(mjm, locus)]
    self.drawing = visible.drawing(mjm, marked)
    self._pairs = {pair for each in loci if (pair := visible.pair(mjm, each))}
    self.own_poses = True
    self._engine = evaluator.installed(mjm)
    self._evaluate = evaluate
    self._two_runs = frames.two_runs(result)
    # the same call as in the check, or a backend may compile another
    self._step = 'integrator' in detail.errors

  def film(self, ours: States, theirs: States) -> tuple[Side, Side]:
    first = self._backend if self._two_runs else self._reference
    one, other = self._blank(len(ours)), self._blank(len(ours))
    for part in threads.slices(len(ours), _CHUNK):
      rows = np.arange(len(ours))[part]
      self._fill(one, rows, first, ours)
      self._fill(other, rows, self._backend, theirs)
      for row in rows:
        one.contacts[row], other.contacts[row] = contacts.drawn(
          one.contacts[row], other.contacts[row], self._pairs
        )
    return one, other

  def _reference(self, states: States) -> batch.Batch:
    return pipeline.constraints(
      self._engine, states, *self.drawing.fields, 'contact'
    )

  def _backend(self, states: States) -> batch.Batch:
    try:
      record = self._evaluate(states, self._step)
    except errors.InconclusiveError:
      record = Record(states, {})
    theirs = dict(record.arrays)
    if record.contacts is not None:
      theirs['contact'] = record.contacts
    for prefix in ('geom_', ''):
      if (quat := theirs.get(f'{prefix}xquat')) is not None:
        theirs.setdefault(f'{prefix}xmat', layouts.matrices(quat))
    poses = self.drawing.fields
    if all(name in theirs for name in poses):
      return theirs
    self.own_poses = False
    ours = self._reference(states)
    return theirs | {name: ours[name] for name in poses if name in ours}

  def _blank(self, count: int) -> Side:
    return Side(
      np.full((count, len(self.drawing), 3), np.nan, np.float32),
      np.full((count, len(self.drawing), 3, 3), np.nan, np.float32),
      [contacts.NONE] * count,
      np.full(count, -1),
    )

  def _fill(
    self,
    side: Side,
    rows: np.ndarray,
    run: Callable[[States], batch.Batch],
    states: States,
  ) -> None:
    if not len(rows := rows[is_sound(states.take(rows))]):
      return
    found = run(states.take(rows))
    side.pos[rows], side.mat[rows] = self.drawing.poses(found, len(rows))
    if 'contact' in found:
      side.ncon[rows] = batch.counts(found['contact'])
      for row, table in zip(rows, found['contact'], strict=True):
        side.contacts[row] = contacts.listed(table)
