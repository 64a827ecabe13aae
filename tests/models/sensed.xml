<mujoco model="sensed">
  <!-- Its step computes every array that MuJoCo computes only on demand. -->
  <option><flag energy="enable"/></option>
  <worldbody>
    <geom name="floor" type="plane" size="1 1 0.1"/>
    <site name="hook" pos="0 0 1"/>
    <body name="box" pos="0.5 0 0.049">
      <freejoint name="box"/>
      <geom name="box" type="box" size="0.06 0.07 0.05"/>
      <site name="sole" size="0.2"/>
    </body>
    <body name="upper" pos="0 0 0.6">
      <joint name="shoulder" axis="0 1 0" range="-20 2" damping="0.2" frictionloss="0.05"/>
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
  <actuator>
    <general name="winch" tendon="rope" dyntype="filter" dynprm="0.05" gainprm="1" ctrlrange="-1 1"/>
  </actuator>
  <sensor>
    <touch name="touch" site="sole"/>
    <subtreelinvel name="speed" body="upper"/>
    <accelerometer name="imu" site="hand"/>
  </sensor>
  <keyframe><key qvel="0.3 0.1 0 0 0 1 0.5 -1"/></keyframe>
</mujoco>
