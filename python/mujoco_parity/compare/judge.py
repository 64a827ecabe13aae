"""Judges a backend's results for a few states, on one thread."""

from collections.abc import Callable, Mapping
import dataclasses

import mujoco
import numpy as np

from mujoco_parity.compare import alignment
from mujoco_parity.compare import blame
from mujoco_parity.compare import contacts
from mujoco_parity.compare import coverage
from mujoco_parity.compare import dense
from mujoco_parity.compare import fields
from mujoco_parity.compare import rows
from mujoco_parity.compare import scores
from mujoco_parity.compare import solves
from mujoco_parity.engines import batch
from mujoco_parity.engines import evaluator
from mujoco_parity.engines import layouts
from mujoco_parity.engines import pipeline
from mujoco_parity.inputs import states as states_lib
from mujoco_parity.noise import bounds
from mujoco_parity.noise import shadows
from mujoco_parity.noise import table

# every state gets the first sample; only one that still fails gets the rest
_FIRST_SAMPLES = 1

_BEFORE_CONTACTS = ('kinematics', 'mass')
_TIMED = ('step.time', 'step.history', 'sensordata')  # see exact_state
_UNCONDITIONED = 256  # epsilons of a tree's largest acceleration
_DIVERGED = 1e10  # mjMAXVAL


@dataclasses.dataclass(frozen=True)
class Judgement:
  """Scores by field, and what else was seen; arrays have a row a state."""

  scores: dict[str, scores.Score]
  notes: batch.Batch
  seen: coverage.Seen


def complete(mjm: mujoco.MjModel, results: batch.Batch) -> batch.Batch:
  """Returns a backend's results in float64, with every form of each pose."""
  given = {
    name: values.astype(float) if values.dtype.kind == 'f' else values
    for name, values in results.items()
  }
  for prefix in ('', 'geom_', 'site_'):
    quat, mat = f'{prefix}xquat', f'{prefix}xmat'
    if quat in given and mat not in given:
      given[mat] = layouts.matrices(given[quat])
    elif mat in given and quat not in given:
      given[quat] = layouts.quaternions(given[mat])
  if (
    'actuator_force' in given
    and len(mjm.actuator_forcerange) == given['actuator_force'].shape[1]
  ):
    # a force at its limit in float32 must be at its limit in float64 too
    force = given['actuator_force']
    for limit in mjm.actuator_forcerange.T:
      np.copyto(force, limit, where=force == np.float32(limit))
  if solves.has_solves(given):
    given['qacc_smooth.residual'] = solves.smooth_residual(mjm, given)
    given['qfrc_constraint.given_qacc'] = given['qfrc_constraint']
  return given


class Judge:
  """Holds the reference and its shadows for one model. Threads may share it."""

  def __init__(
    self, mjm: mujoco.MjModel, shadow: shadows.Shadows, measured: bool
  ) -> None:
    self.mjm = mjm
    self.reference = evaluator.installed(mjm)
    self.shadows = shadow
    self._measured = measured
    self._staged = pipeline.can_stage(mjm)

  def __call__(
    self, states: states_lib.States, results: batch.Batch
  ) -> Judgement:
    with np.errstate(all='ignore'):
      return self._judge(states, complete(self.mjm, results))

  def _judge(self, states: states_lib.States, given: batch.Batch) -> Judgement:
    mjm, count = self.mjm, len(states)
    state = alignment.exact_state(mjm, states)
    step = 'step.qpos' in given
    reference = pipeline.staged(self.reference, mjm, state, given, step)
    # the discrete integrator, for one, solves with another matrix than M
    if 'qacc_smooth.residual' in given and self._staged:
      reference['qacc_smooth.residual'] = np.zeros((count, mjm.nv))

    terms = bounds.Terms(mjm, state, reference, given)
    listed = self._dense(terms, reference, given)
    for name in listed.keys() & _TIMED if 'history' in state else ():
      moved = [
        np.abs(state[k] - states[k]).max(axis=1) for k in ('time', 'history')
      ]
      listed[name].loosen(np.maximum(*moved)[:, None])
    others: dict[str, scores.Comparison] = {}
    if 'contact' in given:
      pairs = contacts.Contacts(
        mjm, reference, given['contact'], self._measured
      )
      others['contact'] = pairs
    if 'efc' in given and 'efc' in reference:
      others['efc'] = matched = rows.Rows(
        mjm, reference, given, terms, self._measured
      )
    comparisons: list[scores.Comparison] = [*listed.values(), *others.values()]
    jitter = shadows.Jitter(mjm, state, given)

    def sample(index: int, some: np.ndarray) -> batch.Batch:
      moved = jitter.sample(index, some)
      return pipeline.staged(self.shadows.emulator(index), mjm, *moved, step)

    everyone = np.arange(count)
    for index in range(_FIRST_SAMPLES):
      results = sample(index, everyone)
      for comparison in comparisons:
        comparison.widen(results, everyone)
    native = self._native(listed, state, given, step)
    self._allow_for_stopping(listed, reference, given)
    _sample_failing(comparisons, sample)

    notes = {'native': native, 'ambiguous': np.zeros(count, bool)}
    if 'contact' in others:
      notes['ambiguous'] = np.isin(everyone, pairs.state[pairs.ambiguous()])
    notes['uneven'] = (
      matched.uneven if 'efc' in others else np.zeros(count, bool)
    )
    notes['overflow'] = given.get('overflow', np.zeros(count, int))
    notes['foreign'] = given.get('foreign', np.zeros(count, bool))
    notes['unstable'] = _unstable(reference)
    if solves.has_solves(given):
      notes |= solves.measures(mjm, reference, given)
    found = {k: v for each in comparisons for k, v in each.judged().items()}
    unconditioned = self._unconditioned(given)
    found, notes['undecided'] = blame.root_causes(found, notes, unconditioned)
    return Judgement(found, notes, coverage.seen(mjm, states, reference))

  def _dense(
    self,
    terms: bounds.Terms,
    reference: batch.Batch,
    given: batch.Batch,
  ) -> dict[str, dense.Dense]:
    result = {}
    for field in fields.FIELDS:
      ours, theirs = dense.read(field, reference), dense.read(field, given)
      if ours is not None and theirs is not None and ours.shape == theirs.shape:
        # without conditioning, errors pile up from stage to stage
        fine = self._measured and (
          self._staged or field.stage in _BEFORE_CONTACTS
        )
        fine &= field.stage != 'integrator' or solves.has_solves(given)
        result[field.name] = dense.Dense(
          self.mjm, field, ours, theirs, terms, fine
        )
    return result

  def _native(
    self,
    listed: Mapping[str, dense.Dense],
    state: Mapping[str, np.ndarray],
    given: batch.Batch,
    step: bool,
  ) -> np.ndarray:
    """Returns the states whose solver stage the native build shadows."""
    shadowed = {}
    if self.shadows.native:
      single, double = (
        pipeline.staged(engine, self.mjm, state, given, step, collide=False)
        for engine in self.shadows.native
      )
      shadowed = {k: each.witness(single, double) for k, each in listed.items()}
    return shadowed.get('qacc', np.zeros(len(state['time']), bool))

  def _conditions_step(self, given: batch.Batch) -> bool:
    return (
      self._staged
      and solves.has_solves(given)
      and bool(pipeline.integrator(self.mjm))
    )

  def _allow_for_stopping(
    self,
    listed: Mapping[str, dense.Dense],
    reference: batch.Batch,
    given: batch.Batch,
  ) -> None:
    """Allows for a solver that ends near the optimum and not on it."""
    mjm, timestep = self.mjm, self.mjm.opt.timestep
    if 'theirs.gradient' in reference and solves.has_solves(given):
      near = solves.distance(mjm, reference, given) <= 1
      for name in ('qacc', 'qfrc_constraint'):
        listed[name].loosen(
          listed[name].table() * near[:, None] * self._measured
        )
    if implied := listed.get('qfrc_constraint.given_qacc'):
      # a solver updates its residuals in place, and they drift from its qacc;
      # the components of one joint's force are differences of the same rows
      implied.loosen(bounds.pooled_by(implied.table(), mjm.dof_jntid) / 100)
    if 'step.qvel' not in listed:
      return

    # the most that a solver's stopping may move the next velocity
    constrained = np.maximum(reference['nefc'], reference['step.nefc']) > 0
    slack = timestep * table.SOLVER.around(reference['qacc']) * constrained
    if self._conditions_step(given):
      # MJWarp integrates M qacc and MuJoCo the sum of the forces; the two
      # differ by what the solver left unbalanced
      imbalance = solves.imbalance(mjm, given)
      moved = pipeline.response(self.reference, given['M'], imbalance)
      moved = bounds.pooled_by(np.abs(moved), mjm.dof_treeid)
      # that is harmless only if MuJoCo's own solve left nothing
      converged = reference['solver_niter'] < mjm.opt.iterations
      slack = np.fmin(2 * timestep * moved, np.where(converged, np.inf, slack))
      slack[~np.isfinite(slack)] = 0
    else:
      # the forward passes inside such a step are out of the shadows' reach
      largest = bounds.pooled_by(np.abs(reference['qacc']), mjm.dof_treeid)
      slack += timestep * _UNCONDITIONED * table.EPSILON * largest
    listed['step.qvel'].loosen(slack)
    listed['step.qpos'].loosen(timestep * slack.max(axis=1, keepdims=True))

  def _unconditioned(self, given: batch.Batch) -> set[str]:
    if not self._staged:
      return set(fields.STAGES) - {*_BEFORE_CONTACTS, 'collision'}
    return set() if self._conditions_step(given) else {'integrator'}


def _sample_failing(
  comparisons: list[scores.Comparison],
  sample: Callable[[int, np.ndarray], batch.Batch],
) -> None:
  """Widens each comparison in the states where it fails, while any does."""
  for index in range(_FIRST_SAMPLES, shadows.MOST_SAMPLES):
    masks = [comparison.failing() for comparison in comparisons]
    failing = [
      (c, m) for c, m in zip(comparisons, masks, strict=True) if m.any()
    ]
    if not failing:
      return
    comparisons = [comparison for comparison, _ in failing]
    some = np.flatnonzero(np.any(masks, axis=0))
    results = sample(index, some)
    for comparison, mask in failing:
      read = {k: results[k] for k in comparison.reads if k in results}
      own = mask[some]
      comparison.widen(read if own.all() else batch.take(read, own), some[own])


def _unstable(reference: batch.Batch) -> np.ndarray:
  warned = np.nan_to_num(reference['warning']).any(axis=1)
  sound = (np.abs(reference['qacc']) < _DIVERGED).all(axis=1)
  return reference['failed'] | warned | ~sound
