<mujoco>
  <worldbody>
    <geom type="plane" size="1 1 1"/>
    <body pos="0 0 1">
      <joint/><geom size="0.1"/><site name="eye" zaxis="0 0 -1"/>
    </body>
  </worldbody>
  <sensor><rangefinder site="eye"/></sensor>
  <keyframe><key/></keyframe>
</mujoco>
