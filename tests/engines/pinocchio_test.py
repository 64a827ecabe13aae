"""Pinocchio as a second opinion on smooth dynamics."""

from absl.testing import absltest
from absl.testing import parameterized
import cmeel_pth  # noqa: F401 (pin's .pth file does this, but not under Bazel)
import mujoco
import numpy as np

from mujoco_parity.commands.check import checking
from mujoco_parity.core import states as states_lib
from mujoco_parity.engines import backend
from mujoco_parity.engines import registry
from mujoco_parity.engines.reference import pipeline
from tests import fixture

# unit masses at the ends of two unit links, stretched out
_PENDULUM = """
<mujoco>
  <option gravity="0 0 0"/>
  <worldbody><body>
    <joint axis="0 0 1"/>
    <inertial pos="1 0 0" mass="1" diaginertia="1e-14 1e-14 1e-14"/>
    <body pos="1 0 0">
      <joint axis="0 0 1"/>
      <inertial pos="1 0 0" mass="1" diaginertia="1e-14 1e-14 1e-14"/>
    </body>
  </body></worldbody>
</mujoco>"""


def _pinocchio(mjm):
  return registry.find('pinocchio')(mjm, backend.Options())


def _model(name):
  if name == 'linkage':
    return mujoco.MjModel.from_xml_path(
      str(fixture.ROOT / 'tests' / 'models' / 'linkage.xml')
    )
  return fixture.example(name)


class PinocchioTest(parameterized.TestCase):
  def test_two_link_pendulum_by_hand(self):
    mjm = mujoco.MjModel.from_xml_string(_PENDULUM)
    state = states_lib.initial(mjm).replace({'qfrc_applied': [[1, 0]]})
    found = _pinocchio(mjm).evaluate(state, False).arrays
    np.testing.assert_allclose(found['M'], [[5, 2, 1]], rtol=1e-12)
    np.testing.assert_allclose(found['qacc_smooth'], [[1, -2]], rtol=1e-12)

  @parameterized.parameters('humanoid', 'arm', 'contacts', 'linkage')
  def test_agrees_with_mujoco_in_float64(self, name):
    job = checking.Job(_model(name), checking.Request())
    states = job.sample().states
    ours = pipeline.whole(job.reference, job.mjm, states, False).arrays
    theirs = _pinocchio(job.mjm).evaluate(states, False).arrays
    for field in ('xpos', 'M', 'qfrc_bias', 'qacc_smooth'):
      error = np.abs(theirs[field] - ours[field]).max(axis=1)
      relative = error / np.abs(ours[field]).max(axis=1)
      self.assertLess(relative.max(), 1e-9, field)

  def test_claims_only_the_stages_that_it_computes(self):
    result = fixture.check(_model('humanoid'), backend='pinocchio', steps=40)
    self.assertEqual(result.verdict, 'match')
    self.assertEqual(
      [stage.name for stage in result.stages],
      ['kinematics', 'mass', 'bias', 'smooth'],
    )
    self.assertContainsSubset(
      ['contact.dist', 'qacc', 'step.qvel'], result.coverage.not_compared
    )
    self.assertEqual(result.rollout.outcome, 'agrees')

  def test_a_wrong_mass_is_found(self):
    mjm = _model('arm')
    heavier = fixture.variant(mjm, 'body_mass', mjm.body('forearm').id, 1.01)
    result = fixture.check(
      mjm, backend='pinocchio', backend_model=heavier, steps=20
    )
    self.assertEqual(result.verdict, 'differs')
    self.assertEqual(fixture.stages(result)[0], 'mass')

  def test_refuses_inertia_that_is_not_in_the_tree(self):
    result = fixture.check(
      _model('arm'),
      backend='pinocchio',
      override='tendon_armature=0 0.1',
      steps=2,
    )
    self.assertEqual(result.verdict, 'inconclusive')
    self.assertIn('tendon armature', result.reason)


if __name__ == '__main__':
  absltest.main()
