"""Dates the releases of the engines in which a policy's results move.

The task and the policy run here, in the user's environment, and so are the same
for every release. Only the physics under them runs in a release's environment:
once its backend, and once its CPU MuJoCo. Episodes are paired by their seed.
"""

from collections.abc import Iterator, Mapping, Sequence
import dataclasses
import functools
import itertools
import math
import pathlib
from typing import Any

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.commands import worker as worker_lib
from mujoco_parity.commands.bisect import environments
from mujoco_parity.commands.bisect import releases
from mujoco_parity.commands.bisect import search
from mujoco_parity.commands.check import checking
from mujoco_parity.commands.diff import closed_loop
from mujoco_parity.commands.policy import episodes as episodes_lib
from mujoco_parity.commands.policy import intervals
from mujoco_parity.commands.reduce import flatten
from mujoco_parity.commands.reduce import tree
from mujoco_parity.core import results
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.change import Change
from mujoco_parity.core.record import Peak
from mujoco_parity.core.states import States
from mujoco_parity.core.worlds import Worlds
from mujoco_parity.engines import backend as backend_lib
from mujoco_parity.engines import cpu
from mujoco_parity.engines import interface
from mujoco_parity.engines import registry
from mujoco_parity.io import models
from mujoco_parity.report import checks
from mujoco_parity.report import document
from mujoco_parity.tasks import swap
from mujoco_parity.tasks import task as task_lib

EPISODES, STEPS = 32, 200
BACKEND, MUJOCO = SIDES = 'backend', 'mujoco'

_METRICS = episodes_lib.RETURN, episodes_lib.TERMINATED, episodes_lib.DURATION
_ERROR_RATE = 0.05
_ROUNDING, _OF_MEAN, _OF_DEVIATION = 1e-4, 0.01, 0.1  # as in `policy`
_PEAK, _MOST_GROWTHS = Peak(32, 128), 3

Outcomes = Mapping[str, closed_loop.Outcome]  # by side


class _Host:
  """Is the engine, in the other environment's process."""

  current: '_Host'

  def __init__(
    self,
    model: str,
    backend: str,
    is_reference: bool,
    options: backend_lib.Options,
    states: States,
  ) -> None:
    self._mjm, self._backend = models.load(model), backend
    default = states_lib.initial(self._mjm).repeat(len(states))
    first = States(
      default.replace(states.parts).parts, self._own(states.worlds)
    )
    self.engine: interface.Engine
    if is_reference:
      self.engine = cpu.Engine(self._mjm, first)
    else:
      self.engine = registry.find(backend)(self._mjm, options).start(first)

  def _own(self, worlds: Worlds | None) -> Worlds | None:
    """What follows from a world's values is this release's to derive."""
    if not (worlds and worlds.edits):
      return None
    return swap.worlds_of(self._mjm, self._backend, worlds.size, worlds.edits)

  def run(
    self, orders: Sequence[tuple[str, Any]], fields: Sequence[str]
  ) -> tuple[dict[str, Any], interface.Mishaps]:
    for method, argument in orders:
      given = self._own(argument) if method == 'set_worlds' else argument
      getattr(self.engine, method)(*(() if method == 'forward' else (given,)))
    return {n: self.engine.field(n) for n in fields}, self.engine.mishaps()


def _begin(*arguments: Any) -> None:
  with models.quiet():
    _Host.current = _Host(*arguments)


def _run(*arguments: Any) -> Any:
  with models.quiet():
    return _Host.current.run(*arguments)


class _Remote(interface.Engine):
  """An engine in another process. A step and all that it gives are one call."""

  def __init__(
    self,
    worker: worker_lib.Worker,
    setup: Sequence[Any],
    overflows: list[bool],
    mjm: mujoco.MjModel,
    states: States,
  ) -> None:
    super().__init__(mjm, len(states))
    self._worker, self._overflows = worker, overflows
    self._orders: list[tuple[str, Any]] = []
    self._fields: dict[str, Any] = dict.fromkeys(states_lib.EVOLVING)
    self._mishaps = super().mishaps()
    worker.call(_begin, *setup, states)

  def _send(self, *order: tuple[str, Any]) -> None:
    orders, self._orders = [*self._orders, *order], []
    self._fields, self._mishaps = self._worker.call(
      _run, orders, list(self._fields)
    )
    self._overflows.append(bool(self._mishaps.overflow.any()))

  def write(self, parts: Mapping[str, np.ndarray]) -> None:
    self._orders.append(('write', dict(parts)))

  def set_worlds(self, worlds: Worlds | None) -> None:
    self._orders.append(('set_worlds', worlds))

  def step(self, count: int = 1) -> None:
    self._send(('step', count))

  def forward(self) -> None:
    self._send(('forward', None))

  def field(self, name: str) -> np.ndarray | None:
    if self._orders or name not in self._fields:
      self._fields[name] = None
      self._send()
    return self._fields[name]

  def mishaps(self) -> interface.Mishaps:
    return self._mishaps


@dataclasses.dataclass(frozen=True)
class Move:
  """A metric that is shown to differ between two releases, on one side."""

  side: str
  metric: str
  before: float
  after: float
  interval: tuple[float, float]


@dataclasses.dataclass(frozen=True)
class Dated:
  """A policy over the releases of a backend.

  Attributes:
    label: the task's.
    backend: its name.
    package: whose releases these are.
    versions: all that were asked for, the oldest first.
    ran: the episodes of those that ran, in that order.
    skipped: why each of the others that were tried did not.
  """

  label: str
  backend: str
  package: str
  versions: Sequence[str]
  ran: Mapping[str, Outcomes]
  skipped: Mapping[str, str]

  def gaps(
    self, old: str, new: str
  ) -> dict[tuple[str, str], intervals.Difference]:
    looks = max(len(self.versions) - 1, 1) * len(SIDES) * len(_METRICS)
    return {
      (side, metric): intervals.Difference.between(
        before.astype(float),
        after.astype(float),
        metric == episodes_lib.TERMINATED,
        _ERROR_RATE / (2 * looks),
      )
      for side in SIDES
      for metric, before, after in zip(
        _METRICS, self.ran[old][side], self.ran[new][side], strict=True
      )
    }

  def moves(self, old: str, new: str) -> list[Move]:
    found = []
    for (side, metric), gap in self.gaps(old, new).items():
      before = self.ran[old][side].summary()[metric]
      if gap.least > 0 and abs(gap.mean) > _ROUNDING * abs(before):
        found.append(
          Move(side, metric, before, before + gap.mean, gap.interval)
        )
    return found

  def changes(self) -> list[tuple[str, str, list[Move]]]:
    """Returns the neighbours between which results move, or else the ends."""
    ran = list(self.ran)
    for compared in (ran, ran[:1] + ran[1:][-1:]):
      pairs = itertools.pairwise(compared)
      found = [(old, new, self.moves(old, new)) for old, new in pairs]
      if found := [each for each in found if each[2]]:
        return found
    return []

  def _doubt(self) -> str | None:
    """Says why the two ends are not shown to give the same results."""
    old, new = self.versions[0], self.versions[-1]
    if missing := [each for each in (old, new) if each not in self.ran]:
      return f'{" and ".join(missing)} could not be run'
    for side in SIDES:
      returns = self.ran[old][side].returns
      margin = max(
        _OF_MEAN * abs(returns.mean()), _OF_DEVIATION * returns.std()
      )
      gap = self.gaps(old, new)[side, episodes_lib.RETURN]
      if gap.verdict(margin) != results.MATCH:
        low, high = gap.interval
        return (
          f'no result is shown to move, but the return may have by '
          f'{low:.2g} to {high:.2g}; more --episodes would tell'
        )
    return None

  def published(self) -> results.Result:
    """The verdict is whether the last release gives the first one's results."""
    ran = list(self.ran)
    moved = len(ran) > 1 and self.moves(ran[0], ran[-1])
    reason = None if moved else self._doubt()
    verdict = results.INCONCLUSIVE if reason else results.MATCH
    extra = {
      'package': self.package,
      'changes': [
        {'from': old, 'to': new, 'moves': moves}
        for old, new, moves in self.changes()
      ],
      'judged': {
        release: {side: each.summary() for side, each in sides.items()}
        for release, sides in self.ran.items()
      },
      'skipped': self.skipped,
      'not_run': [v for v in self.versions if v not in {*ran, *self.skipped}],
    }
    return results.Result(
      self.label,
      self.backend,
      results.DIFFERS if moved else verdict,
      reason=reason,
      extra={'bisect': extra},
    )


class _Runner:
  """Runs the same episodes on the engines of any release."""

  def __init__(
    self,
    task: task_lib.Task,
    policy: Any,
    backend: str,
    request: checking.Request,
    sizes: tuple[int, int],
    model: pathlib.Path,
  ) -> None:
    self._task, self._backend, self._request = task, backend, request
    self._count, self._steps, self._model = *sizes, model
    # a first start lets bad input fail before anything is installed
    example = task.start(self._count, request.seed, cpu.Engine).observation
    self._network = closed_loop.network(policy, task, [], example)
    change = Change.of(*request.override)
    self._options = change.options
    model.write_text(
      tree.render(flatten.flatten(task, change.model(task.mjm)).root)
    )

  def outcomes(self, python: pathlib.Path, title: str) -> Outcomes:
    with worker_lib.Worker(python=python, most_calls=math.inf) as worker:
      found = {}
      for side in SIDES:
        with progress.task(f'{title}: running the policy on its {side}'):
          found[side] = self._outcome(worker, side)
      return found

  def _outcome(
    self, worker: worker_lib.Worker, side: str
  ) -> closed_loop.Outcome:
    request = self._request
    for growth in range(_MOST_GROWTHS):
      peak = Peak(*(each * 4**growth for each in _PEAK))
      options = backend_lib.Options(
        peak, request.device, request.nconmax, request.njmax, self._options,
        worlds=self._count,
      )  # fmt: skip
      setup = str(self._model), self._backend, side == MUJOCO, options
      overflows: list[bool] = []
      physics = functools.partial(_Remote, worker, setup, overflows)
      started = self._task.start(self._count, request.seed, physics)
      found = closed_loop.run_episodes(
        started, self._network(self._count), self._steps
      )
      del started  # mjlab can then use its environment again
      if not any(overflows):
        return found
    raise errors.InconclusiveError('its contacts or rows overflow')


def bisect(
  task: task_lib.Task,
  policy: Any,
  backend: str,
  request: checking.Request,
  versions: Sequence[str],
  every: bool,
  episodes: int | None,
  folder: pathlib.Path,
) -> Dated:
  """Runs as few releases as it takes; `every` runs all in between."""
  package, (old, new) = releases.package(backend), releases.ends(versions)
  count = EPISODES if episodes is None else episodes
  if count < intervals.FEWEST_EPISODES:
    raise errors.InputError(
      f'give at least {intervals.FEWEST_EPISODES} episodes'
    )
  sizes = count, min(request.steps or STEPS, task.episode_steps)
  runner = _Runner(task, policy, backend, request, sizes, folder / 'task.xml')
  uv = environments.Environments()
  with progress.task(f'listing the releases of {package}'):
    listed = releases.between(uv, package, old, new)
  skipped, ran = (
    releases.absent(package, listed, (old, new)),
    dict[str, Outcomes](),
  )
  asked = sorted([*listed, *skipped], key=releases.order)
  found = Dated(task.label, backend, package, asked, ran, skipped)
  kinds: list[str] = []  # the first release of each kind of results

  def judge(place: int) -> str | None:
    release = listed[place]
    try:
      with progress.task(f'installing {package} {release}, once'):
        needs = releases.requirements(backend, release)
        python = uv.python(f'{package}-{release}', needs)
      ran[release] = runner.outcomes(python, f'{package} {release}')
    except (
      errors.InconclusiveError, errors.InputError, worker_lib.IncidentError,
      worker_lib.BugError,
    ) as error:  # fmt: skip
      skipped[release] = str(error).strip().splitlines()[-1]
      return None
    alike = [each for each in kinds if not found.moves(each, release)]
    if not alike:
      kinds.append(release)
      return release
    # a release between two kinds may be told from neither
    return min(alike, key=lambda each: _distance(found, each, release))

  search.run(len(listed), judge, range(len(listed)) if every else ())
  return dataclasses.replace(found, ran={v: ran[v] for v in listed if v in ran})


def _distance(found: Dated, old: str, new: str) -> float:
  gaps = found.gaps(old, new)
  return max(abs(gaps[side, episodes_lib.RETURN].mean) for side in SIDES)


def describe(found: Dated) -> document.Document:
  result = found.published()
  ends = f'{found.versions[0]} to {found.versions[-1]}'
  return document.Document(
    result.verdict,
    f'the policy of {checks.subject(result)}, {found.package} {ends}',
    [*checks.reason(result), *_blocks(found, result)],
    "Bisect: in which releases do the policy's results move?",
  )


def _blocks(found: Dated, result: results.Result) -> Iterator[document.Block]:
  titles = {BACKEND: 'the backend', MUJOCO: 'CPU MuJoCo'}
  for old, new, moves in found.changes():
    yield document.Items(
      f'The results move from {old} to {new}:',
      [
        f'{m.metric} on {titles[m.side]}: {m.before:.4g} to {m.after:.4g} (by '
        f'{m.interval[0]:.2g} to {m.interval[1]:.2g})'
        for m in moves
      ],
    )
  if result.verdict == results.MATCH:
    yield 'The policy fares the same in the first and the last release.'
  columns = [
    f'{metric} on {titles[side]}' for side in SIDES for metric in _METRICS[:2]
  ]
  rows = [
    [
      release,
      *(f'{sides[s].summary()[m]:.4g}' for s in SIDES for m in _METRICS[:2]),
    ]
    for release, sides in found.ran.items()
  ]
  if rows:
    yield document.Table(['release', *columns], rows)
  for release, why in found.skipped.items():
    yield f'The search skipped {release}: {why}'
  if not_run := result.extra['bisect']['not_run']:
    yield f'These were not run: {", ".join(not_run)}; --every runs them.'
