"""Works out once what is compared, and what MuJoCo must run in each state.

cc/judge/plan.h reads the result, and describes its parts.
"""

from collections.abc import Collection, Hashable, Iterator, Sequence
import contextlib
from typing import NamedTuple

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import batch
from mujoco_parity.core import compiled
from mujoco_parity.core import fields
from mujoco_parity.core import names
from mujoco_parity.core.record import Record
from mujoco_parity.core.states import States
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.engines.reference import staged
from mujoco_parity.judge import alignment
from mujoco_parity.judge import dense
from mujoco_parity.judge import placed
from mujoco_parity.judge.tolerance import shadows as shadows_lib
from mujoco_parity.judge.tolerance import solver

_CLOCK = 'step.time'  # which depends on no other field
_IMPLIED = 'qfrc_constraint.given_qacc'
_RESIDUAL = 'qacc_smooth.residual'
# The fields that depend on where the contacts are. Actuator and passive forces
# are among them because of adhesion.
_FROM_CONTACTS = (
  'actuator_velocity qfrc_actuator qfrc_passive qfrc_smooth qacc_smooth qacc '
  'qfrc_constraint sensordata cacc cfrc_ext cfrc_int step.qvel step.qpos '
  'step.history'
).split()
_FLAGS = ('iterations', 'overflow', 'other_model', 'disclaimed')


class Compared(NamedTuple):
  """A field, as the Field of cc/judge/plan.h has it."""

  name: str
  rule: dense.Rule
  after_forces: bool
  after_contacts: bool
  solved: bool
  whole: bool
  array: str
  stride: int
  first: int
  terms: str
  bodies: Collection[int]
  from_contacts: bool


def whole_stages(
  mjm: mujoco.MjModel, depth: staged.Depth, given: Record
) -> frozenset[str]:
  """Returns the stages where MuJoCo cannot be given the backend's inputs."""
  if depth == staged.Depth.POSES:
    return frozenset(fields.STAGES) - {'kinematics', 'mass', 'collision'}
  whole = set()
  # without qacc, nothing tells how near the optimum the solver stopped
  unseen = given.rows is None or 'qacc' not in given.arrays
  if depth < staged.Depth.FULL or unseen:
    whole |= {'solver', 'sensors'}
  one_pass = pipeline.step_keeps_forward(mjm)
  if not (one_pass and solver.has_balance(given.arrays)):
    whole.add('integrator')
  return frozenset(whole)


def signature(record: Record) -> Hashable:
  """Returns what records must have in common to share a Plan."""
  arrays = staged.inputs(record.states.parts, record)
  return tuple((name, each.shape[-1]) for name, each in arrays.items())


class Plan:
  """How to judge any record that has the same arrays as a given one."""

  def __init__(
    self,
    mjm: mujoco.MjModel,
    reference: evaluator.Engine,
    depth: staged.Depth,
    measured: bool,
    record: Record,
  ) -> None:
    self.mjm, self.reference, self._depth = mjm, reference, depth
    self.model, self.probe = compiled.model(mjm), batch.probe(mjm.nv)
    self.whole = whole_stages(mjm, depth, record)
    self.residuals = depth > staged.Depth.POSES

    # one state shows which arrays each has once it is complete
    first = alignment.complete(mjm, record.take(slice(1)))
    given = staged.inputs(first.states.parts, first)
    self.widths = {name: each.size for name, each in given.items()}
    self.moved = shadows_lib.stage_inputs(given)
    self._step = any(name in given for name in pipeline.NEXT)
    self.of_reference = self._of_reference(list(given), first.states)
    self.emulated = self._program(self.moved, round_others=True)
    self.native = self._program(given, collide=False)

    self.dense = list(self._dense(first, measured, len(record)))
    self.contacts, self.rows = (
      [self._of_table(name, measured) for name in each]
      for each in _tables(record, depth)
    )

  def _program(
    self, given: Collection[str], **options: bool
  ) -> list[evaluator.Step]:
    return staged.steps(self.mjm, self._depth, given, self._step, **options)

  def _of_reference(
    self, given: list[str], states: States
  ) -> dict[str, list[evaluator.Step]]:
    integrator = pipeline.integrator(self.mjm)
    if self._step and integrator and 'integrator' not in self.whole:
      return {
        'reference': self._program([*given, 'other_forces']),
        'other_step': staged.other_step(integrator, given),
        'of_forces': self._program(given, collide=False),
      }
    programs = {'reference': self._program(given)}
    if self._step and not pipeline.step_keeps_forward(self.mjm):
      programs['plain'] = self._program(compiled.of_state(states.parts))
    return programs

  def _our_widths(self) -> dict[str, int]:
    """Returns how many numbers MuJoCo gives for each array."""
    reads = [
      n
      for kind, n, _ in self.of_reference['reference']
      if kind == evaluator.GET
    ]
    widths = {name: self.reference.size(name) or 0 for name in reads}
    widths[_IMPLIED] = widths.get('given.qfrc_constraint', 0)
    widths[_RESIDUAL] = self.mjm.nv * self.residuals
    return widths

  def _dense(
    self, first: Record, measured: bool, count: int
  ) -> Iterator[Compared]:
    """Yields the dense fields that both engines have."""
    # sensors that do not need the solve keep their fine tolerance
    by_table = self.whole - ({'sensors'} if self._depth else set())
    widths = self._our_widths()
    for field in fields.FIELDS:
      width, theirs = widths.get(field.array), first.arrays.get(field.array)
      if not width or theirs is None:
        continue
      if theirs.shape[1:] != (width,):
        raise errors.InconclusiveError(
          f'the backend gives {field.name} the shape '
          f'{(count, *theirs.shape[1:])}, where MuJoCo has {(count, width)}'
        )
      fine = measured and (field.stage not in by_table or field.name == _CLOCK)
      own = field.read(first.arrays)
      assert own is not None
      yield self._compared(field, dense.rule(self.mjm, field, own.size, fine))

  def _of_table(self, name: str, measured: bool) -> Compared:
    field = fields.BY_NAME[name]
    return self._compared(
      field, dense.Rule(field.table, field.epsilons, measured)
    )

  def _compared(self, field: fields.Field, rule: dense.Rule) -> Compared:
    def reaches(stage: str) -> bool:
      return fields.STAGES.index(field.stage) >= fields.STAGES.index(stage)

    array, stride, columns = field.part or (field.name, 0, slice(0, None))
    bodies, whole = (
      names.bodies(self.mjm, field.kind),
      field.stage in self.whole,
    )
    return Compared(
      field.name,
      rule,
      after_forces=reaches('smooth'),
      after_contacts=reaches('collision'),
      solved=reaches('solver'),
      whole=whole,
      array=array,
      stride=stride,
      first=columns.start,
      terms=field.terms,
      bodies=() if bodies is None else bodies,
      from_contacts=whole and field.name in _FROM_CONTACTS,
    )


class Work:
  """What the compiled judge needs of one record, besides its plan."""

  patterns = staticmethod(shadows_lib.patterns)

  def __init__(self, plan: Plan, record: Record) -> None:
    self._plan, self._states = plan, record.states
    self._exact = alignment.exact_state(plan.mjm, record.states)
    self.edits = compiled.edits(record.states)
    self.arrays = staged.inputs(self._exact, record) | self._flags(record)
    # the tables' lengths differ from record to record
    self.moved = {
      name: self.arrays[name].shape[1:] if len(shape) > 1 else shape
      for name, shape in plan.moved.items()
    }
    self.programs: dict[str, evaluator.Program] = {}
    self.placed = placed.Placed(
      plan.mjm,
      States(self._exact, record.states.worlds),
      record.contacts,
      [each.name for each in plan.dense if each.from_contacts],
    )

  def within_rounding(self, state: int, sample: int) -> np.ndarray:
    pose = {'qpos': self._exact['qpos'][state, None]}
    return shadows_lib.within_rounding(pose, sample)['qpos']

  def _flags(self, record: Record) -> batch.Batch:
    """Returns the inputs that are one number a state."""
    found = {n: v for n in _FLAGS if (v := getattr(record, n)) is not None}
    if 'history' in self._exact:
      shifts = (self._exact[n] - record.states[n] for n in ('time', 'history'))
      found['clock_shift'] = np.abs(np.hstack(list(shifts))).max(axis=1)
    return found

  @contextlib.contextmanager
  def bound(self, shadows: shadows_lib.Shadows, threads: int) -> Iterator[None]:
    """Fills `programs`, on engines that are this work's own meanwhile."""
    plan, worlds, count = self._plan, self._states.worlds, len(self._states)
    edits = list(worlds.for_mujoco()) if worlds else []
    tolerances = np.repeat(shadows_lib.search_tolerances(plan.mjm), count)
    search = 'opt.ccd_tolerance', np.zeros(1, int), tolerances[:, None]
    engines = [
      (plan.reference, plan.of_reference, edits),
      (shadows.emulator(), {'emulated': plan.emulated}, [search, *edits]),
    ]
    if shadows.native:
      engines.append((shadows.native.single, {'single': plan.native}, edits))
      engines.append((shadows.native.double, {'exact': plan.native}, edits))
    with contextlib.ExitStack() as stack:
      stack.callback(self.programs.clear)
      for engine, programs, changes in engines:
        bound = engine.bound(programs, plan.widths, threads, changes)
        self.programs |= stack.enter_context(bound)
      yield


def _tables(record: Record, depth: staged.Depth) -> tuple[Sequence[str], ...]:
  """Returns the fields of contacts and of rows that can be compared."""
  contacts = () if record.contacts is None else compiled.rules.CONTACT_FIELDS
  if record.rows is None or depth < staged.Depth.FULL:
    return contacts, ()
  has_jacobian = record.rows.shape[2] > batch.JACOBIAN
  return contacts, compiled.rules.ROW_FIELDS[: None if has_jacobian else -1]
