"""Tries a task at the ends of its randomization and of its actions.

The task's own environment runs on CPU MuJoCo, with its resets and pushes. Each
world is at one corner of the ranges, and the actions jump between their limits.
"""

import collections
from collections.abc import Iterator, Mapping, Sequence
import dataclasses
import itertools
from typing import Any

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.commands.check import checking
from mujoco_parity.commands.guard import needs
from mujoco_parity.commands.guard import overflows
from mujoco_parity.commands.guard import places
from mujoco_parity.commands.guard import replay as replay_lib
from mujoco_parity.commands.guard import result as result_lib
from mujoco_parity.core import results
from mujoco_parity.core.change import Change
from mujoco_parity.core.states import States
from mujoco_parity.core.worlds import Edit
from mujoco_parity.core.worlds import Worlds
from mujoco_parity.engines import cpu
from mujoco_parity.engines import interface
from mujoco_parity.engines import watching
from mujoco_parity.engines.reference import constants
from mujoco_parity.io import incidents
from mujoco_parity.io import models
from mujoco_parity.levels import variants
from mujoco_parity.report import checks
from mujoco_parity.tasks import swap
from mujoco_parity.tasks import task as task_lib
from mujoco_parity.tasks import visited

_WORLDS = 32
_ACTIONS = 64
_HOLDS = (1, 4, 16)  # actions for which a limit is held; the worlds take turns
_TOGETHER = 0.999  # the correlation of two numbers that one draw has set


def add(
  found: Sequence[results.Result], source: Any, request: checking.Request
) -> list[results.Result]:
  """Returns the results of a check, with what a task's corners have shown."""
  is_asked = 3 in request.levels and not request.chooses_states
  if not (isinstance(source, task_lib.Task) and is_asked):
    return list(found)
  notes, figures = list[str](), dict[str, Any]()
  lead = 'the corners of the task were not tried'
  with errors.noted(notes, lead), models.quiet(), np.errstate(all='ignore'):
    try:
      notes, figures = _tried(source, request.with_room())
    except swap.UnfilledError as error:
      notes.append(f'{lead}: {error}')
  return [
    dataclasses.replace(
      each,
      notes=(*each.notes, *notes),
      extra={**each.extra, 'corners': figures or None},
    )
    for each in found
  ]


def of(
  mjm: mujoco.MjModel, edits: Mapping[str, Edit], count: int, seed: int
) -> dict[str, Edit]:
  """Returns worlds whose numbers are each the least or the most that was drawn.

  Numbers that belong together, such as a servo's gain and bias or those of a
  quaternion, are all taken from one drawn world.

  Args:
    mjm: the model.
    edits: of the worlds that the task has drawn.
    count: how many corners to return.
    seed: of those that are left once each field has gone against the others.
  """
  varied = {
    name: edit
    for name, edit in edits.items()
    if len(edit.values) > 1 and variants.is_chosen(name)
  }
  if not varied:
    return dict(edits)
  owners = [(n, c) for n, edit in varied.items() for c in edit.columns.tolist()]
  drawn = np.hstack([edit.values for edit in varied.values()]).astype(float)
  leaders = _leaders(owners, drawn)
  fields = np.array([list(varied).index(owners[at][0]) for at in leaders])
  alone = np.eye(len(varied), dtype=bool)[:, fields]
  planned = [np.zeros(len(owners), bool), np.ones(len(owners), bool)]
  planned += itertools.chain(*zip(alone, ~alone, strict=True))
  by_chance = np.random.default_rng(seed).random((count, len(owners))) < 0.5
  is_high = np.vstack([planned, by_chance[:, leaders]])[:count]
  # a negative number, such as a servo's bias, is high where it is large
  sizes = drawn[:, leaders] * np.where(drawn[:, leaders].max(0) > 0, 1, -1)
  donors = np.where(is_high, sizes.argmax(axis=0), sizes.argmin(axis=0))
  values = watching.split(
    drawn[donors, np.arange(len(owners))],
    {name: len(edit.columns) for name, edit in varied.items()},
  )
  found = {n: Edit(e.columns, e.values[:1]) for n, e in edits.items()}
  found |= {n: Edit(varied[n].columns, each) for n, each in values.items()}
  rows = np.arange(count)
  # what the task works out from its draws must follow the corners too
  kept = [name for name in replay_lib.DERIVED if name in edits]
  fresh = constants.recomputed(mjm, Worlds(count, rows, rows, found), kept)
  found |= {n: Edit(np.arange(v.shape[1]), v) for n, v in fresh.items()}
  for name in edits.keys() & set(constants.BOUNDS):
    found[name] = Edit(edits[name].columns, edits[name].values.max(0)[None])
  return found


def _leaders(owners: list[tuple[str, int]], drawn: np.ndarray) -> np.ndarray:
  """Returns, for each number, the first of those that belong with it."""
  centered = drawn - drawn.mean(axis=0)
  unit = centered / np.maximum(np.linalg.norm(centered, axis=0), 1e-300)
  leaders = np.arange(len(owners))
  for at, (name, column) in enumerate(owners):
    alike = np.abs(unit[:, at] @ unit[:, :at]) > _TOGETHER
    if name.endswith('quat') and at and owners[at - 1][0] == name:
      alike[-1] |= owners[at - 1][1] // 4 == column // 4
    if alike.any():
      leaders[at] = leaders[alike.argmax()]
  return leaders


class _Engine(cpu.Engine):
  """Keeps its own worlds, whatever the environment draws, and watches them."""

  def __init__(self, mjm: mujoco.MjModel, states: States) -> None:
    super().__init__(mjm, states)
    self.worlds = states.worlds
    self.contacts = self.rows = self.mean_contacts = 0.0
    self.blown = np.zeros(len(states), bool)
    self.first: tuple[int, States] | None = None  # world, and its last states
    self._rule = watching.Rule.of(mjm, watching.MAX_SPEED)
    self._names = tuple(states.parts)
    self._ring: collections.deque[dict[str, np.ndarray]]
    self._ring = collections.deque(maxlen=watching.MOST_STEPS)

  def set_worlds(self, worlds: Worlds | None) -> None:
    del worlds

  def step(self, count: int = 1) -> None:
    lost = np.zeros(len(self), bool)
    for _ in range(count):
      self._ring.append(self.read(*self._names))
      super().step()
      after = self.read('qpos', 'qvel', 'act', 'qacc_warmstart', 'ncon', 'nefc')
      lost |= self.mishaps().unstable
      lost |= self._rule.bits(after) & watching.BLOWN != 0
      if lost.any() and not self.first:
        world = int(lost.argmax())
        rows = {
          n: [each[n][world] for each in self._ring] for n in self._ring[0]
        }
        self.first = world, States.of(rows)
      self.blown |= lost
      if (sound := ~self.blown).any():
        self.contacts = max(self.contacts, after['ncon'][sound].max())
        self.rows = max(self.rows, after['nefc'][sound].max())
        self.mean_contacts = max(
          self.mean_contacts, after['ncon'][sound].mean()
        )
    self._mishaps = interface.Mishaps(self.mishaps().overflow, lost)


def _tried(
  task: task_lib.Task, request: checking.Request
) -> tuple[list[str], dict[str, Any]]:
  seen = visited.of(task, request.seed, request.steps)
  change, engines = Change.of(*request.override), list[_Engine]()
  count = min(_WORLDS, seen.recording.worlds)
  edits = {
    k: v for k, v in seen.recording.edits.items() if k not in change.settings
  }

  def physics(mjm: mujoco.MjModel, states: States) -> interface.Engine:
    mjm = change.model(mjm)
    corners = of(mjm, edits, count, request.seed)
    worlds = swap.worlds_of(mjm, task.backend, count, corners)
    engines.append(_Engine(mjm, States(states.parts, worlds)))
    return engines[-1]

  with progress.task(
    f'trying the corners of {task.label}', _ACTIONS, 'steps'
  ) as shown:
    episodes = task.start(count, request.seed, physics)
    for actions in _limits(count, task.action_size, request.seed):
      episodes.step(actions)
      shown.done += 1
  engine = engines[-1]
  # Playground sizes its pool for the batch of training, whatever batch runs
  sized_for = (
    task.worlds if task.framework == 'playground' else seen.recording.worlds
  )
  given = seen.own.reader.capacities(seen.own.data, sized_for)
  figures = {
    'worlds': count,
    'unstable': int(engine.blown.sum()),
    'most_contacts': int(engine.contacts),
    'most_rows': int(engine.rows),
    'nconmax': overflows.with_headroom(engine.mean_contacts, 4),
    'njmax': overflows.with_headroom(engine.rows),
  }
  notes = list(_instability(task, engine))
  nconmax, njmax = (
    request.nconmax or given.nconmax,
    request.njmax or given.njmax,
  )
  if njmax and engine.rows > njmax:
    notes.append(
      f'{checks.WARNING}at the ends of its ranges and actions, a world needs '
      f'{engine.rows:.0f} constraint rows, and njmax is {njmax}. The rest '
      f'would be dropped; set njmax={figures["njmax"]}'
    )
  if nconmax and engine.mean_contacts > nconmax:
    notes.append(
      f'{checks.WARNING}at the ends of its ranges and actions, the worlds have '
      f'{engine.mean_contacts:.1f} contacts on average, and nconmax is '
      f'{nconmax}. The rest would be dropped; set nconmax={figures["nconmax"]}'
    )
  if not notes:
    room = (
      f'. Buffers of nconmax={figures["nconmax"]} and njmax={figures["njmax"]} '
      'a world would hold their contacts and rows'
    )
    notes.append(
      f'nothing blew up on MuJoCo in {count} worlds at the extremes of the '
      f'randomization, over {_ACTIONS} control steps with actions of -1 and 1'
      + (room if njmax else '')
    )
  return notes, figures


def _limits(count: int, size: int, seed: int) -> Iterator[np.ndarray]:
  """Yields actions of -1 and 1, which some worlds hold longer than others."""
  signs = np.random.default_rng(seed).choice(
    [-1.0, 1.0], (_ACTIONS, count, size)
  )
  holds = np.resize(_HOLDS, count)
  for step in range(_ACTIONS):
    yield signs[step // holds, np.arange(count)]


def _instability(task: task_lib.Task, engine: _Engine) -> Iterator[str]:
  """Yields a warning of corners that blow up, with what the first one needs."""
  if not engine.first:
    return
  (world, rows), worlds = engine.first, engine.worlds
  edits = {
    name: Edit(edit.columns, edit.of(np.array([world])))
    for name, edit in (worlds.edits if worlds else {}).items()
  }
  incident = incidents.Incident(
    kind='runaway',
    world=world,
    worlds=len(engine),
    step=len(rows),
    backend=task.backend,
    device='cpu',
    max_speed=watching.MAX_SPEED,
    room={},
    options={},
    versions={},
    mjm=engine.mjm,
    edits=edits,
    steps=np.arange(len(rows)),
    parts=rows.parts,
    written=np.zeros(len(rows), bool),
  )
  replay = replay_lib.Replay(incident, task.backend)
  text = (
    f'{checks.WARNING}{engine.blown.sum()} of {len(engine)} corners of its '
    'ranges blow up on MuJoCo, under actions of -1 and 1'
  )
  if (outcome := replay.run('reference')).blows_up:
    place = places.find(replay, 'reference', outcome)
    text += f'. One begins in the stage {place.stage}, at {place.element}'
    for need in needs.find(replay, 'reference')[:3]:
      text += f'. {result_lib.sentence(need).removesuffix(".")}'
  yield text
