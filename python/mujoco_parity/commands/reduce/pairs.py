"""Edits that ask what a finding needs of the collider of two geoms."""

from collections.abc import Iterator, Sequence
import functools
import itertools

import mujoco
import numpy as np

from mujoco_parity.commands.reduce import keyframe
from mujoco_parity.commands.reduce import tree
from mujoco_parity.commands.reduce.tree import Node

_MEASURES = 'distance', 'normal', 'fromto'  # sensors that call a collider
_SHAPE = 'type size pos quat fromto mesh hfield'.split()
_RADII = 0.5, 1.0  # of a stand-in, as shares of the smaller geom's radius
_FAR = 1e3  # metres


def _nearest(
  mjm: mujoco.MjModel, *geoms: int
) -> tuple[mujoco.MjData, float, np.ndarray]:
  """Returns the keyframe's data, two geoms' distance, and a point of each."""
  mjd, ends = keyframe.state(mjm).to_data(mjm), np.zeros(6)
  mujoco.mj_kinematics(mjm, mjd)
  distance = mujoco.mj_geomDistance(mjm, mjd, *geoms, _FAR, ends)
  return mjd, distance, ends.reshape(2, 3)


def stand_ins(
  mjm: mujoco.MjModel, geom: int, other: int
) -> Iterator[tree.Edit]:
  """Yields edits that give a geom another shape, and keep its contact.

  The stand-in is a sphere, or for a sphere the end of a capsule. It meets the
  other geom at the same point, and as deep.

  Args:
    mjm: a rendered model.
    geom: the geom to replace.
    other: the one that it touches.
  """
  mjd, distance, (own, opposite) = _nearest(mjm, geom, other)
  if not 0 < abs(distance) < _FAR:
    return
  body = mjd.body(mjm.geom_bodyid[geom])
  point = (own - body.xpos) @ body.xmat.reshape(3, 3)
  outward = (opposite - own) / distance @ body.xmat.reshape(3, 3)
  least = min(filter(None, mjm.geom_rbound[[geom, other]]))
  for radius in least * np.array(_RADII):
    center = point - radius * outward
    shape = {'type': 'sphere', 'size': radius, 'pos': center}
    if is_sphere(mjm, geom):
      ends = [center, center - radius * outward]
      shape = {'type': 'capsule', 'size': radius, 'fromto': ends}
    yield functools.partial(_reshape, mjm.geom(geom).name, shape)


def _reshape(name: str, shape: dict, root: Node) -> None:
  geom = tree.index(root)[tree.key('geom', name)]
  geom.attrib = {k: v for k, v in geom.items() if k not in _SHAPE}
  geom.attrib |= {k: tree.text(v) for k, v in shape.items() if k != 'type'}
  geom.set('type', shape['type'])
  tree.remove(root, ())


def is_sphere(mjm: mujoco.MjModel, geom: int) -> bool:
  return bool(mjm.geom_type[geom] == mujoco.mjtGeom.mjGEOM_SPHERE)


def as_spheres(mjm: mujoco.MjModel, geoms: Sequence[int]) -> list[tree.Edit]:
  """Returns edits that make spheres of two geoms, as far apart as they were."""
  return [
    edit
    for geom, other in (geoms, geoms[::-1])
    if not is_sphere(mjm, geom)
    for edit in itertools.islice(stand_ins(mjm, geom, other), 1)
  ]


def measured(root: Node, mjm: mujoco.MjModel) -> Iterator[tuple[int, int]]:
  """Yields each two geoms whose collider a sensor calls."""

  def geoms(sensor: Node, side: int) -> list[int]:
    if name := sensor.get(f'geom{side}'):
      return [mjm.geom(name).id]
    body = mjm.body(sensor.attrib[f'body{side}']).id
    return np.flatnonzero(mjm.geom_bodyid == body).tolist()

  for sensor in tree.of_kind(root, 'sensor'):
    if sensor.tag in _MEASURES:
      yield from itertools.product(geoms(sensor, 1), geoms(sensor, 2))


def pair_up(mjm: mujoco.MjModel, geoms: Sequence[int], root: Node) -> None:
  """Makes two geoms a pair whose margin spans their distance."""
  tree.remove(root, tree.ids(tree.of_kind(root, 'pair')))
  first, second = (mjm.geom(each).name for each in geoms)
  margin = tree.text(2 * max(_nearest(mjm, *geoms)[1], 0))
  pair = Node('pair', geom1=first, geom2=second, margin=margin)
  pair.attrib |= {'_id': 'pair of a sensor', '_kind': 'pair'}
  root.append(Node('contact', _id='pairs of sensors'))
  root[-1].append(pair)
