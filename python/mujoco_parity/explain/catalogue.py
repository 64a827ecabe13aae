"""The known causes of a difference, and the experiments that confirm them."""

from collections.abc import Callable
import contextlib
import dataclasses

import mujoco
import numpy as np

from mujoco_parity import progress
from mujoco_parity.core import fields
from mujoco_parity.core import results
from mujoco_parity.core.results import Cause
from mujoco_parity.core.states import States
from mujoco_parity.explain import ignored
from mujoco_parity.explain import needs
from mujoco_parity.explain import solver_causes
from mujoco_parity.explain import worlds
from mujoco_parity.explain.contacts import caps
from mujoco_parity.explain.contacts import capsules
from mujoco_parity.explain.contacts import convex
from mujoco_parity.explain.contacts import height_fields
from mujoco_parity.explain.contacts import planes
from mujoco_parity.explain.experiments import Experiments
from mujoco_parity.levels import comparison as comparison_lib

_SOLVES = ('solver', 'integrator')


def _scatter(trial: Experiments) -> Cause | None:
  if trial.repeats.any() or not trial.on_gpu:
    return None
  cure = ''
  if 'deterministic' in trial.comparison.backend.EXTRA:
    cure = f'; opt.deterministic makes {trial.traits.title} repeat'
  return Cause(
    'scatter',
    'it did not show again when the same states were run again',
    f'see `mujoco-parity determinism`{cure}',
  )


def _other_worlds(trial: Experiments) -> Cause | None:
  if trial.setup.batch is not None or not trial.vanishes(alone=True):
    return None
  return Cause(
    'other_worlds',
    'it goes away when each state runs without the other worlds of its batch',
    f'report it: in {trial.traits.title}, one world changes another',
  )


def _contact_order(trial: Experiments) -> Cause | None:
  contact = int(mujoco.mjtSensor.mjSENS_CONTACT)
  # the second number of a contact sensor is its `reduce`: none, mindist, ...
  unsorted = trial.mjm.sensor_type == contact
  unsorted &= trial.mjm.sensor_intprm[:, 1] == 0

  def sort(mjm: mujoco.MjModel) -> None:
    mjm.sensor_intprm[unsorted, 1] = 1

  is_contact = trial.finding.field == 'sensordata'
  is_contact &= trial.finding.where.variety == contact
  if not (is_contact and unsorted.any() and trial.vanishes(edit=sort)):
    return None
  return Cause(
    'contact_order',
    'it goes away with reduce="mindist": a contact sensor without `reduce` '
    'reads the first contacts that match, and the engines order them otherwise',
    'give the sensor reduce="mindist", "maxforce" or "netforce"',
  )


def _tf32(trial: Experiments) -> Cause | None:
  if not (trial.traits.full_precision and trial.on_gpu):
    return None
  if not trial.vanishes(extra=trial.traits.full_precision):
    return None
  return Cause(
    'tf32',
    f"it goes away with {trial.traits.title}'s matrix products in full "
    'float32; on a GPU they are TF32, with 10 bits of mantissa, by default',
    trial.traits.full_precision_remedy,
    tuple(f'backend.{k}={v}' for k, v in trial.traits.full_precision.items()),
  )


def _inner_pass(trial: Experiments) -> Cause | None:
  """Judges the forward passes that RK4 makes within the step."""
  if trial.mjm.opt.integrator != mujoco.mjtIntegrator.mjINT_RK4:
    return None
  mjm = trial.states.model(trial.mjm)
  start, mjd = trial.states.to_data(mjm), trial.states.to_data(mjm)
  inner = []
  for share in (0.5, 0.5, 1.0):
    mujoco.mj_forward(mjm, mjd)
    time = share * mjm.opt.timestep
    mjd.qpos = start.qpos
    mujoco.mj_integratePos(mjm, mjd.qpos, mjd.qvel, time)
    mjd.qvel, mjd.act = (
      start.qvel + time * mjd.qacc,
      start.act + time * mjd.act_dot,
    )
    inner.append(trial.states.take([0]).replace(States.from_data([mjd]).parts))
  if not trial.comparison.backend.LIVE:
    return None
  comparison = trial.comparison
  found = comparison.findings(comparison.run(States.join(inner), step=False))
  if not found:
    return None
  return Cause(
    'inner_forward_pass',
    f'{found[0].field} of {found[0].element} differs in one of the further '
    'forward passes that RK4 makes within this step',
    f'look at the {found[0].stage} stage, not at the integrator',
  )


def _rounding_or_algorithm(trial: Experiments) -> Cause | None:
  title = trial.traits.title
  if not trial.traits.in_float64:
    return None
  if trial.vanishes(backend=trial.traits.in_float64):
    return Cause(
      'rounding',
      f'it goes away when {title} runs in float64',
      f'{trial.traits.float64_remedy} where this matters, or accept the '
      'difference',
    )
  # with a variant, the difference may just be the variant's
  if trial.setup.variant is not trial.setup.mjm or not trial.judged_last:
    return None
  return Cause(
    'algorithm',
    f'it stays when {title} runs in float64, so it computes '
    'something else here',
    'or accept the difference, or report it',
  )


# in the order they are tried; the first that is confirmed is the cause
_CAUSES: tuple[
  tuple[tuple[str, ...], Callable[[Experiments], Cause | None]], ...
] = (
  (fields.STAGES, _tf32),
  (fields.STAGES, worlds.stale_constants),
  (('integrator',), _inner_pass),
  (('integrator',), solver_causes.unbalanced_step),
  (_SOLVES, solver_causes.warm_start),
  (_SOLVES, solver_causes.iteration_limit),
  (_SOLVES, solver_causes.noslip_limit),
  (_SOLVES, solver_causes.tolerance_clamp),
  (('solver',), _other_worlds),
  (('sensors',), _contact_order),
  (('solver',), solver_causes.small_friction),
  (('collision',), convex.box_box),
  (('collision',), planes.box_corners),
  (('collision',), planes.vertex_skin),
  (('collision',), planes.capsule_tangent),
  (('collision',), capsules.parallel),
  (('collision',), capsules.short_projection),
  (('collision',), capsules.on_box),
  (('collision',), height_fields.margin),
  (('collision',), caps.contact_cap),
  (('collision',), height_fields.prisms),
  (('collision',), caps.custom_limits),
  (fields.STAGES, ignored.feature),
  (('collision',), convex.convex_search),
  (('collision',), convex.contact_patch),
  (('constraints',), solver_causes.falling_impedance),
  (fields.STAGES, _rounding_or_algorithm),
)


def explain(
  comparison: comparison_lib.Comparison, finding: results.Finding
) -> results.Finding:
  """Returns the finding with what it needs, and its cause if one is found."""
  mjm = comparison.setup.mjm
  if finding.stage == 'rollout' or finding.cause:
    needed = needs.of(None, mjm, finding)
  else:
    with (
      progress.task(f'looking for the cause of {finding.field}'),
      contextlib.closing(Experiments(comparison, finding)) as trial,
    ):
      finding = dataclasses.replace(finding, cause=cause(trial))
      needed = needs.of(trial if trial.repeats.any() else None, mjm, finding)
  if (found := finding.cause) and found.id == 'algorithm':
    title = comparison.backend.TRAITS.title
    remedy = f'on {title}, do without {" or ".join(needed)}; {found.remedy}'
    finding = dataclasses.replace(
      finding, cause=dataclasses.replace(found, remedy=remedy)
    )
  return dataclasses.replace(
    finding, needs=needed, world_values=worlds.special(mjm, finding)
  )


def cause(trial: Experiments) -> Cause | None:
  """Returns the first cause that is confirmed."""
  if not np.any(trial.repeats):
    return _scatter(trial)
  for stages, test in _CAUSES:
    trial.confirmed = None  # a cause may be tried in parts, and then dropped
    if trial.finding.stage in stages and (found := test(trial)):
      return found
  return None
