"""A quadruped of the size and the kind of a Go2, which MJX can run.

It has cylinders at the hips, elliptic cones, feet with rolling friction, dry
friction in its joints, and MuJoCo's default solver limits.
"""

import itertools

_LEG = """
<body pos="{x} {y} 0">
  <joint name="{name}_hip" axis="1 0 0" range="-1 1"/>
  <geom type="cylinder" size=".046 .02" pos="0 {out} 0" zaxis="0 1 0"
        mass=".7"/>
  <body pos="0 {out} 0">
    <joint name="{name}_thigh" range="-1.5 3.4"/>
    <geom size=".017" fromto="0 0 0 0 0 -.21" mass="1.1"/>
    <body pos="0 0 -.21">
      <joint name="{name}_calf" range="-2.7 -.8"/>
      <geom size=".012" fromto="0 0 0 0 0 -.18" mass=".2"/>
      <geom type="sphere" size=".022" pos="0 0 -.21" mass=".04" condim="6"
            priority="1" friction=".8 .02 .01" solimp=".015 1 .03"/>
    </body>
  </body>
</body>"""
_ROBOT = """
<mujoco model="quadruped">
  <compiler angle="radian"/>
  <option cone="elliptic" impratio="100"/>
  <default>
    <joint axis="0 1 0" damping="2" armature=".01" frictionloss=".2"/>
    <geom type="capsule"/>
    <position kp="50" forcerange="-24 24" inheritrange="1"/>
  </default>
  <worldbody>
    <geom type="plane" size="0 0 .05"/>
    <body pos="0 0 .3">
      <freejoint/>
      <geom size=".055" fromto="-.15 0 0 .15 0 0" mass="7"/>
      {legs}
    </body>
  </worldbody>
  <actuator>{servos}</actuator>
  <keyframe><key qpos="0 0 .28 1 0 0 0 {pose}" ctrl="{pose}"/></keyframe>
</mujoco>"""


def mjcf() -> str:
  legs, servos = [], []
  for (end, x), (side, y) in itertools.product(
    (('front', 1), ('rear', -1)), (('left', 1), ('right', -1))
  ):
    name = f'{end}_{side}'
    legs.append(_LEG.format(name=name, x=0.19 * x, y=0.047 * y, out=0.09 * y))
    for joint in ('hip', 'thigh', 'calf'):
      servos.append(f'<position joint="{name}_{joint}"/>')
  return _ROBOT.format(
    legs=''.join(legs), servos=''.join(servos), pose='0 .9 -1.8 ' * 4
  )
