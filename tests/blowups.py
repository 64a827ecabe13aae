"""One small scene, and ways to blow up one world of a batch of it."""

import dataclasses

import mujoco
import numpy as np

from mujoco_parity.core import worlds as worlds_lib

XML = """<mujoco model="bench"><option timestep="0.002" cone="elliptic"/>
<worldbody><geom name="floor" type="plane" size="1 1 1" friction="0"/>
<body name="upper" pos="1 0 1">
<joint name="shoulder" axis="0 1 0" damping="0.05" armature="0.01"/>
<geom name="upper" type="capsule" size="0.02" fromto="0 0 0 0 0 -0.2"
  contype="0" conaffinity="0"/>
<body name="hand" pos="0 0 -0.2">
<joint name="wrist" axis="0 1 0" armature="0.01"/>
<geom name="hand" size="0.01" pos="0 0 -0.03" contype="0" conaffinity="0"/>
</body></body>
<body name="brick" pos="0 0 0.0299"><freejoint name="brick"/>
<geom name="brick" type="box" size="0.07 0.05 0.03" condim="6"/></body>
</worldbody><actuator><motor name="motor" joint="shoulder"/>
<position name="servo" joint="wrist" kp="20" kv="2"/>
</actuator></mujoco>"""
WORLDS, WORLD, STEP = 8, 5, 6


def model():
  return mujoco.MjModel.from_xml_string(XML)


def gripping():
  """Returns the model with stiff friction, and much of it against turning."""
  mjm = model()
  mjm.opt.impratio, mjm.geom_friction[3, 1:] = 1000, 1
  return mjm


@dataclasses.dataclass(frozen=True)
class Plant:
  """What is done to one world.

  Attributes:
    values: (field, flat index, value), which that world has from the start.
    writes: (part, first index, values), written to its state before STEP.
    steps: how many to take.
    aloft: whether the bricks of all worlds start in the air.
  """

  values: tuple = ()
  writes: tuple = ()
  steps: int = STEP + 4
  aloft: bool = False


_TILTED = (0, 0, -12, 0.9, 0.3, 0.3, 0.1)
_CREEPING = (-0.0008, -0.0016, 0.0009, 0.0003, 0.0005, 0.0015)
PLANTS = {
  'stiff_servo': Plant((('dof_armature', 1, 0.0015),), steps=30),
  'slow_runaway': Plant((('dof_armature', 1, 0.00195),), steps=260),
  'negative_damping': Plant((('dof_damping', 0, -8),), steps=30),
  'zero_inertia': Plant(tuple(('body_inertia', 9 + i, 0) for i in range(3))),
  'nan_action': Plant(writes=(('ctrl', 1, [np.nan]),)),
  'huge_force': Plant(writes=(('qfrc_applied', 0, [1e6]),)),
  'deep_reset': Plant(writes=(('qpos', 2, _TILTED),), steps=20),
  'nan_warm_start': Plant(writes=(('qacc_warmstart', 4, [np.nan]),)),
  'thin_rod': Plant((('body_inertia', 9, 1e-13),), steps=2, aloft=True),
  'landing': Plant(writes=(('qpos', 4, [0.029]),), aloft=True),
  # on `gripping()`
  'no_friction': Plant(
    (('geom_friction', 9, 0.01),), (('qvel', 2, _CREEPING),), 70
  ),
}


def worlds(mjm, plant):
  """Returns worlds whose masses differ a little, one of them with a plant."""
  rng = np.random.default_rng(0)
  fields = {
    name: np.tile(worlds_lib.field(mjm, name), (WORLDS, 1))
    for name in ('body_mass', *(name for name, _, _ in plant.values))
  }
  fields['body_mass'] *= rng.uniform(0.9, 1.1, fields['body_mass'].shape)
  for name, index, value in plant.values:
    fields[name][WORLD, index] = value
  edits = {
    name: worlds_lib.Edit.between(worlds_lib.field(mjm, name), values)
    for name, values in fields.items()
  }
  return worlds_lib.Worlds(WORLDS, np.arange(WORLDS), np.arange(WORLDS), edits)


def controls(step):
  return np.float32(0.2 * np.cos(0.02 * step + np.arange(2 * WORLDS))).reshape(
    WORLDS, 2
  )


def written(plant, step, read):
  """Returns the parts to write before a step; `read` gives one as it is."""
  parts = {'ctrl': controls(step)}
  if plant.aloft and not step:
    parts['qpos'] = read('qpos') + np.eye(9)[4]
  for name, first, values in plant.writes if step == STEP else ():
    part = parts.setdefault(name, np.array(read(name)))
    part[WORLD, first : first + len(values)] = values
  return parts


def on_warp(plant, out, mjm=None, guarded=True, sizes=None, **options):
  """Runs a batch on MJWarp's CPU device; returns its closed guard and Data."""
  import mujoco_warp as mjw
  import warp as wp

  import mujoco_parity
  from mujoco_parity.engines.warp import data as warp_data
  from mujoco_parity.engines.warp import runtime
  from mujoco_parity.engines.warp import worlds as warp_worlds

  mjm = mjm or model()
  with runtime.running(runtime.find_device('cpu')), wp.ScopedDevice('cpu'):
    m = warp_worlds.batched(mjw.put_model(mjm), worlds(mjm, plant))
    d = mjw.make_data(
      mjm, WORLDS, **{'nconmax': 16, 'njmax': 64, **(sizes or {})}
    )
    guard = mujoco_parity.Guard(mjm, m, out=out, **options) if guarded else None
    for step in range(plant.steps):
      read = lambda name: warp_data.host(getattr(d, name))
      warp_data.put(d, written(plant, step, read))
      if guard:
        guard.watch(d)
      mjw.step(m, d)
    if guard:
      guard.close()
  return guard, d
