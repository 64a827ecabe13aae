"""Finds the body at whose constraints a NaN in the solve began.

The solver takes one step for all dofs together, so a NaN anywhere soon fills
qacc, and the first dof says nothing about where it came from.
"""

import bisect
from collections.abc import Sequence
import dataclasses

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import elements
from mujoco_parity.core import fields
from mujoco_parity.core import results
from mujoco_parity.core.change import Change
from mujoco_parity.core.states import States
from mujoco_parity.explain.experiments import Experiments


def has_spread(finding: results.Finding) -> bool:
  """Whether a finding is a NaN that may have spread from another element."""
  is_solve = finding.stage == 'solver' and not finding.signature.finite
  return is_solve and fields.BY_NAME[finding.field].kind == 'dof'


def located(trial: Experiments) -> results.Finding:
  """Returns the finding, moved to the body whose constraints make the NaN."""
  finding, mjm, state = trial.finding, trial.mjm, trial.states.take([0])
  if not (has_spread(finding) and trial.repeats[0]):
    return finding

  def stays(bodies: Sequence[int]) -> bool:
    change = _only_constraints_of(mjm, bodies)
    record = trial.under(change).evaluate(change.states(state), step=False)
    return not np.isfinite(record.arrays[finding.field]).all()

  bodies = np.flatnonzero(mjm.body_dofnum).tolist()
  try:
    if len(bodies) == 1 or stays([]) or not stays(bodies):
      return finding
    # the shortest prefix of the bodies that gives the NaN ends with a body that
    # it needs
    last = bisect.bisect_left(
      range(len(bodies)), True, key=lambda n: stays(bodies[: n + 1])
    )
  except errors.InconclusiveError:
    return finding
  dof = int(mjm.body_dofadr[bodies[last]])
  locus = elements.describe(mjm, 'dof', dof)
  ours = trial.staged(trial.record(state.without_bad_warm_starts())).record
  return dataclasses.replace(
    finding.at(locus=locus),
    element=locus.text,
    component=elements.component(mjm, finding.field, 'dof', dof, 0),
    reference=float(ours.arrays[finding.field][0, dof]),
    elements={locus.text: np.inf, **finding.elements},
  )


def _only_constraints_of(mjm: mujoco.MjModel, bodies: Sequence[int]) -> Change:
  """Returns the change that frees all other moving bodies of constraints."""
  freed = ~np.isin(mjm.body_weldid, [0, *bodies])
  geoms, dofs = freed[mjm.geom_bodyid], freed[mjm.dof_bodyid]
  owners = {
    int(mujoco.mjtObj.mjOBJ_BODY): np.arange(mjm.nbody),
    int(mujoco.mjtObj.mjOBJ_SITE): mjm.site_bodyid,
  }
  equalities = np.zeros(mjm.neq, bool)
  for index, first in enumerate(mjm.eq_obj1id):
    if mjm.eq_type[index] == mujoco.mjtEq.mjEQ_JOINT:
      equalities[index] = freed[mjm.jnt_bodyid[first]]
    elif mjm.eq_objtype[index] in owners:
      equalities[index] = freed[owners[mjm.eq_objtype[index]][first]]

  def in_model(model: mujoco.MjModel) -> None:
    model.geom_contype[geoms] = model.geom_conaffinity[geoms] = 0
    listed = geoms[model.pair_geom1] | geoms[model.pair_geom2]
    model.pair_margin[listed] = -model.stat.extent
    model.jnt_limited[freed[model.jnt_bodyid]] = False
    model.dof_frictionloss[dofs] = 0

  def in_states(states: States) -> States:
    parts = {'qacc_warmstart': np.where(dofs, 0, states['qacc_warmstart'])}
    if mjm.neq:
      parts['eq_active'] = np.where(equalities, 0, states['eq_active'])
    return states.replace(parts)

  text = 'no constraints on some bodies'
  return Change.editing(text, in_model) + Change.of_states(text, in_states)
