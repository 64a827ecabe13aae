<mujoco model="MuJoCo Model">
  <compiler angle="radian"/>
  <worldbody>
    <body name="body_9" pos="0.2 0.02 0.2">
      <body name="body_17">
        <geom name="geom_33" size="0.08"/>
      </body>
    </body>
    <body name="body_29">
      <joint name="joint_30" type="free"/>
      <geom name="geom_34" type="box" size="0.05 0.06 0.07"/>
    </body>
  </worldbody>
  <sensor>
    <framelinacc objtype="xbody" objname="body_9" name="framelinacc_55" nsample="8" delay="0.01"/>
  </sensor>
  <keyframe>
    <key name="repro" qpos="0.1 0.05 0.2 0.4 -0.8 -0.04 0.3"/>
  </keyframe>
</mujoco>
