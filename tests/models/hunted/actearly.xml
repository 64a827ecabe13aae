<mujoco model="MuJoCo Model">
  <compiler angle="radian"/>
  <worldbody>
    <body name="body_29">
      <inertial pos="0 0 0" mass="3" diaginertia="0.006 0.006 0.002"/>
      <joint name="joint_30" type="free"/>
    </body>
  </worldbody>
  <actuator>
    <general name="filterexact_42" jointinparent="joint_30" dyntype="filterexact" dynprm="0.03" actearly="true"/>
  </actuator>
  <keyframe>
    <key name="repro" qpos="-0.06 0.06 0.2 0.9 -0.06 -0.08 -0.4" ctrl="0.0003"/>
  </keyframe>
</mujoco>
