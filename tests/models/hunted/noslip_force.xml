<mujoco>
  <option noslip_iterations="20"/>
  <worldbody>
    <geom type="plane" size="1 1 1" surfacevel="0.2 0 0 0 0 0"/>
    <body pos="0 0 0.049">
      <freejoint/><geom size="0.05"/><site name="center"/>
    </body>
  </worldbody>
  <sensor><accelerometer site="center"/></sensor>
  <keyframe><key qvel="0.21 0.01 0 0 0 0"/></keyframe>
</mujoco>
