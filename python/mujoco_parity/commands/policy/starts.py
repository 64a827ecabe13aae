"""Chooses the state from which each episode starts."""

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.commands.check import checking
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.states import States
from mujoco_parity.io import parts

NOISE = 0.05  # radians, and radians or metres a second


def choose(
  job: checking.Job, backend: str, count: int, given_noise: float | None
) -> States:
  """Returns distinct starts: the user's states, or some around a keyframe."""
  mjm, request = job.mjm, job.request
  if not (mjm.nv and mjm.nu):
    raise errors.InputError('a policy needs a model with joints and actuators')
  rng = np.random.default_rng([request.seed, 1])
  if request.states is None:
    first = 0 if request.keyframe is None and mjm.nkey else request.keyframe
    pool = states_lib.initial(mjm, first)
  else:
    pool = job.sample_for(backend).states
  parts.require_room(count, parts.widths(pool))
  starts = pool.take(_drawn(pool, count, rng))
  if given_noise is None and request.states is not None:
    noise = NOISE * _repeats(starts)
  else:
    noise = np.full(len(starts), NOISE if given_noise is None else given_noise)
  starts = _moved(mjm, starts, noise, rng)
  if repeats := int(_repeats(starts).sum()):
    raise errors.InputError(
      f'{repeats} of {len(starts)} episodes would only repeat another; '
      'give more noise, or more states'
    )
  return starts


def _drawn(pool: States, count: int, rng: np.random.Generator) -> np.ndarray:
  """Picks states at random; every world has its turn before any has another."""
  order = rng.permutation(len(pool))
  if pool.worlds:
    turns, seen = [], np.zeros(pool.worlds.size, int)
    for world in pool.worlds.number[order]:
      turns.append(seen[world])
      seen[world] += 1
    order = order[np.argsort(turns, kind='stable')]
  return np.resize(order, count)


def _repeats(states: States) -> np.ndarray:
  """Returns the states whose pose, velocity and model an earlier one has."""
  columns = [states['qpos'], states['qvel']]
  if worlds := states.worlds:
    columns += [edit.of(worlds.version) for edit in worlds.edits.values()]
  _, first = np.unique(np.hstack(columns), axis=0, return_index=True)
  return ~np.isin(np.arange(len(states)), first)


def _moved(
  mjm: mujoco.MjModel,
  states: States,
  noise: np.ndarray,
  rng: np.random.Generator,
) -> States:
  """Adds uniform noise to each hinge, within its range, and each velocity."""
  hinges = np.flatnonzero(mjm.jnt_type == int(mujoco.mjtJoint.mjJNT_HINGE))
  qpos = states['qpos'].astype(float)
  angles = qpos[:, mjm.jnt_qposadr[hinges]]
  turn = noise[:, None] * rng.uniform(-1, 1, angles.shape)
  low, high = np.where(
    mjm.jnt_limited[hinges], mjm.jnt_range[hinges].T, [[-np.inf], [np.inf]]
  )
  qpos[:, mjm.jnt_qposadr[hinges]] = np.clip(
    angles + turn, np.minimum(low, angles), np.maximum(high, angles)
  )
  push = noise[:, None] * rng.uniform(-1, 1, states['qvel'].shape)
  return states.replace({'qpos': qpos, 'qvel': states['qvel'] + push})
