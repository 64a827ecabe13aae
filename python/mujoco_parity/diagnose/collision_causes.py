"""Known causes of a difference in contacts."""

import mujoco
import numpy as np

from mujoco_parity.compare.results import Cause
from mujoco_parity.diagnose.experiments import Lab
from mujoco_parity.noise import collision

_GEOM = mujoco.mjtGeom


def _geom_types(lab: Lab) -> set[int]:
  return set(divmod(lab.finding._group, 100))


def _is_searched(lab: Lab) -> bool:
  """Whether MJWarp gives the pair to its convex collider."""
  assert lab.finding._locus is not None
  geoms = np.array(lab.finding._locus.ids)
  return lab.setup.backend == 'warp' and bool(
    collision.iterative(lab.mjm, *geoms)
  )


def box_box(lab: Lab) -> Cause | None:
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


def contact_cap(lab: Lab) -> Cause | None:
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


def convex_search(lab: Lab) -> Cause | None:
  opt = lab.mjm.opt
  more = f'opt.ccd_iterations={max(100, 2 * opt.ccd_iterations)}'
  if not (_is_searched(lab) and lab.vanishes(more)):
    return None
  return Cause(
    'ccd_iteration_limit',
    f'it goes away with {more}: the convex collider stops at '
    f'{opt.ccd_iterations}',
    f'set {more}',
  )


def contact_patch(lab: Lab) -> Cause | None:
  single = lab.mjm.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_MULTICCD
  if single or not (
    _is_searched(lab) and lab.vanishes('flag.multiccd=disable')
  ):
    return None
  return Cause(
    'contact_patch',
    'it goes away with multiccd disabled: the engines agree on the deepest '
    'point, and spread different contacts over the touching faces',
    'set <flag multiccd="disable"/>, or accept the difference',
  )
