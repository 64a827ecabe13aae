<mujoco>
  <worldbody>
    <site name="hook" quat="0.1 0.9 0.3 0.2"/>
    <body pos="0 0 0.01" euler="3 2 1">
      <freejoint/>
      <geom size="0.05"/>
      <site name="eye" quat="-0.1 -0.9 -0.3 -0.2"/>
    </body>
  </worldbody>
  <equality>
    <weld site1="eye" site2="hook"/>
  </equality>
  <keyframe>
    <key name="repro"/>
  </keyframe>
</mujoco>
