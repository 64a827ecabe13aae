"""Chooses the states to judge from a recording of many worlds."""

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.states import States
from mujoco_parity.core.worlds import Worlds
from mujoco_parity.engines import registry
from mujoco_parity.engines.reference import constants
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.io import columns
from mujoco_parity.io import parts
from mujoco_parity.io.recording import Recording
from mujoco_parity.tasks.choosing import Sample

HELD_STEPS = 100  # the steps of level 3, with each world's controls held

# each recorded time costs a call of the backend, however few worlds it has
_MOST_TIMES = 256
_MOST_NAMED = 3
_STEPS_PAST_NAN = 20


def states_of(
  mjm: mujoco.MjModel, recording: Recording, start: States
) -> States:
  """Returns every state of a recording; `start` supplies what it lacks."""
  times, size = len(recording.steps), recording.worlds
  number = np.tile(np.arange(size), times)
  version = np.repeat(recording.first_version, size) + number
  worlds = Worlds(size, number, version, recording.edits)
  given = {n: p.reshape(times * size, -1) for n, p in recording.parts.items()}
  with np.errstate(over='ignore'):
    filled = parts.filled(start, given)
  return States(filled.parts, constants.completed(mjm, worlds))


def as_read_by(backend: str, mjm: mujoco.MjModel, worlds: Worlds) -> Worlds:
  """Updates, for MuJoCo only, the derived fields that a backend ignores."""
  traits = registry.find(backend).TRAITS
  if traits.sums_masses:
    worlds = constants.with_subtree_masses(mjm, worlds)
  if traits.ignores_bounds:
    worlds = constants.with_bounds(mjm, worlds)
  return worlds


def for_backend(backend: str, mjm: mujoco.MjModel, states: States) -> States:
  """Returns the states with their worlds as a backend reads them."""
  worlds = states.worlds and as_read_by(backend, mjm, states.worlds)
  return States(states.parts, worlds)


def sample(
  mjm: mujoco.MjModel,
  engine: evaluator.Engine,
  recording: Recording,
  start: States,
  most: int | None,
) -> Sample:
  """Returns the finite states of whole batches, spread over a recording.

  Args:
    mjm: the model.
    engine: the reference on it.
    recording: the user's states.
    start: supplies the parts of the state that were not recorded.
    most: how many states to judge. By default all worlds are judged, at up to
      _MOST_TIMES of the recorded times.
  """
  times, size = len(recording.steps), recording.worlds
  number = np.tile(np.arange(size), times)
  states = states_of(mjm, recording, start)
  # a state whose only NaN is in the warm start can be judged all the same
  sound = states.without_bad_warm_starts()
  finite = sound.finite().reshape(times, size)
  wholly_finite = states.finite().reshape(times, size)
  if not finite.any():
    raise errors.InconclusiveError('no state of any world is finite')
  parts.check(mjm, sound.take(finite.ravel()).only(recording.parts))

  lost = np.flatnonzero(~wholly_finite.all(axis=0) | recording.before_nan)
  notes = [
    _where_it_began(mjm, engine, recording, states.take(number == world))
    for world in lost[:_MOST_NAMED]
  ]
  reason = None
  if len(lost):
    reason = (
      f'{len(lost)} of {size} worlds went to NaN, and the states before that '
      'do not show why'
    )

  wanted = np.zeros((times, size), bool)
  count = min(-(-most // size), times) if most else _MOST_TIMES
  wanted[times - 1 - states_lib.spaced(times, count)] = True
  rows = np.flatnonzero(wanted & finite)
  rows = rows[states_lib.spaced(len(rows), most or len(rows))]
  # the state before a NaN is the one most worth judging
  before = finite & ~np.vstack([finite[1:], np.ones(size, bool)])
  rows = np.union1d(rows, np.flatnonzero(before))
  # each world's last finite state; a world with none borrows another world's
  last = (times - 1 - finite[::-1].argmax(axis=0)) * size + np.arange(size)
  last[~finite.any(axis=0)] = last[finite.any(axis=0)][0]
  return Sample(
    states.take(rows), HELD_STEPS, sound.take(last), tuple(notes), reason
  )


def _where_it_began(
  mjm: mujoco.MjModel,
  engine: evaluator.Engine,
  recording: Recording,
  states: States,
) -> str:
  """Describes one world's NaN, and what MuJoCo does from the state before."""
  assert states.worlds is not None
  world = f'world {states.worlds.number[0]}'
  if recording.before_nan:
    world += ' of the dump'
  first = int(np.append(states.finite(), False).argmin())
  if first == len(states):
    text = f'{world}: the NaN began in step {recording.steps[-1]}, its last'
  else:
    part, values = next(
      (name, each[first])
      for name, each in states.parts.items()
      if not np.isfinite(each[first]).all()
    )
    label = columns.labels(mjm, part, len(values))[np.isfinite(values).argmin()]
    text = (
      f'{world}: the NaN is first seen at step {recording.steps[first]}, '
      f'in {part} ({label})'
    )
  if not first:
    return text

  before = states.take([first - 1])
  dof = int(np.abs(before['qvel']).argmax())
  text += (
    f'. At step {recording.steps[first - 1]} the fastest was '
    f'{columns.labels(mjm, "qvel", mjm.nv)[dof]}, '
    f'at {before["qvel"][0, dof]:.3g}'
  )
  _, trouble = pipeline.rollout(engine, before.repeat(_STEPS_PAST_NAN))
  stable = trouble.first()
  outcome = f'blows up too, in step {stable + 1}'
  if stable == _STEPS_PAST_NAN:
    outcome = f'does not blow up in {stable} steps'
  unknown = mjm.nu and 'ctrl' not in recording.parts
  controls = ", under the model's default controls," if unknown else ''
  return f'{text}. From there{controls} MuJoCo {outcome}'
