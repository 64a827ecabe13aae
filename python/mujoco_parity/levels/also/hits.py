"""Compares where one of a backend's rays ends with where mj_ray's does."""

from collections.abc import Iterator
from typing import NamedTuple

import mujoco
import numpy as np

from mujoco_parity.core import fields
from mujoco_parity.core import ledger
from mujoco_parity.engines import calls
from mujoco_parity.judge import comparand
from mujoco_parity.judge.tolerance import allowances
from mujoco_parity.judge.tolerance import shadows
from mujoco_parity.levels.also import aiming

_DIST, _NORMAL = fields.BY_NAME['ray.dist'], fields.BY_NAME['ray.normal']
_GEOM = mujoco.mjtGeom
# for each curved type of geom, how many of its sizes are radii
_RADII = {
  int(_GEOM.mjGEOM_SPHERE): 1,
  int(_GEOM.mjGEOM_CAPSULE): 1,
  int(_GEOM.mjGEOM_CYLINDER): 1,
  int(_GEOM.mjGEOM_ELLIPSOID): 3,
}
_MOST_TURN = 0.1


class Hit(NamedTuple):
  """Where a ray ends. One that hits nothing has -1 as its geom and distance."""

  geom: int
  dist: float
  normal: np.ndarray | None


class Number(NamedTuple):
  """One comparison, in the columns of ledger.EXCESS."""

  element: int
  reference: float
  value: float
  error: float
  tolerance: float
  allowance: int
  doubt: int = 0


class Ray:
  """One ray in MuJoCo's scene."""

  def __init__(
    self,
    mjm: mujoco.MjModel,
    mjd: mujoco.MjData,
    pnt: np.ndarray,
    vec: np.ndarray,
    only: calls.Filter,
    measured: bool,
  ) -> None:
    self._mjm, self._mjd, self._measured = mjm, mjd, measured
    self._pnt, self._vec = pnt.astype(float), vec.astype(float)
    self._speed = float(np.linalg.norm(self._vec))  # the unit of `dist`
    groups = only.geomgroup and np.array(only.geomgroup, np.uint8)
    self._filter = groups, *only[1:]

  def judge(self, theirs: Hit, rng: np.random.Generator) -> dict[str, Number]:
    """Returns each field's comparison; only the geom's if geoms differ."""
    ours = self._cast()
    found = self._compare(ours, theirs)
    if _passes(found):
      return found
    edge = allowances.RAY_EDGE.code
    for other in self._moved((ours, theirs), rng, allowances.MOST_NOISE):
      if _passes(near := self._compare(other, theirs)):
        return {k: each._replace(allowance=edge) for k, each in near.items()}
    # a move past the cap does not pass the ray, but leaves it in doubt
    moved = self._moved((ours, theirs), rng, np.inf)
    if any(_passes(self._compare(other, theirs)) for other in moved):
      doubt = ledger.Doubt.ILL_CONDITIONED
      return {k: each._replace(doubt=doubt) for k, each in found.items()}
    return found

  def _cast(self) -> Hit:
    geom, normal = np.zeros(1, np.int32), np.zeros(3)
    dist = mujoco.mj_ray(
      self._mjm, self._mjd, self._pnt, self._vec, *self._filter, geom, normal
    )
    return Hit(int(geom[0]), dist, normal)

  def _radius(self, geom: int) -> float:
    """Returns a geom's least radius of curvature."""
    count = _RADII.get(self._mjm.geom_type[geom], 0)
    radii = self._mjm.geom_size[geom, :count]
    return radii.min() ** 2 / radii.max() if count else np.inf

  def _blur(self, geom: int) -> float:
    """Returns how far rounding may move a surface: d in RAY_SLANT."""
    center = self._mjd.geom_xpos[geom]
    length = np.linalg.norm(center - self._pnt) + self._mjm.geom_rbound[geom]
    reach = max(np.abs(center).max(), np.abs(self._pnt).max(), length)
    # a quadratic's discriminant is a difference of squares of that length
    terms = reach + length**2 / self._radius(geom)
    return _DIST.epsilons * allowances.EPSILON * terms

  def _is_geom(self, hit: Hit) -> bool:
    return 0 <= hit.geom < self._mjm.ngeom

  def _moved(
    self, hits: tuple[Hit, Hit], rng: np.random.Generator, most: float
  ) -> Iterator[Hit]:
    """Yields MuJoCo's hit as the geoms in `hits` move within their rounding.

    A geom moves by at most `most` times its size.
    """
    geoms = [each.geom for each in hits if self._is_geom(each)]
    blurs = [
      min(self._blur(g), most * aiming.size(self._mjm, g)) for g in geoms
    ]
    places = self._mjd.geom_xpos[geoms]
    # if two surfaces coincide, the first move brings the one that the backend
    # hit nearer
    ways = np.outer([0.5, -0.5], self._vec / self._speed)[2 - len(geoms) :]
    for _ in range(shadows.MOST_SAMPLES if geoms else 0):
      self._mjd.geom_xpos[geoms] = places + np.c_[blurs] * ways
      hit = self._cast()
      self._mjd.geom_xpos[geoms] = places
      yield hit
      ways = rng.uniform(-1, 1, ways.shape)

  def _compare(self, ours: Hit, theirs: Hit) -> dict[str, Number]:
    # a difference is named after the first geom on the ray, which one engine
    # missed
    known = filter(self._is_geom, (ours, theirs))
    geom = min(known, key=lambda hit: hit.dist, default=Hit(0, 0, None)).geom
    error = 2.0 * (ours.geom != theirs.geom)
    rounding = allowances.ROUNDING.code
    same = Number(geom, ours.geom, theirs.geom, error, 0.5, rounding)
    if error and np.isfinite(theirs.dist):
      return {'ray.geom': same}
    found = {} if error else {'ray.geom': same}
    if ours.geom < 0:
      return found | self._number(_DIST, geom, ours.dist, theirs.dist, 0, 0)

    assert ours.normal is not None
    slant = max(abs(ours.normal @ self._vec) / self._speed, comparand.TINY)
    far = _DIST.epsilons * allowances.EPSILON * ours.dist
    along = max(self._blur(geom) / self._speed, far) / slant
    most = allowances.MOST_NOISE * aiming.size(self._mjm, geom) / self._speed
    most += float(_DIST.table.around(np.array(ours.dist)))
    found |= self._number(_DIST, geom, ours.dist, theirs.dist, along, most)
    if theirs.normal is not None and not error:
      at = np.abs(ours.normal - theirs.normal).argmax()  # or the first NaN
      turn = along * self._speed / self._radius(geom)
      found |= self._number(
        _NORMAL, geom, ours.normal[at], theirs.normal[at], turn, _MOST_TURN
      )
    return found

  def _number(
    self,
    field: fields.Field,
    geom: int,
    reference: float,
    value: float,
    noise: float,
    cap: float,
  ) -> dict[str, Number]:
    size = 1 if field is _NORMAL else abs(reference)
    table = field.table.absolute + field.table.relative * abs(reference)
    tolerance, allowance = max(
      (field.epsilons * allowances.EPSILON * size, allowances.ROUNDING),
      (min(noise, cap), allowances.RAY_SLANT),
      (0.0 if self._measured else table, allowances.TABLE),
    )
    tolerance += comparand.TINY
    gap = abs(value - reference) if np.isfinite(value) else np.inf
    doubt = ledger.Doubt.ILL_CONDITIONED if gap <= noise else ledger.Doubt.NONE
    error, code = gap / tolerance, allowance.code
    return {
      field.name: Number(geom, reference, value, error, tolerance, code, doubt)
    }


def _passes(numbers: dict[str, Number]) -> bool:
  return all(each.error <= 1 for each in numbers.values())
