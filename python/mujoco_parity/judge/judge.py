"""Compares a Record with MuJoCo, on one thread, and writes a Ledger."""

from collections.abc import Callable, Mapping, Sequence
import copy
import dataclasses
from typing import Any

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import batch
from mujoco_parity.core import fields
from mujoco_parity.core import ledger
from mujoco_parity.core.record import Record
from mujoco_parity.core.states import States
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.engines.reference import staged
from mujoco_parity.judge import alignment
from mujoco_parity.judge import allowing
from mujoco_parity.judge import comparand
from mujoco_parity.judge import contacts
from mujoco_parity.judge import dense
from mujoco_parity.judge import imbalance
from mujoco_parity.judge import placed
from mujoco_parity.judge import poses
from mujoco_parity.judge import rows
from mujoco_parity.judge import unmatched
from mujoco_parity.judge.tolerance import shadows as shadows_lib
from mujoco_parity.judge.tolerance import solver
from mujoco_parity.judge.tolerance import terms as terms_lib
from mujoco_parity.tasks import coverage

_CLOCK = 'step.time'  # which depends on no other field


def _from(stage: str) -> frozenset[str]:
  return frozenset(fields.STAGES[fields.STAGES.index(stage) :])


_AFTER_FORCES = _from('smooth')
_AFTER_CONTACTS = _from('collision')
_AFTER_ROWS = _from('solver')
# The fields that depend on where the contacts are. Actuator and passive forces
# are among them because of adhesion.
_FROM_CONTACTS = (
  'actuator_velocity qfrc_actuator qfrc_passive qfrc_smooth qacc_smooth qacc '
  'qfrc_constraint sensordata cacc cfrc_ext cfrc_int step.qvel step.qpos '
  'step.history'
).split()


@dataclasses.dataclass(frozen=True, eq=False)
class Judge:
  """Turns records of one model into ledgers. Threads may share it.

  Attributes:
    mjm: the reference's model.
    reference: the installed MuJoCo on it.
    shadows: the engines that show how far float32 moves MuJoCo's results.
    depth: up to which stage MuJoCo can be given a backend's results.
    measured: false to add the table's tolerances to every field.
  """

  mjm: mujoco.MjModel
  reference: evaluator.Engine
  shadows: shadows_lib.Shadows
  depth: staged.Depth
  measured: bool = True

  def __call__(self, record: Record) -> ledger.Ledger:
    """Returns the ledger before blame.settle, so every excess is FAILED."""
    with np.errstate(all='ignore'):
      found = _Measurement(self, alignment.complete(self.mjm, record)).finish()
    if record.rows is None or 'efc.count' in found.accounts:
      return found
    return found.with_accounts(
      {**found.accounts, **unmatched.of_rows(self.mjm, record)}
    )


def _whole_stages(judge: Judge, given: Record) -> frozenset[str]:
  """Returns the stages where MuJoCo cannot be given the backend's inputs."""
  if judge.depth == staged.Depth.POSES:
    return frozenset(fields.STAGES) - {'kinematics', 'mass', 'collision'}
  whole = set()
  # without qacc, nothing tells how near the optimum the solver stopped
  unseen = given.rows is None or 'qacc' not in given.arrays
  if judge.depth < staged.Depth.FULL or unseen:
    whole |= {'solver', 'sensors'}
  one_pass = pipeline.step_keeps_forward(judge.mjm)
  if not (one_pass and solver.has_balance(given.arrays)):
    whole.add('integrator')
  return frozenset(whole)


def _require_shape(
  field: fields.Field, ours: np.ndarray, theirs: np.ndarray
) -> None:
  if theirs.shape != ours.shape:
    raise errors.InconclusiveError(
      f'the backend gives {field.name} the shape {theirs.shape}, where MuJoCo '
      f'has {ours.shape}'
    )


class _Measurement:
  """One record beside the reference, while its tolerances are measured."""

  def __init__(self, judge: Judge, given: Record) -> None:
    self._judge, self._given = judge, given
    self._mjm = mjm = judge.mjm
    self._state = alignment.exact_state(mjm, given.states)
    self._whole = _whole_stages(judge, given)
    # the forces that give the step of M qacc; see imbalance.py
    self._balancing = None
    if solver.has_balance(given.arrays):
      self._balancing = solver.balancing_force(mjm, given.arrays)
    other_forces = None if 'integrator' in self._whole else self._balancing
    self._ours = self._run(
      judge.reference, self._state, given, other_forces=other_forces
    )
    self._imbalance = self._add_imbalance()
    ours = self._ours.record.arrays
    # MuJoCo's own residual is not used: the discrete integrator, for example,
    # solves with a matrix other than M
    if judge.depth > staged.Depth.POSES:
      ours['qacc_smooth.residual'] = np.zeros((len(given), mjm.nv))

    terms = terms_lib.Terms(mjm, self._state, ours, given)
    # sensors that do not need the solve keep their fine tolerance
    by_table = self._whole - ({'sensors'} if judge.depth else set())
    self._dense: dict[str, dense.Dense] = {}
    for field in fields.FIELDS:
      one, other = field.read(ours), field.read(given.arrays)
      if one is not None and other is not None and one.size:
        _require_shape(field, one, other)
        summed = getattr(terms, field.terms)(field.kind)
        alone = field.stage not in by_table or field.name == _CLOCK
        fine = judge.measured and alone
        self._dense[field.name] = dense.Dense(
          mjm, field, one, other, summed, fine
        )
    poses.carry(mjm, self._dense, ours, given.arrays)
    for name in self._dense.keys() & self._ours.other_step.keys():
      self._dense[name].prefer(
        np.arange(len(given)), self._ours.other_step[name]
      )

    self._contacts = self._rows = None
    if given.contacts is not None:
      self._contacts = contacts.Contacts(
        mjm, self._ours.record, given.contacts, judge.measured
      )
    if given.rows is not None and judge.depth == staged.Depth.FULL:
      self._rows = rows.Rows(mjm, self._ours, given, terms, judge.measured)

  def _run(
    self,
    engine: evaluator.Engine,
    state: Mapping[str, np.ndarray],
    given: Record,
    **options: Any,
  ) -> staged.Staged:
    step = any(name in self._given.arrays for name in pipeline.NEXT)
    depth = self._judge.depth
    return staged.run(engine, self._mjm, depth, state, given, step, **options)

  def _add_imbalance(self) -> imbalance.Imbalance | None:
    if not self._ours.other_step or (balancing := self._balancing) is None:
      return None

    def step_less(some: np.ndarray, forces: np.ndarray) -> batch.Batch:
      return self._run(
        self._judge.reference,
        batch.take(self._state, some),
        self._given.take(some),
        other_forces=balancing[some] - forces,
      ).other_step

    mass = self._given.arrays['M']
    return imbalance.add(self._mjm, self._ours, mass, step_less)

  def _offer_step_of_forces(self) -> None:
    """Tries failing steps against a step that integrates the backend's forces.

    MuJoCo's own step may have integrated qacc instead.
    """
    names = self._dense.keys() & self._ours.other_step.keys()
    failing = np.any([self._dense[name].failing() for name in names], axis=0)
    if not len(some := np.flatnonzero(failing)):
      return
    qacc = imbalance.qacc_of_forces(self._mjm, self._ours, self._given, some)
    given = self._given.take(some)
    given = given.replace(arrays={**given.arrays, 'qacc': qacc})
    state = batch.take(self._state, some)
    reached = self._run(self._judge.reference, state, given, collide=False)
    for name in names:
      self._dense[name].prefer(some, reached.record.arrays[name])

  def _offer_allowed_contacts(self) -> None:
    """Tries failing fields against MuJoCo run on the backend's contacts.

    This is for the stages that are judged whole, in the states whose contacts
    have passed.
    """
    given, mjm = self._given, self._mjm
    whole = {
      name: each
      for name, each in self._dense.items()
      if each.field.stage in self._whole and name in _FROM_CONTACTS
    }
    if not (whole and self._contacts and given.contacts is not None):
      return
    failing = np.any([each.failing() for each in whole.values()], axis=0)
    failing &= self._contacts.searched() & ~self._contacts.failing()
    if not len(some := np.flatnonzero(failing & ~self._ours.unstable)):
      return
    worlds = given.states.take(some).worlds
    states = States(batch.take(self._state, some), worlds)
    reached = placed.run(mjm, states, given.contacts[some], list(whole))
    for name, each in whole.items():
      each.prefer(some, reached.arrays[name])
      # RK4's further passes search again, and may stop as far off
      if mjm.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4:
        each.widen(reached, np.arange(len(some)), some)

  def _comparands(self) -> list[comparand.Comparand]:
    listed = (*self._dense.values(), self._contacts, self._rows)
    return [each for each in listed if each is not None]

  def finish(self) -> ledger.Ledger:
    jitter = shadows_lib.Jitter(self._mjm, self._state, self._given)

    def sample(index: int, some: np.ndarray) -> staged.Staged:
      engine = self._judge.shadows.emulator(index)
      return self._run(engine, *jitter.sample(index, some), round_others=True)

    # every state gets the first sample; only one that still fails gets the rest
    everyone = np.arange(len(self._given))
    first = sample(0, everyone)
    for each in self._comparands():
      self._widen(each, first, everyone, np.ones(len(everyone), bool))
    native = self._shadow_natively()
    mjm, compared, ours = self._mjm, self._dense, self._ours
    allowing.for_clock(compared, self._state, self._given)
    allowing.for_search(mjm, compared)
    allowing.for_solver(mjm, compared, ours, self._given, self._whole)
    allowing.for_step(mjm, compared, ours, self._whole)
    self._offer_step_of_forces()
    self._sample_failing(self._comparands(), sample)
    self._offer_allowed_contacts()
    crossed = self._cross_thresholds()

    given, nothing = self._given, np.zeros(len(everyone), bool)
    measures = dict(solver.measures(self._ours, given, self._balancing))
    unbalanced = {}
    if self._imbalance:
      measures['reference_imbalance'] = self._imbalance.largest
      unbalanced = self._imbalance.doubtful(self._dense)
    facts = ledger.Facts(
      native=native,
      ambiguous=self._contacts.ambiguous() if self._contacts else nothing,
      unstable=self._ours.unstable,
      overflow=_or(given.overflow, nothing.astype(int)),
      other_model=_or(given.other_model, nothing),
      measures=measures,
    )
    threshold = self._rows.at_threshold() if self._rows else nothing
    accounts = {
      name: self._qualified(
        fields.BY_NAME[name],
        account,
        facts,
        threshold | crossed.get(name, nothing),
        unbalanced.get(name),
      )
      for each in self._comparands()
      for name, account in each.accounts().items()
    }
    exercised = coverage.exercised(self._mjm, self._ours.record)
    return ledger.Ledger(
      self._mjm, given.states, accounts, facts, exercised, self._whole
    )

  def _widen(
    self,
    each: comparand.Comparand,
    sample: staged.Staged,
    states: np.ndarray,
    wanted: np.ndarray,
  ) -> None:
    """Widens a comparison by a shadow's sample, in the `wanted` states."""
    wanted = wanted & ~sample.unstable
    solves = isinstance(each, dense.Dense) and each.field.stage in _AFTER_ROWS
    if solves and self._rows:
      # a sample that has lost or gained a row has solved another problem
      wanted &= sample.row_count == self._ours.row_count[states]
    each.widen(sample.record, np.flatnonzero(wanted), states[wanted])

  def _sample_failing(
    self,
    comparands: Sequence[comparand.Comparand],
    sample: Callable[[int, np.ndarray], staged.Staged],
  ) -> None:
    """Widens each comparison by more samples, for as long as it fails."""
    for index in range(1, shadows_lib.MOST_SAMPLES):
      failing = [(c, mask) for c in comparands if (mask := c.failing()).any()]
      if not failing:
        return
      comparands = [each for each, _ in failing]
      some = np.flatnonzero(np.any([mask for _, mask in failing], axis=0))
      results = sample(index, some)
      for each, mask in failing:
        self._widen(each, results, some, mask[some])

  def _cross_thresholds(self) -> dict[str, np.ndarray]:
    """Finds failing steps that MuJoCo also takes if qpos moves within rounding.

    A step with further forward passes, such as RK4's, rounds the poses of each
    pass, and no shadow is given those poses. That rounding can decide whether a
    contact or a limit is active. A solver that ignores a constraint looks the
    same, so these states are left in doubt and do not pass.

    Returns:
      A mask of those states, for each field of the step.
    """
    moved = {
      name: copy.deepcopy(self._dense[name])
      for name in self._dense.keys() & {'step.qvel', 'step.qpos'}
      if not pipeline.step_keeps_forward(self._mjm)
    }
    for index in range(shadows_lib.MOST_SAMPLES if moved else 0):
      failing = np.any([each.failing() for each in moved.values()], axis=0)
      if not len(some := np.flatnonzero(failing)):
        break
      state = shadows_lib.within_rounding(batch.take(self._state, some), index)
      nothing = Record(self._given.states.take(some), {})
      reached = self._run(self._judge.reference, state, nothing).record.arrays
      for name, each in moved.items():
        each.prefer(some, reached[name])
    return {name: ~each.failing() for name, each in moved.items()}

  def _shadow_natively(self) -> np.ndarray:
    """Applies the native shadow; returns the states where it covers qacc."""
    shadowed = {}
    if builds := self._judge.shadows.native:
      single, double = (
        self._run(engine, self._state, self._given, collide=False).record
        for engine in builds
      )
      shadowed = {
        name: each.shadow_natively(single, double)
        for name, each in self._dense.items()
      }
    return shadowed.get('qacc', np.zeros(len(self._given), bool))

  def _qualified(
    self,
    field: fields.Field,
    account: ledger.Account,
    facts: ledger.Facts,
    threshold: np.ndarray,
    unbalanced: np.ndarray | None,
  ) -> ledger.Account:
    """Drops the states that cannot be judged, and marks those in doubt."""
    if field.stage in _AFTER_FORCES:
      account = account.without(facts.unstable)
    if field.stage in _AFTER_CONTACTS:
      account = account.without(facts.overflow > 0)
    if field.stage not in _AFTER_ROWS or field.name == _CLOCK:
      return account
    # nothing excuses a NaN
    account = account.without(facts.other_model & (account.error < np.inf))
    if field.stage in self._whole:
      threshold = threshold | facts.ambiguous
    excess = account.excess
    for states, doubt in (
      (unbalanced, ledger.Doubt.UNBALANCED),
      (threshold, ledger.Doubt.THRESHOLD),
      (self._given.disclaimed, ledger.Doubt.DISCLAIMED),
    ):
      if states is not None:
        excess['doubt'][
          states[excess['state']] & (excess['error'] < np.inf)
        ] = doubt
    return account


def _or(values: np.ndarray | None, default: np.ndarray) -> np.ndarray:
  return default if values is None else values
