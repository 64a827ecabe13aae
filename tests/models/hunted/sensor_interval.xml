<mujoco model="MuJoCo Model">
  <compiler angle="radian"/>
  <worldbody>
    <body name="body_29">
      <inertial pos="0 0 0" mass="2" diaginertia="0.008 0.008 0.002"/>
      <joint name="joint_30" type="free"/>
      <site name="site_31" size="0.005 0.005 0.005"/>
    </body>
  </worldbody>
  <sensor>
    <gyro site="site_31" name="gyro_48" nsample="3" interval="0.013482 0"/>
  </sensor>
  <keyframe>
    <key name="repro" qpos="0.03 -0.01 0.4 0.1 0.4 0.9 -0.3" qvel="-1 -2 1 1 0.1 -1"/>
  </keyframe>
</mujoco>
