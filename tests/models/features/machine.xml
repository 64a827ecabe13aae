<mujoco model="machine">
  <!-- Every kind of joint, transmission, actuator, equality and sensor. -->
  <option integrator="implicitfast" magnetic="0 -0.4 0.2"/>
  <size nuserdata="2"/>
  <default>
    <geom size="0.03" contype="0" conaffinity="0"/>
    <joint damping="0.1" armature="0.01"/>
  </default>
  <asset>
    <mesh name="pebble" builtin="sphere" params="1" scale="0.05 0.06 0.05"/>
  </asset>
  <worldbody>
    <geom name="pebble" type="mesh" mesh="pebble" pos="0.1 0.3 0.7"/>
    <geom name="floor" type="plane" size="2 2 0.1"/>
    <site name="top" pos="0 0 1.3"/>
    <site name="region" type="box" pos="0.3 0 1" size="0.5 0.5 0.5"/>
    <body name="target" mocap="true" pos="1 0 1"/>
    <body name="held" pos="1 0 0.9" user="1">
      <freejoint/>
      <geom name="held" user="2"/>
    </body>
    <body name="hung" pos="-1 0 1">
      <freejoint/>
      <geom pos="0.1 0 0"/>
    </body>
    <body name="arm" pos="0 0 1" gravcomp="1">
      <joint name="hinge" axis="0 1 0" range="-1 1" frictionloss="0.02" actuatorfrcrange="-4 4" actuatorgravcomp="true" user="3"/>
      <geom name="arm" type="capsule" fromto="0 0 0 0.3 0 0"/>
      <geom name="drum" type="cylinder" pos="0.15 0 0.1" size="0.08 0.02" zaxis="0 1 0"/>
      <site name="over" pos="0.15 0 0.3" user="4"/>
      <body name="ram" pos="0.3 0 0">
        <joint name="slide" type="slide" axis="1 0 0" stiffness="30" range="-0.1 0.1"/>
        <geom name="ram" type="box" size="0.03 0.03 0.03"/>
        <site name="ram" zaxis="1 0 0"/>
        <camera name="eye" pos="0 0 0.3" resolution="32 32" user="5"/>
        <body name="hand" pos="0.1 0 0">
          <joint name="ball" type="ball" range="0 2"/>
          <geom name="hand" type="ellipsoid" pos="0.05 0 0" size="0.05 0.03 0.02"/>
          <site name="hand" pos="0.1 0 0" zaxis="0 0 -1"/>
        </body>
      </body>
    </body>
    <body name="wheel" pos="0 0.5 1">
      <joint name="wheel" axis="0 1 0"/>
      <geom size="0.1"/>
      <site name="pin" pos="0.1 0 0"/>
    </body>
    <body name="follower" pos="0 1 1">
      <joint name="follower" axis="0 1 0"/>
      <geom size="0.1"/>
    </body>
  </worldbody>
  <tendon>
    <spatial name="rope" stiffness="3" range="0 0.3" frictionloss="0.05" user="6">
      <site site="top"/>
      <geom geom="drum" sidesite="over"/>
      <site site="ram"/>
      <pulley divisor="2"/>
      <site site="top"/>
      <site site="pin"/>
    </spatial>
    <fixed name="belt" damping="0.1">
      <joint joint="wheel" coef="1"/>
      <joint joint="hinge" coef="0.5"/>
    </fixed>
    <fixed name="strap" armature="0.02">
      <joint joint="follower" coef="1"/>
    </fixed>
  </tendon>
  <equality>
    <weld body1="held" body2="target"/>
    <connect body1="hung" anchor="0 0 0"/>
    <joint joint1="follower" joint2="wheel" polycoef="0 1 0.1 0 0"/>
    <tendon tendon1="strap" tendon2="belt" solref="0.2 1"/>
  </equality>
  <actuator>
    <motor name="motor" joint="hinge" user="7"/>
    <motor joint="wheel" delay="0.004" nsample="4"/>
    <motor jointinparent="ball" gear="0 0.1 0"/>
    <motor site="hand" refsite="top" gear="0.2 0 0 0 0 0"/>
    <motor cranksite="pin" slidersite="ram" cranklength="1"/>
    <position joint="slide" kp="20" kv="1" timeconst="0.02"/>
    <velocity joint="follower" kv="0.2"/>
    <intvelocity joint="wheel" kp="1" actrange="-1 1"/>
    <damper joint="hinge" kv="0.3" ctrlrange="0 1"/>
    <cylinder tendon="belt" area="0.1" timeconst="0.1"/>
    <muscle tendon="rope" force="2" lengthrange="0.5 1"/>
  </actuator>
  <sensor>
    <accelerometer site="hand" user="8"/>
    <velocimeter site="hand"/>
    <gyro site="hand" delay="0.004" nsample="4"/>
    <force site="hand"/>
    <torque site="hand"/>
    <magnetometer site="hand"/>
    <rangefinder site="hand"/>
    <camprojection site="hand" camera="eye"/>
    <jointpos joint="hinge"/>
    <jointvel joint="hinge"/>
    <ballquat joint="ball"/>
    <ballangvel joint="ball"/>
    <jointlimitfrc joint="hinge"/>
    <jointactuatorfrc joint="hinge"/>
    <tendonpos tendon="rope"/>
    <tendonvel tendon="rope"/>
    <tendonlimitfrc tendon="rope"/>
    <actuatorfrc actuator="motor"/>
    <framepos objtype="site" objname="hand" reftype="body" refname="wheel"/>
    <framequat objtype="site" objname="hand"/>
    <framelinacc objtype="site" objname="hand"/>
    <subtreecom body="arm"/>
    <subtreeangmom body="arm"/>
    <insidesite site="region" objtype="site" objname="hand"/>
    <distance geom1="ram" geom2="pebble" cutoff="2"/>
    <e_potential/>
    <e_kinetic/>
    <clock/>
  </sensor>
  <custom>
    <numeric name="gains" data="1 2"/>
    <text name="note" data="größer als ASCII"/>
    <tuple name="parts">
      <element objtype="body" objname="arm" prm="1"/>
    </tuple>
  </custom>
  <keyframe>
    <key name="start"/>
  </keyframe>
</mujoco>
