"""An mjlab task in place of a model, and its simulation as it runs."""

from absl.testing import absltest
from mjlab import rl
import numpy as np
import torch

import mujoco_parity
from tests import fixture
from tests import mjlab_tasks as tasks


def _slippery():
  """Returns a hopper whose randomized friction is under the floor's."""
  cfg = tasks.config()
  cfg.events['friction'].params['ranges'] = (0.02, 0.08)
  return cfg


class CheckTest(absltest.TestCase):
  def test_the_worlds_are_found_through_the_trainers_wrapper(self):
    env = rl.RslRlVecEnvWrapper(tasks.hopper())
    for _ in range(3):
      env.step(torch.full((4, 1), 0.3))
    (result,) = mujoco_parity.check_simulation(env, levels=(1, 2)).results
    self.assertEqual((result.verdict, result.worlds), ('match', 4))
    sim = env.unwrapped.sim
    np.testing.assert_array_equal(
      np.float32(result.detail.states.parameter(sim.mj_model, 'dof_damping')),
      sim.wp_model.dof_damping.numpy(),
    )
    self.assertEmpty([n for n in result.notes if n.startswith('warning')])

  def test_a_friction_that_the_floor_overrides_stands_near_the_top(self):
    report = mujoco_parity.check(
      _slippery(), steps=8, levels=(1,), device='cpu'
    )
    top = '\n'.join(str(report).splitlines()[:5])
    self.assertRegex(top, r'geom_friction of robot/foot .* have 0\.1\. .*100%')

  def test_a_bad_task_is_named(self):
    for text, message in (
      ('mjlab:Cartpole', 'valid: .*Mjlab-Cartpole-Balance'),
      ('mjlab:Mjlab-Tracking-Flat-Unitree-G1', 'needs a motion file'),
    ):
      with self.assertRaisesRegex(mujoco_parity.InputError, message):
        fixture.check(text)


if __name__ == '__main__':
  absltest.main()
