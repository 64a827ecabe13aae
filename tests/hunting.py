"""Runs hunts on the installed MuJoCo, with a fault planted in each worker."""

import copy
import ctypes
import functools
import os
import signal
import threading
import time
from unittest import mock

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.commands import worker
from mujoco_parity.engines.native import engine
from mujoco_parity.engines.native import installed
from mujoco_parity.engines.reference import evaluator

BACKEND = 'native32'  # whose class the workers replace

_SERVE = worker.serve


class Sound(installed.Backend):
  """MuJoCo itself, which compiles nothing and has no difference of its own."""

  def __init__(self, mjm, options):
    # the states' clocks are in float32, and a tick must tie with them
    held = copy.copy(mjm)
    held.sensor_interval = np.float32(mjm.sensor_interval)
    super().__init__(held, options)

  def same_source_in_float64(self, mjm):
    return None


class _Scaled(Sound):
  """Runs a model in which some fields are multiplied by FACTORS."""

  FACTORS = {}

  def __init__(self, mjm, options):
    super().__init__(mjm, options)
    other = copy.copy(mjm)
    for name, factor in self.FACTORS.items():
      getattr(other, name)[:] *= factor
    self._engine = evaluator.installed(other)


class WrongSprings(_Scaled):
  """Has springs that are 1% too stiff."""

  FACTORS = {'jnt_stiffness': 1.01}


class WrongSpringsAndDampers(_Scaled):
  """Has two faults of one field."""

  FACTORS = {'jnt_stiffness': 1.01, 'dof_damping': 1.01}


class WrongCutoffs(_Scaled):
  """Has one fault, which shows in every type of sensor."""

  FACTORS = {'sensor_cutoff': 1.1}


class LargeEllipsoids(Sound):
  """Has one fault, which shows in many pairs and in the sensors of distance."""

  SHAPES = (mujoco.mjtGeom.mjGEOM_ELLIPSOID,)

  def __init__(self, mjm, options):
    super().__init__(mjm, options)
    other = copy.copy(mjm)
    other.geom_size[np.isin(mjm.geom_type, self.SHAPES)] *= 1.02
    self._engine = evaluator.installed(other)


class LargeEllipsoidsAndCapsules(LargeEllipsoids):
  SHAPES = (*LargeEllipsoids.SHAPES, mujoco.mjtGeom.mjGEOM_CAPSULE)


class LargeEllipsoidsAndLongDistances(LargeEllipsoids):
  """Also has distance sensors that read a millimetre too much on any shape."""

  def evaluate(self, states, step):
    record, mjm = super().evaluate(states, step), self.mjm
    own = mjm.sensor_type == mujoco.mjtSensor.mjSENS_GEOMDIST
    if own.any():
      record.arrays['sensordata'][:, mjm.sensor_adr[own]] += 1e-3
    return record


class Forgetful(Sound):
  """From its third step on, misreads the sensors of a model with armature."""

  def rollouts(self, plan):
    found = super().rollouts(plan)
    if self.mjm.dof_armature.any() and self.mjm.nsensor:
      found.after['sensordata'][2:] += 0.5
    return found


class Refusing(Sound):
  def __init__(self, mjm, options):
    if mjm.nsensor:
      raise errors.InconclusiveError('it refuses the model: no sensors')
    super().__init__(mjm, options)


class RefusingInItsStep(Sound):
  TRACES = True

  def trace(self, states):
    if self.mjm.opt.integrator:
      raise errors.InconclusiveError('it refuses the model: only Euler')


class Crashing(Sound):
  """Reads a null pointer in any model with a limited joint."""

  def evaluate(self, states, step):
    if self.mjm.jnt_limited.any():
      self.fail()
    return super().evaluate(states, step)

  def fail(self):
    ctypes.string_at(0)


class CrashingWithWrongSprings(Crashing, WrongSprings):
  pass


class Raising(Crashing):
  def fail(self):
    raise errors.InconclusiveError(
      'it raised KeyError in engine.limits.rows, line 3: 7'
    )


class Hanging(Crashing):
  def fail(self):
    threading.Event().wait()


class Buggy(Crashing):
  def fail(self):
    raise ZeroDivisionError


class Interrupting(Sound):
  """Presses Ctrl-C during the second model that it sees."""

  seen = set()

  def evaluate(self, states, step):
    self.seen.add(self.mjm.names)
    if len(self.seen) == 2:
      os.kill(os.getppid(), signal.SIGINT)
      threading.Event().wait()
    return super().evaluate(states, step)


def work(tasks, seconds):
  """Stands for a model's experiments, which each take some seconds."""
  for _ in range(tasks):
    with progress.task('an experiment'):
      time.sleep(seconds)
  return tasks


def _serve(backend, *arguments):
  engine.Backend = backend
  _SERVE(*arguments)


def planted(backend):
  """Returns a context in which new workers have this class as BACKEND."""
  return mock.patch.object(worker, 'serve', functools.partial(_serve, backend))
