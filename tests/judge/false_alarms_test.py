"""Sound backends, on models whose rounding once looked like a fault."""

from absl.testing import absltest
from absl.testing import parameterized
import mujoco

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


if __name__ == '__main__':
  absltest.main()
