"""Runs the three levels for one backend, and reaches a verdict."""

from collections.abc import Collection

import numpy as np

from mujoco_parity.compare import comparison as comparison_lib
from mujoco_parity.compare import coverage
from mujoco_parity.compare import elements
from mujoco_parity.compare import fields
from mujoco_parity.compare import horizon
from mujoco_parity.compare import results
from mujoco_parity.compare import sampling
from mujoco_parity.compare import tally
from mujoco_parity.engines import backend
from mujoco_parity.engines import native
from mujoco_parity.engines import pipeline

_MOST_NAMES = 200


def run(
  comparison: comparison_lib.Comparison,
  sample: sampling.Sample,
  levels: Collection[int],
  label: str,
) -> results.Result:
  """Returns the result, without causes. Level 2 includes level 1."""
  setup = comparison.setup
  # a rollout of one step is level 2
  rolls = 3 in levels and sample.trajectory > 1
  step = max(levels) > 1
  states = sample.states
  if set(levels) == {3}:
    # a rollout alone would pass a backend that computes nothing else
    states = states.take(slice(1))
  total = comparison.run(states, step)
  findings = total.findings()
  overflow = int(np.bitwise_or.reduce(total.notes['overflow']))
  unstable = int(total.notes['unstable'].sum())

  outcome = None
  if rolls:
    outcome = horizon.run(
      comparison, sample.states.take(slice(sample.trajectory))
    )
  if outcome:
    known = {(f.field, f._group) for f in findings}
    findings += [
      f for f in outcome.findings if (f.field, f._group) not in known
    ]
    findings.sort(key=lambda finding: fields.STAGES.index(finding.stage))
    overflow |= outcome.overflow

  reason, cause = _overflow(setup, overflow) if overflow else (None, None)
  if unstable and not reason:
    first = int(total.notes['unstable'].argmax())
    reason = (
      f'the reference is unstable in {unstable} states, first in state {first}'
    )
  if rolls and not (reason or outcome and outcome.stable):
    at = outcome.rollout.reference_horizon if outcome else 0
    reason = f'the reference is unstable at step {at} of the rollout'
  if not reason and outcome and outcome.rollout.outcome == 'unjudged':
    reason = (
      'the rollout parts before its shadow, and the trace lacks its states'
    )
  if not (reason or findings) and total.notes['undecided'].mean() >= 0.5:
    reason = (
      'the engines differ, but a contact or limit is at its very threshold, '
      'where rounding alone can do that; judge other states'
    )
  if not (reason or any(total.judged.values())):
    reason = 'nothing could be judged'

  result = results.Result(
    model=label,
    backend=setup.backend,
    verdict=results.INCONCLUSIVE,
    states=sample.trajectory if set(levels) == {3} else len(states),
    native_share=float(total.notes['native'].mean()),
    reason=reason,
    cause=cause,
    device=comparison.backend.device,
    tolerance='measured' if setup.measured else 'table',
    stages=total.stages(findings),
    rollout=outcome.rollout if outcome else None,
    coverage=_coverage(comparison, total, step, rolls),
    notes=_notes(comparison, total),
    _detail=results.Detail(
      setup.mjm,
      states,
      total.errors,
      total.notes['ambiguous'],
      outcome.tracks if outcome else {},
    ),
  )
  return result.with_findings(tuple(findings))


def _overflow(
  setup: comparison_lib.Setup, bits: int
) -> tuple[str, results.Cause]:
  options, peak = setup.options, setup.options.peak
  needs = (
    f'MuJoCo needs up to {peak.contacts} contacts and {peak.rows} rows a state'
  )
  if bits & (backend.CONTACTS | backend.ROWS):
    full = {'nconmax': backend.CONTACTS, 'njmax': backend.ROWS}
    listed = [
      f'{k}={getattr(options, k)}'
      for k, bit in full.items()
      if bits & bit and getattr(options, k)
    ]
    nconmax = 2 * max(
      peak.contacts, (options.nconmax or 0) * bool(bits & backend.CONTACTS), 1
    )
    njmax = 2 * max(
      peak.rows, (options.njmax or 0) * bool(bits & backend.ROWS), 1
    )
    return (
      f'a buffer overflowed: {", ".join(listed) or "contacts or rows"}',
      results.Cause(
        'overflow',
        f'the backend reported the overflow; {needs}',
        f'use nconmax={nconmax} and njmax={njmax}, or more',
      ),
    )
  if bits & backend.HEIGHT_FIELD:
    return 'the height-field collider overflowed', results.Cause(
      'contact_cap',
      'the backend reported more cells under one geom than it can test',
      'use a coarser height field, or smaller geoms on it',
    )
  return 'a fixed buffer of the backend overflowed', results.Cause(
    'overflow',
    f'the backend reported the overflow; {needs}',
    'raise opt.contact_sensor_maxmatch if there are contact sensors; '
    'otherwise simplify the colliding meshes',
  )


def _coverage(
  comparison: comparison_lib.Comparison,
  total: tally.Tally,
  step: bool,
  rolls: bool,
) -> results.Coverage:
  mjm = comparison.setup.mjm
  ours = pipeline.whole(
    comparison.judge.reference, total.states.take(slice(1)), True
  )
  gaps = []
  for field in fields.FIELDS:
    source = field.part[0] if field.part else field.name
    exists = source in ours or field.kind in ('pair', 'row')
    if exists and (step or field.level == 1) and not total.judged[field.name]:
      gaps.append(field.name)
  gaps += ['integrator (level 2)'] * (not step) + ['rollout (level 3)'] * (
    not rolls
  )
  gaps += ['contacts of flexes'] * bool(mjm.nflex)
  gaps += ['rows of capstans'] * bool(getattr(mjm, 'ncap', 0))

  never = {}
  for heading, (count, codes, kind) in coverage.missed(mjm, total.seen).items():
    names = [
      elements.describe(mjm, kind, int(c)).text for c in codes[:_MOST_NAMES]
    ]
    if count:
      never[heading] = results.Unexercised(count, len(codes), tuple(names))
  return results.Coverage(
    tuple(gaps), int(total.notes['ambiguous'].sum()), never
  )


def _notes(
  comparison: comparison_lib.Comparison, total: tally.Tally
) -> tuple[str, ...]:
  notes = []
  if comparison.setup.shadow != 'emulated' and not native.version():
    notes.append(
      'this install has no native float32 build, so the shadow is emulated'
    )
  if not pipeline.can_stage(comparison.setup.mjm):
    notes.append(
      'this model has a feature that MuJoCo cannot run stage by stage, so '
      "forces and accelerations are judged at the table's tolerances, and a "
      'difference in constraint rows is blamed on the solver'
    )
  return tuple(notes)
