"""Summarizes a settled Ledger: by stage, by field, and what was not covered."""

from collections.abc import Sequence

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import elements
from mujoco_parity.core import fields
from mujoco_parity.core import results
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.ledger import Account
from mujoco_parity.core.ledger import Doubt
from mujoco_parity.core.ledger import Ledger
from mujoco_parity.core.ledger import Status
from mujoco_parity.judge.tolerance import allowances
from mujoco_parity.tasks import coverage

_MOST_NAMES = 200


def stages(
  ledger: Ledger, findings: Sequence[results.Finding]
) -> tuple[results.Stage, ...]:
  """Returns each stage that was compared, given the findings to report."""
  listed = []
  for name in (*fields.STAGES[:-1], *fields.ALSO):
    status = ledger.status(name)
    if not status.any():
      continue
    undecided = int((status == Status.UNDECIDED).sum())
    own = [finding for finding in findings if finding.stage == name]
    if own:
      open_ = any(finding.accepted is None for finding in own)
      worst = Status.FAILED if open_ else Status.ACCEPTED
      errors = [finding.error for finding in own]
      error = np.fmax.reduce([*errors, *ledger.error(name)])
    else:
      # a failure without a finding was traced to a finding of another stage
      traced = np.isin(status, (Status.FOLLOWS, Status.ACCEPTED, Status.FAILED))
      worst = Status.FOLLOWS if traced.any() else Status.PASSED
      worst = Status.UNDECIDED if undecided else worst
      error = ledger.error(name)[status == Status.PASSED].max(initial=0)
    judged = int(np.count_nonzero(status))
    listed.append(
      results.Stage(name, judged, float(error), worst.name.lower(), undecided)
    )
  return tuple(listed)


def tallies(*ledgers: Ledger) -> dict[str, results.Tally]:
  """Returns what became of each field."""
  return {
    name: _tally(account)
    for ledger in ledgers
    for name, account in ledger.accounts.items()
  }


def _tally(account: Account) -> results.Tally:
  status = account.status()
  counts = np.bincount(status, minlength=len(Status))
  setters = account.allowance.copy()
  in_tail = account.excess['allowance'] == allowances.TAIL.code
  setters[account.excess['state'][in_tail]] = allowances.TAIL.code
  used = np.bincount(setters[status > Status.NOT_COMPARED])
  return results.Tally(
    **{each.name.lower(): int(counts[each]) for each in Status},
    error=float(np.fmax.reduce(account.error, initial=0)),
    allowances={
      allowances.ALL[code].name: int(used[code]) for code in used.nonzero()[0]
    },
  )


def allowance_texts() -> dict[str, results.AllowanceText]:
  return {
    each.name: results.AllowanceText(each.fields, each.equation, each.cap)
    for each in allowances.ALL
  }


def undecided(*ledgers: Ledger) -> dict[Doubt, int]:
  """Returns how many states each Doubt leaves undecided."""
  doubts = np.concatenate([ledger.doubts() for ledger in ledgers])
  counts = {doubt: int((doubts == doubt).sum()) for doubt in Doubt if doubt}
  return {doubt: count for doubt, count in counts.items() if count}


def _expected(mjm: mujoco.MjModel, mjd: mujoco.MjData) -> list[fields.Field]:
  """Returns the fields of levels 1 and 2 that the model has."""
  arrays = {n for n in fields.forward_arrays(mjm) if getattr(mjd, n).size}
  arrays |= {f'step.{n}' for n in states_lib.read(mjd) if n in batch.STEPPED}
  return [
    field
    for field in fields.FIELDS
    if field.kind in ('pair', 'row')
    or field.array in arrays
    or field.array.rpartition('.')[0] in arrays
  ]


def coverage_of(
  ledger: Ledger, step: bool, rollout: Ledger | None
) -> results.Coverage:
  """Returns what was not checked, and so what a `match` does not cover.

  Args:
    ledger: the ledger of levels 1 and 2.
    step: whether level 2 was run.
    rollout: the ledger of level 3, if it was run.
  """
  mjm, mjd = ledger.mjm, mujoco.MjData(ledger.mjm)
  expected = _expected(mjm, mjd)
  unseen = np.full(1, np.nan)
  compared = {
    field: ~np.isnan(getattr(ledger.accounts.get(field.name), 'error', unseen))
    for field in expected
  }
  lacking = [field for field in expected if not compared[field].any()]
  gaps = [field.name for field in lacking if step or field.level == 1]
  if not step:
    gaps.append('integrator (level 2)')
  if rollout is None:
    gaps.append('rollout (level 3)')
  if getattr(mjm, 'ncap', 0):
    gaps.append('rows of capstans')
  # fields that a step of this model does not compute, though a trace may hold
  # them
  gaps += [
    field.name
    for field in fields.FIELDS
    if field.stage == 'sensors' and field.call and field not in expected
  ]
  gaps += [n for n in fields.NEVER_COMPARED if np.size(getattr(mjd, n, ()))]

  judged = {field.stage for field in expected if field not in lacking}
  short = {field.stage for field in expected if not compared[field].all()}
  short |= {'rollout'} if rollout is None else set()
  doubts = undecided(*filter(None, (ledger, rollout)))
  return results.Coverage(
    not_compared=tuple(gaps),
    ambiguous_states=int(ledger.facts.ambiguous.sum()),
    never_exercised=_never_exercised(ledger),
    stages_not_judged=tuple(s for s in fields.STAGES if s in short - judged),
    stages_in_part=tuple(s for s in fields.STAGES if s in short & judged),
    undecided={doubt.name.lower(): count for doubt, count in doubts.items()},
  )


def _never_exercised(ledger: Ledger) -> dict[str, results.Unexercised]:
  mjm, never = ledger.mjm, {}
  missed = coverage.missed(mjm, ledger.exercised)
  for heading, (count, codes, kind) in missed.items():
    names = (elements.describe(mjm, kind, int(c)) for c in codes[:_MOST_NAMES])
    if count:
      texts = tuple(name.text for name in names)
      never[heading] = results.Unexercised(count, len(codes), texts)
  return never
