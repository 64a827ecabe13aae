<mujoco model="chain">
  <!-- Twelve links that collide with nothing. The root swings freely from 1.4 rad, and whips the other hinges into their limits. -->
  <default>
    <joint axis="0 1 0" range="-20 20"/>
    <geom type="capsule" fromto="0 0 0 0 0 -0.2" size="0.02" contype="0" conaffinity="0" rgba="0.5 0.6 0.75 1"/>
  </default>
  <worldbody>
    <body name="link0" pos="0 0 3">
      <joint name="root" limited="false"/>
      <geom name="link0"/>
      <body name="link1" pos="0 0 -0.2">
        <joint name="hinge1"/>
        <geom name="link1"/>
        <body name="link2" pos="0 0 -0.2">
          <joint name="hinge2"/>
          <geom name="link2"/>
          <body name="link3" pos="0 0 -0.2">
            <joint name="hinge3"/>
            <geom name="link3"/>
            <body name="link4" pos="0 0 -0.2">
              <joint name="hinge4"/>
              <geom name="link4"/>
              <body name="link5" pos="0 0 -0.2">
                <joint name="hinge5"/>
                <geom name="link5"/>
                <body name="link6" pos="0 0 -0.2">
                  <joint name="hinge6"/>
                  <geom name="link6"/>
                  <body name="link7" pos="0 0 -0.2">
                    <joint name="hinge7"/>
                    <geom name="link7"/>
                    <body name="link8" pos="0 0 -0.2">
                      <joint name="hinge8"/>
                      <geom name="link8"/>
                      <body name="link9" pos="0 0 -0.2">
                        <joint name="hinge9"/>
                        <geom name="link9"/>
                        <body name="link10" pos="0 0 -0.2">
                          <joint name="hinge10"/>
                          <geom name="link10"/>
                          <body name="link11" pos="0 0 -0.2">
                            <joint name="hinge11"/>
                            <geom name="link11"/>
                          </body>
                        </body>
                      </body>
                    </body>
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <keyframe>
    <key name="released" qpos="1.4 0 0 0 0 0 0 0 0 0 0 0"/>
  </keyframe>
</mujoco>
