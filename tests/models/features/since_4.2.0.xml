<mujoco model="since 4.2.0">
  <!-- Springs that yield, a tendon with friction at a bend, a caged shell and the mixing rules. -->
  <option fricmix="geometric" solmix="series"/>
  <worldbody>
    <geom type="plane" size="2 2 0.1" friction="0.3"/>
    <site name="start" pos="-0.3 0 0.8"/>
    <site name="bend" pos="0 0 1"/>
    <body pos="0.2 0 0.6">
      <joint type="slide" stiffness="100" springyield="0.1"/>
      <geom size="0.05"/>
      <site name="end"/>
    </body>
    <body pos="0 1 0.049">
      <freejoint/>
      <geom size="0.05"/>
    </body>
    <flexcomp name="shell" type="box" dim="2" dof="trilinear" count="3 3 3" spacing="0.05 0.05 0.05" pos="1 0 1" radius="0.01">
      <contact selfcollide="none"/>
      <elasticity young="1e3" thickness="0.01" elastic2d="stretch"/>
    </flexcomp>
  </worldbody>
  <tendon>
    <spatial stiffness="50" springlength="0.5">
      <site site="start"/>
      <site site="bend" capstan="0.3"/>
      <site site="end"/>
    </spatial>
  </tendon>
  <keyframe>
    <key/>
  </keyframe>
</mujoco>
