"""Guard.attach on a Playground environment, and the corners of a task."""

import tempfile

from absl.testing import absltest
import jax
import jax.numpy as jnp
from mujoco_playground import wrapper
import numpy as np

import mujoco_parity
from mujoco_parity.commands.check import checking
from mujoco_parity.commands.guard import corners
from mujoco_parity.core import results
from mujoco_parity.io import incidents
from mujoco_parity.tasks import loading
from tests import playground_tasks
from tests import tiers

_WORLDS, _WORLD = 4, 2


def _planted(env, name='dof_damping', value=-1.0):
  """Returns a batch in which one world has a bad value in its last element."""

  def randomize(model):
    usual = getattr(model, name)
    values = jnp.tile(usual, (_WORLDS, 1)).at[_WORLD, -1].set(value)
    axes = jax.tree.map(lambda _: None, model)
    return model.replace(**{name: values}), axes.replace(**{name: 0})

  return wrapper.wrap_for_brax_training(env, 20, randomization_fn=randomize)


def _rolled_out(env, steps=10):
  def step(state, _):
    state = env.step(state, jnp.full((_WORLDS, 1), 0.3))
    return state, (state.data.qpos, state.obs, state.reward, state.done)

  @jax.jit
  def run(keys):
    return jax.lax.scan(step, env.reset(keys), length=steps)[1]

  return jax.device_get(run(jax.random.split(jax.random.PRNGKey(0), _WORLDS)))


class AttachTest(absltest.TestCase):
  def setUp(self):
    super().setUp()
    self.out = self.enter_context(tempfile.TemporaryDirectory())

  @tiers.scheduled
  def test_a_world_is_caught_before_its_reset_and_the_bits_are_the_same(self):
    env = _planted(playground_tasks.Hopper(), value=-2.5)
    with mujoco_parity.Guard.attach(env, out=self.out) as guard:
      guarded = _rolled_out(env)
    self.assertIs(type(env.unwrapped), playground_tasks.Hopper)
    jax.tree.map(np.testing.assert_array_equal, guarded, _rolled_out(env))

    (path,) = guard.incidents
    found = incidents.load(path)
    self.assertEqual((found.world, found.backend), (_WORLD, 'mjx_warp'))
    self.assertEqual(found.edits['dof_damping'].values.item(), -2.5)
    extra = mujoco_parity.check(path).results[0].extra['incident']
    self.assertEqual((extra['origin'], extra['replays']), ('model', True))
    self.assertEqual(extra['needs'][0]['entry'], 'dof_damping of hip')


class CornersTest(absltest.TestCase):
  def tried(self, env, **options):
    result = results.Result('hopper', 'mjx_warp', results.MATCH)
    request = checking.Request(steps=_WORLDS, **options)
    (found,) = corners.add([result], loading.load(env), request)
    return found.extra['corners'], ' '.join(found.notes)

  def test_an_unstable_corner_and_a_small_capacity_are_warned_of(self):
    env = _planted(playground_tasks.Hopper(), value=-2.5)
    figures, notes = self.tried(env, njmax=2)
    self.assertBetween(figures['unstable'], 1, _WORLDS - 1)
    self.assertRegex(notes, 'warning: .* blow up .*dof_damping of hip is -2.5')
    self.assertRegex(notes, 'warning: .* njmax is 2.* set njmax=16')

  @tiers.scheduled
  def test_a_sound_task_has_no_warning(self):
    figures, notes = self.tried(playground_tasks.for_training())
    self.assertEqual(figures['unstable'], 0)
    self.assertNotIn('warning', notes)


if __name__ == '__main__':
  absltest.main()
