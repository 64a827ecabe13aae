"""`align` from end to end: the search, its confirmation, and the costs."""

from collections.abc import Iterator, Sequence
import dataclasses
import itertools

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.commands.align import measures
from mujoco_parity.commands.align import paste
from mujoco_parity.commands.align import search as search_lib
from mujoco_parity.commands.align import trials as trials_lib
from mujoco_parity.commands.align.result import Aligned
from mujoco_parity.commands.align.result import Alignment
from mujoco_parity.commands.align.result import Remaining
from mujoco_parity.commands.align.result import StepTime
from mujoco_parity.commands.align.trials import Draw
from mujoco_parity.commands.align.trials import Settings
from mujoco_parity.commands.check import checking
from mujoco_parity.core import results
from mujoco_parity.engines import registry
from mujoco_parity.io import models
from mujoco_parity.tasks import choosing

# Each seed explores anew, so many seeds reach more than one long run does.
_FRESH_SEEDS = 12
_FRESH_STATES = 2 * choosing.DEFAULT_STATES
_SEED_DISTANCE = 1000  # from the user's, so that their next seeds are new too
_MOST_SEARCHES = 5

_ORDER = (results.MATCH, results.INCONCLUSIVE, results.DIFFERS)


def align(
  source: models.Source,
  request: checking.Request,
  backend: str,
  unwritten: list[errors.WriteError],
) -> Aligned:
  """Returns the settings for one backend, and what confirmed them.

  Args:
    source: the model.
    request: the options of `check`.
    backend: its name.
    unwritten: receives the reason why a trace could not be saved.
  """
  trials = trials_lib.Trials(source, request, backend)
  search = search_lib.Search(trials)
  settings, fresh = _confirmed(trials, search)
  checked = {d: trials.check(settings, d) for d in (*fresh, *trials.draws)}
  worst = max(checked, key=lambda draw: _badness(checked[draw]))

  job = trials.job(settings, worst)
  shown = job.check(backend)
  unwritten += job.unwritten
  # on a GPU a finding need not show twice, and it has shown once
  if _ORDER.index(shown.verdict) < _ORDER.index(checked[worst].verdict):
    shown = checked[worst]
  checked[worst] = shown

  step_time = shift = None
  if settings and shown.stages:
    with progress.task('measuring what the settings cost'):
      before = trials.job({}, worst)
      worlds, seconds = measures.step_seconds([before, job], backend)
      step_time, shift = StepTime(worlds, *seconds), measures.shift(before, job)
  mjm, unchanged = trials.base.mjm, trials.check({}, trials.draws[0])
  alignment = Alignment(
    overrides=trials.overrides(settings),
    changes=paste.changes(mjm, settings),
    mjcf=tuple(paste.mjcf(mjm, settings)),
    python=tuple(paste.python(mjm, settings)),
    backend_python=tuple(
      paste.backend_python(registry.find(backend), settings)
    ),
    verdict_before=unchanged.verdict,
    fresh_seeds=tuple(draw.seed for draw in fresh),
    states=sum(result.states for result in checked.values()),
    step_time=step_time,
    shift=shift,
    remaining=tuple(_remaining(_explained(trials, settings, checked, worst))),
    tried=tuple(search.tried),
    checks=trials.count + 1,
  )
  return Aligned(alignment, shown, worst.seed, unchanged)


def _confirmed(
  trials: trials_lib.Trials, search: search_lib.Search
) -> tuple[Settings, list[Draw]]:
  """Returns settings, and the last fresh states on which they were checked."""
  draws = _fresh_draws(trials.base.request)
  settings = search.run({})
  for searches in itertools.count(1):
    fresh = list(itertools.islice(draws, _FRESH_SEEDS))
    if searches == _MOST_SEARCHES or not _add_failures(trials, settings, fresh):
      break
    settings, earlier = search.run(settings), settings
    if settings == earlier:
      break
  return settings, fresh


def _fresh_draws(request: checking.Request) -> Iterator[Draw]:
  """Yields new states without end; none if the user has given their own."""
  if all(x is None for x in (request.states, request.ctrl, request.policy)):
    steps = max(request.steps or 0, _FRESH_STATES)
    for seed in itertools.count(request.seed + _SEED_DISTANCE):
      yield Draw(seed, steps)


def _add_failures(
  trials: trials_lib.Trials, settings: Settings, fresh: Sequence[Draw]
) -> bool:
  """Gives the search the states that show new problems, if there are any."""
  known = trials_lib.weights(trials.checks(settings))
  found = {d: trials_lib.weights([trials.check(settings, d)]) for d in fresh}
  count = len(trials.draws)
  for draw in sorted(fresh, key=lambda each: -sum(found[each].values())):
    if found[draw].keys() - known.keys():
      trials.draws.append(draw)
      known |= found[draw]
  return len(trials.draws) > count


def _badness(result: results.Result) -> tuple[int, float, int]:
  weight = sum(trials_lib.weights([result]).values())
  return _ORDER.index(result.verdict), weight, len(result.findings)


def _explained(
  trials: trials_lib.Trials,
  settings: Settings,
  checked: dict[Draw, results.Result],
  explained: Draw,
) -> list[results.Finding]:
  """Returns the findings of all checks, with a cause for each kind of them."""
  causes = {f.signature: f.cause for f in checked[explained].findings}
  for draw, result in checked.items():
    if any(f.signature not in causes for f in result.findings):
      again = trials.explained(settings, draw).findings
      causes = {f.signature: f.cause for f in again} | causes
  return [
    dataclasses.replace(each, cause=causes.get(each.signature))
    for result in checked.values()
    for each in result.findings
  ]


def _remaining(findings: Sequence[results.Finding]) -> Iterator[Remaining]:
  """Yields each kind of finding once, at its worst; the accepted ones last."""

  def size(finding: results.Finding) -> tuple[bool, bool, float]:
    effect = finding.largest_effect or 0
    return finding.accepted is None, not finding.signature.finite, effect

  kinds: dict[results.Signature, list[results.Finding]] = {}
  for finding in sorted(findings, key=size, reverse=True):
    kinds.setdefault(finding.signature, []).append(finding)
  for worst, *others in kinds.values():
    yield Remaining(
      worst.stage,
      worst.field,
      worst.element,
      worst.cause.id if worst.cause else None,
      worst.largest_effect,
      sum(each.failing_states for each in (worst, *others)),
      worst.accepted is not None,
    )
