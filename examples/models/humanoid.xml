<mujoco model="humanoid">
  <!-- A 1.6 m biped with 19 motors, standing on a floor. -->
  <option timestep="0.004"/>
  <default>
    <joint damping="1" stiffness="2" armature="0.02"/>
    <geom type="capsule" friction="0.8" rgba="0.75 0.6 0.45 1"/>
    <motor ctrlrange="-1 1"/>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="4 4 0.1" rgba="0.6 0.65 0.7 1"/>
    <body name="pelvis" pos="0 0 0.925">
      <freejoint name="root"/>
      <geom name="pelvis" fromto="0 -0.06 0 0 0.06 0" size="0.085"/>
      <site name="imu"/>
      <body name="chest" pos="0 0 0.12">
        <joint name="waist_yaw" axis="0 0 1" range="-40 40" damping="4"/>
        <joint name="waist_pitch" axis="0 1 0" range="-25 50" damping="4"/>
        <joint name="waist_roll" axis="1 0 0" range="-25 25" damping="4"/>
        <geom name="chest" fromto="0 0 0.09 0 0 0.25" size="0.11"/>
        <geom name="head" type="sphere" pos="0 0 0.47" size="0.09"/>
        <body name="left_arm" pos="0 0.18 0.31">
          <joint name="left_shoulder_pitch" axis="0 1 0" range="-140 50"/>
          <joint name="left_shoulder_roll" axis="1 0 0" range="-10 120"/>
          <geom name="left_arm" fromto="0 0 0 0 0.03 -0.25" size="0.04"/>
          <body name="left_forearm" pos="0 0.03 -0.28">
            <joint name="left_elbow" axis="0 1 0" range="-130 2"/>
            <geom name="left_forearm" fromto="0 0 0 0.02 0 -0.22" size="0.032"/>
            <geom name="left_hand" type="sphere" pos="0.025 0 -0.27" size="0.042"/>
          </body>
        </body>
        <body name="right_arm" pos="0 -0.18 0.31">
          <joint name="right_shoulder_pitch" axis="0 1 0" range="-140 50"/>
          <joint name="right_shoulder_roll" axis="-1 0 0" range="-10 120"/>
          <geom name="right_arm" fromto="0 0 0 0 -0.03 -0.25" size="0.04"/>
          <body name="right_forearm" pos="0 -0.03 -0.28">
            <joint name="right_elbow" axis="0 1 0" range="-130 2"/>
            <geom name="right_forearm" fromto="0 0 0 0.02 0 -0.22" size="0.032"/>
            <geom name="right_hand" type="sphere" pos="0.025 0 -0.27" size="0.042"/>
          </body>
        </body>
      </body>
      <body name="left_thigh" pos="0 0.095 -0.06">
        <joint name="left_hip_pitch" axis="0 1 0" range="-110 25" damping="3"/>
        <joint name="left_hip_roll" axis="1 0 0" range="-15 45" damping="3"/>
        <joint name="left_hip_yaw" axis="0 0 1" range="-35 35" damping="3"/>
        <geom name="left_thigh" fromto="0 0 -0.04 0.01 0 -0.35" size="0.058"/>
        <body name="left_shin" pos="0.01 0 -0.41">
          <joint name="left_knee" axis="0 1 0" range="-2 140"/>
          <geom name="left_shin" fromto="0 0 -0.02 -0.01 0 -0.34" size="0.045"/>
          <body name="left_foot" pos="-0.01 0 -0.4">
            <joint name="left_ankle" axis="0 1 0" range="-35 45"/>
            <geom name="left_foot" fromto="-0.05 0 -0.02 0.14 0.015 -0.02" size="0.035"/>
          </body>
        </body>
      </body>
      <body name="right_thigh" pos="0 -0.095 -0.06">
        <joint name="right_hip_pitch" axis="0 1 0" range="-110 25" damping="3"/>
        <joint name="right_hip_roll" axis="-1 0 0" range="-15 45" damping="3"/>
        <joint name="right_hip_yaw" axis="0 0 -1" range="-35 35" damping="3"/>
        <geom name="right_thigh" fromto="0 0 -0.04 0.01 0 -0.35" size="0.058"/>
        <body name="right_shin" pos="0.01 0 -0.41">
          <joint name="right_knee" axis="0 1 0" range="-2 140"/>
          <geom name="right_shin" fromto="0 0 -0.02 -0.01 0 -0.34" size="0.045"/>
          <body name="right_foot" pos="-0.01 0 -0.4">
            <joint name="right_ankle" axis="0 1 0" range="-35 45"/>
            <geom name="right_foot" fromto="-0.05 0 -0.02 0.14 -0.015 -0.02" size="0.035"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor name="waist_yaw" joint="waist_yaw" gear="40"/>
    <motor name="waist_pitch" joint="waist_pitch" gear="50"/>
    <motor name="waist_roll" joint="waist_roll" gear="40"/>
    <motor name="left_shoulder_pitch" joint="left_shoulder_pitch" gear="20"/>
    <motor name="left_shoulder_roll" joint="left_shoulder_roll" gear="20"/>
    <motor name="left_elbow" joint="left_elbow" gear="15"/>
    <motor name="left_hip_pitch" joint="left_hip_pitch" gear="70"/>
    <motor name="left_hip_roll" joint="left_hip_roll" gear="40"/>
    <motor name="left_hip_yaw" joint="left_hip_yaw" gear="25"/>
    <motor name="left_knee" joint="left_knee" gear="60"/>
    <motor name="left_ankle" joint="left_ankle" gear="20"/>
    <motor name="right_shoulder_pitch" joint="right_shoulder_pitch" gear="20"/>
    <motor name="right_shoulder_roll" joint="right_shoulder_roll" gear="20"/>
    <motor name="right_elbow" joint="right_elbow" gear="15"/>
    <motor name="right_hip_pitch" joint="right_hip_pitch" gear="70"/>
    <motor name="right_hip_roll" joint="right_hip_roll" gear="40"/>
    <motor name="right_hip_yaw" joint="right_hip_yaw" gear="25"/>
    <motor name="right_knee" joint="right_knee" gear="60"/>
    <motor name="right_ankle" joint="right_ankle" gear="20"/>
  </actuator>
  <sensor>
    <gyro name="gyro" site="imu"/>
    <accelerometer name="accelerometer" site="imu"/>
  </sensor>
</mujoco>
