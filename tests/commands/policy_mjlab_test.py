"""`policy` on an environment of mjlab, with what its own runner saved."""

import dataclasses

from absl.testing import absltest
from mjlab import rl

import mujoco_parity
from mujoco_parity.tasks import loading
from tests import fixture
from tests import mjlab_tasks as tasks

_SIZES = {'episodes': 16, 'steps': 10}


def _figures(report):
  return report.results[0].extra['policy']


class MjlabTest(fixture.TestCase):
  @classmethod
  def setUpClass(cls):
    super().setUpClass()
    env = tasks.hopper()
    config = rl.RslRlOnPolicyRunnerCfg(
      obs_groups={'actor': ('actor',), 'critic': ('actor',)},
      logger='tensorboard',
      upload_model=False,
    )
    cls.runner = rl.MjlabOnPolicyRunner(
      rl.RslRlVecEnvWrapper(env), dataclasses.asdict(config)
    )
    cls.task = loading.load(env)  # keeps the environments that it builds

  def test_a_checkpoint_acts_as_the_runners_own_policy(self):
    self.runner.save(path := self.folder / 'model_0.pt')
    saved, live = (
      mujoco_parity.compare_policy(self.task, policy, **_SIZES)
      for policy in (path, self.runner.get_inference_policy())
    )
    self.assertNotEqual(saved.verdict, 'differs', str(saved))
    self.assertIn('does not name its activation', str(saved))
    metrics = _figures(saved)['metrics']
    for engine in ('backend', 'reference', 'converged'):
      terms = [v[engine] for k, v in metrics.items() if k.startswith('reward/')]
      self.assertAlmostEqual(metrics['return'][engine], sum(terms), 6)
      self.assertAlmostEqual(
        metrics['return'][engine],
        _figures(live)['metrics']['return'][engine],
        places=6,
      )

  def test_a_backend_model_is_traced_to_its_stage(self):
    variant = fixture.variant(self.task.mjm, 'dof_damping', scale=2)
    report = mujoco_parity.compare_policy(
      self.task,
      lambda observation: 0.3 - observation['actor'][:, :1],
      backend_model=variant,
      **_SIZES,
    )
    self.assertEqual(report.verdict, 'differs', str(report))
    self.assertEqual(_figures(report)['stages'][0]['stage'], 'passive')


if __name__ == '__main__':
  absltest.main()
