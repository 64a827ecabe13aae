"""`sweep`: its rows, its measures of error, and its timing."""

import json
import pathlib
import tempfile
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

from mujoco_parity.commands import timing
from mujoco_parity.commands.sweep import accuracy
from mujoco_parity.commands.sweep import result
from mujoco_parity.commands.sweep import run as sweep
from mujoco_parity.core import results
from mujoco_parity.core import states as states_lib
from mujoco_parity.engines.native import engine as native
from mujoco_parity.engines.native import installed
from mujoco_parity.report import terminal
from tests import fixture

_FALL = """
<mujoco><worldbody>
  <body><freejoint/><geom size="0.1"/></body>
</worldbody></mujoco>"""
_QUICK = ('--backend=mujoco', '--worlds=1,2', '--rounds=1', '--steps=4')


class SweepTest(parameterized.TestCase):
  def _sweep(self, model, *flags):
    folder = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory()))
    path = fixture.EXAMPLES / f'{model}.xml'
    if '<' in model:
      (path := folder / 'model.xml').write_text(model)
    report, page = folder / 'report.json', folder / 'page.html'
    done = fixture.cli(
      'sweep', path, *_QUICK, *flags, f'--json={report}', f'--html={page}'
    )
    self.assertIn(done.code, (0, 1, 3), done.err)
    return done, json.loads(report.read_text())['results']

  def test_rows_are_every_combination(self):
    done, rows = self._sweep(
      'arm',
      '--backend=native32',
      '--duration=0.05',
      '--vary=opt.timestep=0.001,0.0005',
      '--vary=opt.integrator=default,implicit',
    )
    self.assertEqual(done.code, 0, done.out)
    self.assertEqual(
      [' '.join(row['extra']['settings'].values()) for row in rows],
      ['0.001 default', '0.001 implicit', '0.0005 default', '0.0005 implicit'],
    )
    self.assertLen(rows[0]['extra']['table']['rows'], 4)
    self.assertLen(rows[0]['extra']['plot']['points'], 4)
    self.assertTrue(any(row['extra']['best'] for row in rows))

  def test_free_fall_has_eulers_known_error(self):
    _, rows = self._sweep(_FALL, '--vary=opt.timestep=0.01,0.02')
    for row, timestep in zip(rows, (0.01, 0.02), strict=True):
      extra = row['extra']
      expected = 9.81 * (timestep - 0.001) / 2  # after one second
      self.assertAlmostEqual(extra['error']['settling']['worst'], expected, 5)
      self.assertAlmostEqual(
        extra['world_seconds_per_second'] * extra['costs'][1]['seconds'],
        2 * timestep,
      )

  def test_the_stack_sinks_as_mujoco_says(self):
    _, (row,) = self._sweep('stack', '--duration=0.4')
    mjm = fixture.example('stack')
    mjd = mujoco.MjData(mjm)
    mujoco.mj_step(mjm, mjd, 200)
    mujoco.mj_forward(mjm, mjd)
    worst = row['extra']['error']['penetration']['worst']
    self.assertAlmostEqual(worst, -mjd.contact.dist.min(), delta=1e-6)
    self.assertGreaterEqual(row['extra']['peak_rows'], mjd.nefc)

  def test_the_chain_overshoots_as_mujoco_says(self):
    _, (row,) = self._sweep('chain')
    mjm = fixture.example('chain')
    mjd, widest = states_lib.initial(mjm, 0).to_data(mjm), 0
    for _ in range(500):
      mujoco.mj_step(mjm, mjd)
      widest = max(widest, np.abs(mjd.qpos[1:]).max())
    self.assertAlmostEqual(
      row['extra']['error']['overshoot_degrees'], np.degrees(widest) - 20
    )

  def test_an_unstable_row_is_told_and_the_others_run(self):
    done, (stable, unstable) = self._sweep(
      'arm',
      '--override=opt.integrator=euler',
      '--vary=opt.timestep=0.0002,0.01',
    )
    self.assertEqual(done.code, 3)
    self.assertTrue(stable['extra']['best'])
    self.assertFalse(unstable['extra']['best'])
    self.assertIn('opt.timestep=0.01: the reference is unstable', done.out)

  def test_a_wrong_backend_shows_in_parity_and_in_error(self):
    class Lunar(installed.Backend):
      def __init__(self, mjm, options):
        super().__init__(fixture.variant(mjm, 'opt.gravity', 2, 0.5), options)

      def same_source_in_float64(self, mjm):
        return None

    with mock.patch.object(native, 'Backend', Lunar):
      done, (row,) = self._sweep(_FALL, '--backend=native32')
    self.assertEqual(done.code, 1)
    self.assertIn('differs (bias)', done.out)
    self.assertGreater(row['extra']['error']['settling']['worst'], 2)

  def test_parity_is_that_of_check_in_the_same_states(self):
    # the sweep's own run falls from rest, and never spins
    class Spinning(installed.Backend):
      def evaluate(self, states, step):
        record = super().evaluate(states, step)
        spins = states['qvel'][:, 3:].any(axis=1, keepdims=True)
        record.arrays['step.qvel'] += 1e-4 * spins
        return record

      def same_source_in_float64(self, mjm):
        return None

    self.enter_context(mock.patch.object(native, 'Backend', Spinning))
    flags = ('--backend=native32', '--duration=0.05', '--steps=20', '--seed=3')
    done, (row,) = self._sweep(_FALL, *flags)
    checked = fixture.check(
      mujoco.MjModel.from_xml_string(_FALL),
      backend='native32',
      steps=20,
      seed=3,
    )
    self.assertEqual((done.code, checked.verdict), (1, 'differs'))
    self.assertEqual(row['findings'][0]['value'], checked.findings[0].value)
    self.assertFalse(row['extra']['best'])
    self.assertIn('No setting is faithful: none passes `check`', done.out)

    accepted = self.create_tempfile(
      content='version = 1\n[[accept]]\nmodel = "model.xml"\nbackend = "*"\n'
      'field = "step.*"\nelements = ["*"]\nbound = 1\nreason = "known"'
    )
    done, (row,) = self._sweep(_FALL, *flags, f'--accept={accepted.full_path}')
    self.assertRegex(done.out, r'\* +native32.*match \(\d accepted\)')

  def test_the_fastest_faithful_row_is_named_and_a_far_one_has_no_star(self):
    # these end 0.4, 2 and 1,226 mm from the fine run
    vary = '--vary=opt.timestep=0.0001,0.0004,0.25'
    done, rows = self._sweep(_FALL, vary, '--max_error=0.003')
    extras = [row['extra'] for row in rows]
    self.assertGreater(extras[2]['error']['settling']['worst'], 1)
    self.assertEqual([e['faithful'] for e in extras], [True, True, False])
    self.assertFalse(extras[2]['best'])
    (fastest,) = (e for e in extras if e['fastest_faithful'])
    speeds = [e['world_seconds_per_second'] for e in extras[:2]]
    self.assertEqual(fastest['world_seconds_per_second'], max(speeds))
    timestep = fastest['settings']['opt.timestep']
    self.assertIn(f'setting is mujoco opt.timestep={timestep}:', done.out)
    millimetres = 1e3 * fastest['error']['settling']['worst']
    self.assertIn(f'ends {millimetres:.3g} mm from the fine run', done.out)

  def test_no_row_may_be_faithful(self):
    done, rows = self._sweep(_FALL, '--vary=opt.timestep=0.1,0.25')
    self.assertFalse(any(row['extra']['best'] for row in rows))
    self.assertIn('No setting is faithful', done.out)

  def test_an_option_applies_to_the_backends_that_have_it(self):
    _, rows = self._sweep(
      'chain',
      '--backend=mujoco,warp',
      '--device=cpu',
      '--duration=0.02',
      '--vary=backend.tolerance=1e-6,1e-4',
    )
    self.assertEqual([r['backend'] for r in rows], ['mujoco', 'warp', 'warp'])
    one, two = (cost['memory'] for cost in rows[1]['extra']['costs'])
    self.assertGreater(two, one)

  @parameterized.parameters(
    '--vary=opt.timestep',
    '--vary=opt.timestep=0.002,',
    '--vary=opt.timestep=0.002,-1',
    '--vary=opt.timestep=1e-9',
    '--vary=opt.nothing=1',
    '--vary=backend.deterministic=true',
    '--worlds=0',
    '--duration=nan',
    '--max_error=0',
  )
  def test_bad_input(self, flag):
    done = fixture.cli('sweep', fixture.EXAMPLES / 'chain.xml', *_QUICK, flag)
    self.assertEqual(done.code, 2, done.err)


class PartsTest(absltest.TestCase):
  def test_unbeaten(self):
    scores = [[1, 3], [2, 2], [2, 3], None, [1, 3]]
    self.assertEqual(sweep.unbeaten(scores), [True, True, False, False, True])
    self.assertEqual(sweep.unbeaten([None]), [False])

  def test_a_match_says_what_it_does_not_cover(self):
    parity = results.Result(
      *('model', 'backend', results.MATCH, 32),
      stages=(results.Stage('integrator', 30, 0.5),),
      coverage=results.Coverage(undecided={'threshold': 1}),
    )
    row = result.Row(parity, {}, [], None, None, None, False)
    self.assertIn(
      'match (30 of 32 steps, 1 undecided)',
      terminal.render(result.describe(result.Sweep([row], 1e-4, 1, None))),
    )

  def test_overshoot_of_a_ball_and_a_slide(self):
    mjm = mujoco.MjModel.from_xml_string(
      '<mujoco><worldbody><body><joint type="slide" range="-1 1"/>'
      '<joint type="ball" range="0 60"/><geom size="1"/></body>'
      '</worldbody></mujoco>'
    )
    qpos = np.array([[-1.25, 1, 0, 0, 0], [0, -(0.5**0.5), 0, 0.5**0.5, 0]])
    np.testing.assert_allclose(accuracy.overshoot(mjm, qpos), (30, 0.25))

  def test_rounds_take_turns_and_leave_out_compilation(self):
    now, order = [0.0], []

    def engine(name, *seconds):
      left = list(seconds)

      def step(count=1):
        order.append(name)
        now[0] += count * left.pop(0)

      run = mock.Mock(step=step, read=dict)
      return mock.Mock(start=lambda _: run)

    engines = [engine('a', 100, 1, 1, 9, 2), engine('b', 50, 1, 4, 4, 4)]
    state = states_lib.initial(fixture.example('chain'))
    with mock.patch.object(timing.time, 'perf_counter', lambda: now[0]):
      a, b = timing.measure(engines, state, worlds=2, rounds=3)
    self.assertEqual(''.join(order), 'aabb' + 'ab' * 3)
    self.assertEqual((a.seconds, a.setup_seconds, b.seconds), (2, 100, 4))


if __name__ == '__main__':
  absltest.main()
