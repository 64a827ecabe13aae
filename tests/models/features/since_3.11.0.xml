<mujoco model="since 3.11.0">
  <!-- Surface velocity, adhesion, and an actuator with three controls. -->
  <option>
    <flag sleep="enable"/>
  </option>
  <worldbody>
    <geom type="plane" size="2 2 0.1" surfacevel="0.5 0 0 0 0 0"/>
    <body pos="0 0 0.049">
      <freejoint/>
      <geom type="box" size="0.05 0.05 0.05" adhesion="3"/>
    </body>
    <body pos="0 1 1">
      <joint name="ball" type="ball"/>
      <geom size="0.1"/>
    </body>
  </worldbody>
  <actuator>
    <orientation joint="ball" kp="2"/>
  </actuator>
</mujoco>
