"""The features of a model that an experiment can take away."""

from collections.abc import Iterator, Mapping
import dataclasses
from typing import Self

import mujoco
import numpy as np

from mujoco_parity.core import names
from mujoco_parity.core import results
from mujoco_parity.explain import ignored
from mujoco_parity.io import models
from mujoco_parity.io import overrides

_SOLVES = 'solver integrator'
_MOST_NAMED = 3
# by the first word of a parameter, the kind of its elements
_KINDS = {'jnt': 'joint', 'dof': 'joint', 'eq': 'equality'}


@dataclasses.dataclass(frozen=True)
class Feature:
  """Something that a model has, and the numbers of a model without it.

  Attributes:
    name: what reports call it.
    stages: where it can make a difference.
    off: a value for each of some parameters.
    rows: the elements that have it, if the parameters are arrays of one kind.
  """

  name: str
  stages: str
  off: Mapping[str, object]
  rows: tuple[int, ...] = ()

  def remove(self, mjm: mujoco.MjModel) -> None:
    for name, value in self.off.items():
      if self.rows:
        rows = list(self.rows)
        now = models.get(mjm, name)
        now[rows] = np.broadcast_to(np.asarray(value), now.shape)[rows]
      else:
        models.put(mjm, name, value)

  def halves(self) -> tuple[Self, Self]:
    middle = len(self.rows) // 2
    return (
      dataclasses.replace(self, rows=self.rows[:middle]),
      dataclasses.replace(self, rows=self.rows[middle:]),
    )

  def text(self, mjm: mujoco.MjModel) -> str:
    prefix = next(iter(self.off)).split('_')[0]
    kind = _KINDS.get(prefix, prefix)
    if not self.rows or kind not in names.KINDS:
      return self.name
    ids = mjm.dof_jntid[list(self.rows)] if prefix == 'dof' else self.rows
    listed = list(dict.fromkeys(names.name(mjm, kind, int(i)) for i in ids))
    more = len(listed) - _MOST_NAMED
    some = ', '.join(listed[:_MOST_NAMED]) + f' and {more} more' * (more > 0)
    return f'{self.name} of {kind} {some}'


# a name, its stages, and the parameters that are 0 without it
# fmt: off
_ZEROS = (
  ('frictionloss', _SOLVES, 'dof_frictionloss'),
  ('frictionloss', _SOLVES, 'tendon_frictionloss'),
  ('limit', _SOLVES, 'jnt_limited'),
  ('limit', _SOLVES, 'tendon_limited'),
  ('margin', 'collision constraints', 'geom_margin geom_gap'),
  ('margin', 'constraints', 'jnt_margin'),
  ('armature', 'mass smooth', 'dof_armature'),
  ('damping', 'passive integrator', 'dof_damping'),
  ('damping', 'passive integrator', 'tendon_damping'),
  ('stiffness', 'passive', 'jnt_stiffness'),
  ('stiffness', 'passive', 'tendon_stiffness'),
  ('edge stiffness and damping', 'passive integrator',
   'flex_edgestiffness flex_edgedamping'),
  ('force limit', 'actuation integrator', 'actuator_forcelimited'),
  ('actuator force limit', 'actuation integrator', 'jnt_actfrclimited'),
  ('actuatorgravcomp', 'actuation passive', 'jnt_actgravcomp'),
)
# the override that takes it away, its stages, and what shows that it is there
_OPTIONS = (
  ('opt.solver=Newton', _SOLVES, None),
  ('opt.cone=pyramidal', f'constraints sensors {_SOLVES}', None),
  ('opt.integrator=Euler', 'integrator', None),
  ('opt.jacobian=dense', f'constraints {_SOLVES}', mujoco.mj_isSparse),
  ('flag.contact=disable', f'sensors {_SOLVES}', lambda mjm: mjm.ngeom > 1),
  ('flag.equality=disable', f'sensors {_SOLVES}', lambda mjm: mjm.neq),
  ('flag.sleep=disable', f'sensors {_SOLVES}', None),
)
# fmt: on


def setting(mjm: mujoco.MjModel, override: str) -> str:
  """Returns what a model has in place of an override, such as `solver=CG`."""
  name, _ = overrides.split(override)
  return f'{name.partition(".")[2] or name}={overrides.current(mjm, name)}'


def _present(
  mjm: mujoco.MjModel, name: str, stages: str, off: Mapping[str, object]
) -> Iterator[Feature]:
  """Yields the feature, if the model has it."""
  on = {
    parameter: np.asarray(now != value)
    for parameter, value in off.items()
    if np.any((now := models.get(mjm, parameter)) != value) and now is not None
  }
  prefixes = {parameter.split('_')[0] for parameter in on}
  rows: list[int] = []
  if len(prefixes) == 1 and not any('.' in parameter for parameter in on):
    each = [mask.reshape(len(mask), -1).any(axis=1) for mask in on.values()]
    rows = np.flatnonzero(np.any(each, axis=0)).tolist()
  if on:
    yield Feature(name, stages, {k: off[k] for k in on}, tuple(rows))


def _seen_by_rays(mjm: mujoco.MjModel) -> Iterator[Feature]:
  """Yields the geoms of each type; a ray passes through an invisible geom."""
  clear = {'geom_rgba': 0, 'geom_matid': -1}
  for kind in np.unique(mjm.geom_type):
    rows = np.flatnonzero(mjm.geom_type == kind).tolist()
    yield Feature(f'{shape(kind)} shape', 'sensors', clear, tuple(rows))


def shape(geom_type: int) -> str:
  return mujoco.mjtGeom(int(geom_type)).name.removeprefix('mjGEOM_').lower()


def of(mjm: mujoco.MjModel, finding: results.Finding) -> list[Feature]:
  """Returns the model's features that could matter to a finding."""
  found: list[Feature] = []
  for override, stages, is_there in _OPTIONS:
    changed = models.parameters(overrides.apply(mjm, [override]))
    off = {k: v for k, v in changed.items() if k.startswith('opt.')}
    if is_there is None or is_there(mjm):
      found += _present(mjm, setting(mjm, override), stages, off)
  for name, stages, parameters in _ZEROS:
    found += _present(mjm, name, stages, dict.fromkeys(parameters.split(), 0))
  for name, stages, changes, _ in ignored.FEATURES:
    off = {
      parameter: value(models.get(mjm, parameter)) if callable(value) else value
      for parameter, value in changes.items()
    }
    found += _present(mjm, name, stages, off)
  by_ray = finding.where.variety == mujoco.mjtSensor.mjSENS_RANGEFINDER
  if finding.field == 'sensordata' and by_ray:
    found += _seen_by_rays(mjm)
  # a step of RK4 holds whole forward passes
  whole = mjm.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4
  whole &= finding.stage == 'integrator'
  return [f for f in found if whole or finding.stage in f.stages.split()]
