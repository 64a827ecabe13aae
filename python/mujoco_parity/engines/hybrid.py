"""CPU MuJoCo with the first stages of each step taken from a backend.

At each step the backend is given the hybrid's own state. The backend's results
replace MuJoCo's up to one stage, and MuJoCo computes the rest of the step from
them. A stage's results depend on all earlier stages. So the effect of one stage
alone is the difference between two hybrids: the one that takes that stage from
the backend, and the one that stops just before it.
"""

from collections.abc import Callable, Collection

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import batch
from mujoco_parity.core import elements
from mujoco_parity.core import fields
from mujoco_parity.core.record import Record
from mujoco_parity.core.states import States
from mujoco_parity.engines import cpu
from mujoco_parity.engines import interface
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.engines.reference import staged
from mujoco_parity.engines.reference.evaluator import Op

# The integrator is left out: a hybrid that took it too would be the backend.
STAGES = fields.STAGES[: fields.STAGES.index('integrator')]

# Returns a backend's forward pass in some states, in the layout of the hybrid's
# model, with each form of a pose and with its overflow.
Source = Callable[[States], Record]

_FORCE = batch.ROW.index('force')


def depth(mjm: mujoco.MjModel, states: States) -> staged.Depth:
  """Returns how far a model's step can be given a backend's results.

  Args:
    mjm: the model.
    states: states in which to test that the stages add up to mj_step.

  Raises:
    InconclusiveError: if the depth does not reach the contacts.
  """
  found = staged.deepest(evaluator.installed(mjm), mjm, states, step=True)
  if found < staged.Depth.CONTACTS or pipeline.sleeps(mjm):
    raise errors.InconclusiveError(
      "MuJoCo's public functions cannot take this model's step stage by stage"
    )
  return found


def up_to(stage: str, record: Record) -> Record:
  """Returns the part of a record that belongs to `stage` or an earlier one."""
  taken = STAGES[: STAGES.index(stage) + 1]
  names = {field.array for field in fields.FIELDS if field.stage in taken}
  names.update(staged.ALIASES)
  rows = record.rows if 'constraints' in taken else None
  if rows is not None and 'solver' not in taken:
    rows = rows.copy()
    rows[..., _FORCE] = np.nan
  return Record(
    record.states,
    {name: values for name, values in record.arrays.items() if name in names},
    record.contacts if 'collision' in taken else None,
    rows,
  )


def pair_codes(mjm: mujoco.MjModel, contacts: np.ndarray) -> np.ndarray:
  """Returns the pair of each row in a table of contacts; -1 for padding."""
  geoms = contacts[..., batch.CONTACT['geom']]
  codes = elements.pair_code(mjm, np.nan_to_num(geoms))
  return np.where(np.isnan(geoms[..., 0]), -1, codes)


class Engine(cpu.Engine):
  """Steps MuJoCo on a backend's results of the first stages."""

  def __init__(
    self,
    mjm: mujoco.MjModel,
    states: States,
    source: Source,
    depth: staged.Depth,
    stage: str,
    pairs: Collection[int] | None = None,
  ) -> None:
    """Starts a world in each state.

    Args:
      mjm: the reference's model.
      states: the initial states, with their worlds, as in cpu.Engine.
      source: runs the backend.
      depth: what `depth` returned for the model.
      stage: the last of STAGES that is the backend's.
      pairs: if the stage is collision, the codes of the geom pairs whose
        contacts to take from the backend; by default all.
    """
    super().__init__(mjm, states)
    self._source, self._depth, self._stage = source, depth, stage
    self._pairs = None if pairs is None else list(pairs)
    self._starts = states

  def step(self, count: int = 1) -> None:
    overflow, unstable = interface.Mishaps.of(np.zeros(len(self), int))
    for _ in range(count):
      self._advance(integrate=True)
      overflow |= self._mishaps.overflow
      unstable |= self._mishaps.unstable
    self._mishaps = interface.Mishaps(overflow, unstable)

  def forward(self) -> None:
    self._advance(integrate=False)

  def _advance(self, integrate: bool) -> None:
    unstable = self._restart_unstable()
    states = States(self._starts.replace(self._state).parts, self._worlds)
    record = self._source(states)
    given = up_to(self._stage, record)
    if self._pairs is not None and given.contacts is not None:
      given = given.replace(contacts=self._mixed(given.contacts))
    if integrate and pipeline.integrator(self.mjm) is None:
      self._step_in_several_passes(given)
    else:
      self.run(self._program(given, integrate))
    overflow = 0 if record.overflow is None else record.overflow
    self._mishaps = interface.Mishaps(
      self._mishaps.overflow | overflow, self._mishaps.unstable | unstable
    )

  def _restart_unstable(self) -> np.ndarray:
    """Resets the worlds that blew up, as mj_step does but its stages don't."""
    moving = np.hstack(list(self.read('qpos', 'qvel', 'act').values()))
    unstable = ~(np.abs(moving) < mujoco.mjMAXVAL).all(axis=1)
    if unstable.any():
      self.reset(unstable)
    return unstable

  def _program(self, given: Record, integrate: bool) -> list[Op]:
    program = staged.operations(
      self.mjm, self._depth, self._state, given, integrate, collide=False
    )
    sensed = {
      field.array: given.arrays[field.array]
      for field in fields.FIELDS
      if field.stage == 'sensors' and field.array in given.arrays
    }
    # drop the program's reads, which only the judge needs
    kept = [op for op in program if op[0] != evaluator.GET]
    return kept + evaluator.sets(sensed)

  def _mixed(self, theirs: np.ndarray) -> np.ndarray:
    """Returns the backend's contacts for chosen pairs, MuJoCo's for others."""
    assert self._pairs is not None
    collide = evaluator.calls('kinematics', 'comPos', 'flex', 'collision')
    ours = self.run(collide + evaluator.gets('contact'))['contact']
    table = np.concatenate([ours, theirs], axis=1)
    codes = pair_codes(self.mjm, table)
    is_theirs = np.arange(table.shape[1]) >= ours.shape[1]
    dropped = (codes < 0) | (np.isin(codes, self._pairs) != is_theirs)
    table[dropped] = np.nan
    order = np.argsort(dropped, axis=1, kind='stable')
    return np.take_along_axis(table, order[:, :, None], axis=1)

  def _step_in_several_passes(self, given: Record) -> None:
    """Takes MuJoCo's RK4 step, plus the backend's change to the first qacc."""
    qacc = evaluator.gets('qacc')
    ours = self.run(evaluator.calls('forward') + qacc)['qacc']
    theirs = self.run(self._program(given, integrate=False) + qacc)['qacc']
    super().step()
    kick = self.mjm.opt.timestep * (theirs - ours)
    self.write({'qvel': self._state['qvel'] + kick})
