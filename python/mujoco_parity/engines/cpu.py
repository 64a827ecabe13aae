"""CPU MuJoCo as an Engine: the reference, converged or not, and shadows."""

from collections.abc import Collection, Mapping, Sequence
import concurrent.futures

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import states as states_lib
from mujoco_parity.core import threads
from mujoco_parity.core.change import Change
from mujoco_parity.core.states import States
from mujoco_parity.core.worlds import Worlds
from mujoco_parity.engines import interface
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.engines.reference.evaluator import Op

_STATE = (*states_lib.EVOLVING, *states_lib.DRIVING)
_ROUNDED = ('qpos', 'qvel', 'act')
_WORLDS_A_THREAD = 4  # fewer worlds are not worth starting a thread
# An evaluator's program skips a value that is not finite, so this is written in
# its place. MuJoCo treats it as a bad number too.
_BAD_NUMBER = 1e30


def convergence(mjm: mujoco.MjModel) -> Change:
  """Returns the settings with which MuJoCo's solver converges on a model.

  All solvers minimize one convex cost, so its minimum is defined by the model
  alone. Newton's reaches it in the fewest iterations, but its Hessian is too
  large for flexes. No option becomes looser than the model's own, and those
  that change the problem, such as noslip_iterations, are kept.

  Args:
    mjm: the model.
  """
  opt, newton = mjm.opt, int(mujoco.mjtSolver.mjSOL_NEWTON)
  solver = int(opt.solver) if mjm.nflex else newton
  wanted = {
    'solver': solver,
    'iterations': max(opt.iterations, 200 if solver == newton else 2000),
    'ls_iterations': max(opt.ls_iterations, 100),
    'tolerance': min(opt.tolerance, 1e-10),
    'ls_tolerance': min(opt.ls_tolerance, 0.01),
  }
  changed = {k: v for k, v in wanted.items() if v != getattr(opt, k)}
  return Change.of(*(f'opt.{k}={v!r}' for k, v in changed.items()))


def converged(mjm: mujoco.MjModel) -> mujoco.MjModel:
  """Returns the model with its solver set to converge."""
  return convergence(mjm).model(mjm)


class Engine(interface.Engine):
  """Steps worlds on all cores, and keeps their state in float64.

  As a rule the state alone determines a step. The worlds then take turns on one
  mjData for each thread, and only the arrays that were ever asked for are
  copied out. Sleeping trees, plugins and flexes keep more in mjData, so in such
  a model each world has its own mjData.
  """

  def __init__(
    self,
    mjm: mujoco.MjModel,
    states: States,
    build: evaluator.Engine | None = None,
    rounds: bool = False,
    lacking: Collection[str] = (),
  ) -> None:
    """Starts a world in each state.

    Args:
      mjm: the model, which must not change afterwards.
      states: the initial states. Their `worlds` give each world's model
        parameters, if any.
      build: the MuJoCo that holds `mjm`; by default, the installed one.
      rounds: whether to round the state to float32 after each step, as a shadow
        does.
      lacking: the arrays that the build never computes.
    """
    super().__init__(mjm, len(states))
    self._rounds, self._lacking = rounds, lacking
    self._shares_data = not (pipeline.sleeps(mjm) or mjm.nplugin or mjm.nflex)
    build = build or evaluator.installed(mjm)
    copies = 1 if self._shares_data else len(states)
    self._builds = [build.with_own_data() for _ in range(copies)]
    self._worlds = states.worlds
    default = states_lib.read(mujoco.MjData(mjm))
    # a build of another version of MuJoCo may lack a part
    self._default = {k: v for k, v in default.items() if build.has(k)}
    self._state = {
      name: np.tile(values, (len(self), 1))
      for name, values in self._default.items()
    }
    self.write(states.parts)
    self._outputs: dict[str, np.ndarray | None] = {}  # all that were asked for
    self._last: tuple[list[Op], Worlds | None] = [], None
    self._was_reset = np.zeros(len(self), bool)  # since the last program
    self._mishaps = super().mishaps()

  def write(self, parts: Mapping[str, np.ndarray]) -> None:
    for name in parts.keys() & self._state.keys():
      shape = self._state[name].shape
      self._state[name] = np.array(parts[name], float).reshape(shape)

  def take_up(self, parts: Mapping[str, np.ndarray]) -> None:
    """Writes only the entries that were changed in a float32 copy of the state.

    The other entries keep all of their digits.

    Args:
      parts: what `read` gave, after the caller has held it in float32.
    """
    for name in parts.keys() & self._state.keys():
      ours = self._state[name]
      theirs = np.asarray(parts[name]).reshape(ours.shape)
      with np.errstate(over='ignore'):
        same = ours.astype(np.float32) == theirs.astype(np.float32)
      self._state[name] = np.where(same, ours, theirs)

  def set_worlds(self, worlds: Worlds | None) -> None:
    self._worlds = worlds

  def reset(self, chosen: np.ndarray) -> None:
    default = dict(self._default)
    if self._worlds and 'qpos0' in self._worlds.edits:
      default['qpos'] = self._worlds.filled('qpos0', self.mjm.qpos0)
    for name, values in default.items():
      self._state[name] = np.where(chosen[:, None], values, self._state[name])
    if self._shares_data:
      self._was_reset = self._was_reset | chosen
      self._outputs = {k: self._cleared(k, v) for k, v in self._outputs.items()}
      return
    for world in np.flatnonzero(chosen).tolist():
      own = self._worlds and self._worlds.take([world])
      self._builds[world].run(evaluator.calls('resetData'), 1, worlds=own)
    self._outputs.clear()

  def step(self, count: int = 1) -> None:
    rounding = evaluator.rounds(*_ROUNDED) if self._rounds else []
    self.run((evaluator.calls('step') + rounding) * count)

  def forward(self) -> None:
    self.run(evaluator.calls('forward'))

  def run(self, program: Sequence[Op]) -> batch.Batch:
    """Runs any program in each world, such as a step with one stage replaced.

    Args:
      program: the operations to run. They find the world's state in mjData, and
        may advance it. The arrays that they write have a row for each world.

    Returns:
      What the program read, among other arrays.
    """
    state, bad = dict(self._state), np.zeros(len(self), bool)
    for name, values in state.items():
      if not (finite := np.isfinite(values)).all():
        state[name] = np.where(finite, values, _BAD_NUMBER)
        bad |= ~finite.all(axis=1)
    program = [*evaluator.sets(state), *program]
    reads = evaluator.gets(*states_lib.EVOLVING, *self._outputs, 'warning')
    found = self._in_each_world(program + reads, self._worlds)
    trouble = pipeline.Trouble.take_from(found)
    self._mishaps = interface.Mishaps(
      trouble.overflow(), trouble.unstable | bad
    )
    self._state |= {n: found[n] for n in states_lib.EVOLVING if n in found}
    self._outputs = {name: found.get(name) for name in self._outputs}
    self._was_reset = np.zeros(len(self), bool)
    if self._shares_data:
      self._last = program, self._worlds
    return found

  def _in_each_world(
    self, program: Sequence[Op], worlds: Worlds | None
  ) -> batch.Batch:
    count = min(threads.count(), max(len(self) // _WORLDS_A_THREAD, 1))
    if self._shares_data:
      return self._builds[0].run(program, len(self), (), count, worlds)

    def one(world: int) -> batch.Batch:
      row = slice(world, world + 1)
      own = [(k, n, v if v is None else v[row]) for k, n, v in program]
      return self._builds[world].run(own, 1, worlds=worlds and worlds.take(row))

    with concurrent.futures.ThreadPoolExecutor(count) as pool:
      return batch.join(list(pool.map(one, range(len(self)))))

  def field(self, name: str) -> np.ndarray | None:
    if name in _STATE:
      return self._state.get(name)
    if name in self._lacking:
      return None
    if name not in self._outputs:
      # where worlds share an mjData, the last program has to be run again
      program, worlds = self._last
      reads = evaluator.gets(name, 'warning')
      found = self._in_each_world(program + reads, worlds).get(name)
      self._outputs[name] = self._cleared(name, found)
    return self._outputs[name]

  def _cleared(self, name: str, values: np.ndarray | None) -> np.ndarray | None:
    """Returns an output, cleared in the worlds that were reset."""
    if values is None or not self._was_reset.any():
      return values
    values = values.copy()
    values[self._was_reset] = np.nan if name in batch.TABLES else 0
    return values

  def mishaps(self) -> interface.Mishaps:
    return self._mishaps
