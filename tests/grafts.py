"""Cases grafted into real robots. Run it to reduce them, and print the cost.

usage: python -m tests.grafts FOLDER [CASE...]
"""

import pathlib
import resource
import subprocess
import sys
import time

import mujoco
import numpy as np

from tests import fixture
from tests import robots

# case: robot, the link that carries the case, and the finding to keep
GRAFTS = {
  'warp_box_box_twisted_stack': ('humanoid', 'hand_right', 'contact.count'),
  'warp_box_box_tilted_landing': ('ur5e', 'wrist_3_link', 'contact.normal'),
  'warp_slippery_floor_nan': ('ant', None, 'solver'),
  'warp_one_iteration_warmstart': ('ur5e', 'wrist_3_link', 'solver'),
  'mjx_saturated_servo_implicitfast': ('reacher', 'body1', 'integrator'),
  # these differ in MuJoCo 3.10.0 only
  'warp_capsule_on_mesh': ('hopper', 'foot', 'contact.count'),
  'warp_connect_fast_swing': ('hopper', None, 'efc_aref'),
}
_OPTIONS = 'timestep gravity integrator iterations ls_iterations'.split()
_OWN_LAYER = 1 << 20  # so that the case does not touch the robot's floor


def humanoid_on_terrain(rough=False):
  """Returns the MJCF of the humanoid on a height field with a margin."""
  spec = robots.spec('humanoid')
  heights = np.random.default_rng(0).random(32 * 32) * rough
  spec.add_hfield(
    name='terrain', nrow=32, ncol=32, size=[4, 4, 0.02, 0.1], userdata=heights
  )
  floor = spec.geom('floor')
  floor.type, floor.hfieldname = mujoco.mjtGeom.mjGEOM_HFIELD, 'terrain'
  floor.pos, floor.margin = [0, 0, -0.01 * rough], 0.001
  return spec.to_xml()


def graft(case):
  """Returns the MJCF of a robot with a case, and the case's state as a key.

  What is fixed to the world in the case is fixed to a link of the robot.
  """
  robot, link, _ = GRAFTS[case]
  spec, part = robots.spec(robot), mujoco.MjSpec.from_file(fixture.case(case))
  source = part.compile()
  for each in (spec, part):
    for key in each.keys:
      each.delete(key)
  for name in _OPTIONS:
    setattr(spec.option, name, getattr(part.option, name))
  for geom in part.geoms:
    geom.contype = geom.conaffinity = _OWN_LAYER * geom.contype
  for mesh in spec.meshes:
    mesh.file = str(pathlib.Path(spec.modelfiledir, spec.meshdir, mesh.file))

  frame = spec.worldbody.add_frame()
  if link:
    mjd = mujoco.MjData(mjm := spec.compile())
    mujoco.mj_kinematics(mjm, mjd)
    pos, quat = np.empty(3), np.empty(4)
    mujoco.mju_negPose(pos, quat, mjd.body(link).xpos, mjd.body(link).xquat)
    held = spec.body(link).add_frame(pos=pos, quat=quat)
    if source.jnt_type[0] != int(mujoco.mjtJoint.mjJNT_FREE):
      frame = held
    for geom in part.worldbody.geoms:
      names = 'name type size pos quat contype conaffinity'.split()
      copy = held.add_geom(mass=0, **{n: getattr(geom, n) for n in names})
      copy.meshname = geom.meshname and f'case_{geom.meshname}'
      part.delete(geom)
  spec.attach(part, prefix='case_', frame=frame)

  mjd = mujoco.MjData(mjm := spec.compile())
  for joint in map(source.joint, range(source.njnt)):
    there = mjd.joint(f'case_{joint.name}')
    there.qpos = source.key_qpos[0, joint.qposadr[0] :][: len(there.qpos)]
    there.qvel = source.key_qvel[0, joint.dofadr[0] :][: len(there.qvel)]
  mjd.ctrl[mjm.nu - source.nu :] = source.key_ctrl[0]
  spec.add_key(name='repro', qpos=mjd.qpos, qvel=mjd.qvel, ctrl=mjd.ctrl)
  return spec.to_xml()


def _cpu_seconds():
  return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main(folder, *cases):
  for case in cases or ('flat', 'rough', *GRAFTS):
    model, out = (pathlib.Path(folder, case + end) for end in ('', '_small'))
    if case in ('flat', 'rough'):
      text = humanoid_on_terrain(case == 'rough')
      flags = ['--finding=contact.dist']
    else:
      text = graft(case)
      flags = [f'--backend={case.split("_")[0]}', '--keyframe=0']
      # the NaN comes in one state of three, and not in the first on this robot
      flags += ['--levels=1,2', f'--steps={50 if "nan" in case else 1}']
      flags.append(f'--finding={GRAFTS[case][2]}')
    model.with_suffix('.xml').write_text(text)
    flags += [f'--out={out}.xml', f'--json={out}.json']
    wall, cpu = time.monotonic(), _cpu_seconds()
    command = [sys.executable, '-m', 'mujoco_parity', 'reduce', f'{model}.xml']
    code = subprocess.run(command + flags, check=False).returncode
    wall, cpu = time.monotonic() - wall, _cpu_seconds() - cpu
    print(f'{case}: exit {code}, {wall:.0f} s, {cpu:.0f} s of CPU', flush=True)


if __name__ == '__main__':
  main(*sys.argv[1:])
