"""Causes in the contacts of a height field."""

import dataclasses

import numpy as np

from mujoco_parity.backends.colliders import Way
from mujoco_parity.causes.contacts import pairs
from mujoco_parity.causes.contacts import prisms as prisms_lib
from mujoco_parity.causes.contacts import shapes
from mujoco_parity.causes.contacts.pairs import Contact
from mujoco_parity.causes.contacts.pairs import Pair
from mujoco_parity.causes.contacts.shapes import Shape
from mujoco_parity.causes.experiments import Experiments
from mujoco_parity.core.results import Cause

MOST_CONTACTS = 4
_CONVEX = range(shapes.SPHERE, shapes.MESH + 1)
_UP = np.array([0.0, 0.0, 1.0])


@dataclasses.dataclass(frozen=True, eq=False)
class _Prism:
  """What one prism alone can give a geom, in the height field's frame.

  Attributes:
    vertices: of its top, and then of its bottom.
    exact: the contact that parts the two by the least distance.
    plumb: those that measure a sphere or a capsule's end from its lowest point.
  """

  vertices: np.ndarray
  exact: Contact
  plumb: list[Contact]


def _plumb(top: np.ndarray, lowest: np.ndarray, room: float) -> list[Contact]:
  """Returns contacts from a point to a triangle, along an axis of the field.

  Beside the triangle, the height of one of its corners stands in for it.

  Args:
    top: (3, 3) the triangle.
    lowest: the point.
    room: how exact its position is.
  """
  sides = top[1:] - top[0]
  kept = np.arange(3) != np.abs(np.cross(*sides)).argmax()
  shares = np.linalg.solve(sides[:, kept].T, (lowest - top[0])[kept])
  inside = min(*shares, 1 - shares.sum()) * np.linalg.norm(sides, axis=1).min()
  ends = [top[0] + shares @ sides] * int(inside > -room)
  ends += [np.append(lowest[:2], z) for z in top[:, 2]] * int(inside < room)
  return [
    Contact(
      -float(np.linalg.norm(end - lowest)),
      (end + lowest) / 2,
      shapes.unit(end - lowest),
    )
    for end in ends
  ]


def _prisms(pair: Pair, geom: Shape) -> list[_Prism]:
  """Returns the prisms under a geom, with the margin added to both."""
  skin = pair.margin / 2
  found = prisms_lib.under(pair.first, geom, pair.margin)
  lowest = geom.ends - _UP * (geom.size[0] + skin) if geom.is_round else []
  return [
    _Prism(
      vertices,
      exact,
      [c for end in lowest for c in _plumb(vertices[:3], end, pair.room.pos)],
    )
    for vertices, exact in zip(
      found, prisms_lib.contacts(found, geom, skin), strict=True
    )
  ]


def _is_as_good(pair: Pair, geom: Shape, prism: _Prism, one: Contact) -> bool:
  """Whether a contact ties with a prism's exact one, as on touching faces."""
  room, skin, normal = pair.room, pair.margin / 2, one.normal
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
  return outside <= room.pos and prisms_lib.holds(
    prism.vertices, on_prism, room.pos
  )


def is_of_prisms(pair: Pair) -> bool:
  """Whether the backend kept the deepest and up to 3 other prisms' contacts."""
  if len(pair.theirs) > MOST_CONTACTS:
    return False
  field = pair.first
  geom = pair.second.seen_from(field)
  prisms = _prisms(pair, geom)

  def placed(contact: Contact) -> Contact:
    pos = field.pos + field.mat @ contact.pos
    return Contact(contact.dist, pos, field.mat @ contact.normal)

  def gives(prism: _Prism, one: Contact) -> bool:
    if any(pair.is_like(one, placed(c)) for c in (prism.exact, *prism.plumb)):
      return True
    own = Contact(
      one.dist, (one.pos - field.pos) @ field.mat, one.normal @ field.mat
    )
    return pair.has_tangents(one) and _is_as_good(pair, geom, prism, own)

  owners = [
    {at for at, prism in enumerate(prisms) if gives(prism, contact)}
    for contact in pair.theirs
  ]
  if not all(owners) or len(set().union(*owners)) < len(owners):
    return False
  # whichever way it measured them, no prism that it left out is deeper
  kept = min(pairs.deepest(pair.theirs), 0)
  return all(
    max(each.dist for each in (prism.exact, *prism.plumb))
    >= kept - pair.room.dist
    for prism in prisms
  )


def has_prisms(trial: Experiments) -> bool:
  """Whether the finding is on a height field that is collided by prisms."""
  return Way.PRISMS in trial.traits.colliders and pairs.is_between(
    trial, shapes.HFIELD, *_CONVEX
  )


def _is_deeper_by_margin(pair: Pair) -> bool:
  deeper = pairs.deepest(pair.ours) - pairs.deepest(pair.theirs)
  return pair.margin > 0 and deeper > pair.margin and is_of_prisms(pair)


def margin(trial: Experiments) -> Cause | None:
  if not (has_prisms(trial) and pairs.confirms(trial, _is_deeper_by_margin)):
    return None
  none = ('geom_margin=0', *['pair_margin=0'] * int(trial.mjm.npair > 0))
  cured = trial.vanishes(*none)
  pairs.confirms(trial, _is_deeper_by_margin)
  return Cause(
    'hfield_margin',
    f'{trial.traits.title} raises the height field by the margin and inflates '
    'the geom by half of it, and takes neither out of the depth, as MuJoCo does',
    'set margin="0" on the height field and the geoms that touch it, or accept '
    'the difference',
    none * cured,
  )


def prisms(trial: Experiments) -> Cause | None:
  if not (has_prisms(trial) and pairs.confirms(trial, is_of_prisms)):
    return None
  return Cause(
    'hfield_prisms',
    f"each of {trial.traits.title}'s contacts is that of one prism of the "
    f'height field alone, inner walls included. It keeps {MOST_CONTACTS} at '
    'most, and measures a sphere or a capsule straight up from a lowest point, '
    'where MuJoCo measures along the slope',
    'build the ground from a plane and boxes, make its cells larger and less '
    'steep, or accept the difference',
  )
