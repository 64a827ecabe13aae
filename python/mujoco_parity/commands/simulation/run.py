"""Checks a user's own model and batched data, as they are."""

import dataclasses
from typing import Any

import mujoco

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.commands import runs
from mujoco_parity.commands.check import checking
from mujoco_parity.commands.simulation import recorder as recorder_lib
from mujoco_parity.engines import registry
from mujoco_parity.engines import simulation
from mujoco_parity.io import models
from mujoco_parity.report import envelope

_OPTIONS = (
  'levels steps seed override backend_model tolerance shadow accept also '
  'backend device nconmax njmax max_effect'
).split()


def check_simulation(
  mjm: mujoco.MjModel, m: Any, data: Any, **options: Any
) -> envelope.Report:
  """Compares every world of a running simulation with CPU MuJoCo.

  Each world is judged with its own masses, frictions, gains and so on, under
  the simulation's own options, capacities and batch size. Nothing is changed.

  Args:
    mjm: the MjModel that `m` was made from.
    m: the backend's model, perhaps with fields that differ by world.
    data: its batched data, or a Recorder of that.
    **options: those of `check`, but for the ones that choose or save states.
      With `backend` or `device`, the same worlds run elsewhere.

  Returns:
    The report. Each finding names its worst `world`.

  Raises:
    InputError: if the three do not belong together, or for a bad option.
  """
  for name in options.keys() - _OPTIONS:
    raise errors.unknown('option of check_simulation', name, _OPTIONS)
  recorder = _recorder(mjm, data)
  with progress.task('reading the simulation'), models.quiet():
    reader = registry.reader(mjm, m)
    recording = recorder_lib.taken(recorder, reader)
  names = runs.backend_names(options.pop('backend', reader.backend))
  if isinstance(options.get('override'), str):
    options['override'] = [options['override']]
  if isinstance(options.get('also'), str):
    options['also'] = options['also'].split(',')
  options['device'] = options.get('device') or reader.device
  job = checking.Job(mjm, checking.Request(states=recording, **options))

  found = []
  request, data = job.request, recorder_lib.last_data(recorder)
  for name in names:
    job.request, own = request, None
    if (name, request.device) == (reader.backend, reader.device):
      unchanged = not request.override and request.backend_model is None
      own = simulation.Simulation(
        reader.model, data, job.variant if unchanged else None
      )
      if request.nconmax or request.njmax:
        own = own._replace(data=None)
      room = reader.capacities(data, recording.worlds)
      job.request = dataclasses.replace(
        request,
        nconmax=request.nconmax or room.nconmax,
        njmax=request.njmax or room.njmax,
      )
    found.append(job.check(name, own))
  return envelope.Report(registry.versions(), tuple(found))


def _recorder(mjm: mujoco.MjModel, data: Any) -> recorder_lib.Recorder:
  recorder = data
  if not isinstance(data, recorder_lib.Recorder):
    recorder = recorder_lib.Recorder(mjm)
    if registry.is_simulation(data):
      recorder.record(data)
  if recorder_lib.last_data(recorder) is None:
    given = 'one without' if data is recorder else type(data).__name__
    raise errors.InputError(
      "data must be the backend's batched data, or a Recorder with some, "
      f'not {given}; for MjData, use check(model, states=...)'
    )
  return recorder
