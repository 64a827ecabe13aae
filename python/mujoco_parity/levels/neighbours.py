"""Tells a small fault in a rare state from the tail of rounding.

A limit or a pair of geoms may be active in only one judged state. A fault there
is as rare as noise, but unlike noise it shows in the states very near that one
too, and with the same sign.
"""

from collections.abc import Callable
import dataclasses

import numpy as np

from mujoco_parity.core import elements
from mujoco_parity.core import fields
from mujoco_parity.core.ledger import Ledger
from mujoco_parity.core.states import States
from mujoco_parity.judge.tolerance import allowances
from mujoco_parity.judge.tolerance import collision
from mujoco_parity.judge.tolerance import shadows

_MOST_STATES = 8
_NEIGHBOURS = 16
# Neighbours that must fail with the same sign; rounding does that 3 times in
# 10,000, even if it fails in every neighbour.
_LEAST_ALIKE = 15
# These stages are left out. Where an iteration stops is not random, and is the
# same in a neighbour.
_ITERATIVE = ('solver', 'integrator')


def of(states: States, count: int) -> States:
  """Returns `count` copies of all states, each moved by a few roundings."""
  moved = (shadows.neighbour(states.parts, 1 + each) for each in range(count))
  return States.join([states.replace(parts) for parts in moved])


def mark_lasting(
  raw: Ledger, settled: Ledger, judge: Callable[[States], Ledger]
) -> Ledger | None:
  """Marks the excesses that passed as noise but recur in neighbouring states.

  Args:
    raw: a ledger that is not settled.
    settled: the same, settled.
    judge: returns the raw ledger of other states.

  Returns:
    The raw ledger with those marks, or None if there are none.
  """
  suspects = {name: _suspects(settled, name) for name in settled.accounts}
  rows = [
    settled.accounts[n].excess[at] for n, at in suspects.items() if len(at)
  ]
  if not rows:
    return None
  worst = np.sort(np.concatenate(rows), order='error')['state'][::-1]
  chosen = np.array(list(dict.fromkeys(worst))[:_MOST_STATES])
  near = judge(of(raw.states.take(chosen), _NEIGHBOURS)).accounts

  accounts, any_lasts = dict(raw.accounts), False
  for name in near.keys() & suspects.keys():
    excess, others = raw.accounts[name].excess.copy(), near[name].excess
    origin = chosen[others['state'] % len(chosen)]
    for at in suspects[name]:
      row = excess[at]
      alike = (origin == row['state']) & (_sign(others) == _sign(row))
      alike &= others['element'] == row['element']
      alike &= others['column'] == row['column']
      if len(set(others['state'][alike])) >= _LEAST_ALIKE:
        excess['lasting'][at] = any_lasts = True
    accounts[name] = dataclasses.replace(accounts[name], excess=excess)
  return raw.with_accounts(accounts) if any_lasts else None


def _sign(excess: np.ndarray) -> np.ndarray:
  return np.sign(excess['value'] - excess['reference'])


def _suspects(ledger: Ledger, name: str) -> np.ndarray:
  """Returns the excesses of a closed-form field that passed as the tail."""
  field, excess = fields.BY_NAME[name], ledger.accounts[name].excess
  passed = excess['allowance'] == allowances.TAIL.code
  passed &= field.stage not in _ITERATIVE
  if name in fields.PLACEMENT and passed.any():
    geoms = elements.pair_of(ledger.mjm, excess['element'])
    passed &= ~collision.iterative(ledger.mjm, geoms)
  return np.flatnonzero(passed)
