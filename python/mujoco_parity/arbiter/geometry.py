"""Holds the contacts of a pair of geoms to the geoms' true shapes.

Engines may choose different points where two geoms overlap. But each contact
must join the two surfaces along the normal of one of them, and the deepest must
have the true depth.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from mujoco_parity.arbiter import shapes
from mujoco_parity.arbiter import terrain
from mujoco_parity.arbiter.contacts import Contact
from mujoco_parity.arbiter.contacts import deepest
from mujoco_parity.arbiter.contacts import Pair
from mujoco_parity.arbiter.inputs import UnknownError
from mujoco_parity.arbiter.shapes import Shape
from mujoco_parity.arbiter.votes import NEAR
from mujoco_parity.arbiter.votes import Outcome
from mujoco_parity.arbiter.votes import Vote

_MOST_SLANT = 0.1  # radians between two faces that a collider takes as touching


class Flaw(NamedTuple):
  """One way in which contacts are untrue.

  Attributes:
    size: in multiples of the judge's tolerance; up to 1, it is rounding.
    text: what is untrue; it follows "has".
  """

  size: float
  text: str


def _mm(metres: float) -> str:
  return f'{1000 * metres:.4g} mm'


def _depth(dist: float) -> str:
  return f'{_mm(-dist)} deep' if dist < 0 else f'{_mm(dist)} apart'


def _aside(shape: Shape, end: np.ndarray, out: np.ndarray) -> np.ndarray:
  """Returns how far a round geom's axis is from behind a contact's end."""
  center = end - shape.skin * out
  return center - shapes.nearest_on(shape.ends, center)


def _off_surface(
  pair: Pair, shape: Shape, end: np.ndarray, out: np.ndarray
) -> float:
  """Returns how far a contact's end is from a shape's surface."""
  if shape.type == shapes.HFIELD:
    near = terrain.from_point(shape, end, pair.room.pos)
    return min((gap for gap, _ in near), default=np.inf)
  off = abs(shape.outside(end))
  if shape.type != shapes.CAPSULE:
    return off
  # a collider may take any sphere along a capsule's axis
  center = end - shape.skin * out - _aside(shape, end, out)
  return min(off, abs(float(np.linalg.norm(end - center)) - shape.skin))


def _slant(pair: Pair, shape: Shape, end: np.ndarray, out: np.ndarray) -> float:
  """Returns how far `out` is from a normal of a shape there, in tolerances."""
  room = pair.room
  if shape.is_round:
    return float(np.linalg.norm(_aside(shape, end, out)) / (2 * room.pos))
  if shape.type == shapes.PLANE:
    return float(np.abs(out - shape.axis).max() / room.normal)
  if shape.type == shapes.HFIELD:
    near = terrain.from_point(shape, end, room.pos)
    turns = [np.abs(out - up).max() for gap, up in near if gap <= room.pos]
    return min(turns, default=np.inf) / room.normal
  under = shape.reach(out) - end @ out
  return under / (room.dist + room.normal * shape.radius)


def _by_own_depth(pair: Pair, contact: Contact) -> Flaw:
  """Reads a contact as a line from one surface to the other."""
  normal, half = contact.normal, contact.normal * contact.dist / 2
  ends = (
    (pair.first, contact.pos - half, normal),
    (pair.second, contact.pos + half, -normal),
  )
  slants = [_slant(pair, *each) for each in ends]
  found = [Flaw(min(slants), 'a contact whose normal is that of neither geom')]
  for (shape, end, out), slant in zip(ends, slants, strict=True):
    name, off = shape.name, _off_surface(pair, shape, end, out)
    # a normal that is within its tolerance moves the ends of a deep contact
    share = pair.room.normal**2
    if _is_patch(pair) and abs(shape.reach(out) - end @ out) <= pair.room.dist:
      share = _MOST_SLANT  # an end in a face's plane may be beyond its edge
    text = f'a contact that ends {_mm(off)} off the surface of the {name}'
    found.append(Flaw(off / (pair.room.dist + share * abs(contact.dist)), text))
    # with a convex geom, these leave no choice of the normal
    is_smooth = shape.is_round or shape.type == shapes.PLANE
    if is_smooth and pair.first.type != shapes.HFIELD:
      found.append(Flaw(slant, f'a contact that is not normal to the {name}'))
  return max(found)


def _is_patch(pair: Pair) -> bool:
  """Whether a collider may spread its contacts over touching faces."""
  return pair.first.type > shapes.SPHERE and pair.second.type > shapes.CAPSULE


def _by_whole_depth(pair: Pair, contact: Contact, true: float) -> Flaw:
  """Reads a contact as a point of the overlap, with the pair's own depth."""
  first, second, room = pair.first, pair.second, pair.room
  gap = -second.reach(-contact.normal) - first.reach(contact.normal)
  tilt = room.normal * min(first.radius, second.radius)
  beside = max(first.outside(contact.pos), second.outside(contact.pos))
  beside -= abs(true) / 2
  return max(
    Flaw(
      abs(contact.dist - true) / room.dist,
      f'a contact that is {_depth(contact.dist)}',
    ),
    Flaw((true - gap) / tilt, 'a normal along which the geoms overlap more'),
    Flaw(beside / room.pos, f'a contact {_mm(beside)} outside the overlap'),
  )


def _skew(pair: Pair, contact: Contact) -> Flaw:
  assert contact.tangents is not None
  frame = np.vstack([contact.normal, contact.tangents])
  off = np.abs(frame @ frame.T - np.eye(3)).max()
  return Flaw(off / pair.room.frame, 'a contact frame that is not orthonormal')


def _may_touch(pair: Pair) -> bool:
  """Whether the model's filters let two geoms collide."""
  mjm, geoms = pair.first.mjm, [pair.first.geom, pair.second.geom]
  bits, off = mujoco.mjtDisableBit, mjm.opt.disableflags
  if off & (int(bits.mjDSBL_CONTACT) | int(bits.mjDSBL_CONSTRAINT)):
    return False
  if (np.isin(mjm.pair_geom1, geoms) & np.isin(mjm.pair_geom2, geoms)).any():
    return True
  low, high = bodies = np.sort(mjm.geom_bodyid[geoms])
  welds = mjm.body_weldid[bodies]
  parents = mjm.body_weldid[mjm.body_parentid[welds]]
  is_child = welds.all() and (parents == welds[::-1]).any()
  return bool(
    (mjm.geom_contype[geoms] & mjm.geom_conaffinity[geoms[::-1]]).any()
    and welds[0] != welds[1]
    and not (is_child and not off & int(bits.mjDSBL_FILTERPARENT))
    and (low << 16) + high not in mjm.exclude_signature
  )


def _require_plain(pair: Pair) -> None:
  """Raises UnknownError if more than the shapes decides on the contacts."""
  mjm, geoms = pair.first.mjm, [pair.first.geom, pair.second.geom]
  for name in ('OVERRIDE', 'SLEEP', 'SPECULATIVE', 'IPC'):
    if mjm.opt.enableflags & int(
      getattr(mujoco.mjtEnableBit, f'mjENBL_{name}', 0)
    ):
      raise UnknownError(f'contacts under the flag {name.lower()}')
  if not mjm.body_dofnum[mjm.body_weldid[mjm.geom_bodyid[geoms]]].any():
    raise UnknownError('the contacts of two geoms without joints')


class Truth:
  """How the geoms of a pair truly lie."""

  def __init__(self, pair: Pair) -> None:
    _require_plain(pair)
    self._pair, self._local = pair, pair.in_first_frame()
    self._may_touch = _may_touch(pair)
    first, second = self._local.first, self._local.second
    if first.type == shapes.HFIELD and second.type in shapes.CONVEX:
      self._least, self._most = terrain.distance(first, second, pair.margin)
    else:
      found = shapes.between(first, second)
      self._least, self._most = found.dist, found.dist + found.doubt

  def __str__(self) -> str:
    if not self._may_touch:
      return 'are kept from colliding by the model'
    if self._most == np.inf:
      return 'do not touch'
    if self._least == -np.inf:
      return 'overlap'
    if self._most < 0:
      return f'overlap by {_mm(-self._most)}'
    return f'are {_mm(self._most)} apart'

  def flaws(self) -> tuple[Flaw, Flaw]:
    """Returns the worst flaw in MuJoCo's contacts, and in the backend's."""
    pair, local = self._pair, self._local
    ours, theirs = (
      max([*self._of(placed), *(_skew(pair, each) for each in given)])
      for placed, given in (
        (local.ours, pair.ours),
        (local.theirs, pair.theirs),
      )
    )
    return ours, theirs

  def _of(self, contacts: Sequence[Contact]) -> Iterator[Flaw]:
    pair = self._local
    if not self._may_touch:
      yield Flaw(np.inf if contacts else 0, 'a contact')
      return
    if not all(
      np.isfinite([c.dist, *c.pos, *c.normal]).all() for c in contacts
    ):
      yield Flaw(np.inf, 'a contact that is not finite')
      return
    if not contacts:
      yield Flaw((pair.margin - self._most) / pair.room.dist, 'no contact')
      return
    dist = deepest(contacts)
    # a few corners that span a slanted patch may miss its very deepest point
    spread = _is_patch(pair) * np.ptp([each.dist for each in contacts])
    off = max(self._least - dist, dist - self._most - spread)
    yield Flaw(off / pair.room.dist, f'its deepest contact {_depth(dist)}')
    for each in contacts:
      flaw = _by_own_depth(pair, each)
      if _is_patch(pair):
        flaw = min(flaw, _by_whole_depth(pair, each, self._least))
      yield flaw


def _described(flaw: Flaw, count: int) -> str:
  if flaw.size > 1:
    return flaw.text
  if not count:
    return 'no contact'
  return '1 true contact' if count == 1 else f'{count} true contacts'


def vote(pair: Pair) -> Vote:
  """Returns who is wrong. The evidence follows the names of the geoms."""
  truth = Truth(pair)
  ours, theirs = truth.flaws()
  smaller, larger = sorted((ours.size, theirs.size))
  if smaller <= 1 < larger < smaller / (2 * NEAR):
    return Vote(Outcome.UNKNOWN, f'{truth}, and both are about as near that.')
  return Vote(
    Outcome.of(ours.size <= 1, theirs.size <= 1),
    f'{truth}. MuJoCo has {_described(ours, len(pair.ours))}, and the backend '
    f'has {_described(theirs, len(pair.theirs))}.',
    (ours.size if ours.size > 1 else 0, theirs.size if theirs.size > 1 else 0),
  )
