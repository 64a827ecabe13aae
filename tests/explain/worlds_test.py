"""Causes and hints in a user's own batch, on the real MJWarp."""

from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import mujoco_warp as mjw
import numpy as np

import mujoco_parity
from mujoco_parity.core import results
from mujoco_parity.core import states as states_lib
from mujoco_parity.core import worlds as worlds_lib
from mujoco_parity.explain import worlds
from tests import fixture
from tests import simulations
from tests.cases import live

_BALL = '<body name="ball" pos="0 0 .049"><freejoint/><geom size=".05"/></body>'
_HOPPER = """<mujoco><option timestep="0.005"/><worldbody>
<geom type="plane" size="2 2 .1"/>
<body pos="0 0 .32"><joint type="slide" axis="0 0 1"/>
<geom size=".08" mass="3"/>
<body><joint name="hip" axis="0 1 0" armature=".005" range="-60 60"/>
<geom size=".05" pos=".02 0 -.25" mass=".2"/></body></body></worldbody>
<actuator><position joint="hip" kp="30"/></actuator></mujoco>"""


def _check(mjm, m, d, **options):
  options = {'levels': (1, 2), **options}
  return mujoco_parity.check_simulation(mjm, m, d, **options).results[0]


class LiveTest(fixture.TestCase):
  def test_a_static_geom_that_was_moved_in_each_world(self):
    result = _check(*live.static_geom_moved())
    (finding,) = result.findings
    self.assertEqual(finding.element, 'geom stone')
    self.assertEqual(finding.cause.id, 'static_geom')
    self.assertEmpty(finding.world_values)  # four worlds show nothing
    self.assertNotIn('body_invweight0', ' '.join(result.notes))

  def test_a_static_geom_in_a_wrong_place_is_not_that(self):
    mjm, m, d = live.static_geom_moved()
    d.geom_xpos.assign(d.geom_xpos.numpy() + np.float32([0, 0, 1e-3]))
    self.assertIsNone(_check(mjm, m, d).findings[0].cause)

  def test_a_nan_that_survives_a_reset(self):
    mjm, m, d = live.nan_survives_reset()
    result = _check(mjm, m, d, levels=(1, 2, 3))
    self.assert_verdict(result, 'differs')
    (finding,) = result.findings
    self.assertEqual((finding.world, finding.cause.id), (2, 'nan_warm_start'))
    self.assertIn('reset_data', finding.cause.remedy)
    mjw.reset_data(m, d)
    self.assert_verdict(_check(mjm, m, d), 'match')

  def test_a_nan_that_a_zero_warm_start_leaves_is_not_that(self):
    mjm, m, d = live.nan_survives_reset()

    def poison(_, d):
      d.qfrc_constraint.fill_(np.nan)
      d.qacc.fill_(np.nan)

    with mock.patch.object(mjw._src.solver, 'solve', poison):
      (finding, *_) = _check(mjm, m, d).findings
    self.assertEqual((finding.stage, finding.cause), ('solver', None))

  def test_a_gain_that_blows_a_world_up_is_not_blamed_on_stale_constants(self):
    mjm = mujoco.MjModel.from_xml_string(_HOPPER)
    names = 'body_mass', 'actuator_gainprm', 'actuator_biasprm'
    fields = simulations.randomized(mjm, 8, names)
    fields['actuator_gainprm'][5, 0, 0] = 6000
    fields['actuator_biasprm'][5, 0, 1] = -6000
    m, d = simulations.on_warp(mjm, 8, fields, steps=8, set_const=False)
    findings = _check(mjm, m, d).findings
    self.assertEqual(
      {(f.world, f.cause.id) for f in findings}, {(5, 'blow_up')}
    )

  def test_a_fault_in_a_fast_world_that_holds_is_no_blow_up(self):
    mjm, m, d = live.batch(_BALL)
    d.qvel.assign(np.tile(np.float32([0, 0, 2000, 0, 0, 0]), (d.nworld, 1)))
    variant = fixture.variant(mjm, 'opt.gravity', scale=2)
    result = fixture.check(
      mjm, backend_model=variant, states={'qvel': d.qvel.numpy()}, levels=(1,)
    )
    self.assertEqual([each.cause for each in result.findings], [None])

  def test_stale_bounds_are_named(self):
    result = _check(*live.size_without_bounds(), levels=(1, 2, 3))
    causes = [each.cause for each in result.findings]
    self.assertNotIn(None, causes)
    said = ' '.join([*result.notes, *(each.evidence for each in causes)])
    self.assertIn('geom_rbound', said)

  def test_a_fault_beside_stale_constants_is_not_blamed_on_them(self):
    """The fault goes away whenever the backend is given other constants."""
    mjm, m, d = live.batch(_BALL)
    live.randomize(mjm, m, 'body_mass', (1,), [0.4, 0.5, 0.6, 0.7])
    solve = mjw._src.solver.solve

    def wrong(m, d):
      solve(m, d)
      if (
        len(m.body_invweight0) == 1
        or not np.ptp(m.body_invweight0.numpy(), 0).any()
      ):
        d.qacc.assign(d.qacc.numpy() + 500)

    with mock.patch.object(mjw._src.solver, 'solve', wrong):
      (finding, *_) = _check(mjm, m, d).findings
    self.assertEqual((finding.stage, finding.cause), ('solver', None))

  def test_the_users_own_edit_is_not_blamed_on_a_collider(self):
    path = fixture.case('warp_box_box_twisted_stack')
    mjm = mujoco.MjModel.from_xml_path(path)
    mjd = mujoco.MjData(mjm)
    mujoco.mj_resetDataKeyframe(mjm, mjd, 0)
    m, d = mjw.put_model(mjm), mjw.put_data(mjm, mjd, nworld=2)
    m.geom_contype.zero_()
    accept = self.folder / 'accepted.toml'
    accept.write_text(
      'version = 2\n[[accept]]\nmodel = "*"\nbackend = "*"\nreason = "known"\n'
      'cause = "box_box_collider"\nmax_effect = 100.0\nmax_share = 1.0\n'
    )
    result = _check(mjm, m, d, accept=accept)
    self.assert_verdict(result, 'differs')
    self.assertEqual(result.findings[0].field, 'contact.count')
    self.assertIsNone(result.findings[0].cause)

  def test_a_nan_is_named_where_it_began(self):
    text = (fixture.CASES / 'warp_slippery_floor_nan.xml').read_text()
    ball = _BALL.replace('size=".05"', 'size=".05" friction="1"')
    text = text.replace('<body name="brick">', f'{ball}<body name="brick">')
    text = text.replace('qpos="', 'qpos="1 0 .049 1 0 0 0 ')
    text = text.replace('qvel="', 'qvel="0 0 0 0 0 0 ')
    mjm = mujoco.MjModel.from_xml_string(text)
    finding = fixture.check(mjm, keyframe=0, steps=20, levels=(1,)).findings[0]
    self.assertFalse(finding.signature.finite)
    self.assertEqual(finding.element, 'dof brick')


class HintsTest(parameterized.TestCase):
  def _hints(self, count, fails, seed):
    mjm, rng = fixture.example('humanoid'), np.random.default_rng(seed)
    edits = {}
    for name in ('body_ipos', 'body_mass', 'dof_damping'):
      size = getattr(mjm, name).size
      edits[name] = worlds_lib.Edit(np.arange(size), rng.random((count, size)))
    rows = np.arange(count)
    states = states_lib.States(
      states_lib.initial(mjm).repeat(count).parts,
      worlds_lib.Worlds(count, rows, rows, edits),
    )
    failing = np.flatnonzero(fails(edits['body_mass'].values[:, 1], rng))
    finding = results.Finding(1, 'solver', 'qacc', '', None, 0, 1, 0, 1, 9)
    return worlds.hints(mjm, finding.at(judged=states, failing=failing))

  @parameterized.parameters((4, 1), (64, 3), (512, 1), (512, 40), (64, 64))
  def test_worlds_that_fail_by_chance_get_none(self, count, some):
    def by_chance(_, rng):
      return rng.permutation(count) < some

    hinted = [self._hints(count, by_chance, seed) for seed in range(20)]
    self.assertLessEqual(sum(map(bool, hinted)), 1)

  def test_the_number_that_decides_is_named_alone(self):
    (hint,) = self._hints(64, lambda mass, _: mass > 0.7, 0)
    self.assertStartsWith(hint, 'body_mass of pelvis is 0.8')


if __name__ == '__main__':
  absltest.main()
