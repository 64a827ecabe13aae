"""Causes in the contacts of a height field."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mujoco_parity.arbiter import shapes
from mujoco_parity.arbiter.contacts import Contact
from mujoco_parity.arbiter.contacts import deepest
from mujoco_parity.arbiter.contacts import Pair
from mujoco_parity.core.change import Change
from mujoco_parity.core.results import Cause
from mujoco_parity.engines.colliders import Way
from mujoco_parity.explain.contacts import pairs
from mujoco_parity.explain.contacts import prisms as prisms_lib
from mujoco_parity.explain.experiments import Experiments

MOST_CONTACTS = 4
_POLYTOPES = (shapes.BOX, shapes.MESH)
_UP = np.array([0.0, 0.0, 1.0])


class _Prism(NamedTuple):
  """One prism, and its exact nearest or deepest contact with a geom."""

  vertices: np.ndarray
  exact: Contact


def _plumb(pair: Pair, prism: _Prism, points: np.ndarray) -> list[Contact]:
  return [
    contact
    for point in points
    for contact in prisms_lib.plumb(prism.vertices, point, pair.room.pos)
  ]


def _lowest(pair: Pair) -> np.ndarray:
  """Returns the lowest points of a sphere, or of a capsule's two ends."""
  geom = pair.second
  return geom.ends - _UP * (geom.size[0] + pair.margin / 2)


def _possible(pair: Pair, prism: _Prism, near: Contact) -> Iterator[Contact]:
  """Yields the contacts that a prism could give and that may match `near`."""
  geom, exact = pair.second, prism.exact
  # the normal runs between the two nearest points, even where they are apart
  yield exact._replace(normal=-exact.normal) if exact.dist > 0 else exact
  if geom.is_round:  # the search can end on the wall of a prism that is apart
    yield from _plumb(pair, prism, _lowest(pair))
  elif geom.type in _POLYTOPES and exact.dist <= pair.margin + pair.room.dist:
    vertices = geom.vertices()
    off = np.linalg.norm(
      vertices - near.pos - near.normal * near.dist / 2, axis=1
    )
    yield from _plumb(pair, prism, vertices[[off.argmin()]])
    if exact.dist < near.dist:
      yield from prisms_lib.unfinished(
        prism.vertices, vertices, near, pair.room.dist
      )


def _least_depth(pair: Pair, prism: _Prism) -> float:
  """Returns the largest `dist` that a prism can give."""
  if pair.second.type in _POLYTOPES:
    return max(prism.exact.dist, 0)
  plumb = _plumb(pair, prism, _lowest(pair)) if pair.second.is_round else []
  return max(each.dist for each in (prism.exact, *plumb))


def _is_as_good(pair: Pair, prism: _Prism, one: Contact) -> bool:
  """Whether a contact ties with a prism's exact one, as on touching faces."""
  geom, room, skin, normal = pair.second, pair.room, pair.margin / 2, one.normal
  if abs(one.dist - prism.exact.dist) > room.dist:
    return False
  gap = -geom.reach(-normal) - skin - (prism.vertices @ normal).max()
  turn = np.abs(normal - prism.exact.normal).max()
  if turn > room.normal and abs(gap - one.dist) > room.dist:
    return False
  on_prism = one.pos - normal * one.dist / 2
  on_geom = one.pos + normal * (one.dist / 2 + skin)
  if geom.is_round:
    center = on_geom + normal * geom.size[0]
    outside = np.linalg.norm(center - shapes.nearest_on(geom.ends, center))
  else:
    sides = (*geom.mat.T, *-geom.mat.T)
    outside = max(on_geom @ side - geom.reach(side) for side in sides)
  return bool(outside <= room.pos) and prisms_lib.holds(
    prism.vertices, on_prism, room.pos
  )


def is_of_prisms(pair: Pair) -> bool:
  """Whether the contacts are those of up to 4 prisms, and none is deeper."""
  if len(pair.theirs) > MOST_CONTACTS:
    return False
  if not all(map(pair.has_tangents, pair.theirs)):
    return False
  pair = pair.in_first_frame()
  found = prisms_lib.under(pair.first, pair.second, pair.margin)
  exact = prisms_lib.contacts(found, pair.second, pair.margin / 2)
  near = list(map(_Prism, found, exact))

  def gives(prism: _Prism, one: Contact) -> bool:
    return _is_as_good(pair, prism, one) or any(
      pair.is_placed(one, each) for each in _possible(pair, prism, one)
    )

  owners = [
    {at for at, prism in enumerate(near) if gives(prism, contact)}
    for contact in pair.theirs
  ]
  if not all(owners) or len(set().union(*owners)) < len(owners):
    return False
  if not pair.theirs:
    return deepest(exact) >= -pair.room.dist
  kept = min(deepest(pair.theirs), 0) - pair.room.dist
  return all(_least_depth(pair, prism) >= kept for prism in near)


def has_prisms(trial: Experiments) -> bool:
  """Whether the finding is on a height field that is collided by prisms."""
  return Way.PRISMS in trial.traits.colliders and pairs.is_between(
    trial, shapes.HFIELD, *shapes.CONVEX
  )


def _is_deeper_by_margin(pair: Pair) -> bool:
  deeper = deepest(pair.ours) - deepest(pair.theirs)
  return pair.margin > 0 and deeper > pair.margin and is_of_prisms(pair)


def margin(trial: Experiments) -> Cause | None:
  if not (has_prisms(trial) and pairs.confirms(trial, _is_deeper_by_margin)):
    return None
  none = Change.of('geom_margin=0')
  if trial.mjm.npair:
    none += Change.of('pair_margin=0')
  return Cause(
    'hfield_margin',
    f"{trial.traits.title}'s contacts are deeper than MuJoCo's by more than "
    'the margin. It raises the height field by the margin, inflates the geom '
    'by half of it, and reports the depth between those two.',
    'Set margin="0" on the height field and on the geoms that touch it, or '
    'accept the difference.',
    trial.curing(none),
  )


def prisms(trial: Experiments) -> Cause | None:
  if not (has_prisms(trial) and pairs.confirms(trial, is_of_prisms)):
    return None
  early = ''
  if pairs.is_between(trial, shapes.HFIELD, *_POLYTOPES):
    early = ' For a box or a mesh, its search can also stop short of the depth.'
  return Cause(
    'hfield_prisms',
    f'{trial.traits.title} cuts a height field into triangular prisms, '
    f'collides the geom with each one alone, and keeps up to {MOST_CONTACTS} '
    'contacts that are far apart; MuJoCo keeps others. Where its search ends '
    "on a prism's inner wall, it measures the depth straight up, to the height "
    'of a corner if the geom is not over that prism, and even if the two are '
    f'apart.{early}',
    "Build the ground from a plane and boxes, make the height field's cells "
    'larger than the feet, or accept the difference.',
  )
