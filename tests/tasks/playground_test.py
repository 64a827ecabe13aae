"""Playground's environments, with their own code on every engine."""

import copy
import functools

from absl.testing import absltest
from absl.testing import parameterized
import jax
import mujoco
from mujoco import mjx
from mujoco_playground._src import mjx_env
import numpy as np

import mujoco_parity
from mujoco_parity.engines import backend
from mujoco_parity.engines import cpu
from mujoco_parity.engines import registry
from mujoco_parity.tasks import loading
from tests import playground_tasks as tasks

_WORLDS, _STEPS = 4, 12
_ACTIONS = np.random.default_rng(0).uniform(-0.6, 0.6, (_STEPS, _WORLDS, 1))
_ACTIONS = _ACTIONS.astype(np.float32)
_KEYS = jax.random.split(jax.random.PRNGKey(0), _WORLDS)


@functools.cache
def _task():
  return loading.load(tasks.for_training())


def _backend(mjm, states):
  options = backend.Options(nconmax=64, njmax=64, worlds=len(states))
  return registry.find('mjx_warp')(mjm, options).start(states)


def _run(episodes):
  return [episodes.step(actions) for actions in _ACTIONS]


def _plain_loop(mjm, model, qvel):
  """Returns each world's qpos after each step, with nothing of ours."""
  found = np.zeros((_STEPS, _WORLDS, mjm.nq))
  for world in range(_WORLDS):
    own = copy.copy(mjm)
    own.body_mass = model.body_mass[world]
    own.geom_friction = model.geom_friction[world]
    mjd = mujoco.MjData(own)
    mjd.qvel = qvel[world]
    for step, actions in enumerate(_ACTIONS):
      if step + 1 == tasks.PUSH_STEP:
        mjd.qvel[1] = np.float32(mjd.qvel[1]) + np.float32(0.5)
      mjd.ctrl = actions[world]
      mujoco.mj_step(own, mjd, tasks.SUBSTEPS)
      found[step, world] = mjd.qpos
  return found


class _Stepwise(tasks.Hopper):
  """Has its own loop over the steps, as for a model of its actuators."""

  def simulate(self, data, action):
    def substep(data, _):
      return mjx.step(self.mjx_model, data.replace(ctrl=action)), None

    return jax.lax.scan(substep, data, (), self.n_substeps)[0]


class _ReadsContacts(tasks.Hopper):
  def simulate(self, data, action):
    return super().simulate(data, action + 0 * data._impl.nefc)


class EpisodesTest(parameterized.TestCase):
  def test_the_backend_through_our_layer_is_the_untouched_environment(self):
    own = _run(_task().start(_WORLDS, 0))
    swapped = _run(_task().start(_WORLDS, 0, _backend))
    for one, other in zip(own, swapped, strict=True):
      np.testing.assert_allclose(one.reward, other.reward, 1e-6)
      np.testing.assert_allclose(
        one.metrics['height'], other.metrics['height'], 1e-6
      )

  @parameterized.parameters(tasks.Hopper, _Stepwise)
  def test_on_mujoco_it_is_a_plain_loop_in_float64(self, kind):
    env = tasks.for_training(kind())
    episodes = loading.load(env).start(_WORLDS, 0, cpu.Engine)
    model, _ = tasks.randomize(env.mjx_model, _WORLDS)
    start = episodes.states()
    expected = _plain_loop(env.mj_model, model, start['qvel'])
    for actions, qpos in zip(_ACTIONS, expected, strict=True):
      step = episodes.step(actions)
      np.testing.assert_array_equal(episodes.states()['qpos'], np.float32(qpos))
      np.testing.assert_allclose(step.reward, sum(step.rewards.values()), 1e-6)
    masses = start.parameter(env.mj_model, 'body_mass')
    np.testing.assert_array_equal(masses, model.body_mass)

  def test_a_seed_pairs_episodes_and_another_does_not(self):
    first = [
      _task().start(_WORLDS, seed, physics).observation['state']
      for seed, physics in ((0, None), (0, cpu.Engine), (1, cpu.Engine))
    ]
    np.testing.assert_allclose(first[0], first[1], atol=1e-6)
    self.assertGreater(np.abs(first[1] - first[2]).max(), 0.01)

  def test_falls_blow_ups_and_time_limits_are_told_apart(self):
    episodes = _task().start(_WORLDS, 0, cpu.Engine)
    step = episodes.step(np.array([[0], [0], [np.nan], [0]]))
    self.assertEqual(step.terminations['unstable'].tolist(), [0, 0, 1, 0])
    steps = [episodes.step(np.zeros((_WORLDS, 1))) for _ in range(19)]
    self.assertFalse(any(each.done[0] for each in steps[:-1]))
    self.assertTrue(steps[-1].done[0])
    self.assertFalse(steps[-1].terminations['done'][0])

    def tipping(mjm, states):
      mjm = copy.copy(mjm)
      mjm.qpos_spring[1] = 10
      return cpu.Engine(mjm, states)

    steps = _run(_task().start(_WORLDS, 0, tipping))
    self.assertTrue(
      np.any([s.terminations['done'] for s in steps], axis=0).all()
    )

  def test_the_observation_of_given_states_by_term(self):
    terms = _task().observation_terms()
    self.assertEqual(
      terms,
      {'angles': slice(0, 3), 'hip_speed': slice(3, 4), 'command': slice(4, 5)},
    )
    episodes = _task().start(_WORLDS, 0, cpu.Engine, noise=False)
    values = np.random.default_rng(1).uniform(-0.2, 0.2, (2, _WORLDS, 3))
    states = episodes.states().replace({'qpos': values[0], 'qvel': values[1]})
    seen = episodes.observe(states, _ACTIONS[0])[_task().actor]
    np.testing.assert_array_equal(seen[:, terms['angles']], states['qpos'])
    np.testing.assert_array_equal(seen[:, 3], states['qvel'][:, 2])
    self.assertEqual(_task().env._config.noise_config.level, 0.01)

  def test_the_ranges_are_those_of_the_worlds(self):
    masses = tasks.randomize(_task().env.mjx_model, _WORLDS)[0].body_mass
    least, most = _task().ranges()['body_mass']
    np.testing.assert_array_equal([least, most], [masses.min(0), masses.max(0)])
    self.assertEmpty(loading.load(tasks.Hopper()).ranges())

  def test_an_array_that_is_not_filled_is_an_error(self):
    episodes = loading.load(_ReadsContacts())
    with self.assertRaisesRegex(mujoco_parity.InputError, r'reads data\.nefc'):
      episodes.start(_WORLDS, 0, cpu.Engine)


class OnMujocoTest(absltest.TestCase):
  def test_it_works_under_jit_vmap_and_scan_wrapped_before_or_after(self):
    original, calls = tasks.Hopper(), (mjx.step, mjx.forward, mjx_env.step)
    attributes = dict(vars(original))
    model, _ = tasks.randomize(original.mjx_model, _WORLDS)

    def rollout(env):
      def step(state, actions):
        state = env.step(state, actions)
        return state, state.data.qpos

      state = env.reset(_KEYS)
      return state.data.qvel, jax.lax.scan(step, state, _ACTIONS)[1]

    with mujoco_parity.on_mujoco(original) as env:
      after = jax.jit(lambda: rollout(tasks.for_training(env)))()
    with mujoco_parity.on_mujoco(tasks.for_training(original)) as env:
      before = jax.jit(lambda: rollout(env))()
    for qvel, qpos in (after, before):
      expected = _plain_loop(original.mj_model, model, qvel)
      np.testing.assert_array_equal(qpos, np.float32(expected))
    self.assertEqual(vars(original), attributes)
    self.assertEqual((mjx.step, mjx.forward, mjx_env.step), calls)

  def test_one_world_with_no_jit_keeps_no_state_outside_its_data(self):
    with mujoco_parity.on_mujoco(tasks.Hopper()) as env:
      start = env.reset(_KEYS[0])
      once = env.step(start, _ACTIONS[0, 0])
      env.step(once, _ACTIONS[1, 0])
      again = env.step(start, _ACTIONS[0, 0])
      np.testing.assert_array_equal(once.data.geom_xpos, again.data.geom_xpos)
      with self.assertRaisesRegex(mujoco_parity.InputError, r'data\.contact'):
        _ = again.data.contact

  def test_the_users_own_compiled_reset_is_neither_used_nor_replaced(self):
    original = tasks.Hopper()
    original.reset = jax.jit(original.reset)
    with mujoco_parity.on_mujoco(original) as env:
      self.assertNotIsInstance(env.reset(_KEYS[0]).data, mjx.Data)
      self.assertIsInstance(
        jax.eval_shape(original.reset, _KEYS[0]).data, mjx.Data
      )


if __name__ == '__main__':
  absltest.main()
