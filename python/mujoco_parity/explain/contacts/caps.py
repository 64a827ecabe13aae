"""Causes that leave contacts out, because a backend keeps only so many."""

import functools
import itertools

import mujoco

from mujoco_parity.core import elements
from mujoco_parity.core.results import Cause
from mujoco_parity.engines.colliders import Way
from mujoco_parity.explain.contacts import height_fields
from mujoco_parity.explain.contacts import pairs
from mujoco_parity.explain.contacts import shapes
from mujoco_parity.explain.contacts.height_fields import MOST_CONTACTS
from mujoco_parity.explain.contacts.pairs import Pair
from mujoco_parity.explain.experiments import Experiments

_SURFACES = {shapes.HFIELD: 'height field', shapes.MESH: 'mesh'}
# custom numerics, and what a backend keeps under each
_LIMITS = {
  'max_contact_points': 'deepest contacts of each condim',
  'max_geom_pairs': 'nearest geom pairs of each two types',
}


def _is_capped(by_prisms: bool, pair: Pair) -> bool:
  if not len(pair.theirs) <= MOST_CONTACTS < len(pair.ours):
    return False
  if by_prisms:
    return len(pair.theirs) > 0 and height_fields.is_of_prisms(pair)
  lost = pairs.deepest(pair.theirs) - pairs.deepest(pair.ours)
  return (
    len(pair.theirs) == MOST_CONTACTS
    and lost <= pair.room.dist
    and pair.are_among(pair.ours) is not None
  )


def contact_cap(trial: Experiments) -> Cause | None:
  finding = trial.finding
  kinds = elements.geom_types(finding.where.variety)
  surfaces = [name for kind, name in _SURFACES.items() if kind in kinds]
  flexible = int(mujoco.mjtGeom.mjGEOM_FLEX) in kinds
  if finding.field != 'contact.count' or flexible or not surfaces:
    return None
  rule = functools.partial(_is_capped, height_fields.has_prisms(trial))
  if not pairs.confirms(trial, rule):
    return None
  return Cause(
    'contact_cap',
    f'MuJoCo makes {finding.reference:.0f} contacts and the backend '
    f'{finding.value:.0f}: it keeps at most {MOST_CONTACTS} for a pair with a '
    f'{surfaces[0]}',
    'use primitives or a coarser surface there, or accept the difference',
  )


def _lift(names: tuple[str, ...], mjm: mujoco.MjModel) -> None:
  for numeric in map(mjm.numeric, names):
    # a backend may look for the value at the numeric's id, not at its address
    mjm.numeric_data[[numeric.id, numeric.adr[0]]] = -1


def custom_limits(trial: Experiments) -> Cause | None:
  mjm = trial.mjm
  if Way.CONTACT_LIMITS not in trial.traits.colliders:
    return None
  numerics = {mjm.numeric(each).name for each in range(mjm.nnumeric)}
  present = [name for name in _LIMITS if name in numerics]
  for names in itertools.chain(
    itertools.combinations(present, 1), itertools.combinations(present, 2)
  ):
    if trial.vanishes(edit=functools.partial(_lift, names)):
      listed = ' and '.join(names)
      kept = ', and the '.join(_LIMITS[name] for name in names)
      return Cause(
        'contact_limit',
        f'it goes away without the custom numeric {listed}: '
        f'{trial.traits.title} keeps only so many of the {kept}',
        f'raise or remove {listed}, or accept the difference',
        # the override sets every numeric
        ('numeric_data=-1',) * (numerics == set(present)),
      )
  return None
