<mujoco model="shapes">
  <!-- Every kind of rigid geom in contact, and the assets that only rendering reads. -->
  <option cone="elliptic" jacobian="sparse" noslip_iterations="2"/>
  <asset>
    <hfield name="hill" nrow="3" ncol="3" size="0.3 0.3 0.02 0.1" elevation="0 0 0 0 1 0 0 0 0"/>
    <mesh name="wedge" vertex="0 0 0 0.1 0 0 0 0.1 0 0 0 0.1" face="0 2 1 0 1 3 0 3 2 1 2 3" texcoord="0 0 1 0 0 1 1 1"/>
    <mesh name="pebble" builtin="sphere" params="1" scale="0.05 0.06 0.05"/>
    <texture name="tiles" type="2d" builtin="checker" width="4" height="4"/>
    <material name="tiles" texture="tiles"/>
  </asset>
  <worldbody>
    <light pos="0 0 2"/>
    <geom name="floor" type="plane" size="2 2 0.1" material="tiles"/>
    <geom type="hfield" hfield="hill" pos="1 0 0.1"/>
    <body name="ball" pos="1.02 0.01 0.165">
      <freejoint/>
      <geom name="ball" size="0.05" condim="6"/>
    </body>
    <body name="box" pos="0 0 0.049">
      <freejoint/>
      <geom name="box" type="box" size="0.3 0.3 0.05"/>
      <site name="box" type="box" size="0.31 0.31 0.06"/>
    </body>
    <body name="pebble" pos="0.15 0.15 0.145">
      <freejoint/>
      <geom type="mesh" mesh="pebble" condim="4"/>
    </body>
    <body name="wedge" pos="-0.2 -0.2 0.098">
      <freejoint/>
      <geom type="mesh" mesh="wedge"/>
    </body>
    <body name="can" pos="-0.15 0.15 0.148">
      <freejoint/>
      <geom type="cylinder" size="0.05 0.05" priority="1"/>
    </body>
    <body name="egg" pos="0.15 -0.15 0.138">
      <freejoint/>
      <geom type="ellipsoid" size="0.06 0.05 0.04" margin="0.002"/>
    </body>
    <body name="pill" pos="0 1 0.029">
      <freejoint/>
      <geom name="pill" type="capsule" size="0.03 0.1" zaxis="1 0 0"/>
    </body>
  </worldbody>
  <contact>
    <pair geom1="floor" geom2="pill" friction="0.5 0.8 0.01 0.001 0.001" solreffriction="0.03 1"/>
    <exclude body1="ball" body2="box"/>
  </contact>
  <deformable>
    <skin vertex="0 0 0 1 0 0 0 1 0" texcoord="0 0 1 0 0 1" face="0 1 2">
      <bone body="box" bindpos="0 0 0" bindquat="1 0 0 0" vertid="0 1 2" vertweight="1 1 1"/>
    </skin>
  </deformable>
  <actuator>
    <adhesion body="can" ctrlrange="0 1" gain="2"/>
  </actuator>
  <sensor>
    <touch site="box"/>
    <contact geom1="box" data="found force" num="2"/>
  </sensor>
</mujoco>
