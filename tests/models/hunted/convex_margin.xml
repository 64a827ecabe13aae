<mujoco model="MuJoCo Model">
  <compiler angle="radian"/>
  <worldbody>
    <geom name="geom_32" size="0.084" margin="0.0062355" pos="-0.0396943 0.020902589 0.09375118"/>
    <body name="body_29">
      <joint name="joint_30" type="free"/>
      <geom name="geom_34" size="0.075415 0.062567 0.046636" type="ellipsoid" margin="0.0043803"/>
    </body>
  </worldbody>
  <keyframe>
    <key name="repro" qpos="-0.028335018 -0.065146774 0.204793 0.9712253 0.16513667 0.12987037 -0.1121828"/>
  </keyframe>
</mujoco>
