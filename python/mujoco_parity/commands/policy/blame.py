"""Judges the states that a policy visited, and tries what might be to blame."""

from collections.abc import Callable, Iterator, Mapping, Sequence
import copy
import dataclasses

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.commands.check import checking
from mujoco_parity.commands.policy import engines
from mujoco_parity.commands.policy import intervals
from mujoco_parity.commands.policy import metrics as metrics_lib
from mujoco_parity.commands.policy import observation
from mujoco_parity.commands.policy import result as result_lib
from mujoco_parity.commands.policy.episodes import Episodes
from mujoco_parity.commands.policy.episodes import Task
from mujoco_parity.commands.policy.result import Metric
from mujoco_parity.commands.policy.result import Trial
from mujoco_parity.core import results
from mujoco_parity.core.states import States
from mujoco_parity.inputs import models
from mujoco_parity.levels import variants
from mujoco_parity.sampling import choosing

VARIANT = 'backend_model'

_JUDGED_STATES = 128  # of each engine's episodes
_MOST_SINGLE = 4  # parameters of a stage, to be tried one by one


class _Visited(checking.Job):
  """A check of the states that the episodes came through."""

  def __init__(
    self, source: models.Source, request: checking.Request, states: States
  ) -> None:
    super().__init__(source, dataclasses.replace(request, levels=(1, 2)))
    self._visited = choosing.Sample(states, 1)

  def sample(self) -> choosing.Sample:
    return self._visited


@dataclasses.dataclass(frozen=True, eq=False)
class Gap:
  """The episodes of two engines, which do not agree."""

  source: models.Source
  job: checking.Job
  name: str  # of the backend
  task: Task
  reference: Episodes
  backend: Episodes
  metrics: Mapping[str, Metric]

  def judged(self) -> results.Result:
    """Returns what `check` makes of states from both engines' episodes."""
    states = States.join([
      self.backend.before_loss,
      self.backend.visited.spaced(_JUDGED_STATES),
      self.reference.visited.spaced(_JUDGED_STATES),
    ])  # fmt: skip
    states = states.take(states.finite())
    return _Visited(self.source, self.job.request, states).check(self.name)

  def trials(self, findings: Sequence[results.Finding]) -> Iterator[Trial]:
    """Yields a trial for each remedy, and for what a variant has changed."""
    yield from self._parameter_trials()
    remedies = {
      f.cause.overrides: f.cause.id
      for f in findings
      if f.cause and f.cause.overrides
    }
    tried = [
      self._trial(Trial(cause, overrides), self._overridden)
      for overrides, cause in remedies.items()
    ]
    yield from tried
    if len(tried) > 1 and all(t.accounts_for != result_lib.ALL for t in tried):
      together = Trial(
        ' and '.join(dict.fromkeys(remedies.values())),
        tuple(dict.fromkeys(each for some in remedies for each in some)),
      )
      yield self._trial(together, self._overridden)

  def _parameter_trials(self) -> Iterator[Trial]:
    """Tries the parameters of each stage together, and then narrows them."""

    def trial(names: Sequence[str]) -> Trial:
      return self._trial(Trial(VARIANT, parameters=tuple(names)), self._adopted)

    groups = variants.chosen_by_stage(self.job.mjm, self.job.variant).values()
    closed = False
    for names in groups:
      found = trial(names)
      if found.accounts_for == result_lib.ALL:
        closed = True
        singles = (trial([n]) for n in names if 1 < len(names) <= _MOST_SINGLE)
        found = next(
          (t for t in singles if t.accounts_for == result_lib.ALL), found
        )
      yield found
    if len(groups) > 1 and not closed:
      yield trial([name for names in groups for name in names])

  def _task_on(self, mjm: mujoco.MjModel) -> Task:
    beginning = observation.Beginning(mjm, self.task.starts)
    return dataclasses.replace(self.task, beginning=beginning)

  def _overridden(self, trial: Trial) -> tuple[Episodes, Episodes]:
    request = self.job.request
    override = [*request.override, *trial.overrides]
    job = checking.Job(
      self.source, dataclasses.replace(request, override=override)
    )
    task = self._task_on(job.mjm)
    reference = engines.reference(task, job.mjm)
    options = job.setup(self.name, reference.visited).options
    return reference, engines.on_backend(task, job, self.name, options).episodes

  def _adopted(self, trial: Trial) -> tuple[Episodes, Episodes]:
    """Runs MuJoCo on the variant, with its other parameters put back."""
    mjm, variant = self.job.mjm, copy.copy(self.job.variant)
    changed = variants.chosen_by_stage(mjm, variant).values()
    others = {name for names in changed for name in names} - {*trial.parameters}
    for name in others:
      if np.shape(models.get(mjm, name)) != np.shape(models.get(variant, name)):
        raise errors.InconclusiveError(
          f'the models differ in the size of {name}'
        )
      models.put(variant, name, models.get(mjm, name))
    if others:
      # a bound that covers both models can only let more pairs be tested
      variant.geom_rbound = np.maximum(mjm.geom_rbound, variant.geom_rbound)
      variant.body_bvhadr = -1
      mujoco.mj_setConst(variant, mujoco.MjData(variant))
    return engines.reference(self.task, variant), self.backend

  def _trial(
    self, trial: Trial, run: Callable[[Trial], tuple[Episodes, Episodes]]
  ) -> Trial:
    try:
      with progress.task(f'trying whether {trial.cause} accounts for the gap'):
        reference, backend = run(trial)
    except errors.InconclusiveError as error:
      return dataclasses.replace(trial, reason=str(error))
    if backend.overflow:
      return dataclasses.replace(trial, reason='a buffer overflowed')
    if not backend.sound.all():
      reason = f'the backend has a NaN or a blow-up in {backend.losses()}'
      return dataclasses.replace(trial, reason=reason)
    options = self.task.options
    left = {
      name: metrics_lib.difference(options, name, reference, backend)
      for name, each in self.metrics.items()
      if each.verdict == results.DIFFERS
    }
    share = result_lib.NONE
    if all(
      each.verdict(self.metrics[name].margin) == results.MATCH
      for name, each in left.items()
    ):
      share = result_lib.ALL
    elif any(self._shrinks(name, reference, backend) for name in left):
      share = result_lib.PART
    return dataclasses.replace(
      trial,
      accounts_for=share,
      intervals={name: each.interval for name, each in left.items()},
      reference={name: float(reference.values[name].mean()) for name in left},
    )

  def _shrinks(self, name: str, reference: Episodes, backend: Episodes) -> bool:
    """Whether a metric's gap is shown to be smaller by more than its margin."""
    before = self.backend.values[name] - self.reference.values[name]
    after = backend.values[name] - reference.values[name]
    change = intervals.Difference.between(
      before * np.sign(before.mean()),
      after * np.sign(after.mean()),
      name in reference.rates & backend.rates,
      metrics_lib.tail(self.task.options, reference),
    )
    return change.interval[1] < -self.metrics[name].margin
