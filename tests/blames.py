"""Plants a fault in either engine, and reads whom the arbiter blames."""

import contextlib
import copy
from unittest import mock

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import parameters
from mujoco_parity.core import results
from mujoco_parity.engines import registry
from mujoco_parity.engines.reference import evaluator
from tests import cpu
from tests import faults
from tests import fixture

# further faults in a model, for the stages that faults.py has only in outputs
_OPTIONS = {'early_stop': 'solver', 'cutoff': 'sensors'}
# in a backend's contacts and rows
_TABLES = {
  'depth': 'collision',
  'normal': 'collision',
  'lost_contact': 'collision',
  'row': 'constraints',
}
STAGES = faults.STAGES | _OPTIONS | _TABLES
KINDS = {
  results.BACKEND: tuple(STAGES),
  # MuJoCo's outputs go straight to the compiled judge, so its model is changed
  results.REFERENCE: tuple(
    k for k in STAGES if k in {*faults.IN_MODEL, *_OPTIONS}
  ),
}


def _variant(mjm, kind, rng, seen):
  if kind == 'early_stop':
    variant = copy.copy(mjm)
    variant.opt.iterations = 1
    return variant
  if kind != 'cutoff':
    return faults.plant(mjm, kind, rng, seen)
  sizes = np.abs(seen.arrays.get('sensordata', np.zeros((1, 0))))
  real = mjm.sensor_datatype == int(mujoco.mjtDataType.mjDATATYPE_REAL)
  typical = np.mean(sizes, axis=0)[mjm.sensor_adr]
  if not len(choices := np.flatnonzero(real & (typical > 1e-3))):
    return None
  sensor, variant = rng.choice(choices), copy.copy(mjm)
  variant.sensor_cutoff[sensor] = typical[sensor]
  return variant


@contextlib.contextmanager
def in_reference(mjm, variant):
  """Makes every MuJoCo of a check but the backend run the variant's changes."""
  installed, start = evaluator.installed, cpu.Backend.__init__
  usual = parameters.of(mjm)
  changed = {
    name: (np.asarray(value) != usual[name], value)
    for name, value in parameters.of(variant).items()
    if np.shape(value) == np.shape(usual[name]) and np.any(value != usual[name])
  }

  def faulty(model):
    model = copy.copy(model)
    for name, (at, value) in changed.items():
      parameters.put(
        model, name, np.where(at, value, parameters.get(model, name))
      )
    return installed(model)

  def start_sound(self, *arguments):
    with mock.patch.object(evaluator, 'installed', installed):
      start(self, *arguments)

  with (
    mock.patch.object(evaluator, 'installed', faulty),
    mock.patch.object(cpu.Backend, '__init__', start_sound),
  ):
    yield


def _in_tables(engine, kind, rng, seen):
  """Patches a backend's class, so that the contacts of one pair are wrong."""
  touching = seen.contacts[seen.contacts[..., batch.DIST] < 0]
  if not len(touching):
    return None
  geoms, evaluate = rng.choice(touching)[:2], engine.evaluate

  def patched(self, states, step):
    record = evaluate(self, states, step)
    contacts = record.contacts.astype(float)
    own = np.isin(contacts[..., :2], geoms).all(axis=2)
    if kind == 'row':
      rows = record.rows.copy()
      rows[:, -1:, batch.ROW.index('D')] *= 1.001
      return record.replace(rows=rows)
    if kind == 'normal':
      frames = contacts[own, 8:17].reshape(-1, 3, 3)
      turn = np.array([[1, 0.002, 0], [-0.002, 1, 0], [0, 0, 1]])
      contacts[own, 8:17] = (turn @ frames).reshape(-1, 9)
    else:
      contacts[own, batch.DIST] += -faults.SHIFT if kind == 'depth' else 1
    return record.replace(contacts=contacts, rows=None)

  return mock.patch.multiple(
    engine,
    evaluate=patched,
    evaluate_some=cpu.Backend.evaluate_some,
    output_names=lambda _: (),
  )


def check(mjm, side, kind, rng, seen, backend=cpu.NAME, **options):
  """Returns the result with a fault, or None if it has no place."""
  options = {'shadow': 'emulated', 'levels': (1, 2), **options}
  with contextlib.ExitStack() as stack:
    if backend == cpu.NAME:
      stack.enter_context(cpu.registered())
    stack.enter_context(fixture.without_causes())
    if side == results.BACKEND and kind in faults.STAGES:
      return faults.check(mjm, kind, rng, seen, backend, **options)
    if kind in _TABLES:
      planted = _in_tables(registry.find(backend), kind, rng, seen)
    elif (variant := _variant(mjm, kind, rng, seen)) is None:
      planted = None
    elif side == results.REFERENCE:
      planted = in_reference(mjm, variant)
    else:
      planted, options['backend_model'] = contextlib.nullcontext(), variant
    if planted is None:
      return None
    stack.enter_context(planted)
    return fixture.check(mjm, backend=backend, **options)


def outcome(result, side, usual=()):
  """Returns `right`, `wrong`, `undecided` or `not found`.

  One finding that blames the other side, or clears both, makes it `wrong`. It
  is `right` if the finding of the earliest stage blames the faulty side.

  Args:
    result: that of a check with one planted fault.
    side: the engine that has it.
    usual: the signatures of what is found without the fault.
  """
  said = [f.wrong for f in result.findings if f.signature not in usual]
  if not said:
    return 'not found'
  if set(said) - {side, None}:
    return 'wrong'
  return 'right' if said[0] == side else 'undecided'
