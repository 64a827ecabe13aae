"""Causes and hints in a batch whose worlds have parameters of their own."""

from collections.abc import Collection
import dataclasses
import functools
import math

import mujoco
import numpy as np

from mujoco_parity.core import fields
from mujoco_parity.core import results
from mujoco_parity.core.change import Change
from mujoco_parity.core.change import Side
from mujoco_parity.core.ledger import Status
from mujoco_parity.core.results import Cause
from mujoco_parity.core.states import States
from mujoco_parity.core.worlds import Edit
from mujoco_parity.engines.reference import constants
from mujoco_parity.explain.experiments import Experiments
from mujoco_parity.explain.experiments import Test
from mujoco_parity.judge.tolerance.allowances import EPSILON
from mujoco_parity.levels import variants

_MOST_LISTED = 3
_UNLIKELY = 0.01  # the p-value below which a hint is more than chance
_SIDES: tuple[Side, ...] = ('backend', 'reference')


def hints(mjm: mujoco.MjModel, finding: results.Finding) -> tuple[str, ...]:
  """Names the randomized numbers that set a finding's worlds apart.

  Among hundreds of numbers, some are always unusual in a few worlds. So each
  number gets a rank-sum test of the failing worlds against the passing ones,
  with Bonferroni's correction.

  Args:
    mjm: the model.
    finding: the finding. There are no hints unless its states are from a batch.
  """
  judged = finding.where.judged
  if judged is None or not (worlds := judged.worlds):
    return ()
  versions = np.unique(worlds.version)
  fails = np.isin(versions, worlds.version[finding.where.failing])
  varied = {
    name: edit
    for name, edit in worlds.edits.items()
    if len(edit.values) > 1 and variants.is_chosen(name)
  }
  if fails.all():
    return ()
  tests, found = sum(len(edit.columns) for edit in varied.values()), []
  for name, edit in varied.items():
    values = edit.of(versions)
    chances = [_chance(column, fails) for column in values.T]
    at = int(np.argmin(chances))
    if tests * chances[at] <= _UNLIKELY:
      failing, others = (np.median(values[w, at]) for w in (fails, ~fails))
      text = (
        f'{variants.entry(mjm, name, int(edit.columns[at]))} is {failing:.4g} '
        f'in the median world that differs, against {others:.4g} in the others'
      )
      found.append((chances[at], text))
  return tuple(text for _, text in sorted(found)[:_MOST_LISTED])


def _chance(values: np.ndarray, chosen: np.ndarray) -> float:
  """Returns the two-sided p-value of a rank-sum test of the chosen values."""
  ordered, count, some = np.sort(values), len(values), int(chosen.sum())
  first, last = (
    np.searchsorted(ordered, values[chosen], side) for side in ('left', 'right')
  )
  excess = (first + last - count).sum() / 2
  # ties only make the true variance smaller
  variance = some * (count - some) * (count + 1) / 12
  return math.erfc(abs(excess) / math.sqrt(2 * variance))


def _fresh(mjm: mujoco.MjModel, states: States) -> dict[str, Edit]:
  """Returns the right value, in each state, of each constant that is stale."""
  if not (worlds := states.worlds):
    return {}
  # MuJoCo may have been given the right bounds, which the backend still lacks
  kept = {k: v for k, v in worlds.derived.items() if k not in constants.BOUNDS}
  as_run = States(states.parts, dataclasses.replace(worlds, derived=kept))
  updated, stale = constants.updated(mjm, as_run)
  assert updated.worlds is not None
  return {name: updated.worlds.edits[name] for name in stale}


def _refreshed(
  mjm: mujoco.MjModel, names: Collection[str], only: Side | None, states: States
) -> States:
  """Returns the states with stale constants updated for one engine, or both."""
  worlds, fresh = states.worlds, _fresh(mjm, states)
  assert worlds is not None
  # both engines are given `edits`, and only MuJoCo is given `derived`
  edits, derived = (
    {name: Edit(e.columns, e.of(worlds.version)) for name, e in each.items()}
    for each in (worlds.edits, worlds.derived)
  )
  for name in fresh.keys() & names:
    if only == 'backend' and name not in derived:
      kept = states.parameter(mjm, name)
      derived[name] = Edit(fresh[name].columns, kept.reshape(len(kept), -1))
    (derived if only == 'reference' else edits)[name] = fresh[name]
  rows = np.arange(len(states))
  return States(
    states.parts,
    dataclasses.replace(worlds, version=rows, edits=edits, derived=derived),
  )


def _breaks_nothing(trial: Experiments, change: Change) -> Test:
  """Returns a test that the change makes no earlier stage fail."""
  earlier = fields.STAGES[: fields.STAGES.index(trial.finding.stage)]

  def holds(states: States) -> np.ndarray:
    before, after = (
      each.run(states, step=False)
      for each in (trial.comparison, trial.under(change))
    )
    broken = np.zeros(len(states), bool)
    for stage in earlier:
      was, now = (
        each.status(stage) == Status.FAILED for each in (before, after)
      )
      broken |= now & ~was
    return ~broken

  return holds


def stale_constants(trial: Experiments) -> Cause | None:
  """Confirms that one engine reads a stale constant, and the other does not."""
  stale, title = list(_fresh(trial.mjm, trial.states)), trial.traits.title

  def refresh(names: list[str], only: Side | None = None) -> Change:
    edit = functools.partial(_refreshed, trial.mjm, names, only)
    return Change.of_states(f'{", ".join(names)} worked out again', edit)

  if not (stale and trial.vanishes(refresh(stale))):
    return None
  # bounds only decide which pairs of geoms are collided at all
  bounds = [name for name in stale if name in constants.BOUNDS]
  is_lost = bounds and trial.finding.field == 'contact.count'
  if is_lost and trial.confirms(under=refresh(bounds)):
    return Cause(
      'stale_constants',
      f'{" and ".join(bounds)} did not follow the randomized geom_size. A geom '
      'that is larger than its bounds is passed over, so it sinks in before it '
      'gets a contact. With the right bounds, the engines agree.',
      'Update geom_rbound and geom_aabb whenever you change geom_size.',
    )
  for name in (each for each in stale if each not in bounds):
    for side in _SIDES:
      change = refresh([name], side)
      if trial.confirms(_breaks_nothing(trial, change), under=change):
        engines = title, 'MuJoCo'
        reader, other = engines if side == 'backend' else reversed(engines)
        return Cause(
          'stale_constants',
          f'{name} was not updated after the worlds were randomized. {reader} '
          f'reads the stale value here, and {other} does not. When {reader} '
          'alone is given the right value, the engines agree.',
          'Work the constants out again after randomizing, as set_const does.',
        )
  return None


def static_geom(trial: Experiments) -> Cause | None:
  mjm, field = trial.mjm, trial.finding.field
  if field not in ('geom_xpos', 'geom_xmat') or not trial.states.worlds:
    return None
  bodies = mjm.geom_bodyid
  is_mocap = mjm.body_mocapid[mjm.body_rootid[bodies]] >= 0
  is_static = (mjm.body_weldid[bodies] == 0) & ~is_mocap

  def is_where_the_model_has_it(states: States) -> np.ndarray:
    theirs = trial.record(states).arrays[field]
    theirs = theirs.reshape(len(states), mjm.ngeom, -1)
    mjd = mujoco.MjData(mjm)
    mujoco.mj_kinematics(mjm, mjd)
    placed = getattr(mjd, field)
    room = 8 * EPSILON * (1 + np.abs(placed))
    unmoved = (np.abs(theirs - placed) <= room).all(axis=2)
    return np.array([
      geoms is not None and (is_static & row)[geoms].all()
      for geoms, row in zip(trial.excess(states), unmoved, strict=True)
    ])  # fmt: skip

  if not trial.confirms(is_where_the_model_has_it):
    return None
  title = trial.traits.title
  return Cause(
    'static_geom',
    f'{title} places a static geom once, when the data is made, and never '
    f'again. So {trial.finding.element} is still where the unrandomized model '
    'has it, and moving it in each world had no effect.',
    'Put the geom on a mocap body and randomize mocap_pos and mocap_quat, or '
    'write d.geom_xpos and d.geom_xmat after you move it.',
  )
