"""Small models from hunts on 4.2.0 that only look like faults."""

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import mujoco_warp as mjw
import numpy as np
import warp as wp

import mujoco_parity
from mujoco_parity.commands.hunt.generator import recipes
from tests import cpu
from tests import fixture


def _model(name):
  return fixture.model(f'hunted/{name}')


def _check(mjm, **options):
  return fixture.check(mjm, keyframe=0, steps=1, **options)


def _planted(name, change):
  return cpu.check(_model(name), cpu.faulty(record=change), keyframe=0, steps=1)


class SoundTest(fixture.TestCase):
  @parameterized.parameters(
    'exact_filter',
    'bristle',
    'slew_limit',
    'smoothed_muscle',
    'sensor_interval',
    'stored_reading',
    'delayed_acceleration',
    'normal_sensor',
    'noslip_force',
  )
  def test_it_matches(self, name):
    self.assert_verdict(_check(_model(name)), 'match')

  @parameterized.parameters(
    ('exact_filter', 'step.act', 1.001),
    ('bristle', 'step.act', 1.01),
    ('slew_limit', 'act_dot', 1.001),
    ('smoothed_muscle', 'act_dot', 1.001),
    ('slack_muscle', 'actuator_force', 1.001),
    ('sensor_interval', 'sensordata', 1.001),
    ('normal_sensor', 'sensordata', 1.05),
    ('noslip_force', 'cfrc_ext', 1.05),
  )
  def test_a_fault_in_its_place_is_found(self, name, field, scale):
    def change(record):
      record.arrays.get(field, np.zeros(0))[:] *= scale

    self.assert_fails(_planted(name, change), field)

  @parameterized.parameters(
    ('site_weld',),  # of a record that has the sites' matrices alone
    ('noslip_force', 'solver=PGS', 'iterations=3', 'noslip_iterations=0'),
  )
  def test_mujoco_matches_itself(self, name, *options):
    override = [f'opt.{each}' for each in options]
    result = cpu.check(
      _model(name), cpu.Backend, keyframe=0, steps=1, override=override
    )
    self.assert_verdict(result, 'match')

  def test_mujoco_matches_itself_where_it_skips_qacc_smooth(self):
    recipe = recipes.Recipe(
      0, 0, ('integrator: discrete', 'tendons with: damping')
    )
    mjm = mujoco.MjModel.from_xml_string(recipes.text(recipe))
    result = cpu.check(mjm, cpu.Backend, steps=16, levels=(1, 2))
    self.assert_verdict(result, 'match')

  def test_the_onset_of_a_muscle_needs_no_native_shadow(self):
    result = _check(_model('slack_muscle'), shadow='emulated')
    self.assert_verdict(result, 'match')

  def test_a_solreffriction_of_zero_is_the_solref(self):
    def spell_out(scale):
      def change(record):
        solref = cpu.contact_columns(record, 'solref')
        cpu.contact_columns(record, 'solreffriction')[:] = scale * solref

      return _planted('noslip_force', change)

    self.assert_verdict(spell_out(1), 'match')
    self.assert_fails(spell_out(1.001), 'contact.solreffriction')

  def test_worlds_may_have_their_own_timestep(self):
    mjm = _model('slew_limit')
    m, d = mjw.put_model(mjm), mjw.make_data(mjm, nworld=3)
    m.opt.timestep = wp.array([0.002, 0.003, 0.004], dtype=float)
    (result,) = mujoco_parity.check_simulation(mjm, m, d, levels=(1, 2)).results
    self.assertEmpty(result.findings)
    self.assertEqual(result.worlds, 3)

  def test_a_wrong_sample_in_a_history_is_found(self):
    def change(record):
      record.arrays.get('step.history', np.zeros((1, 0)))[:, -12:] += 0.001

    self.assert_fails(_planted('stored_reading', change), 'step.history')


if __name__ == '__main__':
  absltest.main()
