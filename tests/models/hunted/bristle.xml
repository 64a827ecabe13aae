<mujoco model="MuJoCo Model">
  <compiler angle="radian"/>
  <worldbody>
    <site name="site_10" pos="0.2 -0.02 0.2" quat="0.01 -0.7 -0.5 0.5" size="0.005 0.005 0.005"/>
    <body name="body_12" pos="0.2 0.01 0.2" quat="-0.081 -0.86 0.0058 -0.51">
      <inertial pos="-0.01 0.02 -0.02" mass="0.8" diaginertia="0.007 0.006 0.007"/>
      <joint name="joint_13" type="slide" axis="0.5 -0.2 -0.8"/>
      <joint name="joint_14" type="ball" pos="-0.03 -0.02 0.01"/>
      <site name="site_15" size="0.005 0.005 0.005"/>
    </body>
  </worldbody>
  <actuator>
    <general name="dcmotor_43" cranksite="site_15" slidersite="site_10" dyntype="dcmotor" dynprm="0 0 0 0 0 5 0.05" actearly="true" cranklength="0.7" biasprm="0 0 0 0.05 0.08 0.1"/>
  </actuator>
  <keyframe>
    <key name="repro" qpos="-0.04 1 -0.03 -0.002 -0.05" qvel="0.084 -1 -0.05 0.8"/>
  </keyframe>
</mujoco>
