"""The stage `reset`: a reset gives MuJoCo's data, and spares other worlds."""

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import fields
from mujoco_parity.core import results
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.ledger import Account
from mujoco_parity.core.states import States
from mujoco_parity.engines import interface
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.judge import repeats
from mujoco_parity.levels.also.trial import Trial

_STEPS_AFTER = 3
_STEPS_TO_SLEEP = 12  # a tree falls asleep after 10 slow ones
_NOT_CLEARED = results.Cause(
  'not_cleared',
  'the reset left it exactly as it was before',
  'set it yourself in the worlds that you reset, or accept the difference',
)
_LOST_CONTACTS = results.Cause(
  'lost_contacts',
  'a world that was not reset has no contacts left after others were',
  'run a forward pass after a reset before you read contacts, or accept the '
  'difference',
)


def run(trial: Trial) -> None:
  """Looks at fresh data, then resets the even worlds, the odd ones, and all."""
  # each state has an even and an odd world, so it is both reset and kept
  origins = np.repeat(np.arange(len(trial.states)), 2)
  ours = _reset_by_mujoco(trial.mjm, len(origins))
  data = trial.calls.fresh(len(origins))
  fresh = _read(trial, data)
  trial.enter(_copies(trial, 'reset.fresh', ours, fresh), origins)
  lacking = ours.keys() & trial.states.parts.keys() - fresh.keys()
  trial.gaps += [f'reset.{name}' for name in sorted(lacking)]

  even = np.arange(len(origins)) % 2 == 0
  trial.calls.reset(data, even)  # fails early if there is no such call
  for chosen in (even, ~even, even | ~even):
    _reset_some(trial, origins, chosen, ours)


def _reset_by_mujoco(mjm: mujoco.MjModel, worlds: int) -> batch.Batch:
  mjd = mujoco.MjData(mjm)
  found = {name: np.ravel(getattr(mjd, name, ())) for name in fields.RESET}
  found['tree_asleep'] = found['tree_asleep'] >= 0
  if found['tree_asleep'].any():
    # MuJoCo put these to sleep by a forward pass, whose results are still there
    found = {
      name: found[name] for name in (*states_lib.read(mjd), 'tree_asleep')
    }
  return {k: np.tile(v, (worlds, 1)) for k, v in found.items() if v.size}


def _read(trial: Trial, data: interface.Engine) -> batch.Batch:
  found = trial.calls.read(data)
  if 'tree_asleep' in found:  # the number itself counts slow steps
    found['tree_asleep'] = found['tree_asleep'] >= 0
  return found


def _copies(
  trial: Trial, prefix: str, expected: batch.Batch, found: batch.Batch
) -> dict[str, Account]:
  return repeats.copies(trial.mjm, prefix, expected, found, trial.measured)


def _used(trial: Trial, worlds: States) -> interface.Engine:
  """Returns data that has stepped from some states."""
  data = trial.calls.fresh(len(worlds))
  data.write(worlds.parts)
  data.step(_STEPS_TO_SLEEP if pipeline.sleeps(trial.mjm) else 1)
  return data


def _reset_some(
  trial: Trial, origins: np.ndarray, chosen: np.ndarray, ours: batch.Batch
) -> None:
  worlds = trial.states.take(origins)
  driving = worlds.only(states_lib.DRIVING)
  data = _used(trial, worlds)
  # an input that is at its default would not show whether it is reset
  data.write({
    name: 1 - ours[name] if name == 'eq_active' else values + 0.25
    for name, values in driving.items()
  })  # fmt: skip
  before = _read(trial, data)
  trial.calls.reset(data, chosen)
  after = _read(trial, data)

  left = _copies(trial, 'reset', ours, _without_rounding(before, after))
  trial.enter(left, origins, ~chosen)
  if 'contact' in after:  # a lost contact is reported once, under `ncon`
    lost = before['ncon'] != after['ncon']
    after['contact'] = np.where(lost, before['contact'], after['contact'])
  kept = _copies(trial, 'reset.others', before, after)
  trial.enter(kept, origins, chosen | trial.overflowed(before))
  _explain(trial, chosen, before, after)

  data.write({
    name: np.where(chosen[:, None] & (name != 'ctrl'), ours[name], values)
    for name, values in driving.items()
  })  # fmt: skip
  _step_on(trial, data, origins, chosen)


def _step_on(
  trial: Trial, data: interface.Engine, origins: np.ndarray, chosen: np.ndarray
) -> None:
  """Steps on after a reset, and compares each world with a control.

  A world that was reset must step as fresh data does. Any other must step as
  data without a reset does.

  This finds any stale array that a step reads, even outside fields.RESET.

  Args:
    trial: collects the results.
    data: the backend's data, just after the reset.
    origins: the state that each world began in.
    chosen: the worlds that were reset.
  """
  worlds = trial.states.take(origins)
  controls = {
    'reset.step': (trial.calls.fresh(len(worlds)), chosen),
    'reset.others.step': (_used(trial, worlds), ~chosen),
  }
  for _ in range(_STEPS_AFTER):
    # every control starts each step from this data's state, so that no
    # difference grows
    states = worlds.replace(_read(trial, data))
    data.step()
    found, constrained = _read(trial, data), trial.constrained(states)
    for prefix, (control, rows) in controls.items():
      if not rows.any():
        continue
      control.write(states.parts)
      control.step()
      expected = _read(trial, control)
      accounts = repeats.steps(
        trial.mjm,
        prefix,
        states.take(rows),
        batch.take(expected, rows),
        batch.take(found, rows),
        constrained[rows],
        trial.step,
        trial.measured,
      )
      trial.enter(
        accounts, origins[rows], trial.overflowed(expected, found)[rows]
      )


def _without_rounding(before: batch.Batch, after: batch.Batch) -> batch.Batch:
  """Zeroes a stale qfrc_constraint that is only rounding.

  That is so in a world that had no constraint before the reset.
  """
  if not before.keys() >= {'nefc', 'qfrc_constraint'}:
    return after
  force = after['qfrc_constraint']
  rounding = (before['nefc'] == 0) & (force == before['qfrc_constraint'])
  return after | {'qfrc_constraint': np.where(rounding, 0, force)}


def _explain(
  trial: Trial, chosen: np.ndarray, before: batch.Batch, after: batch.Batch
) -> None:
  for name in fields.RESET.keys() & after.keys():
    if chosen.all() and np.array_equal(before[name], after[name]):
      trial.causes[f'reset.{name}'] = _NOT_CLEARED
  if 'ncon' in after and before['ncon'][~chosen].any():
    if not after['ncon'].any():
      trial.causes['reset.others.ncon'] = _LOST_CONTACTS
