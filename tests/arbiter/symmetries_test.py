"""What a symmetry may be asked to keep."""

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

from mujoco_parity.arbiter import symmetries
from mujoco_parity.core import states
from mujoco_parity.core.record import Record

_CAMERA = """<mujoco><worldbody>
  <body name="ball" pos="1 0 0"><freejoint/><geom size=".1"/></body>
  <camera name="eye" mode="{}" target="ball" resolution="1 1"/></worldbody>
  <sensor><rangefinder camera="eye"/><clock/></sensor></mujoco>"""


class InvariantsTest(parameterized.TestCase):
  @parameterized.parameters(
    ('fixed', [True, True]),
    ('track', [False, True]),
    ('targetbody', [False, True]),
  )
  def test_only_a_fixed_camera_turns_with_the_scene(self, mode, kept):
    mjm = mujoco.MjModel.from_xml_string(_CAMERA.format(mode))
    record = Record(states.initial(mjm), {'sensordata': np.ones((1, 2))})
    found = symmetries.invariants(mjm, record)['sensordata']
    self.assertEqual(np.isfinite(found[0]).tolist(), kept)


if __name__ == '__main__':
  absltest.main()
