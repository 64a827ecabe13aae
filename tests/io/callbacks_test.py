"""MuJoCo's global callbacks, which no backend can run."""

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

import mujoco_parity
from tests import fixture

_ARM = fixture.EXAMPLES / 'arm.xml'
_CALLBACKS = (
  'control passive contactfilter sensor act_dyn act_gain act_bias'.split()
)


class CallbackTest(parameterized.TestCase):
  def _set(self, name, function):
    setter = getattr(mujoco, f'set_mjcb_{name}')
    setter(function)
    self.addCleanup(setter, None)

  @parameterized.parameters(_CALLBACKS)
  def test_is_refused_and_left_in_place(self, name):
    sources = (_ARM, fixture.example('arm'), mujoco.MjSpec.from_file(str(_ARM)))
    callback = lambda *_: self.fail('it was called')
    self._set(name, callback)
    for source in sources:
      with self.assertRaisesRegex(mujoco_parity.InputError, f'set_mjcb_{name}'):
        mujoco_parity.check(source, backend='native32')
    self.assertIs(getattr(mujoco, f'get_mjcb_{name}')(), callback)

  @parameterized.parameters(
    'check',
    'determinism',
    'sweep --vary=opt.iterations=1,2',
    'reduce --out={folder}/small.xml',
    'baseline --update --file={folder}/baseline.npz',
  )
  def test_every_command_refuses(self, line):
    self._set('passive', lambda *_: None)
    words = line.format(folder=self.create_tempdir().full_path).split()
    ran = fixture.cli(*words, _ARM)
    self.assertEqual(ran.code, 2)
    self.assertIn('mjcb_passive', ran.err)

  def test_one_that_a_policy_sets_is_refused(self):
    policy = lambda *_: self._set('passive', lambda *_: None)
    with self.assertRaisesRegex(mujoco_parity.InputError, 'step 0.*passive'):
      mujoco_parity.check(_ARM, backend='native32', policy=policy)

  def test_a_controller_works_as_the_policy_that_is_advised(self):
    def controller(model, data):
      data.ctrl = 0.25

    self._set('control', controller)
    with self.assertRaisesRegex(mujoco_parity.InputError, 'policy='):
      mujoco_parity.check(_ARM, backend='native32')
    mujoco.set_mjcb_control(None)
    result = fixture.check(_ARM, backend='native32', policy=controller, steps=5)
    self.assertEqual(result.verdict, 'match')
    np.testing.assert_equal(result.detail.tracks['reference']['ctrl'], 0.25)

  def test_a_timer_does_no_harm(self):
    self._set('time', lambda: 0.0)
    self.assertEqual(fixture.check(_ARM, backend='native32').verdict, 'match')


if __name__ == '__main__':
  absltest.main()
