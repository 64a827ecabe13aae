"""A tiny mjlab task: a hopper with randomized worlds, pushes and falls."""

from mjlab import envs
from mjlab import managers
from mjlab.actuator import XmlActuatorCfg
from mjlab.entity import EntityArticulationInfoCfg
from mjlab.entity import EntityCfg
from mjlab.envs import mdp
from mjlab.envs.mdp import dr
from mjlab.scene import SceneCfg
from mjlab.sim import MujocoCfg
from mjlab.sim import SimulationCfg
from mjlab.utils.noise import UniformNoiseCfg
import mujoco
import torch

XML = """<mujoco><worldbody>
<geom name="floor" type="plane" size="1 1 1" friction="0.1"/>
<body name="trunk" pos="0 0 0.35">
<joint name="lift" type="slide" axis="0 0 1"/>
<joint name="pitch" axis="0 1 0" stiffness="4" damping="0.3"/>
<geom name="trunk" size="0.08" pos="0.01 0 0"/><body name="leg" pos="0 0 -0.1">
<joint name="hip" axis="0 1 0" damping="0.2" range="-40 40"/>
<geom name="foot" size="0.05" pos="0.02 0 -0.2"/></body></body></worldbody>
<actuator><position name="hip" joint="hip" kp="5"/></actuator>
<sensor><jointvel name="hip_speed" joint="hip"/></sensor></mujoco>"""
SUBSTEPS, PUSH_STEP, FALL = 5, 3, 0.35


def tracking(env):
  return torch.exp(-torch.square(env.sim.data.qpos[:, 2] - 0.2))


def effort(env):
  return torch.square(env.scene['robot'].data.actuator_force[:, 0])


def height(env):
  return env.scene['robot'].data.body_link_pos_w[:, -1, 2]


def fell(env):
  return env.sim.data.qpos[:, 1].abs() > FALL


def push(env, _):
  env.sim.data.qvel[:, 1] += 0.5 * (env.episode_length_buf == PUSH_STEP)


def config(worlds=4):
  """Returns a hopper that holds its hip at an angle, and may fall over."""
  robot = EntityCfg(
    spec_fn=lambda: mujoco.MjSpec.from_string(XML),
    articulation=EntityArticulationInfoCfg(
      actuators=(XmlActuatorCfg(target_names_expr=('hip',)),)
    ),
  )
  term, event = managers.ObservationTermCfg, managers.EventTermCfg
  part = managers.SceneEntityCfg
  terms = {
    'angles': term(
      func=mdp.joint_pos_rel, noise=UniformNoiseCfg(n_min=-0.01, n_max=0.01)
    ),
    'hip_speed': term(
      func=mdp.builtin_sensor, params={'sensor_name': 'robot/hip_speed'}
    ),
    'actions': term(func=mdp.last_action),
  }
  return envs.ManagerBasedRlEnvCfg(
    scene=SceneCfg(entities={'robot': robot}, num_envs=worlds),
    sim=SimulationCfg(mujoco=MujocoCfg(timestep=0.004), nconmax=16, njmax=64),
    decimation=SUBSTEPS,
    episode_length_s=0.4,
    observations={
      'actor': managers.ObservationGroupCfg(terms, enable_corruption=True)
    },
    actions={
      'hip': mdp.JointPositionActionCfg(
        entity_name='robot', actuator_names=('hip',)
      )
    },
    events={
      'friction': event(
        func=dr.geom_friction,
        mode='startup',
        params={
          'ranges': (0.5, 1.2),
          'asset_cfg': part('robot', geom_names=('foot',)),
        },
      ),
      'damping': event(
        func=dr.joint_damping,
        mode='reset',
        params={
          'ranges': (0.1, 0.4),
          'asset_cfg': part('robot', joint_names=('hip',)),
        },
      ),
      'start': event(
        func=mdp.reset_joints_by_offset,
        mode='reset',
        params={'position_range': (0, 0), 'velocity_range': (-0.5, 0.5)},
      ),
      'push': event(func=push, mode='step'),
    },
    rewards={
      'tracking': managers.RewardTermCfg(func=tracking, weight=1.0),
      'effort': managers.RewardTermCfg(func=effort, weight=-0.01),
    },
    terminations={
      'time_out': managers.TerminationTermCfg(func=mdp.time_out, time_out=True),
      'fell': managers.TerminationTermCfg(func=fell),
    },
    metrics={'height': managers.MetricsTermCfg(func=height)},
  )


def hopper(cfg=None):
  return envs.ManagerBasedRlEnv(cfg or config(), device='cpu')
