"""The cause in which MuJoCo filters geoms by masks that are out of date."""

import mujoco
import numpy as np

from mujoco_parity.arbiter.contacts import Pair
from mujoco_parity.core import elements
from mujoco_parity.core.change import Change
from mujoco_parity.core.results import Cause
from mujoco_parity.explain.contacts import pairs
from mujoco_parity.explain.experiments import Experiments

_MASKS = ('contype', 'conaffinity')


def _is_filtered(pair: Pair) -> bool:
  """Whether MuJoCo has no contact, and only the bodies' masks forbid one."""
  mjm = pair.first.mjm
  geoms = np.array([pair.first.geom, pair.second.geom])
  bodies = mjm.geom_bodyid[geoms]
  return bool(
    not pair.ours
    and (mjm.geom_contype[geoms] & mjm.geom_conaffinity[geoms[::-1]]).any()
    and not (
      mjm.body_contype[bodies] & mjm.body_conaffinity[bodies[::-1]]
    ).any()
  )


def _refresh(mjm: mujoco.MjModel) -> None:
  for name in _MASKS:
    of_bodies, of_geoms = (
      getattr(mjm, f'{k}_{name}') for k in ('body', 'geom')
    )
    np.bitwise_or.at(of_bodies, mjm.geom_bodyid, of_geoms)


def stale_masks(trial: Experiments) -> Cause | None:
  mjm, finding = trial.mjm, trial.finding
  stale = [
    (name, geom)
    for name in _MASKS
    for geom in np.flatnonzero(
      getattr(mjm, f'geom_{name}')
      & ~getattr(mjm, f'body_{name}')[mjm.geom_bodyid]
    )
  ]
  flex = int(mujoco.mjtGeom.mjGEOM_FLEX)
  if finding.field != 'contact.count' or not stale:
    return None
  if flex in elements.geom_types(finding.where.variety):
    return None
  change = Change.editing("the bodies' masks set again", _refresh, 'reference')
  if not pairs.confirms(trial, _is_filtered, under=change):
    return None
  assert finding.where.locus is not None
  geoms = finding.where.locus.ids
  name, geom = max(stale, key=lambda each: each[1] in geoms)
  text = elements.describe(mjm, 'geom', int(geom)).text
  return Cause(
    'stale_masks',
    f'The {name} of {text} was changed after the model was compiled, and its '
    f"body's body_{name} was not. MuJoCo first filters bodies by that mask, so "
    f"it misses these contacts; {trial.traits.title} goes by the geoms' masks. "
    "With the body's mask set again, the engines agree.",
    f'Set {name} in the MJCF or the MjSpec, before compiling. Otherwise add '
    f'mjm.body_{name}[{mjm.geom_bodyid[geom]}] |= mjm.geom_{name}[{geom}].',
  )
