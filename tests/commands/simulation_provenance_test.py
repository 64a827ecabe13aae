"""check_simulation refuses a model that cannot have made the data."""

from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import mujoco_warp as mjw
import numpy as np
import warp as wp

import mujoco_parity
from mujoco_parity.commands.check import checking
from mujoco_parity.engines.warp import runtime
from mujoco_parity.engines.warp import worlds as warp_worlds
from tests import fixture
from tests import simulations

_WORLDS = 8


class _AcceptedError(Exception):
  """The check itself has begun."""


def setUpModule():
  runtime.initialize()


def _humanoid():
  mjm = fixture.example('humanoid')
  mjm.dof_frictionloss[6:8] = 0.1
  return mjm


def _stepped(mjm, *names):
  fields = simulations.randomized(mjm, _WORLDS, names, spread=0.1)
  return simulations.on_warp(mjm, _WORLDS, fields, steps=25, set_const=False)


class ProvenanceTest(parameterized.TestCase):
  def assertAccepted(self, *simulation):
    with mock.patch.object(checking.Job, 'check', side_effect=_AcceptedError):
      with self.assertRaises(_AcceptedError):
        mujoco_parity.check_simulation(*simulation)

  @parameterized.parameters(
    'body_mass body_ipos body_pos body_inertia dof_armature dof_damping '
    'dof_frictionloss geom_friction geom_solref actuator_gainprm'.split()
  )
  def test_the_nominal_model_of_randomized_worlds_is_refused(self, name):
    mjm = _humanoid()
    m, d = _stepped(mjm, name)
    with self.assertRaisesRegex(mujoco_parity.InputError, 'cannot have made'):
      mujoco_parity.check_simulation(mjm, mjw.put_model(mjm), d)
    self.assertAccepted(mjm, m, d)

  @parameterized.parameters('ctrl', 'qpos', 'qvel', 'xfrc_applied')
  def test_a_state_that_was_set_since_the_step_is_accepted(self, name):
    mjm = _humanoid()
    m, d = _stepped(mjm)
    self.assertAccepted(mjm, m, d)
    for spread in (0.01, 0.3)[name == 'ctrl' :]:
      array = getattr(d, name).numpy()
      array += np.random.default_rng(0).normal(0, spread, array.shape)
      self.assertAccepted(mjm, m, d)

  @parameterized.parameters(
    mjw.forward, mjw.kinematics, mjw.set_const, mjw.reset_data
  )
  def test_data_that_was_partly_computed_again_is_accepted(self, call):
    mjm = _humanoid()
    m, d = _stepped(mjm)
    call(m, d)
    self.assertAccepted(mjm, m, d)

  def test_a_fault_of_the_engine_is_a_finding_and_no_refusal(self):
    mjm = _humanoid()

    def faulty(call):
      def run(m, d):
        m = warp_worlds.shallow_copy(m)
        m.dof_damping = wp.array(1.1 * m.dof_damping.numpy())
        call(m, d)

      return run

    with mock.patch.multiple(
      mjw, step=faulty(mjw.step), forward=faulty(mjw.forward)
    ):
      self.assertAccepted(mjm, *_stepped(mjm))


if __name__ == '__main__':
  absltest.main()
