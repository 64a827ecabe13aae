<mujoco model="contacts">
  <!-- A paddle sweeps two balls and a rod over a floor, with three kinds of friction. -->
  <option cone="elliptic" impratio="3"/>
  <worldbody>
    <geom name="floor" type="plane" size="1 1 0.1" rgba="0.6 0.65 0.7 1"/>
    <body name="paddle" pos="0 0 0.06">
      <joint name="sweep" axis="0 0 1" range="-100 100" damping="0.3" armature="0.01"/>
      <geom name="paddle" type="sphere" pos="0.2 0 0" size="0.05"/>
    </body>
    <body name="ball" pos="0.19 0.11 0.052">
      <freejoint name="ball"/>
      <geom name="ball" size="0.05" condim="6" friction="0.9 0.01 0.002" rgba="0.8 0.4 0.3 1"/>
      <site name="skin" size="0.055"/>
    </body>
    <body name="marble" pos="0.2 0.12 0.15">
      <freejoint name="marble"/>
      <geom name="marble" size="0.03" condim="4" rgba="0.3 0.5 0.8 1"/>
    </body>
    <body name="rod" pos="0.2 -0.12 0.045" euler="0 80 10">
      <freejoint name="rod"/>
      <geom name="rod" type="capsule" size="0.03 0.07" rgba="0.4 0.7 0.4 1"/>
    </body>
  </worldbody>
  <actuator>
    <position name="sweep" joint="sweep" kp="8" ctrlrange="-1.9 1.9"/>
  </actuator>
  <sensor>
    <touch name="skin" site="skin"/>
  </sensor>
</mujoco>
