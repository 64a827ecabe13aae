"""`--also=laws` finds faults that both engines share."""

from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import mujoco

from mujoco_parity.engines.reference import evaluator
from tests import cpu
from tests import fixture

_MODEL = """<mujoco><default><joint damping=".1"/></default>
  <worldbody><geom type="plane" size="1 1 1"/>
    <body pos="0 0 .045"><joint type="free" damping="0"/><geom size=".05"/>
      <body pos=".2 0 0"><joint name="a" axis="0 1 0" stiffness="2"/>
        <geom size=".05" pos=".05 0 0"/><site name="foot"/></body>
      <body pos="-.2 0 .1"><joint type="ball"/>
        <geom type="capsule" size=".02 .05" pos="0 .05 0"/></body></body>
    <body mocap="true" pos="0 1 0"><geom size=".1"/></body>
    <body pos="1 0 .5"><joint axis="1 0 0"/>
      <geom size=".1" pos="0 .1 0"/></body>
  </worldbody>
  <actuator><motor joint="a" ctrlrange="-1 1"/></actuator>
  <sensor><gyro site="foot"/><framepos objtype="site" objname="foot"/></sensor>
</mujoco>"""


def _set(name, index, value):
  return lambda mjm: getattr(mjm, name).__setitem__(index, value)


def _sparse_only(mjm):
  if mjm.opt.jacobian == mujoco.mjtJacobian.mjJAC_SPARSE:
    mjm.geom_solref[:, 0] *= 2


def _gravity_is_down(mjm):
  mjm.opt.gravity = 0, 0, -9.81


def _floor_stays(mjm):
  mjm.geom_pos[0] = 0


def _checked(fault):
  """Returns the result when every MuJoCo, the backend too, has a fault."""
  installed = evaluator.installed

  def faulty(mjm):
    mjm = mjm.__copy__()
    fault(mjm)
    return installed(mjm)

  with mock.patch.object(evaluator, 'installed', faulty):
    spec = mujoco.MjSpec.from_string(_MODEL)
    return cpu.check(
      spec, also='laws', steps=24, levels=(1,), shadow='emulated'
    )


class AuditTest(parameterized.TestCase):
  def test_sound_engines_keep_every_law(self):
    result = _checked(lambda _: None)
    self.assertEqual((result.verdict, result.extra['laws']), ('match', []))
    self.assertIn('and keep them', result.notes[-1])
    self.assertNotIn('order of bodies', result.notes[-1])

  @parameterized.parameters(
    (_set('body_mass', 2, 0.6), 'the balance of momentum'),
    (_set('jnt_stiffness', 1, 2.5), 'of energy', 'formula of qfrc_passive'),
    (_set('geom_size', (1, 0), 0.051), 'the geometry of plane-sphere contacts'),
    (_set('dof_armature', -1, 0.1), 'bodies come in another order'),
    (_sparse_only, 'a dense and a sparse Jacobian'),
    (_gravity_is_down, 'scene is turned'),
    (_floor_stays, 'scene is moved'),
  )
  def test_a_shared_fault_is_a_warning_beside_a_match(self, fault, *laws):
    result = _checked(fault)
    self.assertEqual(result.verdict, 'match')
    for law in laws:
      (entry,) = (each for each in result.extra['laws'] if law in each.law)
      self.assertEqual(entry.broken_by, ('reference', 'backend'))
      said = '\n'.join(fixture.lines(result))
      self.assertIn(f'warning: both engines break {entry.law}', said)


if __name__ == '__main__':
  absltest.main()
