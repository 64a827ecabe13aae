<mujoco model="pour">
  <!-- Twenty boxes and twenty balls fall into a bin 40 cm wide. -->
  <default>
    <geom friction="0.5"/>
    <default class="box">
      <geom type="box" size="0.045 0.04 0.03" rgba="0.8 0.6 0.35 1"/>
    </default>
    <default class="ball">
      <geom size="0.05" rgba="0.3 0.5 0.8 1"/>
    </default>
    <default class="wall">
      <geom type="box" rgba="0.6 0.65 0.7 0.3"/>
    </default>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="1 1 0.1" rgba="0.6 0.65 0.7 1"/>
    <geom name="east" class="wall" pos="0.25 0 0.3" size="0.05 0.3 0.3"/>
    <geom name="west" class="wall" pos="-0.25 0 0.3" size="0.05 0.3 0.3"/>
    <geom name="north" class="wall" pos="0 0.25 0.3" size="0.2 0.05 0.3"/>
    <geom name="south" class="wall" pos="0 -0.25 0.3" size="0.2 0.05 0.3"/>
    <body name="ball0" pos="-0.085 -0.084 0.1"><freejoint name="ball0"/><geom name="ball0" class="ball"/></body>
    <body name="box1" pos="0.091 -0.072 0.1" euler="-69 41 77"><freejoint name="box1"/><geom name="box1" class="box"/></body>
    <body name="box2" pos="-0.071 0.07 0.1" euler="65 87 82"><freejoint name="box2"/><geom name="box2" class="box"/></body>
    <body name="ball3" pos="0.074 0.099 0.1"><freejoint name="ball3"/><geom name="ball3" class="ball"/></body>
    <body name="box4" pos="-0.093 -0.076 0.24" euler="76 -42 7"><freejoint name="box4"/><geom name="box4" class="box"/></body>
    <body name="ball5" pos="0.083 -0.072 0.24"><freejoint name="ball5"/><geom name="ball5" class="ball"/></body>
    <body name="ball6" pos="-0.099 0.092 0.24"><freejoint name="ball6"/><geom name="ball6" class="ball"/></body>
    <body name="box7" pos="0.098 0.072 0.24" euler="61 -78 -28"><freejoint name="box7"/><geom name="box7" class="box"/></body>
    <body name="ball8" pos="-0.087 -0.071 0.38"><freejoint name="ball8"/><geom name="ball8" class="ball"/></body>
    <body name="box9" pos="0.097 -0.093 0.38" euler="-68 -38 16"><freejoint name="box9"/><geom name="box9" class="box"/></body>
    <body name="box10" pos="-0.083 0.094 0.38" euler="11 -38 -16"><freejoint name="box10"/><geom name="box10" class="box"/></body>
    <body name="ball11" pos="0.095 0.089 0.38"><freejoint name="ball11"/><geom name="ball11" class="ball"/></body>
    <body name="box12" pos="-0.082 -0.075 0.52" euler="-64 -17 74"><freejoint name="box12"/><geom name="box12" class="box"/></body>
    <body name="ball13" pos="0.071 -0.075 0.52"><freejoint name="ball13"/><geom name="ball13" class="ball"/></body>
    <body name="ball14" pos="-0.089 0.072 0.52"><freejoint name="ball14"/><geom name="ball14" class="ball"/></body>
    <body name="box15" pos="0.098 0.074 0.52" euler="66 -79 -21"><freejoint name="box15"/><geom name="box15" class="box"/></body>
    <body name="ball16" pos="-0.087 -0.085 0.66"><freejoint name="ball16"/><geom name="ball16" class="ball"/></body>
    <body name="box17" pos="0.078 -0.074 0.66" euler="69 2 -28"><freejoint name="box17"/><geom name="box17" class="box"/></body>
    <body name="box18" pos="-0.07 0.079 0.66" euler="-57 68 56"><freejoint name="box18"/><geom name="box18" class="box"/></body>
    <body name="ball19" pos="0.09 0.099 0.66"><freejoint name="ball19"/><geom name="ball19" class="ball"/></body>
    <body name="box20" pos="-0.093 -0.096 0.8" euler="31 39 -60"><freejoint name="box20"/><geom name="box20" class="box"/></body>
    <body name="ball21" pos="0.082 -0.073 0.8"><freejoint name="ball21"/><geom name="ball21" class="ball"/></body>
    <body name="ball22" pos="-0.084 0.086 0.8"><freejoint name="ball22"/><geom name="ball22" class="ball"/></body>
    <body name="box23" pos="0.07 0.093 0.8" euler="86 16 -32"><freejoint name="box23"/><geom name="box23" class="box"/></body>
    <body name="ball24" pos="-0.094 -0.08 0.94"><freejoint name="ball24"/><geom name="ball24" class="ball"/></body>
    <body name="box25" pos="0.099 -0.098 0.94" euler="0 44 -58"><freejoint name="box25"/><geom name="box25" class="box"/></body>
    <body name="box26" pos="-0.088 0.072 0.94" euler="41 -74 -19"><freejoint name="box26"/><geom name="box26" class="box"/></body>
    <body name="ball27" pos="0.096 0.084 0.94"><freejoint name="ball27"/><geom name="ball27" class="ball"/></body>
    <body name="box28" pos="-0.096 -0.098 1.08" euler="-77 66 24"><freejoint name="box28"/><geom name="box28" class="box"/></body>
    <body name="ball29" pos="0.085 -0.095 1.08"><freejoint name="ball29"/><geom name="ball29" class="ball"/></body>
    <body name="ball30" pos="-0.086 0.085 1.08"><freejoint name="ball30"/><geom name="ball30" class="ball"/></body>
    <body name="box31" pos="0.076 0.094 1.08" euler="-2 88 -57"><freejoint name="box31"/><geom name="box31" class="box"/></body>
    <body name="ball32" pos="-0.071 -0.076 1.22"><freejoint name="ball32"/><geom name="ball32" class="ball"/></body>
    <body name="box33" pos="0.09 -0.073 1.22" euler="-78 60 -21"><freejoint name="box33"/><geom name="box33" class="box"/></body>
    <body name="box34" pos="-0.09 0.1 1.22" euler="51 -3 -14"><freejoint name="box34"/><geom name="box34" class="box"/></body>
    <body name="ball35" pos="0.096 0.073 1.22"><freejoint name="ball35"/><geom name="ball35" class="ball"/></body>
    <body name="box36" pos="-0.09 -0.076 1.36" euler="-49 -25 -15"><freejoint name="box36"/><geom name="box36" class="box"/></body>
    <body name="ball37" pos="0.086 -0.097 1.36"><freejoint name="ball37"/><geom name="ball37" class="ball"/></body>
    <body name="ball38" pos="-0.074 0.074 1.36"><freejoint name="ball38"/><geom name="ball38" class="ball"/></body>
    <body name="box39" pos="0.095 0.083 1.36" euler="86 85 1"><freejoint name="box39"/><geom name="box39" class="box"/></body>
  </worldbody>
</mujoco>
