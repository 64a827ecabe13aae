"""The one table of a model's features that an experiment can take away."""

from collections.abc import Callable, Iterator, Mapping
import copy
import dataclasses
from typing import Self

import mujoco
import numpy as np

from mujoco_parity.core import names
from mujoco_parity.core import parameters
from mujoco_parity.core import results
from mujoco_parity.core.change import Change
from mujoco_parity.core.change import Side

_SOLVES = 'solver integrator'
_MOST_NAMED = 3
# by the first word of a parameter, the kind of its elements
_KINDS = {'jnt': 'joint', 'dof': 'joint', 'eq': 'equality'}


@dataclasses.dataclass(frozen=True)
class Feature:
  """A feature of a model, and the parameter values that turn it off.

  Attributes:
    name: what reports call it.
    stages: where it can make a difference.
    off: by parameter, its value without the feature; or a function that returns
      that value for a model.
    rows: the elements that have it, if the parameters are arrays of one kind.
  """

  name: str
  stages: str
  off: Mapping[str, object]
  rows: tuple[int, ...] = ()

  def removal(self, only: Side | None = None) -> Change:
    """Returns the change that removes it from both engines, or from one."""
    fields = () if only else self.off.keys()
    return Change.editing(f'no {self.name}', self._remove, only, fields)

  def _remove(self, mjm: mujoco.MjModel) -> None:
    for name, off in self.off.items():
      value = off(mjm) if callable(off) else off
      if self.rows:
        rows, now = list(self.rows), parameters.get(mjm, name)
        now[rows] = np.broadcast_to(np.asarray(value), now.shape)[rows]
      else:
        parameters.put(mjm, name, value)

  def halves(self) -> tuple[Self, Self]:
    middle = len(self.rows) // 2
    return (
      dataclasses.replace(self, rows=self.rows[:middle]),
      dataclasses.replace(self, rows=self.rows[middle:]),
    )

  def text(self, mjm: mujoco.MjModel) -> str:
    """Names it with its elements, such as `damping of joint knee`."""
    prefix = next(iter(self.off)).split('_')[0]
    kind = _KINDS.get(prefix, prefix)
    if not self.rows or kind not in names.KINDS:
      return self.name
    ids = mjm.dof_jntid[list(self.rows)] if prefix == 'dof' else self.rows
    listed = list(dict.fromkeys(names.name(mjm, kind, int(i)) for i in ids))
    text = f'{self.name} of {kind} {", ".join(listed[:_MOST_NAMED])}'
    more = len(listed) - _MOST_NAMED
    return f'{text} and {more} more' if more > 0 else text

  def within(self, mjm: mujoco.MjModel) -> Self | None:
    """Returns the feature with the elements that have it, or None."""
    off, on = {}, {}
    for name, value in self.off.items():
      if (now := parameters.get(mjm, name)) is not None:
        differs = np.asarray(now != (value(mjm) if callable(value) else value))
        if differs.any():
          off[name], on[name] = value, differs
    if not on:
      return None
    rows: list[int] = []
    prefixes = {name.split('_')[0] for name in on}
    if len(prefixes) == 1 and not any('.' in name for name in on):
      each = [mask.reshape(len(mask), -1).any(axis=1) for mask in on.values()]
      rows = np.flatnonzero(np.any(each, axis=0)).tolist()
    return dataclasses.replace(self, off=off, rows=tuple(rows))


def _zero(name: str, stages: str, fields: str) -> Feature:
  return Feature(name, stages, dict.fromkeys(fields.split(), 0))


def _single_contacts(mjm: mujoco.MjModel) -> int:
  return mjm.opt.disableflags | int(mujoco.mjtDisableBit.mjDSBL_MULTICCD)


def _no_midpoint(mjm: mujoco.MjModel) -> int:
  # this flag switches midpoint integration off, in the versions that have it
  if mjm.opt.integrator != mujoco.mjtIntegrator.mjINT_IMPLICITFAST:
    return mjm.opt.enableflags
  return mjm.opt.enableflags | int(mujoco.mjtEnableBit.mjENBL_INVDISCRETE)


def _hidden(name: str, geom_type: int) -> Feature:
  """Returns a feature whose removal hides one type of geom from rays."""

  def clear(field: str, value: int) -> Callable[[mujoco.MjModel], np.ndarray]:
    def values(mjm: mujoco.MjModel) -> np.ndarray:
      found = copy.copy(getattr(mjm, field))
      found[mjm.geom_type == geom_type] = value
      return found

    return values

  off = {
    'geom_rgba': clear('geom_rgba', 0),
    'geom_matid': clear('geom_matid', -1),
  }
  return Feature(name, 'sensors', off)


# fmt: off
# Every backend has these.
_BASIC = (
  _zero('frictionloss', _SOLVES, 'dof_frictionloss'),
  _zero('frictionloss', _SOLVES, 'tendon_frictionloss'),
  _zero('limit', _SOLVES, 'jnt_limited'),
  _zero('limit', _SOLVES, 'tendon_limited'),
  _zero('margin', 'collision constraints', 'geom_margin geom_gap'),
  _zero('margin', 'constraints', 'jnt_margin'),
  _zero('armature', 'mass smooth', 'dof_armature'),
  _zero('damping', 'passive integrator', 'dof_damping'),
  _zero('damping', 'passive integrator', 'tendon_damping'),
  _zero('stiffness', 'passive', 'jnt_stiffness'),
  _zero('stiffness', 'passive', 'tendon_stiffness'),
  _zero('force limit', 'actuation integrator', 'actuator_forcelimited'),
  _zero('actuator force limit', 'actuation integrator', 'jnt_actfrclimited'),
  _zero('actuatorgravcomp', 'actuation passive', 'jnt_actgravcomp'),
)
# A backend may accept a model with one of these, and then ignore it.
_OPTIONAL = (
  _zero('the ellipsoid fluid model', 'passive', 'geom_fluid'),
  _zero('fluid forces', 'passive', 'opt.density opt.viscosity'),
  _zero('wind', 'passive', 'opt.wind'),
  _zero('gravity compensation', 'passive actuation', 'body_gravcomp'),
  _zero('polynomial springs and dampers', 'passive integrator',
        'jnt_stiffnesspoly dof_dampingpoly tendon_stiffnesspoly '
        'tendon_dampingpoly'),
  _zero('the springs and dampers of flex edges', 'passive integrator',
        'flex_edgestiffness flex_edgedamping'),
  _zero('actuator damping', 'passive integrator',
        'actuator_damping actuator_dampingpoly'),
  _zero('actuator armature', 'mass', 'actuator_armature'),
  _zero('tendon armature', 'mass bias', 'tendon_armature'),
  _zero('disabled actuator groups', 'actuation', 'opt.disableactuator'),
  _zero('actearly', 'actuation', 'actuator_actearly'),
  _zero('actuator delays', 'actuation', 'actuator_delay'),
  _zero('force limits of tendons', 'actuation', 'tendon_actfrclimited'),
  _zero('sensor delays', 'sensors', 'sensor_delay sensor_interval'),
  _zero('sensor cutoffs', 'sensors', 'sensor_cutoff'),
  _zero('the noslip solver', 'solver', 'opt.noslip_iterations'),
  _zero('contact adhesion', 'passive constraints solver',
        'geom_adhesion pair_adhesion'),
  _zero('surface velocities', 'constraints solver', 'geom_surfacevel'),
  _zero('the enabled flags', 'collision constraints solver', 'opt.enableflags'),
  Feature('multiple contacts between convex geoms', 'collision',
          {'opt.disableflags': _single_contacts}),
)
# Removing these changes what the model is, so they are not reported as needs.
_ONLY_IGNORED = (
  Feature('midpoint integration of free bodies', 'integrator',
          {'opt.enableflags': _no_midpoint}),
  # a plugin finds its bodies through this array at every call
  Feature('plugins', 'passive actuation sensors', {'body_plugin': -1}),
  _hidden('rays that hit a height field', int(mujoco.mjtGeom.mjGEOM_HFIELD)),
)
# fmt: on


def shape(geom_type: int) -> str:
  return mujoco.mjtGeom(int(geom_type)).name.removeprefix('mjGEOM_').lower()


def bears_on(mjm: mujoco.MjModel, stage: str, stages: tuple[str, ...]) -> bool:
  """Whether what acts in some stages can make a difference in this one."""
  # a step of RK4 holds whole forward passes
  is_rk4 = mjm.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4
  return stage in stages or (is_rk4 and stage == 'integrator')


def of(mjm: mujoco.MjModel, finding: results.Finding) -> list[Feature]:
  """Returns the model's features that a finding could need."""
  listed = [*_BASIC, *_OPTIONAL]
  if finding.signature.types == ('rangefinder',):
    for kind in np.unique(mjm.geom_type).tolist():
      listed.append(_hidden(f'{shape(kind)} shape', kind))
  return [
    found
    for each in listed
    if bears_on(mjm, finding.stage, (*each.stages.split(),))
    and (found := each.within(mjm))
  ]


def ignorable(mjm: mujoco.MjModel, stage: str) -> Iterator[Feature]:
  """Yields the model's features whose absence would show in a stage."""
  for each in (*_OPTIONAL, *_ONLY_IGNORED):
    if stage in each.stages.split() and (found := each.within(mjm)):
      yield found
