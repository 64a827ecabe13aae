"""`policy` on the example walker: its loop, its verdicts and its blame."""

import contextlib
import functools
import json
from unittest import mock
from xml.etree import ElementTree

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

import mujoco_parity
from mujoco_parity.commands.policy import models
from mujoco_parity.engines import cpu as cpu_run
from mujoco_parity.engines.reference import native
from mujoco_parity.engines.warp import runtime
from tests import cpu
from tests import fixture
from tests import simulations
from tests import tiers
from tests import walking
from tests.walking import variants
from tests.walking import walker


def _metrics(report):
  return report.results[0].extra['policy']['metrics']


def _trials(report):
  return report.results[0].extra['policy']['trials']


def _on_cpu(*arguments, engine=cpu.Backend, **options):
  with cpu.registered(engine):
    return walking.compare(*arguments, backend=cpu.NAME, **options)


def _spoiling(name, step):
  """Returns a backend whose first world has a NaN in one array at one step."""

  class Run(cpu_run.Engine):
    steps = 0

    def step(self, count=1):
      super().step(count)
      self.steps += 1
      if self.steps == step:
        self.field(name)[0, 0] = np.nan

  def start(self, states):
    return Run(self.mjm, states)

  return type('Spoiling', (cpu.Backend,), {'start': start})


@functools.cache
def _with_a_gyro():
  spec = mujoco.MjSpec.from_file(str(walking.MODEL))
  spec.body('torso').add_site(name='imu')
  spec.add_sensor(
    type=mujoco.mjtSensor.mjSENS_GYRO,
    objtype=mujoco.mjtObj.mjOBJ_SITE,
    objname='imu',
  )
  return spec.compile()


class _Case(fixture.TestCase):
  def assert_report(self, report, verdict):
    self.assertEqual(report.verdict, verdict, str(report))


class LoopTest(_Case):
  def test_the_reference_is_a_plain_loop_of_mujoco(self):
    mjm, starts = _with_a_gyro(), []

    def policy(worlds):
      if not worlds.step:
        starts[:] = worlds.qpos, worlds.qvel
      return 0.3 * np.sin(
        9 * worlds.time[:, None] + worlds.sensordata[:, :1] + np.arange(8)
      )

    def height(worlds):
      return worlds.xpos[:, 1, 2]

    report = _on_cpu(
      mjm,
      policy,
      metrics={'height': height, 'return': height},
      summed='return',
      terminate=lambda worlds: worlds.qvel[:, 0] > 0.1,
      episodes=8,
    )
    heights = []
    for qpos, qvel in zip(*starts, strict=True):
      mjd = mujoco.MjData(mjm)
      mjd.qpos, mjd.qvel = qpos, qvel
      mujoco.mj_forward(mjm, mjd)
      heights.append([])
      while len(heights[-1]) < 25 and (mjd.qvel[0] <= 0.1 or not mjd.time):
        mjd.ctrl = 0.3 * np.sin(9 * mjd.time + mjd.sensordata[0] + np.arange(8))
        mujoco.mj_step(mjm, mjd, 4)
        heights[-1].append(mjd.xpos[1, 2])
    self.assertGreater(len(set(map(len, heights))), 1)
    for name, of in (
      ('height', np.mean),
      ('return', np.sum),
      ('duration', lambda each: len(each) / 25),
    ):
      expected = np.mean([of(each) for each in heights])
      self.assertAlmostEqual(_metrics(report)[name]['reference'], expected, 9)

  @parameterized.parameters('warp', 'mjx', 'mjx_warp')
  @tiers.scheduled
  def test_a_backend_shows_what_its_step_left(self, backend):
    metrics = {
      # a step's sensors and poses are those from before it
      'lag': lambda w: np.abs(w.sensordata - w.qvel[:, 3:6]).sum(axis=1),
      'sink': lambda w: np.abs(w.xpos[:, 1, 2] - w.qpos[:, 2]),
      'pitch': lambda w: w.xmat[:, 1, 2] + w.site_xmat[:, 0, 2] + w.act.sum(1),
    }
    report = walking.compare(
      _with_a_gyro(), metrics=metrics, backend=backend, episodes=8, steps=5
    )
    self.assert_report(report, 'match')
    self.assertGreater(_metrics(report)['lag']['backend'], 0.01)
    self.assertEqual(report.results[0].extra['policy']['shadow'], 'emulated')

  @absltest.skipUnless(native.version(), 'needs the native builds')
  def test_the_native_build_is_a_shadow_and_a_backend(self):
    report = walking.compare(backend='native32')
    self.assert_report(report, 'match')
    self.assertEqual(report.results[0].extra['policy']['shadow'], 'native')
    speed = _metrics(report)['speed']
    self.assertEqual(speed['shadow'], speed['backend'])
    self.assertNotEqual(speed['shadow'], speed['reference'])

  def test_each_run_begins_with_a_fresh_policy(self):
    class Counting:
      calls = 0

      def __call__(self, worlds):
        assert self.calls == worlds.step
        self.calls += 1
        return worlds.rng.uniform(-0.1, 0.1, (len(worlds), 8))

    class Resetting(Counting):
      def reset(self):
        self.calls = 0

      def __deepcopy__(self, memo):
        raise TypeError

    for policy in (Counting, Counting(), Counting().__call__, Resetting()):
      self.assert_report(_on_cpu(policy=policy, steps=5), 'match')

  def test_a_metric_sees_the_policy_that_runs(self):
    policy = walker.Policy()
    metrics = {'stale': lambda w: (policy._last != w.ctrl).any(axis=1)}
    report = _on_cpu(policy=policy, metrics=metrics, steps=3)
    self.assertEqual(_metrics(report)['stale']['reference'], 0)
    self.assertEqual(policy._last, 0)

  def test_a_state_that_leaks_into_the_next_run_is_refused(self):
    policy = walker.Policy()
    with self.assertRaisesRegex(mujoco_parity.InputError, 'keeps a state'):
      _on_cpu(policy=lambda worlds: policy(worlds))

  @tiers.scheduled
  def test_each_world_runs_its_own_model(self):
    mjm = walking.model()
    runtime.initialize()
    m, d = simulations.on_warp(mjm, 8, steps=0, set_const=False)
    recorder = mujoco_parity.Recorder(mjm, m)
    recorder.record(d)
    report = walking.compare(states=recorder)
    self.assert_report(report, 'match')
    nominal = _on_cpu(states={'qpos': d.qpos.numpy(), 'qvel': d.qvel.numpy()})
    own, usual = (_metrics(each)['power'] for each in (report, nominal))
    self.assertGreater(
      abs(own['reference'] - usual['reference']), own['margin']
    )

    damped = fixture.variant(mjm, 'dof_damping', scale=3)
    report = _on_cpu(states=recorder, backend_model=damped)
    self.assert_report(report, 'differs')
    self.assertIsNotNone(report.findings[0].world)
    self.assertEqual(_trials(report)[0]['accounts_for'], 'all')


class VerdictTest(_Case):
  def test_the_example_walks_and_matches(self):
    report = walking.compare(terminate=walker.fell, episodes=104, steps=30)
    self.assert_report(report, 'match')
    self.assertGreater(_metrics(report)['speed']['backend'], 0.4)
    self.assertRegex(
      str(report), r'within the margins: .* in speed \(.*% of it'
    )

  @parameterized.parameters(
    ('slippery', 'contact.friction', 'geom_friction'),
    ('weak', 'actuator_force', 'actuator_gainprm'),
  )
  def test_a_planted_fault_is_named(self, fault, field, parameter):
    variant = variants.made(getattr(variants, fault))
    report = _on_cpu(backend_model=variant, episodes=32, steps=50)
    self.assert_report(report, 'differs')
    self.assertEqual([each.field for each in report.findings], [field])
    (trial,) = _trials(report)
    self.assertEqual(trial['accounts_for'], 'all')
    self.assertIn(parameter, trial['parameters'])

  def test_a_change_that_does_not_matter_is_not_blamed(self):
    variant = variants.made(variants.weak).compile()
    variant.body_mass[1] *= 1.001
    report = _on_cpu(backend_model=variant)
    self.assertIn('mass', fixture.stages(report.results[0]))
    blamed = [t for t in _trials(report) if t['accounts_for'] != 'none shown']
    self.assertEqual(
      [each['parameters'] for each in blamed],
      [('actuator_biasprm', 'actuator_gainprm')],
    )

  def test_the_remedy_of_a_cause_is_tried(self):
    def stop_early(mjm):
      mjm.opt.iterations //= 10

    report = _on_cpu(
      engine=cpu.faulty(model=stop_early),
      override=['opt.solver=CG', 'opt.iterations=19'],
    )
    self.assert_report(report, 'differs')
    closing = [t for t in _trials(report) if t['accounts_for'] == 'all']
    self.assertNotEmpty(closing, str(report))
    self.assertIn(f'--override={closing[0]["overrides"][0]}', str(report))

  def test_a_small_gap_that_is_shown_differs_and_leads_the_report(self):
    weaker = fixture.variant(walking.model(), 'actuator_gainprm', scale=0.998)
    report = _on_cpu(backend_model=weaker, steps=2, explain=False)
    self.assert_report(report, 'differs')
    largest = report.results[0].extra['policy']['largest_gap']
    metric = _metrics(report)[largest]
    self.assertLess(np.abs(metric['interval']).max(), metric['margin'])
    low, high = (100 * end / metric['reference'] for end in metric['interval'])
    self.assertRegex(
      str(report).splitlines()[0],
      rf'{largest} is off by \S+% \({low:.2g}% to {high:.2g}%\)',
    )

  def test_a_gap_at_the_default_margin_asks_for_no_more_episodes(self):
    def metric(scale):
      return lambda w: 1 + (w.qpos[:, 2] * scale if w.step else 0)

    stronger = fixture.variant(walking.model(), 'opt.gravity', scale=2)
    free = {'metrics': {'a': metric(1)}, 'backend_model': stronger}
    first = _metrics(_on_cpu(**free, explain=False))['a']
    # scaled so that the gap is 1% of the mean
    gap = abs(first['backend'] - first['reference'])
    scale = 0.01 / (gap - 0.01 * (first['reference'] - 1))
    report = _on_cpu(**free | {'metrics': {'a': metric(scale)}}, explain=False)
    found = _metrics(report)['a']
    self.assertBetween(-found['margin'], *found['interval'])
    self.assert_report(report, 'differs')
    self.assertNotIn('needs about', str(report))

  def test_a_gap_within_the_users_margin_matches_and_is_still_told(self):
    report = _on_cpu(backend_model=variants.made(variants.weak), margin='50%')
    self.assert_report(report, 'match')
    self.assertIn('is off by -', str(report).splitlines()[0])

  def test_episodes_stop_once_the_answer_is_clear(self):
    self.enter_context(mock.patch.object(models.Subject, 'most_at_once', 16))
    options = {'episodes': 125, 'steps': 10, 'explain': False}
    weak = {'backend_model': variants.made(variants.weak)}
    early = _on_cpu(**weak, **options)
    self.assert_report(early, 'differs')
    self.assertLess(early.results[0].extra['policy']['episodes'], 64)
    # no falls are a match only in many episodes
    late = _on_cpu(terminate=walker.fell, **options)
    self.assertEqual(late.results[0].extra['policy']['episodes'], 125)

  def test_a_margin_can_be_set(self):
    variant = variants.made(variants.weak)
    for margin, verdict in (
      ('50%', 'match'),
      ({'speed': 1, 'power': 0.5}, 'differs'),
    ):
      report = _on_cpu(backend_model=variant, margin=margin, explain=False)
      self.assert_report(report, verdict)
    self.assertEqual(_metrics(report)['power']['margin'], 0.5)

  def test_no_falls_in_a_few_episodes_prove_nothing(self):
    report = _on_cpu(metrics={'fell': walker.fell}, episodes=8)
    self.assert_report(report, 'inconclusive')
    needed = _metrics(report)['fell']['episodes_needed']
    self.assertIn(f'about {needed} are needed', report.results[0].reason)
    summed = _on_cpu(metrics={'fell': walker.fell}, summed='fell', steps=2)
    self.assert_report(summed, 'inconclusive')
    report = _on_cpu(metrics={'fell': walker.fell}, episodes=needed, steps=5)
    self.assert_report(report, 'match')

  def test_chaos_is_no_difference(self):
    report = _on_cpu(policy=walking.flailing(), steps=150, margin=1e-5)
    self.assert_report(report, 'inconclusive')
    self.assertGreater(np.ptp(_metrics(report)['power']['interval']), 0.1)

  def test_more_metrics_widen_each_interval(self):
    alone, among = (
      np.ptp(_metrics(_on_cpu(metrics=metrics, steps=5))['a']['interval'])
      for metrics in (dict.fromkeys(n, walker.speed) for n in ('a', 'abcd'))
    )
    self.assertGreater(among, 1.2 * alone)

  def test_rounding_in_a_metric_near_zero_is_no_difference(self):
    metrics = {'error': lambda w: w.time - 0.02 * w.step + 1e-12}
    report = _on_cpu(metrics=metrics)
    self.assert_report(report, 'inconclusive')
    self.assertIn('give another margin', str(report))
    self.assert_report(_on_cpu(metrics=metrics, margin=1e-4), 'match')

  @parameterized.parameters('qvel', 'xpos')
  def test_a_nan_differs_even_if_a_metric_hides_it(self, name):
    metrics = {'tall': lambda w: np.nan_to_num(w.xpos[:, 1, 2])}
    report = _on_cpu(engine=_spoiling(name, 3), metrics=metrics, margin=10)
    self.assert_report(report, 'differs')
    self.assertIn(f'episode 0 in {name} at step 3', str(report))

  def test_an_unstable_reference_is_inconclusive(self):
    report = _on_cpu(override='actuator_gainprm=1e12')
    self.assert_report(report, 'inconclusive')
    self.assertIn('CPU MuJoCo itself', str(report))

  @tiers.scheduled
  def test_an_overflow_is_inconclusive(self):
    report = walking.compare(nconmax=1, margin=1000, episodes=8, steps=5)
    self.assert_report(report, 'inconclusive')
    self.assertEqual(report.results[0].cause.id, 'overflow')


_USER = """
import numpy as np
calls = []

def policy(worlds):
  assert len(calls) == worlds.step
  calls.append(1)
  return np.full((len(worlds), 8), 0.01 * len(calls))

def narrow(worlds):
  return np.zeros(8)

def misspelt(worlds):
  return worlds.qpoz

metrics = {'height': lambda worlds: worlds.qpos[:, 2]}
scalar = {'height': lambda worlds: 1.0}
broken = {'height': lambda worlds: 1 / 0}
"""


class CommandTest(_Case):
  def _run(self, *flags):
    (self.folder / 'user.py').write_text(_USER)
    (self.folder / 'bad.py').write_text('import no_such_module')
    with cpu.registered(), contextlib.chdir(self.folder):
      return fixture.cli(
        'policy',
        walking.MODEL,
        '--policy=user.py:policy',
        '--metrics=user.py:metrics',
        '--episodes=16',
        '--steps=20',
        '--decimation=2',
        f'--backend={cpu.NAME}',
        *flags,
      )

  def test_it_matches_with_a_policy_that_keeps_a_global(self):
    ran = self._run()
    self.assertEqual(ran.code, 0, ran)

  def test_every_report_says_that_it_differs(self):
    variant = fixture.variant(walking.model(), 'actuator_gainprm', scale=3)
    mujoco.mj_saveModel(variant, str(self.folder / 'strong.mjb'))
    ran = self._run(
      '--backend_model=strong.mjb',
      '--margin=height=1e-3',
      *(f'--{kind}=report.{kind}' for kind in ('json', 'junit', 'html')),
    )
    self.assertEqual(ran.code, 1, ran)
    (result,) = json.loads((self.folder / 'report.json').read_text())['results']
    height = result['extra']['policy']['metrics']['height']
    self.assertBetween(
      height['backend'] - height['reference'], *height['interval']
    )
    self.assertAlmostEqual(height['shadow'], height['reference'], 5)
    suites = ElementTree.parse(self.folder / 'report.junit').getroot()
    self.assertEqual(suites.get('failures'), '1')
    page = (self.folder / 'report.html').read_text()
    self.assertTrue('The pair of episodes that differ most' in page)
    for text in (ran.out, page):
      self.assertTrue('actuator_gainprm accounts for the gap' in text)

  @parameterized.parameters(
    ('--policy=user.py', 'is not FILE.py:NAME'),
    ('--policy=none.py:policy', 'cannot read none.py'),
    ('--policy=bad.py:policy', r'ModuleNotFoundError .*\(bad.py, line 1\)'),
    ('--policy=user.py:polcy', 'valid: .*policy'),
    ('--policy=user.py:metrics', 'must be a function'),
    ('--policy=user.py:narrow', r'must return \(16, 8\)'),
    ('--policy=user.py:misspelt', 'nearest: qpos'),
    ('--metrics=user.py:policy', 'must be a dict'),
    ('--metrics=user.py:scalar', 'one number for each of 16 worlds'),
    ('--metrics=user.py:broken', r'height raised ZeroDiv.*user.py, line 18'),
    ('--episodes=0', 'episodes must be'),
    ('--margin=-1', 'positive number'),
    ('--margin=speed=1', 'valid: height'),
    ('--confidence=95', 'confidence must be'),
    ('--noise=0', 'would only repeat'),
    ('--json=user.py', 'will not (write|replace) user.py'),
  )
  def test_bad_input_gets_one_line(self, flag, message):
    ran = self._run(flag)
    self.assertEqual((ran.code, ran.out, ran.err.count('\n')), (2, '', 1), ran)
    self.assertRegex(ran.err, message)


if __name__ == '__main__':
  absltest.main()
