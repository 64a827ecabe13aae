"""Batched simulations with randomized worlds, as a training loop has them."""

import mujoco
import numpy as np

# what people randomize, as a share of each number
RANDOMIZED = ('body_mass', 'body_ipos', 'geom_friction', 'actuator_gainprm')


def randomized(mjm, worlds, names=RANDOMIZED, spread=0.3, seed=0):
  """Returns each field with a row a world, every number scaled at random."""
  rng = np.random.default_rng(seed)
  fields = {}
  for name in names:
    usual = getattr(mjm, name)
    scale = rng.uniform(1 - spread, 1 + spread, (worlds, *usual.shape))
    fields[name] = np.float32(usual * scale)
  return fields


def starts(mjm, worlds, seed=0):
  """Returns qpos, qvel and ctrl, a little different in each world."""
  rng = np.random.default_rng(seed)
  mjd = mujoco.MjData(mjm)
  if mjm.nkey:
    mujoco.mj_resetDataKeyframe(mjm, mjd, 0)
  return {
    'qpos': np.float32(np.tile(mjd.qpos, (worlds, 1))),
    'qvel': np.float32(rng.normal(0, 0.3, (worlds, mjm.nv))),
    'ctrl': np.float32(mjd.ctrl + rng.uniform(-0.3, 0.3, (worlds, mjm.nu))),
  }


def on_warp(mjm, worlds, fields=None, steps=20, set_const=True, **capacities):
  """Returns an mjw.Model with these fields, and its Data after some steps."""
  import mujoco_warp as mjw
  import warp as wp

  m = mjw.put_model(mjm)
  d = mjw.make_data(mjm, nworld=worlds, **{'njmax': 128, **capacities})
  fields = randomized(mjm, worlds) if fields is None else fields
  derived = ('body_subtreemass', 'body_invweight0', 'dof_invweight0')
  derived += ('actuator_acc0', 'tendon_invweight0')
  tiled = {n: np.repeat(getattr(m, n).numpy(), worlds, 0) for n in derived}
  for name, values in (tiled | fields).items():
    if values.size:
      setattr(m, name, wp.array(values, dtype=getattr(m, name).dtype))
  if set_const:
    mjw.set_const(m, d)
  for name, values in starts(mjm, worlds).items():
    getattr(d, name).assign(values)
  for _ in range(steps):
    mjw.step(m, d)
  return m, d


def on_mjx(mjm, worlds, fields=None, impl='jax', **capacities):
  """Returns an mjx.Model with these fields, and its Data under vmap."""
  import jax
  from mujoco import mjx

  fields = randomized(mjm, worlds) if fields is None else fields
  m = mjx.put_model(mjm, impl=impl).tree_replace(jax.device_put(fields))
  fresh = mjx.make_data(mjm, impl=impl, **capacities)
  return m, jax.vmap(fresh.tree_replace)(starts(mjm, worlds))


def standing(spec, rough):
  """Gives a robot of mjlab its servos, and a plane or a ground of boxes."""
  spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
  spec.option.timestep = 0.005
  for joint in spec.joints:
    if joint.type == mujoco.mjtJoint.mjJNT_FREE:
      continue
    joint.armature = 0.01
    servo = spec.add_actuator(
      trntype=mujoco.mjtTrn.mjTRN_JOINT, target=joint.name
    )
    servo.set_to_position(kp=40, kv=2)
  if not rough:
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[5, 5, 1])
  for x, y in np.ndindex(4 * rough, 4):
    spec.worldbody.add_geom(
      type=mujoco.mjtGeom.mjGEOM_BOX,
      size=[0.2, 0.2, 0.1],
      pos=[0.4 * x - 0.7, 0.4 * y - 0.6, -0.1 - 0.002 * (x + y)],
    )
  return spec
