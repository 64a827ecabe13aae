<mujoco model="MuJoCo Model">
  <compiler angle="radian"/>
  <option jacobian="sparse"/>
  <worldbody>
    <body name="body_14">
      <joint name="joint_15"/>
      <body name="body_18">
        <inertial pos="-0.001 -0.01 0.01" mass="0.7" diaginertia="0.008 0.006 0.008"/>
      </body>
    </body>
  </worldbody>
  <equality>
    <connect name="connect_303" body1="body_18" body2="world" anchor="0.03 -0.04 -0.04"/>
  </equality>
  <keyframe>
    <key name="repro" qpos="-0.2"/>
  </keyframe>
</mujoco>
