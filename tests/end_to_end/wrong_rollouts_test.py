"""Wrong rollouts never pass: not as chaos, asleep, or under an acceptance."""

import functools

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

from tests import cpu
from tests import fixture
from tests import traces

# name: the array, the steps, what becomes of its first column, the finding
_FAULTS = {
  'jump': ('qpos', slice(-20, None), lambda x: x + 0.5, 'qpos'),
  'last_jump': ('qpos', -1, lambda x: x + 0.5, 'qpos'),
  'spike': ('qpos', -30, lambda x: x + 0.05, 'qpos'),
  'frozen': ('qpos', slice(-20, None), lambda x: x[0], 'qpos'),
  'nan': ('qpos', slice(-3, None), lambda x: np.nan, 'qpos'),
  'last_nan': ('qvel', -1, lambda x: np.nan, 'qvel'),
  'infinite': ('qvel', -10, lambda x: np.inf, 'qvel'),
  'reversed': ('qvel', slice(None), lambda x: -3 * x, 'qvel'),
  'reversed_late': ('qvel', slice(-5, None), lambda x: -3 * x, 'qvel'),
  'clock': ('time', slice(-5, None), lambda x: x + 0.002, 'time'),
  'sensor': ('sensordata', slice(-20, None), lambda x: 1.1 * x, 'sensordata'),
  'stuck_sensor': ('sensordata', slice(-9, None), lambda x: x[0], 'sensordata'),
  'nan_sensor': ('sensordata', -1, lambda x: np.nan, 'sensordata'),
}
_STEPS = {'damped_pendulum': 100, 'sleeper': 100, 'chaotic': 1500}


@functools.cache
def _model(name):
  if name != 'chaotic':
    return fixture.model(name)
  spec = mujoco.MjSpec.from_file(fixture.case('warp_chaotic_pendulum'))
  spec.add_sensor(
    type=mujoco.mjtSensor.mjSENS_JOINTVEL,
    objtype=mujoco.mjtObj.mjOBJ_JOINT,
    objname='shoulder',
  )
  return spec.compile()


@functools.cache
def _sound(name):
  return traces.record(_model(name), _STEPS[name])


def _plant(fault, after, prefix=''):
  name, steps, change, field = _FAULTS[fault]
  values = after[prefix + name]
  values[steps, 0] = change(values[steps, 0])
  return f'rollout.{field}'


def _check(name, engine=cpu.Backend, **options):
  options = {'keyframe': 0, 'steps': _STEPS[name], **options}
  return cpu.check(_model(name), engine, **options)


def _heavier(mjm):
  mjm.dof_armature[0] += 1e-5


class RolloutTest(traces.TestCase):
  @parameterized.parameters(
    ('damped_pendulum', 'agrees'), ('sleeper', 'agrees'), ('chaotic', 'chaos')
  )
  def test_a_sound_rollout_matches(self, name, outcome):
    for result in (_check(name), self.check(_model(name), _sound(name))):
      self.assert_verdict(result, 'match')
      self.assertEqual(result.rollout.outcome, outcome)

  @parameterized.product(name=list(_STEPS), fault=list(_FAULTS))
  def test_in_a_trace(self, name, fault):
    arrays = traces.copied(_sound(name))
    field = _plant(fault, arrays, 'rollout/')
    result = self.check(_model(name), arrays)
    self.assert_fails(result, field)
    self.assertEqual(result.rollout.outcome, 'fault')

  @parameterized.product(
    name=['damped_pendulum', 'sleeper'], fault=list(_FAULTS)
  )
  def test_under_an_accepted_difference(self, name, fault):
    accept = self.accept({'M': 2e-5, 'step.*': 1e-4, 'qacc*': 1e-2})
    engine = cpu.faulty(
      model=_heavier, rollout=functools.partial(_plant, fault)
    )
    result = _check(name, engine, accept=accept)
    self.assert_fails(result, f'rollout.{_FAULTS[fault][-1]}')

  @parameterized.parameters('damped_pendulum', 'sleeper')
  def test_that_difference_alone_is_accepted(self, name):
    accept = self.accept({'M': 2e-5, 'step.*': 1e-4, 'qacc*': 1e-2})
    result = _check(name, cpu.faulty(model=_heavier), accept=accept)
    self.assert_verdict(result, 'match')
    self.assertEqual(result.findings[0].field, 'M')

  @parameterized.parameters('jump', 'nan', 'reversed', 'sensor')
  def test_on_the_command_line(self, fault):
    arrays = traces.only(_sound('damped_pendulum'), 'rollout/', 'output/step.')
    field = _plant(fault, arrays, 'rollout/')
    ran = self.cli(fixture.MODELS / 'damped_pendulum.xml', arrays)
    self.assertEqual(ran.code, 1, ran.out)
    self.assertIn(f'rollout: {field} of', ran.out)
    self.assertNotRegex(ran.out, r'rollout +ok')

  @parameterized.parameters(*_STEPS)
  def test_a_kick_that_later_steps_carry_on_from(self, name):
    def kick(step, mjd):
      mjd.qvel[0] += 0.05 * (step == _STEPS[name] - 30)

    arrays = traces.record(_model(name), _STEPS[name], kick)
    self.assert_fails(self.check(_model(name), arrays), 'rollout.qvel')

  def test_a_slow_drift_is_not_chaos(self):
    def creep(_, mjd):
      mjd.qpos[0] += 9e-6

    mjm = _model('damped_pendulum')
    result = self.check(mjm, traces.record(mjm, 200, creep))
    self.assertEqual(fixture.stages(result), ['rollout'])

  @parameterized.parameters(
    {'rollout.sensordata': 1}, {'rollout.time': 1}, {'sensordata': 1}
  )
  def test_an_acceptance_that_moves_nothing_explains_no_drift(self, **bounds):
    def drag(_, mjd):
      mjd.qvel *= 1 - 5e-4

    mjm = _model('damped_pendulum')
    arrays = traces.record(mjm, 200, drag)
    (field,) = bounds
    group = 'rollout' if '.' in field else 'output'
    arrays[f'{group}/{field.rpartition(".")[2]}'][-1] += 0.1
    arrays.pop('rollout/sensordata' if field != 'rollout.sensordata' else '', 0)
    result = self.check(mjm, arrays, accept=self.accept(bounds))
    self.assertIn(field, [each.field for each in result.findings])
    self.assert_verdict(result, 'differs')

  def test_a_fault_in_one_visited_state_is_not_lost_among_accepted_ones(self):
    def change_model(mjm):
      mjm.dof_damping[0] *= 3

    def change_record(record):
      late = np.isclose(record.states['time'][:, 0], 0.002 * 455)
      record.arrays['qfrc_bias'][late] += 0.01

    accept = self.accept({'qfrc_passive': 1, 'step.*': 1})
    engine = cpu.faulty(model=change_model, record=change_record)
    result = _check(
      'damped_pendulum', engine, accept=accept, levels=(3,), steps=600
    )
    self.assert_fails(result, 'qfrc_bias')


class SelfExcuseTest(traces.TestCase):
  """What a backend says of itself leaves no step unjudged."""

  def _jumping(self):
    arrays = traces.copied(_sound('chaotic'))
    _plant('jump', arrays, 'rollout/')
    return arrays

  def test_sleep_in_a_model_without_it(self):
    arrays = self._jumping()
    arrays['rollout/tree_asleep'] = np.zeros((_STEPS['chaotic'], 1))
    self.assert_verdict(self.check(_model('chaotic'), arrays), 'differs')

  def test_a_nan_warm_start(self):
    arrays = self._jumping()
    arrays['rollout/qacc_warmstart'] = np.full((_STEPS['chaotic'], 2), np.nan)
    result = self.check(_model('chaotic'), arrays)
    self.assert_fails(result, 'rollout.qacc_warmstart')

  def test_an_overflow(self):
    arrays = self._jumping()
    arrays['rollout/overflow'] = np.arange(_STEPS['chaotic']) == 5
    self.assert_verdict(self.check(_model('chaotic'), arrays), 'inconclusive')

  @parameterized.parameters('overflow', 'foreign')
  def test_a_flag_on_the_states_that_the_rollout_visited(self, flag):
    mjm = _model('damped_pendulum')
    other = fixture.variant(mjm, 'dof_damping', 0, 10)
    sound, wrong = _sound('damped_pendulum'), traces.record(other, 100)
    arrays = {k: v for k, v in wrong.items() if k.startswith('rollout/')}
    wrong['state/qacc_warmstart'] = sound['state/qacc_warmstart']
    for name in traces.only(sound, 'output/step.'):
      arrays[name] = np.concatenate([sound[name], wrong[name][1:]])
    del arrays['state/qacc_warmstart'], arrays['rollout/sensordata']
    for name in ('time', 'qpos', 'qvel'):
      arrays[f'rollout/{name}'][0] = sound[f'rollout/{name}'][0]
      arrays[f'state/{name}'][100] = sound[f'rollout/{name}'][0]
    arrays[f'output/{flag}'] = np.arange(199) >= 100
    result = self.check(mjm, arrays, {'states': 100})
    self.assertNotEqual(result.verdict, 'match')


def _restless(mjm):
  mjm.opt.sleep_tolerance = 0


def _drowsy(mjm):
  mjm.opt.sleep_tolerance = 0.5


class SleepTest(traces.TestCase):
  @parameterized.product(change=[_restless, _drowsy], accepted=[False, True])
  def test_another_sleep_tolerance(self, change, accepted):
    def change_model(mjm):
      change(mjm)
      if accepted:
        _heavier(mjm)

    accept = self.accept({'M': 2e-5, 'step.*': 1e-4, 'qacc*': 1e-2})
    result = _check('sleeper', cpu.faulty(model=change_model), accept=accept)
    self.assert_fails(result, 'rollout.tree_asleep')

  @parameterized.parameters(
    (0, slice(-20, None), 0),  # the pendulum sleeps as it swings
    (1, slice(None), -11),  # the ball never does
    (1, slice(-25, None), -11),  # nothing has woken it
    (1, slice(None), np.nan),
  )
  def test_a_wrong_flag(self, tree, steps, value):
    arrays = traces.copied(_sound('sleeper'))
    arrays['rollout/tree_asleep'][steps, tree] = value
    result = self.check(_model('sleeper'), arrays)
    self.assert_fails(result, 'rollout.tree_asleep')

  @parameterized.parameters(
    ('qpos', 1, 5e-4), ('qvel', 1, 0.1), ('sensordata', 1, 3.0)
  )
  def test_a_tree_that_changes_in_its_sleep(self, name, column, shift):
    arrays = traces.copied(_sound('sleeper'))
    arrays[f'rollout/{name}'][-20:, column] += shift
    self.assert_fails(self.check(_model('sleeper'), arrays), f'rollout.{name}')

  def test_a_trace_need_not_say_what_sleeps(self):
    arrays = traces.copied(_sound('sleeper'))
    del arrays['rollout/tree_asleep']
    self.assert_verdict(self.check(_model('sleeper'), arrays), 'match')
    _plant('reversed_late', arrays, 'rollout/')
    self.assert_fails(self.check(_model('sleeper'), arrays), 'rollout.qvel')

  def test_a_tree_that_is_woken_and_sleeps_again_matches(self):
    mjm = _model('sleeper')

    def push(_, mjd):
      mjd.xfrc_applied[2, 2] = 20 * (0.2 < mjd.time < 0.21)

    result = cpu.check(mjm, policy=push, keyframe=0, steps=400)
    self.assert_verdict(result, 'match')
    self.assertEqual(result.ledger['rollout.qvel'].passed, 400)


if __name__ == '__main__':
  absltest.main()
