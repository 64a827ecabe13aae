"""The newton backend, on the 4.1.0 MuJoCo packages that it needs."""

import tempfile

from absl.testing import absltest
import mujoco

from tests import fixture

# a contact, a limit and a motor, none with default parameters
_XML = """
<mujoco>
  <worldbody>
    <geom type="plane" size="1 1 1"/>
    <body pos="0 0 0.105">
      <freejoint/><geom size="0.1" solref="0.03 0.8" friction="0.6"/>
    </body>
    <body name="lever" pos="1 0 1">
      <joint name="a" axis="0 1 0" range="-5 5"
             damping="0.1" solreflimit="0.01 1"/>
      <geom size="0.05" pos="0.2 0 0"/>
    </body>
  </worldbody>
  <actuator><motor joint="a"/></actuator>
</mujoco>"""


class SolverMujocoTest(absltest.TestCase):
  def setUp(self):
    super().setUp()
    self.mjm = mujoco.MjModel.from_xml_string(_XML)

  def test_steps_match_through_contacts_and_limits(self):
    result = fixture.check(self.mjm, backend='newton', device='cpu', steps=100)
    self.assertEqual(result.verdict, 'match')
    judged = {stage.name: stage.states for stage in result.stages}
    self.assertEqual(judged['integrator'], 100)
    self.assertEqual(result.rollout.outcome, 'agrees')

  def test_a_wrong_mass_is_found(self):
    lever = self.mjm.body('lever').id
    result = fixture.check(
      self.mjm,
      backend='newton',
      backend_model=fixture.variant(self.mjm, 'body_mass', lever, 1.2),
      device='cpu',
      levels=[2],
      steps=20,
    )
    self.assertEqual(result.verdict, 'differs')
    self.assertEqual(result.findings[0].element, 'dof a')

  def test_determinism_and_sweep(self):
    with tempfile.NamedTemporaryFile('w', suffix='.xml') as file:
      file.write(_XML)
      file.flush()
      flags = (file.name, '--backend=newton', '--device=cpu', '--rounds=1')
      repeated = fixture.cli(
        'determinism',
        *flags,
        '--steps=30',
        '--override=backend.deterministic=false',
      )
      swept = fixture.cli(
        'sweep',
        *flags,
        '--vary=opt.timestep=0.002,0.004',
        '--duration=0.1',
        '--worlds=1',
      )
    self.assertEqual(repeated.code, 0, repeated.out + repeated.err)
    self.assertEqual(swept.code, 0, swept.out + swept.err)


if __name__ == '__main__':
  absltest.main()
