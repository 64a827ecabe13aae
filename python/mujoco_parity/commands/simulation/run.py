"""Checks a user's own environment, or model and batched data, as they are."""

import dataclasses
from typing import Any

import mujoco

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.commands import runs
from mujoco_parity.commands.check import checking
from mujoco_parity.commands.simulation import provenance
from mujoco_parity.commands.simulation import recorder as recorder_lib
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.record import Record
from mujoco_parity.core.states import States
from mujoco_parity.engines import registry
from mujoco_parity.engines import simulation
from mujoco_parity.io import models
from mujoco_parity.report import envelope
from mujoco_parity.tasks import batches
from mujoco_parity.tasks import loading

_OPTIONS = (
  'levels steps seed override backend_model tolerance shadow accept also '
  'backend device nconmax njmax max_effect'
).split()


def check_simulation(
  mjm: Any, m: Any = None, data: Any = None, **options: Any
) -> envelope.Report:
  """Compares every world of a running simulation with CPU MuJoCo.

  Each world is judged with its own masses, frictions, gains and so on, under
  the simulation's own options, capacities and batch size. Nothing is changed.

  Example:
    check_simulation(env)  # mjlab
    check_simulation(env, state)  # Playground, outside jax.jit
    check_simulation(mjm, m, d)  # any loop on MJWarp or MJX

  Args:
    mjm: an environment, wrapped or not; or the MjModel that `m` was made from.
    m: after an environment, its state or a Recorder. After an MjModel, the
      backend's model, perhaps with fields that differ by world.
    data: the batched data of `m`, or a Recorder of that.
    **options: those of `check`, but for the ones that choose or save states.
      With `backend` or `device`, the same worlds run elsewhere.

  Returns:
    The report. Each finding names its worst `world`.

  Raises:
    InputError: if the model cannot have made the data, or for a bad option.
  """
  for name in options.keys() - _OPTIONS:
    raise errors.unknown('option of check_simulation', name, _OPTIONS)
  live = _live(mjm, m, data)
  recorder = _recorder(live.mjm, live.data)
  with progress.task('reading the simulation'), models.quiet():
    reader = registry.reader(live.mjm, live.model)
    own = simulation.Own(reader, recorder_lib.last_data(recorder))
    recording = recorder_lib.taken(recorder, reader)
    _require_same_model(live.mjm, own)
  backend = options.pop('backend', reader.backend)
  options |= {
    'states': recording,
    'device': options.get('device') or reader.device,
  }
  run = runs.of('check_simulation', live.mjm, backend, options, options)
  job = checking.Job(live.mjm, run.request, own, checking.log_verdict)
  found = [job.check(name) for name in run.backends]
  # align and reduce go on from the report, when the simulation has moved on
  request = job.request_for(reader.backend)
  return dataclasses.replace(run, request=request).report(found)


def _live(first: Any, second: Any, third: Any) -> simulation.Live:
  if isinstance(first, mujoco.MjModel):
    return simulation.Live(first, second, third)
  if third is not None:
    raise errors.InputError(
      f'the first of three arguments is an MjModel, not {type(first).__name__}'
    )
  return loading.live(first, second)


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


def _require_same_model(mjm: mujoco.MjModel, own: simulation.Own) -> None:
  """Holds the model against the data as it is now, whatever the options are."""
  now = recorder_lib.taken(_recorder(mjm, own.data), own.reader)
  name, request = (
    own.reader.backend,
    checking.Request(states=now, device=own.reader.device),
  )
  job = checking.Job(mjm, request, own)

  def evaluate(states: States) -> Record:
    options = job.setup(name, states).options
    return registry.find(name)(job.mjm, options).evaluate(states, step=True)

  try:
    states = batches.states_of(job.mjm, now, states_lib.initial(job.mjm))
    states = batches.for_backend(name, job.mjm, states)
    provenance.require_same_model(job.mjm, own, states, evaluate)
  except errors.InconclusiveError:
    pass  # the check meets the same obstacle, and reports it
