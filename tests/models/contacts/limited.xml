<mujoco model="limited">
  <!-- Three balls touch the floor, and two pairs of them each other: more than either limit. -->
  <custom>
    <numeric name="max_contact_points" data="2"/>
    <numeric name="max_geom_pairs" data="1"/>
  </custom>
  <default><geom size=".05" condim="1"/></default>
  <worldbody>
    <geom name="floor" type="plane" size="1 1 1" condim="3"/>
    <body pos="0 0 .047"><joint type="slide"/><geom name="left"/></body>
    <body pos=".097 0 .048"><joint type="slide"/><geom name="middle"/></body>
    <body pos=".196 0 .049"><joint type="slide"/><geom name="right"/></body>
  </worldbody>
  <keyframe><key/></keyframe>
</mujoco>
