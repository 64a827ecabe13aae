"""Causes in pairs that a backend gives to a convex collider.

Two such colliders may choose different points where two faces touch, and either
face for the normal. But each contact must join the surfaces of the two geoms.
"""

import mujoco
import numpy as np

from mujoco_parity.arbiter import shapes
from mujoco_parity.arbiter.contacts import Contact
from mujoco_parity.arbiter.contacts import deepest
from mujoco_parity.arbiter.contacts import Pair
from mujoco_parity.core import fields
from mujoco_parity.core.change import Change
from mujoco_parity.core.results import Cause
from mujoco_parity.explain import settings
from mujoco_parity.explain.contacts import pairs
from mujoco_parity.explain.experiments import Experiments
from mujoco_parity.judge.tolerance import collision

_MOST_FOR_BOXES = 4
_BOX_COLLIDER = Change.of('flag.nativeccd=disable')
_MOST_SLANT = 0.1  # radians between two faces that a collider takes as touching


def _is_searched(trial: Experiments) -> bool:
  """Whether the finding is in the contacts of a backend's convex collider."""
  assert trial.finding.where.locus is not None
  _, kind, geoms = trial.finding.where.locus
  return (
    kind == 'geom'
    and trial.traits.convex_search
    and trial.finding.field in fields.PLACEMENT
    and not {'hfield', 'sdf'} & {*trial.finding.signature.types}
    and bool(collision.iterative(trial.mjm, np.array(geoms)))
  )


def _is_true(pair: Pair, distance: float, contact: Contact) -> bool:
  """Whether a contact is valid for two geoms that are `distance` apart."""
  first, second, room = pair.first, pair.second, pair.room
  normal = contact.normal
  if not pair.has_tangents(contact):
    return False
  # a collider may give every point the depth and normal of the whole pair
  gap = -second.reach(-normal) - first.reach(normal)
  tilt = room.normal * min(first.radius, second.radius)
  if abs(contact.dist - distance) <= room.dist and gap >= distance - tilt:
    most = abs(distance) / 2 + room.pos
    if max(first.outside(contact.pos), second.outside(contact.pos)) <= most:
      return True
  deepest = distance - _MOST_SLANT**2 * abs(distance)
  return contact.dist >= deepest - room.dist and _joins_surfaces(pair, contact)


def _joins_surfaces(pair: Pair, contact: Contact) -> bool:
  """Whether a contact has its own depth, from a face of either geom."""
  first, second, room = pair.first, pair.second, pair.room
  normal, half = contact.normal, contact.normal * contact.dist / 2
  tilt = room.normal * min(first.radius, second.radius)
  ends = (
    (first, contact.pos - half, normal),
    (second, contact.pos + half, -normal),
  )
  slack = 2 * room.dist
  under = [shape.reach(out) - end @ out for shape, end, out in ends]

  def is_on_surface(side: int) -> bool:
    shape, end, out = ends[side]
    # an end in the plane of a slanted face may be just beyond that face's edge
    beside = _MOST_SLANT * abs(contact.dist) if abs(under[side]) <= slack else 0
    is_near = shape.outside(end) <= slack + beside
    return is_near and shape.outside(end + 2 * slack * out) > room.dist

  return bool(all(map(is_on_surface, (0, 1))) and min(under) <= slack + tilt)


def _is_patch(pair: Pair) -> bool:
  """Whether all contacts are valid, and geoms that touch have at least one."""
  distance = shapes.between(pair.first, pair.second).dist
  if not pair.theirs:
    return distance >= pair.margin - pair.room.dist
  return all(_is_true(pair, distance, each) for each in pair.theirs)


def _is_patch_of_boxes(pair: Pair) -> bool:
  return len(pair.theirs) <= _MOST_FOR_BOXES and _is_patch(pair)


def _is_between_faces(pair: Pair) -> bool:
  """Whether all contacts join two faces of boxes that are nearly parallel."""

  def is_along_an_axis(contact: Contact, box: shapes.Shape) -> bool:
    return np.abs(contact.normal @ box.mat).max() >= np.cos(_MOST_SLANT)

  return 0 < len(pair.theirs) <= _MOST_FOR_BOXES and all(
    pair.has_tangents(each)
    and is_along_an_axis(each, pair.first)
    and is_along_an_axis(each, pair.second)
    and _joins_surfaces(pair, each)
    for each in pair.theirs
  )


def _is_of_boxes(trial: Experiments, rule: pairs.Rule) -> bool:
  return (
    trial.traits.convex_search
    and pairs.is_between(trial, shapes.BOX, shapes.BOX)
    and pairs.confirms(trial, rule, under=_BOX_COLLIDER)
  )


def box_box(trial: Experiments) -> Cause | None:
  if not _is_of_boxes(trial, _is_patch_of_boxes):
    return None
  return Cause(
    'box_box_collider',
    f'{trial.traits.title} gives two boxes to its convex collider, which makes '
    'up to 4 contacts, and MuJoCo to a box collider, which makes up to 8. In '
    'nearly all of these states, both sets of contacts are true ones. With '
    'nativeccd disabled, the engines agree.',
    'Set <flag nativeccd="disable"/>, or accept the difference.',
    _BOX_COLLIDER.overrides,
  )


def box_face_depth(trial: Experiments) -> Cause | None:
  if not _is_of_boxes(
    trial, lambda pair: _is_patch_of_boxes(pair) or _is_between_faces(pair)
  ):
    return None
  return Cause(
    'box_face_depth',
    'Where the edges of two nearly parallel boxes cross, '
    f"{trial.traits.title}'s convex collider takes the normal and the depth "
    'from two faces, though the boxes overlap less in another direction. With '
    'nativeccd disabled, the engines agree.',
    'Set <flag nativeccd="disable"/>.',
    _BOX_COLLIDER.overrides,
  )


def _is_no_deeper(pair: Pair) -> bool:
  """Whether the backend's contacts are no deeper than the true overlap.

  The search for the depth grows a polytope from inside, so stopping early can
  only make the depth too small.
  """
  distance = shapes.between(pair.first, pair.second).dist
  return deepest(pair.theirs) >= distance - pair.room.dist


def convex_search(trial: Experiments) -> Cause | None:
  change = settings.longer_convex_search(trial.mjm)
  if not (
    _is_searched(trial) and pairs.confirms(trial, _is_no_deeper, under=change)
  ):
    return None
  return Cause(
    'ccd_iteration_limit',
    'The convex collider stops at '
    f'ccd_iterations={trial.mjm.opt.ccd_iterations}, before it has found the '
    f'whole depth. With {change}, the engines agree.',
    f'Set {change}.',
    change.overrides,
  )


def contact_patch(trial: Experiments) -> Cause | None:
  change = Change.of('flag.multiccd=disable')
  if not (
    not trial.mjm.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_MULTICCD
    and _is_searched(trial)
    and pairs.confirms(trial, _is_patch, under=change)
  ):
    return None
  return Cause(
    'contact_patch',
    'The engines agree on how deep the geoms overlap, but they spread '
    'different contacts over the touching faces. Each of '
    f"{trial.traits.title}'s is a true point of contact. With multiccd "
    'disabled, the engines agree.',
    'Set <flag multiccd="disable"/>, or accept the difference.',
    change.overrides,
  )
