"""`policy` from end to end: the episodes, a verdict, and a gap's cause."""

from collections.abc import Iterator, Mapping, Sequence
import dataclasses
import math
import os
import time
from typing import Any

import numpy as np

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.commands import runs
from mujoco_parity.commands.check import checking
from mujoco_parity.commands.check import diagnosis
from mujoco_parity.commands.policy import attribution
from mujoco_parity.commands.policy import bench as bench_lib
from mujoco_parity.commands.policy import describing
from mujoco_parity.commands.policy import environments
from mujoco_parity.commands.policy import functions
from mujoco_parity.commands.policy import metrics as metrics_lib
from mujoco_parity.commands.policy import models as models_lib
from mujoco_parity.commands.policy import remedies
from mujoco_parity.commands.policy import result as result_lib
from mujoco_parity.commands.policy.episodes import Episodes
from mujoco_parity.commands.policy.episodes import OutOfTimeError
from mujoco_parity.commands.policy.options import Options
from mujoco_parity.commands.policy.result import Comparison
from mujoco_parity.commands.policy.result import Figures
from mujoco_parity.commands.policy.result import Metric
from mujoco_parity.core import results
from mujoco_parity.core.change import Change
from mujoco_parity.engines import console
from mujoco_parity.engines import refusals
from mujoco_parity.engines import registry
from mujoco_parity.engines import table
from mujoco_parity.io import models
from mujoco_parity.levels import overflows
from mujoco_parity.levels import variants
from mujoco_parity.report import envelope
from mujoco_parity.report import ranking
from mujoco_parity.tasks import loading

_MOST_EXPLAINED = 3  # findings, of the stages that have a share of the gap
_LEAST_SECONDS = 30  # that must be left for work that cannot be interrupted


@dataclasses.dataclass(frozen=True)
class Inputs:
  """What the user gave; `compare_policy` documents it."""

  source: Any
  policy: Any
  metrics: Any
  terminate: Any
  backends: Sequence[str] | str | None
  request: checking.Request
  options: Options

  def __post_init__(self) -> None:
    if not loading.is_task(self.source):
      if self.metrics is None and self.terminate is None:
        raise errors.InputError(
          'a model has no rewards, so give metrics (--metrics=FILE.py:NAME); '
          'or give a task: playground:NAME, mjlab:NAME or FILE.py:NAME'
        )
      return
    request, options = self.request, self.options
    for name, value in {
      'metrics': self.metrics,
      'terminate': self.terminate,
      'summed': options.summed or None,
      'decimation': options.decimation,
      'noise': options.noise,
      'keyframe': request.keyframe,
      'states': request.states,
    }.items():
      if value is not None:
        raise errors.InputError(
          f'{name} is for a model; a task has its own starts, steps and rewards'
        )
    if 'opt.timestep' in Change.of(*request.override).settings:
      raise errors.InputError(
        "the task's own code counts on its timestep; change it in the task"
      )

  @property
  def has_checkpoint(self) -> bool:
    is_task = loading.is_task(self.source)
    return is_task and environments.is_checkpoint(self.policy)

  def given(self) -> functions.Given:
    """Returns the user's functions."""
    policy = None if self.has_checkpoint else self.policy
    if isinstance(policy, os.PathLike):
      policy = os.fspath(policy)
    metrics = {} if self.metrics is None else self.metrics
    return functions.Given(policy, metrics, self.terminate)

  def run(self) -> runs.Run:
    """Returns what a report keeps, such as the files not to replace."""
    read = [*self.given().paths(), *loading.files_of(self.source)]
    if self.has_checkpoint:
      read.append(self.policy)
    return runs.Run([self.source], (), self.request, read, can_draft=False)


def compare(inputs: Inputs) -> envelope.Report:
  """Returns the report, with a result for each backend."""
  is_task, given = loading.is_task(inputs.source), inputs.given()
  names: Sequence[str | None] = [None if is_task else table.DEFAULT]
  if (listed := inputs.backends) is not None:
    # A task may stand another backend in for a name, as Playground does for
    # MJWarp, so its names cannot be required yet.
    listed = listed.split(',') if isinstance(listed, str) else listed
    names = (
      list(dict.fromkeys(listed)) if is_task else runs.backend_names(listed)
    )
  if not names:
    raise errors.InputError('no backend was given')
  try:
    found = [_with_warnings(inputs, given, name) for name in names]
  finally:
    given.give_back()
  backends = [each.result.backend for each in found]
  return dataclasses.replace(inputs.run(), backends=backends).report(
    [each.published() for each in found], lambda: describing.describe(found)
  )


def _with_warnings(
  inputs: Inputs, given: functions.Given, name: str | None
) -> Comparison:
  """Returns one backend's comparison, with a note on what it printed."""
  with console.listening() as heard:
    found = _attempt(inputs, given, name)
  notes = (*found.result.notes, *heard.notes())
  result = dataclasses.replace(found.result, notes=notes)
  return dataclasses.replace(found, result=result)


def _attempt(
  inputs: Inputs, given: functions.Given, name: str | None
) -> Comparison:
  began, request = time.monotonic(), inputs.request
  subject: models_lib.Subject | environments.Subject
  if loading.is_task(inputs.source):
    task = loading.load(inputs.source, name, request.device)
    name = task.backend_for(name or task.backend)
    registry.require(name)
    request = dataclasses.replace(request, device=task.device)
    policy = inputs.policy if inputs.has_checkpoint else given
    subject = environments.Subject(task, policy, inputs.options, request.seed)
    job = checking.Job(task.mjm, request)
    changes = request.backend_model, request.nconmax, request.njmax
    untouched = name == task.backend and not request.override
    untouched &= all(each is None for each in changes)
  else:
    assert name is not None
    registry.require(name)
    job, untouched = checking.Job(inputs.source, request), False
    subject = models_lib.Subject(job, name, given, inputs.options)
  try:
    with models.quiet():
      return _compare(bench_lib.Bench(subject, job, name, untouched, began))
  except errors.InconclusiveError as error:
    why = refusals.with_elements(job.variant, str(error))
    return Comparison(
      results.Result(subject.label, name, results.INCONCLUSIVE, reason=why)
    )


def _looks(rounds: int) -> set[int]:
  """Returns after how many rounds the run may stop: 1, 2, 4, ... and all."""
  return {min(2**k, rounds) for k in range(math.ceil(math.log2(rounds)) + 1)}


def _compare(bench: bench_lib.Bench) -> Comparison:
  subject, job = bench.subject, bench.job
  played, looks = [], _looks(subject.rounds)
  for number in range(subject.rounds):
    played.append(bench.round(number))
    if len(played) not in looks:
      continue
    episodes = [bench.join(rounds) for rounds in zip(*played, strict=True)]
    reference, backend = episodes[:2]
    scores = metrics_lib.Engines(*(each.scores for each in episodes))
    rules = metrics_lib.Rules(subject.options, scores, len(looks))
    # an overflow of the framework's own engine is part of what it trains on
    spoilt = bool(backend.overflow) and not bench.untouched
    metrics = rules.compare(subject.is_detail, spoilt)
    blows_up = bool(backend.losses()) and not reference.losses()
    if spoilt or blows_up or rules.is_settled(metrics):
      break

  decimation = subject.options.decimation or 1
  largest = metrics_lib.largest_gap(metrics)
  figures = Figures(
    episodes=len(backend.lost),
    steps=bench.steps,
    decimation=decimation,
    seconds=bench.steps * decimation * job.mjm.opt.timestep,
    confidence=subject.options.confidence,
    shadow=bench.shadow_kind,
    metrics=metrics,
    largest_gap=largest,
    unconverged=metrics_lib.unconverged(metrics, largest),
    lost=backend.losses(),
  )
  verdict = results.DIFFERS if blows_up else metrics_lib.verdict_of(metrics)
  result = results.Result(subject.label, bench.name, verdict)
  if backend.overflow and (spoilt or verdict != results.DIFFERS):
    options = bench.comparison.setup.options
    if bench.untouched:
      options = dataclasses.replace(
        options, **subject.own_capacities()._asdict()
      )
    reason, cause = overflows.explain(options, backend.overflow)
    result = dataclasses.replace(
      result, verdict=results.INCONCLUSIVE, reason=reason, cause=cause
    )
  elif verdict == results.INCONCLUSIVE:
    reason = _undecided(figures)
    if reference.losses():
      reason = bench_lib.lost_on_reference(reference)
    result = dataclasses.replace(result, reason=reason)
  elif verdict == results.DIFFERS and subject.options.explain:
    if not blows_up:
      progress.LOGGER.info('%s; finding out why', describing.headline(figures))
    gap = attribution.Gap(bench, len(played), episodes, rules, metrics)
    result, figures = _explained(gap, result, figures)

  device = _device(bench)
  notes = (*result.notes, *_notes(bench, result, device, episodes))
  return Comparison(
    dataclasses.replace(
      result,
      device=device,
      model_differences=variants.differences(job.mjm, job.variant),
      notes=tuple(dict.fromkeys(notes)),
    ),
    figures,
    registry.find(bench.name).TRAITS.title,
    {name: rules.samples(name) for name in metrics},
    _most_different(bench, reference, backend, largest),
    bool(subject.options.margins),
  )


def _explained(
  gap: attribution.Gap, result: results.Result, figures: Figures
) -> tuple[results.Result, Figures]:
  """Adds the stages' shares, causes and remedies, as far as time allows."""
  bench, shares = gap.bench, attribution.Attribution(gap)
  findings: list[results.Finding] = []
  notes: list[str] = []
  trials: list[result_lib.Trial] = []

  def require_time() -> None:
    if bench.seconds_left() < _LEAST_SECONDS:
      raise OutOfTimeError

  unfinished = 'the stages'
  try:
    require_time()
    try:
      judged = gap.judged()
      findings = list(judged.findings)
      if judged.reason:
        notes.append(f'the visited states were not all judged: {judged.reason}')
      result = dataclasses.replace(
        judged, verdict=results.DIFFERS, reason=None, cause=None, notes=()
      )
      if gap.metric:
        shares.among_stages(findings)
    except errors.InconclusiveError as error:
      notes.append(f'the gap was not shared out among the stages: {error}')
    blamed = shares.blamed or [each.stage for each in findings]

    unfinished = 'the pairs of geoms'
    try:
      shares.among_pairs()
    except errors.InconclusiveError as error:
      notes.append(f'the gap was not narrowed to pairs of geoms: {error}')

    unfinished = 'the causes'
    ranked = [each for group in ranking.groups(findings) for each in group]
    ranked = [each for each in ranked if each.stage in blamed]
    ranked.sort(key=lambda each: blamed.index(each.stage))
    explained: list[results.Finding] = []
    for finding in ranked[:_MOST_EXPLAINED]:
      require_time()
      alone = dataclasses.replace(result, findings=(finding,))
      alone = diagnosis.explained(bench.comparison, alone)
      explained += alone.findings
      notes += alone.notes
      findings = [explained[-1] if f is finding else f for f in findings]

    unfinished = 'the remedies'
    require_time()
    for trial in remedies.trials(gap, blamed, explained, shares.suspects):
      trials.append(trial)
      if not trial.serves:
        require_time()
  except OutOfTimeError:
    notes.append(
      f'the time limit of {bench.subject.options.time_limit:g} s ended the '
      f'search at {unfinished}; --time_limit allows more'
    )
  result = dataclasses.replace(
    result, findings=tuple(findings), notes=(*shares.notes, *notes)
  )
  return result, dataclasses.replace(
    figures,
    traced=gap.metric,
    traced_steps=gap.steps,
    stages=tuple(shares.stages),
    pairs=tuple(shares.pairs),
    trials=tuple(trials),
  )


def _undecided(figures: Figures) -> str:
  """Says what would decide the metrics that are undecided."""
  undecided: Mapping[str, Metric] = {
    name: each
    for name, each in figures.metrics.items()
    if each.required and each.verdict == results.INCONCLUSIVE
  }
  needed = {
    name: each.episodes_needed
    for name, each in undecided.items()
    if each.episodes_needed
  }
  reasons = []
  if needed:
    reasons.append(
      f'{figures.episodes} episodes are too few to decide {", ".join(needed)}; '
      f'about {max(needed.values())} are needed, or a wider margin'
    )
  if others := [name for name in undecided if name not in needed]:
    reasons.append(
      f'no number of episodes would decide {", ".join(others)}, whose margin '
      'is too near to 0 or to the gap; give another margin'
    )
  return '; '.join(reasons)


def _most_different(
  bench: bench_lib.Bench, reference: Episodes, backend: Episodes, metric: str
) -> result_lib.Pair | None:
  """Returns the episode of the first round whose metric differs most."""
  if reference.film is None or backend.film is None:
    return None
  count = min(len(reference.film.starts), len(reference.lost))
  ours, theirs = (
    each.scores.values[metric][:count] for each in (reference, backend)
  )
  distance = np.where(backend.scores.sound[:count], abs(theirs - ours), np.inf)
  episode = int(np.where(reference.scores.sound[:count], distance, -1).argmax())
  return result_lib.Pair(
    episode,
    metric,
    (float(ours[episode]), float(theirs[episode])),
    bench.job.mjm,
    (reference.film.of(episode), backend.film.of(episode)),
  )


def _device(bench: bench_lib.Bench) -> str:
  if not bench.untouched:
    return bench.comparison.backend.device
  alias = str(bench.job.request.device)
  return (
    alias
    if alias == 'cpu'
    else registry.find(bench.name).devices().get(alias, alias)
  )


def _notes(
  bench: bench_lib.Bench,
  result: results.Result,
  device: str,
  episodes: Sequence[Episodes],
) -> Iterator[str]:
  subject, job = bench.subject, bench.job
  reference, backend, shadow, converged = episodes
  if backend.overflow and result.verdict == results.DIFFERS:
    yield (
      "warning: a buffer of the task's own engine overflowed in these "
      'episodes, so it drops contacts or constraints in training too'
    )
  if isinstance(subject, environments.Subject):
    yield from subject.notes
    for name in sorted(bench.fixed & subject.randomized):
      yield f'{name} was changed, so it was not randomized on any engine'
  elif job.request.states is not None:
    yield from job.sample().notes
  if bench.steps < (subject.options.steps or 0):
    yield f'the time limit ended the episodes after {bench.steps} steps'
  if note := registry.untested_version():
    yield note
  if result.verdict == results.DIFFERS and reference.losses():
    yield bench_lib.lost_on_reference(reference)
  for title, each in (('the shadow', shadow), ('converged MuJoCo', converged)):
    if each.losses() and each is not reference:
      yield f'{title} has a NaN or a blow-up in {each.losses()}'
  traits = registry.find(result.backend).TRAITS
  on_cpu = device == 'cpu' and traits.other_kernels_on_gpu
  if on_cpu and result.verdict == results.MATCH:
    yield f'this ran on a CPU; on CUDA, {traits.title} runs other kernels'
