"""The known causes of a difference, each with the experiment that confirms it."""

import dataclasses
from collections.abc import Callable

import mujoco
import numpy as np

from mujoco_parity import progress
from mujoco_parity.compare import comparison as comparison_lib
from mujoco_parity.compare import fields, results, solves
from mujoco_parity.compare.results import Cause
from mujoco_parity.diagnose import experiments, ignored
from mujoco_parity.diagnose.experiments import Lab

_GEOM = mujoco.mjtGeom
_DISABLE = mujoco.mjtDisableBit
_SOLVES = ('solver', 'integrator')
_SMALL_FRICTION = 0.05


def _geom_types(lab: Lab) -> set[int]:
  return set(divmod(lab.finding._group, 100))


def _more_iterations(lab: Lab) -> tuple[str, str]:
  opt = lab.mjm.opt
  return (
    f'opt.iterations={max(100, 10 * opt.iterations)}',
    f'opt.ls_iterations={max(50, 10 * opt.ls_iterations)}',
  )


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


def _warm_start(lab: Lab) -> Cause | None:
  opt = lab.mjm.opt
  if (
    opt.disableflags & _DISABLE.mjDSBL_WARMSTART or lab.setup.backend != 'warp'
  ):
    return None
  # only a solver that is cut short can care where it started
  if lab.finding.measures.get('backend_iterations', 0) < opt.iterations:
    return None
  if not lab.vanishes('flag.warmstart=disable'):
    return None
  return Cause(
    'warm_start',
    'it goes away with the warm start disabled: MJWarp always starts from '
    'qacc_warmstart, MuJoCo from the cheaper of that and qacc_smooth, and both '
    f'stop at the iteration limit of {opt.iterations}',
    'raise opt.iterations, or disable the warmstart flag',
  )


def _iteration_limit(lab: Lab) -> Cause | None:
  iterations, searches = _more_iterations(lab)
  opt = lab.mjm.opt
  tried = (
    ('line_search_limit', [searches], f'ls_iterations={opt.ls_iterations}'),
    ('iteration_limit', [iterations], f'iterations={opt.iterations}'),
    ('iteration_limit', [iterations, searches], 'its iteration limits'),
  )
  if not lab.vanishes(iterations, searches):
    return None
  name, changes, limit = next(
    each for each in tried if len(each[1]) == 2 or lab.vanishes(*each[1])
  )
  return Cause(
    name,
    f'it goes away with {" and ".join(changes)}: the solver stops at {limit}, '
    'before it converges',
    f'set {" and ".join(changes)}, or accept that an unconverged solve differs',
  )


def _tolerance_clamp(lab: Lab) -> Cause | None:
  tolerance = lab.mjm.opt.tolerance
  if lab.setup.backend != 'warp' or tolerance >= solves.FLOAT32_TOLERANCE:
    return None
  if not lab.vanishes(extra={'tolerance': repr(tolerance)}):
    return None
  return Cause(
    'tolerance_clamp',
    f'it goes away when MJWarp keeps opt.tolerance={tolerance:g}, which '
    f'put_model raises to {solves.FLOAT32_TOLERANCE:g}',
    f'after put_model, call m.opt.tolerance.fill_({tolerance:g})',
  )


def _small_friction(lab: Lab) -> Cause | None:
  mjm = lab.mjm
  contact = lab.states.to_data(mjm)
  mujoco.mj_fwdPosition(mjm, contact)
  friction = contact.contact.friction[contact.contact.dim > 1, 0]
  if not len(friction):
    return None
  pyramidal = mjm.opt.cone == mujoco.mjtCone.mjCONE_PYRAMIDAL
  other = 'elliptic' if pyramidal else 'pyramidal'
  if not lab.vanishes(f'opt.cone={other}'):
    return None
  if pyramidal and friction.min() < _SMALL_FRICTION:
    return Cause(
      'small_friction',
      f'it goes away with the elliptic cone: at friction {friction.min():g} the '
      "pyramid's edges are too near one another, and too stiff, for float32",
      'use cone="elliptic", or condim="1" for a frictionless contact',
    )
  return Cause(
    'cone', f'it goes away with the {other} cone', f'use cone="{other}"'
  )


def _box_box(lab: Lab) -> Cause | None:
  if lab.setup.backend != 'warp' or _geom_types(lab) != {int(_GEOM.mjGEOM_BOX)}:
    return None
  if not lab.vanishes('flag.nativeccd=disable'):
    return None
  return Cause(
    'box_box_collider',
    'it goes away with nativeccd disabled: MJWarp gives box-box pairs to its '
    'convex collider (4 contacts at most), MuJoCo to a box collider (8)',
    'set <flag nativeccd="disable"/>, or accept the difference',
  )


def _contact_cap(lab: Lab) -> Cause | None:
  finding, kinds = lab.finding, _geom_types(lab)
  surfaces = {
    int(_GEOM.mjGEOM_HFIELD): 'height field',
    int(_GEOM.mjGEOM_MESH): 'mesh',
  }
  surface = next(
    (name for kind, name in surfaces.items() if kind in kinds), None
  )
  if finding.field != 'contact.count' or not surface:
    return None
  if not 0 < finding.value < finding.reference or finding.reference <= 4:
    return None
  return Cause(
    'contact_cap',
    f'MuJoCo makes {finding.reference:.0f} contacts and the backend '
    f'{finding.value:.0f}: it keeps at most 4 for a pair with a {surface}',
    'use primitives or a coarser surface there, or accept the difference',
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
  (_SOLVES, _warm_start),
  (_SOLVES, _iteration_limit),
  (_SOLVES, _tolerance_clamp),
  (('solver',), _small_friction),
  (('collision',), _box_box),
  (('collision',), _contact_cap),
  (fields.STAGES, ignored.feature),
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
