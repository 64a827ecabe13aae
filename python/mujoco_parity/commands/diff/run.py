"""Loads both sides, and runs the comparisons that apply to them."""

from collections.abc import Sequence
import dataclasses
import functools
import os
import time
from typing import Any

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.commands import runs
from mujoco_parity.commands.check import checking
from mujoco_parity.commands.diff import closed_loop
from mujoco_parity.commands.diff import deployment
from mujoco_parity.commands.diff import describing
from mujoco_parity.commands.diff import effects
from mujoco_parity.commands.diff import logs
from mujoco_parity.commands.diff import mending
from mujoco_parity.commands.diff import mismatches
from mujoco_parity.commands.diff import physics
from mujoco_parity.commands.diff import recording as recording_lib
from mujoco_parity.commands.diff import relations
from mujoco_parity.commands.diff import result
from mujoco_parity.commands.diff import script
from mujoco_parity.commands.policy import environments
from mujoco_parity.io import models as models_lib
from mujoco_parity.io import programs
from mujoco_parity.report import envelope
from mujoco_parity.report import words
from mujoco_parity.tasks import loading
from mujoco_parity.tasks import task as task_lib

_FEWEST_CALLS = 2 * relations.FEWEST_ROWS
_ENOUGH_CALLS = 60
_LOOSE = (
  'also holds what training draws for each episode, such as a goal; only a '
  'large fault would show there'
)
_IDLE = 'never moved, so a wrong scale or order would not show there'
_MOST_ALONE = 4  # findings that are each left in a run of their own


@dataclasses.dataclass(frozen=True)
class Inputs:
  """The arguments of `mujoco_parity.diff`."""

  trained: Any
  deployed: Any
  policy: Any = None
  arguments: Sequence[str] = ()
  model: models_lib.Source | None = None
  episodes: int | None = None
  steps: int | None = None
  mend: bool = True
  time_limit: float = 60
  seed: int = 0
  device: str | None = None

  def __post_init__(self) -> None:
    for name, least in (('episodes', 2), ('steps', 1), ('seed', 0)):
      value = getattr(self, name)
      if value is not None and not (isinstance(value, int) and value >= least):
        raise errors.InputError(
          f'{name} must be a whole number, {least} or more'
        )
    if not self.time_limit > 0:
      raise errors.InputError('time_limit must be positive')
    if self.arguments and not self.is_script:
      raise errors.InputError(
        f'give two things to compare, not {2 + len(self.arguments)}; only a '
        'script takes arguments'
      )
    if self.model is not None and not self.is_log:
      raise errors.InputError('--model is only for a log')
    if _ends_in(self.trained, '.py', *logs.SUFFIXES):
      raise errors.InputError(
        f'{self.trained} cannot come first: give the task that was trained, as '
        'playground:NAME, mjlab:NAME or FILE.py:NAME, and then what is deployed'
      )
    if self.is_script or self.is_log:
      if not os.path.isfile(self.deployed):
        raise errors.InputError(f'cannot read {self.deployed}: no such file')
    if not loading.is_task(self.trained):
      if self.is_script or self.is_log or self.policy is not None:
        raise errors.InputError(
          f'{models_lib.label(self.trained)} is only a model, and says '
          'nothing of observations and actions; for a script, a log or a '
          'policy, give the task: playground:NAME, mjlab:NAME or FILE.py:NAME'
        )

  @property
  def is_script(self) -> bool:
    return _ends_in(self.deployed, '.py')

  @property
  def is_log(self) -> bool:
    return _ends_in(self.deployed, *logs.SUFFIXES)

  def run(self) -> runs.Run:
    """Returns what the report must never be saved over."""
    sources, others = [self.trained, self.model], [self.policy]
    (others if self.is_script or self.is_log else sources).append(self.deployed)
    if isinstance(self.policy, str) and not environments.is_checkpoint(
      self.policy
    ):
      others.append(programs.split(self.policy)[0])
    sources = [each for each in sources if each is not None]
    others += self.arguments
    return runs.Run(sources, [], checking.Request(), others, can_draft=False)


def _ends_in(source: Any, *suffixes: str) -> bool:
  is_path = isinstance(source, str | os.PathLike)
  return is_path and os.fspath(source).lower().endswith(suffixes)


def compare(inputs: Inputs) -> envelope.Report:
  trained = _loaded(inputs.trained, inputs.device)
  if inputs.is_script or inputs.is_log:
    assert isinstance(trained, task_lib.Task)
    found = _Deployment(inputs, trained).found
  else:
    found = _of_models(inputs, trained, _loaded(inputs.deployed, inputs.device))
  found.rank()
  describe = functools.partial(describing.describe, found)
  return inputs.run().report([found.published()], describe)


def _loaded(source: Any, device: str | None) -> Any:
  return (
    loading.load(source, None, device) if loading.is_task(source) else source
  )


def _model(source: Any) -> mujoco.MjModel:
  return (
    source.mjm if isinstance(source, task_lib.Task) else models_lib.load(source)
  )


def _of_models(inputs: Inputs, trained: Any, deployed: Any) -> result.Diff:
  found = result.Diff(models_lib.label(trained), models_lib.label(deployed))
  with models_lib.quiet():
    found.models = physics.Comparison(_model(trained), _model(deployed))
  found.differences = list(found.models.differences)
  _weigh(found, trained, inputs.seed)
  if kinds := found.models.reordered():
    found.notes.append(
      f'the {" and the ".join(f"{kind}s" for kind in kinds)} are in another '
      'order. The physics is the same, but a program must look them up by name'
    )
  if isinstance(trained, task_lib.Task) and isinstance(deployed, task_lib.Task):
    ours, theirs = (
      each.mjm.opt.timestep * each.substeps for each in (trained, deployed)
    )
    if rates := list(deployment.rates(ours, theirs, deployed.mjm.opt.timestep)):
      found.program = result.Program(rates)
    found.caveats.append('observations and actions not compared')
  if inputs.policy is not None:
    found.loss = closed_loop.loss(
      trained,
      functools.partial(
        closed_loop.network, inputs.policy, trained, found.notes
      ),
      found.models,
      found.differences,
      (
        inputs.episodes or closed_loop.EPISODES,
        inputs.steps or closed_loop.STEPS,
      ),
      inputs.seed,
      inputs.time_limit,
    )
  return found


def _weigh(found: result.Diff, trained: Any, seed: int) -> None:
  """Measures the differences, and looks them up in training's ranges."""
  assert found.models is not None
  found.states = effects.sampled(found.models.trained, seed)
  if not found.differences:
    return
  with progress.task('measuring the differences between the models'):
    found.effects = effects.measured(
      found.models, found.differences, found.states
    )
  # mjlab builds a batch for this, so it is spared where only options differ
  may_vary = any(
    each.rows or np.ndim(each.deployed) for each in found.differences
  )
  if isinstance(trained, task_lib.Task) and may_vary:
    with progress.task('drawing the worlds of training'):
      ranges = trained.ranges()
    covering = {
      each: effects.covering(each, ranges) for each in found.differences
    }
    found.covered = {each: text for each, text in covering.items() if text}
  found.rank()


class _Deployment:
  """Compares a script or a log with its task.

  Attributes:
    found: the outcome.
  """

  def __init__(self, inputs: Inputs, task: task_lib.Task) -> None:
    self._inputs, self._path = inputs, os.fspath(inputs.deployed)
    self._trained = trained = deployment.Trained(task)
    self._program = result.Program([])
    self.found = result.Diff(task.label, self._path, program=self._program)
    self._plan: script.Plan | None = None
    recording, mjm, sizes = (
      self._from_script() if inputs.is_script else self._from_log()
    )
    if mjm is not None:
      with models_lib.quiet():
        self.found.models = physics.Comparison(task.mjm, mjm)
      self.found.differences = list(self.found.models.differences)
    self._program.mismatches += deployment.sizes_differ(trained, sizes)
    if self._program.mismatches or recording is None:
      return
    if not len(recording.periods()):
      self.found.reason = (
        f'{self._path} calls its network only once in an episode'
      )
      return
    assert self.found.models is not None
    findings = deployment.compare(trained, self.found.models, recording)
    if self._plan and findings.observed.calls < _ENOUGH_CALLS:
      limit = inputs.time_limit
      recording = deployment.with_a_gentle_run(self._plan, recording, limit)
      findings = deployment.compare(trained, self.found.models, recording)
    self._take_up(recording, findings)
    _weigh(self.found, task, inputs.seed)
    if self._plan and inputs.mend:
      try:
        self._mend(self._plan, recording, findings)
      except errors.InconclusiveError as error:
        self.found.notes.append(
          f'a run with the findings mended failed: {error}'
        )

  def _from_script(self) -> tuple[Any, Any, Sequence[int]]:
    inputs = self._inputs
    self._plan, watched, notes = deployment.watched(
      self._trained,
      self._path,
      inputs.arguments,
      inputs.seed,
      inputs.time_limit,
    )
    self.found.notes += notes
    self._program.place = watched.place
    sizes = self._trained.sizes if watched.recording else watched.other_sizes
    assert sizes is not None
    return watched.recording, watched.mjm, sizes

  def _from_log(self) -> tuple[Any, Any, Sequence[int]]:
    given, found = self._inputs.model, self.found
    mjm = self._trained.task.mjm if given is None else models_lib.load(given)
    recording, lacking = logs.read(self._path, mjm, self._trained.period)
    if given is None:
      found.caveats.append('its model not compared')
    found.caveats += [f'no {name} in the log' for name in lacking]
    sizes = recording.observations.shape[1], recording.actions.shape[1]
    return recording, mjm, sizes

  def _take_up(
    self, recording: recording_lib.Recording, findings: deployment.Findings
  ) -> None:
    trained, found, program = self._trained, self.found, self._program
    program.mismatches += findings.mismatches
    if self._inputs.policy is not None:
      network = closed_loop.network(
        self._inputs.policy, trained.task, found.notes, trained.habits.first
      )
      program.mismatches += deployment.other_network(
        trained, network, recording
      )
    program.mismatches.sort(key=lambda each: -each.size)
    found.differences = [
      each
      for each in found.differences
      if (each.field, each.element) not in findings.driven.covered
    ]
    observed = findings.observed
    program.calls, program.untouched = observed.calls, recording.untouched
    program.times = np.arange(len(recording)) * recording.period()
    program.inputs = self._by_term(observed.inputs)
    if observed.calls < _FEWEST_CALLS:
      found.reason = (
        f'only {words.count(observed.calls, "call")} of the network could be '
        f'compared, and {_FEWEST_CALLS} are needed: the run is too short, or '
        'the task ends its episode in those states'
      )
    elif 2 * len(observed.idle) > trained.sizes[0] - len(observed.inputs):
      found.reason = 'the robot hardly moves, so a wrong entry would not show'
    for entries, text in (
      (observed.loose, _LOOSE),
      (observed.idle, _IDLE),
    ):
      if len(entries):
        found.notes.append(
          f'{describing.listed(self._by_term(entries))} {text}'
        )

  def _by_term(self, entries: np.ndarray) -> dict[str, list[int]]:
    within = {
      name: [j for j in entries.tolist() if span.start <= j < span.stop]
      for name, span in self._trained.terms.items()
    }
    return {name: each for name, each in within.items() if each}

  def _mend(
    self,
    plan: script.Plan,
    recording: recording_lib.Recording,
    findings: deployment.Findings,
  ) -> None:
    found, program, limit = self.found, self._program, self._inputs.time_limit
    assert found.models is not None
    own = [each for each in program.mismatches if each in findings.mismatches]
    of_models = [
      d for d in found.differences if d.mends and not found.is_covered(d)
    ]
    if not (own or of_models) or found.reason:
      return
    deadline = time.monotonic() + limit
    mender = mending.Mender(
      self._trained, found.models, plan, recording, findings, limit
    )
    program.as_is = mender.run([], 'as it is').score
    program.mended, again = mender.run([*own, *of_models], 'mended', bool(own))
    if own and again and len(again.periods()) >= _FEWEST_CALLS:
      later = deployment.compare(self._trained, found.models, again)
      if later.observed.calls >= relations.FEWEST_ROWS:
        program.confirmed = {
          each: _recurs(each, later.mismatches) for each in own
        }
    if len(own) + bool(of_models) > 1:
      for each in own[:_MOST_ALONE]:
        if time.monotonic() < deadline:
          others = [other for other in own if other is not each]
          title = f'with all but {each.field} mended'
          program.alone[each] = mender.run([*others, *of_models], title).score
    scores = {each: score.reward for each, score in program.alone.items()}
    program.mismatches.sort(key=lambda each: scores.get(each, np.inf))


def _recurs(
  found: mismatches.Mismatch, later: Sequence[mismatches.Mismatch]
) -> bool:
  """Whether a mended run bears a finding out.

  That run goes through other states, and still records what the script itself
  computes, which must be wrong in the same way. A rate or a start is changed
  in the script, so it must be gone.
  """
  if found.field in (mismatches.PERIOD, mismatches.START):
    return all(each.field != found.field for each in later)
  later = [each for each in later if each.relation == found.relation]
  return any(
    {*each.observed} & {*found.observed} or {*each.driven} & {*found.driven}
    for each in later
  )
