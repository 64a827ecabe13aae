<mujoco model="flexes">
  <!-- A rope, a cloth, a solid and an interpolated solid. -->
  <option timestep="0.0005" solver="CG"/>
  <asset>
    <texture name="tiles" type="2d" builtin="checker" width="4" height="4"/>
    <material name="tiles" texture="tiles"/>
  </asset>
  <worldbody>
    <geom type="plane" size="2 2 0.1"/>
    <flexcomp name="rope" type="grid" dim="1" count="3 1 1" spacing="0.1 0.1 0.1" pos="0 -1 0.009" radius="0.01">
      <edge equality="true"/>
    </flexcomp>
    <flexcomp name="cloth" type="grid" dim="2" count="3 3 1" spacing="0.1 0.1 0.1" pos="0 0 0.009" radius="0.01" material="tiles">
      <elasticity young="1e4" poisson="0.2" thickness="0.01" elastic2d="both"/>
    </flexcomp>
    <flexcomp name="block" type="grid" dim="3" count="2 2 2" spacing="0.1 0.1 0.1" pos="0 1 0.059" radius="0.01">
      <elasticity young="1e3" damping="0.001"/>
    </flexcomp>
    <flexcomp name="sponge" type="grid" dim="3" dof="trilinear" count="3 3 3" spacing="0.05 0.05 0.05" pos="1 0 0.059" radius="0.01">
      <contact selfcollide="none"/>
      <edge equality="strain"/>
    </flexcomp>
  </worldbody>
</mujoco>
