<mujoco>
  <!-- Two nearly parallel boxes whose long edges cross. -->
  <worldbody>
    <geom type="box" size="0.1 0.05 0.01"/>
    <body pos="0.092 0.097 0.02" euler="-1 -2 -2">
      <freejoint/><geom type="box" size="0.1 0.05 0.01"/>
    </body>
  </worldbody>
  <keyframe><key/></keyframe>
</mujoco>
