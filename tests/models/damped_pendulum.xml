<mujoco model="damped_pendulum">
  <!-- Nearby runs of it converge, so nothing in its rollout is chaos. -->
  <worldbody>
    <body name="bob" pos="0 0 1">
      <joint name="swing" axis="0 1 0" damping="0.05"/>
      <geom type="capsule" fromto="0 0 0 0 0 -0.5" size="0.03"/>
      <site name="tip" pos="0 0 -0.5"/>
    </body>
  </worldbody>
  <sensor>
    <jointvel name="speed" joint="swing"/>
    <accelerometer name="imu" site="tip"/>
  </sensor>
  <keyframe><key qpos="0.6"/></keyframe>
</mujoco>
