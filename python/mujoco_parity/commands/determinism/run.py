"""`determinism` from end to end: each mode of a backend, and what it costs."""

from collections.abc import Mapping
import dataclasses

import numpy as np

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.commands import timing
from mujoco_parity.commands import trials
from mujoco_parity.commands.check import checking
from mujoco_parity.commands.determinism import repeat
from mujoco_parity.commands.determinism.result import Determinism
from mujoco_parity.commands.determinism.result import Mode
from mujoco_parity.commands.determinism.result import Outcome
from mujoco_parity.commands.determinism.result import RUNS
from mujoco_parity.core import results
from mujoco_parity.core.change import Change
from mujoco_parity.core.states import States
from mujoco_parity.engines import backend
from mujoco_parity.engines.native import installed
from mujoco_parity.io import models
from mujoco_parity.report.html import replay
from mujoco_parity.tasks import choosing

DEFAULT_STEPS = 500
_OPTION = 'deterministic'


def check(
  job: checking.Job, name: str, worlds: int, rounds: int
) -> Determinism:
  """Returns `match` if every mode of the backend repeats bit for bit."""
  cls = installed.find(name)
  trials.require_known(Change.of(*job.request.override).options, [name])
  try:
    with models.quiet():
      steps, notes = job.request.steps or DEFAULT_STEPS, []
      if world := trials.one_world(job, [name]):
        job, plan, notes = world.job, world.start.repeat(steps), [world.note]
      else:
        plan = trials.plan(job, steps)
      plan = choosing.follow(job.reference, plan).states
      extra = Change.of(*job.request.override).options
      options = trials.options(job, plan, extra)
      with progress.task(f'loading {name}'):
        engines = {'default': cls(job.variant, options)}
      return _compare(job, name, engines, plan, worlds, rounds, notes)
  except errors.InconclusiveError as error:
    return Determinism(
      results.Result(job.label, name, results.INCONCLUSIVE, reason=str(error))
    )


def _compare(
  job: checking.Job,
  name: str,
  engines: dict[str, backend.Backend],
  plan: States,
  worlds: int,
  rounds: int,
  notes: list[str],
) -> Determinism:
  first = engines['default']
  outcomes = {'default': repeat.repeat(first, plan, worlds)}
  options = first.options
  if _OPTION in options.extra:
    label = f'{_OPTION}={options.extra[_OPTION]}'
    engines, outcomes = {label: first}, {label: outcomes['default']}
  elif _OPTION in first.EXTRA:
    extra = {**options.extra, _OPTION: 'true'}
    try:
      second = type(first)(first.mjm, dataclasses.replace(options, extra=extra))
      outcomes[_OPTION] = repeat.repeat(second, plan, worlds)
      engines[_OPTION] = second
    except (errors.InputError, errors.InconclusiveError) as error:
      notes.append(f'the deterministic mode was not run: {error}')
  else:
    notes.append(f'{name} has no deterministic mode')

  middle = plan.take([len(plan) // 2])
  costs = timing.measure(list(engines.values()), middle, worlds, rounds)
  modes = tuple(map(Mode, outcomes, outcomes.values(), costs))
  parted = [mode for mode, each in outcomes.items() if each.finding]
  mode = (parted or list(outcomes))[0]
  one, other = outcomes[mode]._tracks
  result = results.Result(
    job.label,
    name,
    results.MATCH,
    states=len(plan),
    reason=next(
      (each.reason for each in outcomes.values() if each.reason), None
    ),
    device=first.device,
    notes=tuple(notes),
    detail=results.Detail(
      job.mjm,
      one,
      {},
      np.zeros(len(one), bool),
      {'reference': one, 'backend': other},
      runs=_labels(outcomes[mode]),
    ),
  ).with_findings(_findings(outcomes))
  if job.request.replay:
    result = replay.attach(result, engines[mode].evaluate)
  return Determinism(result, worlds, modes)


def _labels(outcome: Outcome) -> tuple[str, str]:
  """Names the two tracks, which are the first two worlds to part."""
  runs, worlds = outcome.runs.first_step, outcome.worlds.first_step
  if worlds is not None and (runs is None or worlds < runs):
    return 'world 0', 'another world'
  return RUNS


def _findings(
  outcomes: Mapping[str, Outcome],
) -> tuple[results.Finding, ...]:
  """Returns where the modes part, with a remedy if one was seen to work."""
  cure, cause = outcomes.get(_OPTION), None
  if cure and not (cure.finding or cure.reason):
    cause = results.Cause(
      'nondeterminism',
      'the same runs are bitwise identical in the deterministic mode',
      f'use --override=backend.{_OPTION}=true',
    )
  return tuple(
    dataclasses.replace(each.finding, cause=cause)
    for each in outcomes.values()
    if each.finding
  )
