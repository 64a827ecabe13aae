"""What a worker does: judges a model, reduces a finding, or runs a script."""

from collections.abc import Sequence
import dataclasses
import os
import pathlib
import re
import runpy
import shlex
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
from mujoco_parity.commands.reduce import outputs
from mujoco_parity.commands.reduce import run as reduce_lib
from mujoco_parity.commands.reduce.result import Stopped
from mujoco_parity.core import results
from mujoco_parity.core import states as states_lib
from mujoco_parity.engines import backend as backend_lib
from mujoco_parity.engines import registry
from mujoco_parity.io import models
from mujoco_parity.io import recording
from mujoco_parity.report import envelope

ORIGINALS = 'originals'  # the folder of the models as they were generated

_STATES = 64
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

  def request(self, number: int) -> checking.Request:
    batch = self.original(number, '.npz')
    states = str(batch) if batch.exists() else None
    return checking.Request(steps=_STATES, device=self.device, states=states)

  def command(self, number: int) -> str:
    """Returns the check of a generated model, from within the folder."""
    model = self.original(number, '').relative_to(self.folder)
    states = self.request(number).states
    words = ['mujoco-parity', 'check', f'{model}.xml', f'--steps={_STATES}']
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
  known: str | None  # the id of its cause, if that is a known difference
  finding: dict[str, Any]  # as the JSON report has it


@dataclasses.dataclass(frozen=True)
class Examined:
  """What became of one model.

  Attributes:
    features: the features that it had, if it was judged.
    left_out: the reason for each feature of its recipe that it lacked.
    sightings: its findings.
    reason: why it was not judged, if it was not.
  """

  features: Sequence[str] = ()
  left_out: dict[str, str] = dataclasses.field(default_factory=dict)
  sightings: Sequence[Sighting] = ()
  reason: str | None = None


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
  result = job.check(target.backend)
  if result.verdict == results.INCONCLUSIVE:
    _raise_if_engine_did(result.reason or '')
    return Examined(reason=result.reason)
  sightings = [_sighting(job.mjm, each) for each in result.findings]
  return Examined(recipe.features, sightings=sightings)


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


def _sighting(mjm: mujoco.MjModel, finding: results.Finding) -> Sighting:
  return Sighting(
    merging.key(mjm, finding),
    finding.signature,
    merging.known_cause(finding),
    envelope.plain(finding),
  )


class Reduced(NamedTuple):
  """The finding in the smallest model, or else why there is no such model."""

  sighting: Sighting | None
  finished: bool = True  # if so, the sighting has its cause and needs
  reason: str | None = None


def reduce(
  target: Target,
  number: int,
  signature: results.Signature,
  name: str,
  budget: float,
) -> Reduced:
  """Writes the three files of one finding of a generated model."""
  if signature.stage == 'rollout':
    return Reduced(None, reason='only a whole rollout shows it')
  path = os.fspath(target.folder / f'{name}.xml')
  reduction = reduce_lib.reduce(
    target.original(number),
    target.backend,
    target.request(number),
    outputs.Outputs(path),
    signature,
    budget=budget,
  )
  result = reduction.result
  if reduction.figures is None:
    shown = any(each.signature == signature for each in result.findings)
    why = result.notes[-1] if shown else 'it did not show a second time'
    return Reduced(None, reason=result.reason or why)
  sighting = _sighting(models.load(path), result.findings[0])
  return Reduced(sighting, reduction.figures.stopped == Stopped.FINISHED)


def run_script(target: Target, name: str) -> int:
  """Returns the exit code of a finding's script."""
  registry.find(target.backend).devices()  # sets up the cache of kernels
  with models.quiet():
    return runpy.run_path(os.fspath(target.folder / f'{name}.py'))['main']()
