"""What a reduced finding points to: its triggers, and the engine's code."""

import contextlib
import dataclasses

from mujoco_parity.commands.reduce import keyframe
from mujoco_parity.commands.reduce import search
from mujoco_parity.commands.reduce import triggers
from mujoco_parity.core import fields
from mujoco_parity.core import results
from mujoco_parity.engines import backend
from mujoco_parity.engines import probes


@dataclasses.dataclass(frozen=True)
class Culprit:
  """Where to look for a fault. A function is given as `FILE:LINE NAME`.

  Attributes:
    triggers: the features without any one of which the finding goes away.
    written_by: the backend's function that last wrote the number that differs.
    triggered: its kernels that stop running when any one trigger is removed.
  """

  triggers: tuple[str, ...] = ()
  written_by: str | None = None
  triggered: tuple[str, ...] = ()


def find(
  case: search.Case,
  trial: triggers.Trial,
  probe: probes.Probe | None,
  engine: backend.Backend,
) -> Culprit:
  """Removes each feature of a reduced model in turn, and watches the engine."""

  def run(*without: str) -> set[str]:
    with probe.watching() if probe else contextlib.nullcontext(()) as seen:
      trial.shows_without(*without)
    return {kernel.function for kernel in seen}

  found, only_with = [], run()
  for name in trial.features:
    still_run = run(name)
    if trial.is_triggered_by(name):
      found.append(name)
      only_with -= still_run
  writer = None
  # in a rollout, the number is wrong because of what an earlier step left
  if probe and case.finding.stage != 'rollout':
    writer = probe.last_writer(engine, keyframe.state(case.mjm), case.finding)
  return Culprit(tuple(found), writer, (*sorted(only_with),) if found else ())


def unmasked(
  case: search.Case, trial: triggers.Trial
) -> tuple[str, results.Signature] | None:
  """Returns a feature that only hides where a finding begins, and that place.

  A sensor's delay, say, keeps a wrong reading out of sensordata, so that it
  first shows in the history.

  Args:
    case: the reduced model.
    trial: its finding.
  """
  inputs = fields.BY_NAME[case.finding.field].follows
  unjudged = case.result.coverage.stages_not_judged
  seen = {each.signature for each in case.result.findings}
  for name in trial.features:
    outcome = trial.outcome(name)
    for each in outcome.result.findings if outcome else ():
      is_behind = each.field in inputs or each.stage in unjudged
      if is_behind and each.signature not in seen:
        return name, each.signature
  return None
