"""What a worker does: judges a model, reduces a finding, or runs a script."""

from collections.abc import Collection, Sequence
import contextlib
import dataclasses
import os
import pathlib
import re
import runpy
import shlex
import time
from typing import Any, NamedTuple

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.commands import worker
from mujoco_parity.commands.check import checking
from mujoco_parity.commands.hunt import merging
from mujoco_parity.commands.hunt.generator import recipes
from mujoco_parity.commands.hunt.generator import worlds
from mujoco_parity.commands.reduce import culprit as culprit_lib
from mujoco_parity.commands.reduce import outputs
from mujoco_parity.commands.reduce import run as reduce_lib
from mujoco_parity.commands.reduce.result import Reduction
from mujoco_parity.commands.reduce.result import Stopped
from mujoco_parity.core import results
from mujoco_parity.core import states as states_lib
from mujoco_parity.engines import backend as backend_lib
from mujoco_parity.engines import probes
from mujoco_parity.engines import registry
from mujoco_parity.io import models
from mujoco_parity.io import recording
from mujoco_parity.report import envelope

ORIGINALS = 'originals'  # the folder of the models as they were generated

STATES = 64  # of each model
_RAISED = re.compile(r' raised (\w+) in ([\w.<>]+), line')


@dataclasses.dataclass(frozen=True)
class Target:
  """The backend under test, and the hunt's folder."""

  folder: pathlib.Path
  backend: str
  device: str | None = None
  stem: str = 'model'  # begins the file names of generated models

  def original(self, number: int, suffix: str = '.xml') -> pathlib.Path:
    return self.folder / ORIGINALS / f'{self.stem}_{number}{suffix}'

  def robot(self, index: int) -> pathlib.Path:
    return self.folder / ORIGINALS / f'robot_{index}.xml'

  def request(self, number: int) -> checking.Request:
    batch = self.original(number, '.npz')
    states = str(batch) if batch.exists() else None
    return checking.Request(steps=STATES, device=self.device, states=states)

  def command(self, number: int) -> str:
    """Returns the check of a generated model, from within the folder."""
    model = self.original(number, '').relative_to(self.folder)
    states = self.request(number).states
    words = ['mujoco-parity', 'check', f'{model}.xml', f'--steps={STATES}']
    words += [f'--backend={self.backend}']
    if states is not None:
      words.append(f'--states={model}.npz')
    if self.device is not None:
      words.append(f'--device={self.device}')
    return shlex.join(words)

  def discard(self, number: int) -> None:
    for suffix in ('.xml', '.npz'):
      self.original(number, suffix).unlink(missing_ok=True)


class Sighting(NamedTuple):
  """One finding in one model."""

  key: merging.Key
  signature: results.Signature
  known: str | None  # why it is set aside; see merging.known_cause
  finding: dict[str, Any]  # as the JSON report has it


@dataclasses.dataclass(frozen=True)
class Examined:
  """What became of one model.

  Attributes:
    features: the features that it had, if it was judged.
    left_out: the reason for each feature of its recipe that it lacked.
    sightings: its findings.
    reason: why it was not judged, if it was not.
    kernels: those that the backend launched for it.
  """

  features: Sequence[str] = ()
  left_out: dict[str, str] = dataclasses.field(default_factory=dict)
  sightings: Sequence[Sighting] = ()
  reason: str | None = None
  kernels: Collection[probes.Kernel] = ()


# The last model that this process judged. Its findings are followed next.
_latest: dict[pathlib.Path, tuple[checking.Job, results.Result]] = {}


def kernels_in_source(target: Target) -> dict[str, int]:
  probe = probes.find(target.backend)
  return probe.kernels_in_source() if probe else {}


def examine(target: Target, recipe: recipes.Recipe) -> Examined:
  """Writes a model with as many of the features as load, and judges it."""
  recipe, left_out = _fitted(target, recipe)
  return dataclasses.replace(_judged(target, recipe, True), left_out=left_out)


def provoke(target: Target, recipe: recipes.Recipe, kind: str) -> None:
  """Runs as much of `examine` as can end in an incident of that kind."""
  recipe, _ = _fitted(target, recipe)
  traced = registry.find(target.backend).TRACES and not recipe.per_world
  if not (kind == worker.ERROR and traced):
    _judged(target, recipe, False)


def _judged(target: Target, recipe: recipes.Recipe, explain: bool) -> Examined:
  path, number = target.original(recipe.number), recipe.number
  try:
    _write(target, recipe)
    if fields := recipe.per_world:
      job = checking.Job(path, target.request(number))
      rng = recipe.rng('worlds')
      batch = worlds.recording(job.mjm, fields, job.sample().states, rng)
      content: dict[str, Any] = {recording.VERSION_KEY: recording.VERSION}
      with files.atomic(target.original(number, '.npz')) as file:
        np.savez_compressed(file, **content, **batch.arrays())
  except (recipes.UnfitError, errors.InconclusiveError) as error:
    return Examined(reason=str(error))
  request = dataclasses.replace(target.request(number), explain=explain)
  job = checking.Job(path, request)
  probe = probes.find(target.backend)
  _latest.clear()
  with probe.watching() if probe else contextlib.nullcontext(()) as kernels:
    result = job.check(target.backend)
  if result.verdict == results.INCONCLUSIVE:
    _raise_if_engine_did(result.reason or '')
    return Examined(reason=result.reason)
  _latest[path] = job, result
  sightings = [_sighting(result, each) for each in result.findings]
  return Examined(recipe.features, sightings=sightings, kernels=kernels)


def _write(target: Target, recipe: recipes.Recipe) -> str:
  """Saves the model before the backend sees it, so that a crash leaves it."""
  text = recipes.text(recipe)
  target.discard(recipe.number)
  files.write_text(target.original(recipe.number), text)
  return text


def _raise_if_engine_did(reason: str) -> None:
  if raised := _RAISED.search(reason):
    place = '.'.join(raised[2].split('.')[-2:])
    raise worker.IncidentError(worker.ERROR, raised[1], place, reason)


def _fitted(
  target: Target, recipe: recipes.Recipe
) -> tuple[recipes.Recipe, dict[str, str]]:
  """Leaves out what MuJoCo or the backend refuses, or what is unstable."""
  recipe, left_out = _accepted(target, recipe, trace=False)
  # a trace takes seconds, so it comes after the refusals that loading finds
  if registry.find(target.backend).TRACES:
    recipe, more = _accepted(target, recipe, trace=True)
    left_out |= more
  return recipe, left_out


def _accepted(
  target: Target, recipe: recipes.Recipe, trace: bool
) -> tuple[recipes.Recipe, dict[str, str]]:
  """Returns the features that load, and why each other one does not."""
  engine = registry.find(target.backend)
  kept: list[str] = []
  left_out: dict[str, str] = {}

  def add(features: Sequence[str]) -> None:
    trial = recipe.having([*kept, *features])
    try:
      if trial.per_world and not engine.WORLDS:
        raise recipes.UnfitError('the backend has no fields per world')
      with models.quiet():
        mjm = mujoco.MjModel.from_xml_string(_write(target, trial))
        loaded = engine(mjm, backend_lib.Options(device=target.device))
        if trace:
          loaded.trace(states_lib.initial(mjm))
      kept.extend(features)
    except (recipes.UnfitError, errors.InconclusiveError) as error:
      _raise_if_engine_did(str(error))
      if len(features) > 1:
        add(features[: len(features) // 2])
        add(features[len(features) // 2 :])
      else:
        left_out.update(dict.fromkeys(features, str(error)))

  add(recipe.features)
  return recipe.having(kept), left_out


def _sighting(result: results.Result, finding: results.Finding) -> Sighting:
  key = merging.Key.of(finding.signature)._replace(
    unjudged=result.coverage.stages_not_judged
  )
  known = merging.known_cause(finding)
  return Sighting(key, finding.signature, known, envelope.plain(finding))


class Followed(NamedTuple):
  """What became of a finding. With no `same` or `sighting`, it has a `reason`.

  Attributes:
    same: the fault that an experiment showed it to be.
    sighting: the finding in its smallest model.
    culprit: what that model points to, unless the search was cut short.
    reason: why it was not reduced, or not to the end.
  """

  same: merging.Key | None = None
  sighting: Sighting | None = None
  culprit: culprit_lib.Culprit | None = None
  reason: str | None = None


class Budget(NamedTuple):
  seconds: float
  is_whole: bool  # if so, more time would not be given to a resumed hunt


def follow(
  target: Target,
  number: int,
  signature: results.Signature,
  name: str,
  faults: Sequence[merging.Key],
  budget: Budget,
) -> Followed:
  """Finds which fault a model's finding is, or else writes its three files."""
  path = target.original(number)
  if path not in _latest:
    job = checking.Job(path, target.request(number))
    _latest.clear()
    with models.quiet():
      _latest[path] = job, reduce_lib.compare(job, target.backend)
  job, result = _latest[path]
  finding = next((f for f in result.findings if f.signature == signature), None)
  if finding is None:
    return Followed(reason=result.reason or 'it did not show a second time')
  written = outputs.Outputs(os.fspath(target.folder / f'{name}.xml'))
  start = time.monotonic()
  with models.quiet():
    reducer = reduce_lib.Reducer(job, [path], target.backend, finding)
    followed = None
    # A symptom is dropped for its source, which is in an earlier field.
    while True:
      if faults and (trial := reducer.trial()):
        key = _sighting(result, finding).key
        if same := next((f for f in faults if f.is_in(key, trial)), None):
          return Followed(same=same)
      if not (reduction := reducer.reduce(written, start, *budget)):
        return followed or Followed(reason=reducer.why_gone())
      followed, source = _followed(reduction), reduction.source
      assert followed.sighting
      if not source or followed.sighting.known:
        return followed
      result, finding = source.outcome.result, source.finding
      reducer = reducer.of_source(source)


def _followed(reduction: Reduction) -> Followed:
  reduced, figures = reduction.result, reduction.figures
  assert figures is not None
  culprit, reason = figures.culprit, None
  if figures.stopped == Stopped.BUDGET:
    reason = 'a larger --reduce_budget may find a smaller model'
  sighting = _sighting(reduced, reduced.findings[0])
  if reduction.source and not sighting.known:
    known = merging.known_cause(reduction.source.finding)
    sighting = sighting._replace(known=known)
  if culprit and reduction.trial:
    key = sighting.key._replace(triggers=culprit.triggers)
    if not sighting.known:  # each other shape can cost a compile
      key = key.with_shapes(reduction.trial.shapes)
    sighting = sighting._replace(key=key)
  return Followed(None, sighting, culprit, reason)


def run_script(target: Target, name: str) -> int:
  """Returns the exit code of a finding's script."""
  registry.find(target.backend).devices()  # sets up the cache of kernels
  with models.quiet():
    return runpy.run_path(os.fspath(target.folder / f'{name}.py'))['main']()
