"""Runs an incident's last steps again, on any engine and under any Change."""

import dataclasses
import functools
from typing import Literal, NamedTuple

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.change import Change
from mujoco_parity.core.record import Peak
from mujoco_parity.core.states import States
from mujoco_parity.core.worlds import Edit
from mujoco_parity.core.worlds import Worlds
from mujoco_parity.engines import backend
from mujoco_parity.engines import cpu
from mujoco_parity.engines import interface
from mujoco_parity.engines import registry
from mujoco_parity.engines import watching
from mujoco_parity.engines.reference import constants
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import native
from mujoco_parity.io.incidents import Incident
from mujoco_parity.judge.tolerance import shadows
from mujoco_parity.levels import variants
from mujoco_parity.tasks import batches
from mujoco_parity.tasks import choosing

# Float64 MuJoCo; the same on a rounded model and state; our two builds of it;
# the backend; and the backend's own code in float64.
Side = Literal['reference', 'shadow', 'f32', 'f64', 'backend', 'wide']

SOON = 16  # steps after the record's end, in which a replay may still blow up
LONG = 1000  # steps for which a remedy must hold
ROOM = ('nconmax', 'njmax')  # settings of the backend that are capacities

WORLDS = 8  # replays side by side, which start at other steps or a little apart
_MOST_GAP = 5000  # steps from a calm state to the ring
_CHUNK = 32  # steps between two looks at whether a world has blown up
_JUMP = 1e-4  # of a position, beyond what the velocity accounts for
_SLACK = 3  # times a step's acceleration, which an implicit one may exceed
DERIVED = [n for n in constants.KEPT if n not in constants.BOUNDS]


class Outcome(NamedTuple):
  """What became of a replay.

  Attributes:
    step: the one in which it blew up, as the guard counted; None if none did.
    overflow: the first in which a buffer was too small, likewise.
    states: before each step, and after the last, in the world that blew up
      first or else in the first world.
    first: the step of the first of those.
  """

  step: int | None
  overflow: int | None
  states: States
  first: int

  @property
  def blows_up(self) -> bool:
    return self.step is not None


class Replay:
  """One world of an incident, from the last time that its state was written.

  Attributes:
    mjm: the model.
    rows: the state before each step, in the world. Where the record has a gap,
      the last row before it is repeated.
    known: which rows were recorded.
    first: the step of the first row.
    is_written: whether that state came from outside, and not from a step.
    bits: what the guard's rule says of each row.
  """

  def __init__(
    self,
    incident: Incident,
    name: str,
    device: str | None = None,
    given: Change | None = None,
  ) -> None:
    """Takes the backend to run, its device, and a change for every run."""
    self.incident, self.name, self._device = incident, name, device
    self.given = given or Change()
    self.mjm = self.given.model(incident.mjm)
    self.rule = watching.Rule.of(incident.mjm, incident.max_speed)
    with np.errstate(all='ignore'):
      self._choose_rows()
    self._backends: dict[tuple[Change, Side], backend.Backend] = {}
    self._outcomes: dict[tuple[Side, Change, int], Outcome] = {}

  def _choose_rows(self) -> None:
    incident, zero = self.incident, np.zeros(len(self.incident.steps), int)
    worlds = Worlds(1, zero, zero, incident.edits)
    rows, steps = States(incident.parts, worlds), incident.steps
    bits = self.rule.bits(rows.parts)
    written = (
      incident.written | _jumps(incident.mjm, rows, steps) | (steps == 0)
    )
    # a world that was reset before the guard saw it has one row too many
    if incident.kind == 'nan' and not bits[-1] & watching.BLOWN:
      kept = len(steps) - (len(steps) > 1 and bool(written[-1]))
      rows, steps = rows.take(slice(kept)), steps[:kept]
      bits, written = bits[:kept], written[:kept]
    lost = watching.NAN | watching.RUNAWAY
    written |= (bits & watching.WARM_START != 0) & (bits & lost == 0)
    # a world that blew up earlier has been reset since
    written[1:] |= (bits[:-1] & watching.NAN != 0) & (
      bits[1:] & watching.NAN == 0
    )
    start = int(np.flatnonzero(written).max(initial=0))
    # the calm state counts only if the ring itself begins too late
    if len(steps) > 2 and not start:
      gap, usual = np.diff(steps[:3])
      is_late = bits[1] & watching.FAST and gap <= _MOST_GAP
      start = int(gap > usual and not is_late)
    self.first, self.is_written = int(steps[start]), bool(written[start])
    every = np.arange(self.first, steps[-1] + 1)
    places = np.searchsorted(steps, every, 'right') - 1
    self.rows, self.bits = rows.take(places), bits[places]
    self.known = steps[places] == every

  @property
  def last(self) -> int:
    """The step of the last row."""
    return self.first + len(self.rows) - 1

  @functools.cached_property
  def traits(self) -> backend.Traits:
    return registry.find(self.name).TRAITS

  def prepared(self, change: Change) -> tuple[mujoco.MjModel, States]:
    """Returns the model and the rows under a change.

    Constants that the world had worked out from its values follow the change.
    """
    change = self.given + change
    mjm, rows = self.incident.mjm, change.states(self.rows)
    if change.changes_model('backend'):
      mjm = change.model(mjm)
    assert rows.worlds is not None
    edits, before = dict(rows.worlds.edits), self.incident.edits
    stale = [name for name in DERIVED if name in edits]
    is_same = edits.keys() == before.keys() and all(
      edit is before[name] for name, edit in edits.items()
    )
    sets_arrays = any('.' not in name for name in change.settings)
    if stale and (sets_arrays or not is_same):
      fresh = constants.recomputed(mjm, rows.worlds.take([0]), stale)
      edits |= {n: Edit(np.arange(v.size), v) for n, v in fresh.items()}
    return mjm, States(
      rows.parts, dataclasses.replace(rows.worlds, edits=edits)
    )

  def on_mujoco(self, mjm: mujoco.MjModel, states: States) -> States:
    """Returns states with all that MuJoCo needs to have their world's model."""
    assert states.worlds is not None
    worlds = constants.completed(mjm, states.worlds)
    if self.traits.sums_masses or self.traits.ignores_bounds:
      worlds = batches.as_read_by(self.name, mjm, worlds)
    return States(states.parts, worlds)

  def backend(self, change: Change, side: Side = 'backend') -> backend.Backend:
    """Returns the backend on the changed model, with the recorded capacity."""
    key = Change(change.settings), side  # no edit here is of the model
    if key not in self._backends:
      name = self.traits.in_float64 if side == 'wide' else self.name
      engine = registry.find(str(name))
      own = {**self.incident.options, **(self.given + change).options}
      room = dict(self.room)
      room |= {name: int(own[name]) for name in ROOM if name in own}
      options = backend.Options(
        self._peak,
        self._device,
        room.get('nconmax'),
        room.get('njmax'),
        {name: text for name, text in own.items() if name in engine.EXTRA},
        worlds=WORLDS,
        captures=True,
      )
      self._backends[key] = engine(self.prepared(change)[0], options)
    return self._backends[key]

  @property
  def room(self) -> dict[str, int]:
    """The recorded capacities that hold for this world alone."""
    recorded = self.incident.room
    found = {'njmax': recorded['njmax']} if recorded.get('njmax') else {}
    if self.incident.kind == 'contacts':
      found['nconmax'] = max(self._share, 1)
    return found

  @property
  def _share(self) -> int:
    """A world's share of the pool of contacts."""
    return self.incident.room.get('naconmax', 0) // self.incident.worlds

  @functools.cached_property
  def _peak(self) -> Peak:
    sound = self.rows.take(self.bits & watching.BLOWN == 0)
    peak = Peak()
    if len(sound):
      peak = choosing.peak(evaluator.installed(self.mjm), States(sound.parts))
    return peak._replace(contacts=max(peak.contacts, self._share))

  def run(
    self, side: Side, change: Change | None = None, beyond: int = SOON
  ) -> Outcome:
    """Replays the rows, and goes on with the last controls for some steps.

    Raises:
      InconclusiveError: if the engine cannot hold the changed model.
    """
    key = side, change or Change(), beyond
    if key not in self._outcomes:
      with np.errstate(all='ignore'):
        self._outcomes[key] = self._run(*key)
    return self._outcomes[key]

  def _run(self, side: Side, change: Change, beyond: int) -> Outcome:
    mjm, rows = self.prepared(change)
    # steps of the changed model for each of the record
    pace = float(self.incident.mjm.opt.timestep / mjm.opt.timestep)
    offsets = self._offsets(rows, change)
    count = int((len(rows) - offsets.min()) * pace) + beyond
    at = offsets + (np.arange(count)[:, None] / pace).astype(int)
    at = at.clip(max=len(rows) - 1)
    driving = {
      name: values[at]
      for name, values in rows.only(states_lib.DRIVING).items()
      if (values != values[0]).any()
    }
    plan = interface.Plan(_apart(rows.take(offsets)), count, driving)
    rule = self.rule._replace(timestep=float(mjm.opt.timestep))

    after, bad, full = _follow(
      self._start(side, change, mjm, plan.starts), plan, rule, count - beyond
    )
    ends = np.where(bad.any(axis=0), bad.argmax(axis=0), len(bad))
    world = int(
      (offsets * pace + np.where(bad.any(axis=0), ends, np.inf)).argmin()
    )
    first, end = self.first + int(offsets[world]), int(ends[world])
    taken = min(end + 1, len(bad))
    states = rows.take(at[np.arange(taken + 1).clip(max=count - 1), world])
    states = states.replace({
      name: np.vstack([plan.starts[name][world], after[name][:taken, world]])
      for name in after.keys() & states.parts.keys()
    })  # fmt: skip
    full = full[:taken, world]
    return Outcome(
      first + int(end / pace) if bad.any() else None,
      first + int(full.argmax() / pace) if full.any() else None,
      states,
      first,
    )

  def _offsets(self, rows: States, change: Change) -> np.ndarray:
    """Returns the row from which each world starts.

    Rounding may lead a replay from the first row past the trouble, so others
    start from later rows that were still calm. An edit of the first state has
    only that state to start from.
    """
    calm = self.known & (self.bits & (watching.BLOWN | watching.FAST) == 0)
    calm = np.flatnonzero(np.logical_and.accumulate(calm | ~self.known) & calm)
    is_edited = change.edits and any(
      not np.array_equal(values[0], self.rows[name][0], equal_nan=True)
      for name, values in rows.parts.items()
    )
    if is_edited or not len(calm):
      return np.zeros(WORLDS, int)
    later = [calm[len(calm) // 2], *calm[-2:].repeat(2)[-3:], calm[-1]]
    return np.array([0] * (WORLDS - len(later)) + later)

  def _start(
    self, side: Side, change: Change, mjm: mujoco.MjModel, starts: States
  ) -> interface.Engine:
    if side in ('backend', 'wide'):
      return self.backend(change, side).start(starts)
    starts = self.on_mujoco(mjm, starts)
    if side == 'reference':
      return cpu.Engine(mjm, starts)
    if side == 'shadow':
      return cpu.Engine(shadows.rounded(mjm), starts, rounds=True)
    return cpu.Engine(mjm, starts, native.engine(side, mjm, self._peak))

  def blows_up(
    self, side: Side, change: Change | None = None, beyond: int | None = None
  ) -> bool:
    """Whether a replay blows up; a model that the engine refuses counts so.

    Args:
      side: the engine.
      change: what to do differently.
      beyond: by default, MuJoCo goes on for long, and a backend briefly.
    """
    if beyond is None:
      beyond = SOON if side in ('backend', 'wide') else LONG
    try:
      return self.run(side, change, beyond).blows_up
    except errors.InconclusiveError:
      return True

  def own_values(self) -> list[tuple[str, int]]:
    """Returns the field and flat index of each of the world's own numbers."""
    worlds = self.given.states(self.rows).worlds
    assert worlds is not None
    return [
      (name, int(column))
      for name, edit in worlds.edits.items()
      if variants.is_chosen(name)
      for column in edit.columns
    ]


def _follow(
  engine: interface.Engine,
  plan: interface.Plan,
  rule: watching.Rule,
  recorded: int,
) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
  """Returns what the steps left, which blew up, and which overflowed.

  Args:
    engine: in the plan's starts.
    plan: its controls stay the same after the recorded steps.
    rule: tells a blow-up.
    recorded: the number of those steps. Well past them, MuJoCo is looked at
      only now and then, since that takes longer than its steps.
  """
  parts: list[interface.Rollouts] = []
  bad: list[np.ndarray] = []
  first = 0
  while first < plan.steps and not (bad and bad[-1][:, 0].any()):
    count = min(_CHUNK, plan.steps - first)
    driving = plan.at(slice(first, first + count))
    if isinstance(engine, cpu.Engine) and first >= recorded + SOON:
      engine.step(count)
      after = engine.read(*parts[0].after)
      found = interface.Rollouts(
        {name: np.stack([each] * count) for name, each in after.items()},
        *(np.stack([each] * count) for each in engine.mishaps()),
      )
    else:
      found = engine.follow(interface.Plan(plan.starts, count, driving))
    parts.append(found)
    bad.append(found.unstable | (rule.bits(found.after) & watching.BLOWN != 0))
    first += count
  after = {n: np.concatenate([p.after[n] for p in parts]) for n in found.after}
  full = np.concatenate([part.overflow for part in parts]) != 0
  return after, np.concatenate(bad), full


def _apart(starts: States) -> States:
  """Moves all but the first of equal states by more than rounding."""
  rows = []
  for row in range(len(starts)):
    one = starts.take([row])
    if row and np.array_equal(one['time'], starts['time'][row - 1 : row]):
      one = one.replace(shadows.neighbour(one.only(('qpos', 'qvel')), row))
    rows.append(one)
  return States.join(rows)


def _jumps(mjm: mujoco.MjModel, rows: States, steps: np.ndarray) -> np.ndarray:
  """Returns the rows that no step can have left: someone wrote them."""
  found = np.zeros(len(rows), bool)
  timestep = float(rows.parameter(mjm, 'opt.timestep').flat[0])
  for row in (np.flatnonzero(np.diff(steps) == 1) + 1).tolist():
    pair = rows.take([row - 1, row])
    went_back = pair['time'][1, 0] < pair['time'][0, 0]
    found[row] = went_back or _is_jump(mjm, pair, timestep)
  return found


def _is_jump(mjm: mujoco.MjModel, pair: States, timestep: float) -> bool:
  """Whether the second of two states is beyond any step from the first.

  Whatever the forces are, a step moves the positions by its velocities, and the
  velocities by about the acceleration that it leaves as the warm start.
  """
  qpos, qvel = pair['qpos'].astype(float), pair['qvel'].astype(float)
  qacc = np.abs(pair['qacc_warmstart'][1]).max()
  is_sound = (np.abs([*qpos[0], *qvel[0], qacc]) <= watching.LARGEST).all()
  # RK4's inner stages may reach speeds that neither state shows
  is_rk4 = mjm.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4
  travel = timestep * np.abs(qvel).max()
  if not is_sound or (is_rk4 and not max(travel, timestep**2 * qacc) < 0.1):
    return False
  if not np.isfinite(qvel[1]).all():
    # A step's NaN reaches the position too, unless that is a quaternion.
    plain = mjm.jnt_type != int(mujoco.mjtJoint.mjJNT_BALL)
    lost = ~np.isfinite(qvel[1, mjm.jnt_dofadr[plain]])
    return bool(np.isfinite(qpos[1, mjm.jnt_qposadr[plain]])[lost].any())
  if not np.isfinite(qpos[1]).all():
    return bool(travel < 1)
  expected, moved = qpos[0].copy(), np.zeros(mjm.nv)
  mujoco.mj_integratePos(mjm, expected, qvel[1], timestep)
  mujoco.mj_differentiatePos(mjm, moved, 1, expected, qpos[1])
  excess = np.abs(moved).max() - 1e-3 * travel
  excess -= _JUMP * (1 + 0.01 * np.abs(qpos[1]).max())
  change = np.abs(qvel[1] - qvel[0]).max()
  is_pushed = excess > 0 and change > _SLACK * timestep * qacc
  # some integrators take a mean of the velocities before and after
  return is_pushed or excess > timestep * (change + is_rk4 * timestep * qacc)
