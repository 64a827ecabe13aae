"""MJX's two implementations: mjx_warp as a backend, and both as simulations."""

import sys
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import mujoco

import mujoco_parity
from tests import fixture
from tests import simulations

_HOPPER = """<mujoco><option timestep="0.004"/><worldbody>
<geom type="plane" size="1 1 1"/><body name="trunk" pos="0 0 0.34">
<joint type="slide" axis="0 0 1"/><joint axis="0 1 0"/>
<geom size="0.08" pos="0.01 0 0"/><body pos="0 0 -0.1">
<joint name="hip" axis="0 1 0" damping="0.2" range="-40 40"/>
<geom size="0.05" pos="0.02 0 -0.2"/></body></body></worldbody>
<actuator><position joint="hip" kp="5"/></actuator>
<sensor><jointvel joint="hip"/>{}</sensor></mujoco>"""
_ROOM = {'jax': {}, 'warp': {'naconmax': 64, 'njmax': 64}}


def setUpModule():
  # MJX brings its own MJWarp, and must do without the package
  mock.patch.dict(sys.modules, mujoco_warp=None).start()


def _hopper(sensors=''):
  return mujoco.MjModel.from_xml_string(_HOPPER.format(sensors))


class MjxOnWarpTest(absltest.TestCase):
  def test_it_matches_at_every_level(self):
    result = fixture.check(_hopper(), backend='mjx_warp')
    self.assertEqual(result.verdict, 'match', str(fixture.lines(result)))
    self.assertEmpty(result.coverage.stages_not_judged)
    self.assertGreater(result.ledger['rollout.sensordata'].passed, 0)

  def test_a_planted_fault_is_found(self):
    variant = fixture.variant(_hopper(), 'geom_friction', (..., 0), scale=1.001)
    result = fixture.check(
      _hopper(), backend='mjx_warp', backend_model=variant, levels=(1, 2)
    )
    self.assertEqual(fixture.stages(result), ['collision'])

  def test_a_crash_of_the_wrapper_is_reported_with_its_place(self):
    from mujoco.mjx.warp import ffi

    failing = mock.patch.object(
      ffi, 'jax_callable_variadic_tuple', side_effect=OverflowError('too big')
    )
    with failing:
      result = fixture.check(_hopper('<clock/>'), backend='mjx_warp')
    self.assertEqual(result.verdict, 'inconclusive')
    self.assertRegex(
      result.reason, r'OverflowError in mujoco\.mjx\.warp\..*line'
    )


class SimulationTest(parameterized.TestCase):
  @parameterized.parameters(('jax', 'mjx'), ('warp', 'mjx_warp'))
  def test_each_world_has_its_own_values(self, impl, backend):
    from mujoco import mjx

    mjm = _hopper()
    m, d = simulations.on_mjx(mjm, 4, impl=impl, **_ROOM[impl])
    (result,) = mujoco_parity.check_simulation(mjm, m, d).results
    self.assertEqual(result.verdict, 'match', str(fixture.lines(result)))
    self.assertEqual((result.backend, result.worlds), (backend, 4))

    # an engine that takes the model's own friction in every world
    usual = {'geom_friction': mjx.put_model(mjm, impl=impl).geom_friction}
    forward = mjx.forward
    with mock.patch.object(
      mjx, 'forward', lambda m, d: forward(m.tree_replace(usual), d)
    ):
      (result,) = mujoco_parity.check_simulation(mjm, m, d, levels=(1,)).results
    self.assertEqual(result.findings[0].field, 'contact.friction')
    self.assertEqual(result.findings[0].failing_worlds, 4)

  def test_a_sensor_that_reads_a_stale_mass_is_explained(self):
    mjm = _hopper('<subtreelinvel body="trunk"/>')
    m, d = simulations.on_mjx(mjm, 4)
    report = mujoco_parity.check_simulation(mjm, m, d, levels=(1,))
    finding = report.findings[0]
    self.assertEqual(
      (finding.stage, finding.cause.id), ('sensors', 'stale_constants')
    )


if __name__ == '__main__':
  absltest.main()
