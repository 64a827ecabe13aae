"""A tiny Playground task: a hopper with commands, pushes, noise and falls."""

import functools

import jax
import jax.numpy as jp
from ml_collections import config_dict
import mujoco
from mujoco import mjx
from mujoco_playground import wrapper
from mujoco_playground._src import mjx_env

XML = """<mujoco model="hopper"><option timestep="0.004"/><worldbody>
<geom name="floor" type="plane" size="1 1 1" friction="0.1"/>
<body name="trunk" pos="0 0 0.349">
<joint name="lift" type="slide" axis="0 0 1"/>
<joint name="pitch" axis="0 1 0" stiffness="4" damping="0.3"/>
<geom name="trunk" size="0.08" pos="0.01 0 0"/><body name="leg" pos="0 0 -0.1">
<joint name="hip" axis="0 1 0" damping="0.2" range="-40 40"/>
<geom name="foot" size="0.05" pos="0.02 0 -0.2"/></body></body></worldbody>
<actuator><position name="hip" joint="hip" kp="5"/></actuator>
<sensor><jointvel joint="hip"/></sensor></mujoco>"""
SUBSTEPS, PUSH_STEP, FALL = 5, 3, 0.35


class Hopper(mjx_env.MjxEnv):
  """Holds its hip at a commanded angle, and falls if it pitches too far."""

  njmax = 64

  def __init__(self, impl='warp', xml=XML):
    super().__init__(
      config_dict.create(
        ctrl_dt=0.02,
        sim_dt=0.004,
        episode_length=20,
        impl=impl,
        noise_config=config_dict.create(level=0.01),
      )
    )
    self._mj_model = mujoco.MjModel.from_xml_string(xml)
    self._mjx_model = mjx.put_model(self._mj_model, impl=impl)

  def reset(self, rng):
    rng, start, command = jax.random.split(rng, 3)
    data = mjx_env.make_data(
      self.mj_model,
      qvel=jax.random.uniform(start, (3,), minval=-0.5, maxval=0.5),
      impl=self._config.impl,
      naconmax=256,
      njmax=self.njmax,
    )
    data = mjx.forward(self.mjx_model, data)
    command = jax.random.uniform(command, (1,), minval=-0.3, maxval=0.3)
    info = {'rng': rng, 'command': command, 'count': 0}
    zero = jp.zeros(())
    metrics = {'reward/tracking': zero, 'reward/effort': zero, 'height': zero}
    return mjx_env.State(
      data, self.observe(data, info), zero, zero, metrics, info
    )

  def step(self, state, action):
    info = dict(state.info, count=state.info['count'] + 1)
    push = 0.5 * (info['count'] == PUSH_STEP)
    data = state.data.replace(qvel=state.data.qvel.at[1].add(push))
    data = self.simulate(data, action)
    tracking = jp.exp(-jp.square(data.qpos[2] - info['command'][0]))
    effort = -0.01 * jp.square(data.actuator_force[0])
    metrics = {'reward/tracking': tracking, 'reward/effort': effort}
    return state.replace(
      data=data,
      obs=self.observe(data, info),
      reward=tracking + effort,
      done=(jp.abs(data.qpos[1]) > FALL).astype(float),
      metrics={**state.metrics, **metrics, 'height': data.xpos[1, 2]},
      info=info,
    )

  def simulate(self, data, action):
    return mjx_env.step(self.mjx_model, data, action, self.n_substeps)

  def observe(self, data, info):
    info['rng'], key = jax.random.split(info['rng'])
    noise = self._config.noise_config.level * jax.random.normal(key, (3,))
    noisy_angles = data.qpos + noise
    hip_speed = data.sensordata
    state = jp.hstack([noisy_angles, hip_speed, info['command']])
    return {'state': state, 'privileged_state': jp.hstack([state, data.qvel])}

  xml_path = ''
  action_size = 1

  @property
  def mj_model(self):
    return self._mj_model

  @property
  def mjx_model(self):
    return self._mjx_model


def randomize(model, worlds, names=('body_mass', 'geom_friction')):
  """Scales some fields by up to 30% in each world, in Playground's own way."""
  fields = {}
  for seed, name in enumerate(names):
    usual = getattr(model, name)
    fields[name] = usual * jax.random.uniform(
      jax.random.PRNGKey(seed), (worlds, *usual.shape), minval=0.7, maxval=1.3
    )
  axes = jax.tree.map(lambda _: None, model)
  return model.tree_replace(fields), axes.tree_replace(dict.fromkeys(fields, 0))


def for_training(env=None, worlds=4, **options):
  """Returns a hopper with randomized worlds, as a trainer wraps it."""
  return wrapper.wrap_for_brax_training(
    env or Hopper(),
    episode_length=20,
    randomization_fn=functools.partial(randomize, worlds=worlds, **options),
  )
