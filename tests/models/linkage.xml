<mujoco model="linkage">
  <!-- What is easy to get wrong in another engine's model: two joints in one body,
       anchors off the origin, references, a welded body and a ball joint. -->
  <default>
    <geom type="box" contype="0" conaffinity="0"/>
  </default>
  <worldbody>
    <body name="stand" pos="0.1 0 1" euler="10 20 30">
      <body name="slider" pos="0 0.1 0" euler="0 30 0">
        <joint name="slide" type="slide" axis="1 1 0" ref="0.1" stiffness="3" springref="0.3"/>
        <joint name="hinge" pos="0 0.1 0.05" axis="0 1 1" ref="20" damping="0.1" armature="0.02"/>
        <geom size="0.1 0.05 0.2" pos="0.1 0 0" euler="5 6 7"/>
        <body name="welded" pos="0.2 0 0" euler="0 0 40">
          <geom type="sphere" size="0.05"/>
          <body name="bob" pos="0 0.2 0">
            <joint name="ball" type="ball" pos="0 0 0.1" damping="0.01"/>
            <geom size="0.03 0.05 0.1" pos="0 0.05 0"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position joint="hinge" kp="5"/>
  </actuator>
</mujoco>
