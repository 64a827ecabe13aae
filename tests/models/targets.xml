<mujoco model="targets">
  <!-- A geom of each type for rays to hit, of which two coincide and one is invisible. -->
  <default><geom contype="0" conaffinity="0"/></default>
  <asset>
    <material name="for_mjx"/>
    <mesh name="wedge" vertex="0 0 0 .2 0 0 0 .15 0 0 0 .1 .2 .15 .05"/>
    <hfield name="hill" nrow="3" ncol="3" size=".3 .3 .2 .05" elevation="0 .2 0 .3 1 .4 0 .5 .1"/>
  </asset>
  <worldbody>
    <geom name="floor" type="plane" size="1 1 .1"/>
    <geom name="hill" type="hfield" hfield="hill" pos="-.5 .5 .1" group="1"/>
    <body name="upper" pos="0 0 1">
      <joint name="shoulder" axis="0 1 0" damping="0.05"/>
      <geom name="rod" type="capsule" size=".03" fromto="0 0 0 .3 0 0"/>
      <geom name="box" type="box" size=".05 .08 .03" pos="0 .2 0" euler="10 20 30"/>
      <geom name="same_box" type="box" size=".05 .08 .03" pos="0 .2 0" euler="10 20 30" group="2"/>
      <geom name="ghost" size=".1" rgba="1 1 1 0"/>
      <body name="lower" pos=".3 0 0">
        <joint name="elbow" axis="0 1 0" damping="0.05"/>
        <geom name="ball" size=".04" pos=".1 0 0"/>
        <geom name="egg" type="ellipsoid" size=".03 .05 .08" pos=".2 .1 0" group="1"/>
        <geom name="drum" type="cylinder" size=".04 .06" pos=".2 -.1 0" euler="40 0 0"/>
        <geom name="wedge" type="mesh" mesh="wedge" pos=".3 0 0"/>
      </body>
    </body>
  </worldbody>
  <keyframe><key qpos="0.4 0.3" qvel="0.2 -0.1"/></keyframe>
</mujoco>
