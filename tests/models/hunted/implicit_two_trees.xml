<mujoco>
  <option integrator="implicit"/>
  <worldbody>
    <body>
      <inertial pos="0.007 -0.009 0.001" mass="1" diaginertia="0.007 0.007 0.006"/>
      <joint type="ball"/>
      <site name="base"/>
    </body>
    <body>
      <inertial pos="0 0 0" mass="3" diaginertia="0.004 0.004 0.002"/>
      <joint type="free" stiffness="1"/>
      <site name="tool"/>
    </body>
  </worldbody>
  <actuator>
    <general site="tool" refsite="base" gear="-0.4 0.2 -0.1 -0.5 -0.06 -0.1"
             dynprm="0" biastype="dcmotor" gainprm="0.6 0.3"/>
  </actuator>
  <keyframe>
    <key name="repro" qpos="1 0.2 0.06 0.006 0.1 0.05 0.2 0.8 -0.2 0.2 -0.6"/>
  </keyframe>
</mujoco>
