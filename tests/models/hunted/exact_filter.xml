<mujoco model="MuJoCo Model">
  <compiler angle="radian"/>
  <worldbody>
    <body name="body_9">
      <inertial pos="-0.03 0.02 -0.02" mass="0.5" diaginertia="0.008 0.007 0.006"/>
      <joint name="joint_10"/>
      <site name="site_11" size="0.005 0.005 0.005"/>
    </body>
  </worldbody>
  <actuator>
    <general name="filterexact_42" site="site_11" dyntype="filterexact" dynprm="0.15727 0 0 0 0 0 0 0 0 0"/>
  </actuator>
  <keyframe>
    <key name="repro" qpos="-0.02" ctrl="-0.0004"/>
  </keyframe>
</mujoco>
