<mujoco>
  <worldbody>
    <body><joint name="hinge"/><geom size="0.1"/></body>
  </worldbody>
  <actuator><motor joint="hinge" damping="0.06"/></actuator>
  <keyframe><key qvel="1"/></keyframe>
</mujoco>
