<mujoco model="arm">
  <!-- An arm on stiff servos. A cord over a drum closes two coupled fingers. -->
  <option timestep="0.001" integrator="implicitfast"/>
  <default>
    <joint damping="0.5" armature="0.05"/>
    <geom type="capsule" contype="0" conaffinity="0" rgba="0.5 0.6 0.75 1"/>
    <default class="servo">
      <position kp="20000" kv="200"/>
    </default>
    <default class="finger">
      <joint axis="0 1 0" range="-10 70" damping="0.02" armature="0.0005" stiffness="0.2"/>
    </default>
  </default>
  <worldbody>
    <body name="turret" pos="0 0 0.1">
      <joint name="pan" axis="0 0 1" range="-120 120" frictionloss="0.2"/>
      <geom name="turret" fromto="0 0 -0.05 0 0 0.08" size="0.06"/>
      <body name="upper_arm" pos="0 0.02 0.12">
        <joint name="lift" axis="0 1 0" range="-80 40"/>
        <geom name="upper_arm" fromto="0 0 0 0.35 0 0" size="0.04"/>
        <body name="forearm" pos="0.35 -0.02 0">
          <joint name="elbow" axis="0 1 0" range="-100 100"/>
          <geom name="forearm" fromto="0 0 0 0.28 0 0" size="0.03"/>
          <site name="winch" pos="0.15 0 -0.035"/>
          <geom name="drum" type="cylinder" pos="0.32 0 0" zaxis="0 1 0" size="0.02 0.015"/>
          <site name="under_drum" pos="0.32 0 -0.05"/>
          <body name="finger" pos="0.32 0 0">
            <joint name="knuckle" class="finger"/>
            <geom name="finger" fromto="0 0 0 0.06 0 0" size="0.009"/>
            <site name="eyelet" pos="0.05 0 -0.008"/>
            <body name="fingertip" pos="0.06 0 0">
              <joint name="tip" class="finger"/>
              <geom name="fingertip" fromto="0 0 0 0.04 0 0" size="0.008"/>
              <site name="pad" pos="0.04 0 0"/>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <tendon>
    <spatial name="cord" damping="2">
      <site site="winch"/>
      <geom geom="drum" sidesite="under_drum"/>
      <site site="eyelet"/>
    </spatial>
    <fixed name="coupling" stiffness="3" range="-0.3 0.3">
      <joint joint="knuckle" coef="1"/>
      <joint joint="tip" coef="-1"/>
    </fixed>
  </tendon>
  <actuator>
    <position name="pan" class="servo" joint="pan" ctrlrange="-1.5 1.5"/>
    <position name="lift" class="servo" joint="lift" ctrlrange="-1.2 0.6"/>
    <position name="elbow" class="servo" joint="elbow" ctrlrange="-1.6 1.6"/>
    <general name="cord" tendon="cord" ctrlrange="0 1" dyntype="filter" dynprm="0.03" gainprm="-30"/>
  </actuator>
  <sensor>
    <framepos name="pad" objtype="site" objname="pad"/>
    <tendonpos name="cord" tendon="cord"/>
    <torque name="wrist" site="winch"/>
  </sensor>
  <keyframe>
    <key name="ready" qpos="0.3 -0.7 1.1 0.2 0.2" ctrl="0.3 -0.7 1.1 0.2"/>
  </keyframe>
</mujoco>
