"""One process runs MJX in both precisions, as the search for a cause does."""

from absl.testing import absltest
import mujoco

from tests import fixture

_PENDULUM = """<mujoco><option integrator="RK4"/>
  <worldbody><body><joint axis="0 1 0"/><geom size=".1" pos=".3 0 0"/></body>
  </worldbody></mujoco>"""


class PrecisionTest(fixture.TestCase):
  def test_rk4_runs_in_float64_after_float32(self):
    mjm = mujoco.MjModel.from_xml_string(_PENDULUM)
    for backend in ('mjx', 'mjx64'):
      result = fixture.check(mjm, backend=backend, levels=(1, 2), steps=16)
      self.assertEqual(result.verdict, 'match', backend)


if __name__ == '__main__':
  absltest.main()
