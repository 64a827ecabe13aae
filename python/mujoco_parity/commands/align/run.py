"""`align` from end to end: the search, its confirmation, and the costs."""

from collections.abc import Iterator, Sequence
import dataclasses
import itertools

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.commands.align import measures
from mujoco_parity.commands.align import result as result_lib
from mujoco_parity.commands.align import trials as trials_lib
from mujoco_parity.commands.align.descent import Descent
from mujoco_parity.commands.align.result import Aligned
from mujoco_parity.commands.align.result import Alignment
from mujoco_parity.commands.align.result import Remaining
from mujoco_parity.commands.align.result import StepTime
from mujoco_parity.commands.align.trials import Draw
from mujoco_parity.commands.check import checking
from mujoco_parity.commands.search import Search
from mujoco_parity.core import change as change_lib
from mujoco_parity.core import results
from mujoco_parity.core.change import Change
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
  search = Search(source, request, backend)
  trials = trials_lib.Trials(search)
  descent = Descent(trials)
  settings, fresh = _confirmed(trials, descent)
  checked = {d: trials.check(settings, d) for d in (*fresh, *trials.draws)}
  worst = max(checked, key=lambda draw: _badness(checked[draw]))

  job = search.job(settings, **worst._asdict())
  shown = job.check(backend)
  unwritten += job.unwritten
  # on a GPU a finding need not show twice, and it has shown once
  if _ORDER.index(shown.verdict) < _ORDER.index(checked[worst].verdict):
    shown = checked[worst]
  checked[worst] = shown

  step_time = shift = None
  if settings and shown.stages:
    with progress.task('measuring what the settings cost'):
      before = search.job(Change(), **worst._asdict())
      worlds, seconds = measures.step_seconds(search, [before, job])
      step_time = StepTime(worlds, *seconds)
      shift = dataclasses.replace(
        measures.shift(before, job),
        from_converged_before=descent.ruler.distance(Change()),
        from_converged_after=descent.ruler.distance(settings),
      )
  mjm, unchanged = search.base.mjm, trials.check(Change(), trials.draws[0])
  own_style = change_lib.backend_style(registry.find(backend).option_line)
  alignment = Alignment(
    overrides=search.overrides(settings),
    changes=tuple(result_lib.Change(*each) for each in settings.on(mjm)),
    mjcf=settings.paste(mjm, change_lib.mjcf),
    python=settings.paste(mjm, change_lib.python),
    backend_python=settings.paste(mjm, own_style),
    verdict_before=unchanged.verdict,
    fresh_seeds=tuple(draw.seed for draw in fresh),
    states=sum(result.states for result in checked.values()),
    step_time=step_time,
    shift=shift,
    remaining=tuple(_remaining(_explained(trials, settings, checked, worst))),
    tried=tuple(descent.tried),
    checks=search.checks + 1,
    framework=settings.paste(mjm, search.task.style) if search.task else (),
    moves_away=bool(settings) and descent.ruler.moves_away(Change(), settings),
    rejected=tuple(
      text for each in descent.rejected(settings) for text in each.overrides
    ),
  )
  return Aligned(alignment, shown, worst.seed, unchanged)


def _confirmed(
  trials: trials_lib.Trials, descent: Descent
) -> tuple[Change, list[Draw]]:
  """Returns settings, and the last fresh states on which they were checked."""
  draws = _fresh_draws(trials.search.base.request)
  settings = descent.run(Change())
  for searches in itertools.count(1):
    fresh = list(itertools.islice(draws, _FRESH_SEEDS))
    if searches == _MOST_SEARCHES or not _add_failures(trials, settings, fresh):
      break
    settings, earlier = descent.run(settings), settings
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
  trials: trials_lib.Trials, settings: Change, fresh: Sequence[Draw]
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
  settings: Change,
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
