<mujoco model="MuJoCo Model">
  <compiler angle="radian"/>
  <option>
    <flag contact="disable"/>
  </option>
  <worldbody>
    <geom name="geom_1" size="3 3 0.1" type="plane"/>
    <body name="body_29">
      <joint name="joint_30" type="free"/>
      <geom name="geom_34" size="0.05 0.05" type="capsule"/>
    </body>
  </worldbody>
  <sensor>
    <distance geom1="geom_34" geom2="geom_1" name="distance_57" cutoff="1"/>
  </sensor>
  <keyframe>
    <key name="repro" qpos="-0.4 -0.4 -0.4 -0.6 -0.3 -0.1 0.7"/>
  </keyframe>
</mujoco>
