<mujoco model="on_plane">
  <!-- A box, a mesh and a capsule, which touch only the floor. -->
  <default><geom contype="0"/></default>
  <asset>
    <mesh name="wedge" vertex="-.1 -.08 -.05  .1 -.08 -.05  .1 .08 -.05  -.1 .08 -.05  -.05 0 .05  .05 0 .05"/>
  </asset>
  <worldbody>
    <geom name="floor" type="plane" size="2 2 1" contype="1"/>
    <body pos="0 0 .004" euler="1 2 20"><freejoint/><geom name="box" type="box" size=".1 .07 .005"/></body>
    <body pos=".5 0 .048" euler="1 0 20"><freejoint/><geom name="mesh" type="mesh" mesh="wedge"/></body>
    <body pos="1 0 .12" euler="10 15 0"><freejoint/><geom name="capsule" type="capsule" size=".03 .1"/></body>
  </worldbody>
</mujoco>
