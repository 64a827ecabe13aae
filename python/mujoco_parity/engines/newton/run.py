"""Steps the worlds of a Newton model, by graph replay on CUDA."""

from collections.abc import Callable, Mapping
import contextlib
import dataclasses
from typing import Any

import mujoco
import newton
import numpy as np
import warp as wp

from mujoco_parity.core import batch
from mujoco_parity.core import layouts
from mujoco_parity.core import states as states_lib
from mujoco_parity.engines import interface
from mujoco_parity.engines.newton import state as newton_state
from mujoco_parity.engines.warp import runtime


@dataclasses.dataclass(frozen=True)
class Solver:
  """A solver with its model."""

  model: newton.Model
  solver: Any
  overflow: Callable[[], np.ndarray]  # each world's bits
  collider: newton.CollisionPipeline | None = None


class Engine(interface.Engine):
  """Newton holds the positions and velocities, and NumPy the rest."""

  def __init__(
    self,
    mjm: mujoco.MjModel,
    solver: Solver,
    frames: newton_state.Frames,
    forces: newton_state.Forces,
    running: Callable[[], contextlib.AbstractContextManager[None]],
    states: states_lib.States,
  ) -> None:
    super().__init__(mjm, len(states))
    self._timestep, self._worlds = mjm.opt.timestep, len(states)
    self._solver, self._frames, self._forces = solver, frames, forces
    self._running = running
    self._parts = dict(states.parts)
    self._graph = None
    self._overflow = np.zeros(len(states), int)
    with running():
      self._now, self._next = solver.model.state(), solver.model.state()
      self._control = solver.model.control()
      self._contacts = solver.collider.contacts() if solver.collider else None
    self._place()
    if solver.model.device.is_cuda:
      with running():
        self._launch()  # loads the kernels
        self._graph = runtime.captured_graph(self._launch)
    self.write(states.parts)

  def _launch(self) -> None:
    if self._solver.collider:
      self._solver.collider.collide(self._now, self._contacts)
    self._solver.solver.step(
      self._now, self._next, self._control, self._contacts, self._timestep
    )
    # a graph replays the same arrays, so the two states cannot be swapped
    for name in ('joint_q', 'joint_qd', 'body_q', 'body_qd'):
      wp.copy(getattr(self._now, name), getattr(self._next, name))

  def _place(self) -> None:
    """Writes positions and velocities, and clears the solver's memory."""
    qpos, now = self._parts['qpos'], self._now
    with self._running():
      self._solver.solver.reset(now)
      _assign(now.joint_q, self._frames.coordinates.theirs(qpos))
      _assign(
        now.joint_qd, self._frames.their_velocity(qpos, self._parts['qvel'])
      )
      newton.eval_fk(self._solver.model, now.joint_q, now.joint_qd, now)

  def _fetch(self) -> None:
    q, qd = (
      array.numpy().reshape(self._worlds, -1)
      for array in (self._now.joint_q, self._now.joint_qd)
    )
    with np.errstate(all='ignore'):
      self._parts['qpos'] = qpos = self._frames.coordinates.ours(q.copy())
      self._parts['qvel'] = self._frames.our_velocity(qpos, qd.copy())

  def _push(self) -> batch.Batch:
    """Gives Newton MuJoCo's forces, and returns the next act and history."""
    self._fetch()
    with self._running(), np.errstate(all='ignore'):
      found = self._forces(self._parts)
      force = self._frames.their_force(self._parts['qpos'], found['force'])
      _assign(self._control.joint_f, force)
    return {name: found[name] for name in ('act', 'history') if name in found}

  def write(self, parts: Mapping[str, np.ndarray]) -> None:
    self._fetch()
    self._parts.update(parts)
    if parts.keys() & {'qpos', 'qvel'}:
      self._place()
    self._steady = self._forces.steady(self._parts)
    if self._steady:
      self._push()

  def step(self, count: int = 1) -> None:
    with self._running():
      for _ in range(count):
        if not self._steady:
          self._parts.update(self._push())
        if self._graph is None:
          self._launch()
        else:
          wp.capture_launch(self._graph)
        self._parts['time'] = self._parts['time'] + self._timestep
      wp.synchronize_device()
      self._overflow = self._solver.overflow()
    self._fetch()

  def forward(self) -> None:
    """Does nothing, since only the state can be read."""

  def links(self) -> np.ndarray:
    """Returns the (worlds, links, 4, 4) poses."""
    flat = self._now.body_q.numpy()
    poses = np.tile(np.eye(4), (len(flat), 1, 1))
    poses[:, :3, 3] = flat[:, :3]
    poses[:, :3, :3] = layouts.matrices(flat[:, [6, 3, 4, 5]]).reshape(-1, 3, 3)
    return poses.reshape(self._worlds, -1, 4, 4)

  def field(self, name: str) -> np.ndarray | None:
    kept = ('time', 'qpos', 'qvel', 'act', 'history', *states_lib.DRIVING)
    return self._parts.get(name) if name in kept else None

  def mishaps(self) -> interface.Mishaps:
    return interface.Mishaps.of(self._overflow)

  def memory(self) -> int:
    sizes: dict[int, int] = {}
    seen: set[int] = set()
    left = [self._solver, self._now, self._next, self._control, self._contacts]
    while left:
      if id(each := left.pop()) in seen:
        continue
      seen.add(id(each))
      if isinstance(each, wp.array):
        sizes[each.ptr] = max(sizes.get(each.ptr, 0), each.capacity)
      elif isinstance(each, dict | list | tuple):
        left += each.values() if isinstance(each, dict) else each
      elif type(each).__module__.startswith(
        ('newton', 'mujoco_warp', __name__)
      ):
        left += getattr(each, '__dict__', {}).values()
    return sum(sizes.values())


def _assign(array: wp.array, values: np.ndarray) -> None:
  array.assign(values.astype(np.float32).ravel())
