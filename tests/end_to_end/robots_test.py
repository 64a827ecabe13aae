"""Unchanged real robots raise no false alarm, and causes are confirmed."""

from absl.testing import absltest
from absl.testing import parameterized
import mujoco

from mujoco_parity.io import models
from tests import fixture
from tests import robots

_ROUGH = """<mujoco>
<asset><hfield name="ground" nrow="9" ncol="9" size="1 1 0.1 1"/></asset>
<worldbody><geom name="ground" type="hfield" hfield="ground"/>
<body pos="0.01 0.02 0.048"><freejoint/>
<geom name="slab" type="box" size="0.3 0.3 0.05"/></body>
</worldbody></mujoco>"""
_FALLING = """<mujoco><worldbody>
<geom type="plane" size="1 1 1" solimp="0.95 0.5 0.01"/>
<body pos="0 0 0.045"><freejoint/>
<geom size="0.05" solimp="0.95 0.5 0.01"/></body>
</worldbody></mujoco>"""
_MOTOR = """<mujoco><option {}/><worldbody><body>
<joint name="pin" axis="0 1 0" damping="1"/><geom size="0.1" pos="0.2 0 0"/>
</body></worldbody><actuator><motor joint="pin" {}/></actuator></mujoco>"""
_RK4 = '<option integrator="RK4"/><worldbody>'
_PID = """<mujoco><worldbody><body><joint name="pin" axis="0 1 0"/>
<geom size="0.1" pos="0.2 0 0"/></body></worldbody>
<actuator><pid joint="pin" kp="20" kv="1"/></actuator></mujoco>"""


def _causes(result):
  return {finding.cause and finding.cause.id for finding in result.findings}


class RobotsTest(parameterized.TestCase):
  @parameterized.parameters(
    'ur5e', 'arm26', 'myo_finger', 'ant', 'half_cheetah'
  )
  def test_it_matches(self, name):
    with models.quiet():
      result = fixture.check(robots.spec(name))
    self.assertEqual(result.verdict, 'match', fixture.lines(result))
    self.assertGreaterEqual(result.native_share, 0.9)

  def test_a_limit_that_rounding_misses_by_one_step_is_chaos(self):
    with models.quiet():
      result = fixture.check(robots.spec('myo_finger'), steps=400, seed=1010)
    self.assertEqual(result.verdict, 'match', fixture.lines(result))

  def test_the_shadow_hand_differs_only_by_its_one_iteration(self):
    hand = robots.path('shadow_hand')
    result = fixture.check(hand, levels=(1, 2))
    self.assertEqual(fixture.stages(result), ['solver'])
    self.assertContainsSubset(
      _causes(result), {'iteration_limit', 'warm_start'}
    )
    more = ['opt.iterations=100', 'opt.ls_iterations=50']
    self.assertEqual(fixture.check(hand, override=more).verdict, 'match')

  @parameterized.parameters(
    ('', 'delay="0.006" nsample="5"'),
    ('', 'delay="0.005" nsample="5" interp="linear"'),
    ('integrator="discrete"', ''),
  )
  def test_delays_and_the_discrete_integrator(self, option, motor):
    mjm = mujoco.MjModel.from_xml_string(_MOTOR.format(option, motor))
    self.assertEqual(fixture.check(mjm).verdict, 'match')
    if motor:
      late = fixture.variant(mjm, 'actuator_delay', 0, shift=0.002)
      result = fixture.check(mjm, backend_model=late)
      self.assertEqual(fixture.stages(result), ['actuation'])

  def test_an_actuator_with_several_controls(self):
    mjm = mujoco.MjModel.from_xml_string(_PID)
    self.assertGreater(mjm.nu, mjm.nactuator)
    self.assertEqual(fixture.check(mjm, steps=40).verdict, 'match')


class CausesTest(absltest.TestCase):
  def test_contact_cap_of_a_height_field(self):
    result = fixture.check(mujoco.MjModel.from_xml_string(_ROUGH), steps=1)
    self.assertEqual(result.findings[0].cause.id, 'contact_cap')

  def test_falling_impedance(self):
    result = fixture.check(mujoco.MjModel.from_xml_string(_FALLING), steps=1)
    self.assertEqual(_causes(result), {'falling_impedance'})

  def test_line_search_limit(self):
    short = fixture.example('humanoid')
    short.opt.ls_iterations, short.opt.iterations = 1, 3
    result = fixture.check(
      short, levels=(1,), override='flag.warmstart=disable'
    )
    self.assertContainsSubset(
      _causes(result), {'line_search_limit', 'iteration_limit'}
    )
    self.assertNotEmpty(result.findings)

  def test_rk4_passes_a_step_down_to_its_inner_passes(self):
    # the ball touches the floor only within the step
    text = _FALLING.replace('0.045', '0.0501').replace('<worldbody>', _RK4)
    mjm = mujoco.MjModel.from_xml_string(text)
    state = {'qvel': [[0, 0, -1, 0, 0, 0]]}
    (finding,) = fixture.check(mjm, states=state).findings
    self.assertEqual(finding.cause.id, 'inner_forward_pass')

  def test_a_planted_fault_gets_no_borrowed_cause(self):
    mjm = mujoco.MjModel.from_xml_path(fixture.case('warp_contact_order_only'))
    variant = fixture.variant(
      mjm, 'geom_size', (mjm.geom('crate').id, 2), shift=1e-4
    )
    result = fixture.check(mjm, backend_model=variant, keyframe=0, steps=1)
    self.assertEqual(_causes(result), {None})


if __name__ == '__main__':
  absltest.main()
