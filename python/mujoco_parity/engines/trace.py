"""Outputs that were recorded elsewhere. docs/formats.md has the format."""

from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.engines import backend
from mujoco_parity.engines import batch
from mujoco_parity.engines import evaluator
from mujoco_parity.engines import layouts
from mujoco_parity.engines import pipeline
from mujoco_parity.inputs import archives
from mujoco_parity.inputs import states as states_lib
from mujoco_parity.inputs.states import States

PREFIX = 'trace:'
FORMAT = archives.Format('mujoco-parity trace', 1)

_QUATERNIONS = {'geom_xquat': 'geom_xmat', 'site_xquat': 'site_xmat'}
_ONE_A_STATE = ('overflow', 'foreign')


def _keys(states: States) -> list[bytes]:
  rows = np.hstack([states[name] for name in sorted(states.parts)])
  return [row.tobytes() for row in rows]


class Tape:
  """Collects what a backend returned, for the states that it was given."""

  def __init__(self) -> None:
    self._states: list[States] = []
    self._results: list[batch.Batch] = []
    self.rollout: batch.Batch = {}

  def add(self, states: States, results: batch.Batch) -> None:
    self._states.append(states)
    self._results.append(results)

  def missing(self, states: States) -> States:
    """Returns those of some states that are finite and not yet on the tape."""
    known = set(_keys(States.join(self._states)))
    new = np.array([key not in known for key in _keys(states)])
    return states.take(new & states.finite())

  def save(self, path: files.PathLike, header: Mapping[str, Any]) -> None:
    groups = {
      'state': States.join(self._states).parts,
      'output': batch.join(self._results),
      'rollout': self.rollout,
    }
    FORMAT.save(path, header, groups)


class Trace:
  """A trace file, checked against the model that it is to be judged on."""

  def __init__(self, path: str, mjm: mujoco.MjModel) -> None:
    self.path = path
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
    self.states = start.repeat(rows).replace(parts)
    if not self.states.finite().all():
      raise self._error('a state is not finite')
    self.outputs = self._checked(
      'output', groups['output'], rows, _output_widths(mjm)
    )
    self._check_tables(mjm)
    self.steps = len(groups['rollout'].get('qpos', ()))
    self.rollout = self._checked(
      'rollout', groups['rollout'], self.steps, widths
    )
    self.count = self.header.get('states', rows)
    if (
      type(self.count) is not int
      or not max(self.steps, 1) <= self.count <= rows
    ):
      raise self._error(
        "the header's `states`, or the rollout, does not fit state/"
      )
    if self.steps and 'qvel' not in self.rollout:
      raise self._error('it has no rollout/qvel')

  def _error(self, problem: str) -> errors.InputError:
    return errors.InputError(f'cannot use the trace {self.path}: {problem}')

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
      if name in _ONE_A_STATE and values.ndim == 1:
        result[name] = values.astype(bool if name == 'foreign' else int)
      elif name in ('contact', 'efc') and group == 'output':
        if values.ndim != 3 or values.shape[2] != batch.TABLES[name]:
          raise self._error(f'output/{name} needs {batch.TABLES[name]} columns')
        result[name] = values.astype(float)
      elif values.size:
        if values[0].size != widths.get(name):
          raise self._error(
            f'{group}/{name} has {values[0].size} numbers a row, and this '
            f'model has {widths.get(name, "no such field")}'
          )
        result[name] = values.reshape(rows, -1).astype(float)
    return result

  def _check_tables(self, mjm: mujoco.MjModel) -> None:
    outputs = self.outputs
    if (
      'contact' in outputs and (outputs['contact'][:, :, :2] >= mjm.ngeom).any()
    ):
      raise self._error('output/contact names a geom that this model lacks')
    if 'efc' in outputs:
      if 'contact' not in outputs:
        raise self._error('output/efc needs output/contact')
      outputs['efc'] = batch.sort_rows(outputs['efc'])
    if ('step.qpos' in outputs) != ('step.qvel' in outputs):
      raise self._error('output/step.qpos and output/step.qvel go together')


def _output_widths(mjm: mujoco.MjModel) -> dict[str, int]:
  ours = pipeline.whole(evaluator.installed(mjm), states_lib.initial(mjm), True)
  for quat, mat in _QUATERNIONS.items():
    if mat in ours:
      ours[quat] = layouts.quaternions(ours[mat])
  return {name: values[0].size for name, values in ours.items()}


class Backend(backend.Backend):
  """Answers with a trace's outputs, for the states that it holds."""

  LIVE = False

  def __init__(
    self, mjm: mujoco.MjModel, options: backend.Options, trace: Trace
  ) -> None:
    super().__init__(mjm, options)
    self._trace = trace
    self.device = str(trace.header.get('device', 'recorded'))
    self._next = 0
    self._keys = _keys(trace.states)
    self._rows = {
      key: row for row, key in reversed(list(enumerate(self._keys)))
    }

  def evaluate(self, states: States, step: bool) -> batch.Batch:
    keys = _keys(states)
    # in the recorded order, since equal states may have had unequal results
    if keys == self._keys[self._next : self._next + len(keys)]:
      rows = np.arange(self._next, self._next + len(keys))
      self._next += len(keys)
    elif all(key in self._rows for key in keys):
      rows = np.array([self._rows[key] for key in keys])
    else:
      raise backend.NotRecordedError(
        'the trace does not hold the states asked for'
      )
    outputs = batch.take(self._trace.outputs, rows)
    return {
      k: v for k, v in outputs.items() if step or not k.startswith('step.')
    }

  def rollout(self, states: States) -> batch.Batch:
    return batch.take(self._trace.rollout, slice(len(states)))

  def start(self, states: States) -> backend.Run:
    raise errors.InputError('a trace cannot be run; only `check` takes one')
