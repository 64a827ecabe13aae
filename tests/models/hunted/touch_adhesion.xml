<mujoco>
  <worldbody>
    <geom type="plane" size="1 1 0.1" adhesion="3"/>
    <body pos="0 0 0.049">
      <freejoint/>
      <geom size="0.05"/>
      <site name="skin" size="0.06"/>
    </body>
  </worldbody>
  <sensor>
    <touch site="skin"/>
  </sensor>
  <keyframe>
    <key name="repro"/>
  </keyframe>
</mujoco>
