"""MuJoCo's step as programs: whole, stage by stage, or rolled out."""

from collections.abc import Mapping

import mujoco
import numpy as np

from mujoco_parity.engines import batch
from mujoco_parity.engines import evaluator
from mujoco_parity.engines import threads
from mujoco_parity.engines.evaluator import calls
from mujoco_parity.engines.evaluator import gets
from mujoco_parity.engines.evaluator import Op
from mujoco_parity.engines.evaluator import sets
from mujoco_parity.inputs import states as states_lib

_INTEGRATOR = mujoco.mjtIntegrator
_INTEGRATE = {
  int(_INTEGRATOR.mjINT_EULER): 'Euler',
  int(_INTEGRATOR.mjINT_IMPLICIT): 'implicit',
  int(_INTEGRATOR.mjINT_IMPLICITFAST): 'implicit',
}

_UNSTAGED_FLAGS = sum(
  int(getattr(mujoco.mjtEnableBit, f'mjENBL_{name}', 0))
  for name in ('SLEEP', 'IPC', 'SPECULATIVE', 'DIAGEXACT')
)

POSES = (
  'xpos xquat xipos xanchor xaxis geom_xpos geom_xmat site_xpos site_xmat'
).split()
# other forms of the same poses, which a backend need not have
_ALIASES = ('xmat', 'geom_xquat', 'site_xquat')

# engine calls, and the fields that they compute
_POSITION = (
  ('kinematics', ' '.join(POSES)),
  ('comPos', 'subtree_com cinert cdof'),
  ('camlight flex', 'cam_xpos cam_xmat flexvert_xpos'),
  ('tendon', 'ten_length ten_J'),
  ('makeM', 'M'),
)
_TRANSMISSION = ('actuator_length', 'actuator_moment')
_VELOCITY = ('ten_velocity', 'actuator_velocity', 'qfrc_passive', 'qfrc_bias')
_ACTUATION = ('act_dot', 'actuator_force', 'qfrc_actuator')
_SMOOTH = ('qfrc_smooth', 'qacc_smooth')
_SOLUTION = ('qacc', 'qfrc_constraint')
_DYNAMICS = _TRANSMISSION + _VELOCITY + _ACTUATION + _SMOOTH + _SOLUTION
FIELDS = (
  *(name for _, names in _POSITION for name in names.split()),
  *_DYNAMICS,
  'sensordata',
)

_NEXT = [f'step.{name}' for name in batch.STEPPED]
# what sensors compute once and then reuse
_CACHES = ('flg_energypos', 'flg_energyvel', 'flg_subtreevel', 'flg_rnepost')


def integrator(mjm: mujoco.MjModel) -> str | None:
  """Returns the call that ends a step from one forward pass, if any."""
  return _INTEGRATE.get(mjm.opt.integrator)


def can_stage(mjm: mujoco.MjModel) -> bool:
  """Whether MuJoCo's public stages add up to mj_forward for this model."""
  return not (
    mjm.nflex
    or mjm.opt.enableflags & _UNSTAGED_FLAGS
    or mjm.opt.integrator > int(_INTEGRATOR.mjINT_IMPLICITFAST)
    or getattr(mjm, 'flg_adhesion', False)
    or getattr(mjm, 'flg_surfacevel', False)
  )


def whole(
  engine: evaluator.Engine, states: states_lib.States, step: bool
) -> batch.Batch:
  """Runs mj_forward, and mj_step if asked, from each state."""
  program = _load(states.parts) + calls('forward')
  program += gets(*FIELDS, 'contact', 'efc', 'solver_niter')
  if step:
    program += sets(states.parts) + calls('step') + gets(*_NEXT)
  return engine.run(program + gets('warning'), len(states))


def constraints(
  engine: evaluator.Engine, states: states_lib.States, *names: str
) -> batch.Batch:
  """Finds contacts and constraint rows, and reads the named fields."""
  program = sets(states.parts) + calls(
    'kinematics', 'comPos', 'flex', 'tendon', 'collision', 'makeConstraint'
  )
  return engine.run(
    program + gets(*names, 'warning'),
    len(states),
    threads=threads.each(len(states)),
  )


def response(
  engine: evaluator.Engine, mass: np.ndarray, force: np.ndarray
) -> np.ndarray:
  """Returns the acceleration that each force gives each mass matrix."""
  program = sets({'M': mass, 'qfrc_applied': force})
  program += calls('factorM', 'fwdAcceleration') + gets('qacc_smooth')
  return engine.run(program, len(mass), calls('resetData'))['qacc_smooth']


def rollout(
  engine: evaluator.Engine,
  states: states_lib.States,
  before: tuple[Op, ...] = (),
  after: tuple[Op, ...] = (),
) -> batch.Batch:
  """Runs Backend.rollout, with further operations around each step."""
  setup = calls('resetData') + sets(states.take(slice(1)).parts)
  program = [
    *sets(states.only(states_lib.DRIVING)),
    *before,
    *calls('step'),
    *after,
    *gets(*states_lib.EVOLVING, 'warning'),
  ]
  return engine.run(program, len(states), setup)


def staged(
  engine: evaluator.Engine,
  mjm: mujoco.MjModel,
  state: Mapping[str, np.ndarray],
  given: batch.Batch,
  step: bool,
  collide: bool = True,
) -> batch.Batch:
  """Computes each stage from a backend's own results of the stages before.

  After each stage is read, its results are overwritten by those in `given`,
  so a fault shows in the stage that makes it and in no later one. Where
  `can_stage` is false this holds up to the contacts only.

  Args:
    engine: the MuJoCo to run.
    mjm: its model.
    state: the parts of the states.
    given: the backend's results; what it lacks is not overwritten.
    step: whether to integrate too.
    collide: whether to find contacts even if `given` has them.

  Returns:
    The fields of `whole`. `ours.gradient` and `theirs.gradient` are the
    solver's cost and gradient at this engine's solution and at the given one.
  """
  count = len(state['time'])

  def use(*names: str) -> list[Op]:
    return sets({name: given[name] for name in names if name in given})

  def stage(functions: str, *names: str) -> list[Op]:
    return calls(*functions.split()) + gets(*names) + use(*names)

  def use_rows(column: str) -> list[Op]:
    return sets({column: given['efc']}) if 'efc' in given else []

  program = _load(state, reset=not can_stage(mjm))
  for functions, names in _POSITION:
    program += stage(functions, *names.split())
    program += use(*_ALIASES) if functions == 'kinematics' else []
  if collide or 'contact' not in given:
    program += calls('collision') + gets('contact')

  if can_stage(mjm):
    program += use('contact') + calls('factorM', 'makeConstraint')
    program += gets('made.efc', 'efc_KBIP') + use_rows('efc_D')
    program += calls('island', 'projectConstraint')
    program += stage('transmission', *_TRANSMISSION)
    program += stage('fwdVelocity', *_VELOCITY)
    program += gets('efc') + use_rows('efc_aref')
    program += stage('fwdActuation', *_ACTUATION)
    program += calls('fwdAcceleration') + gets(*_SMOOTH)
    program += calls('fwdConstraint') + gets(*_SOLUTION, 'solver_niter')
    if 'qacc' in given and collide:
      program += gets('ours.gradient') + use('qacc') + gets('theirs.gradient')
      # noslip changes the forces after the solve, so they are not qacc's
      program += gets(
        *['theirs.qfrc_constraint'] * (not mjm.opt.noslip_iterations)
      )
    program += use(*_SMOOTH, *_SOLUTION) + use_rows('efc_force')
    program += sets(dict.fromkeys(_CACHES, np.zeros((count, 1))))
    program += calls('sensorPos', 'sensorVel', 'sensorAcc') + gets('sensordata')
  else:
    program += _load(state, reset=True) + calls('forward', 'fwdAcceleration')
    program += gets(*_DYNAMICS, 'sensordata', 'solver_niter')
  program += gets('nefc')

  if step:
    last = integrator(mjm) if can_stage(mjm) else None
    program += calls(last) if last else sets(state) + calls('step')
    program += gets(*_NEXT, 'step.nefc')
  result = engine.run(
    program + gets('warning'), count, threads=threads.each(count)
  )
  if 'theirs.qfrc_constraint' in result:
    result['qfrc_constraint.given_qacc'] = result.pop('theirs.qfrc_constraint')
  if 'made.efc' in result:
    _mend_rows(result)
  return result


def _load(state: Mapping[str, np.ndarray], reset: bool = False) -> list[Op]:
  # sleeping and flexes keep more in mjData than the state
  return calls(*['resetData'] * reset) + sets(state)


def _mend_rows(result: batch.Batch) -> None:
  """`efc` was read after D was overwritten, and before there were forces."""
  rows, column = result['efc'], batch.ROW.index('D')
  made = result.pop('made.efc').reshape(len(rows), -1, len(batch.ROW))
  rows[:, :, column] = made[:, : rows.shape[1], column]
  rows[:, :, batch.ROW.index('force')] = np.nan
