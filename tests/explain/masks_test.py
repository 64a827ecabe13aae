"""A geom's mask that is set after compiling is a cause; MuJoCo is wrong."""

from absl.testing import absltest
from absl.testing import parameterized
import mujoco

from mujoco_parity.core import batch
from tests import cpu

_MODEL = """<mujoco><worldbody>
  <geom type="plane" size="1 1 1" contype="2" conaffinity="0"/>
  <body pos="0 0 .04"><freejoint/><geom name="ball" size=".05"/></body>
</worldbody><keyframe><key/></keyframe></mujoco>"""


class MasksTest(parameterized.TestCase):
  @parameterized.parameters((0, 'stale_masks', 'reference'), (1e-4, None, None))
  def test_the_cause_predicts_the_contacts(self, deeper, cause, wrong):
    def by_geoms(mjm):
      mjm.body_conaffinity[1] = 3

    def deepen(record):
      record.contacts[..., batch.DIST] -= deeper
      return record.replace(rows=None)

    mjm = mujoco.MjModel.from_xml_string(_MODEL)
    mjm.geom('ball').conaffinity = 3
    engine = cpu.faulty(model=by_geoms, record=deepen)
    finding = cpu.check(mjm, engine, keyframe=0, steps=1).findings[0]
    self.assertEqual(finding.field, 'contact.count')
    self.assertEqual(finding.cause and finding.cause.id, cause)
    self.assertEqual(finding.wrong, wrong)


if __name__ == '__main__':
  absltest.main()
