"""Each pose is judged from the backend's pose of the body that carries it."""

from absl.testing import absltest
from absl.testing import parameterized

from tests import cpu
from tests import fixture

_MJM = fixture.model('sensed')
_UPPER, _LOWER = _MJM.body('upper').id, _MJM.body('lower').id


def _blamed(*changes, record=None):
  """Returns the elements of each finding among the poses."""

  def change_model(mjm):
    for name, index, shift in changes:
      getattr(mjm, name)[index] += shift
    mjm.body_quat /= (mjm.body_quat**2).sum(axis=1, keepdims=True) ** 0.5

  engine = cpu.faulty(model=change_model, record=record)
  found = cpu.check(_MJM, engine, steps=8, levels=(1,)).findings
  return {f.field: set(f.elements) for f in found if f.stage == 'kinematics'}


class PosesTest(parameterized.TestCase):
  def test_a_sound_backend_has_none(self):
    self.assertEmpty(_blamed())

  def test_a_quaternion_may_have_either_sign(self):
    def negate(record):
      record.arrays['xquat'] *= -1

    self.assertEmpty(_blamed(record=negate))

  @parameterized.parameters(1e-5, 0.1)
  def test_what_a_moved_body_carries_is_not_blamed(self, shift):
    self.assertEqual(
      _blamed(('body_pos', (_UPPER, 0), shift)), {'xpos': {'body upper'}}
    )

  def test_what_a_turned_body_carries_is_not_blamed(self):
    self.assertEqual(
      _blamed(('body_quat', (_UPPER, 3), 0.1)), {'xquat': {'body upper'}}
    )

  @parameterized.parameters(
    ('body_pos', _LOWER, 'xpos', 'body lower'),
    ('site_pos', _MJM.site('hand').id, 'site_xpos', 'site hand'),
    ('cam_pos', 0, 'cam_xpos', 'camera eye'),
  )
  def test_a_small_fault_below_a_large_one(self, name, index, field, element):
    blamed = _blamed(('body_pos', (_UPPER, 0), 0.1), (name, (index, 1), 1e-5))
    self.assertIn(element, blamed[field])
    self.assertContainsSubset(blamed, {'xpos', field})


if __name__ == '__main__':
  absltest.main()
