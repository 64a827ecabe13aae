"""Causes in pairs that a backend gives to MuJoCo's convex collider."""

import mujoco
import numpy as np

from mujoco_parity.core import elements
from mujoco_parity.core.results import Cause
from mujoco_parity.explain.experiments import Experiments
from mujoco_parity.judge.tolerance import collision

_GEOM = mujoco.mjtGeom


def _geom_types(trial: Experiments) -> set[int]:
  return elements.geom_types(trial.finding.where.variety)


def _is_searched(trial: Experiments) -> bool:
  """Whether the backend gives the pair to its convex collider."""
  assert trial.finding.where.locus is not None
  _, kind, geoms = trial.finding.where.locus
  if kind != 'geom' or not trial.traits.convex_search:
    return False
  return bool(collision.iterative(trial.mjm, np.array(geoms)))


def box_box(trial: Experiments) -> Cause | None:
  if not trial.traits.convex_search or _geom_types(trial) != {
    int(_GEOM.mjGEOM_BOX)
  }:
    return None
  if not trial.vanishes('flag.nativeccd=disable'):
    return None
  return Cause(
    'box_box_collider',
    f'it goes away with nativeccd disabled: {trial.traits.title} gives box-box '
    'pairs to its convex collider (4 contacts at most), MuJoCo to a box '
    'collider (8)',
    'set <flag nativeccd="disable"/>, or accept the difference',
    ('flag.nativeccd=disable',),
  )


def convex_search(trial: Experiments) -> Cause | None:
  opt = trial.mjm.opt
  more = f'opt.ccd_iterations={max(100, 2 * opt.ccd_iterations)}'
  if not (_is_searched(trial) and trial.vanishes(more)):
    return None
  return Cause(
    'ccd_iteration_limit',
    f'it goes away with {more}: the convex collider stops at '
    f'{opt.ccd_iterations}',
    f'set {more}',
    (more,),
  )


def contact_patch(trial: Experiments) -> Cause | None:
  single = trial.mjm.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_MULTICCD
  if single or not (
    _is_searched(trial) and trial.vanishes('flag.multiccd=disable')
  ):
    return None
  return Cause(
    'contact_patch',
    'it goes away with multiccd disabled: the engines agree on the deepest '
    'point, and spread different contacts over the touching faces',
    'set <flag multiccd="disable"/>, or accept the difference',
    ('flag.multiccd=disable',),
  )
