"""The known causes of a difference, and the experiments that confirm them."""

from collections.abc import Callable
import dataclasses

import mujoco
import numpy as np

from mujoco_parity import progress
from mujoco_parity.compare import comparison as comparison_lib
from mujoco_parity.compare import fields
from mujoco_parity.compare import results
from mujoco_parity.compare.results import Cause
from mujoco_parity.diagnose import collision_causes
from mujoco_parity.diagnose import experiments
from mujoco_parity.diagnose import ignored
from mujoco_parity.diagnose import solver_causes
from mujoco_parity.diagnose.experiments import Lab
from mujoco_parity.inputs.states import States

_SOLVES = ('solver', 'integrator')


def _scatter(lab: Lab) -> Cause | None:
  if lab.repeats.any() or not lab.on_gpu:
    return None
  return Cause(
    'scatter',
    'it did not show again when the same states were run again',
    'see `mujoco-parity determinism`; opt.deterministic makes MJWarp repeat',
  )


def _tf32(lab: Lab) -> Cause | None:
  if lab.setup.backend != 'mjx' or not lab.on_gpu:
    return None
  if not lab.vanishes(extra={'matmul_precision': 'highest'}):
    return None
  return Cause(
    'tf32',
    "it goes away with JAX's matrix products in full float32; on a GPU they "
    'are TF32, with 10 bits of mantissa, by default',
    'set JAX_DEFAULT_MATMUL_PRECISION=highest',
  )


def _inner_pass(lab: Lab) -> Cause | None:
  """Judges the forward passes that RK4 makes within the step."""
  mjm = lab.mjm
  if mjm.opt.integrator != mujoco.mjtIntegrator.mjINT_RK4:
    return None
  start, mjd = lab.states.to_data(mjm), lab.states.to_data(mjm)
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
    inner.append(States.from_data([mjd]))
  if not lab.comparison.backend.LIVE:
    return None
  found = lab.comparison.run(States.join(inner), step=False).findings()
  if not found:
    return None
  return Cause(
    'inner_forward_pass',
    f'{found[0].field} of {found[0].element} differs in one of the further '
    'forward passes that RK4 makes within this step',
    f'look at the {found[0].stage} stage, not at the integrator',
  )


def _rounding_or_algorithm(lab: Lab) -> Cause | None:
  if lab.setup.backend != 'mjx' or not lab.comparison.backend.LIVE:
    return None
  if lab.vanishes(backend='mjx64'):
    return Cause(
      'rounding',
      'it goes away when MJX runs in float64',
      'set JAX_ENABLE_X64=1 where this matters, or accept the difference',
    )
  # with a variant, the difference may just be the variant's
  if lab.setup.variant is not lab.setup.mjm or not lab.judged_last:
    return None
  return Cause(
    'algorithm',
    'it stays when MJX runs in float64, so MJX computes something else here',
    'avoid this feature on MJX, accept the difference, or report it',
  )


# in the order they are tried; the first that is confirmed is the cause
_CAUSES: tuple[tuple[tuple[str, ...], Callable[[Lab], Cause | None]], ...] = (
  (fields.STAGES, _tf32),
  (('integrator',), _inner_pass),
  (_SOLVES, solver_causes.warm_start),
  (_SOLVES, solver_causes.iteration_limit),
  (_SOLVES, solver_causes.tolerance_clamp),
  (('solver',), solver_causes.small_friction),
  (('collision',), collision_causes.box_box),
  (('collision',), collision_causes.contact_cap),
  (fields.STAGES, ignored.feature),
  (('collision',), collision_causes.convex_search),
  (('collision',), collision_causes.contact_patch),
  (('constraints',), solver_causes.falling_impedance),
  (fields.STAGES, _rounding_or_algorithm),
)


def explain(
  comparison: comparison_lib.Comparison, finding: results.Finding
) -> results.Finding:
  """Returns the finding with its effect, and with its cause if one is found."""
  with progress.task(f'looking for the cause of {finding.field}'):
    effect = experiments.effect(comparison, finding)
    cause = (
      None if finding.stage == 'rollout' else _cause(Lab(comparison, finding))
    )
  return dataclasses.replace(finding, effect=effect, cause=cause)


def _cause(lab: Lab) -> Cause | None:
  if not np.any(lab.repeats):
    return _scatter(lab)
  tried = (test(lab) for stages, test in _CAUSES if lab.finding.stage in stages)
  return next(filter(None, tried), None)
