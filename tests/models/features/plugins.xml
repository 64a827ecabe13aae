<mujoco model="plugins">
  <!-- An actuator plugin, and a geom with a signed distance field. -->
  <option integrator="RK4" solver="PGS"/>
  <extension>
    <plugin plugin="mujoco.pid">
      <instance name="pid">
        <config key="kp" value="4"/>
      </instance>
    </plugin>
  </extension>
  <asset>
    <mesh name="wedge" vertex="0 0 0 0.1 0 0 0 0.1 0 0 0 0.1"/>
  </asset>
  <worldbody>
    <geom type="sdf" mesh="wedge"/>
    <body pos="0.02 0.02 0.09">
      <joint name="lift" type="slide"/>
      <geom size="0.03"/>
    </body>
  </worldbody>
  <actuator>
    <plugin joint="lift" plugin="mujoco.pid" instance="pid"/>
  </actuator>
</mujoco>
