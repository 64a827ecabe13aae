"""Says where a randomization does not do what its author meant.

Every engine may agree on such worlds, so no comparison would show it. There are
two ways: a value that is derived from the randomized one has not followed it,
or MuJoCo takes another value in its place.
"""

from collections.abc import Iterator
from typing import NamedTuple

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import names
from mujoco_parity.core import results
from mujoco_parity.core.states import States
from mujoco_parity.engines import cpu
from mujoco_parity.engines.reference import constants

_TRIED_STATES = 32
_TRIED_STEPS = 100
_SEARCHED_STATES = 256  # for the geoms that touch
_NO_EFFECT = 1e-6  # in metres, or of qvel

# What a contact takes from its two geoms, and from a <pair> in their place. Of
# two geoms with one priority it takes the larger friction, and mixes the rest.
_OF_CONTACTS = ('friction', 'solref', 'solimp')

# fields that MuJoCo reads only where another is set, with the kind of element
_SWITCHES = {
  'jnt_range': ('joint', 'jnt_limited'),
  'jnt_actfrcrange': ('joint', 'jnt_actfrclimited'),
  'tendon_range': ('tendon', 'tendon_limited'),
  'actuator_ctrlrange': ('actuator', 'actuator_ctrllimited'),
  'actuator_forcerange': ('actuator', 'actuator_forcelimited'),
  'actuator_actrange': ('actuator', 'actuator_actlimited'),
  'actuator_biasprm': ('actuator', 'actuator_biastype'),
  'actuator_dynprm': ('actuator', 'actuator_dyntype'),
}


class Review(NamedTuple):
  """What is amiss in the worlds of some states.

  Attributes:
    notes: for the report; those that change the physics are warnings.
    reason: why the worlds can give no `match`, if they cannot.
  """

  notes: tuple[str, ...] = ()
  reason: str | None = None


def review(mjm: mujoco.MjModel, states: States) -> Review:
  """Returns what the randomization of some states' worlds fails to do."""
  if not (states.worlds and states.worlds.edits):
    return Review()
  states = states.take(states.finite())
  if not len(states):
    return Review()
  stale = _stale(mjm, states)
  lost = [*_overridden(mjm, states), *_switched_off(mjm, states)]
  warnings = [results.WARNING + each for each in lost]
  return Review((*stale.notes, *warnings), stale.reason)


def _stale(mjm: mujoco.MjModel, states: States) -> Review:
  """Measures what updating the derived values would change on MuJoCo."""
  some = states.spaced(_TRIED_STATES)
  bounds = _stale_bounds(mjm, states)
  wanted = [name for name in constants.KEPT if name not in constants.BOUNDS]
  fresh, stale = constants.updated(mjm, some, wanted)
  if not stale:
    return bounds
  before, after = (_after(mjm, each, 1, 'qvel') for each in (some, fresh))
  effect = np.nan_to_num(np.abs(before - after)).max()
  note = (
    'the randomization leaves stale the constants that are derived from what '
    f'it changes ({", ".join(stale)}). That is no difference between the '
    'engines. Deriving them again, as set_const does, would move the next '
    f'qvel by up to {effect:.2g}, in the {len(some)} states tried. To mend '
    "it, call your engine's set_const after randomizing. Where there is none, "
    "call mujoco.mj_setConst on each world's MjModel, and give each world its "
    'own values of those constants too'
  )
  note = results.WARNING + note if effect > _NO_EFFECT else note
  return Review((*bounds.notes, note), bounds.reason)


def _after(
  mjm: mujoco.MjModel, states: States, steps: int, name: str
) -> np.ndarray:
  engine = cpu.Engine(mjm, states)
  engine.step(steps)
  return engine.read(name)[name]


def _stale_bounds(mjm: mujoco.MjModel, states: States) -> Review:
  """Finds geoms that have outgrown the bounds by which contacts are sought."""
  assert states.worlds is not None
  some = states.spaced(_SEARCHED_STATES)
  if not states.worlds.edits.keys() & {'geom_size', 'geom_dataid'}:
    return Review()
  fresh, stale = constants.updated(mjm, some, constants.BOUNDS)
  if not stale:
    return Review()
  radii, boxes = (
    fresh.parameter(mjm, name) - some.parameter(mjm, name)
    for name in constants.BOUNDS
  )
  beyond = np.maximum(radii, boxes[..., 3:].max(axis=-1)) * _can_collide(mjm)
  if beyond.max() <= _NO_EFFECT:  # bounds that are too large lose nothing
    return Review()
  rows = np.argsort(-beyond.max(axis=1), kind='stable')[:_TRIED_STATES]
  geom, worlds = int(beyond[rows[0]].argmax()), some.take(rows).worlds
  assert worlds is not None
  before, after = (
    _after(mjm, each.take(rows), _TRIED_STEPS, 'xpos') for each in (some, fresh)
  )
  apart = np.nan_to_num(
    np.linalg.norm((before - after).reshape(len(rows), -1, 3), axis=2)
  )
  row, body = np.unravel_index(apart.argmax(), apart.shape)
  effect = f'None was lost in {_TRIED_STEPS} steps from {len(rows)} states'
  reason = None
  if apart.max() > _NO_EFFECT:
    effect = (
      f'After {_TRIED_STEPS} steps, body {names.name(mjm, "body", int(body))} '
      f'of world {worlds.number[row]} is {apart.max():.2g} m from where it '
      'would be'
    )
    reason = (
      f'every engine loses contacts, since {" and ".join(stale)} did not '
      'follow the randomized shapes'
    )
  note = (
    f'the randomization leaves stale bounds ({", ".join(stale)}). Geom '
    f'{names.name(mjm, "geom", geom)} reaches {beyond.max():.2g} m beyond its '
    f'bounds in world {worlds.number[0]}, so contacts up to that deep can be '
    f'missed. {effect}. Set geom_rbound and geom_aabb with geom_size'
  )
  return Review((results.WARNING + note,), reason)


def _can_collide(mjm: mujoco.MjModel) -> np.ndarray:
  able = (mjm.geom_contype | mjm.geom_conaffinity) != 0
  able[mjm.pair_geom1] = able[mjm.pair_geom2] = True
  return able


def _column(
  mjm: mujoco.MjModel, states: States, name: str, index: int
) -> np.ndarray:
  """Returns one number of a field in each state, by its flat index."""
  assert states.worlds is not None
  edit = states.worlds.edits.get(name)
  if edit is None or index not in edit.columns:
    return np.full(len(states), getattr(mjm, name).flat[index])
  values = edit.values[:, edit.columns == index][:, 0]
  return values[states.worlds.version % len(values)]


def _varied(mjm: mujoco.MjModel, states: States, name: str) -> dict[int, int]:
  """Returns each element that varies in a field, and its first such column."""
  assert states.worlds is not None
  if (edit := states.worlds.edits.get(name)) is None:
    return {}
  columns = edit.columns[np.ptp(edit.values, axis=0) > 0]
  width = getattr(mjm, name)[0].size
  return dict(divmod(int(column), width) for column in columns[::-1])


def _overridden(mjm: mujoco.MjModel, states: States) -> Iterator[str]:
  """Yields the values of geoms that their contacts do not take."""
  touching = None
  for leaf in _OF_CONTACTS:
    found: dict[str, list[tuple[int, str]]] = {}
    for geom, column in _varied(mjm, states, f'geom_{leaf}').items():
      touching = _touching(mjm, states) if touching is None else touching
      for other in _partners(mjm, touching, geom):
        if loss := _loss(mjm, states, leaf, column, geom, other):
          found.setdefault(loss[0], []).append((geom, loss[1]))
          break
    for losses in found.values():
      (geom, text), count = min(losses), len(losses) - 1
      more = f'. The same holds for {count} more geom(s)' if count else ''
      yield f'geom_{leaf} of {names.name(mjm, "geom", geom)} {text}{more}'


def _touching(mjm: mujoco.MjModel, states: States) -> np.ndarray:
  """Returns the two geoms of every contact in some of the states."""
  engine = cpu.Engine(mjm, states.spaced(_SEARCHED_STATES))
  engine.forward()
  table = engine.read('contact').get('contact', np.zeros((0, 0, 2)))
  geoms = table[..., batch.CONTACT['geom']].reshape(-1, 2)
  return geoms[(geoms < mjm.ngeom).all(axis=1)].astype(int)


def _partners(
  mjm: mujoco.MjModel, touching: np.ndarray, geom: int
) -> list[int]:
  """Returns what a geom touches, most often first; else what it is there for.

  A robot's own links do not count, unless it has nothing else to touch.
  """
  body = mjm.geom_bodyid
  # all that is fixed to the world is one, whichever body it is on
  root = np.where(mjm.body_weldid == 0, 0, mjm.body_rootid)[body]
  listed = np.c_[mjm.pair_geom1, mjm.pair_geom2]
  able = (mjm.geom_contype[geom] & mjm.geom_conaffinity) | (
    mjm.geom_conaffinity[geom] & mjm.geom_contype
  ) != 0
  able[listed[:, ::-1][listed == geom]] = True
  seen = np.bincount(touching[:, ::-1][touching == geom], minlength=mjm.ngeom)
  for chosen in (
    (seen > 0) & (root != root[geom]),
    able & (root != root[geom]),
    seen > 0,
  ):
    if len(others := np.flatnonzero(chosen)):
      others = others[np.argsort(-seen[others], kind='stable')]
      # a terrain has thousands of geoms that are all alike
      traits = np.c_[mjm.geom_priority, mjm.geom_condim, mjm.geom_friction]
      traits = np.c_[traits, np.isin(np.arange(mjm.ngeom), listed)][others]
      return others[
        np.sort(np.unique(traits, axis=0, return_index=True)[1])
      ].tolist()
  return []


def _loss(
  mjm: mujoco.MjModel,
  states: States,
  leaf: str,
  column: int,
  geom: int,
  other: int,
) -> tuple[str, str] | None:
  """Returns why and how far a geom's value is lost in contacts with another.

  Nothing is lost if the value that replaces it is randomized too.
  """
  name, partner = f'geom_{leaf}', names.name(mjm, 'geom', other)
  width = getattr(mjm, name).shape[1]
  wanted, theirs = (
    _column(mjm, states, name, each * width + column) for each in (geom, other)
  )
  listed = np.sort(np.c_[mjm.pair_geom1, mjm.pair_geom2], axis=1)
  pairs = np.flatnonzero((listed == sorted((geom, other))).all(axis=1))
  lead = mjm.geom_priority[geom] - mjm.geom_priority[other]
  dims = mjm.geom_condim[[geom, other]]
  if len(pairs):
    # a pair has two sliding frictions, where a geom has one
    column += leaf == 'friction' and column > 0
    index = pairs[0] * getattr(mjm, f'pair_{leaf}').shape[1] + column
    taken = theirs = _column(mjm, states, f'pair_{leaf}', index)
    kind, why = (
      'pair',
      f'an explicit pair sets it; randomize pair_{leaf} instead',
    )
  elif (
    leaf == 'friction' and (dims[int(lead < 0)] if lead else dims.max()) == 1
  ):
    taken = theirs = np.zeros(len(states))
    kind, why = 'condim', 'their condim is 1'
  elif lead < 0:
    taken = theirs
    kind, why = 'priority', f'{partner} has the higher priority'
  elif lead == 0 and leaf == 'friction':
    taken = np.maximum(wanted, theirs)
    kind, why = (
      'larger',
      (
        f'a contact takes the larger of the two, and {partner} has '
        f'{theirs[0]:.3g}; give the randomized geom a higher priority'
      ),
    )
  else:
    return None
  share = np.mean(~np.isclose(taken, wanted, rtol=1e-3))
  if not share or np.ptp(theirs):
    return None
  return kind, (
    f'is randomized {_span(wanted)}, but its contacts with {partner} have '
    f'{_span(taken).removeprefix("from ")}. It is overridden in {share:.0%} of '
    f'the worlds: {why}'
  )


def _span(values: np.ndarray) -> str:
  least, most = (f'{each:.3g}' for each in (values.min(), values.max()))
  return least if least == most else f'from {least} to {most}'


def _switched_off(mjm: mujoco.MjModel, states: States) -> Iterator[str]:
  """Yields the randomized values that MuJoCo never reads."""
  for name, (kind, switch) in _SWITCHES.items():
    off = sorted(
      i for i in _varied(mjm, states, name) if not getattr(mjm, switch)[i]
    )
    if off:
      more = f' and {len(off) - 1} more' if len(off) > 1 else ''
      yield (
        f'{name} of {names.name(mjm, kind, off[0])}{more} is randomized, but '
        f'has no effect, since {switch} is 0 there'
      )
