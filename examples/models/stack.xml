<mujoco model="stack">
  <!-- Nine columns of three 1 m cubes, jittered by up to 2 cm and 2 degrees. Each starts 1 cm above the one below. -->
  <default>
    <geom type="box" size="0.5 0.5 0.5" density="10" rgba="0.8 0.6 0.35 1"/>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="4 4 0.1" rgba="0.6 0.65 0.7 1"/>
    <body name="cube000" pos="-1.095 -1.109 0.51" euler="0 0 -1.8"><freejoint name="cube000"/><geom name="cube000"/></body>
    <body name="cube100" pos="-0.019 -1.087 0.51" euler="0 0 1.7"><freejoint name="cube100"/><geom name="cube100"/></body>
    <body name="cube200" pos="1.104 -1.091 0.51" euler="0 0 0.2"><freejoint name="cube200"/><geom name="cube200"/></body>
    <body name="cube010" pos="-1.083 0.013 0.51" euler="0 0 -2.0"><freejoint name="cube010"/><geom name="cube010"/></body>
    <body name="cube110" pos="0.014 -0.019 0.51" euler="0 0 0.9"><freejoint name="cube110"/><geom name="cube110"/></body>
    <body name="cube210" pos="1.087 0.015 0.51" euler="0 0 0.2"><freejoint name="cube210"/><geom name="cube210"/></body>
    <body name="cube020" pos="-1.108 1.097 0.51" euler="0 0 -1.9"><freejoint name="cube020"/><geom name="cube020"/></body>
    <body name="cube120" pos="-0.015 1.107 0.51" euler="0 0 0.6"><freejoint name="cube120"/><geom name="cube120"/></body>
    <body name="cube220" pos="1.105 1.095 0.51" euler="0 0 2.0"><freejoint name="cube220"/><geom name="cube220"/></body>
    <body name="cube001" pos="-1.081 -1.093 1.52" euler="0 0 0.6"><freejoint name="cube001"/><geom name="cube001"/></body>
    <body name="cube101" pos="0.008 -1.104 1.52" euler="0 0 -1.5"><freejoint name="cube101"/><geom name="cube101"/></body>
    <body name="cube201" pos="1.109 -1.099 1.52" euler="0 0 -0.8"><freejoint name="cube201"/><geom name="cube201"/></body>
    <body name="cube011" pos="-1.101 0.016 1.52" euler="0 0 1.7"><freejoint name="cube011"/><geom name="cube011"/></body>
    <body name="cube111" pos="-0.006 0.003 1.52" euler="0 0 -0.7"><freejoint name="cube111"/><geom name="cube111"/></body>
    <body name="cube211" pos="1.104 -0.006 1.52" euler="0 0 -0.4"><freejoint name="cube211"/><geom name="cube211"/></body>
    <body name="cube021" pos="-1.084 1.089 1.52" euler="0 0 0.5"><freejoint name="cube021"/><geom name="cube021"/></body>
    <body name="cube121" pos="-0.017 1.113 1.52" euler="0 0 1.1"><freejoint name="cube121"/><geom name="cube121"/></body>
    <body name="cube221" pos="1.09 1.115 1.52" euler="0 0 -1.8"><freejoint name="cube221"/><geom name="cube221"/></body>
    <body name="cube002" pos="-1.107 -1.114 2.53" euler="0 0 -0.2"><freejoint name="cube002"/><geom name="cube002"/></body>
    <body name="cube102" pos="0.012 -1.111 2.53" euler="0 0 -1.8"><freejoint name="cube102"/><geom name="cube102"/></body>
    <body name="cube202" pos="1.096 -1.112 2.53" euler="0 0 -1.6"><freejoint name="cube202"/><geom name="cube202"/></body>
    <body name="cube012" pos="-1.097 -0.008 2.53" euler="0 0 0.7"><freejoint name="cube012"/><geom name="cube012"/></body>
    <body name="cube112" pos="-0.012 0.018 2.53" euler="0 0 -0.5"><freejoint name="cube112"/><geom name="cube112"/></body>
    <body name="cube212" pos="1.084 0.005 2.53" euler="0 0 1.7"><freejoint name="cube212"/><geom name="cube212"/></body>
    <body name="cube022" pos="-1.102 1.118 2.53" euler="0 0 -0.0"><freejoint name="cube022"/><geom name="cube022"/></body>
    <body name="cube122" pos="-0.003 1.105 2.53" euler="0 0 2.0"><freejoint name="cube122"/><geom name="cube122"/></body>
    <body name="cube222" pos="1.118 1.098 2.53" euler="0 0 1.0"><freejoint name="cube222"/><geom name="cube222"/></body>
  </worldbody>
</mujoco>
