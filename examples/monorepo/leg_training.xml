<mujoco model="leg">
  <!-- Fewer solver iterations, for speed; the physics should not change. -->
  <option iterations="20" ls_iterations="20"/>
  <default>
    <joint damping="0.2" armature="0.01"/>
  </default>
  <include file="leg_bodies.xml"/>
</mujoco>
