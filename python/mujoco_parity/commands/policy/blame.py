"""Judges the states that a policy visited, and tries what might be to blame."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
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
from mujoco_parity.io import models
from mujoco_parity.levels import variants
from mujoco_parity.tasks import choosing

VARIANT = 'backend_model'

_JUDGED_STATES = 128  # of each engine's episodes
_MOST_SINGLE = 4  # parameters of a stage, to be tried one by one
_BOUNDS = ('geom_rbound', 'geom_aabb')  # follow from geom_size
_SAME_FRAMES = ('body_sameframe', 'geom_sameframe', 'site_sameframe')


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
    yield from self._parameter_trials({f.stage for f in findings})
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

  def _parameter_trials(self, blamed: Collection[str]) -> Iterator[Trial]:
    """Tries each stage's parameters, those of the blamed stages first."""

    def trial(names: Sequence[str]) -> Trial:
      return self._trial(Trial(VARIANT, parameters=tuple(names)), self._adopted)

    changed = variants.chosen_by_stage(self.job.mjm, self.job.variant)
    for stage in sorted(changed, key=lambda stage: stage not in blamed):
      found = trial(names := changed[stage])
      if found.accounts_for != result_lib.ALL:
        yield found
        continue
      singles = (trial([n]) for n in names if 1 < len(names) <= _MOST_SINGLE)
      yield next(
        (each for each in singles if each.accounts_for == result_lib.ALL), found
      )
      return
    if len(changed) > 1:
      yield trial([name for names in changed.values() for name in names])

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
    mjm = _with_only(trial.parameters, self.job.mjm, self.job.variant)
    return engines.reference(self._task_on(mjm), mjm), self.backend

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


def _with_only(
  kept: Collection[str], mjm: mujoco.MjModel, variant: mujoco.MjModel
) -> mujoco.MjModel:
  """Returns the variant with all but some of its changes taken back."""
  changed = variants.chosen_by_stage(mjm, variant).values()
  others = {name for names in changed for name in names} - {*kept}
  if not others:
    return variant
  mixed = copy.copy(variant)
  for name in (*others, *_BOUNDS * ('geom_size' in others)):
    if np.shape(models.get(mjm, name)) != np.shape(models.get(mixed, name)):
      raise errors.InconclusiveError(f'the models differ in the size of {name}')
    models.put(mixed, name, models.get(mjm, name))
  # the compiler's shortcuts may hold for neither model's mixture
  mixed.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_MIDPHASE
  for name in _SAME_FRAMES:
    getattr(mixed, name)[getattr(mixed, name) != getattr(mjm, name)] = 0
  try:
    mujoco.mj_setConst(mixed, mujoco.MjData(mixed))
  except mujoco.FatalError as error:
    raise errors.InconclusiveError(errors.one_line(error)) from error
  return mixed
