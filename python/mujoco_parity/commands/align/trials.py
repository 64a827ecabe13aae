"""Checks one model on one backend under many settings, and compares those."""

from collections.abc import Iterable, Mapping, Sequence
import dataclasses
import math
from typing import Any, NamedTuple, TypeAlias

from mujoco_parity import progress
from mujoco_parity.commands.check import checking
from mujoco_parity.core import results
from mujoco_parity.core.states import States
from mujoco_parity.io import models
from mujoco_parity.io import overrides

# the text of each override, by its name
Settings: TypeAlias = Mapping[str, str]


class Problem(NamedTuple):
  """What stands in the way of a match. A small change leaves it the same."""

  stage: str
  variety: int = 0  # of geom pair, constraint or sensor


class Draw(NamedTuple):
  """The states that `check` chooses with these flags."""

  seed: int
  steps: int | None


# How bad each problem is: 1, and 1 more for each factor of ten in its effect
# and in the number of its states.
Weights: TypeAlias = dict[Problem, float]

NOT_RUN = Problem('not run')  # as when the backend refuses the model
NO_VERDICT = Problem('no verdict')  # as when too many states are undecided

_NOT_RUN_WEIGHT = 1e6  # worse than any findings
_NAN_WEIGHT = 20.0
_LEAST_EFFECT = 1e-6
_MOST_RERUN = 200  # states of one finding


def texts(settings: Settings) -> tuple[str, ...]:
  """Returns the values for --override."""
  return tuple(f'{name}={text}' for name, text in settings.items())


def unaccepted(found: Iterable[results.Result]) -> list[results.Finding]:
  return [f for each in found for f in each.findings if f.accepted is None]


def problem(finding: results.Finding) -> Problem:
  return Problem(finding.stage, finding.where.variety)


def weights(found: Sequence[results.Result]) -> Weights:
  """Returns the worst of each problem in some results."""
  worst = _of_findings(found)
  for result in found:
    if result.reason and not result.stages:
      worst[NOT_RUN] = _NOT_RUN_WEIGHT
    elif result.reason:
      worst[NO_VERDICT] = 1.0
  return worst


def _of_findings(found: Sequence[results.Result]) -> Weights:
  worst: Weights = {}
  for finding in unaccepted(found):
    effect, key = finding.largest_effect, problem(finding)
    size = finding.error if effect is None else effect / _LEAST_EFFECT
    weight = _NAN_WEIGHT
    if finding.signature.finite and math.isfinite(size):
      weight = min(1 + math.log10(max(size, 1)), _NAN_WEIGHT)
    weight += math.log10(max(finding.failing_states, 1))
    worst[key] = max(worst.get(key, 0), weight)
  return worst


def _failing_states(finding: results.Finding) -> States | None:
  if finding.where.judged is None:
    return None
  return finding.where.judged.take(finding.where.failing).spaced(_MOST_RERUN)


class Trials:
  """Runs each check once, however often the search asks for it.

  Attributes:
    base: the user's model and request, with none of our settings.
    backend: its name.
    draws: the states on which settings are compared. The first are the user's.
  """

  def __init__(
    self, source: models.Source, request: checking.Request, backend: str
  ) -> None:
    self._label, self._mjm = models.label(source), models.load(source)
    if request.backend_model is not None:
      variant = models.load(request.backend_model)
      request = dataclasses.replace(request, backend_model=variant)
    self._request, self.backend = request, backend
    self._results: dict[Any, results.Result] = {}
    self.draws = [Draw(request.seed, request.steps)]
    self.base = self.job({}, self.draws[0])

  @property
  def count(self) -> int:
    return len(self._results)

  def overrides(self, settings: Settings) -> tuple[str, ...]:
    """Returns the user's own overrides that still hold, and then ours."""
    own = self._request.override
    kept = (each for each in own if overrides.split(each)[0] not in settings)
    return (*kept, *texts(settings))

  def job(self, settings: Settings, draw: Draw, **options: Any) -> checking.Job:
    """Returns the job that `check` would make, given these settings."""
    options = {
      'override': self.overrides(settings),
      **draw._asdict(),
      **options,
    }
    job = checking.Job(self._mjm, dataclasses.replace(self._request, **options))
    job.label = self._label
    return job

  def _check(
    self, settings: Settings, draw: Draw, key: Any, **options: Any
  ) -> results.Result:
    key = (frozenset(settings.items()), draw, key)
    if key not in self._results:
      quick = {'explain': False, 'save_trace': None, 'replay': False}
      job = self.job(settings, draw, **(quick | options))
      name = ' '.join(texts(settings)) or 'the model as it is'
      with progress.task(f'check {self.count + 1}: {name}'):
        result = job.check(self.backend)
      # the detail holds a copy of the model, which can be large
      self._results[key] = dataclasses.replace(result, detail=None)
    return self._results[key]

  def check(self, settings: Settings, draw: Draw) -> results.Result:
    return self._check(settings, draw, None)

  def checks(self, settings: Settings) -> list[results.Result]:
    return [self.check(settings, draw) for draw in self.draws]

  def explained(self, settings: Settings, draw: Draw) -> results.Result:
    """Returns the result of `check`, with the causes of its findings."""
    result = self.check(settings, draw)
    if not result.findings:
      return result
    return self._check(settings, draw, 'explained', explain=True)

  def where_fails(self, settings: Settings, other: Settings) -> Weights:
    """Returns the problems of `settings` in the states in which `other` fails.

    A setting changes the run that makes the states, so a rare finding can come
    or go by luck. In the same states it cannot.

    Args:
      settings: under which to check.
      other: whose failing states are checked.
    """
    failing = filter(None, map(_failing_states, unaccepted(self.checks(other))))
    if self._request.states is not None or not (groups := list(failing)):
      return {}
    result = self._check(
      settings,
      Draw(self._request.seed, None),
      (frozenset(other.items()), tuple(self.draws)),
      states=dict(States.join(groups).parts),
      ctrl=None,
      policy=None,
      levels=(min(max(self._request.levels), 2),),
      also=(),
    )
    # among hard states alone, many may be undecided
    return _of_findings([result]) if result.stages else weights([result])

  def _beside(self, settings: Settings, other: Settings) -> Weights:
    """Returns the problems, also where `other` and the user's model fail."""
    worst = weights(self.checks(settings))
    for rival in () if NOT_RUN in worst else (other, {}):
      for key, weight in self.where_fails(settings, rival).items():
        if key != NOT_RUN:  # it may be unstable in states that it never reaches
          worst[key] = max(worst.get(key, 0), weight)
    return worst

  def gain(self, old: Settings, new: Settings) -> float:
    """Returns how much better `new` is; 1 or more counts as better."""
    before, after = self._beside(old, new), self._beside(new, old)
    # a finding that can no longer be judged has not gone away
    if NO_VERDICT in after and not before.keys() & {NO_VERDICT, NOT_RUN}:
      return -math.inf
    return sum(before.values()) - sum(after.values())

  def mends(self, old: Settings, new: Settings) -> bool:
    """Whether some problem falls tenfold or goes, whatever others come."""
    wanted, before = weights(self.checks(old)), self.where_fails(old, old)
    # the failing states alone are quicker, where they show every problem
    if wanted.keys() <= before.keys():
      after = self.where_fails(new, old)
    else:
      before, after = wanted, self._beside(new, old)
    return NOT_RUN not in after and any(
      after.get(key, 0) <= weight - 1 for key, weight in before.items()
    )
