"""What `determinism` and `sweep` share: a trajectory, and backends' options."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from mujoco_parity import checking
from mujoco_parity import errors
from mujoco_parity.compare import sampling
from mujoco_parity.engines import backend
from mujoco_parity.engines import installed
from mujoco_parity.inputs import overrides
from mujoco_parity.inputs import seeded
from mujoco_parity.inputs import states as states_lib

PREFIX = 'backend.'


def plan(
  job: checking.Job, steps: int, strength: float = 1.0
) -> states_lib.States:
  """Returns the user's trajectory, or else one under seeded controls.

  Args:
    job: the model and the request. Without a keyframe, the first one is taken.
    steps: the length of a seeded trajectory.
    strength: of seeded controls; at 0 the keyframe's are held.
  """
  mjm, request = job.mjm, job.request
  given = request.states is not None or request.ctrl is not None
  if given or not mjm.nv:  # sample() says why a model without joints won't do
    sample = job.sample()
    return sample.states.take(slice(max(sample.trajectory, 1)))
  keyframe = request.keyframe
  start = states_lib.initial(
    mjm, 0 if keyframe is None and mjm.nkey else keyframe
  )
  rng = np.random.default_rng(request.seed)
  return seeded.controls(mjm, start, steps, rng, strength)


def backend_options(settings: Iterable[str]) -> dict[str, str]:
  """Returns the overrides that are a backend's own, without their prefix."""
  return {
    name.removeprefix(PREFIX): text
    for name, text in map(overrides.split, settings)
    if name.startswith(PREFIX)
  }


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
  peak = sampling.peak(job.reference, states)
  return backend.Options(
    peak, request.device, request.nconmax, request.njmax, extra
  )
