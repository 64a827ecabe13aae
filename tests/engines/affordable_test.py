"""A backend that is slow for a model gets fewer states, and says so."""

from unittest import mock

from absl.testing import absltest
import mujoco

from mujoco_parity.engines.mjx import engine
from tests import fixture

_PENDULUM = """
<mujoco>
  <worldbody>
    <body><joint axis="0 1 0"/><geom size=".1" pos=".3 0 0"/></body>
  </worldbody>
</mujoco>"""


class AffordableTest(fixture.TestCase):
  def _check(self, **options):
    mjm = mujoco.MjModel.from_xml_string(_PENDULUM)
    return fixture.check(mjm, backend='mjx', levels=(1, 2), **options)

  def test_a_small_model_gets_all_states(self):
    self.assertEqual(self._check().states, 200)

  def test_steps_rollouts_and_other_numbers_share_one_program(self):
    mjm = mujoco.MjModel.from_xml_string(
      _PENDULUM.replace('<joint', '<site/><joint damping=".1"')
    )
    with mock.patch.object(engine.mjx, 'step', wraps=engine.mjx.step) as traced:
      for damping in ('0.1', '0.2'):
        result = fixture.check(
          mjm, backend='mjx', steps=20, override=f'dof_damping={damping}'
        )
        self.assertEqual(result.rollout.outcome, 'agrees')
    self.assertEqual(traced.call_count, 1)

  def test_a_costly_model_gets_fewer_unless_they_are_asked_for(self):
    with mock.patch.object(engine, '_CPU_OPERATIONS', 1):
      fewer, asked = self._check(), self._check(steps=40)
    self.assertEqual((fewer.states, asked.states), (16, 40))
    self.assertIn('only 16 states', ' '.join(fewer.notes))
    self.assertNotIn('slow', ' '.join(asked.notes))


if __name__ == '__main__':
  absltest.main()
