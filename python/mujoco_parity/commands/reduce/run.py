"""One reduction from end to end: a check, the search, and its files."""

from collections.abc import Iterator, Sequence
import dataclasses
import math
import runpy
import shlex
import time
from typing import Any

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity import progress
from mujoco_parity.commands import trials
from mujoco_parity.commands.check import checking
from mujoco_parity.commands.reduce import bug_report
from mujoco_parity.commands.reduce import culprit as culprit_lib
from mujoco_parity.commands.reduce import keyframe
from mujoco_parity.commands.reduce import passes
from mujoco_parity.commands.reduce import problem as problem_lib
from mujoco_parity.commands.reduce import result as result_lib
from mujoco_parity.commands.reduce import script
from mujoco_parity.commands.reduce import search as search_lib
from mujoco_parity.commands.reduce import tree
from mujoco_parity.commands.reduce import triggers
from mujoco_parity.commands.reduce.outputs import Outputs
from mujoco_parity.commands.reduce.result import Figures
from mujoco_parity.commands.reduce.result import Reduction
from mujoco_parity.commands.reduce.result import Stopped
from mujoco_parity.core import results
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.change import Change
from mujoco_parity.core.change import PREFIX
from mujoco_parity.engines import console
from mujoco_parity.engines import probes
from mujoco_parity.engines import registry
from mujoco_parity.engines import scripts
from mujoco_parity.explain import origin
from mujoco_parity.io import models
from mujoco_parity.levels import comparison
from mujoco_parity.levels import verdict


def reduce(
  source: models.Source,
  backend: str,
  request: checking.Request,
  outputs: Outputs,
  finding: str | results.Signature | None = None,
  anonymize: bool = False,
  budget: float = 480,
) -> Reduction:
  """Writes the smallest model found, and returns the result of checking it.

  The arguments are those of the `reduce` command. If there is nothing to
  reduce, it writes nothing and returns the result for the model itself.
  """
  start = time.monotonic()
  if not budget > 0:
    raise errors.InputError(f'budget must be more than 0, not {budget}')
  job = checking.Job(source, dataclasses.replace(request, replay=False))
  sources = [
    each for each in (source, request.backend_model) if each is not None
  ]
  outputs.require_safe(sources, [request.states, request.ctrl, request.accept])
  if not registry.find(backend).LIVE:
    raise errors.InputError(f'reduce cannot run other models on {backend}')

  with models.quiet():
    try:
      # accepting a finding takes its cause and its effect
      accepts = request.accept or request.max_effect is not None
      first = job.check(backend) if accepts else compare(job, backend)
      if not accepts and any(map(origin.has_spread, first.findings)):
        first = job.check(backend)  # which finds where the NaN began
    except errors.InconclusiveError as error:
      return Reduction(
        results.Result(
          job.label, backend, results.INCONCLUSIVE, reason=str(error)
        )
      )
    chosen = problem_lib.choose(first.findings, finding)
    if chosen is None:
      return Reduction(first)
    reducer = Reducer(job, sources, backend, chosen, anonymize)
    if reduction := reducer.reduce(outputs, start, budget):
      return reduction
    notes = (*first.notes, reducer.why_gone())
    return Reduction(dataclasses.replace(first, notes=notes))


class Reducer:
  """One finding of a check, with the model written out so it can be edited."""

  def __init__(
    self,
    job: checking.Job,
    sources: Sequence[models.Source],
    backend: str,
    finding: results.Finding,
    anonymize: bool = False,
  ) -> None:
    """`sources` has the job's model, and the backend's variant if any."""
    pairs = list(zip(sources, (job.mjm, job.variant), strict=False))
    with progress.task('writing the model as MJCF'):
      self._problem = problem_lib.Problem(pairs, finding, anonymize)
    self._judge = _Judge(backend, trials.with_recorded_options(job, [backend]))
    self._target, self._wanted = self._problem.target()
    self.why_gone = self._problem.why_gone

  def of_source(self, source: culprit_lib.Source) -> 'Reducer':
    """Returns a reducer for the finding in which a reduced one begins."""
    texts = map(keyframe.render, source.outcome.roots)
    specs = [mujoco.MjSpec.from_string(text) for text in texts]
    job = self._judge.job(source.outcome.models)
    return Reducer(job, specs, self._judge.backend, source.finding)

  def _start(self, search: search_lib.Search, wanted: Sequence[str]) -> bool:
    if self._target.stage == 'rollout':
      return passes.start_rollout(search, self._problem.rollouts())
    return passes.start(search, self._problem.starts(), wanted)

  def trial(self) -> triggers.Trial | None:
    """Returns the finding in the whole model, if a saved state shows it."""
    search = search_lib.Search(
      self._target, self._judge, math.inf, lambda *_: None
    )
    if not self._start(search, wanted=()):
      return None
    return triggers.Trial(search.case, self._judge)

  def reduce(
    self,
    outputs: Outputs,
    start: float,
    budget: float,
    always_diagnose: bool = False,
  ) -> Reduction | None:
    """Searches and writes the files; returns None if no saved state shows it.

    Args:
      outputs: the files.
      start: when the budget began, on the clock of time.monotonic.
      budget: seconds for the search.
      always_diagnose: whether to explain a model that the budget left, too.
    """
    problem = self._problem
    run = _Run(self._judge, outputs, problem.sizes, problem.world, start)
    search = search_lib.Search(
      self._target, self._judge, start + budget, run.on_trial
    )
    try:
      with progress.task('reducing') as run.task:
        if not self._start(search, self._wanted):
          return None
        passes.shrink(search, self._wanted)
      return run.finish(search, Stopped.FINISHED, diagnose=True)
    except search_lib.OutOfTimeError:
      return run.finish(search, Stopped.BUDGET, diagnose=always_diagnose)
    except KeyboardInterrupt:
      if search.best is None:
        raise
      return run.finish(search, Stopped.INTERRUPTED, diagnose=False)


def compare(job: checking.Job, backend: str) -> results.Result:
  """Runs a check without its experiments, each of which can cost a compile."""
  sample = job.sample_for(backend)
  compared = comparison.Comparison(job.setup(backend, sample.states))
  return verdict.run(compared, sample, job.request.levels, job.label)


def _controls(case: search_lib.Case) -> list[list[float]]:
  """Returns the controls of a rollout's steps, up to that of the finding."""
  if case.finding.stage != 'rollout':
    return []
  assert case.finding.where.judged is not None
  steps = case.finding.where.judged.take(slice(case.finding.state + 1))
  return steps.parts.get('ctrl', np.zeros((len(steps), 0))).tolist()


@dataclasses.dataclass(frozen=True)
class _Judge:
  """Checks the state that a rendered model holds."""

  backend: str
  request: checking.Request  # the user's

  @property
  def own_options(self) -> list[str]:
    """The backend's own overrides; the others are written into the model."""
    return [o for o in self.request.override if o.startswith(PREFIX)]

  def request_for(self, mjm: mujoco.MjModel, variant: Any) -> checking.Request:
    """Returns the request of the check command that the report prints."""
    return dataclasses.replace(
      self.request,
      levels=(1, 2, 3),
      keyframe=0,
      steps=keyframe.steps(mjm),
      states=None,
      ctrl=None,
      policy=None,
      override=self.own_options,
      backend_model=variant,
      accept=None,
      max_effect=None,
    )

  def job(self, compiled: Sequence[mujoco.MjModel]) -> checking.Job:
    mjm, variant = (*compiled, None)[:2]
    return checking.Job(mjm, self.request_for(mjm, variant))

  def __call__(self, compiled: Sequence[mujoco.MjModel]) -> results.Result:
    return compare(self.job(compiled), self.backend)


@dataclasses.dataclass
class _Run:
  """Writes the best case of one search."""

  judge: _Judge
  outputs: Outputs
  sizes: dict[str, int]  # of the user's model
  world: int | None  # of the user's batch
  start: float
  task: progress.Task = dataclasses.field(init=False)
  written: set[str] = dataclasses.field(default_factory=set)  # suffixes

  @property
  def backend(self) -> str:
    return self.judge.backend

  @property
  def request(self) -> checking.Request:
    return self.judge.request

  def on_trial(self, search: search_lib.Search, accepted: bool) -> None:
    if not search.best:
      return
    sizes = result_lib.counted(tree.sizes(search.best.root))
    # a trial's own progress hides ours, so log each new size at once
    if not self.task.text.endswith(f'at {sizes}'):
      progress.LOGGER.info('trial %d: %s', search.trials, sizes)
    self.task.text = f'{search.doing}: trial {search.trials}, at {sizes}'
    if accepted:
      self._write(search, search.case.result, Stopped.RUNNING)

  def finish(
    self, search: search_lib.Search, stopped: Stopped, diagnose: bool
  ) -> Reduction:
    """Writes the files; with `diagnose`, checks them and runs the script."""
    reduction = self._write(search, search.case.result, stopped)
    if not diagnose:
      return reduction
    variant = str(self.outputs.path('.backend.xml'))
    request = self.judge.request_for(
      search.case.mjm, None if self.request.backend_model is None else variant
    )
    fresh = checking.Job(self.outputs.model, request).check(self.backend)
    if not any(search_lib.same(f, search.target) for f in fresh.findings):
      note = 'the finding is not in every run: the last check did not show it'
      last = reduction.result
      fresh = dataclasses.replace(last, notes=(*last.notes, note))
    case = search.case
    trial = triggers.Trial(case, self.judge)
    with progress.task('looking for the triggers'):
      culprit = self._culprit(case, trial)
      if source := culprit_lib.source(case, trial):
        source = self._explained(source)
        note = f'{source.edit}, it shows earlier, in {source.finding.signature}'
        if cause := source.finding.cause:
          note += f', with the cause {cause.id}'
        fresh = dataclasses.replace(fresh, notes=(*fresh.notes, note))
    reduction = self._write(search, fresh, stopped, self._run_script(), culprit)
    return dataclasses.replace(reduction, source=source, trial=trial)

  def _culprit(
    self, case: search_lib.Case, trial: triggers.Trial
  ) -> culprit_lib.Culprit:
    job = self.judge.job([*map(mujoco.MjModel.from_xml_string, case.texts)])
    setup = job.setup(self.backend, keyframe.state(job.mjm))
    engine = registry.find(self.backend)(setup.variant, setup.options)
    return culprit_lib.find(case, trial, probes.find(self.backend), engine)

  def _explained(self, source: culprit_lib.Source) -> culprit_lib.Source:
    """Gives a source's finding its cause."""
    result = self.judge.job(source.outcome.models).check(self.backend)
    again = problem_lib.choose(result.findings, source.finding.signature)
    return source._replace(finding=again or source.finding)

  def _run_script(self) -> tuple[int, str] | None:
    """Runs the script in this process; returns its exit code and output."""
    if not registry.script(self.backend):
      return None
    with progress.task('running the script'), console.captured() as printed:
      code = runpy.run_path(str(self.outputs.path('.py')))['main']()
    return code, printed.getvalue()

  def _texts(self, case: search_lib.Case) -> Iterator[tuple[str, bytes]]:
    for suffix, text in zip(('.xml', '.backend.xml'), case.texts, strict=False):
      yield suffix, text.encode()
    if registry.script(self.backend):
      names = [self.outputs.path(s).name for s in ('.xml', '.backend.xml')]
      text = script.render(
        case.mjm,
        case.finding,
        self.backend,
        names[: len(case.texts)],
        scripts.Options(
          self.request.device,
          self.request.nconmax,
          self.request.njmax,
          Change.of(*self.request.override).options,
        ),
        _controls(case),
      )
      yield '.py', text.encode()

  def _command(self, written: Sequence[str], steps: int) -> str:
    """Returns the check that shows the finding, from the files' folder."""
    name = lambda suffix: self.outputs.path(suffix).name
    request, usual = self.request, checking.Request()
    words = [
      'mujoco-parity',
      'check',
      name('.xml'),
      f'--backend={self.backend}',
    ]
    words += ['--keyframe=0', f'--steps={steps}']
    if steps > 1 and request.seed != usual.seed:
      words.append(f'--seed={request.seed}')
    if '.backend.xml' in written:
      words.append(f'--backend_model={name(".backend.xml")}')
    for flag in ('device', 'nconmax', 'njmax', 'tolerance', 'shadow'):
      if getattr(request, flag) != getattr(usual, flag):
        words.append(f'--{flag}={getattr(request, flag)}')
    words += [f'--override={each}' for each in self.judge.own_options]
    return shlex.join(words)

  def _write(
    self,
    search: search_lib.Search,
    result: results.Result,
    stopped: Stopped,
    ran: tuple[int, str] | None = None,
    culprit: culprit_lib.Culprit | None = None,
  ) -> Reduction:
    case = search.case
    contents = dict(self._texts(case))
    figures = Figures(
      stopped=stopped,
      seconds=round(time.monotonic() - self.start, 1),
      trials=search.trials,
      before=self.sizes,
      after=tree.sizes(case.root),
      files=[str(self.outputs.path(s)) for s in (*contents, '.md')],
      command=self._command(list(contents), keyframe.steps(case.mjm)),
      beyond_keyframe=list(states_lib.extras(case.mjm)),
      script_exit=ran[0] if ran else None,
      world=self.world,
      steps=keyframe.steps(case.mjm),
      culprit=culprit,
    )
    # the finding that was kept comes first
    findings = sorted(
      result.findings, key=lambda f: not search_lib.same(f, search.target)
    )
    if self.world is not None:
      findings[0] = dataclasses.replace(findings[0], world=self.world)
      note = f'this model has the values and a state of world {self.world}'
      notes = dict.fromkeys([note, *result.notes])
      result = dataclasses.replace(result, notes=tuple(notes))
    result = dataclasses.replace(
      result,
      model=self.outputs.model,
      findings=tuple(findings),
    )
    report = bug_report.markdown(
      result, figures, registry.versions(), case.texts, ran[1] if ran else None
    )
    contents['.md'] = report.encode(errors='backslashreplace')
    for suffix, content in contents.items():
      with files.atomic(self.outputs.path(suffix)) as file:
        file.write(content)
    for suffix in self.written - contents.keys():
      self.outputs.path(suffix).unlink(missing_ok=True)
    self.written = set(contents)
    return Reduction(result, figures)
