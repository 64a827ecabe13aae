<mujoco>
  <!-- The foot is in a hollow of the ground, and does not touch it. -->
  <asset>
    <hfield name="ground" nrow="3" ncol="3" size="0.078 0.078 0.046 1"
      elevation="42 19 21 46 5 32 0 37 26"/>
  </asset>
  <worldbody>
    <geom name="ground" type="hfield" hfield="ground"/>
    <body><freejoint/><geom name="foot" size="0.023"/></body>
  </worldbody>
  <keyframe><key qpos="-0.009 -0.009 0.035 1 0 0 0"/></keyframe>
</mujoco>
