<mujoco>
  <worldbody>
    <site name="box" type="box" size="0.2 0.2 0.2"/>
    <body pos="0.1 0.1 0.04">
      <freejoint/>
      <geom name="ball" size="0.05"/>
    </body>
  </worldbody>
  <sensor>
    <insidesite objtype="geom" objname="ball" site="box" enclosed="true"/>
  </sensor>
  <keyframe>
    <key name="repro"/>
  </keyframe>
</mujoco>
