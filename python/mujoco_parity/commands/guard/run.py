"""`check` of an incident's file."""

from collections.abc import Callable, Iterator
import contextlib
import dataclasses
import os

import numpy as np

from mujoco_parity import errors
from mujoco_parity.commands import runs
from mujoco_parity.commands.check import checking
from mujoco_parity.commands.guard import diagnosis
from mujoco_parity.commands.guard import overflows
from mujoco_parity.commands.guard import replay as replay_lib
from mujoco_parity.commands.guard import result
from mujoco_parity.core import results
from mujoco_parity.core.change import Change
from mujoco_parity.engines import console
from mujoco_parity.engines import registry
from mujoco_parity.io import incidents
from mujoco_parity.io import models
from mujoco_parity.io import recording
from mujoco_parity.report import checks
from mujoco_parity.report import document
from mujoco_parity.report import envelope

# the options of `check` that mean something for an incident
_OPTIONS = ('device', 'override', 'nconmax', 'njmax', 'replay')

_Checked = tuple[results.Result, Callable[[], document.Document]]


def check(run: runs.Run) -> envelope.Report:
  """Returns the report on some incidents, by default on their own backends."""
  found = [
    _check(path, incident, name, run.request)
    for path, incident, names in loaded(run)
    for name in names
  ]
  return dataclasses.replace(run, can_draft=False).report(
    [each for each, _ in found],
    lambda: document.combined([describe() for _, describe in found]),
  )


def loaded(
  run: runs.Run,
) -> Iterator[tuple[str, incidents.Incident, list[str]]]:
  """Yields each file, its incident, and the backends to replay it on."""
  usual = checking.Request()
  for name, value in vars(run.request).items():
    is_usual = value is getattr(usual, name) or (
      isinstance(value, list | tuple | str | int)
      and np.array_equal(value, getattr(usual, name))
    )
    if name not in _OPTIONS and not is_usual:
      raise errors.InputError(
        f'an incident takes no {name}; it has its own steps'
      )
  for source in run.sources:
    if not incidents.is_incident(source):
      raise errors.InputError('give either incidents or models, not both')
    path = os.fspath(source)  # type: ignore[arg-type]
    incident = incidents.load(path)
    names = run.backends if run.chose_backends else [incident.backend]
    yield path, incident, runs.backend_names(names)


@contextlib.contextmanager
def replaying(
  incident: incidents.Incident, name: str, request: checking.Request
) -> Iterator[replay_lib.Replay]:
  """Yields an incident's replay under a request, with the engines quiet."""
  request = request.with_room()
  room = {each: getattr(request, each) for each in replay_lib.ROOM}
  given = Change.of(
    *request.override, *(f'backend.{k}={v}' for k, v in room.items() if v)
  )
  valid = (*registry.find(name).EXTRA, *replay_lib.ROOM)
  for option in given.options.keys() - valid:
    raise errors.unknown(f'option of {name}', option, valid)
  with models.quiet(), console.listening(), np.errstate(all='ignore'):
    one = overflows.busiest(incident)
    yield replay_lib.Replay(one, name, request.device, given)


def _check(
  path: str, incident: incidents.Incident, name: str, request: checking.Request
) -> _Checked:
  if incident.kind == 'sample':
    judged = _judge(path, incident, name, request)
    return judged, lambda: checks.of(judged)
  if incident.kind not in result.SYMPTOMS:
    raise errors.unknown('kind of incident', incident.kind, result.SYMPTOMS)
  try:
    with replaying(incident, name, request) as replay:
      found = diagnosis.run(path, replay, request.device)
  except errors.InconclusiveError as error:
    stuck = results.Result(path, name, results.INCONCLUSIVE, reason=str(error))
    return stuck, lambda: checks.of(stuck)
  return found.published(), found.describe


def _judge(
  path: str, sample: incidents.Incident, name: str, request: checking.Request
) -> results.Result:
  """Compares the steps of a sound world, as `check` does those of any model."""
  states = recording.Recording(
    {name: values[:, None] for name, values in sample.parts.items()},
    sample.steps,
    np.zeros_like(sample.steps),
    sample.edits,
    options=sample.options,
  )
  request = dataclasses.replace(request, states=states, levels=(1, 2))
  judged = checking.Job(sample.mjm, request).check(name)
  return dataclasses.replace(judged, model=f'world {sample.world} of {path}')
