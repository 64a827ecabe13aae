"""Runs the three levels for one backend, and reaches a verdict."""

from collections.abc import Callable, Collection, Iterator, Sequence
import dataclasses

import numpy as np

from mujoco_parity.core import fields
from mujoco_parity.core import ledger as ledger_lib
from mujoco_parity.core import results
from mujoco_parity.core.ledger import Doubt
from mujoco_parity.core.ledger import Ledger
from mujoco_parity.core.states import States
from mujoco_parity.engines import interface
from mujoco_parity.engines.reference import native
from mujoco_parity.io import accepted as accepted_lib
from mujoco_parity.judge import blame
from mujoco_parity.judge import findings as findings_lib
from mujoco_parity.judge import summary
from mujoco_parity.levels import comparison as comparison_lib
from mujoco_parity.levels import horizon
from mujoco_parity.levels import overflows
from mujoco_parity.levels import variants
from mujoco_parity.tasks import choosing

# the share of states that may be undecided in a `match`; the report names them
_MOST_UNDECIDED = 0.05
_STALE = results.Cause(
  'stale_reference',
  "MuJoCo's own mj_step gives this in a rollout, and the other number on fresh "
  'data in the same state, so it keeps something from the step before',
  'call mj_forward before reading it on the CPU, or try another MuJoCo version',
)

# Returns the states in which a finding is accepted by its effect or its cause.
# It is called again after every grant, and must grant no state twice.
Review = Callable[[results.Finding], accepted_lib.Grant | None]


def run(
  comparison: comparison_lib.Comparison,
  sample: choosing.Sample,
  levels: Collection[int],
  label: str,
  review: Review | None = None,
  effects: findings_lib.Effects | None = None,
) -> results.Result:
  """Returns the result, without causes. Level 2 includes level 1.

  Args:
    comparison: the backend and its judge.
    sample: the states.
    levels: the levels to run.
    label: what the result calls the model.
    review: accepts findings by their effect or their cause.
    effects: if given, a finding is shown in the state of its largest effect.
  """
  setup = comparison.setup
  # a rollout of one step is level 2
  rolls = 3 in levels and sample.trajectory > 1
  step = max(levels) > 1
  states = sample.states
  if set(levels) == {3}:
    # a rollout alone would pass a backend that computes nothing else
    states = states.take(slice(1))
  plan = _plan(sample) if rolls else None
  ledger, outcome, accepted = _levels(comparison, states, step, plan, review)
  found = _findings(ledger, outcome, accepted, sample, effects)
  findings, mended = variants.root_causes(comparison, found)
  reason, cause = _reason(setup, ledger, outcome, step, rolls)
  if mended:
    # the dropped findings may have hidden later ones, so judge again without
    # them
    again = _levels(mended, states, step, plan, review)
    left = _findings(*again, sample, effects)
    findings = _in_order([*findings, *(f for f in left if f.accepted is None)])
    if not reason:
      reason, cause = _reason(setup, *again[:2], step, rolls)

  ledgers = [ledger, *([outcome.ledger] if outcome else [])]
  notes = [
    *sample.notes,
    *_notes(setup, ledger),
    *setup.accepted.misses(findings),
  ]
  notes += [] if reason else setup.accepted.stale(found)
  # where grants cover every finding, a draft needs no entry for a field
  by_field = any(f.accepted is None for f in found) or setup.accepted.entries
  native_share = float(ledger.facts.native.mean())
  result = results.Result(
    model=label,
    backend=setup.backend,
    verdict=results.INCONCLUSIVE,
    states=sample.trajectory if set(levels) == {3} else len(states),
    native_share=native_share,
    worlds=None if sample.batch is None else len(sample.batch),
    reason=reason or (None if _has_nan(findings) else sample.reason),
    cause=cause,
    device=comparison.backend.device,
    tolerance='measured' if setup.measured else 'table',
    stages=summary.stages(ledger, findings),
    rollout=_rollout(outcome, findings) if outcome else None,
    coverage=summary.coverage_of(
      ledger, step, outcome.ledger if outcome else None
    ),
    notes=tuple(notes),
    native_version=native.version() if comparison.shadows.native else None,
    ledger=summary.tallies(*ledgers),
    allowances=summary.allowance_texts(),
    to_accept=tuple(_to_accept(ledger, outcome, accepted)) if by_field else (),
    detail=results.Detail(
      setup.mjm,
      states,
      _errors(ledger),
      ledger.facts.ambiguous,
      outcome.tracks if outcome else {},
    ),
  )
  return result.with_findings(findings)


def _has_nan(findings: Sequence[results.Finding]) -> bool:
  return not all(finding.signature.finite for finding in findings)


def _plan(sample: choosing.Sample) -> interface.Plan:
  if sample.batch is None:
    return interface.Plan.of(sample.plan())
  return interface.Plan(sample.batch, sample.trajectory)


def _levels(
  comparison: comparison_lib.Comparison,
  states: States,
  step: bool,
  plan: interface.Plan | None,
  review: Review | None,
) -> tuple[Ledger, horizon.Outcome | None, accepted_lib.Accepted]:
  accepted = comparison.setup.accepted

  def accept(ledger: Ledger) -> Ledger:
    """Grants findings, then those that they hid, until none is granted."""
    nonlocal accepted
    while review:
      found = findings_lib.of(ledger, accepted)
      if ledger.states is judged.states:
        found = _with_shares(found, ledger)
      left = (finding for finding in found if finding.accepted is None)
      if not (grants := tuple(filter(None, map(review, left)))):
        break
      accepted = dataclasses.replace(accepted, grants=accepted.grants + grants)
      ledger = blame.settle(ledger, accepted)
    return ledger

  judged = comparison.run(states, step)
  judged = accept(judged)
  # every world has now been judged in its place, and rolls out there too
  narrow = comparison.narrowed()
  outcome = horizon.run(narrow, plan, judged, accept) if plan else None
  return judged, outcome, accepted


def _with_shares(
  found: Sequence[results.Finding], ledger: Ledger
) -> list[results.Finding]:
  count = len(ledger.states)
  return [dataclasses.replace(f, share=f.failing_states / count) for f in found]


def _each_level(
  ledger: Ledger,
  outcome: horizon.Outcome | None,
  accepted: accepted_lib.Accepted,
  effects: findings_lib.Effects | None = None,
) -> Iterator[list[results.Finding]]:
  """Yields the findings of the judged states, then those of the rollout."""

  def of(each: Ledger) -> list[results.Finding]:
    return findings_lib.of(blame.settle(each, accepted), accepted, effects)

  yield _with_shares(of(ledger), ledger)
  if outcome is None:
    return
  if outcome.passed_down:
    yield [
      dataclasses.replace(f, level=3, state=int(outcome.steps[f.state]))
      for f in of(outcome.passed_down)
    ]
  yield of(outcome.ledger)
  # swapped, since MuJoCo's value in the rollout is what a user compares with
  yield [
    dataclasses.replace(f, reference=f.value, value=f.reference, cause=_STALE)
    for f in of(outcome.stale)
  ]


def _findings(
  ledger: Ledger,
  outcome: horizon.Outcome | None,
  accepted: accepted_lib.Accepted,
  sample: choosing.Sample,
  effects: findings_lib.Effects | None,
) -> tuple[results.Finding, ...]:
  """Returns each difference once. An accepted finding hides no failing one."""
  own = len(sample.states) - sample.scattered
  findings: dict[tuple[results.Signature, bool], results.Finding] = {}
  for found in _each_level(ledger, outcome, accepted, effects):
    for finding in found:
      reached = finding.level == 3 or bool(finding.where.failing.min() < own)
      key = finding.signature, finding.accepted is None
      if first := findings.get(key):
        finding, reached = first, reached or first.reached
      findings[key] = dataclasses.replace(finding, reached=reached)
  return _in_order(list(findings.values()))


def _in_order(
  findings: Sequence[results.Finding],
) -> tuple[results.Finding, ...]:
  return tuple(sorted(findings, key=lambda f: fields.STAGES.index(f.stage)))


def _to_accept(
  ledger: Ledger,
  outcome: horizon.Outcome | None,
  accepted: accepted_lib.Accepted,
) -> Iterator[results.Finding]:
  """Yields the findings of all levels that no grant covers, hidden ones too."""
  if outcome and outcome.passed_down:
    rest = blame.without_granted(outcome.passed_down, accepted)
    outcome = dataclasses.replace(outcome, passed_down=rest)
  ledger = blame.without_granted(ledger, accepted)
  for found in _each_level(ledger, outcome, accepted_lib.EVERYTHING):
    yield from found


def _rollout(
  outcome: horizon.Outcome, findings: Sequence[results.Finding]
) -> results.Rollout:
  own = [finding for finding in findings if finding.level == 3]
  if any(finding.accepted is None for finding in own):
    return dataclasses.replace(outcome.rollout, outcome='fault')
  if own:
    return dataclasses.replace(outcome.rollout, outcome='accepted')
  return outcome.rollout


def _reason(
  setup: comparison_lib.Setup,
  ledger: Ledger,
  outcome: horizon.Outcome | None,
  step: bool,
  rolls: bool,
) -> tuple[str | None, results.Cause | None]:
  """Returns the reason that rules out a `match`, if any, and its cause."""
  more = (outcome.passed_down, outcome.ledger) if outcome else ()
  ledgers = list(filter(None, (ledger, *more)))
  bits = np.concatenate([each.facts.overflow for each in ledgers])
  overflow = int(np.bitwise_or.reduce(bits))
  if overflow := overflow | (outcome.overflow if outcome else 0):
    return overflows.explain(setup.options, overflow)
  if (unstable := np.flatnonzero(ledger.facts.unstable)).size:
    return (
      f'the reference is unstable in {len(unstable)} states, '
      f'first in state {unstable[0]}'
    ), None
  if rolls and not (outcome and outcome.stable):
    at = outcome.rollout.reference_horizon if outcome else 0
    return f'the reference is unstable at step {at} of the rollout', None
  if any(each.facts.unstable.any() for each in ledgers):
    return "the reference is unstable in a state of the backend's rollout", None
  for each in ledgers:
    doubts, count = summary.undecided(each), len(each.states)
    # a trace's own disclaimer is no evidence, so even one such state rules out
    # a match
    if (
      Doubt.DISCLAIMED in doubts
      or sum(doubts.values()) > _MOST_UNDECIDED * count
    ):
      why = '; '.join(ledger_lib.DOUBTS[doubt] for doubt in doubts)
      return (
        f'the engines differ in {sum(doubts.values())} of {count} states, and '
        f'whether by a fault cannot be told: {why}'
      ), None
  return _missing_result(ledger, outcome, step), None


def _missing_result(
  ledger: Ledger, outcome: horizon.Outcome | None, step: bool
) -> str | None:
  """Returns a reason if the final result, qacc or the step, was not compared.

  A fault in any stage that a backend leaves out shows in that result.
  """

  def has(each: Ledger, *names: str) -> bool:
    accounts = (each.accounts.get(name) for name in names)
    return all(account and account.status().any() for account in accounts)

  if not step:
    if has(ledger, 'qacc') or has(ledger, 'qacc_smooth'):
      return None
    return 'the backend gives no qacc, so its dynamics were not compared'
  if has(ledger, 'step.qvel', 'step.qpos'):
    return None
  if outcome and has(outcome.ledger, 'rollout.qvel', 'rollout.qpos'):
    return None
  return (
    'the backend gives no next qpos and qvel that can be compared, so its step '
    'was not judged; --levels=1 judges a forward pass alone'
  )


def _errors(ledger: Ledger) -> dict[str, np.ndarray]:
  """Returns each stage's errors, with NaN where it follows an earlier fault.

  Otherwise such a state would look as if it had passed.
  """
  follows = ledger_lib.Status.FOLLOWS
  return {
    stage: np.where(status == follows, np.nan, ledger.error(stage))
    for stage in fields.STAGES
    if (status := ledger.status(stage)).any()
  }


def _notes(setup: comparison_lib.Setup, ledger: Ledger) -> Iterator[str]:
  if setup.shadow != 'emulated' and not native.version():
    yield 'this install has no native float32 build, so the shadow is emulated'
  judged = [s for s in fields.STAGES if ledger.status(s).any()]
  # the integrator is left out: RK4's step is always judged whole, as the docs
  # say
  if whole := [s for s in judged if s in ledger.whole - {'integrator'}]:
    yield (
      "MuJoCo could not be given all of the backend's inputs to these stages, "
      'so they are judged more loosely, and may show an earlier fault: '
      + ', '.join(whole)
    )
  if other := int(ledger.facts.other_model.sum()):
    yield (
      f"in {other} states, the backend's solve and step are by design not "
      "MuJoCo's, and are not compared"
    )
