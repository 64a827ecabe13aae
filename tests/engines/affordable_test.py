"""A backend that is slow for a model gets fewer states, and says so."""

from unittest import mock

from absl.testing import absltest

from mujoco_parity.engines.mjx import engine
from tests import fixture


class AffordableTest(fixture.TestCase):
  def _check(self, **options):
    arm = fixture.example('arm')
    return fixture.check(arm, backend='mjx', levels=(1, 2), **options)

  def test_a_small_model_gets_all_states(self):
    self.assertEqual(self._check().states, 200)

  def test_a_costly_model_gets_fewer_unless_they_are_asked_for(self):
    with mock.patch.object(engine, '_CPU_OPERATIONS', 1):
      fewer, asked = self._check(), self._check(steps=40)
    self.assertEqual((fewer.states, asked.states), (16, 40))
    self.assertIn('only 16 states', '\n'.join(fixture.lines(fewer)))
    self.assertNotIn('slow', '\n'.join(fixture.lines(asked)))


if __name__ == '__main__':
  absltest.main()
