"""`policy` from end to end: three engines, a verdict, and whom to blame."""

from collections.abc import Iterator, Mapping, Sequence
import dataclasses

from mujoco_parity import errors
from mujoco_parity.commands.check import checking
from mujoco_parity.commands.policy import blame
from mujoco_parity.commands.policy import engines
from mujoco_parity.commands.policy import functions
from mujoco_parity.commands.policy import intervals
from mujoco_parity.commands.policy import metrics as metrics_lib
from mujoco_parity.commands.policy import observation
from mujoco_parity.commands.policy import starts as starts_lib
from mujoco_parity.commands.policy.episodes import Episodes
from mujoco_parity.commands.policy.episodes import Task
from mujoco_parity.commands.policy.options import Options
from mujoco_parity.commands.policy.result import Comparison
from mujoco_parity.commands.policy.result import Figures
from mujoco_parity.commands.policy.result import Metric
from mujoco_parity.core import results
from mujoco_parity.engines import refusals
from mujoco_parity.engines import registry
from mujoco_parity.io import models
from mujoco_parity.levels import overflows
from mujoco_parity.levels import variants


def compare(
  source: models.Source,
  request: checking.Request,
  given: functions.Given,
  options: Options,
  backends: Sequence[str],
) -> list[Comparison]:
  """Returns a comparison for each backend."""
  job = checking.Job(source, request)
  try:
    loaded = given.fresh()
    options.require_metrics(loaded.metrics, loaded.added_metrics)
    return [_attempt(source, job, name, given, options) for name in backends]
  finally:
    given.give_back()


def _attempt(
  source: models.Source,
  job: checking.Job,
  name: str,
  given: functions.Given,
  options: Options,
) -> Comparison:
  try:
    with models.quiet():
      return _compare(source, job, name, given, options)
  except errors.InconclusiveError as error:
    why = refusals.with_elements(job.variant, str(error))
    return Comparison(
      results.Result(job.label, name, results.INCONCLUSIVE, reason=why)
    )


def _compare(
  source: models.Source,
  job: checking.Job,
  name: str,
  given: functions.Given,
  options: Options,
) -> Comparison:
  beginning = observation.Beginning(
    job.mjm, starts_lib.choose(job, name, options)
  )
  task = Task(given, options, beginning, job.request.seed)
  reference = engines.reference(task, job.mjm)
  engines.require_repeatable(task, job.mjm, reference)
  room = job.setup(name, reference.visited).options
  backend, room, device = engines.on_backend(task, job, name, room)
  kind, shadow = engines.shadow(task, job, room.peak, reference.visited)

  metrics = metrics_lib.compare(options, reference, backend, shadow)
  figures = Figures(
    options.episodes,
    options.steps,
    options.decimation,
    options.steps * options.decimation * job.mjm.opt.timestep,
    options.confidence,
    kind,
    metrics,
    None if backend.sound.all() else backend.losses(),
  )
  verdicts = {each.verdict for each in metrics.values()}
  result = results.Result(job.label, name, results.MATCH)
  if backend.overflow:
    reason, cause = overflows.explain(room, backend.overflow)
    result = dataclasses.replace(
      result, verdict=results.INCONCLUSIVE, reason=reason, cause=cause
    )
  elif figures.lost or results.DIFFERS in verdicts:
    gap = blame.Gap(source, job, name, task, reference, backend, metrics)
    result = _differing(gap.judged())
    trials = tuple(gap.trials(result.findings))
    figures = dataclasses.replace(figures, trials=trials)
  elif results.INCONCLUSIVE in verdicts:
    result = dataclasses.replace(
      result, verdict=results.INCONCLUSIVE, reason=_undecided(metrics, options)
    )
  notes = (*result.notes, *_notes(job, result, device, shadow))
  result = dataclasses.replace(
    result,
    device=device,
    model_differences=variants.differences(job.mjm, job.variant),
    notes=tuple(dict.fromkeys(notes)),
  )
  samples = {
    each: metrics_lib.samples(each, reference, backend, shadow)
    for each in metrics
  }
  return Comparison(result, figures, samples)


def _differing(judged: results.Result) -> results.Result:
  """Keeps what the visited states show; the episodes have given the verdict."""
  notes = []
  if judged.reason:
    notes.append(f'the visited states were not all judged: {judged.reason}')
  return dataclasses.replace(
    judged, verdict=results.DIFFERS, reason=None, cause=None, notes=tuple(notes)
  )


def _undecided(metrics: Mapping[str, Metric], options: Options) -> str:
  """Says what would decide the metrics that are undecided."""
  needed = {
    name: each.episodes_needed
    for name, each in metrics.items()
    if each.verdict == results.INCONCLUSIVE
  }
  counted = {name: count for name, count in needed.items() if count}
  reasons = []
  if counted:
    reasons.append(
      f'{options.episodes} episodes are too few to decide '
      f'{", ".join(counted)}; about {max(counted.values())} are needed, or a '
      'wider margin'
    )
  if others := [name for name in needed if name not in counted]:
    reasons.append(
      f'no number of episodes would decide {", ".join(others)}, whose margin '
      'is too near to 0 or to the difference; give another margin'
    )
  moved = [
    name
    for name in counted
    if min(metrics[name].interval) > 0 or max(metrics[name].interval) < 0
  ]
  if moved and options.episodes >= intervals.FEWEST_EPISODES:
    reasons.append(
      f'the backend does change {", ".join(moved)}: give a narrower margin to '
      'look for the cause'
    )
  return '; '.join(reasons)


def _notes(
  job: checking.Job, result: results.Result, device: str, shadow: Episodes
) -> Iterator[str]:
  if job.request.states is not None:
    yield from job.sample().notes
  if note := registry.untested_version():
    yield note
  if not shadow.sound.all():
    yield f'the shadow has a NaN or a blow-up in {shadow.losses()}'
  traits = registry.find(result.backend).TRAITS
  on_cpu = device == 'cpu' and traits.other_kernels_on_gpu
  if on_cpu and result.verdict == results.MATCH:
    yield f'this ran on a CPU; on CUDA, {traits.title} runs other kernels'
