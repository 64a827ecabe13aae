<mujoco model="MuJoCo Model">
  <compiler angle="radian"/>
  <worldbody>
    <body name="body_9">
      <inertial pos="0.03 0.002 0.02" mass="0.6" diaginertia="0.006 0.005 0.006"/>
      <joint name="joint_10" type="slide"/>
    </body>
  </worldbody>
  <actuator>
    <general name="muscle_73" joint="joint_10" dyntype="muscle" dynprm="0.01 0.04 0.409"/>
  </actuator>
  <keyframe>
    <key name="repro" qpos="0.03" ctrl="0.2"/>
  </keyframe>
</mujoco>
