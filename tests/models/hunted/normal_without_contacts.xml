<mujoco>
  <option>
    <flag contact="disable"/>
  </option>
  <worldbody>
    <geom name="floor" type="plane" size="1 1 0.1"/>
    <body pos="0 0 0.2">
      <freejoint/>
      <geom name="ball" size="0.05"/>
    </body>
  </worldbody>
  <sensor>
    <normal geom1="floor" geom2="ball" cutoff="1"/>
  </sensor>
  <keyframe>
    <key name="repro"/>
  </keyframe>
</mujoco>
