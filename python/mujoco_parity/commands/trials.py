"""What commands that run one trajectory share, and backends' options."""

from collections.abc import Iterable, Mapping, Sequence
import copy
import dataclasses
from typing import NamedTuple

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.commands.check import checking
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.change import Change
from mujoco_parity.core.change import PREFIX
from mujoco_parity.engines import backend
from mujoco_parity.engines.native import installed
from mujoco_parity.tasks import choosing
from mujoco_parity.tasks import seeded


class World(NamedTuple):
  """One world of a batch, as a model of its own."""

  job: checking.Job
  start: states_lib.States  # its last finite state
  note: str


def one_world(job: checking.Job, backends: Sequence[str]) -> World | None:
  """Returns the first world, if the user's states are those of a batch."""
  if job.request.states is None or (batch := job.sample().batch) is None:
    return None
  assert batch.worlds is not None
  mjm = copy.copy(batch.model(job.mjm))
  # backends differ in which of these they read, and which they work out
  mujoco.mj_setConst(mjm, mujoco.MjData(mjm))
  request = with_recorded_options(job, backends)
  own = [each for each in request.override if each.startswith(PREFIX)]
  alone = checking.Job(
    mjm, dataclasses.replace(request, states=None, override=own)
  )
  alone.label = job.label
  note = (
    f'of the {len(batch)} recorded worlds, this is world '
    f'{batch.worlds.number[0]}: its own values, with derived constants worked '
    'out again, from its last state and with its controls held'
  )
  return World(alone, states_lib.States(batch.take([0]).parts), note)


def with_recorded_options(
  job: checking.Job, backends: Sequence[str]
) -> checking.Request:
  """Returns the request, with a recording's backend options as overrides."""
  valid = {each for name in backends for each in installed.find(name).EXTRA}
  valid -= Change.of(*job.request.override).options.keys()
  recorded = [
    f'{PREFIX}{name}={text}'
    for name, text in job.recorded_options.items()
    if name in valid
  ]
  override = [*recorded, *job.request.override]
  return dataclasses.replace(job.request, override=override)


def plan(
  job: checking.Job, steps: int, strength: float = 1.0
) -> states_lib.States:
  """Returns the user's trajectory, or else one under seeded controls.

  Args:
    job: the model and the request. Without a keyframe, the first one is taken.
    steps: the length of a seeded trajectory.
    strength: of seeded controls; at 0 the keyframe's are held.
  """
  if not _is_seeded(job):
    return _given(job)
  rng = np.random.default_rng(job.request.seed)
  return seeded.controls(job.mjm, _start(job), steps, rng, strength)


def trajectory(job: checking.Job, steps: int) -> states_lib.States:
  """Like `plan`, but the states of a stable run, as `check` would drive it."""
  if not _is_seeded(job):
    return _given(job)
  seed = job.request.seed
  return choosing.drive(job.mjm, job.reference, _start(job), steps, seed).states


def _is_seeded(job: checking.Job) -> bool:
  given = job.request.states is not None or job.request.ctrl is not None
  # sample() says why a model without joints won't do
  return not given and bool(job.mjm.nv)


def _given(job: checking.Job) -> states_lib.States:
  return job.sample().plan()


def _start(job: checking.Job) -> states_lib.States:
  keyframe = job.request.keyframe
  return states_lib.initial(
    job.mjm, 0 if keyframe is None and job.mjm.nkey else keyframe
  )


def require_known(options: Iterable[str], backends: Sequence[str]) -> None:
  """Raises InputError for an option that none of the backends has."""
  valid = {each: 0 for name in backends for each in installed.find(name).EXTRA}
  for option in options:
    if option not in valid:
      raise errors.unknown(f'option of {", ".join(backends)}', option, valid)


def options(
  job: checking.Job, states: states_lib.States, extra: Mapping[str, str]
) -> backend.Options:
  """Returns how to run a backend, with room for these states."""
  request = job.request
  peak = choosing.peak(job.reference, states)
  return backend.Options(
    peak, request.device, request.nconmax, request.njmax, extra
  )
