<mujoco model="sleeper">
  <!-- A ball lands and falls asleep, while a pendulum goes on swinging. -->
  <option sleep_tolerance="0.01"><flag sleep="enable"/></option>
  <worldbody>
    <geom name="floor" type="plane" size="2 2 0.1"/>
    <body name="bob" pos="1 0 1">
      <joint name="swing" axis="0 1 0" damping="0.05"/>
      <geom type="capsule" fromto="0 0 0 0 0 -0.5" size="0.03"/>
    </body>
    <body name="ball" pos="0 0 0.051">
      <freejoint name="ball"/>
      <geom name="ball" size="0.05"/>
      <site name="ball" size="0.06"/>
    </body>
  </worldbody>
  <sensor>
    <jointvel name="speed" joint="swing"/>
    <touch name="touch" site="ball"/>
    <velocimeter name="rolling" site="ball"/>
  </sensor>
  <keyframe><key qpos="0.6 0 0 0.051 1 0 0 0"/></keyframe>
</mujoco>
