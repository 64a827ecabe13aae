"""Both engines' contacts of one pair of geoms, and their tolerances."""

from collections.abc import Sequence
import dataclasses
import functools
from typing import NamedTuple

import mujoco
import numpy as np

from mujoco_parity.arbiter import shapes
from mujoco_parity.arbiter.shapes import Shape
from mujoco_parity.core import batch
from mujoco_parity.core import elements
from mujoco_parity.core import pairs as pairs_lib
from mujoco_parity.core.record import Record
from mujoco_parity.judge.tolerance import collision


class Contact(NamedTuple):
  """One contact, with its normal from a pair's first geom to the second.

  Attributes:
    dist: negative where the geoms overlap.
    pos: midway between their surfaces.
    normal: a unit vector.
    tangents: (2, 3); in an expected contact, None for MuJoCo's usual ones.
  """

  dist: float
  pos: np.ndarray
  normal: np.ndarray
  tangents: np.ndarray | None = None


class Room(NamedTuple):
  """The judge's tolerances for the contacts of one pair in one state."""

  dist: float
  normal: float
  pos: float
  frame: float


@dataclasses.dataclass(frozen=True, eq=False)
class Pair:
  """Two geoms in one state; the first has the lower type.

  Attributes:
    ours: MuJoCo's contacts, in the backend's poses.
    theirs: the backend's.
  """

  first: Shape
  second: Shape
  ours: list[Contact]
  theirs: list[Contact]
  room: Room

  @functools.cached_property
  def margin(self) -> float:
    mjm, geoms = self.first.mjm, [self.first.geom, self.second.geom]
    listed = np.isin(mjm.pair_geom1, geoms) & np.isin(mjm.pair_geom2, geoms)
    margins = mjm.pair_margin[listed][:1]
    return float((margins if len(margins) else mjm.geom_margin[geoms]).sum())

  def in_first_frame(self) -> 'Pair':
    """Returns the pair as its first geom sees it, without tangents."""
    first = self.first
    ours, theirs = (
      [
        Contact(c.dist, (c.pos - first.pos) @ first.mat, c.normal @ first.mat)
        for c in contacts
      ]
      for contacts in (self.ours, self.theirs)
    )
    geoms = first.seen_from(first), self.second.seen_from(first)
    return Pair(*geoms, ours, theirs, self.room)

  def is_placed(self, contact: Contact, expected: Contact) -> bool:
    """Whether a contact has the expected depth, position and normal."""
    return bool(
      abs(contact.dist - expected.dist) <= self.room.dist
      and np.abs(contact.pos - expected.pos).max() <= self.room.pos
      and np.abs(contact.normal - expected.normal).max() <= self.room.normal
    )

  def is_like(self, contact: Contact, expected: Contact) -> bool:
    """Whether a contact is placed as expected, with the expected tangents."""
    return self.is_placed(contact, expected) and self.has_tangents(
      contact, expected.tangents
    )

  def has_tangents(
    self, contact: Contact, expected: np.ndarray | None = None
  ) -> bool:
    """Whether a contact has these tangents, or MuJoCo's usual, up to sign."""
    assert contact.tangents is not None
    if expected is None:
      second = shapes.unit(np.cross(contact.normal, world_axis(contact.normal)))
      expected = np.array([np.cross(second, contact.normal), second])
    off = [np.abs(contact.tangents - s * expected).max(axis=1) for s in (1, -1)]
    return bool(np.min(off, axis=0).max() <= self.room.frame)

  def are_among(self, expected: Sequence[Contact]) -> list[int] | None:
    """Matches each backend contact with a distinct one in `expected`.

    It returns their indices, or None if any contact has no match.
    """
    places: list[int] = []
    for contact in self.theirs:
      alike = [
        at
        for at, each in enumerate(expected)
        if at not in places and self.is_like(contact, each)
      ]
      if not alike:
        return None
      gaps = [np.linalg.norm(expected[at].pos - contact.pos) for at in alike]
      places.append(alike[np.argmin(gaps)])
    return places

  def are(self, expected: Sequence[Contact]) -> bool:
    """Whether the backend has exactly the expected contacts that touch."""
    places = self.are_among(expected)
    return places is not None and all(
      at in places or each.dist >= self.margin - self.room.dist
      for at, each in enumerate(expected)
    )


def world_axis(normal: np.ndarray) -> np.ndarray:
  """Returns the axis from which MuJoCo makes a contact's usual tangents."""
  return np.eye(3)[1 if abs(normal[1]) < 0.5 else 2]


def deepest(contacts: Sequence[Contact]) -> float:
  return min((each.dist for each in contacts), default=np.inf)


def pair(
  mjm: mujoco.MjModel, ours: Record, theirs: Record, state: int, code: int
) -> Pair:
  """Returns a pair of geoms in one state.

  Args:
    mjm: the model of that state's world.
    ours: MuJoCo's results, given the backend's poses.
    theirs: the backend's results.
    state: the row in those records.
    code: the pair's, from elements.pair_code.
  """
  geoms = sorted(
    elements.pair_of(mjm, np.array(code)), key=mjm.geom_type.__getitem__
  )
  poses = {**ours.arrays, **theirs.arrays}
  first, second = (_shape(mjm, poses, state, geom) for geom in geoms)
  own, given = (_contacts(mjm, each, state, geoms) for each in (ours, theirs))
  tolerances = collision.Pairs(
    mjm, ours, np.array([state]), np.array([code]), np.array([deepest(own)])
  ).tolerances
  room = Room(*(tolerances[name].size[0] for name in Room._fields))
  return Pair(first, second, own, given, room)


def _shape(
  mjm: mujoco.MjModel, poses: batch.Batch, state: int, geom: int
) -> Shape:
  pos = poses['geom_xpos'][state].reshape(-1, 3)[geom]
  mat = poses['geom_xmat'][state].reshape(-1, 3, 3)[geom]
  return Shape(mjm, geom, pos.astype(float), mat.astype(float))


def _contacts(
  mjm: mujoco.MjModel, record: Record, state: int, geoms: Sequence[int]
) -> list[Contact]:
  """Returns the contacts of two geoms that act in a state."""
  assert record.contacts is not None
  rows = record.contacts[state]
  rows = rows[np.isin(rows[:, :2], geoms).all(axis=1)]
  reach = pairs_lib.reach(
    mjm, record.states, np.array([state]), rows[:, :2], rows[:, batch.MARGIN]
  )
  found = []
  for row in rows[~(rows[:, batch.DIST] >= reach)]:
    frame = row[batch.CONTACT['frame']].reshape(3, 3).astype(float)
    normal = frame[0] if row[0] == geoms[0] else -frame[0]
    pos = row[batch.CONTACT['pos']].astype(float)
    found.append(Contact(float(row[batch.DIST]), pos, normal, frame[1:]))
  return found
