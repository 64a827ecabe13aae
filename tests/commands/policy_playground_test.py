"""`policy` on an environment of Playground, with a checkpoint or a function."""

import contextlib
import json

from absl.testing import absltest
from absl.testing import parameterized
import jax
import numpy as np
import onnx

import mujoco_parity
from mujoco_parity.engines import registry
from mujoco_parity.tasks import loading
from tests import cpu
from tests import fixture
from tests import playground_tasks as tasks
from tests import tiers

_EPISODES, _STEPS = 16, 12
_WEIGHTS = np.float32([[0], [-0.5], [0.1], [-0.01], [2]])


def _policy(observation):
  return jax.numpy.tanh(observation['state'] @ _WEIGHTS)


def _figures(report):
  return report.results[0].extra['policy']


class PlaygroundTest(fixture.TestCase):
  @classmethod
  def setUpClass(cls):
    super().setUpClass()
    cls.env = tasks.for_training(tasks.Hopper('jax'), worlds=_EPISODES)
    cls.task = loading.load(cls.env)  # keeps what has been compiled

  def _compare(self, policy=_policy, steps=_STEPS, **options):
    return mujoco_parity.compare_policy(
      self.task, policy, episodes=_EPISODES, steps=steps, **options
    )

  def _checkpoint(self):
    model = onnx.parser.parse_model(
      '<ir_version: 8, opset_import: ["": 17]> policy (float[1,5] obs) => '
      '(float[1,1] y) { x = MatMul(obs, w) y = Tanh(x) }'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(_WEIGHTS, 'w'))
    onnx.save(model, self.folder / 'policy.onnx')
    return self.folder / 'policy.onnx'

  def test_the_table_has_the_returns_of_the_untouched_environment(self):
    report = self._compare(self._checkpoint())
    self.assertNotEqual(report.verdict, 'differs', str(report))
    metrics = _figures(report)['metrics']
    self.assertCountEqual(
      metrics,
      'return duration terminated reward/tracking reward/effort height'.split(),
    )
    episodes, running = self.task.start(_EPISODES, 0), np.ones(_EPISODES, bool)
    total = length = 0
    for _ in range(_STEPS):
      step = episodes.step(_policy(episodes.observation))
      total, length = total + running * step.reward, length + running
      running = running & ~step.done
    self.assertBetween(running.sum(), 1, _EPISODES - 1)
    for name, expected in (
      ('return', total),
      ('duration', length / _STEPS),
      ('terminated', ~running),
    ):
      for engine in ('backend', 'reference', 'shadow', 'converged'):
        self.assertAlmostEqual(metrics[name][engine], expected.mean(), 3)

  @tiers.scheduled
  def test_a_function_may_take_a_key_as_those_of_brax_do(self):
    plain = self._compare()
    keyed = self._compare(lambda observation, key: (_policy(observation), {}))
    self.assertEqual(_figures(plain), _figures(keyed))

  @tiers.scheduled
  def test_an_overflow_names_the_tasks_own_capacity(self):
    env = tasks.Hopper('warp')
    env.njmax = 3  # a foot on the floor has 4 rows
    report = mujoco_parity.compare_policy(
      env, _policy, episodes=_EPISODES, steps=3, margin=1e9
    )
    (result,) = report.results
    self.assertEqual(result.reason, 'a buffer overflowed: njmax=3')
    self.assertIn('nconmax=16 ', result.cause.remedy)

  def test_a_backend_model_is_traced_to_its_stage(self):
    # the task randomizes this field, and the worlds' values would hide it
    variant = fixture.variant(self.task.mjm, 'geom_friction', scale=2)
    variant.opt.gravity[:] *= 1.1  # a second fault, with the smaller share
    with cpu.registered(mjx=registry.find('mjx')):
      report = self._compare(steps=3, backend=cpu.NAME, backend_model=variant)
    self.assertEqual(report.verdict, 'differs', str(report))
    self.assertEqual(_figures(report)['stages'][0]['stage'], 'collision')
    self.assertIn('geom_friction was changed, so it was not', str(report))

  @parameterized.parameters(
    ({'decimation': 2}, 'decimation is for a model'),
    ({'override': 'opt.timestep=0.001'}, 'counts on its timestep'),
    ({'margin': {'retrun': 1}}, 'valid: return'),
    ({'policy': lambda observation: np.zeros(3)}, r'must return \(16, 1\)'),
    ({'policy': 'none.onnx'}, 'no such file'),
  )
  def test_bad_input_is_named(self, options, message):
    with self.assertRaisesRegex(mujoco_parity.InputError, message):
      self._compare(**options)

  def test_the_command_takes_a_task_from_a_file(self):
    (self.folder / 'task.py').write_text(
      'from tests import playground_tasks\n'
      "env = playground_tasks.Hopper('jax')\n"
    )
    with contextlib.chdir(self.folder):
      ran = fixture.cli(
        *('policy', 'task.py:env', f'--policy={self._checkpoint()}'),
        *('--episodes=8', '--steps=3', '--json=report.json'),
      )
    self.assertEqual(ran.code, 3, ran)  # no falls in 8 episodes prove nothing
    self.assertIn('reward/tracking', ran.out)
    (result,) = json.loads((self.folder / 'report.json').read_text())['results']
    self.assertEqual(
      (result['model'], result['backend']), ('task.py:env', 'mjx')
    )


if __name__ == '__main__':
  absltest.main()
