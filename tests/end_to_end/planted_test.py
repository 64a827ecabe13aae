"""Faults planted in the backend's model must be found, once, at their stage."""

import functools

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

import mujoco_parity
from mujoco_parity.core import fields
from tests import faults
from tests import fixture

_EDGY = """<mujoco><option {option}/>
  <worldbody><geom type="plane" size="1 1 1"/>
  <body pos="0 0 0.03"><freejoint/><geom size="0.03"/></body>
  <body mocap="true" pos="1 0 1"><body>
    <joint name="finger" axis="0 1 0" range="0 0.8"/>
    <geom size="0.02" pos="0.1 0 0"/>
  </body></body></worldbody><compiler angle="radian"/>
  <equality><joint name="tie" joint1="finger"/></equality>
  <keyframe><key qpos="0 0 0.03 1 0 0 0 0.8"/></keyframe></mujoco>"""


def _edited(old, new, option='', **options):
  """Checks a model against its text with one edit, compiled anew."""
  text = _EDGY.format(option=option)
  mjm, variant = map(
    mujoco.MjModel.from_xml_string, (text, text.replace(old, new))
  )
  return fixture.check(mjm, backend_model=variant, **options)


@functools.cache
def _surveyed(name):
  mjm = fixture.example(name)
  return mjm, faults.survey(mjm)


def _plant(name, kind):
  mjm, seen = _surveyed(name)
  return mjm, faults.plant(mjm, kind, np.random.default_rng(0), seen)


class PlantedTest(parameterized.TestCase):
  @parameterized.product(kind=list(faults.STAGES), shadow=['auto', 'emulated'])
  def test_warp(self, kind, shadow):
    mjm, seen = _surveyed('humanoid')
    rng = np.random.default_rng(0)
    result = faults.check(mjm, kind, rng, seen, shadow=shadow)
    self.assertEqual(result.verdict, 'differs')
    self.assertEqual(fixture.stages(result), [faults.STAGES[kind]])
    self.assertEqual(bool(result.model_differences), kind in faults.IN_MODEL)

  def test_every_stage_has_a_fault(self):
    self.assertSameElements(faults.STAGES.values(), fields.STAGES)

  @parameterized.parameters('gear', 'gain', 'mass', 'timestep')
  def test_mjx(self, kind):
    self.enter_context(fixture.without_causes())
    mjm, variant = _plant('arm', kind)
    result = fixture.check(
      mjm, backend='mjx', backend_model=variant, levels=(1, 2)
    )
    # MJX 4.2.0 leaves the pull of the arm's tendon out of cfrc_ext
    stages = {f.stage for f in result.findings if f.field != 'cfrc_ext'}
    self.assertEqual(stages, {faults.STAGES[kind]})

  @parameterized.parameters('radius', 'friction')
  def test_contact_scene(self, kind):
    mjm, variant = _plant('contacts', kind)
    self.assertIn(
      'collision', fixture.stages(fixture.check(mjm, backend_model=variant))
    )

  def test_two_faults_are_both_named(self):
    mjm = fixture.example('humanoid')
    variant = fixture.variant(
      mjm, 'body_mass', mjm.body('left_shin').id, 1.0001
    )
    knee = mjm.joint('right_knee').dofadr[0]
    variant = fixture.variant(variant, 'dof_damping', knee, 1.0001)
    result = fixture.check(mjm, backend_model=variant)
    found = result.findings
    self.assertEqual(
      [(f.stage, f.element) for f in found],
      [('mass', 'body left_shin'), ('passive', 'dof right_knee')],
    )
    # the passive force has a spring's part too, which the fault leaves alone
    speed = result.detail.states['qvel'][found[1].state, knee]
    damper = -mjm.dof_damping[knee] * speed
    error = found[1].value - found[1].reference
    self.assertBetween(error / damper, 0.9e-4, 1.1e-4)
    self.assertBetween(found[0].effect, 1e-9, 1e-2)

  def test_a_later_fault_is_not_taken_for_a_consequence(self):
    mjm = fixture.example('humanoid')
    variant = fixture.variant(mjm, 'body_mass', 1, 1.01)
    variant = fixture.variant(variant, 'jnt_solref', (slice(None), 0), 1.01)
    result = fixture.check(mjm, backend_model=variant)
    self.assertEqual(fixture.stages(result), ['mass', 'constraints'])

  def test_an_offset_is_blamed_on_its_body_and_not_on_those_below(self):
    mjm = fixture.example('humanoid')
    thigh = mjm.body('left_thigh').id
    variant = fixture.variant(mjm, 'body_pos', (thigh, 0), shift=1e-4)
    (finding,) = fixture.check(mjm, backend_model=variant).findings
    self.assertEqual(list(finding.elements), ['body left_thigh'])

  def test_the_table_misses_what_the_measured_tolerance_finds(self):
    mjm = fixture.example('humanoid')
    for scale, verdict in ((1.0001, 'match'), (1.01, 'differs')):
      variant = fixture.variant(mjm, 'dof_damping', 10, scale)
      result = fixture.check(mjm, backend_model=variant, tolerance='table')
      self.assertEqual(result.verdict, verdict)

  def test_level_3_passes_a_suspect_step_down(self):
    mjm = fixture.example('humanoid')
    variant = fixture.variant(mjm, 'actuator_gainprm', (0, 0), 1.01)
    result = fixture.check(mjm, backend_model=variant, levels=(3,))
    self.assertEqual(result.rollout.outcome, 'fault')
    self.assertEqual(
      [(f.level, f.stage) for f in result.findings], [(3, 'actuation')]
    )

  def test_a_difference_that_no_output_shows_is_only_listed(self):
    mjm = fixture.example('arm')
    result = fixture.check(
      mjm, backend_model=fixture.variant(mjm, 'geom_friction', 0, 2)
    )
    self.assertEqual(result.verdict, 'match')
    self.assertStartsWith(
      result.model_differences[0], 'geom_friction of turret'
    )

  def test_a_fault_that_changes_the_layout_of_m_is_blamed_once(self):
    result = _edited('size="0.03"', 'size="0.03" pos="0 0 1e-5"', steps=30)
    self.assertNotIn('smooth', fixture.stages(result))
    self.assertEqual(fixture.stages(result)[0], 'kinematics')

  @parameterized.parameters(
    ('name="tie"', 'name="tie" active="false"', ['constraints']),
    # the compiler moves this massless body's ipos along with its pos
    ('pos="1 0 1"', 'pos="1.00001 0 1"', ['kinematics', 'mass']),
  )
  def test_a_variants_defaults_are_its_own(self, old, new, stages):
    self.assertEqual(fixture.stages(_edited(old, new, steps=30)), stages)

  @parameterized.parameters('Euler', 'RK4')
  def test_thresholds_hide_nothing(self, integrator):
    # the finger is exactly at its limit, and the ball exactly on the floor
    options = {'keyframe': 0, 'steps': 1}
    same = f'integrator="{integrator}"'
    self.assertEqual(_edited('', '', same, **options).verdict, 'match')
    slower = _edited(same, f'{same} timestep="0.004"', same, **options)
    self.assertEqual(fixture.stages(slower), ['integrator'])
    other = _edited(same, 'integrator="implicit"', same, **options)
    self.assertEqual(other.verdict == 'match', integrator == 'Euler')

  def test_assert_parity(self):
    mjm, variant = _plant('arm', 'damping')
    self.assertEqual(mujoco_parity.assert_parity(mjm).verdict, 'match')
    with self.assertRaisesRegex(AssertionError, 'passive: qfrc_passive of dof'):
      mujoco_parity.assert_parity(mjm, backend_model=variant)


if __name__ == '__main__':
  absltest.main()
