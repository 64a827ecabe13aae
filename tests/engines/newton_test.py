"""The steel backend, and what it shares with the newton one."""

import json
import tempfile

from absl.testing import absltest
import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.engines.newton import state as newton_state
from tests import fixture

_LINKAGE = str(fixture.ROOT / 'tests' / 'models' / 'linkage.xml')
_DROP = """
<mujoco><worldbody>
  <geom type="plane" size="1 1 1"/>
  <body pos="0 0 0.12"><freejoint/><geom size="0.1"/></body>
  <body pos="1 0 0.12">
    <freejoint/><geom size="0.1" contype="2" conaffinity="2"/>
  </body>
</worldbody></mujoco>"""


def _steel(model, **options):
  return fixture.check(model, backend='steel', device='cpu', **options)


class SteelTest(absltest.TestCase):
  def test_smooth_steps_match(self):
    result = _steel(_LINKAGE, steps=40, tolerance='table')
    self.assertEqual(result.verdict, 'match')
    judged = {stage.name: stage.states for stage in result.stages}
    self.assertEqual(judged['kinematics'], 40)
    self.assertGreaterEqual(judged['integrator'], 20)
    self.assertLess(result.rollout.backend_distance, 1e-5)

  def test_a_wrong_mass_is_found(self):
    mjm = mujoco.MjModel.from_xml_path(_LINKAGE)
    heavier = fixture.variant(mjm, 'body_mass', mjm.body('bob').id, 1.2)
    result = _steel(mjm, backend_model=heavier, steps=40, tolerance='table')
    self.assertEqual(result.verdict, 'differs')
    self.assertEqual(fixture.stages(result), ['integrator'])

  def test_contacts_give_a_distance_and_no_finding(self):
    mjm = mujoco.MjModel.from_xml_string(_DROP)
    result = _steel(mjm, steps=240)
    self.assertEqual(result.verdict, 'match')
    self.assertEqual(result.rollout.outcome, 'another model')
    # one ball lands, and the other falls through the floor in both engines
    self.assertBetween(result.rollout.backend_distance, 1e-5, 5e-3)

  def test_a_gap_of_zero_lets_the_chain_overshoot_more(self):
    with tempfile.NamedTemporaryFile(suffix='.json') as file:
      fixture.cli(
        'sweep',
        fixture.EXAMPLES / 'chain.xml',
        '--backend=steel',
        '--vary=backend.joint_limit_activation_gap=default,inf,0',
        *('--device=cpu', '--worlds=1', '--rounds=1', '--steps=2'),
        f'--json={file.name}',
      )
      with open(file.name) as written:
        rows = json.load(written)['results']
    default, endless, zero = (
      row['extra']['error']['overshoot_degrees'] for row in rows
    )
    self.assertEqual(default, endless)
    self.assertGreater(zero, 2 * default)

  def test_both_modes_repeat_on_a_cpu(self):
    done = fixture.cli(
      'determinism',
      _LINKAGE,
      *('--backend=steel', '--device=cpu', '--steps=10', '--rounds=1'),
    )
    self.assertEqual(done.code, 0, done.err)
    self.assertEqual(done.out.count('bitwise identical'), 4)

  def test_refuses_what_it_would_drop(self):
    result = _steel(fixture.example('arm'), steps=2)
    self.assertEqual(result.verdict, 'inconclusive')
    self.assertIn('tendon limits', result.reason)

  def test_bad_options(self):
    for option in ('joint_limit_activation_gap=nan', 'deterministic=2'):
      with self.assertRaisesRegex(errors.InputError, option.split('=')[0]):
        _steel(_LINKAGE, steps=2, override=f'backend.{option}')

  def test_solver_mujoco_names_the_packages_that_it_needs(self):
    done = fixture.cli('check', _LINKAGE, '--backend=newton', '--steps=2')
    self.assertEqual(done.code, 2)
    self.assertIn('needs the 4.1.0 MuJoCo packages', done.err)


class FramesTest(absltest.TestCase):
  def test_free_body_off_its_center(self):
    mjm = mujoco.MjModel.from_xml_string(
      '<mujoco><worldbody><body euler="20 30 40"><freejoint/>'
      '<geom size="0.1" pos="0.1 0.2 0.3"/></body></worldbody></mujoco>'
    )
    qvel, force = np.random.default_rng(0).normal(size=(2, 1, 6))
    mjd = mujoco.MjData(mjm)
    mjd.qvel = qvel[0]
    mujoco.mj_forward(mjm, mjd)
    twist = np.empty(6)
    mujoco.mj_objectVelocity(mjm, mjd, mujoco.mjtObj.mjOBJ_BODY, 1, twist, 0)

    frames, qpos = newton_state.Frames(mjm), mjd.qpos[None]
    theirs = frames.their_velocity(qpos, qvel)
    np.testing.assert_allclose(theirs[0], np.roll(twist, 3))
    np.testing.assert_allclose(frames.our_velocity(qpos, theirs), qvel)
    power = np.vdot(frames.their_force(qpos, force), theirs)
    self.assertAlmostEqual(power, np.vdot(force, qvel))


if __name__ == '__main__':
  absltest.main()
