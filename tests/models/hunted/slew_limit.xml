<mujoco model="MuJoCo Model">
  <compiler angle="radian"/>
  <worldbody>
    <body name="body_21">
      <inertial pos="0.008 -0.01 -0.01" mass="0.9" diaginertia="0.008 0.008 0.007"/>
      <joint name="joint_22" type="free"/>
    </body>
  </worldbody>
  <actuator>
    <general name="pid_47" jointinparent="joint_22" dyntype="pid" dynprm="0 0.8" gaintype="pid" biastype="affine"/>
  </actuator>
  <keyframe>
    <key name="repro" qpos="0.1 -0.1 0.07 0.4 -0.5 0.6 -0.4" act="-0.3"/>
  </keyframe>
</mujoco>
