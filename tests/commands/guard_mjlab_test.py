"""Guard.attach on an mjlab environment."""

import tempfile

from absl.testing import absltest
import numpy as np
import torch

import mujoco_parity
from tests import mjlab_tasks

_WORLD = 2


def _hopper():
  torch.manual_seed(0)  # friction is drawn when it is built
  return mjlab_tasks.hopper()


def _run(env):
  """Gives one world a bad damping, which its next reset draws again."""
  env.reset(seed=1)
  seen = []
  for step in range(6):
    if step == 2:
      env.sim.model.dof_damping[_WORLD, 2] = -2.5
    seen.append(env.step(torch.full((4, 1), 0.2))[0]['actor'].numpy().copy())
  return seen


class AttachTest(absltest.TestCase):
  def test_a_world_is_caught_before_its_reset_and_the_bits_are_the_same(self):
    out = self.enter_context(tempfile.TemporaryDirectory())
    env = _hopper()
    with mujoco_parity.Guard.attach(env, out=out) as guard:
      guarded = _run(env)
    self.assertNotIn('step', vars(env.sim))
    np.testing.assert_array_equal(guarded, _run(_hopper()))

    (result,) = mujoco_parity.check(*guard.incidents).results
    found = result.extra['incident']
    self.assertEqual((found['world'], found['origin']), (_WORLD, 'model'))
    (need,) = found['needs']
    self.assertEqual((need['field'], need['value']), ('dof_damping', -2.5))
    self.assertNotEmpty(found['overrides'])


if __name__ == '__main__':
  absltest.main()
