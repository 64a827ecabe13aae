"""Levels 1 and 2: streams states through a backend and the judge."""

from collections.abc import Hashable
import copy
import dataclasses
import functools

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.core import elements
from mujoco_parity.core import fields
from mujoco_parity.core import layouts
from mujoco_parity.core import results
from mujoco_parity.core import threads
from mujoco_parity.core.change import Change
from mujoco_parity.core.ledger import Ledger
from mujoco_parity.core.record import Record
from mujoco_parity.core.states import States
from mujoco_parity.engines import backend as backend_lib
from mujoco_parity.engines import interface
from mujoco_parity.engines import registry
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import staged
from mujoco_parity.io import trace
from mujoco_parity.io.accepted import Accepted
from mujoco_parity.judge import alignment
from mujoco_parity.judge import blame
from mujoco_parity.judge import findings
from mujoco_parity.judge.judge import Judge
from mujoco_parity.judge.plan import Plan
from mujoco_parity.judge.tolerance import collision
from mujoco_parity.judge.tolerance import shadows
from mujoco_parity.levels import neighbours
from mujoco_parity.levels import placing

# the memory for one call of the backend
_HOST_BYTES, _DEVICE_BYTES = 512 << 20, 2 << 30
_MOST_WORLDS = 8192
# of all worlds together, in a rollout that is filled with copies
_MOST_FILLED_STEPS = 1 << 18


@dataclasses.dataclass(frozen=True, eq=False)
class Setup:
  """Everything but the states that decides what a comparison finds."""

  mjm: mujoco.MjModel
  variant: mujoco.MjModel  # what the backend runs
  backend: str
  options: backend_lib.Options
  measured: bool = True
  shadow: str = 'auto'
  accepted: Accepted = Accepted()
  chunk: int | None = None  # states in a call of the backend; None fits memory
  batch: States | None = None  # a state for each world of the user's batch
  change: Change = Change()  # what `under` has changed in the user's run
  narrow: bool = False  # see Comparison.narrowed

  def under(self, change: Change) -> 'Setup':
    """Returns the same setup with a change made to its models and options."""
    mjm, variant = self.mjm, self.variant
    if change.changes_model('reference'):
      mjm = change.model(mjm, 'reference')
    if self.variant is self.mjm and not change.is_one_sided:
      variant = mjm
    elif change.changes_model('backend'):
      variant = change.model(variant, 'backend')
    elsewhere = change.backend or change.device
    options = dataclasses.replace(
      self.options,
      device=change.device or self.options.device,
      extra={**self.options.extra, **change.options},
      simulation=None if elsewhere else self.options.simulation,
    )
    return dataclasses.replace(
      self,
      mjm=mjm,
      variant=variant,
      backend=change.backend or self.backend,
      options=options,
      change=self.change + change,
    )


def _without_copies(
  found: interface.Rollouts, count: int
) -> interface.Rollouts:
  """Keeps the first worlds. Each gets any overflow of the copies that follow.

  The copies share a pool of contacts, so a full one may harm only the last.

  Args:
    found: the rollouts of some worlds, repeated.
    count: how many worlds are distinct.
  """
  overflow = [
    np.bitwise_or.reduce(found.overflow[:, world::count], axis=1)
    for world in range(count)
  ]
  return interface.Rollouts(
    {name: values[:, :count].copy() for name, values in found.after.items()},
    np.stack(overflow, axis=1),
    found.unstable[:, :count],
  )


class Comparison:
  """A backend and its judge, ready for any states."""

  def __init__(
    self, setup: Setup, engine: backend_lib.Backend | None = None
  ) -> None:
    self.setup = setup
    self.mjm = alignment.reference_model(setup.mjm, setup.variant)
    self._load(setup.variant, engine)
    self.reference = evaluator.installed(self.mjm)
    self.shadows = shadows.Shadows(self.mjm, setup.options.peak, setup.shadow)
    self._plans: dict[Hashable, Plan] = {}
    self.tape: trace.Tape | None = None  # records the backend, while it is set
    self._defaults = alignment.VariantDefaults(setup.mjm, setup.variant)

  def _load(
    self, mjm: mujoco.MjModel, engine: backend_lib.Backend | None = None
  ) -> None:
    if engine is None:
      with progress.task(f'loading {self.setup.backend}'):
        engine = registry.find(self.setup.backend)(mjm, self.setup.options)
    self.backend: backend_lib.Backend = engine
    self._in_float64 = engine.same_source_in_float64(self.mjm)

  def under(self, change: Change) -> 'Comparison':
    """Returns the same comparison with one change; nothing else differs.

    The empty change is the control. If the backend runs the user's own model
    object, the control loads it again, as every experiment on the model must.

    Args:
      change: what to do differently.

    Raises:
      InconclusiveError: if the backend cannot run the changed model, or is a
        recording, which cannot run again at all.
    """
    setup = self.setup.under(change)
    reloads = self.reloads(change)
    if (reloads or change.alone) and not self.backend.LIVE:
      raise errors.InconclusiveError('a recording cannot be run with a change')
    if change.changes_model('reference') or change.changes_model('backend'):
      return Comparison(setup, None if reloads else self.backend)
    # MuJoCo's side stays as it is, and is not copied
    other = copy.copy(self)
    other.setup, other.tape = setup, None
    if reloads:
      # a backend takes the user's own object as it is for the very same model
      other._load(setup.variant if change else copy.copy(setup.variant))
    return other

  def narrowed(self) -> 'Comparison':
    """Returns the same comparison, with fewer worlds around a few states.

    They then run in the smallest batch that has the kernels of training, and
    not in their own places among all of the user's worlds. A fault that needs
    those does not show, so nothing may be accepted by such a run.
    """
    worlds, least = len(self.setup.batch or ()), self.backend.large_batch
    if not (self.fills_batches and 0 < least < worlds):
      return self
    other = copy.copy(self)
    other.setup = dataclasses.replace(self.setup, narrow=True)
    return other

  def reloads(self, change: Change) -> bool:
    """Whether the backend has to be made again for a change."""
    if not change:
      return self.setup.options.simulation is not None
    elsewhere = change.backend or change.device
    return bool(elsewhere or change.options or change.changes_model('backend'))

  def evaluate(self, states: States, step: bool) -> Record:
    """Returns the backend's results in the layout of the reference's model."""
    size = 1 if self.setup.change.alone else len(self.setup.batch or states)
    parts = [
      self._in_a_batch(self._defaults(states.take(rows)), step)
      for rows in threads.slices(len(states), size)
    ]
    for part in parts:
      backend_lib.require_declared(self.backend, part, step)
    record = Record.join(parts) if len(parts) > 1 else parts[0]
    arrays = dict(record.arrays)
    if 'M' in arrays:
      arrays['M'] = layouts.convert_mass(
        arrays['M'], self.setup.variant, self.mjm
      )
    record = record.replace(states=states, arrays=arrays)
    if self.tape:
      self.tape.add(record)
    return record

  @property
  def fills_batches(self) -> bool:
    """Whether to fill a batch around a few states.

    On a GPU, the batch's size decides which kernels run.
    """
    return self.backend.device != 'cpu'

  def filled(self, states: States) -> States:
    """Repeats a few states until their batch runs the kernels of training."""
    most = len(self.setup.batch or ()) or self._chunk_size()
    size = min(self.backend.large_batch, most)
    if size <= len(states):
      return states
    return states.take(np.arange(size) % len(states))

  def _in_a_batch(self, states: States, step: bool) -> Record:
    if states.worlds and states.worlds.edits and not self.backend.WORLDS:
      raise errors.InconclusiveError(
        f'{self.setup.backend} cannot run worlds whose models differ'
      )
    batch = self.setup.batch
    is_few = len(states) <= self.backend.large_batch
    if batch is None or (self.setup.narrow and is_few):
      if (filled := self.filled(states)) is states:
        return self.backend.evaluate(states, step)
      return self.backend.evaluate_some(filled, step, np.arange(len(states)))
    assert states.worlds and batch.worlds
    # an experiment may have given the states other parameters
    same = states.worlds.edits is batch.worlds.edits
    if len(states) == len(batch) or not self.fills_batches:
      return self.backend.evaluate(states, step)
    others = batch if same else states.take(np.arange(len(batch)) % len(states))
    filled, places = placing.among(states, others)
    return self.backend.evaluate_some(filled, step, places)

  def rollouts(self, plan: interface.Plan) -> interface.Rollouts:
    """Rolls out, on the backend, a plan that was made for MuJoCo's model."""
    starts = self._defaults(self.setup.change.states(plan.starts))
    driving = {k: self._defaults.part(k, v) for k, v in plan.driving.items()}
    filled = self.filled(starts)
    if filled is starts or plan.steps * len(filled) > _MOST_FILLED_STEPS:
      found = self.backend.rollouts(interface.Plan(starts, plan.steps, driving))
    else:
      rows = np.arange(len(filled)) % len(starts)
      driving = {k: v[:, rows % v.shape[1]] for k, v in driving.items()}
      found = self.backend.rollouts(interface.Plan(filled, plan.steps, driving))
      found = _without_copies(found, len(starts))
    if self.tape:
      self.tape.rollout = found.world(0)
    return found

  def judge(self, states: States, step: bool) -> Judge:
    """Returns the judge of records of some states."""
    depth = staged.deepest(
      self.reference, self.mjm, states.without_bad_warm_starts(), step
    )
    return Judge(
      self.mjm,
      self.reference,
      self.shadows,
      depth,
      self.setup.measured,
      self._plans,
    )

  def run(self, states: States, step: bool) -> Ledger:
    """Judges the forward pass in each state, and one step if asked."""
    states = self.setup.change.states(states)
    judge = functools.partial(
      self._unsettled, self.judge(states, step), step=step
    )
    raw = judge(states)
    settled = blame.settle(raw, self.setup.accepted)
    if not self.backend.LIVE:
      return settled
    tape, self.tape = self.tape, None
    marked = neighbours.mark_lasting(raw, settled, judge)
    self.tape = tape
    return blame.settle(marked, self.setup.accepted) if marked else settled

  def _unsettled(self, judge: Judge, states: States, step: bool) -> Ledger:
    name, parts = self.setup.backend, []
    with progress.task(f'running {name}', len(states), 'states') as task:
      for rows in threads.slices(len(states), self._chunk_size()):
        parts.append(self._chunk(judge, states.take(rows), step))
        task.done = rows.stop
    # MuJoCo was not given a bad warm start, and an experiment needs it back
    return Ledger.join(parts, states)

  def findings(self, ledger: Ledger) -> list[results.Finding]:
    return findings.of(ledger, self.setup.accepted)

  def _chunk(self, judge: Judge, states: States, step: bool) -> Ledger:
    """Judges one call of the backend, whose record is then freed."""
    sound = states.without_bad_warm_starts()
    ledger = judge(self.evaluate(states, step).replace(states=sound))
    if not self._in_float64:
      return ledger
    exact = self._in_float64.evaluate(sound, step)
    # Where the float64 build differs too, the cause is its version of MuJoCo.
    # The native shadow would let float32's noise hide that.
    plain = shadows.Shadows(self.mjm, self.setup.options.peak, 'emulated')
    other = dataclasses.replace(judge, shadows=plain)(exact).accounts
    accounts = {
      name: each.without(~(other[name].error <= 1)) if name in other else each
      for name, each in ledger.accounts.items()
    }
    for name in fields.PLACEMENT if self.backend.own_convex_collider else ():
      excess = accounts[name].excess
      geoms = elements.pair_of(self.mjm, excess['element'])
      failing = excess['state'][collision.iterative(self.mjm, geoms)]
      everyone = np.arange(len(ledger.states))
      accounts[name] = accounts[name].without(np.isin(everyone, failing))
    return ledger.with_accounts(accounts)

  def _chunk_size(self) -> int:
    """Returns how many states to give the backend in one call."""
    mjm, peak = self.setup.mjm, self.setup.options.peak
    rows, contacts = max(4 * peak.rows, 64), max(4 * peak.contacts, 16)
    fixed = 100 * mjm.nbody + 16 * (mjm.ngeom + mjm.nsite)
    fixed += mjm.nv * (mjm.nu + mjm.ntendon + 30) + mjm.nC
    world = 4 * (
      2 * fixed + 3 * mjm.nv**2 + rows * (mjm.nv + 20) + 200 * contacts
    )
    room = _HOST_BYTES if self.backend.device == 'cpu' else _DEVICE_BYTES
    chunk = min(max(room // world, 1), _MOST_WORLDS)
    if self.setup.batch is not None:
      chunk = max(chunk // len(self.setup.batch), 1) * len(self.setup.batch)
    return self.setup.chunk or chunk
