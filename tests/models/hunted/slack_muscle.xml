<mujoco>
  <worldbody>
    <body>
      <joint name="pin"/>
      <geom size="0.1"/>
    </body>
  </worldbody>
  <actuator>
    <general joint="pin" lengthrange="-0.3 0.3" biastype="muscle"
             biasprm="0.495 1.51 0.923 200 0.5 1.6 6.92 1.3 1.2"/>
  </actuator>
  <keyframe>
    <key name="repro"/>
  </keyframe>
</mujoco>
