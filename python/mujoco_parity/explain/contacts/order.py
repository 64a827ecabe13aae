"""The cause in a contact sensor that reads whichever contact comes first.

On a GPU that order changes from run to run, so such a finding may not repeat.
The finding's own number is therefore tested first, and needs no second run to
show it.
"""

import functools

import mujoco
import numpy as np

from mujoco_parity.arbiter import votes
from mujoco_parity.core import batch
from mujoco_parity.core.change import Change
from mujoco_parity.core.record import Record
from mujoco_parity.core.results import Cause
from mujoco_parity.core.results import Finding
from mujoco_parity.core.states import States
from mujoco_parity.explain import experiments
from mujoco_parity.explain.experiments import Experiments
from mujoco_parity.judge import alignment
from mujoco_parity.judge.tolerance.allowances import EPSILON
from mujoco_parity.levels.comparison import Comparison

# the tolerance of a reading, from the backend's own forces or another solve's
_SAME_SOLVE, _OTHER_SOLVE = 1e-4, 1e-2
_CAUSE = Cause(
  'contact_order',
  'A contact sensor without `reduce` reads the first contacts that match it, '
  'and the engines list their contacts in different orders. Each reading is '
  'right for another of the contacts.',
  'Give the sensor reduce="mindist", "maxforce" or "netforce".',
)


def _unsorted(mjm: mujoco.MjModel) -> np.ndarray:
  # the second number of a contact sensor is its `reduce`: none, mindist, ...
  return np.flatnonzero(
    (mjm.sensor_type == int(mujoco.mjtSensor.mjSENS_CONTACT))
    & (mjm.sensor_intprm[:, 1] == 0)
  )


def rotated(record: Record, by: int) -> Record:
  """Returns a record in which each state's contact `by` comes first."""
  assert record.contacts is not None
  count = batch.counts(record.contacts).clip(1)[:, None]
  places = np.arange(record.contacts.shape[1])
  order = np.where(places < count, (places + by) % count, places)
  contacts = np.take_along_axis(record.contacts, order[..., None], axis=1)
  if (rows := record.rows) is not None:
    kind, ids, _ = batch.split_keys(np.nan_to_num(rows[..., 0]))
    moved = np.where(np.isin(kind, batch.CONTACT_ROWS), (ids - by) % count, ids)
    rows = rows.copy()
    rows[..., 0] += batch.row_keys(kind, moved) - batch.row_keys(kind, ids)
    rows = batch.sort_rows(rows)
  return record.replace(contacts=contacts, rows=rows)


def slots(mjm: mujoco.MjModel, record: Record, sensor: int) -> np.ndarray:
  """Returns a sensor's readings as (states, slots, numbers)."""
  start, count = mjm.sensor_adr[sensor], mjm.sensor_intprm[sensor, 2]
  values = record.arrays['sensordata'][:, start:]
  return values[:, : mjm.sensor_dim[sensor]].reshape(len(record), count, -1)


def _of_first(mjm: mujoco.MjModel, ours: Record, sensor: int) -> np.ndarray:
  """Returns MuJoCo's first reading, in each of the slots that it fills."""
  own = slots(mjm, ours, sensor)
  return np.where(own.any(axis=2, keepdims=True), own[:, :1], 0)


def _reads_real_contacts(trial: Experiments, states: States) -> np.ndarray:
  """Returns where each sensor slot holds MuJoCo's reading of some contact."""
  mjm, given = trial.mjm, trial.record(states)
  if given.contacts is None:
    return np.zeros(len(states), bool)
  share = _OTHER_SOLVE if given.rows is None else _SAME_SOLVE
  sensors = _unsorted(mjm)
  found = [np.zeros(slots(mjm, given, s).shape[:2], bool) for s in sensors]
  left = np.arange(len(states))
  for by in range(max(batch.counts(given.contacts).max(), 1)):
    some = given.take(left)
    ours = trial.staged(rotated(some, by)).record
    for sensor, is_real in zip(sensors, found, strict=True):
      theirs, expected = slots(mjm, some, sensor), _of_first(mjm, ours, sensor)
      room = share * (1 + np.abs(expected))
      room += 64 * EPSILON * np.abs(expected).max(axis=2, keepdims=True)
      is_real[left] |= (np.abs(theirs - expected) <= room).all(axis=2)
    if not len(left := np.flatnonzero(~np.hstack(found).all(axis=1))):
      break
  return ~np.isin(np.arange(len(states)), left)


def by_own_number(comparison: Comparison, finding: Finding) -> Cause | None:
  """Returns the cause if the backend's value is that of another contact."""
  mjm, where = comparison.mjm, finding.where
  if not (
    finding.field.endswith('sensordata') and where.locus and where.samples
  ):
    return None
  _, _, (sensor,) = where.locus
  if sensor not in _unsorted(mjm):
    return None
  given = comparison.evaluate(where.samples.take([0]), step=False)
  given = alignment.complete(mjm, given)
  if given.contacts is None:
    return None
  room = min(
    _OTHER_SOLVE * (1 + abs(finding.value)),
    votes.NEAR * abs(finding.value - finding.reference),
  )
  for by in range(batch.counts(given.contacts).max()):
    ours = experiments.from_inputs(comparison, rotated(given, by)).record
    readings = _of_first(mjm, ours, sensor).ravel()
    expected = readings[where.index - mjm.sensor_adr[sensor]]
    if abs(expected - finding.value) <= room:
      return _CAUSE
  return None


def contact_order(trial: Experiments) -> Cause | None:
  if not by_own_number(trial.comparison, trial.finding):
    return None

  def sort(mjm: mujoco.MjModel) -> None:
    mjm.sensor_intprm[_unsorted(mjm), 1] = 1

  # Sorting is a prediction and not an experiment, whose control would have to
  # show the same order once more.
  sorting = Change.editing('reduce="mindist"', sort)
  is_confirmed = trial.confirms(
    functools.partial(_reads_real_contacts, trial),
    functools.partial(trial.is_absent, sorting),
  )
  return _CAUSE if is_confirmed else None
