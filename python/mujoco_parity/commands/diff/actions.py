"""Compares the controls and the torques that come of each action.

A servo in the model and a PD law in the program can be the same thing. So each
side's force is put as `drive - kp qpos - kv qvel`, with the gains taken from
the model and from how the controls follow the state. The gains are
compared, and then the targets, `drive / kp`. Where both sides simply hold a
control for the same kind of actuator, the controls themselves are compared.
"""

from collections.abc import Iterator, Mapping, Sequence
import dataclasses
import itertools
from typing import NamedTuple

import mujoco
import numpy as np

from mujoco_parity.commands.diff import differences
from mujoco_parity.commands.diff import frames
from mujoco_parity.commands.diff import matching
from mujoco_parity.commands.diff import mismatches
from mujoco_parity.commands.diff import physics
from mujoco_parity.commands.diff import recording as recording_lib
from mujoco_parity.commands.diff import relations
from mujoco_parity.commands.diff import replay
from mujoco_parity.commands.diff import script
from mujoco_parity.commands.diff.mismatches import Mismatch
from mujoco_parity.commands.diff.relations import Fit
from mujoco_parity.core import names

# what a comparison of torques covers, of the differences between the models
_OF_THE_LAW = frozenset(
  'actuator actuator_gaintype actuator_biastype actuator_gainprm '
  'actuator_biasprm actuator_gear actuator_ctrlrange actuator_ctrllimited '
  'actuator_forcerange actuator_forcelimited'.split()
)
_ENDLESS = np.array([-np.inf, np.inf])
_APPLIED = np.array([1.0, 0, 0, 0, -np.inf, np.inf])  # the law of qfrc_applied
_GAIN_DIGITS = 5 * relations.DIGITS


@dataclasses.dataclass(eq=False)
class _Input:
  """One control of one side, over a recording.

  Attributes:
    field: ctrl, or qfrc_applied.
    column: its entry there.
    values: (worlds, calls, steps of a call), within its range.
    q: (calls, steps of a call), its joint's position; zero if it has no joint.
    v: likewise, the velocity.
    law: as physics.law gives it, or None if the actuator is of another kind.
    limits: of the control.
    addresses: of the joint in qpos and qvel.
    damping: the joint's own.
    gains: by how much the program lowers the control with q, and with v.
  """

  field: str
  column: int
  values: np.ndarray
  q: np.ndarray
  v: np.ndarray
  law: np.ndarray | None
  limits: np.ndarray
  addresses: tuple[int, int] = 0, 0
  damping: float = 0.0
  gains: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(2))

  @property
  def is_held(self) -> bool:
    """Whether the control changes at most once between two calls."""
    changes = (np.abs(np.diff(self.values[0], axis=1)) > 1e-9).sum(axis=1)
    return bool(np.mean(changes > 1) < 0.1) and not (
      self.values.shape[2] == 2 and self._changes_twice()
    )

  def _changes_twice(self) -> bool:
    steps = np.abs(np.diff(self.values[0].ravel()))
    return bool(np.mean(steps[np.isfinite(steps)] > 1e-9) > 0.75)

  @property
  def stiffness(self) -> np.ndarray:
    """Kp and kv, of the program and the actuator together."""
    assert self.law is not None
    return self.law[0] * self.gains - self.law[2:4]

  def force(self) -> np.ndarray:
    assert self.law is not None
    gain, bias, by_q, by_v, *limits = self.law
    return np.clip(
      gain * self.values + bias + by_q * self.q + by_v * self.v, *limits
    )

  def free(self) -> np.ndarray:
    """Returns the values; NaN where a PD law of the program is saturated."""
    if not self.gains.any() and self.is_held:
      return self.values
    flat = self.values.reshape(len(self.values), -1).T
    return relations.unsaturated(flat).T.reshape(self.values.shape)

  def drive(self) -> np.ndarray:
    assert self.law is not None
    own = self.free() + self.gains[0] * self.q + self.gains[1] * self.v
    return self.law[0] * own + self.law[1]

  def learn_gains(self, actions: np.ndarray) -> bool:
    """Finds `gains`, and returns whether a PD law accounts for the control."""
    values = self.free()[0]
    if not self.is_held:
      # between two calls the target stays, but for the step in which it arrives
      rows = np.stack(
        [np.diff(x, axis=1).ravel() for x in (self.q, self.v, values)], 1
      )
      rows = rows[np.isfinite(rows).all(axis=1)]
      if len(rows) < relations.FEWEST_ROWS:
        return False
      kept = rows
      for _ in range(6):
        gains = -np.linalg.lstsq(kept[:, :2], kept[:, 2])[0]
        left = np.abs(rows[:, 2] + rows[:, :2] @ gains)
        kept = rows[left <= np.quantile(left, 0.45)]
      if np.quantile(left, 0.4) > 0.01 * np.median(np.abs(rows[:, 2])):
        return False
      self.gains = gains
      return True
    if self.law is None or self.law[2]:
      return True
    first = relations.unsaturated(values[:, :1])[:, 0]
    state, ones = [self.q[:, 0], self.v[:, 0]], np.ones(len(first))
    sources = [
      relations.lagged(each, lag) for lag in range(3) for each in actions.T
    ]
    for terms, source in itertools.product(([], state), sources):
      rows = np.stack([*terms, source, ones, first], 1)
      rows = rows[np.isfinite(rows).all(axis=1)]
      if len(rows) >= relations.FEWEST_ROWS:
        factors = np.linalg.lstsq(rows[:, :-1], rows[:, -1])[0]
        left = relations.rms(rows[:, :-1] @ factors - rows[:, -1])
        if left <= relations.DIGITS * rows[:, -1].std():
          self.gains = -factors[:2] if terms else np.zeros(2)
          return True
    return False


@dataclasses.dataclass(eq=False)
class Channel:
  """One control of the task, and what stands for it in the program.

  Attributes:
    name: the actuator's.
    joint: the name of the joint that it drives, if it is a motor or a servo.
    entry: of the action that it follows most.
    ours: the task's side.
    theirs: the program's.
    by_torque: whether forces are compared, and not controls.
  """

  name: str
  joint: str
  entry: int
  ours: _Input
  theirs: _Input
  by_torque: bool = False

  def commands(self) -> tuple[np.ndarray, np.ndarray]:
    """Returns what each side asks of the actuator, in one unit."""
    ours, theirs = self.ours, self.theirs
    if not self.by_torque:
      return ours.values, theirs.values
    kp = [each.stiffness[0] for each in (ours, theirs)]
    scales = kp if all(kp) else (1, 1)
    return ours.drive() / scales[0], theirs.drive() / scales[1]

  def mended(
    self, ctrl: float, qpos: np.ndarray, qvel: np.ndarray
  ) -> script.Law:
    """Returns how the program is to follow the task's control in a state."""
    ours, theirs = self.ours, self.theirs
    drive, gains, limits = np.clip(ctrl, *ours.limits), np.zeros(2), _ENDLESS
    if self.by_torque:
      assert ours.law is not None and theirs.law is not None
      state = qpos[ours.addresses[0]], qvel[ours.addresses[1]]
      force = ours.law[0] * (drive + ours.gains @ state) + ours.law[1]
      drive = (force - theirs.law[1]) / theirs.law[0]
      gains = (ours.stiffness + theirs.law[2:4]) / theirs.law[0]
      if not theirs.law[2]:
        bounds = (
          ours.law[4:] if ours.law[2] else np.sort(ours.law[0] * ours.limits)
        )
        limits = np.sort(bounds / theirs.law[0])
    position, velocity = theirs.addresses
    return script.Law(
      theirs.field,
      theirs.column,
      drive,
      position,
      gains[0],
      velocity,
      gains[1],
      limits,
    )


class Compared(NamedTuple):
  """The controls of a recording.

  Attributes:
    mismatches: how they differ.
    channels: those that were compared, by the task's entry of ctrl.
    covered: the fields and elements of the model whose differences are no more
      than another way to make the torques that were compared.
  """

  mismatches: list[Mismatch]
  channels: Mapping[int, Channel]
  covered: set[tuple[str, str]]


class _Side:
  """Lays out one side's controls with a row for each call."""

  def __init__(
    self,
    mjm: mujoco.MjModel,
    rows: Mapping[str, np.ndarray],
    places: np.ndarray,
    drives: Mapping[str, np.ndarray],
  ) -> None:
    """Takes (calls, steps) indices of rows, and (worlds, calls, steps, n)."""
    self._mjm, self._rows, self._places = mjm, rows, places
    self._drives = drives

  def _on_joint(self, made: _Input, joint: int) -> _Input:
    q, v = self._mjm.jnt_qposadr[joint], self._mjm.jnt_dofadr[joint]
    return dataclasses.replace(
      made,
      q=self._rows['qpos'][self._places, q],
      v=self._rows['qvel'][self._places, v],
      addresses=(q, v),
      damping=self._mjm.dof_damping[v],
    )

  def of_actuator(self, actuator: int, column: int) -> _Input:
    mjm, still = self._mjm, np.zeros(self._places.shape)
    limits = _ENDLESS
    if not mjm.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_CLAMPCTRL):
      ranges = physics.effective(mjm, 'actuator_ctrlrange', actuator)
      limits = ranges[
        min(column - frames.controls(mjm, actuator)[0], len(ranges) - 1)
      ]
    values = self._drives['ctrl'][..., column].clip(*limits)
    made = _Input('ctrl', column, values, still, still, None, limits)
    if not physics.is_linear(mjm, actuator):
      return made
    made.law = physics.law(mjm, actuator)
    return self._on_joint(made, mjm.actuator_trnid[actuator, 0])

  def of_joint(self, joint: int) -> _Input | None:
    """Returns the program's qfrc_applied on a joint, if it always has one."""
    dof, still = self._mjm.jnt_dofadr[joint], np.zeros(self._places.shape)
    values = self._drives['qfrc_applied'][..., dof]
    if np.mean(values[np.isfinite(values)] != 0) < 0.5:
      return None
    made = _Input('qfrc_applied', dof, values, still, still, _APPLIED, _ENDLESS)
    return self._on_joint(made, joint)


def _sides(
  models: physics.Comparison,
  recording: recording_lib.Recording,
  replayed: replay.Replayed,
) -> tuple[_Side, _Side]:
  calls, count = recording.calls, len(recording)
  own_steps = max(map(len, replayed.drives))
  places = np.tile(calls[:, None], own_steps)
  ctrl = np.full((replay.TWINS, count, own_steps, models.trained.nu), np.nan)
  for call, drives in enumerate(replayed.drives):
    for step, (row, drive) in enumerate(drives):
      places[call, step] += row
      ctrl[:, call, step] = drive['ctrl'][: replay.TWINS]
  ours = _Side(models.trained, replayed.rows, places, {'ctrl': ctrl})

  steps = 1 if recording.is_sampled else recording.substeps()
  ends = np.append(calls[1:], calls[-1] + 1)
  places = np.minimum(calls[:, None] + np.arange(steps), ends[:, None] - 1)
  known = np.isfinite(ctrl[0, :, 0, 0])[:, None, None]
  theirs = {
    name: np.where(known, recording.rows[name][places], np.nan)[None]
    for name in recording_lib.DRIVE
  }
  return ours, _Side(models.deployed, recording.rows, places, theirs)


def _channels(
  models: physics.Comparison, ours: _Side, theirs: _Side
) -> dict[int, Channel]:
  first, second, pairs = models.trained, models.deployed, models.match.pairs
  found = {}
  for actuator in range(matching.count(first, 'actuator')):
    partner = pairs['actuator'].get(actuator)
    others = [] if partner is None else list(frames.controls(second, partner))
    for column, other in itertools.zip_longest(
      frames.controls(first, actuator), others
    ):
      if column is None:
        break
      own, joint, counterpart = ours.of_actuator(actuator, column), '', None
      if own.law is not None:
        driven = int(first.actuator_trnid[actuator, 0])
        joint = names.name(first, 'joint', driven)
        if driven in pairs['joint']:
          counterpart = theirs.of_joint(pairs['joint'][driven])
      if partner is not None and other is not None:
        by_ctrl = theirs.of_actuator(partner, other)
        if counterpart is None or relations.deviation(by_ctrl.values.ravel()):
          counterpart = by_ctrl
      if counterpart is not None:
        name = names.name(first, 'actuator', actuator)
        found[column] = Channel(name, joint, column, own, counterpart)
  return found


def _is_same(ours: np.ndarray, theirs: np.ndarray) -> bool:
  """Whether two sides agree in the first step of each call."""
  x, y = ours[0, :, 0], theirs[0, :, 0]
  return bool(
    relations.rms(x - y) <= relations.DIGITS * relations.rms(x) + 1e-6
  )


def compare(
  models: physics.Comparison,
  recording: recording_lib.Recording,
  replayed: replay.Replayed,
  habits: replay.Habits,
) -> Compared:
  if not (
    models.trained.nu and recording.has_controls and any(replayed.drives)
  ):
    return Compared([], {}, set())
  channels = _channels(models, *_sides(models, recording, replayed))
  covered, settled = set[tuple[str, str]](), []
  for column, channel in channels.items():
    _choose_terms(channel, recording.actions)
    channel.entry = _entry(
      channel.commands()[0][0, :, -1], recording.actions, column
    )
    if not channel.by_torque:
      continue
    ours, theirs = channel.ours, channel.theirs
    covered |= {(field, channel.name) for field in _OF_THE_LAW}
    with_damping = [
      each.force() - each.damping * each.v for each in (ours, theirs)
    ]
    if _is_same(*with_damping):
      covered.add(('dof_damping', channel.joint))
    if _is_same(*with_damping) or _is_same(ours.force(), theirs.force()):
      settled.append(column)
  judged = _Judged(channels, recording, habits, settled)
  return Compared(list(judged.mismatches()), channels, covered)


def _choose_terms(channel: Channel, actions: np.ndarray) -> None:
  """Decides whether to compare torques, and learns the gains for that."""
  ours, theirs = channel.ours, channel.theirs
  if ours.law is None or theirs.law is None or not theirs.law[0]:
    return
  is_alike = bool(ours.law[2]) == bool(theirs.law[2]) and theirs.field == 'ctrl'
  is_held = ours.is_held and theirs.is_held
  if is_alike and is_held and _is_same(ours.values, theirs.values):
    return
  known = [each.learn_gains(actions) for each in (ours, theirs)]
  has_gains = ours.gains.any() or theirs.gains.any()
  # the program may make up for another gear
  makes_up = ours.law[0] != theirs.law[0] and _is_same(
    ours.force(), theirs.force()
  )
  channel.by_torque = bool(not is_alike or has_gains or makes_up)
  for side, other in ((0, 1), (1, 0)) if channel.by_torque else ():
    each, model = (ours, theirs)[side], (ours, theirs)[other]
    if known[other] and not known[side] and each.law is not None:
      # with the other's gains, at least a fault in the target shows as such
      each.gains = (model.stiffness + each.law[2:4]) / each.law[0]


def _entry(commands: np.ndarray, actions: np.ndarray, column: int) -> int:
  """Returns the entry of the action that a command follows most closely."""
  best, found = 0.0, min(column, actions.shape[1] - 1)
  for values in (commands, np.diff(commands, prepend=np.nan)):
    if (known := np.isfinite(values)).sum() > 2:
      alike = np.abs(
        np.nan_to_num(np.corrcoef(values[known], actions[known].T))
      )[0, 1:]
      if alike.max() > best + 1e-6:
        tied = alike[found] >= alike.max() - 1e-6
        best, found = alike.max(), found if tied else int(alike.argmax())
  return found


class _Judged:
  """Finds how the channels differ."""

  def __init__(
    self,
    channels: Mapping[int, Channel],
    recording: recording_lib.Recording,
    habits: replay.Habits,
    settled: Sequence[int],
  ) -> None:
    """Takes, in `settled`, the channels whose torques are known to agree."""
    self._columns, self._channels = list(channels), list(channels.values())
    self._recording = recording
    self._open = np.array([column not in settled for column in channels], bool)
    self._commands = [channel.commands() for channel in self._channels]
    self._drifts = habits.drifts

  def _made(
    self,
    stage: str,
    field: str,
    relation: str | None,
    text: str,
    chosen: Sequence[int],
    pairs: Sequence[tuple[np.ndarray, np.ndarray]],
    values: tuple[float, float] | None = None,
  ) -> Mismatch:
    channels = [self._channels[each] for each in chosen]
    series = [
      mismatches.Series(f'{each.entry}: {each.name}', *pair)
      for each, pair in zip(channels, pairs, strict=True)
    ]
    entries = sorted({each.entry for each in channels})
    driven = [self._columns[each] for each in chosen]
    name = channels[0].name
    return Mismatch(
      stage,
      field,
      name,
      text,
      relation,
      entries,
      series,
      (),
      values,
      (),
      driven,
    )

  def _forces(
    self, chosen: Sequence[int]
  ) -> list[tuple[np.ndarray, np.ndarray]]:
    sides = [(self._channels[i].ours, self._channels[i].theirs) for i in chosen]
    return [(a.force()[0, :, 0], b.force()[0, :, 0]) for a, b in sides]

  def mismatches(self) -> Iterator[Mismatch]:
    if not self._channels:
      return
    # a target that arrives late is compared once it has
    ours, theirs = (
      np.stack([c[i][..., -1] for c in self._commands], -1) for i in (0, 1)
    )
    if self._drifts:
      ours, theirs = (
        np.diff(x, axis=1, prepend=np.nan) for x in (ours, theirs)
      )
    expected = relations.Expected.of(ours[None])
    fitter = relations.Fitter(
      theirs[0], expected, np.ones(len(self._open), bool)
    )
    fits = {j: fit for j, fit in fitter.fits().items() if self._open[j]}
    trained = fitter.nearest()
    for relation, own in mismatches.by_relation(fits).items():
      yield self._made(
        mismatches.TIMING if relation == relations.DELAY else mismatches.ACTION,
        'ctrl',
        relation,
        self._described(relation, own),
        list(own),
        [(trained[:, j], theirs[0, :, j]) for j in own],
      )
    yield from self._gains()
    yield from self._limits()
    if not self._recording.is_sampled:
      yield from self._within_a_call(fits)

  def _described(self, relation: str | None, fits: Mapping[int, Fit]) -> str:
    text = mismatches.described(
      relation, fits, lambda j: self._channels[j].name
    )
    if relation == relations.SCALE:
      return f'{text}, as with another action scale'
    return text

  def _by_torque(self) -> list[int]:
    return [
      j for j, c in enumerate(self._channels) if c.by_torque and self._open[j]
    ]

  def _gains(self) -> Iterator[Mismatch]:
    for number, field in enumerate(('kp', 'kv')):
      values = {}
      for j in self._by_torque():
        sides = self._channels[j].ours, self._channels[j].theirs
        gains = [each.stiffness[number] for each in sides]
        totals = [
          g + number * each.damping
          for g, each in zip(gains, sides, strict=True)
        ]
        least = 1e-5 * abs(sides[0].stiffness[0])
        if not any(
          np.isclose(a, b, _GAIN_DIGITS, least) for a, b in (gains, totals)
        ):
          values[j] = gains
      if values:
        first = next(iter(values.values()))
        text = f'the gain is {differences.both(*np.round(first, 4))}'
        if len(values) > 1:
          text += ', for the first of them'
        chosen = list(values)
        yield self._made(
          mismatches.ACTION, field, relations.SCALE, text, chosen,
          self._forces(chosen), (first[0], first[1]),
        )  # fmt: skip

  def _limits(self) -> Iterator[Mismatch]:
    """Yields where one side's torque stops at a bound that the other passes."""
    found = {}
    for j in self._by_torque():
      sides = self._channels[j].ours, self._channels[j].theirs
      forces = [each.force()[0] for each in sides]
      for side, sign in itertools.product((0, 1), (1, -1)):
        own, other = sign * forces[side], sign * forces[1 - side]
        bound = np.nanmax(own)
        is_bound = np.sum(own >= bound - 1e-7 * abs(bound), axis=0).max() > 1
        if (
          is_bound
          and bound > 0
          and np.nanmax(other) > bound * (1 + _GAIN_DIGITS)
        ):
          who = ('training', 'the program')[side]
          found[j] = f'only {who} limits the torque to {sign * bound:.4g}'
    if found:
      chosen, text = list(found), next(iter(found.values()))
      yield self._made(
        mismatches.ACTION,
        'torque',
        relations.CLIP,
        text,
        chosen,
        self._forces(chosen),
      )

  def _within_a_call(self, fits: Mapping[int, Fit]) -> Iterator[Mismatch]:
    """Yields what differs in the steps between two calls."""
    period, held, late = self._recording.period(), [], {}
    for j, channel in enumerate(self._channels):
      follows = [
        bool(each.law is not None and each.law[2]) or not each.is_held
        for each in (channel.ours, channel.theirs)
      ]
      if (
        channel.by_torque
        and channel.ours.stiffness[0]
        and follows[0] != follows[1]
      ):
        if self._recording.substeps() > 1:
          held.append(j)
          continue
      ours, theirs = (_arrival(each) for each in self._commands[j])
      if theirs.size and ours.size and self._open[j]:
        share = np.median(theirs)
        spare = 0.5 / self._recording.substeps()
        is_named = j in fits and relations.DELAY in fits[j].relations
        if not ours.min() - spare < share < ours.max() + spare and not is_named:
          late[j] = np.median(ours) * period, share * period
    if held:
      text = (
        'one side holds its torque for a whole action, and the other '
        'follows the joint at every step'
      )
      yield self._made(
        mismatches.TIMING, 'pd_rate', None, text, held, self._forces(held)
      )
    if late:
      ours, theirs = next(iter(late.values()))
      text = (
        f'an action takes full effect after {1000 * theirs:.3g} ms, and in '
        f'training after {1000 * ours:.3g} ms'
      )
      sides = [self._commands[j] for j in late]
      pairs = [(a[0, :, 0], b[0, :, 0]) for a, b in sides]
      yield self._made(
        mismatches.TIMING,
        'ctrl',
        relations.DELAY,
        text,
        list(late),
        pairs,
        (ours, theirs),
      )


def _arrival(commands: np.ndarray) -> np.ndarray:
  """Returns for each world the share of a call before its command settles."""
  found = []
  for steps in commands:
    last = steps[:, -1:]
    jump = np.abs(np.diff(last, axis=0, prepend=np.nan))
    known = np.isfinite(steps).all(axis=1) & (
      jump[:, 0] > relations.rms(jump) / 4
    )
    if known.any():
      waiting = np.abs(steps - last)[known] > 0.02 * jump[known]
      found.append(np.median(waiting.mean(axis=1)))
  return np.array(found)
