"""Runs the user's script in a child process, and watches what it does.

A script that is left alone shows little: a robot that stands still, or falls at
once, reads the same in many wrong frames and orders. So after its first calls
it is probed: its actions get noise, and its robot is pushed and set down in
other poses. In a later run it can be mended instead, as the parent says.
"""

from collections.abc import Callable, Sequence
import copy
import dataclasses
import os
import re
import runpy
import sys
import threading
import traceback
from typing import Any, NamedTuple, NoReturn

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.commands import worker
from mujoco_parity.commands.diff import differences
from mujoco_parity.commands.diff import geometry
from mujoco_parity.commands.diff import headless
from mujoco_parity.commands.diff import matching
from mujoco_parity.commands.diff import recording
from mujoco_parity.commands.diff.headless import Arrays
from mujoco_parity.commands.diff.recording import Parts
from mujoco_parity.io import models
from mujoco_parity.io import programs

_IDLE_SECONDS, _IDLE_STEPS = 30.0, 100_000  # simulated, with no network
_IDLE_CALLS = 2000  # of a network, with no physics
_SIGN_OF_LIFE = 500  # steps
_JUMP = 0.2  # of qpos between two steps, which means that the script has reset
_CALLS_A_POSE = 12
_MOST_REACH = 5.0  # of an action that is made up


@dataclasses.dataclass(frozen=True)
class Plan:
  """How a script is to be run.

  Attributes:
    path: its file.
    arguments: those of its command line.
    sizes: of the task's observation and action, which tell the policy from
      other networks.
    calls: of the network, after which it is stopped.
    untouched: how many of them come before it is probed.
    seed: of the probing.
    vigour: by which its noise and its pushes are multiplied.
    asks: whether the parent gives each observation, and the law of each action.
    afterwards: for how many calls it is probed once the parent has had enough.
    edits: for its model.
    stretch: by how much its timestep is to be multiplied.
    start: the qpos to start from, if not its own.
  """

  path: str
  arguments: Sequence[str]
  sizes: tuple[int, int]
  calls: int
  untouched: int
  seed: int = 0
  vigour: float = 1.0
  asks: bool = False
  afterwards: int = 0
  edits: Sequence[differences.Edit] = ()
  stretch: float = 1.0
  start: np.ndarray | None = None


class Call(NamedTuple):
  """Asks what the network is to read; the answer None ends the asking.

  Attributes:
    path: the states since the last call, up to this one's.
    observation: the script's own.
    is_first: whether the script has just started an episode.
  """

  path: Parts
  observation: np.ndarray
  is_first: bool


class Law(NamedTuple):
  """Sets one entry of ctrl or of qfrc_applied, until the next action.

  It gets `drive - kp qpos[position] - kv qvel[velocity]`, within `limits`.
  """

  field: str
  column: int
  drive: float
  position: int
  kp: float
  velocity: int
  kv: float
  limits: np.ndarray


class Watched(NamedTuple):
  """What a run showed.

  Attributes:
    recording: None unless the script both stepped and called its network.
    mjm: its model, as it was when the network first acted.
    place: the file and line of that call.
    other_sizes: of the first network that does not fit the task.
    steps: how many it took.
    error: how it crashed, if it did.
  """

  recording: recording.Recording | None
  mjm: mujoco.MjModel | None
  place: str
  other_sizes: tuple[int, int] | None
  steps: int
  error: str | None


class _EndedError(Exception):
  """Carries the last message of the child, which is then killed."""


def run(
  plan: Plan, patience: float, answer: Callable[[Any], Any] | None = None
) -> Watched:
  """Runs a script until it has shown enough.

  Args:
    plan: how.
    patience: the seconds after which a script that makes no progress hangs.
    answer: is given each `Call` and each action, if the plan asks.

  Raises:
    InputError: if the script hangs, or kills its process.
  """

  def answered(question: Any) -> Any:
    if isinstance(question, Watched):
      raise _EndedError(question)
    return answer(question) if answer and question is not None else None

  try:
    with worker.Worker(patience) as child:
      child.call(_watch, plan, answer=answered)
  except _EndedError as ended:
    return ended.args[0]
  except worker.IncidentError as incident:
    name = os.path.basename(plan.path)
    line = re.search(rf'{re.escape(name)}", line (\d+)', incident.details)
    place = f' at line {line[1]}' if line else ''
    what = f'crashed{place} ({incident.what})'
    if incident.kind == worker.HANG:
      what = (
        f'hangs{place}: it made no progress for {patience:g} s; if it is only '
        'slow, raise --time_limit'
      )
    raise errors.InputError(f'{plan.path} {what}') from None


def _watch(plan: Plan) -> NoReturn:
  """Is the child."""
  watcher = _Watcher(plan)
  sys.argv = [plan.path, *plan.arguments]
  sys.path.insert(0, os.path.dirname(os.path.abspath(plan.path)))
  others = set(threading.enumerate())
  try:
    with models.quiet(), programs.blaming(plan.path, 'and crashed'):
      try:
        runpy.run_path(os.path.abspath(plan.path), run_name='__main__')
      except SystemExit as stop:
        if stop.code:
          raise
      for thread in set(threading.enumerate()) - others:
        if not thread.daemon:
          thread.join()
  except errors.InputError as error:
    watcher.end(str(error))
  watcher.end()


class _Watcher:
  """Stands between the script, MuJoCo and the network."""

  def __init__(self, plan: Plan) -> None:
    self._plan, self._rng = plan, np.random.default_rng(plan.seed)
    self._clock, self._sends_model = headless.Clock(), not plan.asks
    self._mjm: mujoco.MjModel | None = None
    self._mjd: Any = None
    self._thread: threading.Thread | None = None
    self._rows: list[Parts] = []
    self._calls: list[tuple[int, np.ndarray, np.ndarray, bool]] = []
    self._place, self._other_sizes = '', None
    self._time = self._idle_since = 0.0
    self._idle_calls = 0
    self._after: tuple[float, np.ndarray] | None = None  # the last step
    self._was_reset, self._is_new_action = True, False
    self._reach: float | None = None
    self._laws: Sequence[Law] = ()
    self._own_drive: Parts = {}

    headless.remove_windows()
    headless.watch_networks(self._network)
    step, second_half = mujoco.mj_step, mujoco.mj_step2
    self._set_control = mujoco.set_mjcb_control

    def mj_step(m: Any, d: Any, nstep: int = 1) -> None:
      for _ in range(nstep):
        self._step(step, m, d)

    def set_mjcb_control(callback: Any) -> None:
      def mended(m: Any, d: Any) -> None:
        self._undrive(d)
        callback(m, d)
        self._drive(d)

      self._set_control(mended if callback and plan.asks else callback)

    mujoco.mj_step, mujoco.set_mjcb_control = mj_step, set_mjcb_control
    mujoco.mj_step2 = lambda m, d: self._step(second_half, m, d)

  def end(self, error: str | None = None) -> NoReturn:
    """Hands over what was seen. No `except` or `finally` of the script runs."""
    calls = [call for call in self._calls if call[0] < len(self._rows)]
    found = None
    if calls:
      steps, observations, actions, resets = map(
        np.array, zip(*calls, strict=True)
      )
      found = recording.Recording(
        _stacked(self._rows),
        steps,
        observations,
        actions,
        resets,
        min(self._plan.untouched, len(calls)),
      )
    worker.ask(
      Watched(
        found, self._mjm, self._place, self._other_sizes, len(self._rows), error
      )
    )
    raise SystemExit

  @property
  def _is_probing(self) -> bool:
    return len(self._calls) > self._plan.untouched

  def _state(self) -> Parts:
    row = {name: getattr(self._mjd, name).copy() for name in recording.STATE}
    return row | {'time': np.array([self._time])}

  def _notice_reset(self) -> None:
    if self._after is not None:
      time, qpos = self._after
      jump = np.abs(self._mjd.qpos - qpos).max(initial=0)
      self._was_reset |= bool(self._mjd.time < time or jump > _JUMP)
    self._after = None

  def _adopt(self, m: Any, d: Any) -> None:
    """Takes up the data that the script steps; it may make one an episode."""
    if self._mjd is not None and self._mjd.qpos.shape != d.qpos.shape:
      if len(self._calls) > 1:
        self.end()
      self._rows, self._calls, self._mjm = [], [], None
    self._was_reset |= self._mjd is not None
    self._mjd, self._after = d, None
    self._thread = threading.current_thread()
    if self._plan.edits:
      # MuJoCo would call the script's controller with data of our own
      callback = mujoco.get_mjcb_control()
      self._set_control(None)
      differences.apply(m, self._plan.edits)
      self._set_control(callback)
    if self._plan.start is not None:
      d.qpos[:] = self._plan.start

  def _step(self, step: Callable[..., None], m: Any, d: Any) -> None:
    if d is not self._mjd:
      self._adopt(m, d)
    self._notice_reset()
    if (
      self._was_reset and self._calls and self._calls[-1][0] == len(self._rows)
    ):
      self._calls[-1] = (*self._calls[-1][:3], True)
    row, timestep, before = self._state(), m.opt.timestep, d.time
    self._drive(d)
    m.opt.timestep = timestep * self._plan.stretch
    step(m, d)
    m.opt.timestep = timestep
    self._undrive(d)
    self._rows.append(row | {n: getattr(d, n).copy() for n in recording.DRIVE})
    self._time += timestep * self._plan.stretch
    self._clock.stepped(timestep)
    self._was_reset |= bool(d.time <= before)  # MuJoCo resets what blows up
    if self._calls and self._mjm is None and self._sends_model:
      self._mjm = copy.copy(m)
    if self._is_new_action and self._is_probing:
      self._disturb(m, d)
    self._is_new_action, self._idle_calls = False, 0
    self._after = d.time, d.qpos.copy()
    idle_steps = len(self._rows) - (self._calls[-1][0] if self._calls else 0)
    if (
      len(self._calls) >= self._plan.calls
      or self._time - self._idle_since > _IDLE_SECONDS
      or idle_steps > _IDLE_STEPS
    ):
      self.end()
    if len(self._rows) % _SIGN_OF_LIFE == 1:
      worker.ask(None)

  def _drive(self, d: Any) -> None:
    """Replaces the controls that are being mended."""
    for law in self._laws:
      values = getattr(d, law.field)
      self._own_drive.setdefault(law.field, values.copy())
      wanted = law.drive - law.kp * d.qpos[law.position]
      wanted -= law.kv * d.qvel[law.velocity]
      values[law.column] = np.clip(wanted, *law.limits)

  def _undrive(self, d: Any) -> None:
    while self._own_drive:
      field, values = self._own_drive.popitem()
      getattr(d, field)[:] = values

  def _disturb(self, m: Any, d: Any) -> None:
    """Pushes the robot, and now and then sets it down near its first pose."""
    rng, vigour = self._rng, self._plan.vigour
    turning = np.zeros(m.nv, bool)
    for joint, dof in enumerate(m.jnt_dofadr):
      if matching.is_free(m, joint):
        turning[dof + 3 : dof + 6] = True
      elif m.jnt_type[joint] != int(mujoco.mjtJoint.mjJNT_SLIDE):
        turning[m.dof_jntid == joint] = True
    if (len(self._calls) - self._plan.untouched) % _CALLS_A_POSE == 1:
      d.qpos[:], d.qvel[:] = self._rows[0]['qpos'], 0
      mujoco.mj_integratePos(
        m, d.qpos, rng.normal(size=m.nv) * turning, 0.08 * vigour
      )
      for joint, address in enumerate(m.jnt_qposadr):
        if matching.is_free(m, joint):
          half = rng.uniform(-np.pi, np.pi) / 2
          yaw = np.array([np.cos(half), 0, 0, np.sin(half)])
          quat = d.qpos[address + 3 : address + 7]
          quat[:] = geometry.product(yaw, quat)
    # a few hard pushes reach the bounds at which velocities are clipped
    hard = np.where(rng.random(m.nv) < 0.02, 8, 1) * vigour
    d.qvel += rng.normal(size=m.nv) * np.where(turning, 0.4, 0.1) * hard

  def _network(
    self, inputs: Arrays, network: Callable[[Arrays], Arrays]
  ) -> Arrays:
    reads, gives = self._plan.sizes
    self._idle_calls += 1
    if self._idle_calls > _IDLE_CALLS:
      self.end()
    # the observation is one input, or else all of them in their order
    own = [i for i, each in enumerate(inputs) if each.size == reads][:1]
    if not own and sum(each.size for each in inputs) == reads:
      own = list(range(len(inputs)))
    if not own:
      return self._other(inputs, network(inputs))
    if self._thread not in (None, threading.current_thread()):
      self.end(
        f'{self._plan.path} calls its network and steps MuJoCo in two threads, '
        'so no state belongs to a call; let it write a log, and give that'
      )

    def reading(values: np.ndarray) -> Arrays:
      pieces = np.split(values, np.cumsum([inputs[i].size for i in own])[:-1])
      changed = list(inputs)
      for i, piece in zip(own, pieces, strict=True):
        changed[i] = piece.reshape(inputs[i].shape).astype(inputs[i].dtype)
      return network(changed)

    observation = np.concatenate([inputs[i].ravel() for i in own], dtype=float)
    if self._mjd is not None:
      self._notice_reset()
    asks = self._plan.asks and self._mjd is not None
    outputs = reading(self._asked(observation)) if asks else network(inputs)
    sizes = [np.size(each) for each in outputs]
    if gives not in sizes:
      return self._other(inputs, outputs)
    index, outputs = sizes.index(gives), list(outputs)
    action = outputs[index].ravel().astype(float)
    if len(self._calls) >= self._plan.untouched:
      action = self._noisy(action, lambda x: reading(x)[index])
      given = outputs[index]
      outputs[index] = action.reshape(given.shape).astype(given.dtype)
    if asks and self._plan.asks:
      self._laws = worker.ask(action)
    self._record(observation, outputs[index].ravel().astype(float))
    return outputs

  def _other(self, inputs: Arrays, outputs: Arrays) -> Arrays:
    if inputs and outputs and self._other_sizes is None:
      self._other_sizes = inputs[0].size, np.size(outputs[0])  # type: ignore[assignment]
    return outputs

  def _asked(self, observation: np.ndarray) -> np.ndarray:
    since = self._calls[-1][0] if self._calls else len(self._rows)
    path = _stacked([self._state(), *self._rows[since:]])
    path = {name: np.roll(rows, -1, axis=0) for name, rows in path.items()}
    mended = worker.ask(Call(path, observation, self._was_reset))
    if mended is not None:
      return mended
    made, self._laws = len(self._calls), ()
    self._plan = dataclasses.replace(
      self._plan, asks=False, untouched=made, calls=made + self._plan.afterwards
    )
    return observation

  def _record(self, observation: np.ndarray, action: np.ndarray) -> None:
    if self._calls and self._calls[-1][0] == len(self._rows):
      self._was_reset |= self._calls.pop()[3]  # that one only warmed it up
    self._calls.append((len(self._rows), observation, action, self._was_reset))
    self._was_reset, self._is_new_action = False, True
    self._idle_since = self._time
    if not self._place:
      ours = os.path.dirname(__file__)
      *_, frame = (
        each
        for each in traceback.extract_stack()
        if not each.filename.startswith(ours)
      )
      self._place = f'{os.path.basename(frame.filename)}, line {frame.lineno}'

  def _noisy(
    self, action: np.ndarray, network: Callable[[np.ndarray], np.ndarray]
  ) -> np.ndarray:
    """Returns a made-up action that is no larger than the network can give.

    So a network that ends in tanh is not blamed for a clip that it never needs.
    """
    rng, size = self._rng, len(action)
    if self._reach is None:
      tried = [
        network(3 * rng.normal(size=self._plan.sizes[0])) for _ in range(16)
      ]
      self._reach = float(np.clip(np.nanmax(np.abs(tried)), 0.1, _MOST_REACH))
    reach, vigour = self._reach, self._plan.vigour
    usual = np.nan_to_num(action) / 2 + min(reach, 1) * rng.normal(
      0, 0.2 * vigour, size
    )
    spikes = reach * rng.uniform(0.5, 1, size) * rng.choice([-1, 1], size)
    is_spike = rng.random(size) < 0.06 * vigour**2
    return np.where(is_spike, spikes, usual).clip(-reach, reach)


def _stacked(rows: Sequence[Parts]) -> Parts:
  return {name: np.array([row[name] for row in rows]) for name in rows[0]}
