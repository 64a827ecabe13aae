<mujoco>
  <worldbody>
    <body><joint name="one"/><geom size="0.1"/></body>
    <body pos="1 0 0"><joint name="other"/><geom size="0.1"/></body>
  </worldbody>
  <tendon>
    <fixed armature="0.5">
      <joint joint="one" coef="0.1"/><joint joint="other" coef="0.07"/>
    </fixed>
  </tendon>
  <actuator><motor joint="one"/></actuator>
  <keyframe><key ctrl="1"/></keyframe>
</mujoco>
