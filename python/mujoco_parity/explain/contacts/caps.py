"""Causes in which a backend drops contacts past a fixed limit."""

import functools
import itertools

import mujoco

from mujoco_parity.arbiter import shapes
from mujoco_parity.arbiter.contacts import deepest
from mujoco_parity.arbiter.contacts import Pair
from mujoco_parity.core import elements
from mujoco_parity.core.change import Change
from mujoco_parity.core.results import Cause
from mujoco_parity.engines.colliders import Way
from mujoco_parity.explain.contacts import height_fields
from mujoco_parity.explain.contacts import pairs
from mujoco_parity.explain.contacts.height_fields import MOST_CONTACTS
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
  lost = deepest(pair.theirs) - deepest(pair.ours)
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
    f'{trial.traits.title} keeps at most {MOST_CONTACTS} contacts between a '
    f'geom and a {surfaces[0]}. Here it has {finding.value:.0f}, and MuJoCo '
    f'has {finding.reference:.0f}.',
    'Use primitives or a coarser surface there, or accept the difference.',
  )


def _lift(names: tuple[str, ...], mjm: mujoco.MjModel) -> None:
  for numeric in map(mjm.numeric, names):
    # a backend may look for the value at the numeric's id, not at its address
    mjm.numeric_data[[numeric.id, numeric.adr[0]]] = -1


def _is_subset(pair: Pair) -> bool:
  """Whether the backend only lacks contacts, and keeps a pair's deepest."""
  if len(pair.theirs) >= len(pair.ours):
    return False
  depths = sorted(each.dist for each in pair.ours)
  return all(
    abs(theirs - ours) <= pair.room.dist
    for theirs, ours in zip(
      sorted(each.dist for each in pair.theirs), depths, strict=False
    )
  )


def custom_limits(trial: Experiments) -> Cause | None:
  mjm = trial.mjm
  is_count = trial.finding.field == 'contact.count'
  if not (is_count and Way.CONTACT_LIMITS in trial.traits.colliders):
    return None
  numerics = {mjm.numeric(each).name for each in range(mjm.nnumeric)}
  present = [name for name in _LIMITS if name in numerics]
  for names in itertools.chain(
    itertools.combinations(present, 1), itertools.combinations(present, 2)
  ):
    listed = ' and '.join(names)
    lifted = Change.editing(f'no {listed}', functools.partial(_lift, names))
    if pairs.confirms(trial, _is_subset, under=lifted):
      kept = ', and of the '.join(_LIMITS[name] for name in names)
      return Cause(
        'contact_limit',
        f'Under the custom numeric {listed}, {trial.traits.title} keeps only '
        f'so many of the {kept}. MuJoCo ignores that limit and keeps them all.',
        f'Raise or remove {listed}, or accept the difference.',
        # the override sets every numeric
        ('numeric_data=-1',) if numerics == set(present) else (),
      )
  return None
