<mujoco model="leg">
  <default>
    <joint damping="0.2" armature="0.01"/>
  </default>
  <include file="leg_bodies.xml"/>
</mujoco>
