<!-- Has an element of each kind, an active limit and a contact. Its tendon pulls
     nothing, since MJX leaves such a force out of cfrc_ext. -->
<mujoco>
  <option><flag energy="enable"/></option>
  <worldbody>
    <geom type="plane" size="1 1 1"/><site name="post" pos="0.3 0.1 0.4"/>
    <body pos="0 0 0.1" euler="5 10 15">
      <joint name="lift" type="slide" range="0 1" stiffness="3"/>
      <joint name="turn" axis="0 1 0" pos="0.02 0 0"/>
      <geom size="0.12" pos="0.01 0.02 0"/>
      <site name="eye" pos="0.1 0 0"/><camera pos="0 0 1"/>
    </body>
  </worldbody>
  <tendon>
    <spatial name="rope"><site site="post"/><site site="eye"/></spatial>
  </tendon>
  <actuator><general joint="turn" dyntype="filter"/></actuator>
  <sensor>
    <jointpos joint="lift"/><framequat objtype="site" objname="eye"/>
    <accelerometer site="eye"/><subtreelinvel body="world"/>
  </sensor>
  <keyframe><key qpos="-0.01 0.1" qvel="0.2 0.5" act="0.3" ctrl="1"/></keyframe>
</mujoco>
