"""MuJoCo's step as programs: whole, up to the constraints, or rolled out."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import fields
from mujoco_parity.core import states as states_lib
from mujoco_parity.core import threads
from mujoco_parity.core.record import Overflow
from mujoco_parity.core.record import Record
from mujoco_parity.core.record import Trajectory
from mujoco_parity.core.states import States
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference.evaluator import calls
from mujoco_parity.engines.reference.evaluator import gets
from mujoco_parity.engines.reference.evaluator import Op
from mujoco_parity.engines.reference.evaluator import sets

NEXT = tuple(f'step.{name}' for name in batch.STEPPED)

_INTEGRATOR = mujoco.mjtIntegrator
_INTEGRATE = {
  int(_INTEGRATOR.mjINT_EULER): 'Euler',
  int(_INTEGRATOR.mjINT_IMPLICIT): 'implicit',
  int(_INTEGRATOR.mjINT_IMPLICITFAST): 'implicit',
}


class Trouble(NamedTuple):
  """In which states or steps MuJoCo gave up."""

  unstable: np.ndarray  # it warned of a bad number, or raised an error
  full: np.ndarray  # it ran out of memory

  @classmethod
  def take_from(cls, results: batch.Batch) -> 'Trouble':
    """Removes `failed` and `warning` from an engine's results."""
    unstable, full = np.nan_to_num(results.pop('warning')).T > 0
    return cls(unstable | results.pop('failed'), full)

  def any(self) -> np.ndarray:
    return self.unstable | self.full

  def first(self) -> int:
    """Returns how many rows come before any trouble."""
    return int(np.append(self.any(), True).argmax())

  def overflow(self) -> np.ndarray:
    return int(Overflow.OTHER) * self.full


def integrator(mjm: mujoco.MjModel) -> str | None:
  """Returns the integrator's call, if a step needs only one forward pass."""
  return _INTEGRATE.get(mjm.opt.integrator)


def is_discrete(mjm: mujoco.MjModel) -> bool:
  return bool(mjm.opt.integrator > int(mujoco.mjtIntegrator.mjINT_IMPLICITFAST))


def sleeps(mjm: mujoco.MjModel) -> bool:
  return bool(mjm.opt.enableflags & mujoco.mjtEnableBit.mjENBL_SLEEP)


def step_keeps_forward(mjm: mujoco.MjModel) -> bool:
  """Whether mjData still holds the step's first forward pass after the step.

  RK4 makes further passes, and so does a tree that falls asleep.

  Args:
    mjm: the model.
  """
  return integrator(mjm) is not None and not sleeps(mjm)


def observed(mjm: mujoco.MjModel) -> tuple[str, ...]:
  """Returns what a rollout reads after each step."""
  seen = [n for n in Trajectory.OBSERVED if n != 'tree_asleep' or sleeps(mjm)]
  return (*states_lib.EVOLVING, *seen)


def _read_rows(mjm: mujoco.MjModel, count: int) -> list[Op]:
  """Reads what `_take_rows` needs."""
  probe = np.tile(batch.probe(mjm.nv), (count, 1))
  return sets({'qfrc_inverse': probe}) + gets('efc', 'efc_J_product')


def _take_rows(results: batch.Batch) -> np.ndarray:
  """Removes the table of constraint rows from an engine's results."""
  return np.dstack([results.pop('efc'), results.pop('efc_J_product')])


def each_state(
  engine: evaluator.Engine, program: Sequence[Op], states: States
) -> batch.Batch:
  """Runs a program that writes the whole state, in each state's world."""
  count = len(states)
  return engine.run(program, count, (), threads.each(count), states.worlds)


def whole(
  engine: evaluator.Engine, mjm: mujoco.MjModel, states: States, step: bool
) -> Record:
  """Runs mj_forward, and mj_step if asked, on fresh data in each state."""
  load = calls('resetData') + sets(states.parts)
  program = load + calls('forward') + _read_rows(mjm, len(states))
  if is_discrete(mjm):  # where mj_forward may leave qacc_smooth out
    program += calls('fwdAcceleration')
  program += gets(*fields.forward_arrays(mjm), 'contact', 'solver_niter')
  if step:
    program += load + calls('step') + gets(*NEXT)
  results = each_state(engine, program + gets('warning'), states)
  return Record(
    states,
    contacts=results.pop('contact'),
    rows=batch.sort_rows(_take_rows(results)),
    iterations=results.pop('solver_niter')[:, 0],
    overflow=Trouble.take_from(results).overflow(),
    arrays=results,
  )


def constraints(
  engine: evaluator.Engine, states: States, *names: str
) -> batch.Batch:
  """Finds contacts and constraint rows, and reads the named fields."""
  program = sets(states.parts) + calls(
    'kinematics', 'comPos', 'flex', 'tendon', 'collision', 'makeConstraint'
  )
  return each_state(engine, program + gets(*names, 'warning'), states)


def rollout(
  engine: evaluator.Engine,
  plan: States,
  reads: Sequence[str] = states_lib.EVOLVING,
  driving: Mapping[str, np.ndarray] | None = None,
  rounded: Sequence[str] = (),
) -> tuple[Trajectory, Trouble]:
  """Steps one mjData from a plan's first state, under each row's driving parts.

  Args:
    engine: the MuJoCo to run.
    plan: a row for each step.
    reads: the fields to read after each step.
    driving: parts to use in place of the plan's.
    rounded: fields to round to float32 after each step.

  Returns:
    What was read, and the steps in which MuJoCo gave up.
  """
  setup = calls('resetData') + sets(plan.take(slice(1)).parts)
  program = sets({**plan.only(states_lib.DRIVING), **(driving or {})})
  program += calls('step') + evaluator.rounds(*rounded)
  program += gets(*reads, 'warning')
  results = engine.run(program, len(plan), setup, worlds=plan.worlds)
  trouble = Trouble.take_from(results)
  return Trajectory(results, trouble.overflow()), trouble
