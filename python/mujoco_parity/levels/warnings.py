"""Warns of what is no fault of a backend, but would still change training."""

from collections.abc import Iterator
import contextlib
import dataclasses

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import batch
from mujoco_parity.core import elements
from mujoco_parity.core import names
from mujoco_parity.core import results
from mujoco_parity.core.states import States
from mujoco_parity.engines import calls
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.levels import comparison as comparison_lib
from mujoco_parity.tasks import busiest

_BUSIEST = 8  # states in which the backend's contacts and rows are counted
_SEARCHED = 256  # states that are looked through
_OBJ = mujoco.mjtObj
_FOUND_ONLY = 1  # a contact sensor's data="found", the same in every slot
_POSITION = batch.CONTACT['pos']


def add(
  comparison: comparison_lib.Comparison, result: results.Result
) -> results.Result:
  """Returns the result with the warnings that its states give."""
  assert result.detail is not None
  states = result.detail.tracks.get('reference', result.detail.states)
  states = max(result.detail.states, states, key=len)
  notes = list(result.notes)
  for warn in (_default_capacities, _contact_order):
    # a backend that cannot run these states has its reason in the result
    with contextlib.suppress(errors.InconclusiveError):
      notes += warn(comparison, states)
  return dataclasses.replace(result, notes=tuple(notes))


def _default_capacities(
  comparison: comparison_lib.Comparison, states: States
) -> Iterator[str]:
  options, title = comparison.setup.options, comparison.backend.TRAITS.title
  is_own = options.simulation and options.simulation.data is not None
  if is_own or not any(options.peak) or (options.nconmax and options.njmax):
    return

  def in_busiest(some: States) -> dict[str, calls.Capacity]:
    rows = busiest.indices(comparison.reference, some, _BUSIEST)
    filled = comparison.filled(some.take(rows))
    return calls.of(comparison.backend).capacities(filled)

  # searching many states is slow, and only worth it near a default capacity
  found = in_busiest(states.spaced(_SEARCHED))
  peaks = {'nconmax': options.peak.contacts, 'njmax': options.peak.rows}
  near = (2 * max(peaks[k], v.needed) > v.default for k, v in found.items())
  if len(states) > _SEARCHED and any(near):
    found = in_busiest(states)
  for name, (default, needed) in found.items():
    if needed > default and getattr(options, name) is None:
      yield (
        f'these states need {name}={needed}, and a plain make_data of {title} '
        f'has {default}, which would overflow; this check made more room, so '
        f'give {name} in training too'
      )


def _contact_order(
  comparison: comparison_lib.Comparison, states: States
) -> Iterator[str]:
  mjm = comparison.mjm
  if not len(sensors := _unsorted_sensors(mjm)):
    return
  rows = busiest.with_others(comparison.reference, states, _SEARCHED)
  states = states.take(rows)
  ours = pipeline.whole(comparison.reference, mjm, states, False).contacts
  theirs = comparison.evaluate(states, step=False).contacts
  assert ours is not None
  most = np.zeros(len(sensors), int)
  reordered = np.zeros(len(sensors), int)
  mjd = mujoco.MjData(mjm)
  poses = states.only(('qpos', 'mocap_pos', 'mocap_quat'))
  for row in range(len(states)):
    for name, values in poses.items():
      getattr(mjd, name).flat = values[row]
    mujoco.mj_kinematics(mjm, mjd)
    for at, sensor in enumerate(sensors):
      one = _matches(mjm, mjd, sensor, ours[row])
      other = one if theirs is None else _matches(mjm, mjd, sensor, theirs[row])
      most[at] = max(most[at], len(one), len(other))
      reordered[at] += _in_another_order(mjm, one, other)

  title = comparison.backend.TRAITS.title
  for sensor, matches, count in zip(sensors, most, reordered, strict=True):
    slots, problems = _slots(mjm, sensor), []
    if count:
      problems.append(
        f'MuJoCo and {title} list its contacts in another order in {count} of '
        f'{len(states)} states'
      )
    if matches > slots:
      problems.append(f'up to {matches} contacts match it, and num is {slots}')
    if problems:
      yield (
        f'contact order reaches sensor {names.name(mjm, "sensor", sensor)}: '
        f'{", and ".join(problems)}; give it reduce="mindist", "maxforce" or '
        '"netforce" if a policy reads it'
      )


def _unsorted_sensors(mjm: mujoco.MjModel) -> np.ndarray:
  """Returns the contact sensors that fill their slots in the engine's order."""
  data, reduce = mjm.sensor_intprm[:, :2].T
  contact = mjm.sensor_type == int(mujoco.mjtSensor.mjSENS_CONTACT)
  enabled = not mjm.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_SENSOR
  return np.flatnonzero(
    contact & (reduce == 0) & (data != _FOUND_ONLY) & enabled
  )


def _slots(mjm: mujoco.MjModel, sensor: int) -> int:
  # found, force, torque, dist, pos, normal and tangent
  widths = (1, 3, 3, 1, 3, 3, 3)
  data = mjm.sensor_intprm[sensor, 0]
  width = sum(each for bit, each in enumerate(widths) if data >> bit & 1)
  return int(mjm.sensor_dim[sensor]) // width


def _matches(
  mjm: mujoco.MjModel, mjd: mujoco.MjData, sensor: int, contacts: np.ndarray
) -> np.ndarray:
  """Returns the rows of one state's table of contacts that a sensor reads."""
  known = np.isin(contacts[:, :2], np.arange(elements.colliders(mjm))).all(1)
  touching = contacts[:, batch.DIST] < contacts[:, batch.MARGIN]
  contacts = contacts[known & touching]
  kind, index = mjm.sensor_objtype[sensor], mjm.sensor_objid[sensor]
  first = _selected(mjm, kind, index)
  second = _selected(mjm, mjm.sensor_reftype[sensor], mjm.sensor_refid[sensor])
  one, other = contacts[:, batch.CONTACT['geom']].astype(int).T
  found = contacts[first[one] & second[other] | first[other] & second[one]]
  if kind != int(_OBJ.mjOBJ_SITE):
    return found
  points = found[:, _POSITION].astype(float)
  inside = [mujoco.mj_insideSite(mjm, mjd, index, point) for point in points]
  return found[np.array(inside, bool)]


def _selected(mjm: mujoco.MjModel, kind: int, index: int) -> np.ndarray:
  """Returns which colliders meet one side of a contact sensor's criteria."""
  count = elements.colliders(mjm)
  if kind == int(_OBJ.mjOBJ_GEOM):
    return np.arange(count) == index
  if kind not in (int(_OBJ.mjOBJ_BODY), int(_OBJ.mjOBJ_XBODY)):
    return np.ones(count, bool)
  bodies = np.arange(mjm.nbody) == index
  if kind == int(_OBJ.mjOBJ_XBODY):  # the subtree
    for body in range(index + 1, mjm.nbody):
      bodies[body] = bodies[mjm.body_parentid[body]]
  return np.pad(bodies[mjm.geom_bodyid], (0, count - mjm.ngeom))


def _in_another_order(
  mjm: mujoco.MjModel, ours: np.ndarray, theirs: np.ndarray
) -> bool:
  """Whether two tables list the same contacts in different orders.

  Tables with different contacts do not count, since that is a finding.
  """
  one, other = (elements.pair_code(mjm, each[:, :2]) for each in (ours, theirs))
  if len(one) < 2 or sorted(one) != sorted(other):
    return False
  apart = np.linalg.norm(
    ours[:, None, _POSITION] - theirs[:, _POSITION], axis=2
  )
  apart[one[:, None] != other] = np.inf
  # in the same order, each contact is nearest to the one at its own index
  return bool((apart.diagonal() > apart.min(axis=1)).any())
