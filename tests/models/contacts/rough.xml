<mujoco model="rough">
  <!-- A ball with a margin, a rod and a slab, each sunk into a tilted height field. -->
  <asset>
    <hfield name="ground" nrow="5" ncol="5" size=".4 .4 .04 .1"
            elevation="3 5 2 6 4  1 7 3 0 5  6 2 8 4 3  2 9 1 6 2  5 3 4 2 7"/>
  </asset>
  <default><geom contype="0"/></default>
  <worldbody>
    <geom name="ground" type="hfield" hfield="ground" contype="1" euler="1 2 20"/>
    <body pos=".25 -.1 .05"><freejoint/><geom name="ball" size=".05" margin=".001"/></body>
    <body pos=".02 .01 .06" euler="85 0 0">
      <freejoint/><geom name="rod" type="capsule" size=".03 .1"/>
    </body>
    <body pos="-.11 -.24 .07"><freejoint/><geom name="slab" type="box" size=".12 .1 .04"/></body>
  </worldbody>
  <keyframe><key/></keyframe>
</mujoco>
