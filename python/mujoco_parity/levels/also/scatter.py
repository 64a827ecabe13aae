"""Measures how far a backend's own rounding moves the result of a call."""

from collections.abc import Callable, Mapping

import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core.record import Record
from mujoco_parity.core.states import States
from mujoco_parity.judge import dense
from mujoco_parity.judge.tolerance import allowances
from mujoco_parity.judge.tolerance import gaps
from mujoco_parity.judge.tolerance import shadows
from mujoco_parity.levels.also.trial import Trial

# makes the call in moved states, given the rows of the trial's states that they
# stand for
Call = Callable[[States, np.ndarray], batch.Batch]


def allow(
  trial: Trial, compared: Mapping[str, dense.Dense], call: Call
) -> None:
  """Repeats a call where it fails, from states moved by one float32 step."""
  states = trial.states
  jitter = shadows.Jitter(trial.mjm, states.parts, Record(states, {}))
  for index, rows in dense.while_failing(compared.values()):
    sample = call(States.of(jitter.sample(index, rows)[0]), rows)
    for name, each in compared.items():
      moved = np.zeros_like(each.table)
      width = each.value.shape[1] // moved.shape[1]
      moved[rows] = gaps.spread(sample[name], each.value[rows], width)
      each.allow_for_noise(allowances.SCATTER, moved)
