<mujoco>
  <worldbody>
    <geom name="floor" type="plane" size="1 1 0.1"/>
    <body pos="0 0 0.07">
      <freejoint/>
      <geom name="ball" size="0.05" gap="0.04"/>
    </body>
  </worldbody>
  <sensor>
    <contact geom1="floor" geom2="ball"/>
  </sensor>
  <keyframe>
    <key name="repro"/>
  </keyframe>
</mujoco>
