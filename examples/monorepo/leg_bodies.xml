<mujocoinclude>
  <worldbody>
    <body name="thigh" pos="0 0 1">
      <joint name="hip" axis="0 1 0" range="-90 90"/>
      <geom name="thigh" type="capsule" fromto="0 0 0 0 0 -0.4" size="0.04"/>
      <body name="shin" pos="0 0 -0.4">
        <joint name="knee" axis="0 1 0" range="-10 140"/>
        <geom name="shin" type="capsule" fromto="0 0 0 0 0 -0.4" size="0.03"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor name="hip" joint="hip" gear="5" ctrlrange="-1 1"/>
    <motor name="knee" joint="knee" gear="2" ctrlrange="-1 1"/>
  </actuator>
</mujocoinclude>
