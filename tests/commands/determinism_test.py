"""`determinism`, on engines that repeat and on ones with planted scatter."""

import functools
import json
import pathlib
import tempfile
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import numpy as np

from mujoco_parity.engines.native import engine as native
from mujoco_parity.engines.native import installed
from tests import fixture

_ONSET = 7  # the first step that scatters
_DOF = 2  # the arm's elbow


class _Scattering(installed.Backend):
  """From one step on, the elbow's bias force has noise unless told not to."""

  EXTRA = ('deterministic',)
  recurs = True  # whether the noise shows in `evaluate`
  by_world = True  # else all worlds of a run get the same

  def __init__(self, mjm, options):
    super().__init__(mjm, options)
    self._rng = np.random.default_rng(0)

  def noise(self, time):
    late = time[:, 0] > (_ONSET - 0.5) * self.mjm.opt.timestep
    on = self.options.extra.get('deterministic') != 'true'
    size = len(time) if self.by_world else 1
    return 1e-4 * on * late * self._rng.normal(size=size)

  def evaluate(self, states, step):
    found = super().evaluate(states, step)
    for name in ('qfrc_bias', 'qacc') * self.recurs:
      found.arrays[name][:, _DOF] += self.noise(states['time'])
    return found

  def start(self, states):
    run = super().start(states)
    step = run.step

    def noisy(count=1):
      force = np.zeros((len(states), self.mjm.nv))
      force[:, _DOF] = self.noise(run.read()['time'])
      run.write({'qfrc_applied': force})
      step(count)

    run.step = noisy
    return run


class DeterminismTest(parameterized.TestCase):
  def _run(self, model, *flags, engine=None):
    folder = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory()))
    self.page = folder / 'page.html'
    if engine:
      self.enter_context(mock.patch.object(installed, 'Backend', engine))
    done = fixture.cli(
      'determinism',
      fixture.EXAMPLES / f'{model}.xml',
      *('--backend=mujoco', '--steps=20', '--rounds=1', *flags),
      f'--json={folder / "report.json"}',
      f'--html={self.page}',
    )
    self.assertIn(done.code, (0, 1, 3), done.err)
    (result,) = json.loads((folder / 'report.json').read_text())['results']
    return done, result

  @parameterized.parameters('f32', 'f64')
  def test_the_native_builds_repeat(self, build):
    class Build(native.Backend):
      __init__ = functools.partialmethod(native.Backend.__init__, build=build)

    done, result = self._run('pour', '--steps=200', engine=Build)
    self.assertEqual((done.code, result['verdict']), (0, 'match'))
    self.assertEqual(done.out.count('bitwise identical'), 2)

  def test_mjwarp_repeats_on_a_cpu_in_both_modes(self):
    done, result = self._run('chain', '--backend=warp', '--device=cpu')
    self.assertEqual(done.code, 0)
    modes = result['extra']['modes']
    self.assertEqual([m['mode'] for m in modes], ['default', 'deterministic'])
    self.assertGreater(modes[1]['cost']['memory'], 0)

  def test_scatter_is_traced_to_its_step_stage_and_element(self):
    done, result = self._run('arm', engine=_Scattering)
    self.assertEqual((done.code, result['verdict']), (1, 'differs'))
    (finding,) = result['findings']
    self.assertEqual(
      [finding[key] for key in ('state', 'stage', 'field', 'element')],
      [_ONSET, 'bias', 'qfrc_bias', 'dof elbow'],
    )
    self.assertIn('deterministic=true', finding['cause']['remedy'])
    default, cured = (mode['outcome'] for mode in result['extra']['modes'])
    for pairs in ('runs', 'worlds'):
      self.assertEqual(default[pairs]['first_step'], _ONSET)
      self.assertGreater(default[pairs]['qpos'], 0)
      self.assertEqual(cured[pairs], {'first_step': None, 'qpos': 0, 'qvel': 0})
    self.assertIn('run B', self.page.read_text())

  def test_scatter_between_runs_only_and_that_does_not_recur(self):
    class Rare(_Scattering):
      recurs = by_world = False

    _, result = self._run('arm', engine=Rare)
    outcome = result['extra']['modes'][0]['outcome']
    self.assertEqual(outcome['runs']['first_step'], _ONSET)
    self.assertIsNone(outcome['worlds']['first_step'])
    self.assertEqual(result['findings'][0]['field'], 'rollout.qvel')

  def test_a_chosen_mode_is_the_only_one_run(self):
    flag = '--override=backend.deterministic=true'
    done, result = self._run('arm', flag, engine=_Scattering)
    self.assertEqual(done.code, 0)
    self.assertLen(result['extra']['modes'], 1)

  def test_equal_nans_are_no_match(self):
    class Lost(installed.Backend):
      def start(self, states):
        run = super().start(states)
        read = run.read
        run.read = lambda: {**read(), 'qvel': np.nan * read()['qvel']}
        return run

    done, result = self._run('arm', engine=Lost)
    self.assertEqual(done.code, 3)
    self.assertIn('not finite', result['reason'])

  @parameterized.parameters(
    '--worlds=0', '--backend=nothing', '--override=backend.nothing=1'
  )
  def test_bad_input(self, flag):
    model = fixture.EXAMPLES / 'arm.xml'
    done = fixture.cli('determinism', model, '--backend=mujoco', flag)
    self.assertEqual(done.code, 2, done.err)


if __name__ == '__main__':
  absltest.main()
