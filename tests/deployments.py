"""A small legged task, and a script that deploys its policy without a fault."""

# A planted fault, like a line of a script, is easiest to read whole.
# ruff: noqa: E501

import pathlib

import jax
import jax.numpy as jp
from ml_collections import config_dict
import mujoco
from mujoco import mjx
from mujoco_playground._src import mjx_env
import numpy as np
import onnx
from onnx import helper
from onnx import numpy_helper

_LEG = """<body name="leg{0}" pos="{1} 0"><joint name="hip{0}" axis="{2} 0"/>
<geom name="foot{0}" type="capsule" fromto="0 0 0 0 0 -.15" size=".02"/></body>"""
_PLACES = ('.15 .1', '.15 -.1', '-.15 .1', '-.15 -.1')
_LEGS = ''.join(
  _LEG.format(i, at, ('0 1', '1 0')[i % 2]) for i, at in enumerate(_PLACES)
)
SERVOS = ''.join(
  f'<position name="hip{i}" joint="hip{i}" kp="8" kv=".1" forcerange="-2 2"/>'
  for i in range(4)
)
MOTORS = ''.join(f'<motor joint="hip{i}"/>' for i in range(4))
XML = f"""<mujoco><option timestep=".005"/>
<default><joint damping=".2" armature=".01"/></default><worldbody>
<geom name="floor" type="plane" size="1 1 1"/><body name="trunk" pos="0 0 .17">
<freejoint name="root"/><site name="imu" pos=".02 0 .01"/>
<geom name="trunk" type="box" size=".15 .1 .02"/>{_LEGS}</body></worldbody>
<actuator>{SERVOS}</actuator>
<sensor><gyro name="gyro" site="imu"/><velocimeter name="speed" site="imu"/></sensor>
<keyframe><key qpos="0 0 .17 1 0 0 0 -.2 -.15 .25 -.1"/></keyframe></mujoco>"""
DEFAULT = np.array([-0.2, -0.15, 0.25, -0.1])
TERMS = {
  'linvel': range(3),
  'gyro': range(3, 6),
  'gravity': range(6, 9),
  'quat': range(9, 13),
  'command': range(13, 15),
  'angles': range(15, 19),
  'rates': range(19, 23),
  'last_act': range(23, 27),
  'clock': range(27, 28),
  'history': range(28, 40),
}
SIZE = 40


class Crawler(mjx_env.MjxEnv):
  """Is rewarded for standing in its default pose. Its gyro is always noisy."""

  def __init__(self):
    super().__init__(
      config_dict.create(
        ctrl_dt=0.02,
        sim_dt=0.005,
        episode_length=100,
        noise_config=config_dict.create(level=0.02),
      )
    )
    self._mj_model = mujoco.MjModel.from_xml_string(XML)
    self._mjx_model = mjx.put_model(self._mj_model, impl='jax')

  def reset(self, rng):
    rng, start, command, clock = jax.random.split(rng, 4)
    qpos = jp.array(self.mj_model.key_qpos[0])
    qpos = qpos.at[7:].add(
      jax.random.uniform(start, (4,), minval=-0.05, maxval=0.05)
    )
    data = mjx_env.make_data(self.mj_model, qpos=qpos, impl='jax')
    data = mjx.forward(self.mjx_model, data)
    info = {
      'rng': rng,
      'command': jax.random.uniform(command, (2,)),
      'phase': jax.random.uniform(clock, (1,)),
      'last_act': jp.zeros(4),
      'history': jp.zeros(12),
    }
    zero = jp.zeros(())
    return mjx_env.State(data, self.observe(data, info), zero, zero, {}, info)

  def step(self, state, action):
    targets = DEFAULT + 0.3 * jp.clip(action, -1, 1)
    data = mjx_env.step(self.mjx_model, state.data, targets, self.n_substeps)
    info = dict(state.info, last_act=action, phase=state.info['phase'] + 0.1)
    return state.replace(
      data=data,
      obs=self.observe(data, info),
      reward=jp.exp(-20 * jp.sum(jp.square(data.qpos[7:] - DEFAULT))),
      done=(data.site_xmat[0, 2, 2] < 0.3).astype(float),
      info=info,
    )

  def observe(self, data, info):
    info['rng'], first, second = jax.random.split(info['rng'], 3)
    linvel = data.sensordata[3:]
    gyro = data.sensordata[:3] + 0.05 * jax.random.normal(first, (3,))
    gravity = -data.site_xmat[0, 2]
    quat = data.qpos[3:7]
    noise = self._config.noise_config.level * jax.random.normal(second, (4,))
    angles = data.qpos[7:] - DEFAULT + noise
    rates = jp.clip(0.05 * data.qvel[6:], -0.1, 0.1)
    clock = jp.sin(info['phase'])
    history = info['history'] = (
      jp.roll(info['history'], 4).at[:4].set(data.qpos[7:])
    )
    return jp.hstack([
      linvel, gyro, gravity, quat, info['command'], angles, rates,
      info['last_act'], clock, history,
    ])  # fmt: skip

  xml_path = ''
  action_size = 4

  @property
  def mj_model(self):
    return self._mj_model

  @property
  def mjx_model(self):
    return self._mjx_model


SCRIPT = """
import pathlib, time
import mujoco, mujoco.viewer
import numpy as np
import onnxruntime

here = pathlib.Path(__file__).parent
model = mujoco.MjModel.from_xml_path(str(here / 'scene.xml'))
data = mujoco.MjData(model)
mujoco.mj_resetDataKeyframe(model, data, 0)
session = onnxruntime.InferenceSession(str(here / 'policy.onnx'))
default = np.array([-0.2, -0.15, 0.25, -0.1])
action, history, target, kept = np.zeros(4), np.zeros((3, 4)), default, {}

def late(name, value):
  kept[name], value = value.copy(), kept.get(name, value)
  return value

with mujoco.viewer.launch_passive(model, data) as viewer:
  mujoco.mj_forward(model, data)
  while viewer.is_running():
    turn = data.site_xmat[0].reshape(3, 3)
    linvel = data.sensor('speed').data
    gyro = data.sensor('gyro').data
    gravity = turn.T @ [0, 0, -1]
    quat = data.qpos[3:7]
    command = [0.5, 0.0]
    angles = data.qpos[7:] - default
    rates = np.clip(0.05 * data.qvel[6:], -0.1, 0.1)
    clock = [np.sin(3 * data.time)]
    history = np.vstack([data.qpos[7:], history[:-1]])
    obs = np.hstack([linvel, gyro, gravity, quat, command, angles, rates, action, clock, history.ravel()])
    action = session.run(None, {'obs': obs[None].astype(np.float32)})[0][0]
    target = default + 0.3 * np.clip(action, -1, 1)
    for step in range(4):
      data.ctrl[:] = target
      mujoco.mj_step(model, data)
    viewer.sync()
    time.sleep(0.02)
"""
PD = 'data.ctrl[:] = np.clip(8 * (target - data.qpos[7:]) - 0.1 * data.qvel[6:], -2, 2)'


def write(folder, edits=(), xml=XML, seed=0):
  """Writes the script with some texts replaced, its model and its network."""
  folder, text = pathlib.Path(folder), SCRIPT
  for old, new in edits:
    assert text.count(old) == 1, old
    text = text.replace(old, new)
  (folder / 'play.py').write_text(text)
  (folder / 'scene.xml').write_text(xml)
  network(folder / 'policy.onnx', seed)
  return folder / 'play.py'


def network(path, seed=0):
  """Writes a linear policy that pulls each joint to its default."""
  weights = 0.1 * np.random.default_rng(seed).normal(size=(SIZE, 4))
  weights[TERMS['angles']] -= 2 * np.eye(4)
  value = helper.make_tensor_value_info
  graph = helper.make_graph(
    [helper.make_node('MatMul', ['obs', 'weights'], ['actions'])],
    'policy',
    [value('obs', onnx.TensorProto.FLOAT, [1, SIZE])],
    [value('actions', onnx.TensorProto.FLOAT, [1, 4])],
    [numpy_helper.from_array(weights.astype(np.float32), 'weights')],
  )
  opsets = [helper.make_opsetid('', 17)]
  onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
