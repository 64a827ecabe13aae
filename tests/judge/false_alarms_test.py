"""Sound backends, on models whose rounding once looked like a fault."""

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

from mujoco_parity.core import states as states_lib
from mujoco_parity.judge import alignment
from tests import cpu
from tests import fixture

_ASLEEP = """<mujoco><option><flag sleep="enable"/></option><worldbody>
  <geom type="plane" size="1 1 1"/>
  <body pos=".1 .2 .3" euler="10 20 30" sleep="init"><freejoint/>
    <geom size=".05"/></body>
  <body pos="1 0 1"><joint axis="0 1 0" ref="7"/><geom size=".05" pos=".2 0 0"/>
  </body></worldbody></mujoco>"""
_PEBBLE = """<mujoco><option integrator="{}"/><worldbody>
  <geom type="ellipsoid" size=".5 .4 .1"/>
  <body name="pebble" pos=".01 0 .148"><freejoint/><site name="skin" size=".2"/>
    <geom type="ellipsoid" size=".1 .07 .05"/></body></worldbody>
  <actuator><adhesion body="pebble" ctrlrange="0 1" gain="50"/></actuator>
  <sensor><touch site="skin"/></sensor>
</mujoco>"""

_SERVOS = """<mujoco><worldbody>
  <body><joint name="a" ref="57"/><geom size=".1" pos=".1 0 0"/></body>
  <body pos="1 0 0"><joint name="b"/><geom size=".1"/></body></worldbody>
  <actuator>{}<position joint="a" kp="1e4"/></actuator></mujoco>"""
_DELAYED = """<mujoco><option timestep="0.004"/><worldbody>
  <body><joint name="a" axis="0 1 0"/><geom size=".1" pos=".3 0 0"/></body>
  </worldbody><sensor>
  <jointvel joint="a" delay="0.0101" nsample="8" interp="linear"/>
</sensor></mujoco>"""


class FalseAlarmTest(fixture.TestCase):
  def test_a_tree_that_starts_asleep(self):
    mjm = mujoco.MjModel.from_xml_string(_ASLEEP)
    self.assert_verdict(cpu.check(mjm, steps=60), 'match')

  @parameterized.product(integrator=['discrete', 'RK4'], gain=[1, 1.01])
  def test_a_stage_that_is_judged_whole_after_an_allowed_contact(
    self, integrator, gain
  ):
    def change(mjm):
      mjm.opt.ccd_iterations = 100
      mjm.opt.ccd_tolerance *= 0.37  # so that the search stops elsewhere
      mjm.actuator_gainprm *= gain

    mjm = mujoco.MjModel.from_xml_string(_PEBBLE.format(integrator))
    with fixture.without_causes():
      result = cpu.check(mjm, cpu.faulty(model=change), levels=(1, 2))
    self.assert_verdict(result, 'match' if gain == 1 else 'differs')

  @absltest.skipUnless(hasattr(mujoco.mjtDyn, 'mjDYN_PID'), 'it has no pid')
  def test_a_servo_keeps_its_tolerance_beside_an_actuator_of_three_inputs(self):
    def off(record):
      record.arrays['actuator_force'][:, -1] += 1

    tolerances = []
    for other in ('<motor joint="b"/>', '<pid joint="b" input="pos vel ff"/>'):
      mjm = mujoco.MjModel.from_xml_string(_SERVOS.format(other))
      ctrl = np.zeros((1, mjm.nu))
      ctrl[0, -1] = mjm.qpos0[0]  # so that two large terms cancel
      with fixture.without_causes():
        result = cpu.check(mjm, cpu.faulty(record=off), ctrl=ctrl, levels=(1,))
      tolerances.append(
        (result.findings[0].allowance, result.findings[0].tolerance)
      )
    self.assertEqual(*tolerances)

  @parameterized.parameters((0.52 - 4e-5, False), (0.52 - 2e-6, True))
  def test_only_rounding_is_taken_out_of_a_clock(self, time, is_rounding):
    mjm = mujoco.MjModel.from_xml_string(_DELAYED)
    states = states_lib.initial(mjm).replace({'time': np.array([[time]])})
    self.assertAlmostEqual(
      alignment.exact_state(mjm, states)['time'].item(),
      0.52 if is_rounding else time,
      delta=1e-7,
    )


if __name__ == '__main__':
  absltest.main()
