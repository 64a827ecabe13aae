"""Pinocchio: a second float64 opinion on poses, M, bias and smooth dynamics."""

from collections.abc import Mapping

import mujoco
import numpy as np
import pinocchio as pin

from mujoco_parity.core import batch
from mujoco_parity.core import layouts
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.record import Record
from mujoco_parity.engines import backend
from mujoco_parity.engines import cpu
from mujoco_parity.engines import tree
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference.evaluator import calls
from mujoco_parity.engines.reference.evaluator import gets
from mujoco_parity.engines.reference.evaluator import sets

_JOINT = mujoco.mjtJoint


def _joints(mjm: mujoco.MjModel, joint: int) -> list[pin.JointModel]:
  kind, axis = mjm.jnt_type[joint], mjm.jnt_axis[joint]
  if kind == _JOINT.mjJNT_HINGE:
    return [pin.JointModelRevoluteUnaligned(*axis)]
  if kind == _JOINT.mjJNT_SLIDE:
    return [pin.JointModelPrismaticUnaligned(*axis)]
  # unlike a free flyer, these two have MuJoCo's velocities: linear in the
  # world's frame, and angular in the body's
  if kind == _JOINT.mjJNT_FREE:
    return [pin.JointModelTranslation(), pin.JointModelSpherical()]
  return [pin.JointModelSpherical()]


class Backend(backend.Backend):
  """The articulated-body algorithm, under the forces that MuJoCo computes."""

  def __init__(self, mjm: mujoco.MjModel, options: backend.Options) -> None:
    super().__init__(mjm, options)
    backend.pick_device(options.device, self.devices())
    tree.refuse('pinocchio', mjm, {})
    self._tree, self._coordinates = tree.Tree(mjm), tree.Coordinates(mjm)
    self._mujoco = evaluator.installed(mjm)
    self._model = model = pin.Model()
    # the joint that carries each link, and the link's pose in it
    self._frames: list[tuple[int, np.ndarray]] = []
    for link in self._tree.links:
      joint, at = 0, np.eye(4)
      if link.parent != tree.WORLD:
        joint, at = self._frames[link.parent]
      at = at @ link.placement
      for each in _joints(mjm, link.joint) if link.joint is not None else ():
        joint = model.addJoint(joint, each, pin.SE3(at), str(model.njoints))
        at = np.eye(4)
      if link.body is not None:
        inertia = pin.Inertia(*self._tree.inertia(link.body))
        model.appendBodyToJoint(joint, inertia, pin.SE3(at))
      self._frames.append((joint, at))
    model.armature = mjm.dof_armature.copy()
    model.gravity.linear = tree.gravity(mjm)
    self._data = model.createData()

  def output_names(self) -> list[str]:
    return ['xpos', 'xquat', 'M', 'qfrc_bias', 'qacc_smooth']

  def evaluate(self, states: states_lib.States, step: bool) -> Record:
    result = self._forward(states.parts)
    del result['correction']
    # MuJoCo takes the steps of a rollout, so none is Pinocchio's to judge
    return Record(states, result)

  def _forward(self, state: Mapping[str, np.ndarray]) -> batch.Batch:
    """Returns Pinocchio's fields, and a `correction` force.

    With that force applied, MuJoCo has Pinocchio's smooth acceleration.
    """
    program = sets(state) + calls('forward', 'fwdAcceleration')
    program += gets('xpos', 'xquat', 'M', 'qfrc_bias', 'qfrc_smooth')
    given = self._mujoco.run(program, len(state['time']))

    model, data = self._model, self._data
    lower, upper = layouts.mass_entries(self.mjm)
    rows = []
    for q, v, force in zip(
      self._coordinates.theirs(state['qpos']),
      state['qvel'].astype(float),
      given['qfrc_smooth'] + given['qfrc_bias'],
      strict=True,
    ):
      pin.forwardKinematics(model, data, q)
      links = [data.oMi[joint].homogeneous @ at for joint, at in self._frames]
      rows.append((
        np.array(links),
        np.atleast_2d(pin.crba(model, data, q))[upper, lower],
        np.array(pin.nonLinearEffects(model, data, q, v), ndmin=1),
        np.array(pin.aba(model, data, q, v, force), ndmin=1),
      ))  # fmt: skip
    poses, mass, bias, qacc = map(np.array, zip(*rows, strict=True))
    inertial = layouts.mass_times(self.mjm, given['M'], qacc)
    return {
      **self._tree.poses(poses, given),
      'M': mass,
      'qfrc_bias': bias,
      'qacc_smooth': qacc,
      'correction': inertial - given['qfrc_smooth'],
    }

  def start(self, states: states_lib.States) -> cpu.Engine:
    return _Engine(self, states)


class _Engine(cpu.Engine):
  """MuJoCo's constraints and integrator over Pinocchio's smooth dynamics."""

  def __init__(self, owner: Backend, states: states_lib.States) -> None:
    super().__init__(owner.mjm, states, owner._mujoco)
    self._owner = owner

  def _corrected(self, call: str) -> None:
    state = self.read(*states_lib.EVOLVING, *states_lib.DRIVING)
    applied = state['qfrc_applied'] + self._owner._forward(state)['correction']
    self.run(sets({'qfrc_applied': applied}) + calls(call))

  def step(self, count: int = 1) -> None:
    for _ in range(count):
      self._corrected('step')

  def forward(self) -> None:
    self._corrected('forward')

  def field(self, name: str) -> np.ndarray | None:
    # the other arrays are MuJoCo's own
    is_state = name in states_lib.EVOLVING + states_lib.DRIVING
    return super().field(name) if is_state else None
