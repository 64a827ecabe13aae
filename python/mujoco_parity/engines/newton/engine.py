"""Two of Newton's solvers: SolverMuJoCo, over MJWarp, and SolverSteel."""

import abc
from collections.abc import Callable, Iterator
import contextlib
import importlib.metadata
from typing import Any

import mujoco
import newton
import numpy as np
import warp as wp

from mujoco_parity import errors
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.record import Overflow
from mujoco_parity.core.record import Record
from mujoco_parity.engines import backend
from mujoco_parity.engines import installs
from mujoco_parity.engines import interface
from mujoco_parity.engines import tree
from mujoco_parity.engines.newton import install
from mujoco_parity.engines.newton import model as newton_model
from mujoco_parity.engines.newton import run as newton_run
from mujoco_parity.engines.newton import state as newton_state
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.engines.warp import engine as warp_backend
from mujoco_parity.engines.warp import room
from mujoco_parity.engines.warp import runtime

_MOST_DOUBLINGS = 4
# Newton's default of 0.1 m would give hand-sized bodies rows with all their
# neighbors
_CONTACT_GAP = 0.01
# below this many radians a step, Steel's first-order quaternion update matches
# MuJoCo's
_SMALL_TURN = 0.01


class _Backend(backend.Backend):
  """What the two solvers share. Each call builds a model with its worlds."""

  _NAME: str
  _SOLVER: str

  def __init__(self, mjm: mujoco.MjModel, options: backend.Options) -> None:
    super().__init__(mjm, options)
    self._device = runtime.find_device(options.device)
    self.device = self._device.name if self._device.is_cuda else 'cpu'
    word = options.extra.get('deterministic', 'false').lower()
    if word not in ('true', 'false'):
      raise errors.unknown('backend.deterministic', word, ('true', 'false'))
    modes = wp.DeterministicMode
    self._mode = modes.RUN_TO_RUN if word == 'true' else modes.NOT_GUARANTEED
    newton_model.refuse(self._NAME, mjm)
    self._tree = tree.Tree(mjm)
    self._frames = newton_state.Frames(mjm)
    self._forces = newton_state.Forces(mjm)
    self._room = 1  # multiplies our own capacities
    with self._running():
      self._class = getattr(newton.solvers, self._SOLVER)
      self._world = newton_model.build(
        mjm, self._tree, self._class, self._gap()
      )

  @classmethod
  def devices(cls) -> dict[str, str]:
    return warp_backend.Backend.devices()

  def _gap(self) -> float | None:
    return None

  @abc.abstractmethod
  def _solver(self, model: newton.Model) -> newton_run.Solver:
    """Returns a solver for the model."""

  @abc.abstractmethod
  def _other_model(self, states: states_lib.States) -> np.ndarray:
    """Returns the states in which a step is by design not MuJoCo's."""

  @contextlib.contextmanager
  def _running(self) -> Iterator[None]:
    with runtime.running(self._device), wp.ScopedDevice(self._device):
      with backend.refusing(self._SOLVER, 'newton', 'mujoco_warp'):
        yield

  def _until_it_fits(self, run: Callable[[], backend.Output]) -> backend.Output:
    result = run()
    for _ in range(_MOST_DOUBLINGS):
      given = self.options.nconmax or self.options.njmax
      if given or not np.any(result.overflow):
        break
      self._room *= 2
      result = run()
    return result

  def start(self, states: states_lib.States) -> newton_run.Engine:
    room.require_memory(self.mjm, self.options, self._device, len(states))
    with self._running():
      builder = newton.ModelBuilder(gravity=wp.vec3(*tree.gravity(self.mjm)))
      self._class.register_custom_attributes(builder)
      builder.replicate(self._world, len(states))
      # the validation would raise small inertias, and MuJoCo has checked them
      model = builder.finalize(skip_validation_inertia=True)
      solver = self._solver(model)
    return newton_run.Engine(
      self.mjm, solver, self._frames, self._forces, self._running, states
    )

  def output_names(self) -> list[str]:
    return ['xpos', 'xquat', 'step.qpos', 'step.qvel']

  def evaluate(self, states: states_lib.States, step: bool) -> Record:
    def once() -> Record:
      run = self.start(states)
      result = self._tree.poses(run.links(), self._forces(states.parts))
      if step:
        run.step()
        result |= {f'step.{k}': v for k, v in run.read('qpos', 'qvel').items()}
      return Record(states, result, overflow=run.mishaps().overflow)

    return self._until_it_fits(once).replace(
      other_model=self._other_model(states)
    )

  def rollouts(self, plan: interface.Plan) -> interface.Rollouts:
    return self._until_it_fits(lambda: self.start(plan.starts).follow(plan))


class MujocoBackend(_Backend):
  """SolverMuJoCo, with MJWarp's own colliders."""

  EXTRA = ('deterministic',)
  _NAME, _SOLVER = 'newton', 'SolverMuJoCo'

  def __init__(self, mjm: mujoco.MjModel, options: backend.Options) -> None:
    self.devices()
    super().__init__(mjm, options)

  @classmethod
  def devices(cls) -> dict[str, str]:
    version = importlib.metadata.version('newton')
    series = installs.numbers(mujoco.__version__)[:2]
    if version.startswith('1.9.') and series != install.MUJOCO_SERIES:
      needed = installs.text(install.MUJOCO_SERIES)
      raise errors.InputError(
        f'SolverMuJoCo of newton {version} needs the {needed}.0 MuJoCo '
        f'packages, and these are {mujoco.__version__}; ' + install.ELSEWHERE
      )
    return super().devices()

  def _solver(self, model: newton.Model) -> newton_run.Solver:
    opt, options, peak = self.mjm.opt, self.options, self.options.peak
    names = (
      'iterations ls_iterations ccd_iterations solver integrator cone jacobian '
      'impratio tolerance ls_tolerance ccd_tolerance noslip_iterations'
    )
    solver = self._class(
      model,
      separate_worlds=True,
      nconmax=options.nconmax or self._room * max(2 * peak.contacts, 16),
      njmax=options.njmax or self._room * max(2 * peak.rows, 64),
      enable_multiccd=tree.enabled(self.mjm, 'MULTICCD'),
      deterministic=self._mode,
      **{name: getattr(opt, name) for name in names.split()},
    )
    # Newton has no argument for most flags, such as eulerdamp and refsafe
    solver.mjw_model.opt.disableflags |= opt.disableflags

    def overflow() -> np.ndarray:
      return room.reported(warp_backend.mjw, solver.mjw_data.overflow.numpy())

    return newton_run.Solver(model, solver, overflow)

  def _other_model(self, states: states_lib.States) -> np.ndarray:
    # the forces that MuJoCo computes for Newton stay constant within a step
    integrator, kinds = self.mjm.opt.integrator, mujoco.mjtIntegrator
    held = self._forces.damped and integrator != kinds.mjINT_EULER
    if integrator == kinds.mjINT_RK4:
      held = not self._forces.steady(states.parts)
    return np.full(len(states), held)


class SteelBackend(_Backend):
  """SolverSteel, with Newton's collision pipeline."""

  EXTRA = (
    'deterministic',
    'joint_limit_activation_gap',
    'iterations',
    'contact_gap',
  )
  _NAME, _SOLVER = 'steel', 'SolverSteel'

  def __init__(self, mjm: mujoco.MjModel, options: backend.Options) -> None:
    self._numbers: dict[str, Any] = {
      name: _number(name, text, int if name == 'iterations' else float)
      for name, text in options.extra.items()
      if name != 'deterministic'
    }
    self._contact_gap = self._numbers.pop('contact_gap', _CONTACT_GAP)
    super().__init__(mjm, options)
    self._reference = evaluator.installed(mjm)

  def _gap(self) -> float:
    return self._contact_gap

  def _solver(self, model: newton.Model) -> newton_run.Solver:
    mjm, options = self.mjm, self.options
    # Steel also has rows for what is within the gap and does not touch
    contacts = self._room * max(4 * options.peak.contacts, 32)
    contacts = options.nconmax or contacts
    limits = int(newton_model.limited(mjm).sum())
    rows = options.njmax or 3 * contacts
    loose = _loose(mjm).all()
    model.steel.rigid_body_angular_damping.zero_()  # MuJoCo has none
    collider = None
    if model.shape_contact_pair_count:
      collider = newton.CollisionPipeline(
        model,
        rigid_contact_max=contacts * model.world_count,
        deterministic=self._mode,
      )
    jointed = 2 * limits + mjm.nv + (rows if collider and not loose else 0)
    solver = self._class(
      model,
      enable_joint_limits=bool(limits),
      enable_joint_friction=bool(newton_model.friction(mjm).any()),
      free_body_constraint_max=rows,
      articulation_constraint_max=options.njmax or (None if loose else jointed),
      warn_constraint_overflow=False,
      deterministic=self._mode,
      **self._numbers,
    )

    def overflow() -> np.ndarray:
      flags = solver.constraint_overflow.numpy()
      return int(Overflow.CONTACTS | Overflow.ROWS) * (flags[:-1] | flags[-1])

    return newton_run.Solver(model, solver, overflow, collider)

  def _other_model(self, states: states_lib.States) -> np.ndarray:
    mjm = self.mjm
    # Steel's rows also stop what would touch by the end of the step
    program = evaluator.sets(states.parts) + evaluator.calls('step')
    program += evaluator.gets('nefc', 'qpos')
    stepped = self._reference.run(program, len(states))
    after = states.replace({'qpos': stepped['qpos']})
    rows = pipeline.constraints(self._reference, after, 'nefc')['nefc']
    other = (stepped['nefc'] + rows)[:, 0] > 0
    euler = mjm.opt.integrator == mujoco.mjtIntegrator.mjINT_EULER
    damps = tree.enabled(mjm, 'EULERDAMP') or not mjm.dof_damping.any()
    other |= _turns_otherwise(mjm, states['qvel'])
    return other | (not (euler and damps))


def _loose(mjm: mujoco.MjModel) -> np.ndarray:
  """Returns which joints are free and carry a single body."""
  free = mjm.jnt_type == mujoco.mjtJoint.mjJNT_FREE
  return (
    free & (np.bincount(mjm.body_rootid)[mjm.body_rootid] == 1)[mjm.jnt_bodyid]
  )


def _turns_otherwise(mjm: mujoco.MjModel, qvel: np.ndarray) -> np.ndarray:
  """Returns the states with a spin that Steel integrates in its own way."""
  found = np.zeros(len(qvel), bool)
  loose = _loose(mjm)
  for joint in np.flatnonzero(~newton_model.scalar(mjm)):
    free = bool(mjm.jnt_type[joint] == mujoco.mjtJoint.mjJNT_FREE)
    body, dof = mjm.jnt_bodyid[joint], mjm.jnt_dofadr[joint] + 3 * free
    turn = np.linalg.norm(qvel[:, dof : dof + 3], axis=1) * mjm.opt.timestep
    # Steel stabilizes a single free body's gyroscopic force, and integrates a
    # free body's center of mass where MuJoCo integrates its origin
    gyroscopic = loose[joint] and np.ptp(mjm.body_inertia[body]) > 0
    off_center = free and mjm.body_ipos[body].any()
    found |= turn > (0 if gyroscopic or off_center else _SMALL_TURN)
  return found


def _number(name: str, text: str, kind: type) -> float:
  least = int(kind is int)
  with contextlib.suppress(ValueError):
    if (value := kind(text)) >= least:
      return value
  noun = 'whole number' if kind is int else 'number'
  wanted = f'a {noun}, {least} or more'
  raise errors.InputError(f'backend.{name}={text}: expected {wanted}')
