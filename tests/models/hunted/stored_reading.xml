<mujoco>
  <worldbody>
    <body pos="0.3 0.2 0.5" euler="10 20 30">
      <freejoint/><geom size="0.05"/><site name="center" euler="40 0 5"/>
    </body>
  </worldbody>
  <sensor><accelerometer site="center" nsample="4" delay="0.004"/></sensor>
  <keyframe><key qvel="1 2 0 0 0 0"/></keyframe>
</mujoco>
