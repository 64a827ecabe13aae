"""The known ways in which an engine's colliders depart from MuJoCo's."""

from collections.abc import Mapping
import enum

from mujoco_parity.engines import installs


class Way(enum.Enum):
  """One departure. explain/contacts/ holds the test that shows each."""

  ALL_BOX_CORNERS = 'every corner of a box that is under a plane touches it'
  BOX_SKIN = "only a box's corners near its deepest touch a plane"
  MESH_SKIN = "only a mesh's vertices near its deepest touch a plane"
  WORLD_TANGENT = "an upright capsule's tangent on a plane is a world axis"
  SHORT_SPHERE_PROJECTION = "a sphere's nearest point on an axis falls short"
  SHORT_CAPSULE_PROJECTION = 'the nearest points of two axes fall short'
  PARALLEL_CAPSULES = 'parallel capsules get another number of contacts'
  CAPSULE_ON_FACE = 'a capsule meets one face or one edge of a box'
  PRISMS = 'each prism of a height field is collided alone, and 4 are kept'
  CONTACT_LIMITS = 'custom numerics limit the geom pairs and the contacts'


# an engine's departures, each with the release that mends it, if one is known
Ways = Mapping[Way, str | None]


def of_installed(distribution: str, ways: Ways) -> Ways:
  """Returns the departures that an engine's installed release still has."""
  version = installs.numbers(installs.installed(distribution) or '0')
  return {
    way: mended
    for way, mended in ways.items()
    if mended is None or version < installs.numbers(mended)
  }
