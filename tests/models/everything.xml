<mujoco model="everything">
  <!-- Has every field that is compared, and rows of every common type. -->
  <worldbody>
    <geom name="floor" type="plane" size="1 1 0.1"/>
    <site name="hook" pos="0 0 1"/>
    <body name="ball" pos="0.5 0 0.049">
      <freejoint name="ball"/>
      <geom name="ball" size="0.05"/>
    </body>
    <body name="upper" pos="0 0 0.6">
      <joint name="shoulder" axis="0 1 0" range="-20 20" damping="0.2" frictionloss="0.05"/>
      <geom name="upper" type="capsule" fromto="0 0 0 0.2 0 0" size="0.02"/>
      <body name="lower" pos="0.2 0 0">
        <joint name="elbow" axis="0 1 0" stiffness="0.5"/>
        <geom name="lower" type="capsule" fromto="0 0 0 0.15 0.02 0" size="0.02"/>
        <site name="hand" pos="0.15 0.02 0"/>
        <camera name="eye" pos="0.1 0 0.05"/>
      </body>
    </body>
  </worldbody>
  <tendon>
    <spatial name="rope" stiffness="5">
      <site site="hook"/>
      <site site="hand"/>
    </spatial>
  </tendon>
  <equality>
    <joint name="link" joint1="elbow" joint2="shoulder"/>
  </equality>
  <actuator>
    <general name="winch" tendon="rope" dyntype="filter" dynprm="0.05" gainprm="4" ctrlrange="-1 1"/>
  </actuator>
  <sensor>
    <accelerometer name="imu" site="hand"/>
  </sensor>
</mujoco>
