<mujoco model="forces">
  <!-- Tendons, both fluid models and gravity compensation. -->
  <option density="1.2" viscosity="0.05" wind="1 0.5 0"/>
  <default>
    <geom contype="0" conaffinity="0"/>
    <joint damping="0.3" armature="0.01"/>
  </default>
  <worldbody>
    <site name="hook" pos="0 0 1.4"/>
    <body name="upper" pos="0 0 1" gravcomp="0.8">
      <joint name="shoulder" axis="0 1 0" stiffness="2"/>
      <geom type="capsule" fromto="0 0 0 0.3 0 0" size="0.03"/>
      <body name="lower" pos="0.3 0 0" gravcomp="0.5">
        <joint name="elbow" axis="0 1 0" stiffness="1"/>
        <geom type="capsule" fromto="0 0 0 0.25 0 0" size="0.025"/>
        <site name="wrist" pos="0.25 0 0"/>
        <body name="paddle" pos="0.3 0 0">
          <joint name="twist" axis="1 0 0" stiffness="0.5"/>
          <geom type="ellipsoid" size="0.06 0.1 0.01" fluidshape="ellipsoid"/>
        </body>
      </body>
    </body>
  </worldbody>
  <tendon>
    <spatial name="cable" stiffness="20" damping="0.5">
      <site site="hook"/>
      <site site="wrist"/>
    </spatial>
    <fixed name="belt" stiffness="1">
      <joint joint="shoulder" coef="1"/>
      <joint joint="elbow" coef="-0.5"/>
    </fixed>
  </tendon>
  <actuator>
    <motor tendon="cable" gear="3" ctrlrange="-1 1"/>
    <position joint="twist" kp="2" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
