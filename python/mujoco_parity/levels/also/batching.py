"""The stage `batch`: a world must step the same in a batch as it does alone."""

import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.judge import repeats
from mujoco_parity.levels.also.trial import Trial

# These are primes, so that no kernel's block size divides them. A GPU picks
# other kernels once it has several worlds for each multiprocessor.
_CPU_WORLDS, _GPU_WORLDS = 37, 1031


def run(trial: Trial) -> None:
  """Steps each state alone, then among the others in two orders."""
  states = trial.states
  if len(states) == 1:
    # a world that wrongly reads its neighbour's data shows it only if they
    # differ
    other = {'qvel': 0.1 - 0.5 * states['qvel']}
    other |= {k: 0.5 * v for k, v in states.only(('ctrl', 'act')).items()}
    states = states.join([states, states.replace(other)])
  alone = batch.join([trial.step(states.take([i])) for i in range(len(states))])
  constrained = trial.constrained(states)
  if trial.mjm.nsensor and 'sensordata' not in alone:
    trial.gaps.append('batch.sensordata')

  in_turn = np.arange(_CPU_WORLDS if trial.on_cpu else _GPU_WORLDS)
  for order in (in_turn, trial.rng.permutation(in_turn)):
    rows = order % len(states)
    worlds, expected = states.take(rows), batch.take(alone, rows)
    found = trial.step(worlds)
    accounts = repeats.steps(
      trial.mjm,
      'batch',
      worlds,
      expected,
      found,
      constrained[rows],
      trial.step,
      trial.measured,
    )
    origins = rows % len(trial.states)
    trial.enter(accounts, origins, trial.overflowed(expected, found))
