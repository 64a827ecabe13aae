<mujoco model="walker">
  <!-- A 4.5 kg quadruped with two servos a leg. Only its feet collide. -->
  <compiler angle="radian"/>
  <option timestep="0.005"/>

  <default>
    <joint axis="0 1 0" range="-1.2 1.2" damping="0.3" armature="0.01"/>
    <geom type="capsule" size="0.015" mass="0.15" contype="0" conaffinity="0" friction="0.3"/>
    <position kp="15" ctrlrange="-0.7 0.7"/>
    <default class="foot">
      <geom type="sphere" size="0.025" pos="0.07 0 -0.11" mass="0.05" contype="1"/>
    </default>
  </default>

  <worldbody>
    <light pos="0 0 3"/>
    <geom name="floor" type="plane" size="10 10 0.1" conaffinity="1"/>
    <body name="torso" pos="0 0 0.26">
      <freejoint/>
      <geom type="box" size="0.2 0.09 0.04" mass="3.1"/>
      <body name="front_left_thigh" pos="0.18 0.11 0">
        <joint name="front_left_hip"/>
        <geom fromto="0 0 0 -0.07 0 -0.11"/>
        <body name="front_left_shin" pos="-0.07 0 -0.11">
          <joint name="front_left_knee"/>
          <geom fromto="0 0 0 0.07 0 -0.11"/>
          <geom name="front_left_foot" class="foot"/>
        </body>
      </body>
      <body name="front_right_thigh" pos="0.18 -0.11 0">
        <joint name="front_right_hip"/>
        <geom fromto="0 0 0 -0.07 0 -0.11"/>
        <body name="front_right_shin" pos="-0.07 0 -0.11">
          <joint name="front_right_knee"/>
          <geom fromto="0 0 0 0.07 0 -0.11"/>
          <geom name="front_right_foot" class="foot"/>
        </body>
      </body>
      <body name="rear_left_thigh" pos="-0.18 0.11 0">
        <joint name="rear_left_hip"/>
        <geom fromto="0 0 0 -0.07 0 -0.11"/>
        <body name="rear_left_shin" pos="-0.07 0 -0.11">
          <joint name="rear_left_knee"/>
          <geom fromto="0 0 0 0.07 0 -0.11"/>
          <geom name="rear_left_foot" class="foot"/>
        </body>
      </body>
      <body name="rear_right_thigh" pos="-0.18 -0.11 0">
        <joint name="rear_right_hip"/>
        <geom fromto="0 0 0 -0.07 0 -0.11"/>
        <body name="rear_right_shin" pos="-0.07 0 -0.11">
          <joint name="rear_right_knee"/>
          <geom fromto="0 0 0 0.07 0 -0.11"/>
          <geom name="rear_right_foot" class="foot"/>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position name="front_left_hip" joint="front_left_hip"/>
    <position name="front_left_knee" joint="front_left_knee"/>
    <position name="front_right_hip" joint="front_right_hip"/>
    <position name="front_right_knee" joint="front_right_knee"/>
    <position name="rear_left_hip" joint="rear_left_hip"/>
    <position name="rear_left_knee" joint="rear_left_knee"/>
    <position name="rear_right_hip" joint="rear_right_hip"/>
    <position name="rear_right_knee" joint="rear_right_knee"/>
  </actuator>
</mujoco>
