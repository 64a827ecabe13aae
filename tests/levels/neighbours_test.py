"""A small fault in one rare state is found, and as small a noise is not."""

import zlib

from absl.testing import absltest
import mujoco
import numpy as np

from tests import cpu
from tests import fixture

_PENDULUM = """<mujoco><compiler angle="radian"/><worldbody><body>
  <joint name="hinge" axis="0 1 0" range="-1 1" frictionloss=".1"/>
  <geom size=".1" pos=".3 0 0"/>
  </body></worldbody></mujoco>"""


def _check(sign):
  """Moves the limit's efc_aref by some tolerances, in one state of 200."""

  def change(record):
    signs = [sign(each) for each in record.states['qpos']]
    aref = cpu.row_column(record, 'aref')[:, 1:]  # after the friction's row
    aref += np.c_[signs] * 2.5 * (1e-2 + 1e-3 * np.abs(aref))

  qpos = np.append(np.linspace(-0.9, 0.9, 199), 1.01)[:, None]
  return cpu.check(
    mujoco.MjModel.from_xml_string(_PENDULUM),
    cpu.faulty(record=change),
    states={'qpos': qpos, 'qvel': np.full_like(qpos, 0.1)},
    levels=(1,),
    tolerance='table',
  )


class NeighboursTest(fixture.TestCase):
  def test_a_fault_keeps_its_sign(self):
    finding = _check(lambda _: 1).findings[0]
    self.assertEqual((finding.field, finding.failing_states), ('efc_aref', 1))
    self.assertLess(finding.error, 3)

  def test_rounding_does_not(self):
    result = _check(lambda qpos: np.sign(np.sin(zlib.crc32(qpos.tobytes()))))
    self.assertNotIn('efc_aref', fixture.failed(result))
    self.assertEqual(result.ledger['efc_aref'].allowances['tail'], 1)


if __name__ == '__main__':
  absltest.main()
