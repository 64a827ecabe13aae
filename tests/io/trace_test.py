"""Traces and baselines: what is saved must be judged the same later."""

import json
import pathlib

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

import mujoco_parity
from mujoco_parity.report import envelope
from tests import fixture

_ARM = fixture.EXAMPLES / 'arm.xml'
_TOO_STRONG = """
<mujoco>
  <worldbody>
    <body><joint name="j" type="slide"/><geom size=".1" mass="1"/></body>
  </worldbody>
  <actuator><motor joint="j" gear="5e10" ctrlrange="-1 1"/></actuator>
</mujoco>"""


class _FolderTest(parameterized.TestCase):
  def setUp(self):
    super().setUp()
    self.folder = pathlib.Path(self.create_tempdir().full_path)
    self.file = self.folder / 'saved.npz'


class TraceTest(_FolderTest):
  @parameterized.parameters(
    ('warp_box_box_twisted_stack', 'differs'),
    ('warp_one_iteration_warmstart', 'differs'),
    ('warp_chaotic_pendulum', 'match'),
  )
  def test_a_trace_gives_the_findings_of_the_live_run(self, name, verdict):
    live = fixture.check(fixture.case(name), steps=60, save_trace=self.file)
    again = fixture.check(fixture.case(name), backend=f'trace:{self.file}')
    self.assertEqual((live.verdict, again.verdict), (verdict, verdict))
    self.assertEqual(again.states, 60)
    self.assertEqual(
      envelope.plain(again.findings), envelope.plain(live.findings)
    )
    self.assertEqual(again.rollout, live.rollout)

  def test_a_trace_of_another_model_differs(self):
    mjm = fixture.example('arm')
    fixture.check(
      fixture.variant(mjm, 'dof_damping', 0, 1.001), save_trace=self.file
    )
    result = fixture.check(mjm, backend=f'trace:{self.file}')
    self.assertEqual(fixture.stages(result)[0], 'passive')

  def _by_hand(self, version=1, **changes):
    """Writes what another engine would: a few states and their next ones."""
    mjm = fixture.example('arm')
    qpos = np.float32(np.random.default_rng(0).uniform(0, 0.1, (3, mjm.nq)))
    after = []
    for row in qpos:
      mjd = mujoco.MjData(mjm)
      mjd.qpos = row
      mujoco.mj_step(mjm, mjd)
      after.append((mjd.qpos, mjd.qvel))
    content = {
      'header': json.dumps(
        {'format': 'mujoco-parity trace', 'version': version}
      ),
      'state/qpos': qpos,
      'output/step.qpos': np.array(after)[:, 0],
      'output/step.qvel': np.array(after)[:, 1],
    }
    np.savez(self.file, **{**content, **changes})
    return fixture.check(mjm, backend=f'trace:{self.file}')

  def test_a_trace_written_by_hand(self):
    result = self._by_hand()
    self.assertEqual(result.verdict, 'match')
    self.assertIn('xpos', result.coverage.not_compared)
    wrong = self._by_hand(**{'output/step.qvel': np.zeros((3, 5))})
    self.assertEqual(fixture.stages(wrong), ['integrator'])

  def test_a_trace_without_outputs_is_inconclusive(self):
    header = json.dumps({'format': 'mujoco-parity trace', 'version': 1})
    np.savez(self.file, header=header, **{'state/qpos': np.zeros((1, 5))})
    result = fixture.check(_ARM, backend=f'trace:{self.file}')
    self.assertEqual(result.verdict, 'inconclusive')

  @parameterized.parameters(
    ({'version': 2}, 'reads version 1'),
    ({'header': 'text'}, 'not a mujoco-parity trace'),
    ({'output/qacc': np.zeros((3, 4))}, 'this model has 5'),
    ({'output/qacc': np.zeros((2, 5))}, '2 rows, not 3'),
    ({'output/qac': np.zeros((3, 5))}, 'no such field'),
    ({'state/qvel': np.full((3, 5), np.nan)}, 'not finite'),
  )
  def test_a_bad_trace(self, changes, expected):
    with self.assertRaisesRegex(mujoco_parity.InputError, expected):
      self._by_hand(**changes)


class BaselineTest(_FolderTest):
  def _run(self, *flags):
    return fixture.cli('baseline', _ARM, f'--file={self.file}', *flags)

  def test_it_repeats_and_says_what_changed(self):
    self.assertIn('--update', self._run().err)
    self.assertEqual(self._run('--update').code, 0)
    self.assertEqual(self._run().code, 0)
    ran = self._run('--override=opt.gravity=0 0 -9.811')
    self.assertEqual(ran.code, 1)
    self.assertRegex(ran.out, r'after step \d+, qvel of dof')
    self.assertIn('changed: the model, in opt.gravity', ran.out)

  def test_it_has_the_steps_asked_for(self):
    self._run('--update', '--steps=1500')
    self.assertIn('1500 steps repeat', self._run().out)

  def test_gentler_controls_stand_in_for_unstable_ones(self):
    model = self.create_tempfile('strong.xml', _TOO_STRONG).full_path
    ran = fixture.cli('baseline', model, f'--file={self.file}', '--update')
    self.assertEqual(ran.code, 0, ran.err)

  def test_one_bit_fails_it(self):
    self._run('--update')
    with np.load(self.file) as stored:
      content = dict(stored)
    content['trajectory/qpos'].view(np.int32)[50, 2] ^= 1
    header = json.loads(str(content['header']))
    header['build']['compiler'] = 'another'
    np.savez(self.file, **{**content, 'header': json.dumps(header)})
    ran = self._run()
    self.assertEqual(ran.code, 1)
    self.assertIn('after step 50, qpos of joint elbow', ran.out)
    self.assertIn('changed: compiler, from another to', ran.out)


if __name__ == '__main__':
  absltest.main()
