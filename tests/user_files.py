"""A small robot, and the helpers that the tests of user inputs share."""

import io
import os
import tempfile

from absl.testing import parameterized
import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import states as states_lib
from mujoco_parity.io import user

ROBOT = """
<mujoco>
  <worldbody>
    <body name="target" mocap="true"/>
    <body>
      <freejoint name="root"/><geom size=".1"/>
      <body pos="0 0 .3">
        <joint name="hip" axis="0 1 0"/><geom size=".1" pos=".1 0 0"/>
        <body pos="0 0 .3"><joint name="knee"/><geom size=".1"/></body>
      </body>
    </body>
  </worldbody>
  <equality><joint joint1="knee" active="false"/></equality>
  <actuator>
    <motor name="hip" joint="hip"/>
    <general name="génou" joint="knee" dyntype="filter"/>
  </actuator>
  <keyframe><key qvel="0 0 0 0 0 0 1 2"/></keyframe>
</mujoco>"""
QPOS = [0, 0, 1, 1, 0, 0, 0, 0.5, 0.25]
TETRAHEDRON = (
  'v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n'
)


def hinge(actuators):
  return mujoco.MjModel.from_xml_string(
    '<mujoco><worldbody><body><joint name="j"/><geom size="1"/></body>'
    f'</worldbody><actuator>{actuators}</actuator></mujoco>'
  )


def motors(*names):
  return hinge(''.join(f'<motor name="{n}" joint="j"/>' for n in names))


def npz(**named):
  file = io.BytesIO()
  np.savez_compressed(file, **named)
  return file.getvalue()


class Case(parameterized.TestCase):
  def setUp(self):
    super().setUp()
    self.mjm = mujoco.MjModel.from_xml_string(ROBOT)
    self.start = states_lib.initial(self.mjm, 0)
    self.folder = self.enter_context(tempfile.TemporaryDirectory())

  def file(self, content):
    """Returns a file of text or bytes; passes anything else through."""
    if not isinstance(content, str | bytes):
      return content
    path = os.path.join(self.folder, 'input')
    with open(path, 'wb') as file:
      file.write(content.encode() if isinstance(content, str) else content)
    return path

  def controls(self, source, mjm=None):
    start = states_lib.initial(mjm) if mjm else self.start
    return user.controls(mjm or self.mjm, self.file(source), start)

  def states(self, source):
    return user.states(self.mjm, self.file(source), self.start)

  def refuses(self, message, function, *args):
    with self.assertRaisesRegex(errors.InputError, message) as caught:
      function(*args)
    self.assertTrue(str(caught.exception).isprintable())

  def assert_same(self, found, expected):
    self.assertEqual(list(found.parts), list(expected.parts))
    for name, values in expected.parts.items():
      np.testing.assert_array_equal(found[name], values, name)
