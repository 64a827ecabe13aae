"""Outputs that were recorded elsewhere. docs/formats.md has the format."""

from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.core import batch
from mujoco_parity.core import elements
from mujoco_parity.core import fields
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.record import Record
from mujoco_parity.core.record import Trajectory
from mujoco_parity.core.states import States
from mujoco_parity.io import archives

PREFIX = 'trace:'
FORMAT = archives.Format('mujoco-parity trace', 1)

# what a trace calls the parts of a Record that have one number for each state
_NUMBERS = {
  'solver_niter': 'iterations',
  'overflow': 'overflow',
  'foreign': 'disclaimed',
}
_ROW_TYPES = 16
_PRODUCT = 'efc_J_product'
_TABLES = {
  'contact': batch.TABLES['contact'],
  'efc': len(batch.ROW),
  _PRODUCT: 2,
}


def keys(states: States) -> list[bytes]:
  rows = np.hstack([states[name] for name in sorted(states.parts)])
  return [row.tobytes() for row in rows]


class Tape:
  """Collects what a backend returned, for the states that it was given."""

  def __init__(self) -> None:
    self._records: list[Record] = []
    self.rollout: Trajectory | None = None

  def add(self, record: Record) -> None:
    self._records.append(record)

  def missing(self, states: States) -> States:
    """Returns the states that are finite and not yet on the tape."""
    known = set(keys(States.join([each.states for each in self._records])))
    new = np.array([key not in known for key in keys(states)])
    return states.take(new & states.finite())

  def save(self, path: files.PathLike, header: Mapping[str, Any]) -> None:
    # if any record lacks a step, the step is dropped from all
    stepped = [any('step.' in n for n in r.arrays) for r in self._records]
    record = Record.join([
      each if all(stepped) else each.without_step() for each in self._records
    ])  # fmt: skip
    if record.disclaimed is None:
      record = record.replace(disclaimed=record.other_model)
    outputs = {name: getattr(record, part) for name, part in _NUMBERS.items()}
    outputs |= {**record.arrays, 'contact': record.contacts}
    if record.rows is not None:
      outputs['efc'] = record.rows[..., : batch.JACOBIAN]
      if record.rows.shape[2] > batch.JACOBIAN:
        outputs[_PRODUCT] = record.rows[..., [0, batch.JACOBIAN]]
    groups = {
      'state': record.states.parts,
      'output': {k: v for k, v in outputs.items() if v is not None},
    }
    if self.rollout:
      groups['rollout'] = {
        **self.rollout.after,
        'overflow': self.rollout.overflow,
      }
    FORMAT.save(path, {**header, 'outputs': list(groups['output'])}, groups)


class Trace:
  """A trace file, checked against the model that it is to be judged on.

  Attributes:
    header: what the file says of itself.
    record: all of its rows.
    count: how many of the rows are to be judged. The others are states that a
      rollout visited.
    rollout: the rollout from the first state; it may be empty.
  """

  def __init__(self, path: str, mjm: mujoco.MjModel) -> None:
    self._path, self._mjm = path, mjm
    self.header, groups = FORMAT.load(path)
    if unknown := groups.keys() - {'state', 'output', 'rollout'}:
      raise self._error(
        f'{min(unknown)} is none of state/, output/ and rollout/'
      )
    start = states_lib.initial(mjm)
    rows = len(groups['state'].get('qpos', ()))
    if not rows:
      raise self._error('it has no state/qpos')
    widths = {name: part.shape[1] for name, part in start.parts.items()}
    parts = self._checked('state', groups['state'], rows, widths)
    states = start.repeat(rows).replace(parts)
    if not states.finite().all():
      raise self._error('a state is not finite')
    declared = self.header.get('outputs', [])
    if not isinstance(declared, list):
      raise self._error("the header's `outputs` must be a list of names")
    if missing := [n for n in map(str, declared) if n not in groups['output']]:
      raise self._error(
        f'its header declares output/{missing[0]}, which it lacks'
      )
    self.record = self._record(states, groups['output'], widths)

    steps = len(groups['rollout'].get('qpos', ()))
    widths |= {'sensordata': mjm.nsensordata, 'tree_asleep': mjm.ntree}
    after = self._checked(
      'rollout', groups['rollout'], steps, widths | {'overflow': 1}
    )
    overflow = self._whole_numbers(after.pop('overflow', np.zeros(steps)))
    self.rollout = Trajectory(after, overflow)
    self.count = self.header.get('states', rows)
    if type(self.count) is not int or not max(steps, 1) <= self.count <= rows:
      raise self._error(
        "the header's `states`, or the rollout, does not fit state/"
      )
    if steps and 'qvel' not in after:
      raise self._error('it has no rollout/qvel')

  def _error(self, problem: str) -> errors.InputError:
    return errors.InputError(f'cannot use the trace {self._path}: {problem}')

  def _checked(
    self,
    group: str,
    members: Mapping[str, np.ndarray],
    rows: int,
    widths: Mapping[str, int],
  ) -> batch.Batch:
    result = {}
    for name, values in members.items():
      if len(values) != rows:
        raise self._error(f'{group}/{name} has {len(values)} rows, not {rows}')
      if name in _TABLES and group == 'output':
        if values.ndim != 3 or values.shape[2] != _TABLES[name]:
          raise self._error(f'output/{name} needs {_TABLES[name]} columns')
        result[name] = values.astype(float)
      elif rows and (values.size or widths.get(name)):
        if values[0].size != widths.get(name):
          raise self._error(
            f'{group}/{name} has {values[0].size} numbers a row, and this '
            f'model has {widths.get(name, "no such field")}'
          )
        result[name] = values.reshape(rows, -1).astype(float)
    return result

  def _whole_numbers(self, values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
      raise self._error(f'{", ".join(_NUMBERS)} must be whole numbers')
    return values.ravel().astype(int)

  def _record(
    self,
    states: States,
    members: Mapping[str, np.ndarray],
    state_widths: Mapping[str, int],
  ) -> Record:
    widths = _output_widths(self._mjm) | dict.fromkeys(_NUMBERS, 1)
    widths |= {f'step.{n}': state_widths.get(n, 0) for n in batch.STEPPED}
    arrays = self._checked('output', members, len(states), widths)
    numbers = {
      part: self._whole_numbers(arrays.pop(name))
      for name, part in _NUMBERS.items()
      if name in arrays
    }
    if 'disclaimed' in numbers:
      numbers['disclaimed'] = numbers['disclaimed'] != 0
    contacts, rows, products = (arrays.pop(name, None) for name in _TABLES)
    if contacts is not None:
      contacts = self._with_colliders(contacts)
    if rows is None:
      return Record(states, arrays, contacts, **numbers)
    self._require_known_rows(rows[..., 0][~np.isnan(rows[..., 0])])
    rows = batch.sort_rows(rows)
    if products is not None:
      products = batch.sort_rows(products)
      if np.array_equal(products[..., 0], rows[..., 0], equal_nan=True):
        rows = np.dstack([rows, products[..., 1]])
    return Record(states, arrays, contacts, rows, **numbers)

  def _with_colliders(self, contacts: np.ndarray) -> np.ndarray | None:
    """Replaces MuJoCo's geom id of -1 by the flex's id.

    It returns None if the model has several flexes that -1 could stand for.
    """
    mjm, listed = self._mjm, ~np.isnan(contacts).all(axis=2)
    ids = contacts[listed, :2]
    unnamed = (ids == -1) & bool(mjm.nflex)
    known = unnamed | np.isin(ids, np.arange(elements.colliders(mjm)))
    if not known.all():
      raise self._error(
        f'output/contact names geom {ids[~known][0]:g}, which this model '
        'lacks; a row that holds no contact must be all NaN'
      )
    if unnamed.any() and mjm.nflex > 1:
      return None
    contacts[listed, :2] = np.where(unnamed, mjm.ngeom, ids)
    return contacts

  def _require_known_rows(self, row_keys: np.ndarray) -> None:
    if not ((row_keys >= 0) & (row_keys < _ROW_TYPES << 44)).all():
      raise self._error('output/efc has a key that names no type of constraint')
    mjm = self._mjm
    kind, ids, _ = batch.split_keys(row_keys)
    # in the order of mjtConstraint, up to the contacts
    counts = mjm.neq, mjm.nv, mjm.ntendon, mjm.njnt, mjm.ntendon
    for each, count in enumerate(counts):
      if len(unknown := ids[(kind == each) & (ids >= count)]):
        raise self._error(
          f'output/efc has a key of type {each} and id {unknown[0]}, which '
          'this model lacks'
        )


def _output_widths(mjm: mujoco.MjModel) -> dict[str, int]:
  mjd = mujoco.MjData(mjm)
  names = {f.array for f in fields.FIELDS if f.kind != 'row'}
  widths = {n: getattr(mjd, n).size for n in names if hasattr(mjd, n)}
  return widths | {
    'ten_J': mjm.ntendon * mjm.nv,
    'actuator_moment': mjd.actuator_length.size * mjm.nv,
    'geom_xquat': 4 * mjm.ngeom,
    'site_xquat': 4 * mjm.nsite,
  }
