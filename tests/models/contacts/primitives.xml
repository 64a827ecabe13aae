<mujoco model="primitives">
  <!-- Each moving geom touches one fixed geom, in a pose that shows a known cause. -->
  <asset>
    <mesh name="wedge" vertex="-.1 -.08 -.05  .1 -.08 -.05  .1 .08 -.05  -.1 .08 -.05  -.05 0 .05  .05 0 .05"/>
  </asset>
  <default>
    <geom contype="0" conaffinity="1"/>
    <default class="fixed"><geom contype="2" conaffinity="0"/></default>
    <default class="raised"><geom conaffinity="2"/></default>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="2 2 1" contype="1" conaffinity="0"/>
    <body pos="0 0 -.002" euler="1 2 20">
      <freejoint/><geom name="box" type="box" size=".1 .07 .005"/>
    </body>
    <body pos=".3 0 .046" euler="1 .3 20">
      <freejoint/><geom name="mesh" type="mesh" mesh="wedge"/>
    </body>
    <body pos=".6 0 .12" euler="10 15 0">
      <freejoint/><geom name="peg" type="capsule" size=".03 .1"/>
    </body>

    <geom name="rail" class="fixed" type="capsule" size=".03 .25" pos="0 .3 0" euler="0 90 0"/>
    <body pos=".07 .3 .049" quat="1 0 0 .00001">
      <freejoint/><geom name="rod" class="raised" type="capsule" size=".02 .18" euler="0 90 0"/>
    </body>
    <geom name="stub" class="fixed" type="capsule" size=".05 .01" pos="0 .6 0" euler="0 90 0"/>
    <body pos=".005 .6 .079">
      <freejoint/><geom name="ball" class="raised" size=".03"/>
    </body>
    <geom name="block" class="fixed" type="box" size=".1 .1 .1" pos="0 -.4 -.1" contype="4"/>
    <body pos=".06 -.4 .022" euler="0 95 10">
      <freejoint/><geom name="plank" type="capsule" size=".03 .12" conaffinity="4"/>
    </body>
  </worldbody>
  <keyframe><key/></keyframe>
</mujoco>
