"""Turns what failed or was accepted in a settled Ledger into findings."""

from collections.abc import Callable

import numpy as np

from mujoco_parity.core import elements
from mujoco_parity.core import fields
from mujoco_parity.core import ledger as ledger_lib
from mujoco_parity.core import results
from mujoco_parity.core.ledger import Ledger
from mujoco_parity.core.ledger import Status
from mujoco_parity.core.states import States
from mujoco_parity.io import accepted as accepted_lib
from mujoco_parity.judge import comparand
from mujoco_parity.judge.tolerance import allowances

_MEASURES = {
  'smooth': ('smooth_',),
  'solver': ('reference_', 'backend_'),
  'integrator': (
    'backend_imbalance',
    'backend_iterations',
    'reference_imbalance',
  ),
}
_NOTHING = accepted_lib.Accepted()

# Returns how far apart the engines' next velocities are in some of the states,
# or None if that cannot be measured.
Effects = Callable[[States, np.ndarray], np.ndarray | None]


def of(
  ledger: Ledger,
  accepted: accepted_lib.Accepted = _NOTHING,
  effects: Effects | None = None,
) -> list[results.Finding]:
  """Returns a finding for each field and variety of element, in stage order.

  Args:
    ledger: the ledger after blame.settle.
    accepted: the accepted differences that blame.settle was given.
    effects: if given, the worst state is the one of the largest effect.
  """
  found = []
  for field in fields.among(ledger.accounts):
    excess = ledger.accounts[field.name].excess
    varieties = elements.variety(ledger.mjm, field.kind, excess['element'])
    for status in (Status.FAILED, Status.ACCEPTED):
      chosen = excess['status'] == status
      for variety in np.unique(varieties[chosen]):
        own = excess[chosen & (varieties == variety)]
        own = _worst_first(ledger, field, own, effects)
        reasons = accepted if status == Status.ACCEPTED else _NOTHING
        found.append(_finding(ledger, field, own, int(variety), reasons))
  return found


def _worst_first(
  ledger: Ledger,
  field: fields.Field,
  excess: np.ndarray,
  effects: Effects | None,
) -> np.ndarray:
  """Sorts by error, but puts the state with the largest effect first."""
  excess = excess[np.argsort(-excess['error'], kind='stable')]
  if not (effects and field.moves_qvel and excess['error'][0] < np.inf):
    return excess
  if (sizes := effects(ledger.states, excess['state'])) is None:
    return excess
  leads = excess['state'] == excess['state'][sizes.argmax()]
  return np.concatenate([excess[leads], excess[~leads]])


def _finding(
  ledger: Ledger,
  field: fields.Field,
  excess: np.ndarray,
  variety: int,
  accepted: accepted_lib.Accepted,
) -> results.Finding:
  mjm = ledger.mjm
  worst = excess[0]
  state, index = int(worst['state']), int(worst['element'])
  locus = elements.describe(mjm, field.kind, index)

  largest: dict[str, float] = {}
  sizes = ledger_lib.differences(excess)
  for at in comparand.largest_by(excess['element'], sizes):
    text = elements.describe(mjm, field.kind, int(excess['element'][at])).text
    largest[text] = max(largest.get(text, 0), float(sizes[at]))

  # the failing states, each once, with the worst first
  _, first = np.unique(excess['state'], return_index=True)
  states = excess['state'][np.sort(first)]
  worlds = ledger.states.worlds
  prefixes = _MEASURES.get(field.stage, ())
  grants = [
    grant
    for grant in accepted.granted(ledger.states, field.name)
    if grant.finding.where.variety == variety
  ]
  reasons = [accepted.reason(field.name, largest), *(g.reason for g in grants)]
  return results.Finding(
    level=field.level,
    stage=field.stage,
    field=field.name,
    element=locus.text,
    component=elements.component(
      mjm, field.name, field.kind, index, int(worst['column'])
    ),
    state=state,
    failing_states=len(states),
    reference=float(worst['reference']),
    value=float(worst['value']),
    error=float(worst['error']),
    elements=dict(sorted(largest.items(), key=lambda item: -item[1])),
    measures={
      name: float(values[state])
      for name, values in ledger.facts.measures.items()
      if name.startswith(prefixes)
    },
    cause=grants[0].finding.cause if grants else None,
    accepted='; '.join(filter(None, dict.fromkeys(reasons))) or None,
    tolerance=float(worst['tolerance']),
    allowance=allowances.ALL[worst['allowance']].name,
    world=int(worlds.number[state]) if worlds else None,
    failing_worlds=len(set(worlds.number[states])) if worlds else None,
    where=results.Where(locus, variety, ledger.states, states, index),
  )
