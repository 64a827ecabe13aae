"""Known causes of a difference in the constraints and their solution."""

import dataclasses

import mujoco
import numpy as np

from mujoco_parity.core.results import Cause
from mujoco_parity.explain.experiments import Experiments
from mujoco_parity.io import models

_DISABLE = mujoco.mjtDisableBit
_SMALL_FRICTION = 0.05


def _more_iterations(trial: Experiments) -> tuple[str, str]:
  opt = trial.mjm.opt
  return (
    f'opt.iterations={max(100, 10 * opt.iterations)}',
    f'opt.ls_iterations={max(50, 10 * opt.ls_iterations)}',
  )


def warm_start(trial: Experiments) -> Cause | None:
  opt = trial.mjm.opt
  if (
    opt.disableflags & _DISABLE.mjDSBL_WARMSTART
    or not trial.traits.always_warm_starts
  ):
    return None
  # only a solver that is cut short can care where it started
  if trial.finding.measures.get('backend_iterations', 0) < opt.iterations:
    return None
  if not trial.vanishes('flag.warmstart=disable'):
    return None
  return Cause(
    'warm_start',
    f'it goes away with the warm start disabled: {trial.traits.title} always '
    'starts from qacc_warmstart, MuJoCo from the cheaper of that and '
    f'qacc_smooth, and both stop at the iteration limit of {opt.iterations}',
    'raise opt.iterations, or disable the warmstart flag',
    ('flag.warmstart=disable',),
  )


def iteration_limit(trial: Experiments) -> Cause | None:
  iterations, searches = _more_iterations(trial)
  opt = trial.mjm.opt
  tried = (
    ('line_search_limit', [searches], f'ls_iterations={opt.ls_iterations}'),
    ('iteration_limit', [iterations], f'iterations={opt.iterations}'),
    ('iteration_limit', [iterations, searches], 'its iteration limits'),
  )
  if not trial.vanishes(iterations, searches):
    return None
  name, changes, limit = next(
    each for each in tried if len(each[1]) == 2 or trial.vanishes(*each[1])
  )
  return Cause(
    name,
    f'it goes away with {" and ".join(changes)}: the solver stops at {limit}, '
    'before it converges',
    f'set {" and ".join(changes)}, or accept that an unconverged solve differs',
    tuple(changes),
  )


def _loose_tolerance(trial: Experiments) -> Cause | None:
  tolerance, usual = trial.mjm.opt.tolerance, mujoco.MjOption().tolerance
  change = f'opt.tolerance={usual:g}'
  if tolerance <= usual or not trial.vanishes(change):
    return None
  return Cause(
    'unbalanced_step',
    f'it goes away with {change}: the solver stops at tolerance={tolerance:g}, '
    'before it converges',
    f'set {change}, or accept that an unconverged solve differs',
    (change,),
  )


def unbalanced_step(trial: Experiments) -> Cause | None:
  if not trial.finding.measures.get('reference_imbalance'):
    return None
  if not (limit := iteration_limit(trial) or _loose_tolerance(trial)):
    return None
  return dataclasses.replace(
    limit,
    id='unbalanced_step',
    evidence=f'{limit.evidence}. MuJoCo then integrates the unbalanced forces, '
    f'and {trial.traits.title} the acceleration',
  )


def noslip_limit(trial: Experiments) -> Cause | None:
  if not (limit := trial.mjm.opt.noslip_iterations):
    return None
  changes = f'opt.noslip_iterations={50 * limit}', 'opt.noslip_tolerance=0'
  if not trial.vanishes(*changes):
    return None
  return Cause(
    'noslip_limit',
    f'it goes away with {" and ".join(changes)}: noslip stops before it '
    'converges, at a point that depends on the order of the constraints',
    f'set {" and ".join(changes)}, or accept that an unconverged solve differs',
    changes,
  )


def tolerance_clamp(trial: Experiments) -> Cause | None:
  tolerance, least = (
    trial.setup.variant.opt.tolerance,
    trial.traits.least_tolerance,
  )
  if tolerance >= least or 'tolerance' in trial.setup.options.extra:
    return None
  if not trial.vanishes(extra={'tolerance': repr(tolerance)}):
    return None
  return Cause(
    'tolerance_clamp',
    f'it goes away when {trial.traits.title} keeps '
    f'opt.tolerance={tolerance:g}, which put_model raises to {least:g}',
    f'after put_model, call m.opt.tolerance.fill_({tolerance:g})',
    (f'backend.tolerance={tolerance:g}',),
  )


def small_friction(trial: Experiments) -> Cause | None:
  mjm = trial.states.model(trial.mjm)
  contact = trial.states.to_data(mjm)
  mujoco.mj_fwdPosition(mjm, contact)
  friction = contact.contact.friction[contact.contact.dim > 1, 0]
  if not len(friction):
    return None
  pyramidal = mjm.opt.cone == mujoco.mjtCone.mjCONE_PYRAMIDAL
  other = 'elliptic' if pyramidal else 'pyramidal'
  if not trial.vanishes(f'opt.cone={other}'):
    return None
  if pyramidal and friction.min() < _SMALL_FRICTION:
    return Cause(
      'small_friction',
      f'it goes away with the elliptic cone: at friction {friction.min():g} '
      "the pyramid's edges are too near one another and too stiff for float32",
      'use cone="elliptic", or condim="1" for a frictionless contact',
      ('opt.cone=elliptic',),
    )
  return Cause(
    'cone',
    f'it goes away with the {other} cone',
    f'use cone="{other}"',
    (f'opt.cone={other}',),
  )


def _make_impedance_rise(mjm: mujoco.MjModel) -> bool:
  """Returns whether any solimp fell with depth."""
  fell = False
  for name, solimp in models.parameters(mjm).items():
    if 'solimp' in name and solimp.ndim == 2:
      fell |= bool((solimp[:, 0] > solimp[:, 1]).any())
      solimp[:, 0] = np.minimum(solimp[:, 0], solimp[:, 1])
  return fell


def falling_impedance(trial: Experiments) -> Cause | None:
  if not _make_impedance_rise(models.load(trial.mjm)):
    return None
  if not trial.vanishes(edit=_make_impedance_rise):
    return None
  return Cause(
    'falling_impedance',
    "it goes away once no solimp's first number is above its second: MuJoCo "
    'lets the impedance fall with depth, and the backend does not',
    'give solimp a first number that is at most its second',
  )
