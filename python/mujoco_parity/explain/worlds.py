"""What sets a finding's worlds apart from the others of the batch."""

import mujoco
import numpy as np

from mujoco_parity.core import results
from mujoco_parity.core import worlds as worlds_lib
from mujoco_parity.core.results import Cause
from mujoco_parity.engines.reference import constants
from mujoco_parity.explain.experiments import Experiments
from mujoco_parity.levels import variants

_MOST_LISTED = 3


def special(mjm: mujoco.MjModel, finding: results.Finding) -> tuple[str, ...]:
  """Describes the worst world's values that are most unusual in the failing."""
  if finding.where.samples is None or not (
    worlds := finding.where.samples.worlds
  ):
    return ()
  scored = []
  for name, edit in worlds.edits.items():
    if len(edit.values) == 1 or not variants.is_chosen(name):
      continue
    failing = edit.of(np.unique(worlds.version))
    with np.errstate(all='ignore'):
      away = (failing.mean(0) - edit.values.mean(0)) / edit.values.std(0)
    at = int(np.nan_to_num(np.abs(away), posinf=0).argmax())
    value, others = edit.of(worlds.version)[0, at], edit.values[:, at]
    column = int(edit.columns[at])
    text = (
      f'{variants.entry(mjm, name, column)} is {value:.4g} '
      f'(the model has {worlds_lib.field(mjm, name)[column]:.4g}, '
      f'the worlds {others.min():.4g} to {others.max():.4g})'
    )
    scored.append((np.nan_to_num(abs(away[at]), posinf=0), text))
  return tuple(text for _, text in sorted(scored, reverse=True)[:_MOST_LISTED])


def stale_constants(trial: Experiments) -> Cause | None:
  _, names = constants.updated(trial.mjm, trial.states)
  if not names:
    return None
  if not trial.vanishes(states=lambda s: constants.updated(trial.mjm, s)[0]):
    return None
  return Cause(
    'stale_constants',
    f'it goes away once {", ".join(names)} follow the randomized fields',
    'work those out again after randomizing, as mj_setConst does',
  )
