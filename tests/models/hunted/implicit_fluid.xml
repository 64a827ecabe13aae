<mujoco model="MuJoCo Model">
  <compiler angle="radian"/>
  <option density="10" integrator="implicit"/>
  <worldbody>
    <body name="body_21">
      <joint name="joint_22" type="free"/>
      <geom name="geom_24" size="0.04 0.03 0.02" type="ellipsoid"/>
      <body name="body_25" pos="-0.01 -0.1 -0.02" quat="0.4 0.5 0.8 -0.2">
        <joint name="joint_26"/>
        <geom name="geom_28" size="0.02 0.03" type="cylinder" fluidshape="ellipsoid"/>
      </body>
    </body>
  </worldbody>
  <keyframe>
    <key name="repro" qpos="-0.1 0.002 0.07 -0.5 -0.7 0.1 0.5 -0.9" qvel="-0.9 -0.03 0.08 -0.1 -0.05 0.03 0"/>
  </keyframe>
</mujoco>
