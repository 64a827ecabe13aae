"""Runs the stages that --also asks for, and adds them to a result.

A new stage needs a module with `run(trial)`, a row in _RUNS, and its name and
fields in core/fields.py.
"""

from collections.abc import Callable, Sequence
import dataclasses

import numpy as np

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.core import fields
from mujoco_parity.core import ledger as ledger_lib
from mujoco_parity.core import results
from mujoco_parity.core.ledger import Ledger
from mujoco_parity.core.states import States
from mujoco_parity.engines import calls
from mujoco_parity.io import accepted as accepted_lib
from mujoco_parity.judge import blame
from mujoco_parity.judge import findings as findings_lib
from mujoco_parity.judge import summary
from mujoco_parity.levels import comparison as comparison_lib
from mujoco_parity.levels import overflows
from mujoco_parity.levels.also import batching
from mujoco_parity.levels.also import constants
from mujoco_parity.levels.also import gradients
from mujoco_parity.levels.also import inverse
from mujoco_parity.levels.also import jacobians
from mujoco_parity.levels.also import rays
from mujoco_parity.levels.also import resetting
from mujoco_parity.levels.also.trial import Trial
from mujoco_parity.tasks import busiest

_RUNS: dict[str, Callable[[Trial], None]] = {
  'reset': resetting.run,
  'set_const': constants.run,
  'batch': batching.run,
  'inverse': inverse.run,
  'ray': rays.run,
  'jacobian': jacobians.run,
  'gradient': gradients.run,
}
_ALL = 'all'
# the arbiter's audit, which compares no call and so is not part of `all`
LAWS = 'laws'
_STATES = 12  # how many of the judged states each stage uses


def require(names: Sequence[str]) -> None:
  """Raises InputError unless each name is that of a stage, `laws` or `all`."""
  for name in names:
    if str(name).strip() not in (*_RUNS, LAWS, _ALL):
      raise errors.unknown('stage for `also`', name, (*_RUNS, LAWS, _ALL))


def add(
  comparison: comparison_lib.Comparison,
  result: results.Result,
  names: Sequence[str],
  seed: int,
) -> results.Result:
  """Adds the named stages to the levels' result, and updates its verdict.

  A stage that the backend cannot run is listed as not judged. That rules out a
  `match` if the stage was asked for by name, or if `all` was asked for and no
  stage could be run.

  Args:
    comparison: the backend.
    result: what the levels found.
    names: the names of stages, or `all`.
    seed: for the random edits and orders.
  """
  names = [name.strip() for name in names]
  if not (asked := [name for name in _RUNS if {name, _ALL} & {*names}]):
    return result
  assert result.detail is not None
  states = result.detail.states
  if states.worlds:
    comparison, states = _of_one_model(comparison.setup), States(states.parts)
  chosen = busiest.with_others(comparison.reference, states, _STATES)
  unjudged = []
  for stage in asked:
    trial = Trial(comparison, states.take(chosen), seed)
    stopped = None
    try:
      with progress.task(f'judging {stage} on {comparison.setup.backend}'):
        _RUNS[stage](trial)
    except errors.InconclusiveError as error:
      stopped = error
    ledger = blame.settle(trial.ledger(), comparison.setup.accepted)
    result = _with_findings(comparison, result, trial, ledger, chosen)
    result = _with_coverage(result, stage, trial, ledger, stopped is not None)

    judged = ledger.status(stage).any()
    if not judged:
      unjudged.append(stage)
    why = _reason(comparison, trial, ledger, stage) or str(stopped or '')
    if why:
      text = f'{stage} is not {"fully " if judged else ""}judged: {why}'
      lacking = isinstance(stopped, calls.UnsupportedError)
      wanted = not judged and (stage in names or unjudged == asked)
      if result.reason or (lacking and not wanted):
        result = dataclasses.replace(result, notes=(*result.notes, text))
      else:
        result = dataclasses.replace(result, reason=text)
  result = _with_stale_entries(result, comparison.setup.accepted)
  # what was asked for comes first, since a report shows only so many findings
  ordered = sorted(result.findings, key=lambda each: each.stage not in asked)
  return result.with_findings(tuple(ordered))


def _of_one_model(setup: comparison_lib.Setup) -> comparison_lib.Comparison:
  """Returns a comparison without the user's batch; stages make their own."""
  options = dataclasses.replace(setup.options, worlds=None, simulation=None)
  if setup.options.simulation:
    options = dataclasses.replace(options, nconmax=None, njmax=None)
  return comparison_lib.Comparison(
    dataclasses.replace(setup, options=options, batch=None)
  )


def _reason(
  comparison: comparison_lib.Comparison,
  trial: Trial,
  ledger: Ledger,
  stage: str,
) -> str | None:
  """Returns why a stage that ran rules out a `match`, or None."""
  if trial.overflow:
    return overflows.explain(comparison.setup.options, trial.overflow)[0]
  # with so few states, even one in doubt is a larger share than a `match`
  # allows
  if doubts := summary.undecided(ledger):
    return '; '.join(ledger_lib.DOUBTS[doubt] for doubt in doubts)
  if trial.accounts and not ledger.status(stage).any():
    return 'no world stayed finite'
  return None


def _with_findings(
  comparison: comparison_lib.Comparison,
  result: results.Result,
  trial: Trial,
  ledger: Ledger,
  chosen: np.ndarray,
) -> results.Result:
  def under(accepted: accepted_lib.Accepted) -> tuple[results.Finding, ...]:
    return tuple(
      dataclasses.replace(
        finding,
        state=int(chosen[finding.state]),
        needs=(finding.element,),
        cause=trial.causes.get((finding.field, finding.where.variety))
        or trial.causes.get(finding.field),
      )
      for finding in findings_lib.of(blame.settle(ledger, accepted), accepted)
    )

  accepted = comparison.setup.accepted
  found = under(accepted)
  return dataclasses.replace(
    result,
    findings=result.findings + found,
    stages=result.stages + summary.stages(ledger, found),
    ledger={**result.ledger, **summary.tallies(ledger)},
    notes=(*result.notes, *trial.notes, *accepted.misses(found)),
    to_accept=result.to_accept
    + (under(accepted_lib.EVERYTHING) if found else ()),
  )


def _with_coverage(
  result: results.Result,
  stage: str,
  trial: Trial,
  ledger: Ledger,
  stopped: bool,
) -> results.Result:
  judged = bool(ledger.status(stage).any())
  holes = any(np.isnan(each.error).any() for each in ledger.accounts.values())
  in_part = judged and (stopped or holes or bool(trial.gaps))
  old = result.coverage
  undecided = dict(old.undecided)
  for doubt, count in summary.undecided(ledger).items():
    undecided[doubt.name.lower()] = undecided.get(doubt.name.lower(), 0) + count
  coverage = dataclasses.replace(
    old,
    not_compared=(*trial.gaps, *old.not_compared),
    stages_not_judged=old.stages_not_judged + (() if judged else (stage,)),
    stages_in_part=old.stages_in_part + ((stage,) if in_part else ()),
    undecided=undecided,
  )
  return dataclasses.replace(result, coverage=coverage)


def _with_stale_entries(
  result: results.Result, accepted: accepted_lib.Accepted
) -> results.Result:
  """Corrects the notes on unused accept entries after more stages ran."""
  everything = list(fields.BY_NAME.values())
  unused = set(accepted.stale(result.findings, everything))
  needed = set(accepted.stale((), everything)) - unused
  notes = [note for note in result.notes if note not in needed]
  if not result.reason:
    ran = {stage.name for stage in result.stages}
    judged = [each for each in fields.ALSO_FIELDS if each.stage in ran]
    of_levels = set(accepted.stale(()))
    stale = accepted.stale(result.findings, judged)
    notes += [note for note in stale if note not in of_levels]
  return dataclasses.replace(result, notes=tuple(notes))
