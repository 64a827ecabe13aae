"""Runs each stage of MuJoCo on a backend's results of the earlier stages.

After a stage is read, its results are overwritten by the backend's. So a fault
shows in the stage that makes it and in no later one.
"""

from collections.abc import Collection, Container, Mapping
import dataclasses
import enum
from typing import NamedTuple

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import compiled
from mujoco_parity.core import fields
from mujoco_parity.core import pairs
from mujoco_parity.core.record import Record
from mujoco_parity.core.states import States
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.engines.reference.evaluator import calls
from mujoco_parity.engines.reference.evaluator import gets
from mujoco_parity.engines.reference.evaluator import Op
from mujoco_parity.engines.reference.evaluator import SET
from mujoco_parity.engines.reference.evaluator import Step

# other forms of the poses, which later stages read
ALIASES = ('xmat', 'ximat', 'xiquat', 'geom_xquat', 'site_xquat')

_POSITION = ('kinematics', 'comPos', 'camlight', 'flex', 'tendon', 'makeM')
_ON_DEMAND = ('subtreeVel', 'rnePostConstraint', 'energyVel')
# what sensors compute once and then reuse
_CACHES = ('flg_energypos', 'flg_energyvel', 'flg_subtreevel', 'flg_rnepost')
_GEOMS = frozenset({'geom_xpos', 'geom_xmat'})
_MOVED = ('step.qvel', 'step.qpos')
# the reads from which cc/judge/alignment.cc assembles others
_PARTIAL = tuple(
  'efc made.efc given.efc efc_J_product before.rne after.rne '
  'given.qfrc_constraint nefc step.nefc warning failed'.split()
)
_TRIED_STATES = 16
_SAME = 1e-9  # of a field's largest number: float64's own rounding


class Depth(enum.IntEnum):
  """How far into a step MuJoCo can be given a backend's results."""

  POSES = 0  # poses, tendon lengths and M; the rest is one mj_forward
  SMOOTH = 1  # also velocities and forces
  CONTACTS = 2  # also the contacts between geoms
  FULL = 3  # also the rows


class Gradient(NamedTuple):
  """The solver's float64 cost (states,) and its gradient (states, nv)."""

  cost: np.ndarray
  slope: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Staged:
  """MuJoCo's results, given a backend's. Arrays have a row for each state.

  Attributes:
    record: each stage's own results. The rows' forces, and the array
      `qfrc_constraint.given_qacc`, are those of the backend's qacc.
    unstable: whether MuJoCo gave up.
    row_count: nefc in the forward pass.
    constrained: whether that pass, or the step's last pass, has any constraint
      row.
    kbip: efc_KBIP, beside the record's rows.
    own: the cost and gradient at MuJoCo's qacc, if the backend's qacc was given
      too.
    given: the cost and gradient at the backend's qacc.
    other_step: the next qvel and qpos under `other_forces`, if any.
  """

  record: Record
  unstable: np.ndarray
  row_count: np.ndarray
  constrained: np.ndarray
  kbip: np.ndarray | None = None
  own: Gradient | None = None
  given: Gradient | None = None
  other_step: batch.Batch = dataclasses.field(default_factory=dict)


def _has_flag(mjm: mujoco.MjModel, name: str) -> bool:
  bit = getattr(mujoco.mjtEnableBit, f'mjENBL_{name}', 0)
  return bool(mjm.opt.enableflags & int(bit))


def _iterates_on_forces(mjm: mujoco.MjModel) -> bool:
  """Whether the solve's forces give its qacc, and not the other way round."""
  dual = mjm.opt.solver == mujoco.mjtSolver.mjSOL_PGS
  return bool(dual or mjm.opt.noslip_iterations)


def _possible(mjm: mujoco.MjModel) -> Depth:
  """Returns the greatest depth that the model's features allow."""
  if pipeline.is_discrete(mjm) or _has_flag(mjm, 'IPC'):
    return Depth.POSES
  # with these features, contacts or rows hold more than a record keeps
  if _has_flag(mjm, 'SPECULATIVE'):
    return Depth.SMOOTH
  if mjm.nflex or _has_flag(mjm, 'DIAGEXACT'):
    return Depth.CONTACTS
  return Depth.FULL


def deepest(
  engine: evaluator.Engine, mjm: mujoco.MjModel, states: States, step: bool
) -> Depth:
  """Returns a depth at which the stages add up to MuJoCo's own mj_step.

  The depth is tested in some of the states, since in any version mj_step may do
  something that MuJoCo's public functions leave out.

  Args:
    engine: the MuJoCo to run.
    mjm: its model.
    states: the states to be judged.
    step: whether they are to be integrated too.
  """
  depth = _possible(mjm)
  if depth == Depth.POSES:
    return depth
  some = states.spaced(_TRIED_STATES)
  whole = pipeline.whole(engine, mjm, some, step)
  poses = {name: whole.arrays[name] for name in whole.arrays.keys() & _GEOMS}
  ours = run(
    engine, mjm, depth, some.parts, Record(some, poses, whole.contacts), step
  )
  sound = ~ours.unstable
  for name, values in whole.arrays.items():
    gap = np.abs(ours.record.arrays[name] - values)[sound]
    if (gap > _SAME * (1 + np.abs(values[sound]).max(initial=0))).any():
      return Depth.POSES
  return depth


def _writes(sources: Mapping[str, str]) -> list[Step]:
  """Writes fields, each from the input of some name."""
  return [(SET, name, source) for name, source in sources.items()]


class _Program:
  """Builds the list of operations of one staged run."""

  def __init__(
    self, mjm: mujoco.MjModel, given: Container[str], round_others: bool
  ) -> None:
    self.ops: list[Step] = []
    self.given = given
    self._round_others = round_others
    self._calls = fields.forward_arrays(mjm)

  def arrays(self, *functions: str) -> list[str]:
    return [name for name, call in self._calls.items() if call in functions]

  def use(self, *names: str) -> None:
    """Overwrites arrays with the backend's, where it has them."""
    self.ops += _writes({name: name for name in names if name in self.given})
    if self._round_others:
      self.ops += evaluator.rounds(*(n for n in names if n not in self.given))

  def use_rows(self, *columns: str) -> None:
    if 'efc' in self.given:
      self.ops += _writes(dict.fromkeys(columns, 'rows'))

  def stage(self, function: str) -> None:
    self.ops += calls(function) + gets(*self.arrays(function))
    self.use(*self.arrays(function))


def inputs(state: Mapping[str, np.ndarray], given: Record) -> batch.Batch:
  """Returns a state and a backend's results, by a program's names for them."""
  tables = {'contact': given.contacts, 'efc': given.rows}
  present = {name: each for name, each in tables.items() if each is not None}
  return compiled.of_state(state) | given.arrays | present


def run(
  engine: evaluator.Engine,
  mjm: mujoco.MjModel,
  depth: Depth,
  state: Mapping[str, np.ndarray],
  given: Record,
  step: bool,
  *,
  collide: bool = True,
  round_others: bool = False,
  other_forces: np.ndarray | None = None,
) -> Staged:
  """Computes each stage from a backend's own results of the earlier stages.

  Args:
    engine: the MuJoCo to run.
    mjm: its model.
    depth: how far to use the backend's results.
    state: the parts of the states.
    given: the backend's results; what it lacks is not overwritten.
    step: whether to integrate too.
    collide: whether to find contacts even if the backend's take their place.
    round_others: whether to round to float32 the arrays that the backend does
      not report, as the backend will have rounded them.
    other_forces: a qfrc_constraint under which to integrate a second time.

  Returns:
    MuJoCo's results.
  """
  ops = operations(
    mjm, depth, state, given, step, collide, round_others, other_forces
  )
  results = pipeline.each_state(engine, ops, given.states)
  return _typed(mjm, given.states, results)


def operations(
  mjm: mujoco.MjModel,
  depth: Depth,
  state: Mapping[str, np.ndarray],
  given: Record,
  step: bool,
  collide: bool = True,
  round_others: bool = False,
  other_forces: np.ndarray | None = None,
) -> list[Op]:
  """Returns the program of `run`, which describes the arguments."""
  known, count = inputs(state, given), len(given)
  if other_forces is not None:
    known['other_forces'] = other_forces
  program = steps(mjm, depth, known, step, collide, round_others)
  # the compiled judge derives the same, in Measurement::Run
  known['probe'] = np.tile(batch.probe(mjm.nv), (count, 1))
  known['zero'] = np.zeros((count, 1))
  if given.rows is not None:
    known['rows'] = np.ascontiguousarray(given.rows[..., : len(batch.ROW)])
  if any(source == 'surfaces' for _, _, source in program):
    known['surfaces'] = pairs.with_surfaces(mjm, given)
  return [
    (kind, name, source and known[source]) for kind, name, source in program
  ]


def steps(
  mjm: mujoco.MjModel,
  depth: Depth,
  names: Collection[str],
  step: bool,
  collide: bool = True,
  round_others: bool = False,
) -> list[Step]:
  """Returns the same program for any states, given the names of its `inputs`.

  If they include `other_forces`, it ends with `other_step`.
  """
  given = set(names)
  # a surface's velocity depends on its geom's pose
  unplaced = pairs.has_surfaces(mjm) and not given >= _GEOMS
  if depth < Depth.CONTACTS or unplaced:
    given -= {'contact', 'efc'}
  if depth < Depth.FULL:
    given -= {'efc'}
  program = _Program(mjm, given, round_others)
  # sleep and flexes keep more in mjData than the state
  resets = depth < Depth.FULL or pipeline.sleeps(mjm)
  load = (calls('resetData') if resets else []) + _load(names)

  program.ops += load
  for function in _POSITION:
    program.stage(function)
    if function == 'kinematics':
      program.use(*ALIASES)
  if collide or 'contact' not in given or mjm.nflex:
    program.ops += calls('collision') + gets('contact')
  if depth == Depth.POSES:
    later = fields.forward_arrays(mjm).keys() - program.arrays(*_POSITION)
    program.ops += load + calls('forward', 'fwdAcceleration')
    program.ops += gets(*later, 'solver_niter')
  else:
    _dynamics(program, mjm, with_gradients=collide)
  program.ops += gets('nefc')
  if step:
    last = pipeline.integrator(mjm) if depth > Depth.POSES else None
    program.ops += calls(last) if last else load + calls('step')
    program.ops += gets(*pipeline.NEXT, 'step.nefc')
    if last and 'other_forces' in given:
      return program.ops + other_step(last, names)
  return program.ops + gets('warning')


def other_step(integrator: str, names: Collection[str]) -> list[Step]:
  """Integrates again, with `other_forces` in place of qfrc_constraint."""
  ops = _load(names) + _writes({'qfrc_constraint': 'other_forces'})
  ops += calls(integrator)
  return ops + gets(*(f'other.{name}' for name in _MOVED), 'warning')


def _load(names: Collection[str]) -> list[Step]:
  parts = [name for name in names if name.startswith('state.')]
  return _writes({name.removeprefix('state.'): name for name in parts})


def _dynamics(
  program: _Program, mjm: mujoco.MjModel, with_gradients: bool
) -> None:
  """Adds the stages from the constraint rows to the sensors."""
  if 'contact' in program.given:
    if mjm.nflex or pairs.has_surfaces(mjm):
      program.ops += _writes({'contact_rigid': 'surfaces'})
    else:
      program.ops += _writes({'contact': 'contact'})
  program.ops += calls('factorM', 'makeConstraint')
  program.ops += gets('made.efc', 'efc_KBIP')
  program.use_rows('efc_frictionloss', 'efc_D')
  program.ops += calls('island', 'projectConstraint')
  program.stage('transmission')

  # mj_fwdVelocity goes on to the forces, which are then computed again
  program.ops += calls('fwdVelocity') + gets('qfrc_bias', 'before.rne')
  program.ops += gets(*program.arrays('fwdVelocity'))
  program.ops += _writes({'qfrc_inverse': 'probe'})
  program.ops += gets('efc', 'efc_J_product')
  program.use(*program.arrays('fwdVelocity'))
  program.stage('passive')
  program.ops += gets('after.rne')
  program.use('qfrc_bias')
  program.use_rows('efc_aref')
  program.stage('fwdActuation')

  smooth, solution = map(program.arrays, ('fwdAcceleration', 'fwdConstraint'))
  program.ops += calls('fwdAcceleration') + gets(*smooth)
  program.ops += calls('fwdConstraint') + gets(*solution, 'solver_niter')
  if 'qacc' in program.given and with_gradients:
    program.ops += gets('own.gradient')
    program.use('qacc')
    program.ops += gets('given.gradient')
    if not _iterates_on_forces(mjm):
      program.ops += gets('given.qfrc_constraint', 'given.efc')
    elif 'efc' not in program.given:
      # Computing the gradient has left the forces of the backend's qacc in the
      # rows. The sensors need the solve's forces, so solve again.
      program.ops += calls('fwdConstraint')
  program.use(*smooth, *solution)
  program.use_rows('efc_force')

  program.ops += _writes(dict.fromkeys(_CACHES, 'zero'))
  program.ops += calls('sensorPos', 'sensorVel', 'sensorAcc')
  program.ops += gets(*program.arrays('sensorAcc'))
  for function in filter(program.arrays, _ON_DEMAND):
    if function == 'energyVel':
      program.ops += calls('energyPos')
    program.ops += calls(function)
    program.ops += gets(*program.arrays(function))


def _typed(mjm: mujoco.MjModel, states: States, results: batch.Batch) -> Staged:
  """Turns a program's reads into a Staged. A repeated read has a prefix."""

  def gradient(name: str) -> Gradient | None:
    values = results.pop(name, None)
    return None if values is None else Gradient(values[:, 0], values[:, 1:])

  parts = {name: results.pop(name) for name in _PARTIAL if name in results}
  parts |= {name: results[name] for name in ('qacc', 'qfrc_bias')}
  found = compiled.rules.assemble(compiled.model(mjm), parts)
  for name in ('qfrc_bias', 'qfrc_constraint.given_qacc'):
    if found[name].size:
      results[name] = found[name]
  rows = None
  if 'efc' in parts:
    rows = batch.as_table(found['efc'], batch.JACOBIAN + 1)
  return Staged(
    unstable=found['unstable'].ravel() > 0,
    row_count=parts['nefc'][:, 0],
    constrained=found['constrained'].ravel() > 0,
    kbip=results.pop('efc_KBIP', None),
    own=gradient('own.gradient'),
    given=gradient('given.gradient'),
    other_step={
      n: results.pop(f'other.{n}') for n in _MOVED if f'other.{n}' in results
    },
    record=Record(
      states,
      contacts=results.pop('contact', None),
      rows=rows,
      iterations=results.pop('solver_niter')[:, 0],
      arrays=results,
    ),
  )
