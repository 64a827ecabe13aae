"""`sweep` from end to end: the cost and the error of each setting."""

from collections.abc import Mapping, Sequence
import dataclasses
import itertools
import math

import numpy as np

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.commands import timing
from mujoco_parity.commands import trials
from mujoco_parity.commands.check import checking
from mujoco_parity.commands.search import Search
from mujoco_parity.commands.sweep import accuracy
from mujoco_parity.commands.sweep.result import Row
from mujoco_parity.commands.sweep.result import Sweep
from mujoco_parity.core import change as change_lib
from mujoco_parity.core import results
from mujoco_parity.core.change import Change
from mujoco_parity.engines import backend
from mujoco_parity.engines.native import installed
from mujoco_parity.io import models
from mujoco_parity.tasks import choosing

DEFAULT = 'default'  # as a value, it leaves the option alone
_SIZING_STATES = 256
_MOST_ROWS = 256
# the default bound on settling error: metres, and a share of the model's extent
_MOST_ERROR, _MOST_SHARE = 0.01, 0.01


@dataclasses.dataclass
class _Draft:
  """A row, filled in as the sweep goes."""

  settings: Mapping[str, str]
  checked: Search  # on the user's model and states, which may be a batch
  measured: Search  # on one world of them
  job: checking.Job  # of that world, under the settings
  result: results.Result
  engine: backend.Backend | None = None
  error: accuracy.Accuracy | None = None
  peak_rows: int | None = None
  costs: list[timing.Cost] = dataclasses.field(default_factory=list)

  def give_up(self, reason: str) -> None:
    failed = dataclasses.replace(self.result, reason=reason)
    self.result = failed.with_findings(failed.findings)

  def is_faithful(self, max_error: float) -> bool:
    """Whether it passes `check`, and ends near the fine run."""
    if self.result.verdict != results.MATCH or self.error is None:
      return False
    return self.error.settling.worst <= max_error

  def speed(self) -> float | None:
    """Returns the simulated world-seconds a second, at the most worlds."""
    if not self.costs:
      return None
    cost = self.costs[-1]
    return cost.worlds * self.job.mjm.opt.timestep / cost.seconds


def axes(vary: Sequence[str]) -> dict[str, list[str]]:
  """Returns the values of each NAME=VALUE,VALUE,..."""
  found: dict[str, list[str]] = {}
  for name, text in map(change_lib.split, vary):
    values = [value.strip() for value in text.split(',')]
    if not all(values):
      raise errors.InputError(f'--vary={name}={text} has an empty value')
    found[name] = list(dict.fromkeys([*found.get(name, ()), *values]))
  if (count := math.prod(map(len, found.values()))) > _MOST_ROWS:
    raise errors.InputError(
      f'--vary makes {count} rows; the most is {_MOST_ROWS}'
    )
  return found


def sweep(
  job: checking.Job,
  backends: Sequence[str],
  vary: Sequence[str],
  duration: float,
  worlds: Sequence[int] | None,
  rounds: int,
  max_error: float | None = None,
) -> Sweep:
  """Returns a row for each backend and each combination of values.

  Args:
    job: the model, and what holds for every row.
    backends: their names.
    vary: NAME=VALUE,VALUE,... for each option.
    duration: simulated seconds over which errors are measured.
    worlds: the counts to time; by default fewer on a CPU than on a GPU.
    rounds: of timing.
    max_error: the metres of settling error that a faithful row may have.
  """
  values = axes(vary)
  world = trials.one_world(job, backends)
  given, job = job, world.job if world else job
  rows = _rows(given, job, backends, values)
  with models.quiet():
    timesteps = [row.job.mjm.opt.timestep for row in rows]
    plan = world.start if world else trials.plan(job, 1, strength=0)
    truth = accuracy.Truth(job.mjm, plan, duration, timesteps)
    for index, row in enumerate(rows):
      try:
        with progress.task(f'running row {index + 1} of {len(rows)}'):
          _judge(row)
          _run(row, truth)
      except errors.InconclusiveError as error:
        row.give_up(str(error))
    _time(rows, truth, worlds, rounds)

  if max_error is None:
    max_error = min(_MOST_ERROR, _MOST_SHARE * job.mjm.stat.extent)
  scores = [_scores(r) if r.is_faithful(max_error) else None for r in rows]
  finished = [
    Row(
      parity=row.result,
      settings=row.settings,
      costs=row.costs,
      speed=row.speed(),
      peak_rows=row.peak_rows,
      error=row.error,
      best=best,
      faithful=row.is_faithful(max_error),
    )
    for row, best in zip(rows, unbeaten(scores), strict=True)
  ]
  notes = (world.note,) if world else ()
  return Sweep(
    finished, truth.timestep, duration, truth.accuracy, notes, max_error
  )


def _rows(
  given: checking.Job,
  world: checking.Job,
  backends: Sequence[str],
  values: Mapping[str, list[str]],
) -> list[_Draft]:
  """Returns empty rows, for the user's job and for one world of it."""
  named = Change.of(*world.request.override) + Change(dict.fromkeys(values, ''))
  trials.require_known(named.options, backends)
  rows = []
  for name in backends:
    checked = _search(given, name)
    measured = checked if world is given else _search(world, name)
    varied = {k: v for k, v in values.items() if _applies(k, name)}
    for chosen in itertools.product(*varied.values()):
      settings = dict(zip(varied, chosen, strict=True))
      job = measured.job(_change(settings))
      blank = results.Result(given.label, name, results.MATCH)
      rows.append(_Draft(settings, checked, measured, job, blank))
  return rows


def _applies(option: str, name: str) -> bool:
  """Whether an option is the model's, or one that this backend has."""
  own = option.removeprefix(change_lib.PREFIX)
  return own == option or own in installed.find(name).EXTRA


def _search(job: checking.Job, name: str) -> Search:
  fixed = Change.of(*job.request.override)
  fixed = fixed.without(*(k for k in fixed.settings if not _applies(k, name)))
  request = dataclasses.replace(job.request, override=fixed.overrides)
  return Search(job.mjm, request, name, job.label)


def _change(settings: Mapping[str, str]) -> Change:
  return Change({k: v for k, v in settings.items() if v != DEFAULT})


def _judge(row: _Draft) -> None:
  """Runs `check` under the row's settings."""
  if row.checked.backend != installed.NAME:
    row.result = row.checked.check(_change(row.settings))


def _run(row: _Draft, truth: accuracy.Truth) -> None:
  """Rolls the backend out, and measures how far it ends from the fine run."""
  job = row.job
  plan = truth.plan(job.mjm.opt.timestep)
  states = choosing.follow(job.reference, plan).states
  engine = row.measured.load(job, states)
  row.result = dataclasses.replace(row.result, device=engine.device)

  rolled = engine.rollout(plan)
  if rolled.overflow.any():
    raise errors.InconclusiveError('a buffer overflowed in the rollout')
  if not np.isfinite(rolled['qpos']).all():
    raise errors.InconclusiveError('the rollout is not finite')
  visited = rolled.visited(plan).spaced(_SIZING_STATES)
  row.peak_rows = choosing.peak(job.reference, visited).rows
  row.error = truth.measure(job.mjm, rolled['qpos'])
  row.engine = engine


def _time(
  rows: Sequence[_Draft],
  truth: accuracy.Truth,
  worlds: Sequence[int] | None,
  rounds: int,
) -> None:
  live = [(row, row.engine) for row in rows if row.engine]
  engines = [engine for _, engine in live]
  if worlds is None:
    on_gpu = any(engine.device != 'cpu' for engine in engines)
    worlds = (1, 64, 1024) if on_gpu else (1, 8)
  middle = truth.states.take([len(truth.states) // 2])
  for count in sorted(set(worlds)):
    costs = timing.measure(engines, middle, count, rounds)
    for (row, _), cost in zip(live, costs, strict=True):
      if isinstance(cost, str):
        row.give_up(f'at {count} worlds: {cost}')
      elif cost.overflow:
        row.give_up(f'a buffer overflowed at {count} worlds')
      else:
        row.costs.append(cost)


def _scores(row: _Draft) -> list[float] | None:
  """Returns what should be small; None for a row that did not finish."""
  speed, error = row.speed(), row.error
  if speed is None or error is None:
    return None
  return [
    -speed,
    error.settling.worst,
    error.penetration.worst if error.penetration else 0,
    error.overshoot_degrees or 0,
    error.overshoot_metres or 0,
  ]


def unbeaten(scores: Sequence[Sequence[float] | None]) -> list[bool]:
  """Returns which rows have no rival lower in one score and higher in none."""
  table = np.array([each for each in scores if each is not None])
  return [
    each is not None
    and not ((table <= each).all(axis=1) & (table < each).any(axis=1)).any()
    for each in scores
  ]
