"""A backend that compiles nothing, in which a test can plant any fault."""

import contextlib
import dataclasses
from unittest import mock

import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.engines import cpu
from mujoco_parity.engines import registry
from mujoco_parity.engines.native import installed
from mujoco_parity.judge.tolerance import shadows
from tests import fixture

NAME = 'cpu'


def _rounded(arrays):
  return {name: np.float32(each).astype(float) for name, each in arrays.items()}


class Backend(installed.Backend):
  """The installed MuJoCo, with its model and its outputs rounded to float32."""

  def __init__(self, mjm, options):
    self.options = options
    held = shadows.rounded(mjm)
    self.change_model(held)
    super().__init__(held, options)

  def change_model(self, mjm):
    """Changes the model that this backend runs, in place."""

  def change_record(self, record):
    """Changes a record in place, or returns another."""

  def change_rollout(self, after):
    """Changes the arrays of a rollout in place."""

  def output_names(self):
    return ()  # so that a test may leave any out

  def same_source_in_float64(self, mjm):
    return None

  def evaluate(self, states, step):
    record = super().evaluate(states, step)
    record = record.replace(arrays=_rounded(record.arrays))
    return self.change_record(record) or record

  def rollouts(self, plan):
    run = cpu.Engine(self.mjm, plan.starts, self._engine, rounds=True)
    found = run.follow(plan)
    found = dataclasses.replace(found, after=_rounded(found.after))
    for world in range(len(plan.starts)):
      after = found.world(world).after
      self.change_rollout(after)
      for name in list(found.after):
        if name in after:
          found.after[name][:, world] = after[name]
        else:
          del found.after[name]
    return found


def faulty(*, model=None, record=None, rollout=None):
  """Returns a Backend whose `change_` methods are these functions."""
  changes = {'model': model, 'record': record, 'rollout': rollout}
  methods = {f'change_{k}': staticmethod(f) for k, f in changes.items() if f}
  return type('Faulty', (Backend,), methods)


@contextlib.contextmanager
def registered(engine=Backend, **others):
  """Makes `engine` the backend NAME, and each other that of its keyword."""
  engines = {NAME: engine, **others}
  with (
    mock.patch.object(registry, 'require'),
    mock.patch.object(registry, 'find', engines.__getitem__),
  ):
    yield


def check(model, engine=Backend, **options):
  """Returns the one result of the public `check` on such a backend."""
  with registered(engine):
    return fixture.check(model, backend=NAME, **options)


def row_column(record, name):
  """Returns a view of one column of a record's constraint rows."""
  return record.rows[..., (*batch.ROW, 'J').index(name)]


def contact_columns(record, name):
  """Returns a view of some columns of a record's contacts."""
  return record.contacts[..., batch.CONTACT[name]]
