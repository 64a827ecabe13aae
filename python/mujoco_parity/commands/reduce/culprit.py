"""What a reduced finding points to: its triggers, and the engine's code."""

import contextlib
import dataclasses
import functools
from typing import NamedTuple

from mujoco_parity.commands.reduce import keyframe
from mujoco_parity.commands.reduce import pairs
from mujoco_parity.commands.reduce import search
from mujoco_parity.commands.reduce import tree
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


class Source(NamedTuple):
  """An earlier finding, of which the reduced one is only a symptom.

  Attributes:
    edit: what was done to the reduced model to show it, in words.
    outcome: that model.
    finding: the earlier finding in it.
  """

  edit: str
  outcome: triggers.Outcome
  finding: results.Finding


def source(case: search.Case, trial: triggers.Trial) -> Source | None:
  """Returns where a reduced model's finding begins, if that is elsewhere."""
  if case.finding.stage == 'collision':
    return _unmasked(case, trial)
  return _unmasked(case, trial) or _in_collider(case, trial)


def _unmasked(case: search.Case, trial: triggers.Trial) -> Source | None:
  """Looks behind each feature, which may only hide where a finding begins.

  A sensor's delay, say, keeps a wrong reading out of sensordata, so that it
  first shows in the history.
  """
  inputs = fields.BY_NAME[case.finding.field].follows
  unjudged = case.result.coverage.stages_not_judged
  seen = {each.signature for each in case.result.findings}
  for name in trial.features:
    if outcome := trial.outcome(name):
      for each in outcome.result.findings:
        is_behind = each.field in inputs or each.stage in unjudged
        if is_behind and each.signature not in seen:
          return Source(f'without {name}', outcome, each)
  return None


def _in_collider(case: search.Case, trial: triggers.Trial) -> Source | None:
  """Looks in the colliders, where MuJoCo's value comes from its own.

  That is so in a sensor of distance, and in a model whose constraint rows are
  not judged, since MuJoCo cannot be given the backend's contacts there.
  """
  if 'constraints' in case.result.coverage.stages_not_judged:
    if found := _in_contacts(case, trial, 'in the same model'):
      return found
  for geoms in pairs.measured(case.root, case.mjm):
    pair_up = functools.partial(pairs.pair_up, case.mjm, geoms)
    words = "with the sensor's geoms as a pair"
    if found := _in_contacts(case, trial, words, pair_up):
      return found
  return None


def _in_contacts(
  case: search.Case, trial: triggers.Trial, words: str, *edits: tree.Edit
) -> Source | None:
  """Returns contacts that differ, if one change removes them and the finding.

  That change makes spheres of their geoms. A finding that stays on spheres is a
  fault of its own.

  Args:
    case: the reduced model.
    trial: its finding.
    words: say what the edits do.
    *edits: bring the contacts to light.
  """
  if not (shown := trial.edited(*edits)):
    return None
  placed = [f for f in shown.result.findings if f.field in fields.PLACEMENT]
  spheres = [
    edit
    for locus in (each.where.locus for each in placed)
    if locus and locus.kind == 'geom'
    for edit in pairs.as_spheres(case.mjm, [*map(int, locus.ids)])
  ]
  if spheres and (plain := trial.edited(*edits, *spheres)):
    if plain.result.verdict == results.MATCH:
      return Source(words, shown, placed[0])
  return None
