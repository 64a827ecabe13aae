<mujoco model="MuJoCo Model">
  <compiler angle="radian"/>
  <asset>
    <mesh name="mesh_38" vertex="0.0003 0.02 -0.09 -0.07 -0.03 0.03 -0.002 -0.009 0.09 0.05 -0.06 0.03 0.04 -0.07 0.007 0.009 0.1 -0.0005 -0.03 -0.03 -0.06 0.02 -0.04 -0.07 0.05 0.03 0.02 -0.02 0.06 0.02 -0.05 -0.006 -0.02"/>
  </asset>
  <worldbody>
    <geom name="geom_32" size="0.075 0.046 0.058" type="ellipsoid" pos="-0.02 0.03 0.06" quat="-0.2 0.1 -0.4 -0.9"/>
    <body name="body_29">
      <joint name="joint_30" type="free"/>
      <geom name="geom_34" quat="0.81 -0.23 -0.057 0.54" type="mesh" mesh="mesh_38"/>
    </body>
  </worldbody>
  <sensor>
    <normal geom1="geom_32" geom2="geom_34" name="normal_54" cutoff="1"/>
  </sensor>
  <keyframe>
    <key name="repro" qpos="0.15 0.18 0.035 -0.45 0.054 -0.45 0.77"/>
  </keyframe>
</mujoco>
