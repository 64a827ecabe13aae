"""mjlab's environments, with their own code on every engine."""

import copy
import functools

from absl.testing import absltest
from mjlab import managers
from mjlab import rl
import mujoco
import numpy as np
import torch

import mujoco_parity
from mujoco_parity.core import change
from mujoco_parity.engines import backend
from mujoco_parity.engines import cpu
from mujoco_parity.engines import registry
from mujoco_parity.tasks import loading
from tests import mjlab_tasks as tasks

_WORLDS, _STEPS = 4, 12
_ACTIONS = np.random.default_rng(0).uniform(-0.3, 0.3, (_STEPS, _WORLDS, 1))
_ACTIONS = _ACTIONS.astype(np.float32)


@functools.cache
def _task():
  return loading.load(tasks.config(), device='cpu')


def _backend(mjm, states):
  options = backend.Options(device='cpu', nconmax=16, njmax=64)
  return registry.find('warp')(mjm, options).start(states)


def _run(episodes):
  return [episodes.step(actions) for actions in _ACTIONS]


def _plain_loop(sim, actions=_ACTIONS):
  """Returns each world's qpos after each coming step, with nothing of ours."""
  found = np.zeros((len(actions), _WORLDS, sim.mj_model.nq))
  for world in range(_WORLDS):
    mjm = copy.copy(sim.mj_model)
    mjm.geom_friction[2, 0] = sim.wp_model.geom_friction.numpy()[world, 2, 0]
    mjm.dof_damping[2] = sim.wp_model.dof_damping.numpy()[world, 2]
    mjd = mujoco.MjData(mjm)
    mjd.qpos, mjd.qvel = sim.data.qpos[world], sim.data.qvel[world]
    for step, ctrl in enumerate(actions):
      mjd.ctrl = ctrl[world]
      mujoco.mj_step(mjm, mjd, tasks.SUBSTEPS)
      if step + 1 == tasks.PUSH_STEP:
        mjd.qvel[1] = np.float32(mjd.qvel[1]) + np.float32(0.5)
      found[step, world] = mjd.qpos
  return np.float32(found)


def _qpos(env, actions):
  env.step(torch.from_numpy(actions))
  return env.sim.data.qpos.numpy().copy()


class EpisodesTest(absltest.TestCase):
  def test_the_backend_through_our_layer_is_the_untouched_environment(self):
    own = _run(_task().start(_WORLDS, 0))
    swapped = _run(_task().start(_WORLDS, 0, _backend))
    for one, other in zip(own, swapped, strict=True):
      np.testing.assert_array_equal(one.reward, other.reward)
      np.testing.assert_array_equal(
        one.metrics['height'], other.metrics['height']
      )

  def test_on_mujoco_it_is_a_plain_loop_in_float64(self):
    episodes = _task().start(_WORLDS, 0, cpu.Engine)
    for actions, qpos in zip(
      _ACTIONS, _plain_loop(episodes.env.sim), strict=True
    ):
      step = episodes.step(actions)
      np.testing.assert_array_equal(episodes.states()['qpos'], qpos)
      np.testing.assert_allclose(step.reward, sum(step.rewards.values()), 1e-5)

  def test_a_fall_in_one_world_leaves_the_others_their_noise(self):
    steady, falling = (_task().start(_WORLDS, 0, cpu.Engine) for _ in range(2))
    falling.env.sim.data.qpos[1, :2] = torch.tensor([0.2, 1.0])
    _, steps = _run(steady), _run(falling)
    self.assertEqual(steps[0].terminations['fell'].tolist(), [0, 1, 0, 0])
    one, other = (each.observation['actor'] for each in (steady, falling))
    np.testing.assert_array_equal(one[[0, 2, 3]], other[[0, 2, 3]])

  def test_the_observation_of_given_states_by_term(self):
    terms = _task().observation_terms()
    self.assertEqual(list(terms), ['angles', 'hip_speed', 'actions'])
    episodes = _task().start(_WORLDS, 0, cpu.Engine, noise=False)
    values = np.random.default_rng(1).uniform(-0.2, 0.2, (2, _WORLDS, 3))
    states = episodes.states().replace({'qpos': values[0], 'qvel': values[1]})
    seen = episodes.observe(states, _ACTIONS[0])[_task().actor]
    np.testing.assert_array_equal(seen[:, terms['angles']], states['qpos'])
    np.testing.assert_array_equal(seen[:, 3], states['qvel'][:, 2])
    np.testing.assert_array_equal(seen[:, terms['actions']], _ACTIONS[0])

  def test_the_ranges_are_those_of_the_events(self):
    least, most = _task().ranges()['dof_damping']
    np.testing.assert_allclose(
      [least, most], [[0, 0.3, 0.1], [0, 0.3, 0.4]], atol=0.01
    )

  def test_a_users_environment_gives_its_worlds_and_is_left_alone(self):
    env = rl.RslRlVecEnvWrapper(tasks.hopper(), clip_actions=0.1)
    sim = env.unwrapped.sim
    sim.model.geom_friction[:, 2, 0] = torch.tensor([2.0, 3.0, 4.0, 5.0])
    sim.wp_model.opt.gravity.assign([[0, 0, -3.0]])
    qvel, random = sim.data.qvel.clone(), torch.get_rng_state()
    episodes = loading.load(env).start(_WORLDS, 0, cpu.Engine)
    episodes.step(np.ones((_WORLDS, 1)))
    states = episodes.states()
    mjm = states.model(sim.mj_model, 2)
    self.assertEqual((mjm.geom_friction[2, 0], mjm.opt.gravity[2]), (4, -3))
    np.testing.assert_allclose(states['ctrl'], 0.1)
    self.assertTrue(torch.equal(sim.data.qvel[:], qvel))
    self.assertTrue(torch.equal(torch.get_rng_state(), random))

  def test_pasted_lines_make_the_settings(self):
    settings = change.Change.of(
      'opt.cone=elliptic',
      'opt.iterations=7',
      'flag.warmstart=disable',
      'geom_margin=0.01',
    )
    cfg = tasks.config()
    lines = settings.paste(_task().mjm, _task().style)
    self.assertIn("cfg.sim.mujoco.cone = 'elliptic'", lines)
    exec('\n'.join(lines), {'cfg': cfg, 'mujoco': mujoco})
    mjm = copy.copy(_task().mjm)
    cfg.sim.mujoco.apply(mjm)
    for name, text in settings.settings.items():
      self.assertEqual(change.current(mjm, name), text)


class OnMujocoTest(absltest.TestCase):
  def test_it_steps_mujoco_through_resets_and_leaves_no_trace(self):
    env, untouched = tasks.hopper(), tasks.hopper()
    friction = env.sim.model.geom_friction[:]
    untouched.sim.model.geom_friction[:] = friction
    for each in (env, untouched):
      each.reset(seed=1)
    with mujoco_parity.on_mujoco(env) as swapped:
      for _ in range(2):  # each reset draws another damping
        swapped.reset()
        for actions, qpos in zip(_ACTIONS, _plain_loop(env.sim), strict=True):
          np.testing.assert_array_equal(_qpos(swapped, actions), qpos)
    for actions in _ACTIONS[:4]:
      np.testing.assert_array_equal(
        _qpos(env, actions), _qpos(untouched, actions)
      )

  def test_an_array_that_is_not_filled_is_an_error(self):
    cfg = tasks.config()
    cfg.rewards['rows'] = managers.RewardTermCfg(
      func=lambda env: env.sim.data.nefc.float(), weight=1.0
    )
    env = tasks.hopper(cfg)
    env.reset()
    _qpos(env, _ACTIONS[0])
    with self.assertRaisesRegex(mujoco_parity.InputError, r'reads data\.nefc'):
      with mujoco_parity.on_mujoco(env):
        _qpos(env, _ACTIONS[0])
    _qpos(env, _ACTIONS[0])

    env.forces = env.sim.data.efc.force[:, :2]  # a view that a term might keep
    with self.assertRaisesRegex(mujoco_parity.InputError, r'reads data\.efc'):
      with mujoco_parity.on_mujoco(env):
        pass


if __name__ == '__main__':
  absltest.main()
